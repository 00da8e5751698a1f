"""Read chunks once: keep each as the census meets it, and then lay them all out as one matrix."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ...model import Target
from ..inputs import Classes, refuse_non_finite
from ..matrices.dense import Dense
from ..matrices.features import Array, Features
from ..tables.encoding import encode
from ..tables.schema import Schema, is_plain
from ..tables.table import Name, Table
from .cached import Cached
from .census import Census, check_chunk, count_chunk
from .kept import KeptColumn, KeptTable, Store, Stored
from .reading import Chunk
from .spool import Budget
from .stack import FeatureStack, stack_features, stack_rows


class Kept(NamedTuple):
    """What is kept of a chunk."""

    X: slice | Callable[[], Table]  # its rows in the stack, or a table
    n_rows: int
    labels: Array
    codes: Stored
    weight: Stored
    offset: Stored


class Cache:
    def __init__(self, budget: Budget, missing: str, schema: Schema | None = None) -> None:
        """Given the `schema`, tables are encoded at once."""
        self.schema = schema
        self.budget, self.missing, self.stack, self.store = budget, missing, FeatureStack(budget), Store(budget)
        self.names: Sequence[Name] = ()  # of the stack's columns, if they come from tables
        self.chunks: list[Kept] = []

    def count(self, chunk: Chunk, _: int) -> Census:
        """Keep the chunk. Its census needs no sample and no checksum."""
        found, keep = check_chunk(chunk, self.missing), self.store.keep
        X = self._keep_table(found.X) if isinstance(found.X, Table) else self._keep_features(found.X)
        codes = self.store.keep_codes(found.codes, len(found.labels))
        self.chunks.append(Kept(X, len(found.codes), found.labels, codes, keep(found.weight), keep(found.offset)))
        return count_chunk(found, self.missing)

    def _keep_features(self, features: Features) -> slice:
        if self.stack.shape[1] not in (0, features.shape[1]):
            return slice(0)  # the census refuses it
        if not _sum_is_finite(features) and features.first_non_finite():  # here, where the error can name the chunk
            refuse_non_finite(features)
        return self.stack.append(features)

    def _keep_table(self, table: Table) -> slice | Callable[[], Table]:
        """Tables of plain numbers go straight to the stack, since they will most likely need no encoding."""
        if self.schema:
            return self.stack.append(encode(table, self.schema, warn=False))
        columns = list(range(table.shape[1]))
        plain = self.missing == "error" and all(table.kind(j) == "number" and not table.omits_zeros(j) for j in columns)
        if plain and not self.chunks:
            self.names = table.names
        if plain and list(table.names) == list(self.names):
            return self.stack.append(Dense(table.matrix(columns)))
        return self.store.keep_table(table)

    def dataset(self, classes: Classes, totals: Array, schema: Schema | None, n_threads: int) -> Cached:
        y, weight, offset = stack_rows(self._rows(classes), self.budget)
        stacked = all(isinstance(chunk.X, slice) for chunk in self.chunks)
        if schema is self.schema or (stacked and schema and is_plain(schema) and list(schema) == list(self.names)):
            features = self.stack.features()
        else:
            assert schema
            split = not self.budget.spilled  # some methods copy a split table whole
            parts = (encode(table, schema, n_threads, warn=False, split=split) for table in self._tables())
            features = stack_features(parts, self.budget)
        edges = np.cumsum([0] + [chunk.n_rows for chunk in self.chunks]).tolist()
        return Cached.of(features, schema, y, weight, offset, totals, n_threads, edges, self.budget.spilled)

    def _rows(self, classes: Classes) -> Iterator[tuple[Target, Array, Array]]:
        for chunk in self.chunks:
            offset = chunk.offset()
            positions = classes.labels.searchsorted(chunk.labels).astype(np.float64).take(chunk.codes())
            yield classes.encode(positions, chunk.weight(), offset if len(offset) else None)

    def _tables(self) -> Iterator[Table]:
        for chunk in self.chunks:
            if isinstance(chunk.X, slice):
                numbers = cast(Dense, self.stack.features()).X[chunk.X]
                yield KeptTable(self.names, chunk.n_rows, [KeptColumn("number", column) for column in numbers.T])
            else:
                yield chunk.X()


def _sum_is_finite(features: Any) -> bool:
    """The kernel that scores rows is several times faster than NumPy's search."""
    score = features.scorer(np.ones((1, features.shape[1] + 1), order="F"), 1)
    return features.map_blocks(lambda blocks: all(score(rows) is not None for rows in blocks), 1)[0]
