"""A dataset whose rows lie in partitions that are never all in memory: chunks of a file, or those of a cluster.

A first pass takes a census. After it, each pass turns each partition into an ordinary `Dataset`, runs the solver's
task on that, and adds up the results. So every solver that needs only sums and a sample works here unchanged.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import scipy.sparse as sp

from ..dataset import Block, Dataset, Meter, combine
from ..dense import Dense
from ..features import Array, Features, Result
from ..inputs import Classes, as_features, as_table, as_weights, weigh_classes
from ..labels import encode_labels
from ..limits import check_size
from ..sparse import Sparse
from ..tables.encoding import encode
from ..tables.schema import Schema, term_ranges
from .census import CHANGED, Census, Checksum, checksum, take_census
from .chunks import Chunks
from .reading import Chunk

READING = 8  # how much dearer a pass is than in memory, as far as choosing a method goes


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

    def decode(self, chunk: Chunk) -> tuple[Dataset, Checksum]:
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
        return Dataset(features, y, weight, offset, np.ones(len(self.classes.fitted)), self.n_threads), sums


@dataclass
class Outline:
    """What solvers ask about features without reading them."""

    shape: tuple[int, int]
    work: int
    row_size: float
    product_cost: float
    schema: Schema | None
    sample_rate: float  # no row had less chance than this to be kept
    fits_float32 = False

    def first_non_finite(self) -> None:
        """Each partition has been checked as it was read."""


class Partitioned(Dataset):
    in_memory = False

    def __init__(self, source: Source, decoder: Decoder, outline: Outline, totals: Array, kept: Dataset) -> None:
        """`kept` is a bounded sample that stands for all the rows, and lends them its labels and offsets."""
        super().__init__(cast(Features, outline), kept.y, kept.weight, kept.offset, totals, kept.n_threads, kept.meter)
        self.source, self.decoder, self.outline, self.kept = source, decoder, outline, kept
        self.seen: list[Checksum] = []  # holds the latest, and is shared with every view of these partitions

    def map(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> list[Result]:
        self.meter.work += self.features.work
        found = self.source.sum(self.decoder.decode, partial(_run, task, effort, row_limits))
        statistics, sums = found or (None, None)
        self.seen[-1] = self.seen[-1].verify(sums)
        return [cast(Result, statistics)]

    def partitions(self) -> Iterator[Dataset]:
        assert isinstance(self.source, Chunks)
        sums = None
        for data, own in self.source.read(self.decoder.decode):
            sums = own if sums is None else sums.combined(own)
            yield data.recounted()
        self.seen[-1] = self.seen[-1].verify(sums)

    def centre_and_range(self, size: int) -> tuple[Array, Array]:
        return self.kept.centre_and_range(size)

    def draw(self, size: int) -> tuple[Array, Array]:
        return self.kept.draw(size)

    def sample(self, size: int) -> Dataset:
        return self.kept if 2 * size >= len(self.kept.y) else self.kept.sample(size)

    def held_whole(self) -> Dataset:
        if self.outline.sample_rate < 1:
            return self
        self.map(_nothing)  # so that a source which cannot be read twice fails at every size
        return self.kept

    def some_rows(self, size: int) -> Dataset:
        return replace(self.kept, weight=self.kept.weight * self.outline.sample_rate).recounted()

    def take_columns(self, columns: Array) -> "Partitioned":
        kept, known = self.kept.take_columns(columns), self.decoder.columns
        outline = replace(self.outline, shape=(self.outline.shape[0], len(columns)), row_size=kept.features.row_size)
        return self._with(self.decoder._replace(columns=columns if known is None else known[columns]), outline, kept)

    def canonical(self) -> "Partitioned":
        return self._with(self.decoder._replace(canonical=True), self.outline, self.kept)

    def _with(self, decoder: Decoder, outline: Outline, kept: Dataset) -> "Partitioned":
        other = Partitioned(self.source, decoder, outline, self.class_totals, kept)
        other.seen, other.meter = self.seen, self.meter
        return other


def _nothing(blocks: Iterator[Block]) -> None:
    return None


def _run(
    task: Any, effort: float, row_limits: tuple[int, ...], decoded: tuple[Dataset, Checksum]
) -> tuple[Any, Checksum]:
    data, sums = decoded
    with np.errstate(all="ignore"):
        return combine(data.map(task, effort, *row_limits)), sums


def as_partitioned(
    source: Source, class_weight: Any, missing: str, settle: Callable[[Schema], Schema], n_threads: int
) -> tuple[Partitioned, Array]:
    """Take the census. Returns the data and its classes, as `as_dataset` does."""
    census = source.census(partial(take_census, missing=missing))
    classes, totals = weigh_classes(census.labels, census.totals, class_weight, census.has_offset)
    schema = census.schema and settle(census.schema)
    width = sum(map(len, term_ranges(schema).values())) if schema else census.width
    decoder = Decoder(classes, schema, missing, width, source.n_threads)
    kept = _stacked([decoder.decode(piece.weighted())[0] for piece in census.pieces], n_threads)
    features, n = kept.features, census.checksum.n_rows
    work = READING * features.work * n // len(kept.y)
    rate = min(piece.rate for piece in census.pieces)
    outline = Outline((n, decoder.width), work, features.row_size, features.product_cost, decoder.schema, rate)
    check_size(cast(Features, outline), len(totals))
    data = Partitioned(source, decoder, outline, totals, kept)
    data.seen.append(census.checksum)
    data.meter = Meter(work)  # the sample is in memory, so reading it does not count
    return data, classes.fitted


def _stacked(parts: list[Dataset], n_threads: int) -> Dataset:
    matrices = [p.features.X if isinstance(p.features, Dense) else cast(Sparse, p.features).to_scipy() for p in parts]
    sparse = any(map(sp.issparse, matrices))
    X = sp.vstack([sp.csr_array(part, dtype=np.float64) for part in matrices]) if sparse else np.vstack(matrices)
    y, weight = np.concatenate([part.y for part in parts]), np.concatenate([part.weight for part in parts])
    offset = parts[0].offset
    if shapes := [part.offset.shape[1:] for part in parts if len(part.offset)]:
        offset = np.concatenate([p.offset if len(p.offset) else np.zeros((len(p.y), *shapes[0])) for p in parts])
    totals = np.bincount(y.astype(np.intp), weight, len(parts[0].class_totals))
    return Dataset(as_features(X if sparse else np.ascontiguousarray(X)), y, weight, offset, totals, n_threads)
