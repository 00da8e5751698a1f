"""The rules that turn one column of a table into the values of its terms."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from fastlogreg_kernels.checks import float_type

from ..matrices.features import Array
from .schema import Column, level_name, listed
from .table import Level, Name, Table


class Entries(NamedTuple):
    """Each row's value in one term. With `codes`, the value and the term are both looked up by them."""

    values: Array
    terms: Any
    codes: Array | None = None
    rows: Array | None = None  # those that the values belong to, if the others hold zero
    scale: Array | None = None  # a factor on each row's value, after it is looked up


def positions_of(table: Table, names: Collection[Name]) -> list[int]:
    """Where the table has each of these columns."""
    named = isinstance(table.names[0], str) and isinstance(next(iter(names)), str)
    if not named and (isinstance(table.names, range) or set(table.names) != set(names)):
        if table.shape[1] != len(names):
            raise ValueError(f"X has {table.shape[1]} features, but the model is expecting {len(names)} features.")
        return list(range(len(names)))
    position: dict[Name, int] = {name: j for j, name in enumerate(table.names)}
    if absent := [name for name in names if name not in position]:
        raise ValueError(f"X is missing columns of the fit: {listed(absent)}. Add them, or refit without them.")
    return [position[name] for name in names]


def column_entries(table: Table, j: int, column: Column, start: int, zero_fill: bool) -> tuple[list[Entries], str]:
    """Those of column j, whose first term is `start`, and what to warn of."""
    if column["kind"] == "number":
        return number_entries(*table.stored(j), column, start, zero_fill)
    codes, levels, complaint = level_numbers(table, j, column)
    first = column["reference"]
    terms = [start + level - first if level >= first else start for level in levels]
    return [Entries(np.array([level >= first for level in levels]), np.array(terms), codes)], complaint


def number_entries(
    rows: Array | None, values: Array, column: Column, start: int = 0, zero_fill: bool = False
) -> tuple[list[Entries], str]:
    if column["levels"]:
        gaps, fill = np.isnan(values), 0 if zero_fill else float_type(values.dtype)(column["mean"])
        return [Entries(np.where(gaps, fill, values), start, rows=rows), Entries(gaps, start + 1, rows=rows)], ""
    if column["mean"] is None or not (gaps := np.isnan(values)).any():
        return [Entries(values, start, rows=rows)], ""
    complaint = "missing values, but had none in the fit. They are read as its mean in the fit"
    return [Entries(np.where(gaps, np.float64(column["mean"]), values), start, rows=rows)], complaint


def level_numbers(table: Table, j: int, column: Column) -> tuple[Array, list[int], str]:
    """Each row's code, each code's place among the levels or -1, and what to warn of."""
    codes, values, _ = table.codes(j)
    levels, complaint = _places(values, column["levels"]), ""
    if -1 in levels[:-1] or (levels[-1] < 0 and (codes[0] if len(codes) == 1 else codes.min()) < 0):
        occurs = np.zeros(len(values), bool)
        occurs[codes] = True
        if unseen := [values[k] for k in np.flatnonzero(occurs) if levels[k] < 0]:
            names = ["missing" if value is None else value for value in unseen]
            complaint = f"levels unseen in the fit, which contribute nothing: {listed(names)}"
    return codes, levels, complaint


def _places(values: list[Any], levels: list[Level]) -> list[int]:
    """Of each value among the levels, or -1. The last value is None."""
    if len(values) == 2 and type(values[0]) is str:  # for one row, a search is quicker than naming every level
        try:
            return [levels.index(values[0]), len(levels) - 1 if levels[-1] is None else -1]
        except ValueError:
            pass
    place = {level_name(level): k for k, level in enumerate(levels)}
    return [place.get(level_name(value), -1) for value in values]
