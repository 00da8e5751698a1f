"""A small fit, in one compiled call that holds no GIL. What it cannot prove is left to the general solver."""

from typing import NamedTuple

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import NO_VECTOR, doubles

from ..data import Array, Dataset
from ..data.matrices.features import padded
from .certificate import relative_gap
from .problem import Settings

# Beyond these, the general solver's sampled Hessians, working sets and threads repay its Python.
MOST_UNKNOWNS = 200
MOST_WORK = 1.5e7  # in terms of Gram matrices
ROW_TERMS = 300  # what else a row costs, in those terms
MOST_ITERATIONS = 50  # an optimum seldom needs half as many


class SmallFit(NamedTuple):
    params: Array
    history: list[tuple[float, float]]
    gap: float


def is_small(data: Dataset, settings: Settings) -> bool:
    (n, d), loss = data.features.shape, data.loss
    return (
        loss.n_scores * (d + 1) <= MOST_UNKNOWNS
        and n * loss.n_pairs * (padded(d + 1) ** 2 + ROW_TERMS) <= MOST_WORK
        and settings.solver in ("auto", "newton")
        and data.random_access is not None
    )


def fit_small(data: Dataset, settings: Settings, start: Array | None = None) -> SmallFit | None:
    """None unless the problem is small and its optimum is proved."""
    if not is_small(data, settings):
        return None
    rows, (n, d), n_scores = data.resident, data.features.shape, data.n_scores
    params = np.empty((n_scores, d + 1)) if start is None else np.array(start, np.float64, order="C")
    history = np.empty((min(settings.max_iter, MOST_ITERATIONS), 3))
    lower, upper = map(doubles, settings.bounds) if settings.bounds else (NO_VECTOR, NO_VECTOR)
    n_iter = compiled.newton_fit(
        doubles(rows.features.array()),
        rows.y.values.reshape(-1),
        rows.weight,
        rows.offset.reshape(-1, n_scores),
        settings.strength,
        settings.l1_ratio,
        NO_VECTOR if settings.factor is None else doubles(settings.factor),
        lower,
        upper,
        int(settings.fit_intercept),
        int(settings.standardize),
        int(start is not None),
        params,
        history,
        workspace_for(n, params),
    )
    assert n_iter >= 0, "the workspace is too small"
    if not n_iter:
        return None
    values, gaps, passes = history[:n_iter].T.tolist()
    if not (gap := relative_gap(gaps[-1], values[-1])) <= settings.tol:
        return None
    rows.meter.work += int(passes[-1]) * rows.features.work
    return SmallFit(settings.tidied(params, rows.loss), list(zip(values, gaps, strict=True)), gap)


def workspace_for(n_rows: int, params: Array) -> Array:
    """Of the size that `newton_fit` asks for. Each line starts on a cache line."""
    length = padded(n_rows)
    size = compiled.newton_workspace_lines(n_rows, params, length) * length
    room = np.empty(size + 8)
    first = -room.ctypes.data % 64 // 8
    return room[first : first + size].reshape(-1, length)
