"""Evaluate a factor on a table. Its code sees pandas series in standard types, whichever library holds the table."""

import re
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from ...matrices.features import Array
from ..entries import positions_of
from ..faults import number_fault, refuse
from ..schema import Factor, level_name
from ..table import Table
from .transforms import FUNCTIONS, Categories

HANDLES_GAPS = re.compile(r"\b(fillna|isna|notna|isnull|notnull|isnan|isfinite|nan_to_num)\(")


class Values(NamedTuple):
    """A factor's values are these columns of this table."""

    table: Table
    columns: list[int]
    fields: list[str]
    first: list[Any]  # as in `Categories`


def input_type(table: Table, j: int) -> str:
    if (kind := table.kind(j)) == "number":
        return "flag" if table.holds_flags(j) else "number"
    return "other" if kind == "other" else "text"


def input_series(table: Table, j: int, kind: str) -> pd.Series:
    """Numbers are float64, so that no expression overflows or rounds in the type that the table happens to have."""
    if kind == "other":
        return table.as_pandas(j).copy()
    if kind == "text":
        codes, values, _ = table.codes(j)
        return pd.Series(np.fromiter(values, object)[codes], dtype=object, copy=False)
    refuse({table.names[j]: number_fault(table, j)})
    numbers = table.numbers(j)
    if kind == "flag":
        if numbers.dtype != bool and not (np.isin(numbers, (0, 1)) | np.isnan(numbers)).all():
            raise ValueError(f"Column {table.names[j]!r} must hold True and False, as it did in the fit.")
        return pd.Series(numbers).astype("boolean" if np.isnan(numbers).any() else bool)
    is_long = numbers.dtype.kind in "iu" and max(int(numbers.max()), -int(numbers.min())) > 2**53  # such as an ID
    return pd.Series(numbers.astype(numbers.dtype if is_long else np.float64), copy=False)


def evaluate(factor: Factor, table: Table, n_threads: int = 1, learn: bool = False) -> Values:
    """With `learn`, the factor's state is filled in from these rows."""
    positions = positions_of(table, factor["inputs"])
    if not factor["code"]:
        return Values(table, positions, [], [])
    if learn or factor["name"] not in table.derived:
        table.derived[factor["name"]] = _evaluate(factor, table, positions, n_threads, learn)
    values = table.derived[factor["name"]]
    return values._replace(table=values.table or table)


def comparable(values: Values) -> Array:
    """A matrix of numbers, or of the names of levels."""
    if values.table.kind(values.columns[0]) == "number":
        return values.table.matrix(values.columns)
    codes, levels, _ = values.table.codes(values.columns[0])
    return np.array(["nan" if level is None else level_name(level) for level in levels], object)[codes, None]


def has_steps(factor: Factor, table: Table, nudged: Table) -> bool:
    """Whether it differs between rows, though in no row between these two tables, whose inputs differ slightly."""
    first, second = (comparable(evaluate(factor, own)) for own in (table, nudged))
    known = ~pd.isna(first)
    return np.array_equal(first[known], second[known]) and bool((first[known][1:] != first[known][:1]).any())


def _evaluate(factor: Factor, table: Table, positions: list[int], n_threads: int, learn: bool) -> Values:
    kinds, n = list(factor["inputs"].values()), table.shape[0]
    inputs = [input_series(table, j, kind) for j, kind in zip(positions, kinds, strict=True)]
    gaps = np.zeros(n, bool)
    if not HANDLES_GAPS.search(factor["code"]):  # or else x > 0 would take a gap for False
        for series in (series for series, kind in zip(inputs, kinds, strict=True) if kind != "text"):
            gaps |= pd.isna(series.values)
    state = factor["state"] if learn else deepcopy(factor["state"])

    def run(inputs: list[pd.Series]) -> Any:
        names = {f"_{k}": series for k, series in enumerate(inputs)} | {"_n_threads": n_threads}
        with np.errstate(all="ignore"):
            return stateful_eval(factor["code"], FUNCTIONS | names, None, state, None)

    try:
        if learn and gaps.any():  # one NaN would spoil a mean
            run([series[~gaps] for series in inputs])
        result = run(inputs)
        result, first = result if isinstance(result, Categories) else (result, None)
        if first is not None and result is inputs[0] and table.kind(positions[0]) == "category":
            return Values(None, positions, [], first)  # type: ignore[arg-type]  # a table must not refer to itself
        fields, columns = _as_columns(result, n, first is not None)
    except Exception as error:
        message = re.sub(r"\b_(\d+)\b", lambda k: [*factor["inputs"], k[0]][min(int(k[1]), len(kinds))], str(error))
        raise ValueError(f"The formula's {factor['name']} cannot be computed: {message}") from error
    if isinstance(columns, pd.Series):
        return Values(Table((columns.mask(gaps) if gaps.any() else columns).to_frame("levels")), [0], [], first or [])
    if not np.isfinite(columns).all():
        gaps |= _undefined_rows(factor, columns, inputs)
    if gaps.any():
        columns = np.where(gaps[:, None], np.nan, columns)
    return Values(Table(columns), list(range(columns.shape[1])), fields, [])


def _as_columns(result: Any, n: int, categorical: bool) -> tuple[list[str], Any]:
    """The names of the fields, and a matrix of numbers or a categorical series."""
    metadata, result = getattr(result, "__formulaic_metadata__", None), getattr(result, "__wrapped__", result)
    result = pd.DataFrame(result) if isinstance(result, dict) else result
    if np.shape(result)[:1] != (n,) or np.ndim(result) > 2 - categorical or not np.size(result):
        raise ValueError("it must give a value for each row")
    if np.ndim(result) == 2:
        matrix = np.asarray(result, np.float64)
        return list(map(str, getattr(result, "columns", range(1, matrix.shape[1] + 1)))), matrix
    series = pd.Series(result, copy=False).reset_index(drop=True).infer_objects()
    if categorical or (metadata and metadata.kind.value == "categorical"):
        return [], series.astype("category")
    if series.dtype.kind in "mMc":
        raise ValueError(f"it gives {series.dtype} values, which are neither numbers nor categories")
    if series.dtype.kind == "O":
        return [], series.astype("category")
    return [], series.to_numpy(np.float64, na_value=np.nan)[:, None]


def _undefined_rows(factor: Factor, columns: Array, inputs: list[pd.Series]) -> Array:
    """The rows that are NaN because an input is missing. Any other that is not finite is refused."""
    gaps = np.isnan(columns).any(axis=1) & np.any([series.isna() for series in inputs], axis=0)
    for row in np.flatnonzero(~np.isfinite(columns).all(axis=1) & ~gaps)[:1]:
        given = " and ".join(f"{name} is {series[row]}" for name, series in zip(factor["inputs"], inputs, strict=True))
        raise ValueError(f"The formula's {factor['name']} is not a finite number where {given}.")
    return gaps
