"""A whole fit, from a dataset and settings to coefficients in the data's own units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data import Array, Dataset
from .blas import single_threaded_blas
from .certificate import relative_gap
from .curvature.cholesky import dependent_columns
from .objective import Objective
from .problem import Problem, Settings, pilot_scaling
from .separation import Separation
from .small import SmallFit, fit_small
from .solution import Solution, Start, Status
from .solve import Verdict, solve
from .stopping import DEFAULT_TOL, History, StoppingCriterion, Watcher
from .strategy import check_solver, default_stopping

FEW_CULPRITS = 8  # up to here, each column of a separating direction is tested by a refit
NO_COLUMNS = np.empty(0, np.intp)


class Fit(NamedTuple):
    params: Array  # (scores, columns + 1), with the intercepts last
    status: Status
    history: list[tuple[float, float]]
    gap: float = np.nan  # a proved bound, relative to the optimum
    separation: Separation | None = None
    collinear: Array = NO_COLUMNS  # the columns that the fit could not tell from the others


def as_fit(objective: Objective, verdict: Verdict, history: list[tuple[float, float]]) -> Fit:
    solution, proof, separation = verdict
    gap = relative_gap(proof.gap, solution.point.value) if solution.point else np.inf
    weak = (
        np.flatnonzero(proof.weak[:-1]) if proof.weak is not None and solution.status is Status.STALLED else NO_COLUMNS
    )
    return Fit(objective.to_params(solution.theta), solution.status, history, gap, separation, weak)


def fit(data: Dataset, settings: Settings, start: Array | None = None, watch: Watcher | None = None) -> Fit:
    """`start` has the shape of `Fit.params`."""
    if small := fit_small(data, settings, start):
        return _from_small(data, settings, small, watch)
    d, rows = data.features.shape[1], data.random_access
    if not rows or not (found := rows.features.compacted(data.n_threads)):
        return _fit(data, settings, start, watch)
    compact, columns = found
    kept = np.append(columns, -1)
    part = _fit(
        replace(rows, features=compact), settings.take(columns), None if start is None else start[:, kept], watch
    )
    params = np.zeros((data.n_scores, d + 1))
    params[:, kept] = part.params
    separation = part.separation and part.separation.widened(columns, d)
    return part._replace(
        params=settings.tidied(params, data.loss), separation=separation, collinear=columns[part.collinear]
    )


def _from_small(data: Dataset, settings: Settings, small: SmallFit, watch: Watcher | None) -> Fit:
    if watch:
        for step in small.history:
            watch(*step)
    collinear = NO_COLUMNS
    if settings.bounds and not (settings.strength and (settings.factor is None or settings.factor.any())):
        # The proof shows only that the columns off their bounds are independent.
        with np.errstate(all="ignore"):
            collinear = dependent_columns(data.gram(pilot_scaling(data, settings.fit_intercept)))
    return Fit(small.params, Status.CONVERGED, small.history, small.gap, None, collinear)


def _fit(data: Dataset, settings: Settings, start: Array | None, watch: Watcher | None) -> Fit:
    with single_threaded_blas, np.errstate(all="ignore"):
        objective = Problem(data, settings).objective(settings.strength)
        check_solver(objective, settings.solver)
        objective = objective.with_data(data.held_whole())
        stopping, history = default_stopping(objective, settings.tol, settings.max_iter), History(watch)
        verdict = solve(objective, _warm_start(objective, start), stopping, history, settings.solver)
        result = as_fit(objective, verdict, history)
        if result.separation:
            result = result._replace(separation=_fewest_columns(objective, result.separation))
        elif result.status is Status.CONVERGED and objective.penalty.absent:
            result = result._replace(collinear=_collinear(objective, verdict.solution))
        return result._replace(params=settings.tidied(result.params, data.loss))


def _fewest_columns(objective: Objective, separation: Separation) -> Separation:
    """A direction may use columns that it does not need. Refit on its largest, then without each in turn."""

    def without_others(columns: Array) -> Separation | None:
        part = objective.take_columns(np.sort(columns))
        found = solve(
            part, None, StoppingCriterion(DEFAULT_TOL, DEFAULT_TOL, max_iter=100), History(), "auto"
        ).separation
        enough = found and found.n_pairs >= separation.n_pairs
        return found.widened(np.sort(columns), objective.n_columns) if found and enough else None

    order = np.argsort(-separation.sizes)[: np.count_nonzero(separation.sizes)]
    drops = separation.sizes[order[:-1]] / separation.sizes[order[1:]]
    counts = {1, 2, 4, FEW_CULPRITS, 1 + int(drops.argmax())} if len(drops) else set()
    absent = order[separation.untouched[order] == 0]  # from all rows that are not separated, as a pure level is
    subsets = sorted([absent, *(order[:count] for count in counts)], key=len)
    attempts = (without_others(subset) for subset in subsets if 0 < len(subset) < len(order))
    separation = next(filter(None, attempts), separation)
    for column in order[::-1]:
        named = np.flatnonzero(separation.sizes)
        if 2 < len(named) <= FEW_CULPRITS and column in named:
            separation = without_others(named[named != column]) or separation
    return separation


def _warm_start(objective: Objective, params: Array | None) -> Start | None:
    """None if, on a few rows, these parameters do worse than none at all."""
    if params is None:
        return None
    theta, few = objective.to_theta(params), objective.with_data(objective.data.sample(1000))
    loss, null = (few.evaluate(each).value for each in (theta, objective.null_theta()))
    return Start(theta) if loss < 1.1 * null else None


def _collinear(objective: Objective, solution: Solution) -> Array:
    size = objective.shape[1]
    if solution.state.hessian is None:
        return np.arange(objective.n_rows, size - 1)
    suspects = dependent_columns(solution.state.hessian.matrix[:size, :size])
    if len(suspects) and solution.state.hessian.thinning > 1:  # the rows left out may tell them apart
        return dependent_columns(objective.data.gram(objective.scaling))
    return suspects
