"""A dataset whose rows are all in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastlogreg_kernels.checks import NO_VECTOR
from fastlogreg_kernels.machine import SCRATCH_VALUES, THREAD_WORK

from ..model import Target
from .dataset import Block, Dataset, Meter
from .matrices.features import Array, Features, Result
from .sampling import spread_out, thin

STRIDES = (11, 13, 17, 19, 23)  # primes, which few periods share


@dataclass
class MemoryDataset(Dataset):
    features: Features
    y: Target
    weight: Array  # empty if every row counts once
    offset: Array  # empty if there is none; one column a class if multinomial
    class_totals: Array
    n_threads: int
    meter: Meter = field(default_factory=Meter)
    hashes: Array = field(default_factory=lambda: NO_VECTOR)  # that give the rows their folds, if they were asked for
    costly_passes = False

    def map(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> list[Result]:
        self.meter.work += self.features.work
        if effort * self.features.work < THREAD_WORK and self._whole is not None:
            return [task(iter((self._whole,)))]
        return self.features.map_blocks(lambda rows: task(map(self.block, rows)), self.n_threads, effort, *row_limits)

    def with_room_for(self, scratch: int) -> "MemoryDataset":
        most = max(2, int(max(len(self.y) * self.features.row_size / 2, SCRATCH_VALUES) // max(scratch, 1)))
        return self if self.n_threads <= most else replace(self, n_threads=most)

    def block(self, rows: slice) -> Block:
        features = self.features.block(rows)
        return Block(features, self.loss, self.y[rows], self.weight[rows], self.offset[rows], rows.start)

    @cached_property
    def _whole(self) -> Block | None:
        """Small data are cut into a block, and converted if need be, only once."""
        return self.block(slice(0, len(self.y))) if self.features.work < THREAD_WORK else None

    @property
    def row_bytes(self) -> float:
        """About what a row takes up, with its label and weight."""
        return 16 + self.features.row_size * (12 if self.features.skips_zeros else 8)

    def partitions(self) -> Iterator["MemoryDataset"]:
        yield self

    @property
    def resident(self) -> "MemoryDataset":
        return self

    @property
    def random_access(self) -> "MemoryDataset":
        return self

    def canonical(self) -> "MemoryDataset":
        return replace(self, features=self.features.canonical())

    def take_columns(self, columns: Array) -> "MemoryDataset":
        return replace(self, features=self.features.take_columns(columns, self.n_threads))

    def draw(self, size: int) -> tuple[Array, Array]:
        """About `size` rows, spread over the data in proportion to weight, and the weight each stands for."""
        n = len(self.y)
        if not len(self.weight):
            return spread_out(n, size := min(size, n)), np.full(size, n / size)
        rows, weight = thin(self.weight, NO_VECTOR, size, 0.0, 0)
        return (rows, weight) if len(rows) else (self.weight.argmax(0, keepdims=True), np.array([self.total_weight]))

    def sample(self, size: int) -> "MemoryDataset":
        """The rows are copied, unless a stride through them will do."""
        n = len(self.y)
        stride = next((prime for prime in STRIDES if n <= prime * size <= 1.5 * n), 0)
        if stride and not len(self.weight) and (view := self.features.every(stride)):
            sample = self._subset(view, slice(None, None, stride), np.full(view.shape[0], n / view.shape[0]))
            if (np.abs(sample.class_totals - self.class_totals) < 5 * np.sqrt(stride * self.class_totals)).all():
                return sample  # or else the rows repeat in step with the stride
        return self.take(*self.draw(size))

    def some_rows(self, size: int) -> "MemoryDataset":
        if 3 * size > len(self.y):
            return self
        if len(self.weight):
            return self.own_rows(self.draw(size)[0])
        return self.sample(size).reweighted(self.weight)

    def own_rows(self, rows: Array) -> "MemoryDataset":
        """A copy of these rows, at their own weights."""
        return self.take(rows, self.weight[rows] if len(self.weight) else self.weight)

    def take(self, rows: Array, weight: Array) -> "MemoryDataset":
        """A copy of these rows, with new weights."""
        return self._subset(self.features.take(rows, self.n_threads), rows, weight)

    def reweighted(self, weight: Array) -> "MemoryDataset":
        """The same rows, uncopied, with new weights."""
        return replace(self, weight=weight, class_totals=self.y.totals(weight, len(self.class_totals)))

    def _subset(self, features: Features, rows: Array | slice, weight: Array) -> "MemoryDataset":
        offset = np.ascontiguousarray(self.offset[rows] if len(self.offset) else self.offset)
        hashes = self.hashes[rows] if len(self.hashes) else self.hashes
        return replace(self, features=features, y=self.y[rows], offset=offset, hashes=hashes).reweighted(weight)
