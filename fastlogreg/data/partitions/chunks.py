"""Partitions that this process reads one after another, such as those of a file."""

import itertools
from collections.abc import Callable
from typing import Any

from ..dataset import combine
from ..features import Result
from .census import SAMPLE_VALUES, Census
from .reading import Chunk, ChunkReader


class Chunks:
    def __init__(self, chunks: Any, n_threads: int) -> None:
        self.reader, self.n_threads = ChunkReader(chunks), n_threads

    def census(self, count: Callable[[Chunk, int], Census]) -> Census:
        census = None
        # Later chunks need give fewer rows, though one much longer than the others is then sampled more thinly.
        sizes = (4 * SAMPLE_VALUES // share for share in itertools.count(4))
        for part in self.reader.read(lambda chunk: count(chunk, next(sizes))):
            census = part if census is None else census.combined(part).bounded()
        if census is None:
            raise ValueError("The chunks hold no rows.")
        return census

    def sum(self, prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result]) -> Result | None:
        total = None
        for result in map(compute, self.reader.read(prepare)):
            total = result if total is None else combine([total, result])
        return total
