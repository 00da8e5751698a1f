"""The sums that a pass takes for a summary, and the loss of the null model."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from .. import solvers
from ..data import Array, Block, Dataset
from ..data.matrices.features import finish_grams, new_grams
from ..model import Shares
from ..solvers.curvature.hessian import Hessian, HessianAccumulator
from ..solvers.objective import Objective


class Sums(NamedTuple):
    hessian: Hessian
    meat: Array | None  # the summed outer products of the rows' gradients, over theta.ravel()
    n_rows: int  # that have weight
    total_weight: float  # without the trials
    weighted: bool
    has_offset: bool


def sample_weights(block: Block) -> Array:
    """Each row's weight apart from its trials. A row with none has no weight."""
    return block.weights() / np.maximum(block.y.trials, 1e-300) if isinstance(block.y, Shares) else block.weights()


class InferenceAccumulator:
    """The exact Hessian and, if `power` is not zero, the sandwich's meat with weights raised to that power."""

    def __init__(self, objective: Objective, theta: Array, power: int) -> None:
        self.curvature, self.scaling, self.power = HessianAccumulator(objective, 1, None), objective.scaling, power
        self.params = objective.to_params(theta)
        self.pairs = list(combinations_with_replacement(range(len(theta)), 2)) if power else []
        self.effort, self.min_rows = self.curvature.effort * (1 + bool(power)), self.curvature.min_rows
        self.scratch = self.curvature.scratch * (3 if power else 1)

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> tuple[Any, Array, Array]:
        grams = new_grams(2 * len(self.pairs), self.scaling)  # of the positive products, then of the negative
        counts = np.zeros(4)

        def visit(block: Block, row_curvature: Array) -> tuple[Block, Array]:
            n_rows = np.count_nonzero(block.weight) if len(block.weight) else len(block.y)
            total = sample_weights(block).sum() if len(block.weight) else n_rows
            weighted = (block.weights() != block.y.trials).any() if isinstance(block.y, Shares) else len(block.weight)
            counts[:] += np.array([n_rows, total, weighted, len(block.offset)])
            if self.power:
                self._add_meat(block, grams)
            return block, row_curvature

        return self.curvature.collect(visit(*pair) for pair in blocks), grams, counts

    def _add_meat(self, block: Block, grams: Array) -> None:
        errors = block.y.residuals(block.probabilities(self.params)).T
        if isinstance(block.y, Shares):  # a row is one observation, whose trials need not be independent
            errors = errors * block.y.trials
        weights = sample_weights(block) ** self.power if len(block.weight) else 1
        max_squares = np.zeros(len(self.scaling.inv_scale))
        for pair, (a, b) in enumerate(self.pairs):
            product = errors[a] * errors[b] * weights
            for gram, signed in zip(grams[pair :: len(self.pairs)], (product, -product), strict=True):
                if len(rows := np.flatnonzero(signed > 0)):
                    block.features.add_gram(rows, signed[rows], self.scaling, gram, max_squares)

    def finish(self, found: tuple[Any, Array, Array]) -> Sums:
        curvature, grams, (n_rows, total, n_weights, n_offsets) = found
        meat = None
        if self.power:
            positive, negative = np.split(finish_grams(grams, self.scaling), 2)
            blocks: Array = np.empty(self.params.shape * 2)
            for (a, b), gram in zip(self.pairs, positive - negative, strict=True):
                blocks[a, :, b] = blocks[b, :, a] = gram
            meat = blocks.reshape(self.params.size, -1)
        return Sums(self.curvature.finish(curvature), meat, int(n_rows), total, bool(n_weights), bool(n_offsets))


def null_loss(data: Dataset, fit_intercept: bool, has_offset: bool) -> float:
    """The least loss of a model with no terms but the intercept, if there is one, and the offset."""
    totals, total = data.class_totals, data.total_weight
    if not has_offset:
        return float(-totals @ np.log(totals / total) if fit_intercept else total * np.log(len(totals)))
    if not fit_intercept:
        return data.summed_loss(np.zeros((data.n_scores, data.features.shape[1] + 1)))
    # Dense storage needs a column, so it keeps one, whose coefficient is held at zero.
    zeros = np.zeros(min(1, data.features.shape[1]))
    settings = solvers.Settings(0.0, bounds=(zeros, zeros), tol=1e-12)
    return float(solvers.fit(data.take_columns(np.arange(len(zeros))), settings).history[-1][0])
