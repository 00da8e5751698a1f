"""The regularisation path: the optimum at each of many values of C."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from .. import plots, progress, solvers
from ..data import Array, Dataset
from ..data.inputs import refuse_non_finite
from ..data.partitions.queries import is_chunks
from ..data.tables.gaps import to_zero_filled
from ..data.tables.schema import term_names
from ..solvers import Fit, Settings, Status
from ..solvers.blas import single_threaded_blas
from ..solvers.grid import strength_range
from ..solvers.path import solve_path
from ..solvers.problem import Problem, mean_and_deviation
from ..solvers.stopping import Watcher
from .logistic import LogisticRegression
from .outcome import warn_about


@dataclass(frozen=True)
class Path:
    """`coefs[i]` and `intercepts[i]` are the `coef_` and `intercept_` of a fit at `Cs[i]`, which rise."""

    Cs: Array
    coefs: Array
    intercepts: Array
    classes: Array
    term_names: Array
    converged: Array
    n_passes: float
    gaps: Array | None = None  # each fit's `gap_`
    deviations: Array | None = None  # each term's standard deviation

    def plot(self, ax: Any = None) -> Any:
        """Draw each coefficient, for one standard deviation of its term, against C, and return the axes."""
        return plots.path(self.Cs, self.coefs, self.term_names, ax, self.classes, self.deviations)


def logistic_path(
    X: Any,
    y: Any = None,
    *,
    Cs: int | Sequence[float] | Array = 100,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    verbose: int = 0,
    **options: Any,
) -> Path:
    """Fit at each C, much faster than one at a time.

    `Cs` gives the values, or their number. They then run from where the first coefficient leaves zero (under L2,
    where all are near it) to where the penalty hardly acts. `options` are those of `LogisticRegression`. `X` is
    anything that its `fit` takes, or the chunks of its `fit_chunks`.
    """
    if odd := options.keys() & {"C", "penalty", "firth", "warm_start"}:
        raise TypeError(f"logistic_path does not take {sorted(odd)}.")
    model = LogisticRegression(l1_ratio=l1_ratio, **options)
    if not is_chunks(X):
        source, classes = model._dataset(X, y, sample_weight, offset, trials=trials)
    elif all(value is None for value in (y, sample_weight, offset, trials)):
        source, classes = model._chunked(X)
    else:
        raise ValueError("X is chunks, which must hold y, and any weights, offsets and trials, themselves.")
    data = source.held_whole()
    settings = model._settings(data, 1.0, l1_ratio)
    grid = np.sort(grid_of(Cs, data, [settings]))
    params, converged = np.empty((len(grid), data.n_scores, data.features.shape[1] + 1)), np.empty(len(grid), bool)
    schema = data.features.schema
    names = term_names(schema, data.features.shape[1])
    gaps = np.empty(len(grid))
    failures: list[Fit] = []
    with single_threaded_blas, np.errstate(all="ignore"), progress.steps(verbose, len(grid), "path") as advance:
        for i, fit in enumerate(fits_along(data, settings, grid, advance, failures)):
            params[i], converged[i] = to_zero_filled(fit.params, schema), fit.status is Status.CONVERGED
            gaps[i] = fit.gap
        deviations = mean_and_deviation(data)[1]
    if failures:
        warn_about(failures[0], schema)
    return Path(grid, params[..., :-1], params[..., -1], classes, names, converged, source.n_passes, gaps, deviations)


def grid_of(Cs: Any, data: Dataset, settings: Sequence[Settings], allow_inf: bool = False) -> Array:
    """The values of C: those given, or that many (for None, enough), rising over the range that the settings need."""
    refusal = f"Cs must be a positive integer, or a list of {'finite ' * (not allow_inf)}positive numbers, not {Cs!r}."
    if Cs is not None and not isinstance(Cs, Integral):
        grid = np.array(Cs, np.float64)
        if grid.ndim != 1 or not len(grid) or not ((grid > 1e-150) & (allow_inf | (grid < np.inf))).all():
            raise ValueError(refusal)
        return grid
    if Cs is not None and int(Cs) < 1:
        raise ValueError(refusal)
    with single_threaded_blas, np.errstate(all="ignore"):
        ranges = np.array([strength_range(Problem(data, each)) for each in settings])
    if not np.isfinite(ranges).all():
        refuse_non_finite(data.features)
    low, high = 1 / ranges.max(), 1 / ranges.min()
    return np.geomspace(low, high, int(np.clip(3 * np.log10(high / low), 15, 60)) if Cs is None else int(Cs))


def fits_along(
    data: Dataset, settings: Settings, grid: Array, advance: Watcher | None, failures: list[Fit]
) -> Iterator[Fit]:
    """The fit at each C, which must rise. The first that stops short is also put in `failures`."""
    finite = grid[grid < np.inf]
    penalised = solve_path(data, settings, 1 / finite) if len(finite) else ()
    unpenalised = (solvers.fit(data, settings._replace(strength=0.0, template=None)) for _ in grid[len(finite) :])
    for fit in chain(penalised, unpenalised):
        if fit.status is Status.NOT_FINITE:
            refuse_non_finite(data.features)
        if fit.status is not Status.CONVERGED and not failures:
            failures.append(fit)
        if advance:
            advance(*fit.history[-1])
        yield fit._replace(params=settings.tidied(fit.params, data.loss))
