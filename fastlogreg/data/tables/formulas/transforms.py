"""The names that a formula can use: formulaic's, of which two are replaced."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.sentinels import UNSET

from fastlogreg_kernels.threads import map_shares

SPLINE_ROWS = 32_000  # so few that the many temporary arrays of a basis stay in cache


class Categories(NamedTuple):
    values: Any
    first: list[Any]  # the levels to put before the others


def categories(data: Any, contrasts: Any = None, *, levels: Iterable[Any] = ()) -> Categories:
    """`C`. It only marks the values, since formulaic's would go on to make dense indicators."""
    contrasts = contrasts() if callable(contrasts) else contrasts
    if contrasts is not None and type(contrasts) is not TreatmentContrasts:
        raise ValueError("only treatment contrasts are supported, as in C(x, Treatment('reference level'))")
    return Categories(data, [*([] if contrasts is None or contrasts.base is UNSET else [contrasts.base]), *levels])


@stateful_transform
def spline(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    *,
    _state: Any = None,
    _context: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """`bs`, a block of rows at a time. As in R, it goes on past the range of the fit, so held-out rows are welcome."""
    x, options = np.asarray(x, np.float64), {"extrapolation": "extend"} | options
    basis = partial(basis_spline, degree=degree, include_intercept=include_intercept, _state=_state, **options)
    if not _state:
        known = x[np.isfinite(x)]
        ends = np.array([known.min(initial=np.inf), known.max(initial=-np.inf)])
        if not ends[0] < ends[1]:
            raise ValueError("a spline needs at least two different numbers")
        if df and knots is None and df >= degree + include_intercept and len(options) == 1:
            # Left to find these quantiles, formulaic would also work out the basis of all rows at once.
            knots = np.quantile(known, np.linspace(0, 1, df - degree - include_intercept + 2)[1:-1]).tolist()
            df, known = None, ends
        basis(known, df, knots)
    fields = range(not include_intercept, len(_state["knots"]) - degree - 1)
    values = np.empty((len(fields), len(x)))

    def fill(blocks: Iterator[slice]) -> None:
        for rows in blocks:
            with np.errstate(all="ignore"):
                for field, own in zip(values, basis(x[rows]).values(), strict=True):
                    field[rows] = own

    map_shares(fill, len(x), SPLINE_ROWS, min(_context["_n_threads"], 1 + len(x) // SPLINE_ROWS))
    return pd.DataFrame(values.T, columns=fields, copy=False)


FUNCTIONS = TRANSFORMS | {"pd": pd, "C": categories, "bs": spline}
MODULES = "np", "pd", "contr"
