"""The Hessian as a matrix, from all rows or from those that matter most.

It is a sum of one Gram matrix for each pair of classes. Each is estimated from its own rows, drawn in proportion to
their leverage under the Hessian's diagonal. So a rare level, an outlier or a heavy row is always drawn, and counts
exactly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlogreg_kernels.checks import NO_VECTOR
from fastlogreg_kernels.machine import GRAM_ROWS, SINGLE_COLUMNS

from ...data import Array, Block
from ...data.matrices.features import finish_grams, new_grams
from ...data.sampling import thin
from ...model import Scaling
from ..costs import gram_work
from ..floats import SINGLE_RIDGE, TINY
from ..objective import Objective

UNIFORM_SHARE = 0.25  # of the rows drawn, which guards what the diagonal cannot see


class Hessian(NamedTuple):
    matrix: Array  # of the loss alone, over theta.ravel()
    diagonal: Array  # by column, summed over classes
    max_abs: Array  # the largest absolute value of each column among the rows that went in
    thinning: float  # rows in the data for each row that went in
    theta: Array | None = None  # where it was taken, if not at the point in hand


class Grams(NamedTuple):
    upper: Array  # one for each pair of classes
    max_squares: Array

    def combined(self, other: "Grams") -> "Grams":
        return Grams(np.add(self.upper, other.upper, out=self.upper), np.maximum(self.max_squares, other.max_squares))


class RowNorms:
    """Each row's squared length, with columns measured against a diagonal. Times curvature, it is leverage."""

    def __init__(self, objective: Objective, diagonal: Array | None) -> None:
        centre, inv_scale = objective.scaling
        self.diagonal = diagonal
        if diagonal is not None:
            inv_scale = inv_scale * np.maximum(diagonal, 1e-12 * diagonal.max() + TINY) ** -0.5
        self.scaling = Scaling(centre, inv_scale)
        self.known: dict[tuple[int, int], Array] | None = {} if objective.data.random_access else None

    def suits(self, diagonal: Array) -> bool:
        if self.diagonal is None:
            return False
        fall = np.log(self.diagonal + TINY) - np.log(diagonal + TINY)
        return fall.max() < fall.mean() + 2

    def of(self, block: Block) -> Array:
        if self.known is None:
            return block.features.squared_row_norms(self.scaling)
        rows = block.start, len(block.y)
        if rows not in self.known:
            self.known[rows] = block.features.squared_row_norms(self.scaling)
        return self.known[rows]


class HessianAccumulator:
    def __init__(self, objective: Objective, share: float, norms: RowNorms | None, rough: bool = False) -> None:
        """Draw this share of the rows for each pair: by leverage, or without `norms` by curvature alone.

        A `rough` Hessian may come from float32 products.
        """
        self.single = rough and objective.n_columns >= SINGLE_COLUMNS and not objective.data.features.skips_zeros
        self.scratch = ((objective.loss.n_pairs + 1) * objective.shape[1] + GRAM_ROWS) * objective.shape[1]
        self.scaling, self.loss, self.share, self.norms = objective.scaling, objective.loss, share, norms
        rows = self.loss.n_pairs * share * objective.n_rows
        self.effort = rows * gram_work(objective) / objective.data.features.work / 2
        self.min_rows = 32_768 if self.loss.n_pairs > 1 else 8 * objective.n_columns

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> Grams:
        grams, max_squares = new_grams(self.loss.n_pairs, self.scaling), np.zeros(len(self.scaling.inv_scale))
        for block, row_curvature in blocks:
            n = len(block.y)
            for pair, curvature in enumerate(map(block.weighted, self.loss.pair_weights(row_curvature))):
                if self.share == 1:
                    rows = np.arange(n)
                else:
                    norms = self.norms.of(block) if self.norms else NO_VECTOR
                    rows, curvature = thin(curvature, norms, self.share * n, UNIFORM_SHARE, block.start + pair)
                add = block.features.add_single_gram if self.single else block.features.add_gram
                add(rows, curvature, self.scaling, grams[pair], max_squares)
        return Grams(grams, max_squares)

    def finish(self, found: Grams) -> Hessian:
        grams, max_squares = found
        max_squares[-1] = self.scaling.inv_scale[-1]
        matrix, diagonal = self.loss.hessian_from_pairs(finish_grams(grams, self.scaling))
        if self.single:
            matrix.reshape(-1)[:: len(matrix) + 1] *= 1 + SINGLE_RIDGE
        return Hessian(matrix, diagonal, np.sqrt(max_squares), 1 / self.share)
