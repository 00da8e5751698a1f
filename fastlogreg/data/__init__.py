"""Storage. Each kind of `Features` holds a matrix, and a `Dataset` joins it to labels, weights and offsets.

Solvers ask a dataset for little more than a sum over its blocks and a sample of its rows.
"""

from .dataset import Block, Dataset
from .dense import Dense
from .features import Array, Features, Moments, Scaling
from .sparse import Sparse

__all__ = ["Array", "Block", "Dataset", "Dense", "Features", "Moments", "Scaling", "Sparse"]
