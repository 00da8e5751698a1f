"""Which method to run, where to start it, and when it may stop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..data import Array, Dataset
from .costs import ITERATION_WORK, NEWTON_UNKNOWNS, hessian_rows, newton_cost, pass_work
from .curvature.hessian import HessianAccumulator
from .methods import sdca
from .methods.descent import descend
from .methods.gd import GradientDescent
from .methods.lbfgs import LBFGS
from .methods.newton import Newton
from .methods.working_set import solve_on_working_sets
from .objective import Objective
from .stopping import DEFAULT_TOL, Solution, Start, Status, StoppingCriterion, Watcher

Minimizer = Callable[[Objective, Any, StoppingCriterion, str], Solution]

FEW_UNKNOWNS = 1000  # up to here the gap is also limited in absolute terms
EASY_PASSES = 25  # what L-BFGS needs when all goes well
STIFFEST = 150  # beyond this, dual ascent needs more epochs than L-BFGS needs passes
LBFGS_STEPS = 500  # the steps that L-BFGS gets when it is asked for, before Newton's method may take over
SAMPLE_RATIO = 16
PRIOR = 1.0  # the precision of a coefficient after scaling, shared among the classes


def default_stopping(
    objective: Objective, tol: float, max_iter: int, watch: Watcher | None = None
) -> StoppingCriterion:
    absolute = np.inf
    if objective.shape[0] * objective.n_columns <= FEW_UNKNOWNS:
        absolute = (1e-6 if objective.penalty.absent else 0.02) * max(1, tol / DEFAULT_TOL)
    values = objective.n_rows * (objective.data.features.row_size + 10)
    small = objective.shape[0] * values <= 500_000 and objective.size <= 250
    return StoppingCriterion(tol, absolute, small and tol <= 100 * DEFAULT_TOL, max_iter, watch=watch)


def check_solver(objective: Objective, solver: str) -> None:
    if solver == "newton" and objective.size > NEWTON_UNKNOWNS and not objective.penalty.l1.any():
        raise ValueError(f'solver="newton" takes up to {NEWTON_UNKNOWNS} unknowns, not {objective.size}; use "auto".')
    if solver == "sdca" and not sdca.applies(objective):
        raise ValueError(
            'solver="sdca" needs sparse X in memory, the same penalty on every column and no bounds; use "auto".'
        )


def minimize(objective: Objective, start: Start | None, stopping: StoppingCriterion, solver: str = "auto") -> Solution:
    """Solve, from `start` or else from one of the solver's own."""
    if solver in ("gd", "sdca"):
        return descend_from(objective, start or Start(objective.null_theta()), stopping, solver)
    large = not stopping.polish and newton_cost(objective) > EASY_PASSES
    resumed = start.method if start and isinstance(start.method, sdca.DualAscent) else None
    if resumed or (large and solver == "auto" and start is None and sdca.applies(objective)):
        solution, start = _try_dual_ascent(resumed or sdca.DualAscent(objective), stopping)
        if solution:
            return solution
    if not objective.data.in_memory and start is None:
        start = _start_from_sample(objective, stopping, solver)
    if large and objective.n_columns > 100 and objective.penalty.l1.any():
        return solve_on_working_sets(
            objective, start or Start(objective.null_theta()), stopping, partial(descend_from, solver=solver)
        )
    return descend_from(objective, start or _start_from_sample(objective, stopping, solver), stopping, solver)


def _try_dual_ascent(ascent: sdca.DualAscent, stopping: StoppingCriterion) -> tuple[Solution | None, Start | None]:
    """The solution, or else perhaps a start for another method."""
    if not ascent.stiffness < STIFFEST:
        return None, None
    solution = ascent.solve(stopping, patient=False)
    if stopping.exhausted or (solution.status is Status.CONVERGED and stopping.refusals < 3):
        return solution, None
    point = ascent.objective.evaluate(solution.theta)
    value, gap = stopping.history[-1]
    return None, Start(point.theta, point=point) if point.value < 2 * (value - gap) else None


def descend_from(objective: Objective, start: Start, stopping: StoppingCriterion, solver: str) -> Solution:
    """Solve over all the columns of this objective."""
    if solver == "gd":
        return descend(objective, GradientDescent(objective), start, stopping)
    if solver == "sdca":  # its state belongs to the rows, so coefficients give it no start
        resumed = start.method and start.method.objective is objective
        return (start.method if resumed else sdca.DualAscent(objective)).solve(stopping, patient=True)
    cost = 0 if stopping.polish else newton_cost(objective)
    # Kinks slow L-BFGS badly on dense, correlated columns. On sparse ones they slow Newton's subproblem more.
    mostly_zeros = objective.data.features.row_size < 0.2 * objective.n_columns
    setting_up = 100 / objective.shape[0] * ITERATION_WORK / (pass_work(objective) + 2 * ITERATION_WORK)
    easy = EASY_PASSES + setting_up
    costly = cost > easy * (1 if objective.penalty.smooth else 0.5 if mostly_zeros else 5)
    if cost == np.inf or solver == "lbfgs" or (solver == "auto" and costly and start.hessian is None):
        # L-BFGS may need a few dozen passes or thousands. Let it spend what Newton's method would.
        lbfgs = LBFGS(objective, start.method if isinstance(start.method, LBFGS) else None)
        solution = descend(
            objective, lbfgs, start, stopping, step_budget=max(cost, LBFGS_STEPS * (solver == "lbfgs")) - stopping.spent
        )
        if solution.status not in (Status.OUT_OF_ITERATIONS, Status.STALLED) or stopping.exhausted or cost == np.inf:
            return solution._replace(method=lbfgs)
        start = Start(solution.theta)
    newton = Newton(objective, start, 4 * stopping.effort if stopping.refusals and not start.hessian else 1)
    solution = descend(objective, newton, start, stopping)
    return solution if solution.status is Status.NOT_FINITE else solution._replace(hessian=newton.model.hessian)


def _start_from_sample(objective: Objective, stopping: StoppingCriterion, solver: str) -> Start:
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
    stopping = StoppingCriterion(1.0, 0.2 * objective.size * row_weight, max_iter=30)
    theta, _, hessian, *_ = minimize(smaller, None, stopping, solver)
    if hessian is None or not data.in_memory:  # where passes are dear, the first brings a better one
        return Start(theta)
    if (
        objective.size * row_weight < 0.02 * stopping.history[-1][0]
    ):  # so close that one good Hessian can serve to the end
        share = min(hessian_rows(objective) / smaller.n_rows, 1)
        hessian = smaller.evaluate(theta, HessianAccumulator(smaller, share, None)).statistics
    return Start(theta, hessian._replace(theta=None, thinning=hessian.thinning * objective.n_rows / smaller.n_rows))


def _weak_prior(objective: Objective, sample: Dataset) -> Array:
    """An L2 penalty, in rows, that keeps a column that the sample barely sees from running away."""
    prior, rare = np.full(objective.n_columns, PRIOR / objective.shape[0]), objective.scaling.inv_scale[:-1] == 1
    if rare.any():  # the scaling's few rows missed these columns, so their values may be of any size
        prior[rare] *= np.maximum(sample.moments(objective.scaling).max_squares[rare], 1)
    return np.append(prior, 0)
