"""From a table and a schema to storage: a dense matrix if all is numbers, or else CSR, straight from the codes."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.checks import float_type
from fastlogreg_kernels.threads import map_shares

from .dense import Dense
from .features import Array, Features
from .schema import Column, Schema, is_plain, level_name, term_ranges
from .sparse import Sparse
from .table import Name, Table

BLOCK_VALUES = 200_000  # a block of rows is written a column at a time, so it should stay in cache


class DenseTable(Dense):
    schema: Schema


class SparseTable(Sparse):
    schema: Schema


def schema_of(features: Features) -> Schema | None:
    """The schema that these features were encoded under. An array has none."""
    return getattr(features, "schema", None)


class Entries(NamedTuple):
    """One column's stored value and term in each row. With `codes`, both are looked up by them."""

    values: Array
    terms: Array | int
    codes: Array | None = None


def encode(table: Table, schema: Schema, n_threads: int = 1, warn: bool = True) -> Features:
    """Columns and levels are matched by name. A NaN that has no term stays, for the first pass to find."""
    positions = _positions(table, schema)
    features: DenseTable | SparseTable
    if is_plain(schema):
        features = DenseTable(table.matrix(positions))
    else:
        ranges, entries = term_ranges(schema), []
        for j, (name, column) in zip(positions, schema.items(), strict=True):
            read = _number_entries if column["kind"] == "number" else _level_entries
            found, complaint = read(table, j, column, ranges[name].start)
            if complaint and warn:
                warnings.warn(f"Column {name!r} has {complaint}.", UserWarning, stacklevel=2)
            entries += [found] * bool(ranges[name])
        if not entries:
            raise ValueError("X gives no terms to fit, because each of its columns has only one level.")
        if all(column["kind"] == "number" for column in schema.values()):
            features = DenseTable(_dense(entries, table.shape[0], ranges[name].stop))
        else:
            X = _csr(entries, table.shape[0], ranges[name].stop, n_threads)
            features = SparseTable(X.data, X.indices, X.indptr, X.shape[1])
    features.schema = schema
    return features


def _positions(table: Table, schema: Schema) -> list[int]:
    if not (isinstance(table.names[0], str) and isinstance(next(iter(schema)), str)):
        if table.shape[1] != len(schema):
            raise ValueError(f"X has {table.shape[1]} features, but the model is expecting {len(schema)} features.")
        return list(range(len(schema)))
    position: dict[Name, int] = {name: j for j, name in enumerate(table.names)}
    if absent := [name for name in schema if name not in position]:
        raise ValueError(f"X is missing columns of the fit: {_listed(absent)}. Add them, or refit without them.")
    return [position[name] for name in schema]


def _number_entries(table: Table, j: int, column: Column, start: int) -> tuple[Entries, str]:
    values = table.numbers(j)
    if column["mean"] is None or not (gaps := np.isnan(values)).any():
        return Entries(values, start), ""
    if column["levels"]:
        return Entries(np.where(gaps, 1, values), gaps + np.int32(start)), ""
    complaint = "missing values, but had none in the fit. They are read as its mean in the fit"
    return Entries(np.where(gaps, np.float64(column["mean"]), values), start), complaint


def _level_entries(table: Table, j: int, column: Column, start: int) -> tuple[Entries, str]:
    codes, values, _ = table.codes(j)
    number = {level_name(level): k for k, level in enumerate(column["levels"])}
    levels = np.array([number.get(level_name(value), -1) for value in values], np.int32)
    terms, complaint = levels - column["reference"], ""
    if (levels[:-1] < 0).any() or (levels[-1] < 0 and codes.min() < 0):
        occurs = np.zeros(len(values), bool)
        occurs[codes] = True
        if unseen := [values[k] for k in np.flatnonzero(occurs & (levels < 0))]:
            names = ["missing" if value is None else value for value in unseen]
            complaint = f"levels unseen in the fit, which contribute nothing: {_listed(names)}"
    return Entries(terms >= 0, start + np.maximum(terms, 0), codes), complaint


def _listed(names: list[Name]) -> str:
    return ", ".join(map(repr, names[:10])) + f" and {len(names) - 10} more" * (len(names) > 10)


def _value_type(entries: list[Entries]) -> type:
    return float_type(np.result_type(*{entry.values.dtype for entry in entries}))


def _dense(entries: list[Entries], n: int, n_terms: int) -> Array:
    X: Array = np.zeros((n, n_terms), _value_type(entries), order="F")
    for values, terms, _ in entries:
        X[slice(None) if isinstance(terms, int) else np.arange(n), terms] = values
    return X


def _csr(entries: list[Entries], n: int, n_terms: int, n_threads: int) -> sp.csr_array:
    width = len(entries)
    integer = np.int32 if n * width < 2**31 else np.int64
    data: Array = np.empty((n, width), _value_type(entries))
    indices = np.empty((n, width), integer)
    fixed_terms = np.array([terms if isinstance(terms, int) else 0 for _, terms, _ in entries], integer)

    def fill(blocks: Iterator[slice]) -> bool:
        has_zeros = False
        for rows in blocks:
            indices[rows] = fixed_terms
            for k, (values, terms, codes) in enumerate(entries):
                where = rows if codes is None else codes[rows].astype(np.intp)
                data[rows, k] = values[where]
                if not isinstance(terms, int):
                    indices[rows, k] = terms[where]
            has_zeros = has_zeros or not data[rows].all()
        return has_zeros

    step = max(BLOCK_VALUES // width, 1024)
    has_zeros = any(map_shares(fill, n, step, min(n_threads, 1 + n // step)))
    X = sp.csr_array((data.ravel(), indices.ravel(), np.arange(0, n * width + 1, width, dtype=integer)), (n, n_terms))
    if has_zeros:
        X.eliminate_zeros()
    return X
