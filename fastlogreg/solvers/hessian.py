"""The Hessian as a matrix, from all rows or from those that matter most.

A softmax Hessian is a sum over pairs of classes k < l of (e_k - e_l)(e_k - e_l)' (x) X' diag(p_k p_l) X, and
the binary one is the case of a single pair. Each pair's Gram matrix is estimated from its own rows, drawn in
proportion to their leverage under the Hessian's diagonal. So a rare level, an outlier or a heavy row is always
drawn, and counts exactly.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..data import Array, Block, Frame
from ..data.dataset import thin
from .objective import Objective

UNIFORM_SHARE = 0.25  # of the quota, which guards what the diagonal cannot see


class Hessian(NamedTuple):
    matrix: Array  # of the loss alone, over theta.ravel()
    diagonal: Array  # by column, summed over classes
    span: Array  # the largest absolute value of each column among the rows that went in
    thinning: float  # rows in the data for each row that went in


def gram_effort(objective: Objective) -> float:
    """The cost of one pair's Gram matrix over all rows, in binary passes."""
    features = objective.data.features
    per_row = 60 + features.row_size * (3 + features.row_size * features.product_cost)
    return per_row * objective.n_rows / features.work


class HessianSurvey:
    def __init__(self, objective: Objective, quota: float, diagonal: Array | None) -> None:
        """Draw about `quota` rows for each pair, judging leverage by an earlier `diagonal`."""
        self.frame, self.n_scores = objective.frame, objective.shape[0]
        self.pairs = list(combinations(range(self.n_scores), 2))
        self.share = 1.0 if 2 * quota > objective.n_rows else quota / objective.n_rows
        self.effort = max(1, len(self.pairs)) * self.share * gram_effort(objective)
        self.min_rows = int(min(1000 / self.share, objective.n_rows)) if self.pairs or objective.n_columns > 100 else 1
        if self.share < 1 and diagonal is not None:
            scale = np.maximum(diagonal + objective.penalty.l2, 1e-12 * diagonal.max() + 1e-300) ** -0.5
            self.leverage_frame = Frame(self.frame.centre, self.frame.unit * scale)
        else:
            self.leverage_frame = self.frame

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> tuple[Array, Array]:
        size = len(self.frame.unit)
        halves, span = np.zeros((max(1, len(self.pairs)), size, size)), np.zeros(size)
        for block, bends in blocks:
            n = len(block.y)
            reach = block.features.reach(self.leverage_frame) if self.share < 1 else None
            weighted = block.weighted(bends)
            curvatures = (weighted[a] * bends[b] for a, b in self.pairs) if self.pairs else weighted
            for pair, curvature in enumerate(curvatures):
                if reach is None:
                    block.features.add_gram(np.arange(n), curvature, self.frame, halves[pair], span)
                    continue
                leverage = curvature * reach
                rate = (1 - UNIFORM_SHARE) * self.share * n / (leverage.sum() + 1e-300)
                rows, shares = thin(leverage, rate, UNIFORM_SHARE * self.share, block.start + pair)
                block.features.add_gram(rows, shares * curvature[rows], self.frame, halves[pair], span)
        return halves, span

    def merge(self, parts: list[tuple[Array, Array]]) -> Hessian:
        halves, span = parts[0]
        for other_halves, other_span in parts[1:]:
            halves += other_halves
            np.maximum(span, other_span, out=span)
        span[-1] = self.frame.unit[-1]
        size = len(span)
        if self.pairs:
            blocks = np.zeros((self.n_scores, size, self.n_scores, size))
            for (a, b), half in zip(self.pairs, halves, strict=True):
                gram = half + half.T
                blocks[a, :, b] = blocks[b, :, a] = -gram
                blocks[a, :, a] += gram
                blocks[b, :, b] += gram
            matrix = blocks.reshape(self.n_scores * size, -1)
            diagonal = matrix.diagonal().reshape(-1, size).sum(axis=0)
        else:
            matrix = halves[0] + halves[0].T
            diagonal = matrix.diagonal().copy()
        return Hessian(matrix, diagonal, np.sqrt(span), 1 / self.share)
