"""For L1 on many columns: fit the few that matter, then check all the others, until none wants to move.

See Massias et al. (2018), "Celer: a fast solver for the Lasso with dual extrapolation".
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...data import Array
from ..objective import Objective, Point
from ..stopping import Solution, Start, Status, StoppingCriterion

FIRST_COLUMNS = 200
NEAR = 0.8  # a column with this much pull is likely to be needed soon


def gradient_ratios(objective: Objective, point: Point) -> Array:
    """Each column's gradient over its L1 weight. At more than 1, a coefficient at zero wants to move."""
    l1 = objective.penalty.l1[:-1]
    ratio = np.abs(point.grad[:, :-1]).max(axis=0) / np.where(l1 > 0, l1, 1)
    if objective.penalty.bounded:
        ratio *= objective.penalty.subgradient(point.theta, point.grad)[:, :-1].any(axis=0) | (ratio < 1)
    return ratio


def with_largest(chosen: Array, ratio: Array, room: int) -> Array:
    """The chosen columns, and up to `room` more of those with the most pull. There is always at least one."""
    candidates, chosen = np.flatnonzero((ratio > NEAR) & ~chosen), chosen.copy()
    if len(candidates) > room:
        candidates = candidates[np.argpartition(-ratio[candidates], room)[:room]]
    chosen[candidates] = True
    chosen[0] |= not chosen.any()
    return chosen


def solve_on_working_sets(
    objective: Objective,
    start: Start,
    stopping: StoppingCriterion,
    solve: Callable[[Objective, Start, StoppingCriterion], Solution],
) -> Solution:
    chosen, tight, last_value = np.zeros(objective.n_columns, bool), stopping.refusals > 0, np.inf
    point, status = start.point or objective.evaluate(start.theta), None
    while True:
        theta = point.theta
        if not np.isfinite(point.value + point.grad.sum()):
            return Solution(theta, Status.NOT_FINITE)
        ratio = gradient_ratios(objective, point)
        n_waiting = int(np.count_nonzero((ratio > 1) & ~chosen))
        if status and not n_waiting:
            return Solution(theta, status, point=point)
        if stopping.exhausted:
            return Solution(theta, Status.OUT_OF_ITERATIONS, point=point)

        # A tight fit is wasted while the set is still changing much. Once fits are tight, it only grows.
        needed: Array = np.asarray(theta[:, :-1].any(axis=0)) | (objective.penalty.l1[:-1] == 0)
        n_needed = int(np.count_nonzero(needed))
        chosen = chosen | needed if tight else needed
        tight = tight or n_waiting <= 0.3 * n_needed or point.value >= last_value or len(stopping.history) > 100
        last_value = point.value
        room = min(max(FIRST_COLUMNS, objective.n_rows // 20, n_needed), 3 * n_waiting + 30)
        chosen = with_largest(chosen, ratio, room)
        columns = np.flatnonzero(chosen)
        kept = np.append(columns, -1)
        part = solve(
            objective.take_columns(columns), Start(theta[:, kept]), stopping if tight else replace(stopping, rough=True)
        )
        part = part._replace(method=None)  # which holds the copy of the columns
        theta = np.zeros(objective.shape)
        theta[:, kept] = part.theta
        point, status = objective.evaluate(theta), part.status if tight else None
