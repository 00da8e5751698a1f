"""Which method to run, where to start it, and when it may stop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogreg_kernels.machine import ITERATION_WORK

from ..data import Array, Dataset
from .costs import NEWTON_UNKNOWNS, hessian_rows, newton_cost, pass_work
from .curvature.hessian import HessianAccumulator
from .methods import row_space, sdca
from .methods.descent import descend
from .methods.gd import GradientDescent
from .methods.lbfgs import LBFGS
from .methods.newton import Newton
from .methods.working_set import Trial, working_sets
from .objective import Objective
from .solution import Solution, Start, State, Status
from .stopping import DEFAULT_TOL, History, StoppingCriterion

Minimizer = Callable[[Objective, Any, StoppingCriterion, History, str], Solution]

FEW_UNKNOWNS = 1000  # up to here the gap is also limited in absolute terms
EASY_PASSES = 25  # what L-BFGS needs when all goes well
LBFGS_STEPS = 500  # the steps that L-BFGS gets when it is asked for, before Newton's method may take over
ROUGH_STEPS = 100  # after so many iterations on working sets, every solve is exact
SAMPLE_RATIO = 16  # of all rows to those of the pilot fit
PRIOR = 1.0  # the precision of a scaled coefficient, shared among the classes


def default_stopping(objective: Objective, tol: float, max_iter: int) -> StoppingCriterion:
    absolute = np.inf
    if objective.shape[0] * objective.n_columns <= FEW_UNKNOWNS:
        absolute = (1e-6 if objective.penalty.absent else 0.02) * max(1, tol / DEFAULT_TOL)
    values = objective.n_rows * (objective.data.features.row_size + 10)
    small = objective.shape[0] * values <= 500_000 and objective.size <= 250
    return StoppingCriterion(tol, absolute, small and tol <= 100 * DEFAULT_TOL, max_iter)


def check_solver(objective: Objective, solver: str) -> None:
    if solver == "newton" and objective.size > NEWTON_UNKNOWNS and not objective.penalty.sparsifying.any():
        raise ValueError(f'solver="newton" takes up to {NEWTON_UNKNOWNS} unknowns, not {objective.size}; use "auto".')
    if solver == "sdca" and not sdca.applies(objective):
        raise ValueError('solver="sdca" needs sparse X in memory, and a penalty; use "auto".')


def suits_dual_ascent(objective: Objective) -> bool:
    return sdca.applies(objective) and newton_cost(objective) > EASY_PASSES


def minimize(
    objective: Objective, start: Start | None, stopping: StoppingCriterion, history: History, solver: str = "auto"
) -> Solution:
    """Solve, from `start` or else from one of the solver's own."""
    objective = objective.in_float64() if stopping.refusals else objective  # float32 may be what fell short
    if solver in ("gd", "sdca"):
        return descend_from(objective, start or Start(objective.null_theta()), stopping, history, solver)
    large = not stopping.polish and newton_cost(objective) > EASY_PASSES
    resumed = start.state.ascent if start else None
    if resumed or (not stopping.polish and solver == "auto" and start is None and suits_dual_ascent(objective)):
        solution, start = _try_dual_ascent(resumed or sdca.DualAscent(objective), stopping, history)
        if solution:
            return solution
    if objective.data.costly_passes and start is None:
        start = _start_from_sample(objective, solver)
    if large and objective.n_columns > 100 and objective.penalty.sparsifying.any():
        return _on_working_sets(objective, start or Start(objective.null_theta()), stopping, history, solver)
    return descend_from(objective, start or _start_from_sample(objective, solver), stopping, history, solver)


def _try_dual_ascent(
    ascent: sdca.DualAscent, stopping: StoppingCriterion, history: History
) -> tuple[Solution | None, Start | None]:
    """The solution, or else perhaps a start for another method."""
    if not ascent.promising:
        return None, None
    solution = ascent.solve(stopping, history, patient=False)
    if stopping.exhausted(history) or (solution.status is Status.CONVERGED and stopping.refusals < 3):
        return solution, None
    point = ascent.objective.evaluate(solution.theta)
    value, gap = history[-1]
    return None, Start(point.theta, point=point) if point.value < 2 * (value - gap) else None


def _on_working_sets(
    objective: Objective, start: Start, stopping: StoppingCriterion, history: History, solver: str
) -> Solution:
    """An exact solve is wasted while the set is still changing much, so the first are rough."""
    point, exact = start.point or objective.evaluate(start.theta), stopping.refusals > 0

    def solve(part: Objective, columns: Array, _: Array, settled: bool) -> list[Trial]:
        nonlocal exact
        exact = exact or settled or len(history) > ROUGH_STEPS
        own = Start(point.theta[:, np.append(columns, -1)])
        solution = descend_from(part, own, stopping._replace(rough=not exact), history, solver)
        return [Trial(solution.theta, solution.status, exact)]

    trials = working_sets(objective, np.ones(1), (1.0, point), solve)
    while np.isfinite(point.value + point.grad.sum()):
        if stopping.exhausted(history):
            return Solution(point.theta, Status.OUT_OF_ITERATIONS, point=point)
        checked = next(trials)
        if checked.accepted:
            return Solution(checked.point.theta, checked.result, point=checked.point)
        exact, point = exact or checked.point.value >= point.value, checked.point
    return Solution(point.theta, Status.NOT_FINITE)


def _in_row_space(objective: Objective, start: Start, stopping: StoppingCriterion, history: History) -> Solution:
    space, own_start = start.state.row_space or (row_space.RowSpace(objective), None)
    reduced = minimize(space.reduced(objective), own_start, stopping, history)
    if reduced.status is Status.NOT_FINITE:  # which may be the Gram matrix's fault
        return descend_from(objective, Start(start.theta), stopping, history, "lbfgs")
    theta = space.lifted(reduced.theta)
    state = State(row_space=(space, Start(reduced.theta, reduced.state)))
    return Solution(theta, reduced.status, state, objective.in_float64().evaluate(theta))


def descend_from(
    objective: Objective, start: Start, stopping: StoppingCriterion, history: History, solver: str
) -> Solution:
    """Solve over all the columns of this objective."""
    if solver == "gd":
        return descend(objective, GradientDescent(objective), start, stopping, history)
    if solver == "sdca":  # its state belongs to the rows, so coefficients give it no start
        return (start.state.ascent or sdca.DualAscent(objective)).solve(stopping, history, patient=True)
    if solver == "auto" and not stopping.refusals:
        warm = start.theta[:, :-1].any() and not start.state.lbfgs  # from the user, and perhaps at the optimum
        if start.state.row_space or (not warm and row_space.pays(objective)):
            return _in_row_space(objective, start, stopping, history)
    cost = 0 if stopping.polish else newton_cost(objective)
    # Kinks slow L-BFGS badly on dense, correlated columns. On sparse ones they slow Newton's subproblem more.
    mostly_zeros = objective.data.features.row_size < 0.2 * objective.n_columns
    setting_up = 100 / objective.shape[0] * ITERATION_WORK / (pass_work(objective) + 2 * ITERATION_WORK)
    easy = EASY_PASSES + setting_up
    costly = cost > easy * (1 if objective.penalty.smooth else 0.5 if mostly_zeros else 5)
    if cost == np.inf or solver == "lbfgs" or (solver == "auto" and costly and start.state.hessian is None):
        # L-BFGS may need a few dozen passes or thousands. Let it spend what Newton's method would.
        lbfgs, budget = LBFGS(objective, start.state.lbfgs), max(cost, LBFGS_STEPS * (solver == "lbfgs"))
        solution = descend(objective, lbfgs, start, stopping, history, budget - stopping.spent)
        unfinished = solution.status in (Status.OUT_OF_ITERATIONS, Status.STALLED)
        if not unfinished or stopping.exhausted(history) or cost == np.inf:
            return solution._replace(state=State(lbfgs=lbfgs))
        start = Start(solution.theta)
    newton = Newton(objective, start, 4 * stopping.effort if stopping.refusals and not start.state.hessian else 1)
    solution = descend(objective, newton, start, stopping, history)
    return solution if solution.status is Status.NOT_FINITE else solution._replace(state=State(newton.model.hessian))


def _start_from_sample(objective: Objective, solver: str) -> Start:
    """Fit a sample of the rows first, if it can hold enough of them to be worth it."""
    data, resident = objective.data, objective.data.resident
    size = len(resident.y) // (1 if data.costly_passes else SAMPLE_RATIO)
    if data.features.work < 5 * ITERATION_WORK or size < 500:
        return Start(objective.null_theta())
    # A partitioned sample holds rare classes at more than their share.
    counts = resident.y.totals(resident.weight[:0], data.loss.n_classes) if data.costly_passes else data.class_totals
    informative = size * (1 - counts.max() / counts.sum())
    if informative < 2 * objective.size or not (sample := data.sample(size)).class_totals.all():
        return Start(objective.null_theta())
    row_weight = data.total_weight / size
    smaller = objective.with_data(sample)
    smaller = smaller.with_penalty(smaller.penalty.plus_ridge(row_weight * _weak_prior(objective, sample)))
    # The sample's own optimum is half a row's weight from the true one for each unknown, so go little closer.
    stopping, history = StoppingCriterion(1.0, 0.2 * objective.size * row_weight, max_iter=30), History()
    theta, _, (hessian, *_), *_ = minimize(smaller, None, stopping, history, solver)
    if hessian is None or data.costly_passes:  # the first pass then brings a better one
        return Start(theta)
    if objective.size * row_weight < 0.02 * history[-1][0]:  # so close that one good Hessian can serve to the end
        share = min(hessian_rows(objective) / smaller.n_rows, 1)
        hessian = smaller.evaluate(theta, HessianAccumulator(smaller, share, None)).statistics
    thinning = hessian.thinning * objective.n_rows / smaller.n_rows
    return Start(theta, State(hessian._replace(theta=None, thinning=thinning)))


def _weak_prior(objective: Objective, sample: Dataset) -> Array:
    """An L2 penalty, in rows, that keeps a column that the sample barely sees from running away."""
    prior, rare = np.full(objective.n_columns, PRIOR / objective.shape[0]), objective.scaling.inv_scale[:-1] == 1
    if rare.any():  # the scaling's few rows missed these columns, so their values may be of any size
        prior[rare] *= np.maximum(sample.moments(objective.scaling).max_squares[rare], 1)
    return np.append(prior, 0)
