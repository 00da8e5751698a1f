"""Partitions that are read and decoded again on every pass, and checked against the pass before."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..groups import row_hashes
from ..inputs import Classes, as_features, as_observed, as_table
from ..matrices.features import Result
from ..memory import MemoryDataset
from ..tables.encoding import encode
from ..tables.schema import Schema
from .census import CHANGED, Census, Checksum, checksum
from .chunks import Chunks, Decoded
from .reading import Chunk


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
    seed: int | None = None  # of the rows' hashes, if they are wanted

    def decode(self, chunk: Chunk) -> Decoded:
        table = as_table(chunk.X, self.missing)
        if (table is None) != (self.schema is None):
            raise ValueError(CHANGED)
        features = encode(table, self.schema, warn=False) if table and self.schema else as_features(chunk.X)
        n, known = features.shape[0], self.classes.labels
        labels, y, weight, _ = observed = as_observed(chunk.y, chunk.sample_weight, chunk.trials, n)
        if features.shape[1] != self.width or not np.isin(labels, known).all():
            raise ValueError(CHANGED)
        y = y if len(labels) == len(known) else y.placed(known.searchsorted(labels), len(known))
        y, weight, offset = self.classes.apply(y, weight, chunk.offset)
        sums = checksum(features, observed, offset)
        data = MemoryDataset(features, y, weight, offset, np.ones(len(self.classes.fitted)), self.n_threads)
        if self.seed is not None:
            data.hashes = row_hashes(table or features, chunk.groups, self.seed)
        return data, sums


class Decoding:
    def __init__(self, source: Source, decoder: Decoder, seen: Checksum) -> None:
        self.source, self.decoder, self.seen = source, decoder, seen

    def sum(self, compute: Callable[[MemoryDataset], Result]) -> Result:
        found: Any = self.source.sum(self.decoder.decode, partial(_with_checksum, compute))
        self.seen = self.seen.verify(found and found[1])
        return found[0]

    def __iter__(self) -> Iterator[MemoryDataset]:
        assert isinstance(self.source, Chunks)
        sums = None
        for data, own in self.source.read(self.decoder.decode):
            sums = own if sums is None else sums.combined(own)
            yield data.reweighted(data.weight)
        self.seen = self.seen.verify(sums)


def _with_checksum(compute: Callable[[MemoryDataset], Result], decoded: Decoded) -> tuple[Result, Checksum]:
    return compute(decoded[0]), decoded[1]
