"""The range of penalty strengths over which a model changes."""

import numpy as np

from .goal import Goal
from .problem import Problem
from .strategy import minimize


def strength_range(problem: Problem) -> tuple[float, float]:
    """From where the first coefficient leaves zero (or, under L2, all are near it) to where the penalty hardly acts."""
    data, unit = problem.data, problem.objective(1.0).penalty
    moments = data.moments(problem.frame)
    spread = moments.squares - moments.sums**2 / moments.total * problem.frame.unit[-1]
    l1, l2 = unit.l1[:-1], unit.l2[:-1]
    acting = (l1 + l2 > 0) & (spread > 1e-12 * moments.squares)
    if not acting.any():
        return 1.0, 1.0 if np.isfinite(spread).all() else np.nan
    # The penalty hardly acts once a column can move scores by 10 or 20 at little cost. Among many, go by a typical one.
    least = np.median if np.count_nonzero(acting) > 1000 else np.min
    if problem.settings.l1_ratio:
        top = (_null_slopes(problem)[acting] / l1[acting]).max() * (1 + 1e-9) or 1.0
        return top, min(0.1 * least(np.sqrt(moments.span[acting]) / l1[acting]), 0.01 * top)
    top = 25 * (spread[acting] / l2[acting]).sum()  # a hundred times the greatest curvature that the loss can have
    return top, min(0.003 * least(moments.span[acting] / l2[acting]), 1e-4 * top)


def _null_slopes(problem: Problem) -> np.ndarray:
    """How hard the loss pulls each column away from where an endless L1 penalty holds it."""
    smooth = problem.objective(0.0)
    theta, penalty = smooth.null_theta(), problem.objective(1.0).penalty
    free = np.flatnonzero((penalty.l1[:-1] == 0) | theta[:, :-1].any(axis=0))
    if len(free) or len(problem.data.offset):
        columns = free if len(free) else np.zeros(1, int)
        held = problem.take(columns).objective(1.0)
        fixed, start = held.penalty.l1 > 0, theta[0, np.append(columns, -1)]
        held.penalty.lower[fixed] = held.penalty.upper[fixed] = start[fixed]
        held.penalty.l1[:] = held.penalty.l2[:] = 0
        theta[:, np.append(columns, -1)] = minimize(held, None, Goal(1e-20, max_iter=100)).theta
    slopes = smooth.penalty.slope(theta, smooth.evaluate(theta).grad)
    return np.abs(np.where(slopes * theta > 0, 0, slopes)).max(axis=0)[:-1]
