"""A dataset whose rows lie in partitions that are never all in memory: chunks of a file, or those of a cluster.

Each pass runs the solver's task on each partition, as an ordinary `Dataset`, and adds up the results. So every solver
that needs only sums and a sample works here unchanged.
"""

import warnings
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from operator import methodcaller
from typing import Any, Protocol

import numpy as np

from fastlogreg_kernels.machine import READING

from ..dataset import Block, Dataset, Meter, combine
from ..inputs import weigh_classes
from ..limits import check_size
from ..matrices.features import Array, Outline, Result
from ..memory import MemoryDataset
from ..tables.schema import Schema, term_ranges
from .cache import Cache
from .cached import Cached
from .census import take_census
from .chunks import Chunks
from .dask import DaskPartitions
from .decoding import Decoder, Decoding, Source
from .kept import can_encode
from .spool import Budget, SpillError
from .stack import slices, stack_datasets

CACHE_SIZE = 256  # megabytes

Step = Callable[[MemoryDataset], MemoryDataset]


class Parts(Protocol):
    def sum(self, compute: Callable[[MemoryDataset], Result]) -> Result:
        """One pass: `compute` of each partition, combined."""

    def __iter__(self) -> Iterator[MemoryDataset]:
        """One pass, in this process."""


class Partitioned(Dataset):
    costly_passes = True

    def __init__(
        self, parts: Parts, kept: MemoryDataset, sample_rate: float, n_rows: int, totals: Array, schema: Schema | None
    ) -> None:
        """`kept` is a sample, for which no row had less chance than `sample_rate`."""
        self.parts, self.kept, self.sample_rate = parts, kept, sample_rate
        self.class_totals, self.n_threads = totals, kept.n_threads
        self.steps: tuple[Step, ...] = ()  # what a view does to each partition
        self.features, sample = Outline(), kept.features
        vars(self.features).update(
            shape=(n_rows, sample.shape[1]),
            work=READING * sample.work * n_rows // sample.shape[0],
            row_size=sample.row_size,
            product_cost=sample.product_cost,
            skips_zeros=sample.skips_zeros,
            schema=schema,
        )
        self.meter = Meter(self.features.work)  # the first read. The sample is in memory, so reading it does not count

    def map(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> list[Result]:
        return [self.sum_partitions(partial(_run, task, effort, row_limits))]

    def sum_partitions(self, compute: Callable[[MemoryDataset], Result]) -> Result:
        """One pass: `compute` of each partition, combined."""
        self.meter.work += self.features.work
        return self.parts.sum(partial(_computed, self.steps, compute))

    def partitions(self) -> Iterator[MemoryDataset]:
        return (_after(self.steps, data) for data in self.parts)

    @property
    def resident(self) -> MemoryDataset:
        return self.kept

    @property
    def random_access(self) -> None:
        return None

    def sample(self, size: int) -> MemoryDataset:
        return self.kept if 2 * size >= len(self.kept.y) else self.kept.sample(size)

    def held_whole(self) -> Dataset:
        if self.sample_rate < 1:
            return self
        self.map(_nothing)  # so that a source which cannot be read twice fails at every size
        self.kept.features.schema = self.features.schema
        return self.kept

    def some_rows(self, size: int) -> MemoryDataset:
        return self.kept.reweighted(self.kept.weight * self.sample_rate)

    def take_columns(self, columns: Array) -> "Partitioned":
        part = self._view(methodcaller("take_columns", columns))
        part.kept, part.features = self.kept.take_columns(columns), copy(self.features)
        part.features.shape = self.features.shape[0], len(columns)
        part.features.row_size = part.kept.features.row_size
        return part

    def canonical(self) -> "Partitioned":
        return self._view(methodcaller("canonical"))

    def changed(self, step: Step, class_totals: Array) -> "Partitioned":
        """With other targets or weights, which `step` gives each partition and which add up to `class_totals`."""
        view = Partitioned(self.parts, step(self.kept), self.sample_rate, self.features.shape[0], class_totals, None)
        view.steps, view.features, view.meter = (*self.steps, step), self.features, self.meter
        return view

    def read_through(self, parts: Parts) -> "Partitioned":
        """The same rows, from `parts` that give these partitions."""
        view = copy(self)
        view.parts, view.steps = parts, ()
        return view

    def _view(self, step: Step) -> "Partitioned":
        view = copy(self)
        view.steps = (*self.steps, step)
        return view


def _nothing(blocks: Iterator[Block]) -> None:
    return None


def _after(steps: tuple[Step, ...], data: MemoryDataset) -> MemoryDataset:
    for step in steps:
        data = step(data)
    return data


def _computed(steps: tuple[Step, ...], compute: Callable[[MemoryDataset], Result], data: MemoryDataset) -> Result:
    with np.errstate(all="ignore"):
        return compute(_after(steps, data))


def _run(task: Any, effort: float, row_limits: tuple[int, ...], data: MemoryDataset) -> Any:
    return combine(data.map(task, effort, *row_limits))


def as_partitioned(
    source: Source,
    class_weight: Any,
    missing: str,
    settle: Callable[[Schema], Schema],
    n_threads: int,
    cache_size: float | None = CACHE_SIZE,
    seed: int | None = None,
) -> tuple[Dataset, Array]:
    """Read the source for the first time. Returns the data and its classes, as `as_dataset` does.

    With a `seed`, the rows have `hashes`.
    """
    found = None
    if cache_size is not None and isinstance(source, Chunks):
        found = _cached(source, class_weight, missing, settle, n_threads, 1e6 * cache_size, seed)
    data, classes = found or _uncached(source, class_weight, missing, settle, n_threads, 1e6 * (cache_size or 0), seed)
    check_size(data.features, len(classes))
    return data, classes


def _cached(
    source: Chunks,
    class_weight: Any,
    missing: str,
    settle: Callable[[Schema], Schema],
    n_threads: int,
    size: float,
    seed: int | None,
) -> tuple[Dataset, Array] | None:
    """None if the disk is full."""

    def read(known: Schema | None) -> tuple[Cached, Array] | Schema:
        """Only the schema, if it takes a second read to encode the tables under it."""
        with Budget(size, n_threads) as budget:
            census = source.census((cache := Cache(budget, missing, known, seed)).count)
            classes, totals = weigh_classes(census.labels, census.totals, class_weight, census.has_offset)
            schema = known or (census.schema and settle(census.schema))
            if schema and not known and not can_encode(schema):
                return schema
            return cache.dataset(classes, totals, schema, n_threads), classes.fitted

    found = None
    try:
        while not isinstance(found, tuple):
            found = read(found)
    except SpillError as error:
        warnings.warn(
            f"The cache could not be written to a temporary file ({error}), so every pass reads the data again. Set"
            " TMPDIR to a folder with more room, or raise cache_size.",
            stacklevel=6,
        )
        return None
    data, classes = found
    if data.suits_random_access(size):
        return found
    parts = data.views(slices(len(data.y), data.features.row_size))
    return Partitioned(parts, *parts.sample(), len(data.y), data.class_totals, data.features.schema), classes


def _uncached(
    source: Source,
    class_weight: Any,
    missing: str,
    settle: Callable[[Schema], Schema],
    n_threads: int,
    size: float,
    seed: int | None,
) -> tuple[Dataset, Array]:
    census = source.census(partial(take_census, missing=missing))
    classes, totals = weigh_classes(census.labels, census.totals, class_weight, census.has_offset)
    schema = census.schema and settle(census.schema)
    width = sum(map(len, term_ranges(schema).values())) if schema else census.width
    decoder, n = Decoder(classes, schema, missing, width, source.n_threads, seed), census.checksum.n_rows
    kept = stack_datasets([decoder.decode(piece.weighted())[0] for piece in census.pieces], n_threads)
    rate = min(piece.rate for piece in census.pieces)
    if isinstance(source, DaskPartitions) and rate < 1 and n * kept.row_bytes <= size:
        source = source.persisted(decoder.decode)
    return Partitioned(Decoding(source, decoder, census.checksum), kept, rate, n, totals, schema), classes.fitted
