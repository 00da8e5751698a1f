"""Tell separation from outliers.

Both give a small estimated gap with a large step, because the curvature comes from rows whose loss is fading away.
So leap far along that step. If those rows were outliers, the fit now finds what they had hidden. If it finds nothing,
and no penalty held it back, there is no finite optimum.
"""

from functools import cached_property, partial

import numpy as np

from ...data import Array, Block
from ..goal import Solution, Status
from ..objective import Objective, Point


class FadingRows:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.creeping = objective, 0
        # Without a penalty the infimum can be zero, which no relative gap ever reaches.
        self.small_loss = 1e-9 * objective.data.total_weight / objective.n_rows
        self.leap: tuple[float, Solution] | None = None  # the value to beat, and the answer if it is not beaten

    @cached_property
    def free(self) -> Array:
        return (self.objective.penalty.l2 == 0) & (self.objective.penalty.l1 == 0)

    @cached_property
    def vanishing(self) -> float:
        return self.small_loss if self.free[:-1].any() else 0.0

    def separated(self, point: Point, faded: Array | None) -> Solution | None:
        """Where that is plain without a leap: no loss is left, or a faded column never occurs in some class."""
        penalty = self.objective.penalty
        if point.value < self.small_loss and penalty.absent and not penalty.bounded:
            return Solution(point.theta, Status.SEPARATED, _largest(np.abs(point.theta)))
        if faded is not None and (faded & self.free).any() and len(self.one_sided):
            return Solution(point.theta, Status.SEPARATED, self.one_sided)
        return None

    @cached_property
    def one_sided(self) -> Array:
        """Unpenalised columns that can lower a class's score without end, since none of its rows has them."""
        objective, data = self.objective, self.objective.data
        by_class = [
            data.moments(objective.frame, partial(Block.in_class, label=k)) for k in range(len(data.class_totals))
        ]
        lacking = np.array([moments.span == 0 for moments in by_class]) & (self.free & ~objective.penalty.kinked)[:-1]
        away = -1e60 * lacking * np.sign(sum(moments.sums for moments in by_class))
        theta = np.zeros(objective.shape)
        theta[:, :-1] = away[1] - away[0] if len(theta) == 1 else away
        harmless = objective.evaluate(theta).value < 1e20 * data.total_weight  # or else their values differ in sign
        return np.flatnonzero(away.any(axis=0) & harmless)

    def is_creeping(self, symptoms: bool) -> bool:
        """Whether the symptoms have lasted long enough to try a leap."""
        self.creeping = self.creeping + 1 if symptoms else 0
        return self.creeping % 4 == 3

    def may_leap(self, point: Point, far: Point, moves: Array, required: float) -> bool:
        slack = max(required, self.vanishing)
        if not far.value <= point.value + slack:
            return False
        culprits = _largest(moves)
        if self.free[culprits].any() and not self.verdict(point):
            self.leap = point.value - 10 * slack, Solution(point.theta, Status.SEPARATED, culprits[self.free[culprits]])
        return True

    def verdict(self, point: Point) -> Solution | None:
        """The fit as it was before the leap, if nothing has been gained since."""
        return self.leap[1] if self.leap and point.value >= self.leap[0] else None


def _largest(sizes: Array) -> Array:
    """The columns that come near the largest, which may be the intercept."""
    return np.flatnonzero(sizes.max(axis=0)[:-1] > 0.1 * sizes.max())
