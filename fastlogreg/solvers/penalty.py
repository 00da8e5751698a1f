"""The elastic-net penalty, with bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data import Array

MANY_ACTIVE = 1000  # under L1 alone, more nonzero coefficients than this may be judged by their KKT residuals
KKT_MARGIN = 10


@dataclass
class Penalty:
    """l1 * |x| + l2 * x**2 / 2 on lower <= x <= upper. Each array has an entry a column, and then the intercept's."""

    l2: Array
    l1: Array
    lower: Array
    upper: Array

    @cached_property
    def nonsmooth(self) -> Array:
        """The columns on which the objective is not smooth."""
        return (self.l1 > 0) | (self.lower > -np.inf) | (self.upper < np.inf)

    @cached_property
    def smooth(self) -> bool:
        return not self.nonsmooth.any()

    @cached_property
    def bounded(self) -> bool:
        return bool(self.lower.max() > -np.inf or self.upper.min() < np.inf)

    @cached_property
    def absent(self) -> bool:
        return not (self.l2.any() or self.l1.any())

    @cached_property
    def free(self) -> Array:
        """The columns with no penalty, though they may have bounds."""
        return (self.l2 == 0) & (self.l1 == 0)

    def take(self, columns: Array) -> "Penalty":
        kept = np.append(columns, -1)
        return Penalty(self.l2[kept], self.l1[kept], self.lower[kept], self.upper[kept])

    def tiled(self, n_scores: int) -> "Penalty":
        """The penalty on a flattened `theta`."""
        return (
            self
            if n_scores == 1
            else Penalty(*(np.tile(part, n_scores) for part in (self.l2, self.l1, self.lower, self.upper)))
        )

    def at(self, mask: Array) -> "Penalty":
        """The penalty on `theta[mask]`."""
        columns = mask.nonzero()[1]
        return Penalty(self.l2[columns], self.l1[columns], self.lower[columns], self.upper[columns])

    def is_interior(self, x: Array) -> Array:
        """Whether each coefficient is at no kink."""
        return (self.lower < x) & (x < self.upper) & ((x != 0) | (self.l1 == 0))

    def value(self, x: Array) -> float:
        return 0.5 * float(np.vdot(self.l2 * x, x)) + self.l1_value(x)

    def l1_value(self, x: Array) -> float:
        return 0.0 if self.smooth else float((np.abs(x) @ self.l1).sum())

    def clip(self, x: Array) -> Array:
        return x if self.smooth else np.minimum(np.maximum(x, self.lower), self.upper)

    def prox(self, x: Array, step: float | Array) -> Array:
        """The point nearest `x`, given `step` times the L1 term and the bounds."""
        threshold = step * self.l1
        return x if self.smooth else self.clip(x - np.minimum(np.maximum(x, -threshold), threshold))

    def subgradient(self, x: Array, grad: Array) -> Array:
        """The smallest subgradient at `x`, given the smooth part's. It is zero where the KKT conditions hold."""
        if self.smooth:
            return grad
        rightwards = np.minimum(grad + np.copysign(self.l1, x + 0.0), 0) * (x < self.upper)
        leftwards = np.maximum(grad - np.copysign(self.l1, 0.0 - x), 0) * (x > self.lower)
        return rightwards + leftwards

    def kkt_gaps(self, x: Array, subgrad: Array | float) -> Array:
        """An estimate of what each coefficient under L1 has left to gain, with a margin.

        It supposes that the pull on a coefficient could fall by its L1 weight over several times its own size.
        """
        return KKT_MARGIN * subgrad**2 * (10 * np.abs(x) + 3) / self.l1

    def best_shift(self, x: Array) -> Array:
        """Softmax ignores a shift common to all classes. This is the one, on nonsmooth columns, that costs least."""
        n, ranked = len(x), np.sort(x, axis=0)
        low, high = ranked[(n - 1) // 2], ranked[n // 2]
        shift = np.where(np.abs(low) < np.abs(high), low, high) * (self.l1 > 0)
        if (ridged := self.nonsmooth & (self.l2 > 0)).any():
            # The minimum lies at a kink, or at that of one of the n + 1 parabolas between: at the median of them all.
            vertices = x.mean(axis=0)[ridged] + np.linspace(-1, 1, n + 1)[:, None] * (self.l1[ridged] / self.l2[ridged])
            shift[ridged] = np.median(np.vstack((x[:, ridged], vertices)), axis=0)
        return np.clip(shift, ranked[-1] - self.upper, ranked[0] - self.lower)

    def orthant(self, x: Array, subgrad: Array) -> tuple[Array, Array]:
        """The bounds of the region around `x`, on its downhill side, in which the objective is smooth."""
        side = np.where(x == 0, -subgrad, x)
        has_kink = self.l1 > 0
        lower = np.maximum(self.lower, np.where(has_kink & (side >= 0), 0.0, -np.inf))
        return lower, np.minimum(self.upper, np.where(has_kink & (side <= 0), 0.0, np.inf))
