"""For L1 on many columns: fit the few that matter, then check all the others, until none wants to move.

See Massias et al. (2018), "Celer: a fast solver for the Lasso with dual extrapolation".
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..data import Array
from .descent import Goal, Solution, Start, Status
from .objective import Objective

FIRST_COLUMNS = 64


def solve_on_working_sets(
    objective: Objective, theta: Array, goal: Goal, solve: Callable[[Objective, Start, Goal], Solution]
) -> Solution:
    l1 = objective.penalty.l1[:-1]
    chosen, finished = np.zeros(objective.n_columns, bool), False
    first = max(FIRST_COLUMNS, objective.n_rows // 40)
    while True:
        point = objective.evaluate(theta)
        if not np.isfinite(point.value + point.grad.sum()):
            return Solution(theta, Status.NOT_FINITE)
        waiting = objective.penalty.slope(theta, point.grad).any(axis=0)[:-1] & ~chosen
        if finished and not waiting.any():
            return Solution(theta, Status.CONVERGED)
        if len(goal.history) >= goal.max_iter:
            return Solution(theta, Status.OUT_OF_ITERATIONS)

        needed = theta.any(axis=0)[:-1] | (l1 == 0)
        pull = np.abs(point.grad[:, :-1]).max(axis=0) / np.where(needed, 1, l1)
        pull[~waiting & (pull > 1)] = 1  # held by a bound, or fitted already
        pull[needed] = np.inf
        n_needed, n_waiting = np.count_nonzero(needed), np.count_nonzero(waiting)
        size = n_needed + min(max(first, n_needed), np.count_nonzero(pull > NEAR) - n_needed + 1)
        best = np.argpartition(-pull, min(size, len(pull)) - 1)[:size]
        if not finished:  # once fits are tight the set only grows, so that it cannot cycle
            chosen[:] = False
        chosen[best] = True
        columns = np.flatnonzero(chosen)

        # A tight fit is wasted while the set is still changing much.
        finished = finished or n_waiting <= 0.1 * n_needed + 2
        rough = replace(goal, relative=max(goal.relative, ROUGH), absolute=np.inf, polish=False)
        kept = np.append(columns, -1)
        if V: print("ws", n_needed, n_waiting, len(columns), finished)
        part = solve(objective.take_columns(columns), Start(theta[:, kept]), goal if finished else rough)
        theta = np.zeros(objective.shape)
        theta[:, kept] = part.theta
        if part.status is not Status.CONVERGED:
            return Solution(theta, part.status, None if part.culprits is None else columns[part.culprits])

import os
V=os.environ.get("V"); NEAR=float(os.environ.get("NEAR",.8)); ROUGH=float(os.environ.get("ROUGH",3e-2))
