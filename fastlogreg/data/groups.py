"""Groups of rows, and a hash of each row or of its group that depends on neither order nor chunking."""

import zlib
from numbers import Real
from typing import Any

import numpy as np

from .matrices.dense import Dense
from .matrices.features import Array, Features
from .tables.schema import level_name
from .tables.table import Table, to_numpy

HASHED_VALUES = 65_000  # at once, so that they stay in cache


def group_numbers(groups: Any) -> tuple[Array, list[Any]]:
    """Each row's group, counted from 0, and each group's label."""
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if labels.ndim != 1:
        raise ValueError(f"groups must have one value a row, not shape {labels.shape}.")
    try:
        if (labels != labels).any() or (labels.dtype == object and np.equal(labels, np.array(None)).any()):
            raise TypeError
        if labels.dtype != object:
            distinct, codes = np.unique(labels, return_inverse=True)
            return codes, distinct.tolist()
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.intp), list(numbers)
    except TypeError:
        raise ValueError("groups has missing values, or values that are not labels.") from None


def chunk_groups(groups: Any, n: int) -> Array:
    """One label for each of a chunk's rows. A single label holds for them all."""
    if np.isscalar(groups):
        return np.full(n, groups)
    labels = np.array(groups, object) if isinstance(groups, list | tuple) else np.asarray(to_numpy(groups))
    if labels.shape != (n,):
        raise ValueError(f"groups must have one value for each of the chunk's {n} rows, not shape {labels.shape}.")
    return labels


def row_hashes(X: Table | Features, groups: Any, seed: int) -> Array:
    """Of each row's group, or without groups of its values in X, whatever their type and storage."""
    if groups is not None:
        sums = _of_groups(chunk_groups(groups, X.shape[0]))
    else:
        sums = _of_table(X) if isinstance(X, Table) else _of_matrix(X)
    return _mixed(_mixed(sums) + _mixed(np.array([seed], np.uint64))).astype(np.uint32)


def _of_groups(groups: Array) -> Array:
    if groups.dtype.kind in "biuf" and not np.isnan(groups).any():
        return _bits(groups)
    codes, labels = group_numbers(groups)
    return _bits(np.array([label if isinstance(label, Real) else _crc(label) for label in labels], np.float64))[codes]


def _of_table(table: Table) -> Array:
    """Columns count by name, and levels too, since another chunk may order or number them differently."""
    sums, factors = np.zeros(table.shape[0], np.uint64), _factors(np.array([_crc(name) for name in table.names]))
    for j, factor in enumerate(factors):
        if table.kind(j) == "number":
            rows, values = table.stored(j)
            sums[slice(None) if rows is None else rows] += factor * _bits(np.where(np.isnan(values), np.inf, values))
        elif table.kind(j) != "other":
            found = table.codes(j)
            levels = [np.inf if (name := level_name(value)) is None else _crc(name) for value in found.values]
            sums += (factor * _bits(np.array([*levels, np.inf])))[found.codes]
    return sums


def _of_matrix(features: Features) -> Array:
    n, d = features.shape
    if isinstance(features, Dense):
        factors, step = _factors(np.arange(d)), 1 + HASHED_VALUES // d
        return np.concatenate([_bits(features.X[start : start + step]) @ factors for start in range(0, n, step)])
    values, indices, indptr = features.canonical().csr().parts
    running = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(_bits(values) * _factors(indices), out=running[1:])
    return np.diff(running[indptr])


def _crc(name: Any) -> int:
    return zlib.crc32(str(name).encode(errors="backslashreplace"))


def _bits(values: Array) -> Array:
    """Zero gives zero, so that it need not be stored. Whole numbers differ only in high bits, which are copied down."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the sum has no negative zero
    bits ^= bits >> 32
    return bits


def _factors(columns: Array) -> Array:
    return _mixed(columns.astype(np.uint64)) | 1


def _mixed(x: Array) -> Array:
    """The output function of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31
