"""A cheap approximation to the inverse Hessian, for many unknowns.

Each column's mean and curvature come from all rows, and only their correlations from a sample.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ...data import Array, Block, Features, Moments
from ...data.dataset import moments_of
from ...data.matrices.features import padded
from ...model.penalty import KKT_MARGIN, MANY_ACTIVE, Penalty
from ..floats import TINY
from ..objective import Objective
from .correlation import Factors, Form, Head, affordable_form, estimate_correlation, matched_spread
from .quadratic_model import MAX_SCORE_STEP

# Next to the curvature of its columns, no direction is taken to be flatter than float64 could resolve. Two
# timestamps whose difference matters come within a few digits of this.
FLATTEST = 1e-13
LEAST_SHARE = 1e-6  # of the whole curvature. A class with less is taken to have this much, as its own is unreliable.
NONSMOOTH_SHRINKAGE = 0.97  # of correlations. L1 or a bound ends a long step along collinear columns, so none is tried.
ALIKE = 2  # classes whose curvatures are within this factor share one diagonal
PENALTY_CHANGE = 0.3  # of the diagonal: an L2 term that has moved less needs no new pass
NO_CURVATURE = 1e-290  # whose inverse could overflow
MOST_FLATNESS = 0.1  # of the diagonal: the most curvature that L1 is taken to stand for


class Statistics(NamedTuple):
    moments: Moments  # under each row's curvature, averaged over the classes
    by_class: Array  # the curvature of each class
    class_sums: Any  # with several scores, the columns' raw sums under the curvature of each class
    class_squares: Any  # and if the accumulator was thorough, their squares after scaling


class MomentAccumulator:
    effort, min_rows = 2.0, 1

    def __init__(self, objective: Objective, thorough: bool = False) -> None:
        """Unless `thorough`, which reads each block once more for every class, classes share a column's spread."""
        self.scaling, self.n_scores, self.thorough = objective.scaling, objective.shape[0], thorough
        self.scratch = (4 + padded(self.n_scores) * (self.n_scores > 1)) * objective.n_columns

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> Statistics:
        by_class, class_sums = np.zeros(self.n_scores), None
        squares = (
            np.zeros((self.n_scores, len(self.scaling.inv_scale) - 1)) if self.thorough and self.n_scores > 1 else None
        )

        def weighted() -> Iterator[tuple[Features, Array]]:
            nonlocal class_sums
            for block, row_curvature in blocks:
                curvature = block.weighted(block.loss.score_curvature(row_curvature))
                by_class[:] += curvature.sum(axis=1)
                if self.n_scores > 1:
                    by_row = np.zeros((len(block.y), padded(self.n_scores)))
                    by_row[:, : self.n_scores] = curvature.T
                    class_sums = block.features.add_transposed(by_row, class_sums)
                if squares is not None:
                    for line, own in zip(squares, curvature, strict=True):
                        line += moments_of(iter([(block.features, own)]), self.scaling).squares
                yield block.features, curvature.mean(axis=0)

        moments = moments_of(weighted(), self.scaling)
        return Statistics(moments, by_class, class_sums, squares)

    def finish(self, found: Statistics) -> Statistics:
        return found


class Preconditioner:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.correlation: Head | Factors | None = None
        self.form = Form.FACTORS

    def reused_for(self, objective: Objective) -> "Preconditioner":
        """A copy for the same columns under another penalty."""
        other = copy(self)
        other.objective = objective
        return other

    def can_improve(self, n_steps: int) -> bool:
        """Whether so many steps have made a better correlation matrix worth its cost."""
        return self._affordable(n_steps) > self.form

    def _affordable(self, n_steps: int) -> Form:
        group = self.objective.group
        return affordable_form(self.objective, n_steps, group.sharing if group else 1)

    def update(self, statistics: Statistics, subgrad: Array, free: Array | None, n_steps: int) -> None:
        """Follow new curvature. Only `free` columns will move together."""
        objective, l2 = self.objective, self.objective.penalty.curvature[:-1]
        (centre, inv_scale), (moments, by_class, class_sums, class_squares) = objective.scaling, statistics
        total, by_class = moments.total + TINY, by_class[:, None] + TINY
        mean = moments.sums * (inv_scale[-1] / total)
        spread = np.maximum(moments.squares - mean * moments.sums, FLATTEST * moments.squares)
        self.mean = mean[None]
        if class_sums is not None and inv_scale[-1]:
            # A class has curvature only near its own rows. Centred on all rows, its columns would move its intercept.
            own = (class_sums[: len(by_class)] / by_class - centre[:-1]) * inv_scale[:-1]
            self.mean = np.where(
                (by_class > LEAST_SHARE * total) & (spread > 10 * FLATTEST * moments.squares), own, mean
            )
        self.max_abs = np.append(np.sqrt(moments.max_squares), objective.scaling.inv_scale[-1])
        if self.correlation is None or self.can_improve(n_steps):
            self.form = self._affordable(n_steps)
            if objective.group:
                self.correlation = objective.group.correlation(self.form)
            else:
                self.correlation = estimate_correlation(objective, mean, spread / total, self.form)
        if not objective.data.features.skips_zeros:  # a sample gives sparse columns too rough a size
            spread = matched_spread(self.correlation, spread)
        share = spread / (spread + l2 + TINY)
        self.solve = self.correlation.solver(share if free is None else NONSMOOTH_SHRINKAGE * share * free[:-1])
        alike = class_squares is None and by_class.max() < ALIKE * by_class.min()
        shares = np.ones((1, 1)) if alike else np.maximum(by_class / total, LEAST_SHARE)
        spreads = shares * spread
        if class_squares is not None:  # a heavy-tailed column can give one class far less curvature than another
            spreads = np.maximum(class_squares - by_class * self.mean**2, LEAST_SHARE * spreads)
        self.diagonal = np.append(spreads + l2, shares * total, axis=1)
        self.diagonal[self.diagonal < NO_CURVATURE] = 1
        # Where curvature has all but vanished, a raised diagonal limits the step.
        self.scale = (
            np.maximum(self.diagonal, np.abs(self.centred(subgrad)).max(axis=0) * self.max_abs / MAX_SCORE_STEP) ** -0.5
        )
        self.l2 = objective.penalty.curvature

    def suits(self, penalty: Penalty) -> bool:
        """Whether the L2 term has changed little, next to the curvature, since the last update."""
        return bool((np.abs(self.l2 - penalty.curvature) < PENALTY_CHANGE * self.diagonal).all())

    def centred(self, grad: Array) -> Array:
        """The gradient with respect to centred columns, which are independent of the intercept."""
        grad = grad.copy()
        if self.objective.scaling.inv_scale[-1]:
            grad[:, :-1] -= grad[:, -1:] * self.mean
        return grad

    def apply(self, grad: Array, free: Array | None) -> Array:
        scale = self.scale if free is None else self.scale * free
        step = self.centred(grad)
        step *= scale
        self.solve(step[:, :-1])
        step *= scale
        step[:, -1] -= np.vecdot(step[:, :-1], self.mean)
        return self.objective.balanced(step)

    def gap_bound(self, theta: Array, subgrad: Array, free: Array | None) -> float:
        """The gap if the objective were as flat as the penalty allows. Under L2 this is the duality gap."""
        subgrad, flattest = (
            self.centred(subgrad),
            np.maximum(self.objective.penalty.curvature, FLATTEST * self.diagonal),
        )
        flattest[:, -1] = self.diagonal[:, -1]
        if free is not None:  # a flat stretch soon ends at a kink of the L1 term
            subgrad *= free
            margin = 1 if np.count_nonzero(theta) > MANY_ACTIVE else KKT_MARGIN  # with fewer, a proof will follow
            kinks = np.minimum(
                0.5 * margin / self.objective.penalty.kkt_gaps(theta, 1.0), MOST_FLATNESS * self.diagonal
            )
            flattest = np.maximum(flattest, kinks)
        return 0.5 * float(np.vdot(subgrad, subgrad / flattest))
