"""A step past an outlier."""

from math import inf

import numpy as np

from ...data import Array
from ..objective import Objective, Point
from .descent import Proposal, line_search


def extrapolate(objective: Objective, point: Point, step: Array) -> Point:
    """Take a Newton step, and go on doubling it in each column that still slopes downhill.

    An outlier that is predicted well holds Newton's method to steps of 1 in its score, and hides the other rows.
    """
    objective, penalty = objective.in_float64(), objective.penalty
    bounds = None if penalty.smooth else penalty.orthant(point.theta, -step)
    following = line_search(objective, point, Proposal(objective.balanced(step), inf, bounds=bounds), None)
    if following is None:
        return point
    step = following.theta - point.theta
    for _ in range(10):  # which takes a score past 745, where the exponential vanishes
        before, after = ((penalty.subgradient(each.theta, each.grad) * step).sum(axis=0) for each in (point, following))
        step = step * ((after < 0) & (after > before))
        if not step.any():
            break
        trial = objective.evaluate(np.clip(following.theta + step, *(bounds or (-inf, inf))))
        if not trial.value <= following.value * (1 + 1e-13):
            break
        point, following, step = following, trial, 2 * step
    return following
