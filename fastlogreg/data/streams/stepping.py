"""Hand rows to the SGD kernels, in pieces short enough for Ctrl-C. Odd layouts are converted a piece at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import is_readable, row_major
from fastlogreg_kernels.machine import PIECE_WORK

from ..inputs import refuse_non_finite
from ..matrices.dense import Dense
from ..matrices.features import Array, Features
from ..matrices.sparse import Sparse


class Rows(NamedTuple):
    """Dense or canonical sparse features, with class numbers. `weight` and the flat `offset` may be empty."""

    features: Features
    y: Array
    weight: Array
    offset: Array
    n_threads: int = 1  # for gathering rows that the kernels cannot read where they lie

    @property
    def has_offset(self) -> bool:
        return bool(len(self.offset))

    def pieces(self, effort: int = 1) -> Iterator[slice]:
        """Cut at multiples of 64 rows, so that no cut falls within a step."""
        n = len(self.y)
        length = 64 * (1 + PIECE_WORK * n // (64 * effort * self.features.work))
        return (slice(start, min(start + length, n)) for start in range(0, n, length))

    def add_to(self, tally: Array) -> Array | None:
        """Tally the columns, or refuse the values. If there is only one piece, a refusal changes nothing.

        Returns the columns whose steps are out of date, perhaps with repeats, or None if there are several pieces.
        """
        if self.features.work <= PIECE_WORK:
            return self._tally(self.features, self.weight, tally)
        for part in self.pieces():
            self._tally(self.features.block(part), self.weight[part], tally)
        return None

    def _tally(self, piece: Features, weight: Array, tally: Array) -> Array:
        if isinstance(piece, Sparse):
            count = compiled.tally_csr(*piece.parts, weight, tally, stale := np.empty(piece.n_stored, np.int64))
        else:
            assert isinstance(piece, Dense)
            stale = np.empty((piece.shape[0] // 64 + 1) * piece.shape[1], np.int64)
            count = compiled.tally_dense(row_major(piece.X), weight, tally, stale)
        if count < 0:
            if self.features.first_non_finite():
                refuse_non_finite(self.features)
            raise ValueError("X holds values of about 1e100 or more, which are too large for SGD. Rescale them.")
        return stale[:count]

    def step_through(self, order: Array, n_scores: int, *state: Any) -> float:
        """Step through the rows in `order`, and return their summed loss. `state` is as the kernels take it."""
        if self.features.work * n_scores <= PIECE_WORK:
            return self._steps(order, state)
        return sum(self._steps(order[part], state) for part in self.pieces(n_scores))

    def _steps(self, order: Array, state: tuple[Any, ...]) -> float:
        features, y, weight, offset, n_threads = self
        if isinstance(features, Sparse):
            return compiled.averaging_steps_csr(*features.parts, y, weight, offset, order, *state)
        assert isinstance(features, Dense)
        X = features.X
        if X.strides[1] != X.itemsize or not is_readable(X):
            weight = weight[order] if len(weight) else weight
            offset = offset.reshape(len(y), -1)[order].ravel() if len(offset) else offset
            X, y, order = features.take(order, n_threads).X, y[order], np.arange(len(order))
        return compiled.averaging_steps_dense(X, y, weight, offset, order, *state)
