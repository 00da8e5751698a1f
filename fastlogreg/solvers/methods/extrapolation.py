"""A step past an outlier."""

from math import inf

import numpy as np

from ...data import Array
from ..objective import Objective, Point
from .descent import Proposal, line_search

MAX_DOUBLINGS = 10  # take a step of 1 in a score past 745, where the exponential underflows
VALUE_ROUNDING = 1e-13  # of the value. The outlier's loss may be smaller, so a rise of this size does not count.


def extrapolate(objective: Objective, point: Point, step: Array) -> Point:
    """Take a Newton step, and go on doubling it in each column that still slopes downhill.

    A well-predicted outlier dominates its column's curvature until its loss vanishes. Until then Newton's steps move
    its score by only 1 each, and the other rows' scores hardly at all.
    """
    objective, penalty = objective.in_float64(), objective.penalty
    bounds = None if penalty.smooth else penalty.orthant(point.theta, -step)
    best = line_search(objective, point, Proposal(objective.balanced(step), inf, bounds=bounds), None)
    if best is None:
        return point
    step = best.theta - point.theta
    for _ in range(MAX_DOUBLINGS):
        step = step * ((penalty.subgradient(best.theta, best.grad) * step).sum(axis=0) < 0)
        if not step.any():
            break
        trial = objective.evaluate(np.clip(best.theta + step, *(bounds or (-inf, inf))))
        if not trial.value <= best.value * (1 + VALUE_ROUNDING):
            break
        best, step = trial, 2 * step
    return best
