"""A dataset whose rows lie in partitions that are never all in memory: chunks of a file, or those of a cluster.

A first pass takes a census. After it, each pass turns each partition into an ordinary `Dataset`, runs the solver's
task on that, and adds up the results. So every solver that needs only sums and a sample works here unchanged.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.machine import READING

from ...model import Target
from ..dataset import Block, Dataset, Meter, combine
from ..inputs import Classes, as_features, as_table, as_weights, weigh_classes
from ..labels import encode_labels
from ..limits import check_size
from ..matrices.dense import Dense
from ..matrices.features import Array, Outline, Result
from ..memory import MemoryDataset
from ..tables.encoding import encode
from ..tables.schema import Schema, term_ranges
from .census import CHANGED, Census, Checksum, checksum, take_census
from .chunks import Chunks
from .reading import Chunk

CACHE_SIZE = 256  # megabytes


class Source(Protocol):
    n_threads: int  # for each partition

    def census(self, count: Callable[[Chunk, int], Census]) -> Census:
        """The census of all partitions, given that of one with a sample of up to so many values."""

    def sum(self, prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result]) -> Result | None:
        """`compute(prepare(chunk))`, combined over the partitions that have rows."""


class Decoder(NamedTuple):
    """Turns a chunk into a dataset, by what the census found. It is small, since it travels to workers."""

    classes: Classes
    schema: Schema | None
    missing: str
    width: int
    n_threads: int
    columns: Array | None = None
    canonical: bool = False

    def decode(self, chunk: Chunk) -> tuple[MemoryDataset, Checksum]:
        table = as_table(chunk.X, self.missing)
        if (table is None) != (self.schema is None):
            raise ValueError(CHANGED)
        features = encode(table, self.schema, warn=False) if table and self.schema else as_features(chunk.X)
        n, known = features.shape[0], self.classes.labels
        labels, codes, _ = encode_labels(chunk.y, n)
        if features.shape[1] != self.width or not np.isin(labels, known).all():
            raise ValueError(CHANGED)
        positions = codes if len(labels) == len(known) else known.searchsorted(labels)[codes.astype(np.intp)]
        sample_weight = as_weights(chunk.sample_weight, n)
        y, weight, offset = self.classes.encode(positions, sample_weight, chunk.offset)
        sums = checksum(features, labels, codes, sample_weight, offset)
        features = features if self.columns is None else features.take_columns(self.columns)
        features = features.canonical() if self.canonical else features
        return MemoryDataset(features, y, weight, offset, np.ones(len(self.classes.fitted)), self.n_threads), sums


class Partitioned(Dataset):
    costly_passes = True

    def __init__(self, source: Source, decoder: Decoder, census: Census, totals: Array, n_threads: int) -> None:
        self.source, self.decoder, self.class_totals, self.n_threads = source, decoder, totals, n_threads
        self.kept = _stacked([decoder.decode(piece.weighted())[0] for piece in census.pieces], n_threads)
        self.sample_rate = min(piece.rate for piece in census.pieces)  # no row had less chance than this to be kept
        self.seen = [census.checksum]  # holds the latest, and is shared with every view of these partitions
        self.features, sample, n = Outline(), self.kept.features, census.checksum.n_rows
        vars(self.features).update(
            shape=(n, decoder.width),
            work=READING * sample.work * n // sample.shape[0],
            row_size=sample.row_size,
            product_cost=sample.product_cost,
            skips_zeros=sample.skips_zeros,
            schema=decoder.schema,
        )
        self.meter = Meter(self.features.work)  # the sample is in memory, so reading it does not count

    def map(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> list[Result]:
        self.meter.work += self.features.work
        found = self.source.sum(self.decoder.decode, partial(_run, task, effort, row_limits))
        statistics, sums = found or (None, None)
        self.seen[-1] = self.seen[-1].verify(sums)
        return [cast(Result, statistics)]

    def partitions(self) -> Iterator[MemoryDataset]:
        assert isinstance(self.source, Chunks)
        sums = None
        for data, own in self.source.read(self.decoder.decode):
            sums = own if sums is None else sums.combined(own)
            yield data.reweighted(data.weight)
        self.seen[-1] = self.seen[-1].verify(sums)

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
        return self.kept

    def some_rows(self, size: int) -> MemoryDataset:
        return self.kept.reweighted(self.kept.weight * self.sample_rate)

    def take_columns(self, columns: Array) -> "Partitioned":
        part, known = copy(self), self.decoder.columns
        part.decoder = self.decoder._replace(columns=columns if known is None else known[columns])
        part.kept, part.features = self.kept.take_columns(columns), copy(self.features)
        part.features.shape, part.features.row_size = (
            (self.features.shape[0], len(columns)),
            part.kept.features.row_size,
        )
        return part

    def canonical(self) -> "Partitioned":
        other = copy(self)
        other.decoder = self.decoder._replace(canonical=True)
        return other


def _nothing(blocks: Iterator[Block]) -> None:
    return None


def _run(
    task: Any, effort: float, row_limits: tuple[int, ...], decoded: tuple[MemoryDataset, Checksum]
) -> tuple[Any, Checksum]:
    data, sums = decoded
    with np.errstate(all="ignore"):
        return combine(data.map(task, effort, *row_limits)), sums


def as_partitioned(
    source: Source,
    class_weight: Any,
    missing: str,
    settle: Callable[[Schema], Schema],
    n_threads: int,
    cache_size: float | None = CACHE_SIZE,
) -> tuple[Partitioned, Array]:
    """Take the census. Returns the data and its classes, as `as_dataset` does."""
    census = source.census(partial(take_census, missing=missing))
    classes, totals = weigh_classes(census.labels, census.totals, class_weight, census.has_offset)
    schema = census.schema and settle(census.schema)
    width = sum(map(len, term_ranges(schema).values())) if schema else census.width
    decoder = Decoder(classes, schema, missing, width, source.n_threads)
    data = Partitioned(source, decoder, census, totals, n_threads)
    check_size(data.features, len(totals))
    return data, classes.fitted


def _stacked(parts: list[MemoryDataset], n_threads: int) -> MemoryDataset:
    matrices = [p.features.X if isinstance(p.features, Dense) else p.features.csr().to_scipy() for p in parts]
    sparse = any(map(sp.issparse, matrices))
    X = sp.vstack([sp.csr_array(part, dtype=np.float64) for part in matrices]) if sparse else np.vstack(matrices)
    y: Target = type(parts[0].y)(np.concatenate([part.y.values for part in parts]))
    weight = np.concatenate([part.weight for part in parts])
    offset = parts[0].offset
    if shapes := [part.offset.shape[1:] for part in parts if len(part.offset)]:
        offset = np.concatenate([p.offset if len(p.offset) else np.zeros((len(p.y), *shapes[0])) for p in parts])
    totals = y.totals(weight, len(parts[0].class_totals))
    return MemoryDataset(as_features(X if sparse else np.ascontiguousarray(X)), y, weight, offset, totals, n_threads)
