"""From a table and a schema to storage: dense if all is dense numbers, with categories and sparse columns as CSR."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.checks import float_type
from fastlogreg_kernels.machine import ENCODED_VALUES, MANY_NUMBERS
from fastlogreg_kernels.threads import map_shares

from ..matrices.dense import Dense
from ..matrices.features import Array, Features
from ..matrices.side_by_side import SideBySide
from ..matrices.sparse import Sparse
from .entries import Entries, column_entries, positions_of
from .faults import number_fault, refuse
from .schema import Schema, input_names, is_intercept_only, is_plain, term_ranges
from .table import Name, Table


def encode(
    table: Table, schema: Schema, n_threads: int = 1, warn: bool = True, split: bool = False, zero_fill: bool = False
) -> Features:
    """Columns and levels are matched by name. A NaN that has no term stays, for the first pass to find.

    `split` suits a caller that reads blocks rather than single rows: many numbers then stay out of the CSR matrix.
    A gap that has an indicator is filled with its column's mean, as a fit needs, or under `zero_fill` as `coef_` does.
    """
    names = input_names(schema)
    positions = dict(zip(names, positions_of(table, names), strict=True))
    try:
        return _encode(table, schema, positions, n_threads, warn, split, zero_fill)
    except ValueError as error:
        first = error
    numbers = [name for name in names if name in schema and schema[name]["kind"] == "number"]
    refuse({name: number_fault(table, positions[name]) for name in numbers})
    raise first


def _encode(
    table: Table, schema: Schema, positions: dict[Name, int], n_threads: int, warn: bool, split: bool, zero_fill: bool
) -> Features:
    ranges, n = term_ranges(schema), table.shape[0]
    if not (n_terms := sum(map(len, ranges.values()))) and not is_intercept_only(schema):
        raise ValueError("X gives no terms to fit, because each of its columns has only one level.")
    numbers: list[Name] = []  # the dense ones
    others: list[Name] = []
    for name, column in schema.items():
        if "factors" in column:
            dense = all(factor["columns"][0]["kind"] == "number" for factor in column["factors"])
        else:
            dense = column["kind"] == "number" and not table.omits_zeros(positions[name])
        (numbers if dense else others).append(name)

    def entries(names: Iterable[Name]) -> list[Entries]:
        found = []
        for name in names:
            column, start = schema[name], ranges[name].start
            if "factors" in column:
                from .formulas.terms import term_entries  # here, since formulaic is optional

                own, complaint = term_entries(table, column, start, zero_fill, n_threads)
            else:
                own, complaint = column_entries(table, positions[name], column, start, zero_fill)
            if complaint and warn:
                warnings.warn(f"Column {name!r} has {complaint}.", UserWarning, stacklevel=2)
            if ranges[name]:
                found += own
        return found

    def matrix() -> Array:
        if is_plain({name: schema[name] for name in numbers}):
            return table.matrix([positions[name] for name in numbers])
        return np.stack([entry.values for entry in entries(numbers)]).T

    features: Features
    if not n_terms:
        features = Sparse.of(sp.csr_array((n, 0)))
    elif not others:
        features = Dense(matrix())
    elif split and sum(len(ranges[name]) for name in numbers) >= MANY_NUMBERS and (levels := entries(others)):
        columns = np.array([term for name in numbers for term in ranges[name]])
        features = SideBySide(Dense(matrix()), columns, _sparse(levels, n, n_terms, n_threads))
    else:
        features = _sparse(entries(schema), n, n_terms, n_threads)
    features.schema = schema
    return features


def _sparse(entries: list[Entries], n: int, n_terms: int, n_threads: int) -> Sparse:
    full = [entry for entry in entries if entry.rows is None]
    if len(full) == len(entries):
        return _one_row(full, n_terms) if n == 1 else Sparse.of(_full_csr(full, n, n_terms, n_threads))
    values, terms, _, rows, _ = zip(*(entry for entry in entries if entry.rows is not None), strict=True)
    data, columns = np.concatenate(values), np.array(terms, np.int32).repeat(list(map(len, rows)))
    X = sp.csr_array((data.astype(float_type(data.dtype), copy=False), (np.concatenate(rows), columns)), (n, n_terms))
    return Sparse.of(X + _full_csr(full, n, n_terms, n_threads) if full else X)


def _one_row(entries: list[Entries], n_terms: int) -> Sparse:
    """Without SciPy, whose checks take longer than all the rest."""
    data, indices = [], []
    for values, terms, codes, _, scale in entries:
        code = 0 if codes is None else codes.item()
        if value := values.item(code) * (1.0 if scale is None else scale.item()):
            data.append(value)
            indices.append(terms if codes is None else terms.item(code))
    return Sparse(np.array(data), np.array(indices, np.int32), np.array([0, len(data)], np.int32), n_terms)


def _full_csr(entries: list[Entries], n: int, n_terms: int, n_threads: int) -> sp.csr_array:
    width = len(entries)
    integer = np.int32 if n * width < 2**31 else np.int64
    dtypes = {(entry.values if entry.scale is None else entry.scale).dtype for entry in entries}
    data: Array = np.empty((n, width), float_type(np.result_type(*dtypes)))
    indices = np.empty((n, width), integer)
    fixed_terms = np.array([terms if codes is None else 0 for _, terms, codes, *_ in entries], integer)

    def fill(blocks: Iterator[slice]) -> bool:
        has_zeros = False
        for rows in blocks:
            indices[rows] = fixed_terms
            for k, (values, terms, codes, _, scale) in enumerate(entries):
                where = rows if codes is None else codes[rows].astype(np.intp)
                data[rows, k] = values[where] if scale is None else values[where] * scale[rows]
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
