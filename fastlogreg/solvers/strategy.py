"""Which method to run, where to start it, and when it may stop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastlogreg_kernels.machine import ITERATION_WORK, ROW_WORK

from ..data import Array
from .costs import NEWTON_UNKNOWNS, newton_cost, pass_work
from .methods import row_space, sdca
from .methods.descent import descend
from .methods.gd import GradientDescent
from .methods.lbfgs import LBFGS
from .methods.newton import Newton
from .methods.working_set import Trial, working_sets
from .objective import Objective
from .pilot import pilot_start
from .solution import Solution, Start, State, Status
from .stopping import DEFAULT_TOL, History, StoppingCriterion

Minimizer = Callable[[Objective, Any, StoppingCriterion, History, str], Solution]

FEW_UNKNOWNS = 1000  # up to here the gap is also limited in absolute terms:
PENALISED_GAP, UNPENALISED_GAP = 0.02, 1e-6  # of the log-likelihood. The first is 0.2 standard errors.
POLISH_WORK, POLISH_UNKNOWNS = 500_000, 250  # up to both, full precision costs under a millisecond more
POLISH_TOL = 100 * DEFAULT_TOL  # a user who asks for less does not want it
EASY_PASSES = 25  # what L-BFGS needs when all goes well
SET_UP_ITERATIONS = 100  # the Python that L-BFGS and its preconditioner cost beside their passes
# Factors on what L-BFGS needs under L1 or bounds. They slow it on dense columns, and slow Newton more on sparse ones.
NONSMOOTH_DENSE, NONSMOOTH_SPARSE, SPARSE_DENSITY = 5, 0.5, 0.2
WORKING_SET_COLUMNS = 100  # fewer are hardly more than a first working set
DUAL_REFUSALS = 3  # after which dual ascent gives way to a method that the certificate can correct
ROW_SPACE_REFUSALS = 1  # after more, the Gram matrix's rounding is taken to be the cause
REFUSED_EFFORT = 4  # times the rows, for a Hessian that replaces one whose result was refused
LBFGS_STEPS = 500  # the steps that L-BFGS gets when it is asked for, before Newton's method may take over
ROUGH_STEPS = 100  # after so many iterations on working sets, every solve is exact


def default_stopping(objective: Objective, tol: float, max_iter: int) -> StoppingCriterion:
    absolute = np.inf
    if objective.shape[0] * objective.n_columns <= FEW_UNKNOWNS:
        absolute = (UNPENALISED_GAP if objective.penalty.absent else PENALISED_GAP) * max(1, tol / DEFAULT_TOL)
    values = objective.n_rows * (objective.data.features.row_size + ROW_WORK)
    small = objective.shape[0] * values <= POLISH_WORK and objective.size <= POLISH_UNKNOWNS
    return StoppingCriterion(tol, absolute, small and tol <= POLISH_TOL, max_iter)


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
        start = pilot_start(objective, partial(minimize, solver=solver))
    if large and objective.n_columns > WORKING_SET_COLUMNS and objective.penalty.sparsifying.any():
        return _on_working_sets(objective, start or Start(objective.null_theta()), stopping, history, solver)
    return descend_from(
        objective, start or pilot_start(objective, partial(minimize, solver=solver)), stopping, history, solver
    )


def _try_dual_ascent(
    ascent: sdca.DualAscent, stopping: StoppingCriterion, history: History
) -> tuple[Solution | None, Start | None]:
    """The solution, or else perhaps a start for another method."""
    if not ascent.suitable:
        return None, None
    solution = ascent.solve(stopping, history, forced=False)
    if stopping.exhausted(history) or (solution.status is Status.CONVERGED and stopping.refusals < DUAL_REFUSALS):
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
    space, own_start = start.state.row_space or (row_space.RowSpace.of(objective), None)
    reduced = space and minimize(space.reduced(objective), own_start, stopping, history)
    if not space or not reduced or reduced.status is Status.NOT_FINITE:
        return _descend_on_columns(objective, Start(start.theta), stopping, history, "auto")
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
        return (start.state.ascent or sdca.DualAscent(objective)).solve(stopping, history, forced=True)
    if solver == "auto" and stopping.refusals <= ROW_SPACE_REFUSALS:
        warm = start.theta[:, :-1].any() and not start.state.lbfgs  # from the user, and perhaps at the optimum
        if start.state.row_space or (not warm and not stopping.spent and row_space.pays(objective)):
            return _in_row_space(objective, start, stopping, history)
    return _descend_on_columns(objective, start, stopping, history, solver)


def _descend_on_columns(
    objective: Objective, start: Start, stopping: StoppingCriterion, history: History, solver: str
) -> Solution:
    """By L-BFGS or Newton's method."""
    cost = 0 if stopping.polish else newton_cost(objective)
    costly = cost > _lbfgs_iterations(objective)
    if cost == np.inf or solver == "lbfgs" or (solver == "auto" and costly and start.state.hessian is None):
        # L-BFGS may need a few dozen passes or thousands. Let it spend what Newton's method would.
        lbfgs, budget = LBFGS(objective, start.state.lbfgs), max(cost, LBFGS_STEPS * (solver == "lbfgs"))
        solution = descend(objective, lbfgs, start, stopping, history, budget - stopping.spent)
        unfinished = solution.status in (Status.OUT_OF_ITERATIONS, Status.STALLED)
        if not unfinished or stopping.exhausted(history) or cost == np.inf:
            return solution._replace(state=State(lbfgs=lbfgs))
        start = Start(solution.theta)
    newton = Newton(
        objective, start, REFUSED_EFFORT * stopping.effort if stopping.refusals and not start.state.hessian else 1
    )
    solution = descend(objective, newton, start, stopping, history)
    return solution if solution.status is Status.NOT_FINITE else solution._replace(state=State(newton.model.hessian))


def _lbfgs_iterations(objective: Objective) -> float:
    """What it can be expected to cost."""
    setting_up = SET_UP_ITERATIONS / objective.shape[0] * ITERATION_WORK / (pass_work(objective) + 2 * ITERATION_WORK)
    sparse = objective.data.features.row_size < SPARSE_DENSITY * objective.n_columns
    return (EASY_PASSES + setting_up) * (
        1 if objective.penalty.smooth else NONSMOOTH_SPARSE if sparse else NONSMOOTH_DENSE
    )
