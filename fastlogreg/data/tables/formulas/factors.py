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
from ..schema import Factor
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
        return pd.Series(numbers).astype("boolean" if np.isnan(numbers).any() else bool)
    is_long = numbers.dtype.kind in "iu" and max(int(numbers.max()), -int(numbers.min())) > 2**53  # such as an ID
    return pd.Series(numbers if is_long else numbers.astype(np.float64))


def evaluate(factor: Factor, table: Table, learn: bool = False) -> Values:
    """With `learn`, the factor's state is filled in from these rows."""
    positions = positions_of(table, factor["inputs"])
    if not factor["code"]:
        return Values(table, positions, [], [])
    if learn or factor["name"] not in table.derived:
        table.derived[factor["name"]] = _evaluate(factor, table, positions, learn)
    values = table.derived[factor["name"]]
    return values._replace(table=values.table or table)


def _evaluate(factor: Factor, table: Table, positions: list[int], learn: bool) -> Values:
    kinds = list(factor["inputs"].values())
    inputs = [input_series(table, j, kind) for j, kind in zip(positions, kinds, strict=True)]
    names, n = {f"_{k}": series for k, series in enumerate(inputs)}, table.shape[0]
    state = factor["state"] if learn else deepcopy(factor["state"])
    try:
        with np.errstate(all="ignore"):
            result = stateful_eval(factor["code"], FUNCTIONS | names, None, state, None)
        result, first = result if isinstance(result, Categories) else (result, None)
        if first is not None and result is inputs[0] and table.kind(positions[0]) == "category":
            return Values(None, positions, [], first)  # type: ignore[arg-type]  # a table must not refer to itself
        fields, columns = _as_columns(result, n, first is not None)
    except Exception as error:
        message = re.sub(r"\b_(\d+)\b", lambda k: [*factor["inputs"], k[0]][min(int(k[1]), len(kinds))], str(error))
        raise ValueError(f"The formula's {factor['name']} cannot be computed: {message}") from error
    gaps = np.zeros(n, bool)
    if not HANDLES_GAPS.search(factor["code"]):  # or else x > 0 would take a gap for False
        for series in (series for series, kind in zip(inputs, kinds, strict=True) if kind != "text"):
            gaps |= series.isna().to_numpy()
    if isinstance(columns, pd.Series):
        return Values(Table((columns.mask(gaps) if gaps.any() else columns).to_frame("levels")), [0], [], first or [])
    if not np.isfinite(columns).all():
        gaps |= _undefined_rows(factor, columns, inputs)
    columns[gaps] = np.nan
    return Values(Table(columns), list(range(columns.shape[1])), fields, [])


def _as_columns(result: Any, n: int, categorical: bool) -> tuple[list[str], Any]:
    """The names of the fields, and a new matrix of numbers or a categorical series."""
    metadata, result = getattr(result, "__formulaic_metadata__", None), getattr(result, "__wrapped__", result)
    if isinstance(result, dict | pd.DataFrame):
        fields, parts = list(result), [result[field] for field in result]
    elif np.ndim(result) == 2:
        parts = list(np.asarray(result).T)
        fields = list(range(1, len(parts) + 1))
    else:
        fields, parts = [], [result]
    if not parts or any(np.shape(part) != (n,) for part in parts):
        raise ValueError("it must give a value for each row")
    if not fields:
        series = pd.Series(result).reset_index(drop=True)
        if series.dtype == object:
            series = series.infer_objects()
        if series.dtype.kind in "mMc" and not categorical:
            raise ValueError(f"it gives {series.dtype} values, which are neither numbers nor categories")
        if categorical or series.dtype.kind == "O" or (metadata and metadata.kind.value == "categorical"):
            return [], series.astype("category")
        parts = [series.to_numpy(np.float64, na_value=np.nan)]
    return list(map(str, fields)), np.array(parts, np.float64).T


def _undefined_rows(factor: Factor, columns: Array, inputs: list[pd.Series]) -> Array:
    """The rows that are NaN because an input is missing. Any other that is not finite is refused."""
    gaps = np.isnan(columns).any(axis=1) & np.any([series.isna() for series in inputs], axis=0)
    for row in np.flatnonzero(~np.isfinite(columns).all(axis=1) & ~gaps)[:1]:
        given = " and ".join(f"{name} is {series[row]}" for name, series in zip(factor["inputs"], inputs, strict=True))
        raise ValueError(f"The formula's {factor['name']} is not a finite number where {given}.")
    return gaps
