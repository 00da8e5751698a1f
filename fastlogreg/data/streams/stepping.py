"""Hand rows to the SGD kernels, in pieces short enough for Ctrl-C. Odd layouts are converted a piece at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import is_readable, row_major
from fastlogreg_kernels.loops.sgd_layout import STATS_TILE
from fastlogreg_kernels.machine import PIECE_WORK

from ..inputs import refuse_non_finite
from ..matrices.features import Array, Features


class Rows(NamedTuple):
    """Dense or canonical sparse features, with a target's values. `weight` and the flat `offset` may be empty."""

    features: Features
    y: Array
    weight: Array
    offset: Array
    n_threads: int = 1  # for gathering rows that the kernels cannot read where they lie
    trials_per_row: float = 1.0  # on average

    @property
    def has_offset(self) -> bool:
        return bool(len(self.offset))

    def pieces(self, effort: int = 1) -> Iterator[slice]:
        """Cut between tiles, so that no cut falls within a step."""
        n = len(self.y)
        length = STATS_TILE * (1 + PIECE_WORK * n // (STATS_TILE * effort * self.features.work))
        return (slice(start, min(start + length, n)) for start in range(0, n, length))

    def add_to(self, stats: Array) -> Array | None:
        """Add to the column statistics, or refuse the values. With only one piece, a refusal changes nothing.

        Returns the columns whose steps are out of date, perhaps with repeats, or None if there are several pieces.
        """
        if self.features.work <= PIECE_WORK:
            return self._add_piece(self.features, self.weight, stats)
        for part in self.pieces():
            self._add_piece(self.features.block(part), self.weight[part], stats)
        return None

    def _add_piece(self, piece: Features, weight: Array, stats: Array) -> Array:
        if piece.skips_zeros:
            csr = piece.csr()
            count = compiled.column_stats_csr(*csr.parts, weight, stats, stale := np.empty(csr.n_stored, np.int64))
        else:
            stale = np.empty((piece.shape[0] // STATS_TILE + 1) * piece.shape[1], np.int64)
            count = compiled.column_stats_dense(row_major(piece.array()), weight, stats, stale)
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
        features, y, weight, offset, n_threads, _ = self
        if features.skips_zeros:
            return compiled.averaging_steps_csr(*features.csr().parts, y.ravel(), weight, offset, order, *state)
        X = features.array()
        if X.strides[1] != X.itemsize or not is_readable(X):
            weight = weight[order] if len(weight) else weight
            offset = offset.reshape(len(y), -1)[order].ravel() if len(offset) else offset
            X, y, order = features.take(order, n_threads).array(), y[order], np.arange(len(order))
        return compiled.averaging_steps_dense(X, y.ravel(), weight, offset, order, *state)
