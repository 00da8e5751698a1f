"""The first pass over partitions: their rows, classes and columns, a bounded sample, and a checksum."""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.checks import NO_VECTOR, copy_rows

from ...model import Scaling, Shares, Target
from ..dataset import moments_of
from ..groups import chunk_groups
from ..inputs import Observed, as_array, as_features, as_observed, as_table, as_weights, refuse_non_finite
from ..matrices.features import Array, Features, Moments
from ..matrices.formats import as_csr
from ..tables.schema import Schema, learn_part, merge
from ..tables.table import Table, is_table, take_rows, to_numpy
from .reading import Chunk

SAMPLE_VALUES = 4_000_000
CHANGED = "The data changed between passes. Every pass must give the same rows, though they may come in another order."


class Checksum(NamedTuple):
    """Sums over rows, which do not depend on how the rows are cut up or ordered."""

    n_rows: int
    rows: Array  # of the weighted labels and of the offsets; beneath them, their sizes, which say what is only rounding
    columns: Array  # likewise of each column, or NaN while a table's terms are not known

    def combined(self, other: "Checksum") -> "Checksum":
        return Checksum(self.n_rows + other.n_rows, self.rows + other.rows, self.columns + other.columns)

    def verify(self, other: "Checksum | None") -> "Checksum":
        if other is None:
            raise ValueError(f"{CHANGED} This one gave none, as an iterator does once it is used up.")
        pairs = (self.rows, other.rows), (self.columns, other.columns)
        if self.n_rows != other.n_rows or any((np.abs(a[0] - b[0]) > 1e-11 * a[1]).any() for a, b in pairs):
            raise ValueError(CHANGED)
        return other


def checksum(features: Features | None, observed: Observed, offset: Array) -> Checksum:
    """Also refuses features that are not finite."""
    labels, y, weight, _ = observed
    names = [repr(float(label) if isinstance(label, int | float) else label) for label in labels.tolist()]
    marks = y.weighted(np.array([2 + zlib.crc32(name.encode()) / 2**31 for name in names]), NO_VECTOR)[1]
    if len(weight):
        marks *= (1 + weight) / 2
    rows = np.array([[marks.sum(), 0.0]] * 2)
    if len(offset):
        offset = offset.reshape(len(y), -1)[:, 0]
        rows[:, 1] = marks @ offset, marks @ np.abs(offset)
    return Checksum(len(y), rows, np.full((2, 1), np.nan) if features is None else _column_sums(features, marks))


def _column_sums(features: Features, marks: Array) -> Array:
    size = features.shape[1] + 1
    raw = Scaling(np.zeros(size), np.ones(size))

    def add_up(blocks: Iterator[slice]) -> Moments:
        return moments_of(((features.block(rows), marks[rows]) for rows in blocks), raw)

    total, sums, squares, _ = features.map_blocks(add_up, 1)[0]
    if not np.isfinite(sums).all():
        refuse_non_finite(features)
    return np.array([sums, np.sqrt(total) * np.sqrt(squares)])


class Piece(NamedTuple):
    """The rows of one partition whose key is under `rate`, in the form that the user gave."""

    rows: Chunk
    keys: Array
    favours: Array  # how many times likelier than the rate each row was to be drawn
    rate: float
    row_size: float

    def thinned(self, rate: float) -> "Piece":
        if rate >= self.rate:
            return self
        kept = np.flatnonzero(self.keys < rate)
        return Piece(
            Chunk(*(_take(part, kept) for part in self.rows)), self.keys[kept], self.favours[kept], rate, self.row_size
        )

    def weighted(self) -> Chunk:
        return self.rows._replace(sample_weight=self.rows.sample_weight / np.minimum(self.rate * self.favours, 1))


class Census(NamedTuple):
    labels: Array
    totals: Array  # the weight of each label
    width: int
    schema: Schema | None
    has_offset: bool
    has_trials: bool
    checksum: Checksum
    pieces: list[Piece]

    def combined(self, other: "Census") -> "Census":
        if (self.schema is None) != (other.schema is None):
            raise ValueError("Either every chunk must be a table, or none.")
        if self.has_trials != other.has_trials:
            raise ValueError("Either every chunk must have trials, or none.")
        if self.width != other.width and self.schema is None:
            raise ValueError(f"Every chunk must have the same columns, but one has {self.width} and one {other.width}.")
        if (self.labels.dtype.kind in "biuf") != (other.labels.dtype.kind in "biuf"):
            raise ValueError("y mixes labels of different types: numbers in one chunk and text in another.")
        labels, numbers = np.unique(np.concatenate([self.labels, other.labels]), return_inverse=True)
        totals = np.bincount(numbers, np.concatenate([self.totals, other.totals]))
        schema = self.schema and other.schema and merge(self.schema, other.schema)
        checksum, has_offset = self.checksum.combined(other.checksum), self.has_offset or other.has_offset
        return Census(
            labels, totals, self.width, schema, has_offset, self.has_trials, checksum, self.pieces + other.pieces
        )

    def bounded(self) -> "Census":
        """With every piece at one rate, low enough for the sample to keep within its size."""
        rate = min((piece.rate for piece in self.pieces), default=1.0)
        size = sum(len(piece.keys) * piece.row_size * rate / piece.rate for piece in self.pieces)
        rate *= 0.7 * SAMPLE_VALUES / size if size > SAMPLE_VALUES else 1
        thinned = [part for piece in self.pieces if len((part := piece.thinned(rate)).keys)]
        return self._replace(pieces=thinned or self.pieces[:1])


class Checked(NamedTuple):
    """A chunk as the library reads it."""

    X: Table | Features
    observed: Observed
    offset: Array


def check_chunk(chunk: Chunk, missing: str) -> Checked:
    X = as_table(chunk.X, missing) or as_features(chunk.X)
    observed = as_observed(chunk.y, chunk.sample_weight, chunk.trials, n := X.shape[0])
    offset = NO_VECTOR if chunk.offset is None else np.asarray(to_numpy(chunk.offset), np.float64)
    offset = np.full(n, offset) if not offset.ndim else offset
    if chunk.offset is not None and len(offset) != n:
        raise ValueError(f"offset must have a row for each of the chunk's {n}, not shape {offset.shape}.")
    return Checked(X, observed, offset)


def count_chunk(chunk: Checked, missing: str) -> Census:
    """Without a sample, and with only the number of rows for a checksum."""
    X, (labels, y, weight, totals), offset = chunk
    schema = learn_part(X, missing, weight) if isinstance(X, Table) else None
    sums = Checksum(len(y), NO_VECTOR, NO_VECTOR)
    return Census(labels, totals, X.shape[1], schema, bool(len(offset)), isinstance(y, Shares), sums, [])


def take_census(chunk: Chunk, sample_values: int, missing: str) -> Census:
    _, (labels, y, weight, _), offset = found = check_chunk(chunk, missing)
    census, features = count_chunk(found, missing), None if isinstance(found.X, Table) else found.X
    sums, numbers = checksum(features, found.observed, offset), y.likeliest()
    # The seed differs between partitions, so that they do not all give the same row numbers.
    keys, favours = draw_keys(numbers, weight, zlib.crc32(sums.rows.tobytes() + sums.columns.tobytes()))
    row_size = 4 + (features.row_size if features else census.width)
    rate = min(1.0, max(sample_values / row_size, 16) / (np.count_nonzero(keys < 1) or 1))
    kept = np.flatnonzero(keys < rate)
    X = chunk.X if is_table(chunk.X) else as_csr(chunk.X) if sp.issparse(chunk.X) else as_array(chunk.X)
    own_weight = as_weights(chunk.sample_weight, len(y)) if isinstance(y, Shares) else weight
    own_weight = own_weight[kept] if len(own_weight) else np.ones(len(kept))
    given, trials = _as_given(chunk, labels, y[kept], kept)
    groups = None if chunk.groups is None else chunk_groups(chunk.groups, len(y))[kept]
    rows = Chunk(_take(X, kept), given, own_weight, offset[kept] if len(offset) else None, trials, groups)
    pieces = [Piece(rows, keys[kept], favours[numbers[kept]], rate, row_size)] if len(kept) else []
    return census._replace(checksum=sums, pieces=pieces)


def _as_given(chunk: Chunk, labels: Array, y: Target, rows: Array) -> tuple[Any, Array | None]:
    """The y and the trials from which these rows' target can be read again."""
    if not isinstance(y, Shares):
        return labels[y.likeliest()], None
    return take_rows(chunk.y, rows) if is_table(chunk.y) else y.counts(), y.trials


def draw_keys(numbers: Array, weight: Array, seed: int) -> tuple[Array, Array]:
    """A sample takes the rows whose key is under its rate. Also returns how far that favours each class."""
    keys, counts = np.random.default_rng(seed).random(len(numbers)), np.bincount(numbers)
    favours = np.maximum(0.1 * len(numbers) / np.count_nonzero(counts) / np.maximum(counts, 1), 1)  # for rare classes
    if favours.max() > 1:
        keys /= favours[numbers]
    if len(weight):
        keys[weight == 0] = 1
    return keys, favours


def _take(values: Any, rows: Array) -> Any:
    if values is None:
        return None
    if is_table(values):
        return take_rows(values, rows)
    return copy_rows(values, rows) if type(values) is np.ndarray else values[rows]
