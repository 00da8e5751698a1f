"""Read the chunks that a user supplies, one pass at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

from fastlogreg_kernels.threads import Worker

from ..arguments import split_named

Prepared = TypeVar("Prepared")

ONE_SHOT = (
    "chunks can be read only once, but a fit needs several passes. Pass a list, or a function that returns a fresh"
    " iterator each time it is called."
)


class Chunk(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    trials: Any = None
    groups: Any = None


class ChunkReader:
    """`chunks` is a collection, or a function that returns a fresh iterator, of (X, y) or of dicts of `Chunk`."""

    def __init__(self, chunks: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        if isinstance(chunks, Iterator):
            raise ValueError(ONE_SHOT)
        self.chunks = chunks
        self.last: Iterator[Any] | None = None
        self.has_groups: bool | None = None  # known once a chunk has been read

    def read(self, prepare: Callable[[Chunk], Prepared]) -> Generator[Prepared, None, None]:
        """One pass over the chunks that have rows. The next is read and prepared while the caller works.

        A reader may then overwrite the last chunk, so what `prepare` returns must share no memory with it.
        """
        prepared = self._prepared(prepare)
        advance = partial(next, prepared, None)
        with closing(Worker("fastlogreg-reader")) as reader:
            try:
                coming = reader.submit(advance)
                while (current := coming.result()) is not None:
                    coming = reader.submit(advance)
                    yield current
            finally:
                reader.submit(prepared.close)

    def starts_with_groups(self) -> bool:
        """Reads only the first chunks."""
        with closing(self.read(lambda chunk: chunk.groups is not None)) as found:
            return next(found, False)

    def _prepared(self, prepare: Callable[[Chunk], Prepared]) -> Generator[Prepared, None, None]:
        """All of this runs in the reading thread, since some readers must stay in the one that opened them."""
        source = iter(self.chunks() if callable(self.chunks) else self.chunks)
        if source is self.last:
            raise ValueError(ONE_SHOT)
        self.last = source
        with closing(source) if isinstance(source, Generator) else nullcontext():
            for number, item in enumerate(source):
                try:
                    chunk = _as_chunk(item)
                    if _length(chunk.X) or _length(chunk.y):
                        if self.has_groups == (chunk.groups is None):
                            raise ValueError("Either every chunk must have groups, or none.")
                        self.has_groups = chunk.groups is not None
                        yield prepare(chunk)
                except ValueError as error:
                    error.add_note(f"This is in chunk {number}, counting from 0.")
                    raise


def _as_chunk(item: Any) -> Chunk:
    if isinstance(item, Mapping) and {"X", "y"} <= item.keys() <= set(Chunk._fields):
        chunk = Chunk(**item)
    elif isinstance(item, tuple | list) and len(item) == 2:
        chunk = Chunk(*item)
    else:
        raise TypeError(
            "Each chunk must be (X, y), or a dict with the keys X and y, and perhaps sample_weight, offset, trials"
            " and groups."
        )
    return Chunk(*split_named(**chunk._asdict()))


def _length(values: Any) -> int:
    return values.shape[0] if hasattr(values, "shape") else len(values)
