"""A whole fit, from a dataset and settings to coefficients in the data's own units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data import Array, Dataset, Sparse
from .blas import single_threaded_blas
from .curvature.quadratic import dependent_columns
from .goal import Solution, Start, Status, Watcher
from .objective import Objective
from .problem import Problem, Settings
from .strategy import check_solver, make_goal, minimize

COMPACT_COLUMNS = 200_000  # beyond this, the coefficients of a sparse matrix outgrow a core's own cache
NO_COLUMNS = np.empty(0, np.intp)


class Fit(NamedTuple):
    params: Array  # (scores, columns + 1), with the intercepts last
    status: Status
    history: list[tuple[float, float]]
    culprits: Array = NO_COLUMNS  # the columns that separate the classes
    collinear: Array = NO_COLUMNS  # the columns that an unpenalised fit cannot tell from the others


def fit(data: Dataset, settings: Settings, start: Array | None = None, watch: Watcher | None = None) -> Fit:
    """`start` has the shape of `Fit.params`."""
    d = data.features.shape[1]
    if not isinstance(data.features, Sparse) or d <= COMPACT_COLUMNS or not data.features.n_stored:
        return _fit(data, settings, start, watch)
    compact, columns = data.features.compacted(data.n_threads)
    kept = np.append(columns, -1)
    part = _fit(
        replace(data, features=compact), settings.take(columns), None if start is None else start[:, kept], watch
    )
    params = np.zeros((data.n_scores, d + 1))
    params[:, kept] = part.params
    return Fit(settings.tidied(params), part.status, part.history, columns[part.culprits], columns[part.collinear])


def _fit(data: Dataset, settings: Settings, start: Array | None, watch: Watcher | None) -> Fit:
    with single_threaded_blas, np.errstate(all="ignore"):
        objective = Problem(data, settings).objective(settings.strength)
        check_solver(objective, settings.solver)
        goal = make_goal(objective, settings.tol, settings.max_iter, watch)
        solution = minimize(objective, _warm_start(objective, start), goal, settings.solver)
        params = settings.tidied(objective.to_params(solution.theta))
        culprits = NO_COLUMNS if solution.culprits is None else solution.culprits
        return Fit(params, solution.status, goal.history, culprits, _collinear(objective, solution))


def _warm_start(objective: Objective, params: Array | None) -> Start | None:
    """None if, on a few rows, these parameters do worse than none at all."""
    if params is None:
        return None
    theta, few = objective.to_theta(params), objective.with_data(objective.data.sample(1000))
    loss, null = (few.evaluate(each).value for each in (theta, objective.null_theta()))
    return Start(theta) if loss < 1.1 * null else None


def _collinear(objective: Objective, solution: Solution) -> Array:
    if not objective.penalty.absent or solution.status is not Status.CONVERGED:
        return NO_COLUMNS
    size = objective.shape[1]
    if solution.hessian is None:
        return np.arange(objective.n_rows, size - 1)
    suspects = dependent_columns(solution.hessian.matrix[:size, :size])
    if len(suspects) and solution.hessian.thinning > 1:  # the rows left out may tell them apart
        return dependent_columns(objective.data.gram(objective.frame))
    return suspects
