"""Hand rows to the SGD kernels, in pieces short enough for Ctrl-C. Odd layouts are converted a piece at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import is_readable, row_major

from ..dense import Dense
from ..features import Array, Features
from ..inputs import refuse_non_finite
from ..sparse import Sparse

PIECE_WORK = 500_000


class Rows(NamedTuple):
    """Dense or canonical sparse features, with class numbers. `weight` and the flat `offset` may be empty."""

    features: Features
    y: Array
    weight: Array
    offset: Array

    def pieces(self, effort: int = 1) -> Iterator[slice]:
        """Cut at multiples of 64 rows, so that no cut falls within a step."""
        n = len(self.y)
        length = 64 * (1 + PIECE_WORK * n // (64 * effort * self.features.work))
        return (slice(start, min(start + length, n)) for start in range(0, n, length))

    def add_to(self, tally: Array) -> None:
        """Tally the columns, or refuse the values. If there is only one piece, a refusal changes nothing."""
        if self.features.work <= PIECE_WORK:
            accepted = _tally(self.features, self.weight, tally)
        else:
            accepted = all(_tally(self.features.block(part), self.weight[part], tally) for part in self.pieces())
        if not accepted:
            if self.features.first_non_finite():
                refuse_non_finite(self.features)
            raise ValueError("X holds values of about 1e100 or more, which are too large for SGD. Rescale them.")

    def step_through(self, order: Array, n_scores: int, *state: Any) -> float:
        """Step through the rows in `order`, and return their summed loss. `state` is as the kernels take it."""
        if self.features.work * n_scores <= PIECE_WORK:
            return self._steps(order, state)
        return sum(self._steps(order[part], state) for part in self.pieces(n_scores))

    def _steps(self, order: Array, state: tuple[Any, ...]) -> float:
        features, y, weight, offset = self
        if isinstance(features, Sparse):
            return compiled.averaging_steps_csr(*features.parts, y, weight, offset, order, *state)
        assert isinstance(features, Dense)
        X = features.X
        if X.strides[1] != X.itemsize or not is_readable(X):
            weight = weight[order] if len(weight) else weight
            offset = offset.reshape(len(y), -1)[order].ravel() if len(offset) else offset
            X, y, order = row_major(X, order), y[order], np.arange(len(order))
        return compiled.averaging_steps_dense(X, y, weight, offset, order, *state)

    def columns(self, always: Array) -> Array:
        """The columns in which these rows may have values, and `always`, perhaps with repeats."""
        features = self.features
        if isinstance(features, Sparse) and features.n_stored < features.shape[1]:
            return np.concatenate((features.parts[1][features.stored], always))
        return np.arange(features.shape[1])


def _tally(features: Features, weight: Array, tally: Array) -> bool:
    if isinstance(features, Sparse):
        return compiled.tally_csr(*features.parts, weight, tally)
    assert isinstance(features, Dense)
    return compiled.tally_dense(row_major(features.X), weight, tally)
