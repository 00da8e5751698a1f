"""Read the columns of a pandas, Polars or Arrow table, or of a plain array, as numbers or as category codes."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from decimal import Decimal
from itertools import compress, count
from numbers import Integral, Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from ..matrices.features import Array
from .arrow import selectable, with_one_dictionary

Name = str | int  # an array's columns go by their positions
Level = str | float | None  # None stands for a missing value

POLARS_NUMBERS = {f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)} | {"Float32", "Float64"}
NUMBER = Real | Decimal | np.bool_
WIDE_INTEGERS = nw.Int128 | nw.UInt128  # NumPy has none


class Codes(NamedTuple):
    """Row i holds `values[codes[i]]`, or is missing if its code is -1."""

    codes: Array
    values: list[Any]
    declared: bool = False  # whether the column's type gives the values this order


def is_table(X: Any) -> bool:
    if nw.dependencies.is_pandas_dataframe(X):  # the general test is slow beside a prediction for one row
        return True
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return False
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Call its collect() first.")
    return nw.dependencies.is_into_dataframe(_unbatched(X))


def as_frame(X: Any) -> Any:
    return nw.from_native(_unbatched(X), eager_only=True)


def take_rows(X: Any, rows: Array) -> Any:
    """A copy of these rows of a table. Asked for all of them, pandas alone would give a view."""
    taken = as_frame(selectable(_unbatched(X)))[rows].to_native()
    return deepcopy(taken) if len(rows) == X.shape[0] else taken


def to_numpy(values: Any) -> Any:
    """A series of any library as an array. Anything else is left as it is."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    return _numpy(series) if isinstance(series, nw.Series) else values


def _numpy(series: Any) -> Array:
    if isinstance(series.dtype, nw.Categorical) and series.implementation.is_pyarrow() and series.null_count():
        return np.array(series.to_list(), object)  # Arrow's own conversion would turn each null into a level
    return (series.cast(nw.Float64) if isinstance(series.dtype, WIDE_INTEGERS) else series).to_numpy()


def _unbatched(X: Any) -> Any:
    """narwhals takes Arrow's tables, but not the record batches that its readers yield."""
    pa = nw.dependencies.get_pyarrow()
    return pa.Table.from_batches([X]) if pa and isinstance(X, pa.RecordBatch) else X


class Table:
    """Columns by position. Each is factorised at most once."""

    source: Any
    dtypes: list[Any]
    sparse: dict[int, Any]  # pandas' sparse arrays of numbers

    def __init__(self, X: Any) -> None:
        if isinstance(X, np.ndarray):
            self.source, labels = X, []
        elif _holds_only_numbers(X):  # a small frame would spend longer in narwhals than in a fit
            self.source, labels = X.to_numpy(), list(X.columns)
        else:
            self.source = frame = as_frame(X)
            labels = frame.columns
        self.given = X
        self._begin(labels, self.source.shape)
        if isinstance(self.source, np.ndarray):
            self.dtypes = [nw.Float64() if self.source.dtype.kind in "fiub" else nw.Object()] * self.shape[1]
        else:
            self.dtypes = self.source.schema.dtypes()
            if nw.Unknown in map(type, self.dtypes) and nw.dependencies.is_pandas_dataframe(X):
                self.sparse = _sparse_columns(X)

    def _begin(self, labels: list[Any], shape: tuple[int, int]) -> None:
        if 0 in shape:
            raise ValueError(f"X has {shape[0]} sample(s) and {shape[1]} feature(s), but needs at least one.")
        self.labels, self.shape, self.names = labels, shape, _names(labels) or range(shape[1])
        self.sparse = {}
        self._codes: dict[int, Codes] = {}
        self._arrays: dict[int, Array] = {}
        self.derived: dict[str, Any] = {}  # the values of a formula's factors, so that each is computed once

    def kind(self, j: int) -> str:
        """What column j holds: "number", "category", "text" or "other"."""
        dtype = self.dtypes[j]
        if is_numeric(dtype) or j in self.sparse:
            return "number"
        if isinstance(dtype, nw.Categorical | nw.Enum):
            return "category"
        if isinstance(dtype, nw.String):
            return "text"
        if not isinstance(dtype, nw.Object | nw.Unknown):
            return "other"
        if self._array(j).dtype.kind in "fiub":
            return "number"
        try:
            odd = [value for value in self.codes(j).values[:-1] if not isinstance(value, NUMBER)]
        except TypeError:  # such as lists, which have no hash
            return "other"
        return "other" if not all(isinstance(value, str) for value in odd) else "text" if odd else "number"

    def odd_value(self, j: int) -> tuple[Any, Any]:
        """The type of a column whose kind is "other", and its first value of that type."""
        column, dtype = self._column(j), self.dtypes[j]
        if not isinstance(dtype, nw.Object | nw.Unknown):
            return type(dtype).__name__, next(iter(column.drop_nulls()[:1].to_list()), None)
        values = column.tolist() if isinstance(column, np.ndarray) else column.drop_nulls().to_list()
        value = next((value for value in values if not isinstance(value, NUMBER | str | None)), None)
        return type(value).__name__, value

    def holds_flags(self, j: int) -> bool:
        """Whether a column of numbers holds True and False."""
        if isinstance(self.dtypes[j], nw.Object):
            return {type(value) for value in self.codes(j).values[:-1]} in ({bool}, {np.bool_})
        return isinstance(self.dtypes[j], nw.Boolean)

    def is_blank(self, j: int) -> bool:
        """Whether a column of numbers is missing throughout, so that its type says nothing."""
        rows, numbers = self.stored(j)
        return bool(rows is None and numbers[0] != numbers[0] and np.isnan(numbers).all())

    def omits_zeros(self, j: int) -> bool:
        """Whether column j is sparse. One that omits another value, such as NaN, is read as a dense one."""
        return j in self.sparse and isinstance(fill := self.sparse[j].fill_value, NUMBER) and not fill

    def stored(self, j: int) -> tuple[Array | None, Array]:
        """Column j as the rows that may not be zero, or None for all rows, and their numbers."""
        if self.omits_zeros(j):
            return self.sparse[j].sp_index.to_int_index().indices, self.sparse[j].sp_values
        return None, self.numbers(j)

    def numbers(self, j: int) -> Array:
        """Column j, with NaN where it is missing. It is a view if the library can give one."""
        if j in self.sparse:
            return self._column(j).to_native().to_numpy(np.float64, na_value=np.nan)
        if (kind := self.kind(j)) == "number" and (array := self._array(j)).dtype.kind in "fiub":
            return array
        if kind == "other" or not all(isinstance(value, NUMBER) for value in self.codes(j).values[:-1]):
            raise ValueError(f"Column {self.names[j]!r} must hold numbers.")
        codes, values, _ = self.codes(j)
        return np.array(values, np.float64)[codes]

    def matrix(self, columns: list[int]) -> Array:
        """These columns as numbers. It is a view if the library can give one."""
        alike = len({type(self.dtypes[j]) for j in columns}) == 1 and is_numeric(self.dtypes[columns[0]])
        if alike and not isinstance(self.dtypes[columns[0]], nw.Boolean | nw.Decimal | WIDE_INTEGERS):
            part = self.source if columns == list(range(self.shape[1])) else self.source[:, columns]
            if (matrix := part if isinstance(part, np.ndarray) else part.to_numpy()).dtype.kind in "fiub":
                return matrix
        return np.stack([self.numbers(j) for j in columns]).T

    def codes(self, j: int) -> Codes:
        """Column j, with None as its last value so that code -1 finds it."""
        if j not in self._codes:
            try:
                codes, values, declared = factorise(self._column(j))
            except TypeError as error:
                raise TypeError(f"Column {self.names[j]!r} holds neither numbers nor categories: {error}.") from None
            self._codes[j] = Codes(codes, [*values, None], declared)
        return self._codes[j]

    def as_pandas(self, j: int) -> Any:
        """Column j as a series in its own type, such as a date's."""
        return self._column(j).to_pandas().reset_index(drop=True)

    def _column(self, j: int) -> Any:
        """In its own type, which a matrix of mixed numbers may have rounded."""
        if not self.labels:
            return self.source[:, j]
        return (as_frame(self.given) if isinstance(self.source, np.ndarray) else self.source).get_column(self.labels[j])

    def _array(self, j: int) -> Array:
        if j not in self._arrays:
            self._arrays[j] = self.source[:, j] if isinstance(self.source, np.ndarray) else _numpy(self._column(j))
        return self._arrays[j]


def _holds_only_numbers(X: Any) -> bool:
    if nw.dependencies.is_polars_dataframe(X):
        return all(str(dtype) in POLARS_NUMBERS for dtype in X.dtypes)
    return nw.dependencies.is_pandas_dataframe(X) and all(
        isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes.tolist()
    )


def _sparse_columns(X: Any) -> dict[int, Any]:
    sparse = nw.dependencies.get_pandas().SparseDtype
    arrays = enumerate(column.array for _, column in X.items())
    return {j: array for j, array in arrays if isinstance(array.dtype, sparse) and array.dtype.kind in "fiub"}


def _names(labels: list[Any]) -> Sequence[Name]:
    numbered = all(isinstance(label, Integral) for label in labels)
    names: list[Name] = list(map(int if numbered else str, labels))
    if len(set(names)) < len(names):
        raise ValueError("X has two columns of the same name. Rename one.")
    return names


def is_numeric(dtype: Any) -> bool:
    return dtype.is_numeric() or isinstance(dtype, nw.Boolean)


def factorise(column: Any) -> Codes:
    """narwhals does not give out codes, so ask each library in its own words."""
    if isinstance(column, np.ndarray):
        return _factorise_list(column.tolist())
    native, dtype = column.to_native(), column.dtype
    if column.implementation.is_pandas_like():
        if native.dtype == "category":
            return Codes(native.array.codes, native.array.categories.tolist(), True)
        if not isinstance(dtype, nw.Categorical):
            codes, values = native.factorize()
            return Codes(codes, values.tolist())
        return _factorise_arrow(native.array.__arrow_array__(), True)
    if not isinstance(dtype, nw.String | nw.Categorical | nw.Enum):
        return _factorise_list(column.to_list())
    if column.implementation.is_pyarrow():
        return _factorise_arrow(native, dtype != nw.String)
    native = (column := column.alias("values")).to_native()  # Polars would read a name such as ^a.*$ as a pattern
    declared = isinstance(dtype, nw.Enum)  # a Polars Categorical has no order of its own
    values = list(dtype.categories) if isinstance(dtype, nw.Enum) else native.unique().drop_nulls().to_list()
    physical = (column if declared else column.cast(nw.Enum(values))).to_native().to_physical()
    return Codes(nw.from_native(physical, series_only=True).cast(nw.Int32).fill_null(-1).to_numpy(), values, declared)


def _factorise_arrow(chunks: Any, declared: bool) -> Codes:
    whole = with_one_dictionary(chunks)
    return Codes(whole.indices.fill_null(-1).to_numpy(), whole.dictionary.to_pylist(), declared)


def _factorise_list(items: list[Any]) -> Codes:
    code: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(code.__getitem__, items), np.intp, len(items))
    present = np.array([not _is_missing(value) for value in code])
    return Codes(
        codes if present.all() else np.where(present, present.cumsum() - 1, -1)[codes], list(compress(code, present))
    )


def _is_missing(value: Any) -> bool:
    equal = value == value
    return value is None or not (isinstance(equal, bool | np.bool_) and equal)  # pd.NA == pd.NA is pd.NA
