"""Lay parts one beneath another as a single matrix or dataset, in spools."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastlogreg_kernels.checks import NO_TABLE, NO_VECTOR

from ...model import Labels, Shares, Target
from ..matrices.dense import Dense
from ..matrices.features import Array, Features
from ..matrices.side_by_side import SideBySide
from ..matrices.sparse import Sparse
from ..memory import MemoryDataset
from .spool import SLICE, Budget, Spool

INT32_VALUES = 2**31  # from here on, a CSR matrix needs 64-bit indices


class FeatureStack:
    """It keeps the storage of its parts. If they differ in that, it becomes CSR."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.shape = budget, (0, 0)
        self.storage: tuple[Any, ...] = ()
        self.dense, self.data, self.indices, self.indptr = (Spool(budget) for _ in range(4))

    def append(self, part: Features) -> slice:
        """Returns the part's rows."""
        own = type(part), *(part.columns.tolist() if isinstance(part, SideBySide) else ())
        self.storage = self.storage or own
        if own != self.storage:
            if self.storage != (Sparse,):
                self._to_csr()
            part = _nonzeros(part)
        if isinstance(part, Dense | SideBySide):
            self.dense.append(part.X if isinstance(part, Dense) else part.dense.X)
        if not isinstance(part, Dense):
            self._append_csr(part.rest if isinstance(part, SideBySide) else part.csr())
        rows = slice(self.shape[0], self.shape[0] + part.shape[0])
        self.shape = rows.stop, part.shape[1]
        return rows

    def features(self) -> Features:
        (n, width), (kind, *columns) = self.shape, self.storage
        if kind is Dense:
            return Dense(self.dense.array().reshape(self.shape))
        sparse = Sparse(self.data.array(), self.indices.array(), self.indptr.array(), width)
        if kind is Sparse:
            return sparse
        return SideBySide(Dense(self.dense.array().reshape(n, -1)), np.array(columns), sparse)

    def _append_csr(self, part: Sparse) -> None:
        data, indices, indptr = part.parts
        index = np.int32 if max(self.data.size + part.n_stored, part.shape[1]) < INT32_VALUES else np.int64
        ends = (indptr - indptr[0]).astype(index) + self.data.size
        self.indptr.append(ends[1:] if self.indptr.size else ends)
        self.indices.append(indices[part.stored].astype(index, copy=False))
        self.data.append(data[part.stored])

    def _to_csr(self) -> None:
        old = self.features()
        for spool in self.dense, self.data, self.indices, self.indptr:
            spool.release()
        self.storage = (Sparse,)
        for rows in slices(old.shape[0], old.row_size):
            self._append_csr(_nonzeros(old.block(rows)))


def _nonzeros(part: Features) -> Sparse:
    X = part.csr().to_scipy()
    if isinstance(part, Dense):
        (X := X.copy()).eliminate_zeros()
    return Sparse.of(X)


def slices(n_rows: int, row_size: float) -> Iterator[slice]:
    """Of rows that are few enough to copy."""
    step = 1 + int(SLICE / (4 + row_size))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def stack_features(parts: Iterable[Features], budget: Budget) -> Features:
    stack = FeatureStack(budget)
    for part in parts:
        stack.append(part)
    return stack.features()


def stack_rows(parts: Iterable[tuple[Target, Array, Array]], budget: Budget) -> tuple[Target, Array, Array]:
    """The y, weight and offset of a dataset. Only some parts need have weights, or offsets."""
    (values, trials, weights, offsets), n = (Spool(budget) for _ in range(4)), 0
    for y, weight, offset in parts:
        values.append(y.values)
        if isinstance(y, Shares):
            trials.append(y.trials)
        for spool, own, default in (weights, weight, 1.0), (offsets, offset, 0.0):
            if len(own):
                _fill(spool, n * own[0].size, default)
                spool.append(own)
            elif spool.size:
                _fill(spool, spool.size // n * (n + len(y)), default)
        n += len(y)
    shape, none = ((n,), NO_VECTOR) if offset.ndim == 1 else ((n, -1), NO_TABLE)
    offset = offsets.array().reshape(shape) if offsets.size else none
    stacked = values.array().reshape(n, *y.values.shape[1:])
    y = Shares(stacked, trials.array()) if trials.size else Labels(stacked)
    return y, weights.array() if weights.size else NO_VECTOR, offset


def _fill(spool: Spool, size: int, value: float) -> None:
    while spool.size < size:
        spool.append(np.full(min(size - spool.size, SLICE), value))


def stack_datasets(parts: list[MemoryDataset], n_threads: int) -> MemoryDataset:
    """Of a sample, which stays in memory."""
    row_bytes = max(8 * (part.offset[:1].size + part.y.values[:1].size) for part in parts)
    with Budget(sum(len(part.y) * (2 * part.row_bytes + row_bytes) for part in parts)) as budget:
        features = stack_features((part.features for part in parts), budget)
        y, weight, offset = stack_rows(((part.y, part.weight, part.offset) for part in parts), budget)
    totals, hashes = y.totals(weight, len(parts[0].class_totals)), np.concatenate([part.hashes for part in parts])
    return MemoryDataset(features, y, weight, offset, totals, n_threads, hashes=hashes)
