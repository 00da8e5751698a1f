"""The elastic-net penalty, with bounds. Solvers see a quadratic part, and a nonsmooth part that is separable."""

from functools import cached_property

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import Array

MANY_ACTIVE = 1000  # under L1 alone, more nonzero coefficients than this may be judged by their KKT residuals
KKT_MARGIN = 10  # the factor by which that estimate errs on the safe side


class Penalty:
    """l1 * |x| + l2 * x**2 / 2 on lower <= x <= upper. Each array has an entry a column, and then the intercept's."""

    def __init__(self, l2: Array, l1: Array, lower: Array, upper: Array) -> None:
        self.curvature, self._l1, self.lower, self.upper = l2, l1, lower, upper

    @property
    def _parts(self) -> tuple[Array, Array, Array, Array]:
        return self.curvature, self._l1, self.lower, self.upper

    @cached_property
    def sparsifying(self) -> Array:
        """The columns whose coefficients it can hold at exactly zero."""
        return self._l1 > 0

    @cached_property
    def nonsmooth(self) -> Array:
        """The columns on which the objective is not smooth."""
        return self.sparsifying | (self.lower > -np.inf) | (self.upper < np.inf)

    @cached_property
    def smooth(self) -> bool:
        return not self.nonsmooth.any()

    @cached_property
    def bounded(self) -> bool:
        return bool(self.lower.max() > -np.inf or self.upper.min() < np.inf)

    @cached_property
    def free(self) -> Array:
        """The columns with no penalty, though they may have bounds."""
        return (self.curvature == 0) & (self._l1 == 0)

    @cached_property
    def absent(self) -> bool:
        return bool(self.free.all())

    def times(self, strength: float) -> "Penalty":
        return Penalty(strength * self.curvature, strength * self._l1, self.lower, self.upper)

    def plus_ridge(self, curvature: Array) -> "Penalty":
        return Penalty(self.curvature + curvature, *self._parts[1:])

    def __getitem__(self, columns: Array | slice) -> "Penalty":
        return Penalty(*(part[columns] for part in self._parts))

    def take(self, columns: Array) -> "Penalty":
        """On these columns and the intercept."""
        return self[np.append(columns, -1)]

    def tiled(self, n_scores: int) -> "Penalty":
        """The penalty on a flattened `theta`."""
        return self if n_scores == 1 else Penalty(*(np.tile(part, n_scores) for part in self._parts))

    def at(self, mask: Array) -> "Penalty":
        """The penalty on `theta[mask]`."""
        return self[mask.nonzero()[1]]

    def unscaled(self, inv_scale: Array) -> "Penalty":
        """The penalty on the coefficients in the data's own units, without the intercept."""
        (l2, l1, lower, upper), factor = (part[:-1] for part in self._parts), inv_scale[:-1]
        return Penalty(l2 / factor / factor, l1 / factor, lower * factor, upper * factor)

    def proximal_steps(self, lengths: Array) -> Array:
        """`prox(v * lengths, lengths)` as the dual kernels take it: a line a column, or one if all are alike."""
        alike = not self.bounded and all(part.max() <= part.min() * (1 + 1e-12) for part in (lengths, self._l1))
        return np.column_stack([part[: 1 if alike else None] for part in (lengths, *self._parts[1:])])

    def value(self, x: Array) -> float:
        return 0.5 * float(np.vdot(self.curvature * x, x)) + self.nonsmooth_value(x)

    def nonsmooth_value(self, x: Array) -> float:
        return 0.0 if self.smooth else float((np.abs(x) @ self._l1).sum())

    def add_gradient(self, x: Array, grad: Array) -> float:
        """Add the quadratic part's gradient, and return the whole value."""
        return compiled.add_ridge(x, self.curvature, grad) + self.nonsmooth_value(x)

    def nonsmooth_gradient(self, x: Array) -> Array:
        """Within the orthant of `x`."""
        return self._l1 * np.sign(x)

    def linear_change(self, x: Array, grad: Array, new: Array) -> float:
        """Of a linear function plus the nonsmooth part, all flat. A difference of norms would drown a small one."""
        signs = np.sign(x)
        return float((grad + self._l1 * signs) @ (new - x) + self._l1 @ (np.abs(new) - signs * new))

    def clip(self, x: Array) -> Array:
        return x if self.smooth else np.minimum(np.maximum(x, self.lower), self.upper)

    def prox(self, x: Array, step: float | Array) -> Array:
        """The point nearest `x`, given `step` times the nonsmooth part."""
        threshold = step * self._l1
        return x if self.smooth else self.clip(x - np.minimum(np.maximum(x, -threshold), threshold))

    def coordinate_descent(self, hessian: Array, grad: Array, x: Array, sweeps: int, tol: float) -> bool:
        """On a quadratic plus the nonsmooth part, all flat. Updates `x` and `grad`; returns whether they settled."""
        return bool(compiled.coordinate_descent(hessian, grad, x, self._l1, self.lower, self.upper, sweeps, tol))

    def is_interior(self, x: Array) -> Array:
        """Whether the objective is smooth in each coefficient here."""
        return (self.lower < x) & (x < self.upper) & ((x != 0) | ~self.sparsifying)

    def subgradient(self, x: Array, grad: Array) -> Array:
        """The smallest subgradient at `x`, given the smooth part's. It is zero where the KKT conditions hold."""
        if self.smooth:
            return grad
        rightwards = np.minimum(grad + np.copysign(self._l1, x + 0.0), 0) * (x < self.upper)
        leftwards = np.maximum(grad - np.copysign(self._l1, 0.0 - x), 0) * (x > self.lower)
        return rightwards + leftwards

    def orthant(self, x: Array, subgrad: Array) -> tuple[Array, Array]:
        """The bounds of the region around `x`, on its downhill side, in which the objective is smooth."""
        side = np.where(x == 0, -subgrad, x)
        lower = np.maximum(self.lower, np.where(self.sparsifying & (side >= 0), 0.0, -np.inf))
        return lower, np.minimum(self.upper, np.where(self.sparsifying & (side <= 0), 0.0, np.inf))

    @cached_property
    def activation_scale(self) -> Array:
        """One over the least gradient that moves a coefficient off zero, or 1 if any does."""
        return 1 / np.where(self.sparsifying, self._l1, 1)

    def activation(self, grad: Array) -> Array:
        """Each column's gradient on that scale. It omits the intercept."""
        return np.abs(grad[:, :-1]).max(axis=0) * self.activation_scale[:-1]

    def duality_gaps(self, x: Array, grad: Array, value: float, out: Array) -> float:
        """Its part of the gap at a dual point with this gradient. `out` receives each coefficient's."""
        return compiled.penalty_gaps(x, grad, *self._parts, value, out)

    def kkt_gaps(self, x: Array, subgrad: Array | float, inv_scale: Array | float = 1.0) -> Array:
        """An estimate of what each coefficient under L1 has left to gain, with a margin.

        It supposes that a coefficient's gradient could fall by its L1 weight over several times its own size.
        """
        return KKT_MARGIN * subgrad**2 * (10 * np.abs(x) + 3 * inv_scale) / self._l1

    def best_shift(self, x: Array) -> Array:
        """Of the shifts common to all classes, on nonsmooth columns, the one that costs least."""
        n, ranked, l2 = len(x), np.sort(x, axis=0), self.curvature
        low, high = ranked[(n - 1) // 2], ranked[n // 2]
        shift = np.where(np.abs(low) < np.abs(high), low, high) * self.sparsifying
        if (ridged := self.nonsmooth & (l2 > 0)).any():
            # The minimum lies at a kink, or at that of one of the n + 1 parabolas between: at the median of them all.
            vertices = x.mean(axis=0)[ridged] + np.linspace(-1, 1, n + 1)[:, None] * (self._l1[ridged] / l2[ridged])
            shift[ridged] = np.median(np.vstack((x[:, ridged], vertices)), axis=0)
        return np.clip(shift, ranked[-1] - self.upper, ranked[0] - self.lower)
