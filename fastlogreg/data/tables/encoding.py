"""From a table and a schema to storage: dense if all is dense numbers, with categories and sparse columns as CSR."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.checks import float_type
from fastlogreg_kernels.machine import ENCODED_VALUES, MANY_NUMBERS
from fastlogreg_kernels.threads import map_shares

from ..matrices.dense import Dense
from ..matrices.features import Array, Features
from ..matrices.side_by_side import SideBySide
from ..matrices.sparse import Sparse
from .faults import number_fault, refuse
from .schema import Column, Schema, level_name, listed, term_ranges
from .table import Name, Table


class Entries(NamedTuple):
    """Each row's value in one term. With `codes`, the value and the term are both looked up by them."""

    values: Array
    terms: Any
    codes: Array | None = None
    rows: Array | None = None  # those that the values belong to, if the others hold zero


def encode(
    table: Table, schema: Schema, n_threads: int = 1, warn: bool = True, split: bool = False, zero_fill: bool = False
) -> Features:
    """Columns and levels are matched by name. A NaN that has no term stays, for the first pass to find.

    `split` suits a caller that reads blocks rather than single rows: many numbers then stay out of the CSR matrix.
    A gap that has an indicator is filled with its column's mean, as a fit needs, or under `zero_fill` as `coef_` does.
    """
    positions = dict(zip(schema, positions_of(table, schema), strict=True))
    try:
        return _encode(table, schema, positions, n_threads, warn, split, zero_fill)
    except ValueError as error:
        first = error
    refuse({name: number_fault(table, j) for name, j in positions.items() if schema[name]["kind"] == "number"})
    raise first


def _encode(
    table: Table, schema: Schema, positions: dict[Name, int], n_threads: int, warn: bool, split: bool, zero_fill: bool
) -> Features:
    ranges, n = term_ranges(schema), table.shape[0]
    if not (n_terms := sum(map(len, ranges.values()))):
        raise ValueError("X gives no terms to fit, because each of its columns has only one level.")
    numbers: list[Name] = []  # the dense ones
    others: list[Name] = []
    for name, column in schema.items():
        (numbers if column["kind"] == "number" and not table.omits_zeros(positions[name]) else others).append(name)

    def entries(names: Iterable[Name]) -> list[Entries]:
        found = []
        for name in names:
            place = table, positions[name], schema[name], ranges[name].start
            is_number = schema[name]["kind"] == "number"
            own, complaint = _number_entries(*place, zero_fill) if is_number else _level_entries(*place)
            if complaint and warn:
                warnings.warn(f"Column {name!r} has {complaint}.", UserWarning, stacklevel=2)
            found += own * bool(ranges[name])
        return found

    def matrix() -> Array:
        if all(schema[name]["mean"] is None for name in numbers):
            return table.matrix([positions[name] for name in numbers])
        return np.stack([entry.values for entry in entries(numbers)]).T

    features: Features
    if not others:
        features = Dense(matrix())
    elif split and len(numbers) >= MANY_NUMBERS and (levels := entries(others)):
        columns = np.concatenate([ranges[name] for name in numbers])
        features = SideBySide(Dense(matrix()), columns, Sparse.of(_csr(levels, n, n_terms, n_threads)))
    else:
        X = _csr(entries(schema), n, n_terms, n_threads)
        features = Sparse(X.data, X.indices, X.indptr, n_terms)
    features.schema = schema
    return features


def positions_of(table: Table, schema: Schema) -> list[int]:
    """Where the table has each column of the schema."""
    named = isinstance(table.names[0], str) and isinstance(next(iter(schema)), str)
    if not named and (isinstance(table.names, range) or set(table.names) != schema.keys()):
        if table.shape[1] != len(schema):
            raise ValueError(f"X has {table.shape[1]} features, but the model is expecting {len(schema)} features.")
        return list(range(len(schema)))
    position: dict[Name, int] = {name: j for j, name in enumerate(table.names)}
    if absent := [name for name in schema if name not in position]:
        raise ValueError(f"X is missing columns of the fit: {listed(absent)}. Add them, or refit without them.")
    return [position[name] for name in schema]


def _number_entries(table: Table, j: int, column: Column, start: int, zero_fill: bool) -> tuple[list[Entries], str]:
    rows, values = table.stored(j)
    if column["levels"]:
        gaps, fill = np.isnan(values), 0 if zero_fill else float_type(values.dtype)(column["mean"])
        return [Entries(np.where(gaps, fill, values), start, rows=rows), Entries(gaps, start + 1, rows=rows)], ""
    if column["mean"] is None or not (gaps := np.isnan(values)).any():
        return [Entries(values, start, rows=rows)], ""
    complaint = "missing values, but had none in the fit. They are read as its mean in the fit"
    return [Entries(np.where(gaps, np.float64(column["mean"]), values), start, rows=rows)], complaint


def _level_entries(table: Table, j: int, column: Column, start: int) -> tuple[list[Entries], str]:
    codes, values, _ = table.codes(j)
    number = {level_name(level): k for k, level in enumerate(column["levels"])}
    levels = np.array([number.get(level_name(value), -1) for value in values], np.int32)
    terms, complaint = levels - column["reference"], ""
    if (levels[:-1] < 0).any() or (levels[-1] < 0 and codes.min() < 0):
        occurs = np.zeros(len(values), bool)
        occurs[codes] = True
        if unseen := [values[k] for k in np.flatnonzero(occurs & (levels < 0))]:
            names = ["missing" if value is None else value for value in unseen]
            complaint = f"levels unseen in the fit, which contribute nothing: {listed(names)}"
    return [Entries(terms >= 0, start + np.maximum(terms, 0), codes)], complaint


def _csr(entries: list[Entries], n: int, n_terms: int, n_threads: int) -> sp.csr_array:
    full = [entry for entry in entries if entry.rows is None]
    if len(full) == len(entries):
        return _full_csr(full, n, n_terms, n_threads)
    values, terms, _, rows = zip(*(entry for entry in entries if entry.rows is not None), strict=True)
    data, columns = np.concatenate(values), np.array(terms, np.int32).repeat(list(map(len, rows)))
    X = sp.csr_array((data.astype(float_type(data.dtype), copy=False), (np.concatenate(rows), columns)), (n, n_terms))
    return X + _full_csr(full, n, n_terms, n_threads) if full else X


def _full_csr(entries: list[Entries], n: int, n_terms: int, n_threads: int) -> sp.csr_array:
    width = len(entries)
    integer = np.int32 if n * width < 2**31 else np.int64
    data: Array = np.empty((n, width), float_type(np.result_type(*{entry.values.dtype for entry in entries})))
    indices = np.empty((n, width), integer)
    fixed_terms = np.array([terms if codes is None else 0 for _, terms, codes, _ in entries], integer)

    def fill(blocks: Iterator[slice]) -> bool:
        has_zeros = False
        for rows in blocks:
            indices[rows] = fixed_terms
            for k, (values, terms, codes, _) in enumerate(entries):
                where = rows if codes is None else codes[rows].astype(np.intp)
                data[rows, k] = values[where]
                if codes is not None:
                    indices[rows, k] = terms[where]
            has_zeros = has_zeros or not data[rows].all()
        return has_zeros

    step = max(ENCODED_VALUES // width, 1024)
    has_zeros = any(map_shares(fill, n, step, min(n_threads, 1 + n // step)))
    X = sp.csr_array((data.ravel(), indices.ravel(), np.arange(0, n * width + 1, width, dtype=integer)), (n, n_terms))
    if has_zeros:
        X.eliminate_zeros()
    return X
