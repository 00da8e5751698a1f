"""Rows held as Python values: the dicts of a web service, and frames so short that their library is the slow part."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_polars_dataframe, is_pyarrow_table

from ..matrices.features import Array
from .table import Codes, Table

SHORT_FRAME = 32  # rows
PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64}
OBJECT = nw.Object()
FIRST_CODE = np.zeros(1, np.intp)
ABSENT = object()  # stands for a key that a row lacks, which matters only if the column is read


class Records(Table):
    """To `Table`'s methods, each column holds objects. The shortcuts here are for the commonest types of value."""

    def __init__(self, labels: list[Any], columns: Sequence[Sequence[Any]], frame: Any = None) -> None:
        self.columns, self.source, self.dtypes = columns, None, [OBJECT] * len(labels)
        self.given = frame
        self._begin(labels, (len(columns[0]) if columns else 0, len(labels)))

    def odd_value(self, j: int) -> tuple[Any, Any]:
        return super().odd_value(j) if self.given is None else Table(self.given).odd_value(j)

    def numbers(self, j: int) -> Array:
        values = self.columns[j]
        try:
            return np.array(values, np.float64) if PLAIN_NUMBERS.issuperset(map(type, values)) else super().numbers(j)
        except OverflowError:
            raise ValueError(f"Column {self.names[j]!r} has a number too large for float64.") from None

    def stored(self, j: int) -> tuple[None, Array]:
        return None, self.numbers(j)

    def matrix(self, columns: list[int]) -> Array:
        return np.array([self.numbers(j) for j in columns]).T

    def codes(self, j: int) -> Codes:
        if self.shape[0] == 1 and type(value := self.columns[j][0]) is str:
            return Codes(FIRST_CODE, [value, None])
        return super().codes(j)

    def as_pandas(self, j: int) -> Any:
        pd = get_pandas()
        return pd.Series([pd.Timestamp(value) if isinstance(value, date) else value for value in self._column(j)])

    def _column(self, j: int) -> Array:
        values = self.columns[j]
        if (row := next((row for row, value in enumerate(values) if value is ABSENT), None)) is not None:
            raise ValueError(f"Row {row} of X has no {self.names[j]!r}. If the value is missing, give it as None.")
        # As a library's own list would hold them, so that they name the same levels.
        return np.fromiter((v.item() if isinstance(v, np.floating | np.integer) else v for v in values), object)

    def _array(self, j: int) -> Array:
        return self._column(j)


def is_records(X: Any) -> bool:
    """Whether X is a dict, of one row or of columns, or a list of dicts."""
    return isinstance(X[0] if isinstance(X, list | tuple) and X else X, Mapping)


def as_records(X: Any) -> Records:
    if not isinstance(X, Mapping):
        if not all(isinstance(row, Mapping) for row in X):
            raise ValueError("X is a list that begins with a dict, so each of its rows must be one.")
        labels = list({label: None for row in X for label in row})
        return Records(labels, [[row.get(label, ABSENT) for row in X] for label in labels])
    if not all(map(_is_column, X.values())):
        return Records(list(X), [(value,) for value in X.values()])
    if len(lengths := set(map(len, X.values()))) > 1:
        raise ValueError(f"X is a dict of columns, but their lengths differ: {sorted(lengths)}.")
    return Records(list(X), [_as_list(column) for column in X.values()])


def _is_column(value: Any) -> bool:
    return (
        isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) == 1 or hasattr(value, "to_pylist")
    )


def _as_list(column: Any) -> Sequence[Any]:
    for method in "to_pylist", "to_list":
        if hasattr(column, method):
            return getattr(column, method)()
    return column.tolist() if isinstance(column, np.ndarray) and column.dtype.kind not in "mM" else list(column)


def quickest_table(X: Any) -> Table:
    """A frame, to be encoded a column at a time."""
    if not 0 < (n := X.shape[0]) <= SHORT_FRAME:
        return Table(X)
    if is_pandas_dataframe(X):
        if n == 1 and (row := X.iloc[0].values).dtype == object:  # any other type may have rounded some values
            return Records(X.columns.tolist(), row[:, None].tolist(), X)
        return Records(X.columns.tolist(), X.to_numpy(object).T.tolist(), X)
    if is_polars_dataframe(X):
        return Records(X.columns, list(zip(*X.rows(), strict=True)), X)
    return Records(X.column_names, [own.to_pylist() for own in X.columns], X) if is_pyarrow_table(X) else Table(X)
