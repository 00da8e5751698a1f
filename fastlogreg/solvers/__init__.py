"""Solvers. They see an objective, and leave the reading of rows to the storage.

`fit` is the way in, and `path` for many penalties. `problem` and `objective` define what is minimised, and
`strategy` picks one of the `methods`.
"""

from .fit import Fit, fit
from .problem import Settings
from .solution import Status
from .stopping import DEFAULT_TOL

__all__ = ["DEFAULT_TOL", "Fit", "Settings", "Status", "fit"]
