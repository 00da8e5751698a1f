"""Partitions that this process reads one after another, such as those of a file."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..dataset import combine
from ..matrices.dense import Dense
from ..matrices.features import Result
from ..matrices.sparse import Sparse
from ..memory import MemoryDataset
from .census import SAMPLE_VALUES, Census, Checksum
from .reading import Chunk, ChunkReader

Decoded = tuple[MemoryDataset, Checksum]


class Chunks:
    if_empty = "The chunks hold no rows."

    def __init__(self, chunks: Any, n_threads: int) -> None:
        self.reader, self.n_threads = ChunkReader(chunks), n_threads
        self.reuses_buffers = type(chunks) not in (list, tuple)  # or might

    def census(self, count: Callable[[Chunk, int], Census]) -> Census:
        census = None
        # Later chunks need give fewer rows, though one much longer than the others is then sampled more thinly.
        sizes = (4 * SAMPLE_VALUES // share for share in itertools.count(4))
        for part in self.reader.read(lambda chunk: count(chunk, next(sizes))):
            census = part if census is None else census.combined(part).bounded()
        if census is None:
            raise ValueError(self.if_empty)
        return census

    def sum(self, prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result]) -> Result | None:
        total = None
        for result in map(compute, self.read(prepare)):
            total = result if total is None else combine([total, result])
        return total

    def read(self, decode: Callable[[Chunk], Decoded]) -> Iterator[Decoded]:
        return self.reader.read((lambda chunk: _detached(*decode(chunk))) if self.reuses_buffers else decode)


def _detached(data: MemoryDataset, sums: Checksum) -> Decoded:
    """With copies of the arrays that may lie in the reader's buffer."""
    features = data.features
    if isinstance(features, Dense):
        features = Dense(features.X.copy("K"))
    elif isinstance(features, Sparse) and features.schema is None:
        values, indices, indptr = (part.copy() for part in features.parts)
        features = Sparse(values, indices, indptr, features.shape[1])
    return replace(data, features=features, weight=data.weight.copy(), offset=data.offset.copy()), sums
