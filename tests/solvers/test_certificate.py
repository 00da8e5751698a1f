"""`gap_` is a true bound, and `converged_` rests on it."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression
