"""Chunks that lie in the cache as one matrix. If it is in files, so is any large copy that a solver makes of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from ..dataset import combine
from ..limits import memory_limit
from ..matrices.dense import Dense
from ..matrices.features import Array, Features, Result
from ..matrices.side_by_side import SideBySide
from ..matrices.sparse import Sparse
from ..memory import MemoryDataset
from . import census
from .spool import Budget, SpillError
from .stack import slices, stack_datasets, stack_features

COPY_BYTES = 64e6  # a larger copy of rows or columns goes to files
ROW_STATE_BYTES = 440e6  # what solvers may keep by row, unless the cache's own budget is larger


class MappedSparse(Sparse):
    def compacted(self, n_threads: int) -> None:
        """That would copy all the indices."""


class MappedSideBySide(SideBySide):
    def compacted(self, n_threads: int) -> None:
        """That would copy all the values."""

    @cached_property
    def _csr(self) -> Sparse:
        return (_spilled(view.csr() for view in _views(self)) or self.block(slice(0, self.shape[0]))).csr()


def as_mapped(features: Features) -> Features:
    """The same matrix, in a form that never copies itself into memory if it is large."""
    if 4 * features.shape[0] * features.row_size > COPY_BYTES:
        if isinstance(features, Sparse):
            return MappedSparse(*features.parts, features.shape[1])
        if isinstance(features, SideBySide):
            return MappedSideBySide(features.dense, features.columns, features.rest)
    return features


class Views(list[MemoryDataset]):
    """Runs of rows, uncopied, as the `Parts` of a partitioned dataset."""

    def sum(self, compute: Callable[[MemoryDataset], Result]) -> Result:
        return reduce(lambda total, result: combine([total, result]), map(compute, self))

    def sample(self) -> tuple[MemoryDataset, float]:
        """One like that of a census, and its rate."""
        counts = [np.count_nonzero(part.weight) if len(part.weight) else len(part.y) for part in self]
        size = sum(count * (4 + part.features.row_size) for count, part in zip(counts, self, strict=True))
        rate, pieces = min(max(0.7 * census.SAMPLE_VALUES / size, 100 / sum(counts)), 1), []
        for seed, part in enumerate(self):
            keys, favours = census.draw_keys(numbers := part.y.likeliest(), part.weight, seed)
            if len(rows := np.flatnonzero(keys < rate)):
                chances = np.minimum(rate * favours[numbers[rows]], 1)
                pieces.append(part.take(rows, (part.weight[rows] if len(part.weight) else 1) / chances))
        return stack_datasets(pieces, self[0].n_threads), rate


@dataclass
class Cached(MemoryDataset):
    edges: list[int] = field(default_factory=list)  # of the chunks
    mapped: bool = False

    def suits_random_access(self, budget: float) -> bool:
        """Whether a solver's arrays by row would be small, and the system can keep the files in memory."""
        few_rows = len(self.y) * (72 + 16 * self.n_scores) <= max(ROW_STATE_BYTES, budget)
        return not self.mapped or (few_rows and len(self.y) * self.row_bytes <= memory_limit())

    def partitions(self) -> Iterator[MemoryDataset]:
        """SGD takes the chunks in turn, as it does without the cache, and so reads the files in order."""
        rows = replace(self, features=self.features.csr()) if isinstance(self.features, SideBySide) else self
        rows = rows.canonical()  # or it would keep a canonical copy of each
        return iter(rows.views(starmap(slice, pairwise(self.edges))))

    def views(self, parts: Iterable[slice]) -> Views:
        plain = MemoryDataset(self.features, self.y, self.weight, self.offset, self.class_totals, self.n_threads)
        plain.hashes = self.hashes
        return Views(plain._subset(_view(self.features, rows), rows, self.weight[rows]) for rows in parts)

    def take(self, rows: Array, weight: Array) -> MemoryDataset:
        parts = (self.features.take(rows[some]) for some in slices(len(rows), self.features.row_size))
        features = _spilled(parts) if self._is_large(len(rows)) else None
        return self._subset(features, rows, weight) if features else super().take(rows, weight)

    def take_columns(self, columns: Array) -> "Cached":
        features = self._transformed(lambda part: part.take_columns(columns))
        return replace(self, features=features or self.features.take_columns(columns, self.n_threads))

    def canonical(self) -> "Cached":
        if self.mapped and all(view.canonical() is view for view in _views(self.features)):
            return self
        return replace(self, features=self._transformed(lambda part: part.canonical()) or self.features.canonical())

    def _transformed(self, change: Callable[[Features], Features]) -> Features | None:
        return _spilled(map(change, _views(self.features))) if self._is_large(len(self.y)) else None

    def _is_large(self, n_rows: int) -> bool:
        return self.mapped and n_rows * self.row_bytes > COPY_BYTES

    def _subset(self, features: Features, rows: Array | slice, weight: Array) -> MemoryDataset:
        subset: Any = super()._subset(features, rows, weight)
        subset.edges = [0, len(subset.y)]
        return subset


def _view(features: Features, rows: slice) -> Features:
    """`block` would convert dense values of an odd type."""
    if isinstance(features, SideBySide):
        return SideBySide(Dense(features.dense.X[rows]), features.columns, features.rest.block(rows))
    return Dense(features.X[rows]) if isinstance(features, Dense) else features.block(rows)


def _views(features: Features) -> Iterator[Features]:
    return (_view(features, rows) for rows in slices(features.shape[0], features.row_size))


def _spilled(parts: Iterable[Features]) -> Features | None:
    """None if the disk is full, so that the copy must be made in memory after all."""
    try:
        with Budget(COPY_BYTES) as budget:
            return stack_features(parts, budget)
    except SpillError:
        return None
