"""What each row is fitted to."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from fastlogreg_kernels.checks import Array


class Target(ABC):
    """Each row's share in each class. `values` holds them as the kernels take them, in float64."""

    __slots__ = ("values",)

    def __init__(self, values: Array) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(np.ascontiguousarray(self.values[rows]))

    @abstractmethod
    def shares(self, n_classes: int) -> Array:
        """By row and class."""

    @abstractmethod
    def totals(self, weight: Array, n_classes: int) -> Array:
        """The weight of each class. An empty `weight` counts every row once."""

    @abstractmethod
    def residuals(self, proba: Array) -> Array:
        """Probability minus share, by row and score. Two classes have only the second's."""

    @abstractmethod
    def among(self, present: Array) -> Self:
        """The target over only these classes. The others must have no weight."""


class Labels(Target):
    """Each row has one class, and `values` is its number."""

    __slots__ = ()

    def shares(self, n_classes: int) -> Array:
        return self.values[:, None] == np.arange(n_classes)

    def totals(self, weight: Array, n_classes: int) -> Array:
        return np.bincount(self.values.astype(np.intp), weight if len(weight) else None, n_classes).astype(np.float64)

    def residuals(self, proba: Array) -> Array:
        """A row that is predicted well keeps its digits."""
        if proba.shape[1] == 2:
            return np.where(self.values == 0, proba[:, 1], -proba[:, 0])[:, None]
        residuals, own = proba.copy(), (np.arange(len(self)), self.values.astype(np.intp))
        residuals[own] = 0
        residuals[own] = -residuals.sum(axis=1)
        return residuals

    def among(self, present: Array) -> "Labels":
        """Rows of the other classes take a neighbour's number."""
        return Labels(np.maximum(np.cumsum(present) - 1.0, 0)[self.values.astype(np.intp, copy=False)])
