"""Which method to run, where to start it, and when it may stop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..data import Array, Dataset
from .costs import ITERATION_WORK, NEWTON_UNKNOWNS, hessian_rows, newton_cost, pass_work
from .curvature.hessian import HessianAccumulator
from .goal import DEFAULT_TOL, Goal, Solution, Start, Status, Watcher
from .methods import sdca
from .methods.descent import descend
from .methods.gd import GradientDescent
from .methods.lbfgs import LBFGS
from .methods.newton import Newton
from .methods.working_set import solve_on_working_sets
from .objective import Objective

Minimizer = Callable[[Objective, Any, Goal, str], Solution]

FEW_UNKNOWNS = 1000  # up to here the gap is also limited in absolute terms
EASY_PASSES = 25  # what L-BFGS needs when all goes well
STIFFEST = 150  # beyond this, dual ascent needs more epochs than L-BFGS needs passes
LBFGS_STEPS = 500  # the steps that L-BFGS gets when it is asked for, before Newton's method may take over
SAMPLE_RATIO = 16
PRIOR = 1.0  # the precision of a coefficient in the frame, shared among the classes


def make_goal(objective: Objective, tol: float, max_iter: int, watch: Watcher | None = None) -> Goal:
    absolute = np.inf
    if objective.shape[0] * objective.n_columns <= FEW_UNKNOWNS:
        absolute = (1e-6 if objective.penalty.absent else 0.02) * max(1, tol / DEFAULT_TOL)
    values = objective.n_rows * (objective.data.features.row_size + 10)
    small = objective.shape[0] * values <= 500_000 and objective.size <= 250
    return Goal(tol, absolute, small and tol <= 100 * DEFAULT_TOL, max_iter, watch=watch)


def check_solver(objective: Objective, solver: str) -> None:
    if solver == "newton" and objective.size > NEWTON_UNKNOWNS and not objective.penalty.l1.any():
        raise ValueError(f'solver="newton" takes up to {NEWTON_UNKNOWNS} unknowns, not {objective.size}; use "auto".')
    if solver == "sdca" and not sdca.applies(objective):
        raise ValueError(
            'solver="sdca" needs sparse X in memory, the same penalty on every column and no bounds; use "auto".'
        )


def minimize(objective: Objective, start: Start | None, goal: Goal, solver: str = "auto") -> Solution:
    """Solve, from `start` or else from one of the solver's own."""
    if solver in ("gd", "sdca"):
        return descend_from(objective, start or Start(objective.null_theta()), goal, solver)
    large = not goal.polish and newton_cost(objective) > EASY_PASSES
    resumed = start.method if start and isinstance(start.method, sdca.DualAscent) else None
    if resumed or (large and solver == "auto" and start is None and sdca.applies(objective)):
        solution, start = _try_dual_ascent(resumed or sdca.DualAscent(objective), goal)
        if solution:
            return solution
    if not objective.data.in_memory and start is None:
        start = _start_from_sample(objective, goal, solver)
    if large and objective.n_columns > 100 and objective.penalty.l1.any():
        return solve_on_working_sets(
            objective, start or Start(objective.null_theta()), goal, partial(descend_from, solver=solver)
        )
    return descend_from(objective, start or _start_from_sample(objective, goal, solver), goal, solver)


def _try_dual_ascent(ascent: sdca.DualAscent, goal: Goal) -> tuple[Solution | None, Start | None]:
    """The solution, or else perhaps a start for another method."""
    if not ascent.stiffness < STIFFEST:
        return None, None
    solution = ascent.solve(goal, patient=False)
    if goal.exhausted or (solution.status is Status.CONVERGED and goal.refusals < 3):
        return solution, None
    point = ascent.objective.evaluate(solution.theta)
    value, gap = goal.history[-1]
    return None, Start(point.theta, point=point) if point.value < 2 * (value - gap) else None


def descend_from(objective: Objective, start: Start, goal: Goal, solver: str) -> Solution:
    """Solve over all the columns of this objective."""
    if solver == "gd":
        return descend(objective, GradientDescent(objective), start, goal)
    if solver == "sdca":  # its state belongs to the rows, so coefficients give it no start
        resumed = start.method and start.method.objective is objective
        return (start.method if resumed else sdca.DualAscent(objective)).solve(goal, patient=True)
    cost = 0 if goal.polish else newton_cost(objective)
    # Kinks slow L-BFGS badly on dense, correlated columns. On sparse ones they slow Newton's subproblem more.
    mostly_zeros = objective.data.features.row_size < 0.2 * objective.n_columns
    setting_up = 100 / objective.shape[0] * ITERATION_WORK / (pass_work(objective) + 2 * ITERATION_WORK)
    easy = EASY_PASSES + setting_up
    costly = cost > easy * (1 if objective.penalty.smooth else 0.5 if mostly_zeros else 5)
    if cost == np.inf or solver == "lbfgs" or (solver == "auto" and costly and start.hessian is None):
        # L-BFGS may need a few dozen passes or thousands. Let it spend what Newton's method would.
        lbfgs = LBFGS(objective, start.method if isinstance(start.method, LBFGS) else None)
        solution = descend(
            objective, lbfgs, start, goal, step_budget=max(cost, LBFGS_STEPS * (solver == "lbfgs")) - goal.spent
        )
        if solution.status not in (Status.OUT_OF_ITERATIONS, Status.STALLED) or goal.exhausted or cost == np.inf:
            return solution._replace(method=lbfgs)
        start = Start(solution.theta)
    newton = Newton(objective, start, 4 * goal.effort if goal.refusals and not start.hessian else 1)
    solution = descend(objective, newton, start, goal)
    return solution if solution.status is Status.NOT_FINITE else solution._replace(hessian=newton.model.hessian)


def _start_from_sample(objective: Objective, goal: Goal, solver: str) -> Start:
    """Fit a sample of the rows first, if it can hold enough of them to be worth it."""
    data, size = objective.data, objective.n_rows // SAMPLE_RATIO if objective.data.in_memory else len(objective.data.y)
    if data.features.work < 5 * ITERATION_WORK or size < 500:
        return Start(objective.null_theta())
    counts = data.class_totals if data.in_memory else np.bincount(data.y.astype(np.intp))
    informative = size * (1 - counts.max() / counts.sum())
    if informative < 2 * objective.size or not (sample := data.sample(size)).class_totals.all():
        return Start(objective.null_theta())
    row_weight = data.total_weight / size
    smaller = objective.with_data(sample, row_weight * _weak_prior(objective, sample))
    # The sample's own optimum is half a row's weight from the true one for each unknown, so go little closer.
    goal = Goal(1.0, 0.2 * objective.size * row_weight, max_iter=30)
    theta, _, hessian, *_ = minimize(smaller, None, goal, solver)
    if hessian is None or not data.in_memory:  # where passes are dear, the first brings a better one
        return Start(theta)
    if objective.size * row_weight < 0.02 * goal.history[-1][0]:  # so close that one good Hessian can serve to the end
        share = min(hessian_rows(objective) / smaller.n_rows, 1)
        hessian = smaller.evaluate(theta, HessianAccumulator(smaller, share, None)).statistics
    return Start(theta, hessian._replace(theta=None, thinning=hessian.thinning * objective.n_rows / smaller.n_rows))


def _weak_prior(objective: Objective, sample: Dataset) -> Array:
    """An L2 penalty, in rows, that keeps a column that the sample barely sees from running away."""
    prior, rare = np.full(objective.n_columns, PRIOR / objective.shape[0]), objective.frame.unit[:-1] == 1
    if rare.any():  # the frame's few rows missed these columns, so their values may be of any size
        prior[rare] *= np.maximum(sample.moments(objective.frame).span[rare], 1)
    return np.append(prior, 0)
