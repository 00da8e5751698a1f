"""The tables that a summary's methods return."""

from collections.abc import Sequence
from html import escape
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from ..data import Array
from . import report

SHOWN_ROWS = 60  # a longer table prints only its start


class ChiSquare(NamedTuple):
    statistic: float
    df: int
    p_value: float

    @classmethod
    def of(cls, statistic: float, df: int) -> "ChiSquare":
        return cls(float(statistic), df, float(chdtrc(df, statistic)) if df else np.nan)


class Figures:
    """Arrays of one shape, as attributes. `conf_int` has a last axis for its two limits."""

    def __init__(self, axes: dict[str, Sequence[Any]], **arrays: Array) -> None:
        """`axes` gives the labels along each axis, by its name."""
        self.axes, self._names = axes, list(arrays)
        vars(self).update(arrays)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"These figures have no {name!r}, but {', '.join(vars(self).get('_names', ()))}.")

    def columns(self) -> dict[str, Array]:
        """As flat arrays."""
        columns: dict[str, Array] = {}
        for name in self._names:
            values = np.asarray(getattr(self, name))
            columns |= (
                {"ci_lower": values[..., 0], "ci_upper": values[..., 1]} if name == "conf_int" else {name: values}
            )
        return {name: values.ravel() for name, values in columns.items()}

    def to_frame(self) -> Any:
        """A pandas DataFrame."""
        return as_frame(self.axes, self.columns())

    def __repr__(self) -> str:
        columns = self.columns()
        labels = product(*(islice(labels, SHOWN_ROWS) for labels in self.axes.values()))
        table = [[", ".join(self.axes), *columns]]
        for i, label in enumerate(islice(labels, SHOWN_ROWS)):
            table.append([", ".join(map(report.name, label)), *(report.cell(k, v[i]) for k, v in columns.items())])
        hidden = len(next(iter(columns.values()))) - SHOWN_ROWS
        return report.aligned(table) + f"\nand {hidden:,} more rows, which to_frame() has" * (hidden > 0)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def as_frame(axes: dict[str, Sequence[Any]], columns: dict[str, Array]) -> Any:
    import pandas as pd

    if len(axes) > 1:
        return pd.DataFrame(columns, pd.MultiIndex.from_product(list(axes.values()), names=list(axes)))
    ((name, labels),) = axes.items()
    return pd.DataFrame(columns, labels if isinstance(labels, pd.Index) else pd.Index(labels, name=name))


def wald_figures(estimate: Array, std_err: Array, alpha: float, value: Array | float = 0.0) -> dict[str, Array]:
    """The test that an estimate has this value, and its interval."""
    z = (estimate - value) / std_err
    conf_int = estimate[..., None] + std_err[..., None] * ndtri(alpha / 2) * np.array([1, -1])
    return {"std_err": std_err, "z": z, "p_value": 2 * ndtr(-np.abs(z)), "conf_int": conf_int}
