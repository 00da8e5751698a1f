"""A whole fit, from a dataset and settings to coefficients in the data's own units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data import Array, Dataset, Dense, Sparse
from ..data.dense import FUSED_CLASSES
from .blas import single_threaded_blas
from .descent import DEFAULT_TOL, Start, Status
from .problem import Problem, Settings
from .strategy import FEW_UNKNOWNS, make_goal, minimize

COMPACT_COLUMNS = 20_000  # beyond this, the coefficients of a sparse matrix outgrow the first caches


class Fit(NamedTuple):
    params: Array  # (scores, columns + 1), with the intercepts last
    status: Status
    history: list[tuple[float, float]]
    culprits: Array | None


def fit(data: Dataset, settings: Settings, solver: str, tol: float, max_iter: int, start: Array | None) -> Fit:
    features, columns = data.features, None
    params = np.zeros((data.n_scores, features.shape[1] + 1))
    kept: Array | slice = slice(None)
    if isinstance(features, Sparse) and features.shape[1] > COMPACT_COLUMNS and not settings.l1_ratio:
        compact, columns = features.compacted(data.n_threads)
        data, kept = replace(data, features=compact), np.append(columns, -1)
    with single_threaded_blas, np.errstate(all="ignore"):
        problem = Problem(data, settings if columns is None else settings.take(columns))
        objective = problem.objective(settings.strength, settings.l1_ratio, _precision(problem, tol))
        goal = make_goal(objective, tol, max_iter)
        solution = minimize(objective, None if start is None else Start(objective.to_theta(start[:, kept])), goal, solver)
        params[:, kept] = objective.to_params(solution.theta)
    if settings.bounds:  # rounding in the change of units, and the columns left out
        np.clip(params[:, :-1], *settings.bounds, out=params[:, :-1])
    if len(params) > 1:
        params[:, -1] -= params[:, -1].mean()
    culprits = solution.culprits
    return Fit(params, solution.status, goal.history, culprits if columns is None or culprits is None else columns[culprits])


def _precision(problem: Problem, tol: float) -> type:
    """float32 matrix products are twice as fast, and serve unless means are large or the goal is tight."""
    features, (centre, unit) = problem.data.features, problem.frame
    many = problem.data.n_scores > FUSED_CLASSES and problem.data.n_scores * features.shape[1] > FEW_UNKNOWNS
    single = many and isinstance(features, Dense) and np.can_cast(features.X.dtype, np.float32)
    tame = single and np.abs(centre * unit).max() < 10 and 1e-15 < unit[:-1].min() <= unit.max() < 1e15
    return np.float32 if tame and tol >= DEFAULT_TOL else np.float64
