"""What each row is fitted to."""

from abc import ABC, abstractmethod
from functools import partial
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

    @abstractmethod
    def placed(self, positions: Array, n_classes: int) -> Self:
        """The target over `n_classes`, among which its own have these rising positions."""

    @abstractmethod
    def weighted(self, factors: Array, weight: Array) -> tuple[Self, Array]:
        """The target and the row weights, once each class's part of a row is multiplied by its factor."""

    @abstractmethod
    def likeliest(self) -> Array:
        """The number of the class in which each row has its largest share."""

    @property
    def n_trials(self) -> float:
        """The rows that these would be, with one for each trial."""
        return len(self)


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

    def placed(self, positions: Array, n_classes: int) -> "Labels":
        return Labels(positions.astype(np.float64).take(self.likeliest()))

    def weighted(self, factors: Array, weight: Array) -> tuple["Labels", Array]:
        own = factors[self.likeliest()]
        return self, own * weight if len(weight) else own

    def likeliest(self) -> Array:
        return self.values.astype(np.intp, copy=False)


class Shares(Target):
    """Each row is split among the classes. `values` is the second's share if there are two, and otherwise a table.

    The row weights already include `trials`, so no solver reads them.
    """

    __slots__ = ("trials",)

    def __init__(self, values: Array, trials: Array) -> None:
        self.values, self.trials = values, trials

    @classmethod
    def of(cls, counts: Array, trials: Array, sums: Array | None = None) -> Self:
        """From `counts[row, class]`, in any units. A row of zeros goes to the first class, and must get no weight."""
        sums = np.einsum("ik->i", counts) if sums is None else sums
        divisors = np.where(empty := sums == 0, 1, sums)
        if counts.shape[1] == 2:
            return cls(counts[:, 1] / divisors, trials)
        values = np.divide(counts, divisors[:, None], order="C")
        values[empty, 0] = 1
        return cls(values, trials)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(np.ascontiguousarray(self.values[rows]), self.trials[rows])

    def shares(self, n_classes: int = 0) -> Array:
        return np.column_stack((1 - self.values, self.values)) if self.values.ndim == 1 else self.values

    def counts(self) -> Array:
        """By row and class."""
        return self.shares() * self.trials[:, None]

    def totals(self, weight: Array, n_classes: int) -> Array:
        total = partial(np.einsum, "i,i...", weight) if len(weight) else partial(np.einsum, "i...->...")
        return np.array([total(1 - self.values), total(self.values)]) if self.values.ndim == 1 else total(self.values)

    def residuals(self, proba: Array) -> Array:
        """A row that is predicted well keeps its digits."""
        if self.values.ndim == 1:
            return ((1 - self.values) * proba[:, 1] - self.values * proba[:, 0])[:, None]
        residuals, top = proba - self.values, (np.arange(len(self)), proba.argmax(axis=1))
        residuals[top] = 0
        residuals[top] = -np.einsum("ik->i", residuals)
        return residuals

    def among(self, present: Array) -> Self:
        return self.of(self.shares()[:, present], self.trials)

    def placed(self, positions: Array, n_classes: int) -> Self:
        if len(positions) == n_classes:
            return self
        shares = np.zeros((len(self), n_classes))
        shares[:, positions] = self.shares()
        return type(self)(shares, self.trials)

    def weighted(self, factors: Array, weight: Array) -> tuple[Self, Array]:
        parts = self.shares() * factors
        sums = np.einsum("ik->i", parts)
        return self.of(parts, self.trials, sums), sums * weight if len(weight) else sums

    def likeliest(self) -> Array:
        return self.shares().argmax(axis=1)

    @property
    def n_trials(self) -> float:
        return float(self.trials.sum())
