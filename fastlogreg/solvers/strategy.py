"""Which method to run, where to start it, and when it may stop."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..data import Array
from .costs import CALL_WORK, hessian_cost, hessian_rows, pass_work
from .descent import DEFAULT_TOL, Goal, Solution, Start, Status, descend
from .gd import GradientDescent
from .hessian import HessianSurvey
from .lbfgs import LBFGS
from .newton import Newton
from .objective import Objective
from .working_set import solve_on_working_sets

NEWTON_UNKNOWNS = 5000  # the most for which a Hessian is ever formed
FEW_UNKNOWNS = 1000  # up to here the gap is also limited in absolute terms
SAMPLE_RATIO = 16


def make_goal(objective: Objective, tol: float, max_iter: int) -> Goal:
    absolute = np.inf
    if objective.shape[0] * objective.n_columns <= FEW_UNKNOWNS:
        absolute = (1e-6 if objective.penalty.absent else 0.02) * max(1, tol / DEFAULT_TOL)
    small = objective.shape[0] * objective.data.features.work <= 500_000 and objective.size <= 250
    return Goal(tol, absolute, small and tol <= 100 * DEFAULT_TOL, max_iter)


def minimize(objective: Objective, start: Start | None, goal: Goal, solver: str = "auto") -> Solution:
    """Solve, from `start` or else from one of the solver's own."""
    if solver == "gd":
        return descend(objective, GradientDescent(objective), start.theta if start else objective.null_theta(), goal)
    if objective.n_columns > 100 and objective.penalty.l1.any() and newton_cost(objective) > NC:
        theta = start.theta if start else objective.null_theta()
        return solve_on_working_sets(objective, theta, goal, partial(_run, solver=solver))
    return _run(objective, start or _start_from_sample(objective, solver), goal, solver)


def newton_cost(objective: Objective) -> float:
    """What a whole fit by Newton's method costs, in iterations of L-BFGS."""
    if objective.size > NEWTON_UNKNOWNS:
        return np.inf
    passes = 6 + 3 * hessian_cost(objective)
    return passes * pass_work(objective) / (pass_work(objective) + 2 * CALL_WORK)


def _run(objective: Objective, start: Start, goal: Goal, solver: str) -> Solution:
    cost = {"newton": 0.0, "lbfgs": np.inf}.get(solver, 0.0 if goal.polish else newton_cost(objective))
    if V: print("cost", objective.n_rows, objective.shape, cost)
    if cost > NC:
        # L-BFGS may need a few dozen passes or thousands. Let it spend what Newton's method would.
        patience = None if cost == np.inf else int(cost)
        solution = descend(objective, LBFGS(objective), start.theta, goal, patience)
        unfinished = solution.status in (Status.OUT_OF_ITERATIONS, Status.STALLED)
        if patience is None or not unfinished or len(goal.history) >= goal.max_iter:
            return solution
        start = Start(solution.theta)
    newton = Newton(objective, start.hessian)
    solution = descend(objective, newton, start.theta, goal)
    return solution if solution.status is Status.NOT_FINITE else solution._replace(hessian=newton.model.hessian)


def _start_from_sample(objective: Objective, solver: str) -> Start:
    """Fit a sample of the rows first, if it can hold enough of them to be worth it."""
    data, size = objective.data, objective.n_rows // SAMPLE_RATIO
    informative = size * (1 - data.class_totals.max() / data.total_weight)
    if data.features.work < 5 * CALL_WORK or informative < 2 * objective.size or size < 500:
        return Start(objective.null_theta())
    sample = data.sample(size)
    if not sample.class_totals.all():
        return Start(objective.null_theta())
    # A weak prior keeps a level that the sample barely sees from running away.
    row_weight = data.total_weight / size
    prior = np.append(np.full(objective.n_columns, PRIOR * row_weight), 0)
    # The sample's own optimum is about half a row's weight from the true one for each unknown.
    goal = Goal(1.0, SG * objective.size * row_weight, max_iter=30)
    smaller = objective.with_data(sample, prior)
    solution = minimize(smaller, None, goal, solver)
    if V: print("sample", size, goal.history)
    if solution.hessian is None:
        return Start(solution.theta)
    # Close to the optimum a good Hessian of the sample can serve the whole fit.
    far = objective.size * row_weight > FAR * goal.history[-1][0]
    rows = min(hessian_rows(objective) / len(sample.y), 1)
    hessian = solution.hessian if far else smaller.evaluate(solution.theta, HessianSurvey(smaller, rows, None)).findings
    return Start(solution.theta, hessian._replace(thinning=hessian.thinning * SAMPLE_RATIO))

import os
FAR=float(os.environ.get("FAR",.02));V=os.environ.get("V"); NC=float(os.environ.get("NC",25)); PRIOR=float(os.environ.get("PRIOR",.1)); SG=float(os.environ.get("SG",1))
