"""Solve for a falling sequence of penalty strengths, each fit starting where the last two point."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..data import Array, Dataset
from .costs import newton_cost
from .fit import Fit, as_fit, fit
from .grid import null_model
from .methods.working_set import Trial, working_sets
from .objective import Objective
from .problem import Problem, Settings
from .small import is_small
from .solution import Solution, Start, State, Status
from .solve import Verdict, solve
from .stopping import History, StoppingCriterion
from .strategy import EASY_PASSES, check_solver, default_stopping, descend_from, minimize, suits_dual_ascent

FEW_COLUMNS = 50  # up to here, copying a working set costs more than it saves
WARM_STEPS = 12  # once a warm start needs more, dual ascent is faster from none
SHORT_STEP = 2  # the largest ratio of strengths over which the path is nearly straight

Step = tuple[float, Array]  # a strength, and theta there
Result = tuple[Verdict, History]


def solve_path(data: Dataset, settings: Settings, strengths: Array) -> Iterator[Fit]:
    """The fit at each strength. `strengths` must not rise."""
    if is_small(data, settings):
        return _small_fits(data, settings, strengths)
    base = Problem(data, settings).base
    check_solver(base, settings.solver)
    stopping = default_stopping(base, settings.tol, settings.max_iter)
    many = base.n_columns > FEW_COLUMNS and newton_cost(base) > EASY_PASSES / 2
    if many and settings.l1_ratio and settings.solver not in ("gd", "sdca"):
        return _screened(base, strengths, stopping, settings.solver)
    return (as_fit(base, *result) for result in _walk(base, strengths, [], stopping, settings.solver))


def _small_fits(data: Dataset, settings: Settings, strengths: Array) -> Iterator[Fit]:
    start = None
    for strength in strengths.tolist():
        yield (result := fit(data, settings._replace(strength=strength), start))
        start = result.params if result.status is Status.CONVERGED else None


def _walk(
    base: Objective,
    strengths: Array,
    trail: list[Step],
    stopping: StoppingCriterion,
    solver: str,
    tried: dict[float, Array] | None = None,
) -> Iterator[Result]:
    """`tried` has solutions on fewer columns, which are the best starts."""
    last, cold = None, False
    for strength in strengths:
        objective, history = base.times(strength), History()
        if not trail:
            verdict = solve(objective, None, stopping, history, solver, _first_point)
        elif cold:
            verdict = solve(objective, None, stopping, history, solver)
        else:
            theta = tried[strength] if tried and strength in tried else _extrapolate(objective, trail, strength)
            start = Start(
                trail[-1][1] if theta is None else theta, last.state._replace(ascent=None) if last else State()
            )
            if last and last.point and theta is None:  # the first step then needs no pass
                point = objective.repriced(last.point, base.penalty.times(trail[-1][0]))
                start = start._replace(theta=point.theta, point=point)
            verdict = solve(objective, start, stopping, history, solver, descend_from)
        last = verdict.solution
        cold = (
            solver == "auto" and (cold or len(history) > WARM_STEPS) and base.penalty.smooth and suits_dual_ascent(base)
        )
        trail = [*trail[-1:], (strength, last.theta)]
        yield verdict._replace(solution=last._replace(state=State())), history  # which may hold a copy of columns


def _first_point(
    objective: Objective, start: Start | None, stopping: StoppingCriterion, history: History, solver: str
) -> Solution:
    """Under L1 it is often the null model, whose zeros should then be exact."""
    penalty = objective.penalty
    if penalty.sparsifying.any() and (null := null_model(objective)).status is Status.CONVERGED:
        point = objective.evaluate(null.theta)
        if np.isfinite(point.value) and not penalty.subgradient(null.theta, point.grad)[:, penalty.sparsifying].any():
            history.record(point.value, 0.0)
            return null._replace(theta=point.theta, point=point)
    return minimize(objective, start, stopping, history, solver)


def _extrapolate(objective: Objective, trail: list[Step], strength: float) -> Array | None:
    """Where steps are short, carry on in a straight line against log(strength), but not through zero or a bound."""
    (older, before), (newer, theta) = trail[0], trail[-1]
    if older == newer or older > SHORT_STEP * newer or newer > SHORT_STEP * strength:
        return None
    ahead = theta + (theta - before) * min(np.log(strength / newer) / np.log(newer / older), 1.5)
    return ahead if objective.penalty.smooth else np.clip(ahead, *objective.penalty.orthant(theta, 0 * theta))


def _screened(base: Objective, strengths: Array, stopping: StoppingCriterion, solver: str) -> Iterator[Fit]:
    first, history = next(_walk(base, strengths[:1], [], stopping, solver))
    yield as_fit(base, first, history)
    if first.solution.point is None:  # the data are not finite
        return
    trail = [(strengths[0], first.solution.theta)]
    norms = np.append(np.sqrt(base.data.canonical().moments(base.scaling).squares), 0)
    tried: dict[float, Array] = {}
    solve_stretch = partial(_stretch, trail, tried, stopping, solver)
    for checked in working_sets(base, strengths[1:], (strengths[0], first.solution.point), solve_stretch, norms):
        if checked.accepted:
            verdict, history = checked.result
            yield as_fit(base, verdict.widened(checked.columns, base.n_columns), history)
            trail[:] = trail[-1], (checked.strength, checked.point.theta)
            tried.pop(checked.strength, None)
        else:
            tried[checked.strength] = checked.point.theta


def _stretch(
    trail: list[Step],
    tried: dict[float, Array],
    stopping: StoppingCriterion,
    solver: str,
    part: Objective,
    columns: Array,
    ahead: Array,
    _: bool,
) -> list[Trial]:
    """A proof holds for all columns if those left out stay at zero at its dual point too."""
    kept = np.append(columns, -1)
    own, starts = ([(strength, theta[:, kept]) for strength, theta in steps] for steps in (trail, tried.items()))
    return [
        Trial(verdict.solution.theta, (verdict, history), radius=verdict.proof.radius)
        for verdict, history in _walk(part, ahead, own, stopping, solver, dict(starts))
    ]
