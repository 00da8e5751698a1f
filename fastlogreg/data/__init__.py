"""Data: `inputs` is the way in, `matrices` store features, and a `Dataset` is a source of rows with their targets.

Solvers ask a dataset for little more than a sum over its blocks and a sample of its rows.
"""

from .dataset import Block, Dataset
from .matrices.dense import Dense
from .matrices.features import Array, Features, Moments, Outline
from .matrices.sparse import Sparse
from .memory import MemoryDataset

__all__ = ["Array", "Block", "Dataset", "Dense", "Features", "MemoryDataset", "Moments", "Outline", "Sparse"]
