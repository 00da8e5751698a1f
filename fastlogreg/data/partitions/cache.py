"""Read chunks once: keep each as the census meets it, and then lay them all out as one matrix."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastlogreg_kernels.machine import MANY_NUMBERS

from ...model import Target
from ..groups import row_hashes
from ..inputs import Classes, refuse_non_finite
from ..matrices.dense import Dense
from ..matrices.features import Array, Features
from ..matrices.side_by_side import SideBySide
from ..matrices.sparse import Sparse
from ..tables.encoding import encode
from ..tables.schema import Schema, formula_terms, is_plain, term_ranges
from ..tables.table import Name, Table
from .cached import Cached, as_mapped
from .census import Census, check_chunk, count_chunk
from .kept import KeptColumn, KeptTable, Store, Stored
from .reading import Chunk
from .spool import Budget, Spool
from .stack import FeatureStack, slices, stack_features, stack_rows


class Kept(NamedTuple):
    """What is kept of a chunk."""

    rows: slice | None  # in the stack, which holds arrays whole and may hold a table's numbers
    columns: Callable[[], dict[Name, KeptColumn]]  # the rest of a table
    names: Sequence[Name]  # of all its columns
    n_rows: int
    labels: Array
    y: Callable[[], Target]
    weight: Stored
    offset: Stored


class Cache:
    def __init__(self, budget: Budget, missing: str, schema: Schema | None = None, seed: int | None = None) -> None:
        """Given the `schema`, tables are encoded at once. Given a `seed`, the rows are hashed."""
        self.seed, self.hashes = seed, Spool(budget)
        self.budget, self.missing, self.schema = budget, missing, schema
        self.stack, self.store = FeatureStack(budget), Store(budget)
        self.names: list[Name] = []  # of the stack's columns, if they come from tables
        self.chunks: list[Kept] = []

    def count(self, chunk: Chunk, _: int) -> Census:
        """Keep the chunk. Its census needs no sample and no checksum."""
        found = check_chunk(chunk, self.missing)
        X = self._keep_table(found.X) if isinstance(found.X, Table) else (self._keep_features(found.X), dict)
        labels, y, weight = found.observed[:3]
        target, weights = self.store.keep_target(y, len(labels)), self.store.keep(weight)
        offset = self.store.keep(found.offset)
        self.chunks.append(Kept(*X, getattr(found.X, "names", ()), len(y), labels, target, weights, offset))
        if self.seed is not None:
            self.hashes.append(row_hashes(found.X, chunk.groups, self.seed))
        return count_chunk(found, self.missing)

    def _keep_features(self, features: Features) -> slice | None:
        if self.stack.shape[1] not in (0, features.shape[1]):
            return None  # the census refuses it
        if not _sum_is_finite(features, self.budget.n_threads) and features.first_non_finite():
            refuse_non_finite(features)  # here, where the error can name the chunk
        return self.stack.append(features)

    def _keep_table(self, table: Table) -> tuple[slice | None, Callable[[], dict[Name, KeptColumn]]]:
        """Numbers that will most likely be a dense block, as they stand, go straight to the stack."""
        if self.schema:
            return self.stack.append(encode(table, self.schema, warn=False)), dict
        others = {name: j for j, name in enumerate(table.names)}
        numbers = [name for name, j in others.items() if table.kind(j) == "number" and not table.omits_zeros(j)]
        if not self.chunks and self.missing == "error" and len(numbers) >= min(len(others), MANY_NUMBERS):
            self.names = numbers
        rows = None
        if self.names and set(self.names) <= set(numbers):
            rows = self.stack.append(Dense(np.stack([table.numbers(others.pop(name)) for name in self.names]).T))
        return rows, self.store.keep_columns(table, others)

    def dataset(self, classes: Classes, totals: Array, schema: Schema | None, n_threads: int) -> Cached:
        y, weight, offset = stack_rows(self._rows(classes), self.budget)
        features = self._encoded(schema, n_threads) if schema and not self.schema else self.stack.features()
        features = as_mapped(features) if self.budget.spilled else features
        features.schema, edges = schema, np.cumsum([0] + [chunk.n_rows for chunk in self.chunks]).tolist()
        data = Cached(features, y, weight, offset, totals, n_threads, edges=edges, mapped=self.budget.spilled)
        if self.hashes.size:
            data.hashes = self.hashes.array()
        return data

    def _rows(self, classes: Classes) -> Iterator[tuple[Target, Array, Array]]:
        for chunk in self.chunks:
            offset = chunk.offset()
            y = chunk.y().placed(classes.labels.searchsorted(chunk.labels), len(classes.labels))
            yield classes.apply(y, chunk.weight(), offset if len(offset) else None)

    def _encoded(self, schema: Schema, n_threads: int) -> Features:
        def stacked(own: Schema, split: bool) -> Features:
            return stack_features(
                (encode(table, own, n_threads, False, split) for table in self._tables()), self.budget
            )

        ranges, in_stack = term_ranges(schema), set(self.names)
        dense = [name for name, column in schema.items() if name in in_stack and is_plain({name: column})]
        rest = {name: column for name, column in schema.items() if name not in in_stack}
        by_name = all(isinstance(name, str) for name in schema) or not rest  # or else `encode` goes by position
        unchanged = dense and dense == self.names and not formula_terms(schema)
        if not (unchanged and by_name and all(chunk.rows for chunk in self.chunks)):
            return stacked(schema, True)
        numbers, width = cast(Dense, self.stack.features()), sum(map(len, ranges.values()))
        if width == len(dense):
            return numbers
        # Only the other columns are left to encode. Their terms are then renumbered in place.
        data, indices, indptr = stacked(rest, False).csr().parts
        terms = np.array([term for name in rest for term in ranges[name]], indices.dtype)
        for some in slices(len(indices), 0):
            indices[some] = terms.take(indices[some])
        columns = np.array([ranges[name].start for name in dense])
        return SideBySide(numbers, columns, Sparse(data, indices, indptr, width))

    def _tables(self) -> Iterator[Table]:
        for chunk in self.chunks:
            columns = chunk.columns()
            if chunk.rows:
                numbers = cast(Dense, self.stack.features()).X[chunk.rows].T
                columns |= {name: KeptColumn("number", own) for name, own in zip(self.names, numbers, strict=True)}
            yield KeptTable(chunk.names, chunk.n_rows, [columns[name] for name in chunk.names])


def _sum_is_finite(features: Any, n_threads: int) -> bool:
    """The kernel that scores rows is several times faster than NumPy's search."""
    score = features.scorer(np.ones((1, features.shape[1] + 1), order="F"), 1)
    return all(features.map_blocks(lambda blocks: all(score(rows) is not None for rows in blocks), n_threads))
