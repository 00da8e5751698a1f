"""Which method to run, where to start it, and when it may stop."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..data import Array
from .descent import DEFAULT_TOL, Goal, Solution, Status, descend
from .gd import GradientDescent
from .hessian import gram_effort
from .lbfgs import LBFGS
from .newton import Newton, hessian_rows
from .objective import Objective
from .working_set import solve_on_working_sets

METHODS = {"newton": Newton, "lbfgs": LBFGS, "gd": GradientDescent}

NEWTON_UNKNOWNS = 5000  # the most for which a Hessian is ever formed
FEW_UNKNOWNS = 1000  # up to here the gap is also limited in absolute terms
SAMPLE_RATIO = 16
CALL_WORK = 150_000  # what an iteration costs in Python, in values read


def make_goal(objective: Objective, tol: float, max_iter: int) -> Goal:
    absolute = np.inf
    if objective.shape[0] * objective.n_columns <= FEW_UNKNOWNS:
        absolute = (1e-6 if objective.penalty.absent else 0.02) * max(1, tol / DEFAULT_TOL)
    small = objective.shape[0] * objective.data.features.work <= 500_000 and objective.size <= 250
    return Goal(tol, absolute, small and tol <= 100 * DEFAULT_TOL, max_iter)


def minimize(objective: Objective, theta: Array | None, goal: Goal, solver: str = "auto") -> Solution:
    """Solve, from `theta` or else from a start of the solver's own."""
    l1 = objective.penalty.l1
    many = objective.n_columns > 100 and l1.any() and newton_cost(objective) > 20
    if many and solver != "gd":
        start = objective.null_theta() if theta is None else theta
        return solve_on_working_sets(objective, start, goal, partial(_run, solver=solver))
    if theta is None:
        theta = objective.null_theta() if solver == "gd" else _start_from_sample(objective, solver)
    return _run(objective, theta, goal, solver)


def newton_cost(objective: Objective) -> float:
    """What a whole fit by Newton's method costs, in iterations of L-BFGS."""
    n_scores, work = objective.shape[0], objective.data.features.work
    if objective.size > NEWTON_UNKNOWNS:
        return np.inf
    pairs = max(1, n_scores * (n_scores - 1) // 2)
    share = min(1, 2 * hessian_rows(objective) / objective.n_rows)
    hessian = pairs * (work * share * gram_effort(objective) + 10 * objective.n_rows + CALL_WORK / 3)
    hessian += objective.size**2 * (10 + objective.size / 30)
    return 5 + 4 * hessian / (work * (1 + n_scores) / 2 + 4 * CALL_WORK)


def _run(objective: Objective, theta: Array, goal: Goal, solver: str) -> Solution:
    if solver != "auto":
        return descend(objective, METHODS[solver](objective), theta, goal)
    cost = newton_cost(objective)
    if V: print("cost", objective.n_rows, objective.shape, cost)
    if cost > NC and not goal.polish:
        # L-BFGS may need a few dozen passes or thousands. Let it spend what Newton's method would.
        patience = None if cost == np.inf else int(cost)
        solution = descend(objective, LBFGS(objective), theta, goal, patience)
        unfinished = solution.status in (Status.OUT_OF_ITERATIONS, Status.STALLED)
        if patience is None or not unfinished or len(goal.history) >= goal.max_iter:
            return solution
        theta = solution.theta
    return descend(objective, Newton(objective), theta, goal)


def _start_from_sample(objective: Objective, solver: str) -> Array:
    """Fit a sample of the rows first, if it can hold enough of them to be worth it."""
    data, size = objective.data, objective.n_rows // SAMPLE_RATIO
    informative = size * (1 - data.class_totals.max() / data.total_weight)
    if data.features.work < 10 * CALL_WORK or informative < 2 * objective.size or size < 500:
        return objective.null_theta()
    sample = data.sample(size)
    if not sample.class_totals.all():
        return objective.null_theta()
    # A weak prior keeps a level that the sample barely sees from running away.
    row_weight = data.total_weight / size
    prior = np.append(np.full(objective.n_columns, PRIOR * row_weight), 0)
    smaller = objective.with_data(sample, prior)
    goal = Goal(0.0, max_iter=30)
    goal = replace(goal, relative=1.0, absolute=SG * objective.size * row_weight)
    solution = minimize(smaller, None, goal, solver)
    if V: print("sample", size, goal.history)
    return solution.theta

import os
V=os.environ.get("V"); NC=float(os.environ.get("NC",40)); PRIOR=float(os.environ.get("PRIOR",.1)); SG=float(os.environ.get("SG",1))
