"""The function that solvers minimise: the summed weighted loss plus a penalty.

Solvers work on `theta`, the coefficients of the columns as seen in a scaling where all have about the same
size, so no solver needs to mind raw units. It has shape (scores, columns + 1), with the intercepts last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import NO_TABLE

from ..data import Array, Block, Dataset, Scaling
from ..data.dataset import most_rows
from .penalty import Penalty

EPSILON = float(np.finfo(np.float64).eps)


class Accumulator(Protocol):
    """Something to learn about curvature during a pass, while each block is still in cache."""

    effort: float  # in passes
    min_rows: int

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> Any:
        """Sums over one thread's blocks. Each block comes with the `row_curvature` of `Features.add_loss_grad`."""

    def finish(self, found: Any) -> Any:
        """The statistics, from the sum of what was collected."""


@dataclass(slots=True)
class Point:
    theta: Array
    value: float
    grad: Array  # of the smooth part
    statistics: Any = None


def null_intercepts(class_totals: Array) -> Array:
    """Those that give each class its share."""
    logs = np.log(class_totals)
    return logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean()


class Objective:
    def __init__(self, data: Dataset, scaling: Scaling, penalty: Penalty, dtype: type = np.float64) -> None:
        self.data, self.scaling, self.penalty, self.dtype = data, scaling, penalty, dtype
        self.n_rows, self.n_columns = data.features.shape
        self.shape = data.n_scores, self.n_columns + 1
        self.size = self.shape[0] * self.shape[1]
        self._shift = scaling.centre * scaling.inv_scale

    def with_data(self, data: Dataset, extra_l2: Array | float = 0.0) -> "Objective":
        return Objective(data, self.scaling, replace(self.penalty, l2=self.penalty.l2 + extra_l2), self.dtype)

    def with_penalty(self, penalty: Penalty) -> "Objective":
        other = Objective.__new__(Objective)
        vars(other).update(vars(self), penalty=penalty)
        return other

    def in_float64(self) -> "Objective":
        return self if self.dtype == np.float64 else Objective(self.data, self.scaling, self.penalty)

    def take_columns(self, columns: Array) -> "Objective":
        """The objective with all other coefficients held at zero."""
        return Objective(self.data.take_columns(columns), self.scaling.take(columns), self.penalty.take(columns))

    def to_params(self, theta: Array) -> Array:
        """Coefficients and intercepts in the data's own units, laid out as the kernels take them."""
        params = np.empty(theta.shape[::-1])
        compiled.unscale_coefficients(np.ascontiguousarray(theta), self.scaling.inv_scale, self._shift, params)
        return params.T

    def to_theta(self, params: Array) -> Array:
        inv_scale = self.scaling.inv_scale
        theta = np.divide(params, inv_scale, out=np.zeros(self.shape), where=inv_scale > 0)
        theta[:, -1] += theta @ self._shift
        return self.balanced(self.penalty.clip(theta))

    def score_rounding(self, theta: Array) -> float:
        """The error that columns far from zero put into each score."""
        return EPSILON * float((np.abs(theta) @ np.abs(self._shift)).max())

    def resolution(self, point: Point) -> float:
        """The least gap that float64 can show."""
        return point.value * (1e-16 + self.score_rounding(point.theta) ** 2)

    def value_noise(self, point: Point) -> float:
        """A difference of values under this may be only rounding."""
        summing = 1e-6 if self.dtype == np.float32 else 1e-9
        return point.value * (summing + 3 * self.score_rounding(point.theta) / self.n_rows**0.5)

    def null_theta(self) -> Array:
        """The best model that ignores the features, when there is no offset."""
        theta = np.zeros(self.shape)
        theta[:, -1] = null_intercepts(self.data.class_totals) * self.scaling.inv_scale[-1]
        if len(self.data.offset) and self.scaling.inv_scale[-1]:
            theta[:, -1] -= self.data.offset[self.data.draw(1000)[0]].mean(axis=0)
        return self.balanced(self.penalty.clip(theta))

    def balanced(self, theta: Array) -> Array:
        """Softmax ignores a shift common to all classes. On smooth columns the optimum has none, so remove it."""
        if len(theta) > 1:
            theta -= theta.mean(axis=0) * ~self.penalty.nonsmooth
        return theta

    def evaluate(self, theta: Array, accumulator: Accumulator | None = None) -> Point:
        """The value and gradient at `theta`, from one pass."""
        theta = np.ascontiguousarray(theta)
        params: Array = np.asarray(self.to_params(theta), self.dtype)
        n_scores = len(theta)

        def share(blocks: Iterator[Block]) -> tuple[float, Array, Any]:
            loss, grad = 0.0, np.zeros(params.shape, order="F")

            def visit(block: Block) -> tuple[Block, Array]:
                nonlocal loss
                row_curvature = np.empty((n_scores, len(block.y))) if accumulator else NO_TABLE
                loss += block.add_loss_grad(params, grad, row_curvature)
                return block, row_curvature

            if accumulator:
                with np.errstate(all="ignore"):
                    statistics = accumulator.collect(map(visit, blocks))
                return loss, grad, statistics
            for block in blocks:
                visit(block)
            return loss, grad, None

        effort, min_rows = (accumulator.effort, accumulator.min_rows) if accumulator else (0, 1)
        effort += 0.5 + 0.5 * n_scores
        loss, grad, statistics = self.data.sum(share, effort, min_rows, most_rows(n_scores))
        grad = self.scaled_gradient(grad)
        value = loss + compiled.add_ridge(theta, self.penalty.l2, grad) + self.penalty.l1_value(theta)
        return Point(theta, value, grad, accumulator.finish(statistics) if accumulator else None)

    def shifted(self, point: Point) -> Point:
        """The point with the same loss and the least penalty. Along that shift no curvature guides a method."""
        if len(point.theta) == 1 or self.penalty.smooth:
            return point
        old, l2 = point.theta, self.penalty.l2
        theta = self.penalty.clip(old - self.penalty.best_shift(old))
        ridge = l2 * (theta - old)
        change = 0.5 * float(np.vdot(ridge, theta + old)) + self.penalty.l1_value(theta) - self.penalty.l1_value(old)
        return Point(theta, point.value + change, point.grad + ridge, point.statistics)

    def repriced(self, point: Point, old: Penalty) -> Point:
        """A point that was evaluated under another penalty, as it stands under this one."""
        theta, ridge = point.theta, (self.penalty.l2 - old.l2) * point.theta
        change = 0.5 * float(np.vdot(ridge, theta)) + self.penalty.l1_value(theta) - old.l1_value(theta)
        return Point(theta, point.value + change, point.grad + ridge)

    def scaled_gradient(self, raw: Array, rounding: float = 4e-16) -> Array:
        """The gradient with respect to `theta`, from that with respect to `params`."""
        grad, noise = np.empty(raw.shape), rounding * self.data.total_weight
        compiled.scale_gradient(np.ascontiguousarray(raw.T), self.scaling.inv_scale, self._shift, noise, grad)
        return grad
