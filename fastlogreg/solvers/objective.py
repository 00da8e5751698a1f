"""The function that solvers minimise: the summed weighted loss plus a penalty.

Solvers work on `theta`, the coefficients of the scaled columns, so none needs to mind raw units. It has shape
(scores, columns + 1), with the intercepts last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import NO_TABLE

from ..data import Array, Block, Dataset
from ..data.dataset import most_rows
from ..model import Scaling
from ..model.penalty import Penalty

EPSILON = float(np.finfo(np.float64).eps)


class Accumulator(Protocol):
    """Something to learn about curvature during a pass, while each block is still in cache."""

    effort: float  # in passes
    min_rows: int
    scratch: int  # the values that each thread holds

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> Any:
        """Sums over one thread's blocks. Each block comes with the loss's `row_curvature`."""

    def finish(self, found: Any) -> Any:
        """The statistics, from the sum of what was collected."""


class Group(Protocol):
    """Fits on the same features and in the same scaling, which share their work."""

    sharing: int  # how many fits' worth of work their correlation may cost

    def loss_grad(self, objective: "Objective", params: Array, accumulator: Accumulator | None) -> Any:
        """As `Objective.loss_grad`, from a pass that may serve other fits too."""

    def correlation(self, form: Any) -> Any:
        """Of the columns, in this form or a better one."""


@dataclass(slots=True)
class Point:
    theta: Array
    value: float
    grad: Array  # of the smooth part
    statistics: Any = None


class Objective:
    def __init__(
        self, data: Dataset, scaling: Scaling, penalty: Penalty, dtype: type = np.float64, group: Group | None = None
    ) -> None:
        self.data, self.scaling, self.penalty, self.dtype, self.group = data, scaling, penalty, dtype, group
        self.loss = data.loss
        self.n_rows, self.n_columns = data.features.shape
        self.shape = data.n_scores, self.n_columns + 1
        self.size = self.shape[0] * self.shape[1]
        self._shift = scaling.shift

    def with_data(self, data: Dataset) -> "Objective":
        dtype = np.float64 if self.group else self.dtype  # other rows are not the group's, so their passes are narrow
        return self if data is self.data else Objective(data, self.scaling, self.penalty, dtype)

    def times(self, strength: float) -> "Objective":
        """With the penalty multiplied."""
        return self if strength == 1 else self.with_penalty(self.penalty.times(strength))

    def with_penalty(self, penalty: Penalty) -> "Objective":
        other = Objective.__new__(Objective)
        vars(other).update(vars(self), penalty=penalty)
        return other

    def in_float64(self) -> "Objective":
        if self.dtype == np.float64:
            return self
        return Objective(self.data, self.scaling, self.penalty, group=self.group)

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

    def nonsmooth_value(self, theta: Array) -> float:
        return self.penalty.nonsmooth_value(theta)

    def null_theta(self) -> Array:
        """The best model that ignores the features, when there is no offset."""
        theta = np.zeros(self.shape)
        theta[:, -1] = self.loss.null_intercepts(self.data.class_totals) * self.scaling.inv_scale[-1]
        if self.data.has_offset and self.scaling.inv_scale[-1]:
            theta[:, -1] -= self.data.resident.offset[self.data.resident.draw(1000)[0]].mean(axis=0)
        return self.balanced(self.penalty.clip(theta))

    def balanced(self, theta: Array) -> Array:
        """Without any shift that the loss ignores, on smooth columns, where the optimum has none."""
        if self.loss.shift_invariant:
            theta -= theta.mean(axis=0) * ~self.penalty.nonsmooth
        return theta

    def evaluate(self, theta: Array, accumulator: Accumulator | None = None) -> Point:
        """The value and gradient at `theta`, from one pass."""
        theta = np.ascontiguousarray(theta)
        params = self.to_params(theta)
        if self.group:
            loss, grad, statistics = self.group.loss_grad(self, params, accumulator)
        else:
            loss, grad, statistics = self.loss_grad(np.asarray(params, self.dtype), accumulator)
        if self.dtype == np.float32 and not np.isfinite(loss + grad.sum()):  # it may be only float32 that overflowed
            return self.in_float64().evaluate(theta, accumulator)
        grad = self.scaled_gradient(grad)
        value = loss + self.penalty.add_gradient(theta, grad)
        return Point(theta, value, grad, accumulator.finish(statistics) if accumulator else None)

    def loss_grad(self, params: Array, accumulator: Accumulator | None) -> tuple[float, Array, Any]:
        """The summed loss, its gradient in the data's own units, and what the accumulator collected. One pass."""
        n_scores = len(params)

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
        data = self.data.with_room_for(2 * self.size + (accumulator.scratch if accumulator else 0))
        return data.sum(share, effort, min_rows, most_rows(n_scores))

    def shifted(self, point: Point) -> Point:
        """The point with the same loss and the least penalty. Along that shift no curvature guides a method."""
        if not self.loss.shift_invariant or self.penalty.smooth:
            return point
        old, l2 = point.theta, self.penalty.curvature
        theta = self.penalty.clip(old - self.penalty.best_shift(old))
        ridge = l2 * (theta - old)
        change = (
            0.5 * float(np.vdot(ridge, theta + old))
            + self.penalty.nonsmooth_value(theta)
            - self.penalty.nonsmooth_value(old)
        )
        return Point(theta, point.value + change, point.grad + ridge, point.statistics)

    def repriced(self, point: Point, old: Penalty) -> Point:
        """A point that was evaluated under another penalty, as it stands under this one."""
        theta, ridge = point.theta, (self.penalty.curvature - old.curvature) * point.theta
        change = 0.5 * float(np.vdot(ridge, theta)) + self.penalty.nonsmooth_value(theta) - old.nonsmooth_value(theta)
        return Point(theta, point.value + change, point.grad + ridge)

    def scaled_gradient(self, raw: Array, rounding: float = 4e-16) -> Array:
        """The gradient with respect to `theta`, from that with respect to `params`."""
        grad, noise = np.empty(raw.shape), rounding * self.data.total_weight
        compiled.scale_gradient(np.ascontiguousarray(raw.T), self.scaling.inv_scale, self._shift, noise, grad)
        return grad
