"""The passes over the data. All but the clusters' keep nothing of a row once its block is done."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from ..data import Array, Block, Dataset, Dense
from ..data.matrices.features import finish_grams, new_grams
from ..solvers.curvature.hessian import Hessian, HessianAccumulator
from ..solvers.objective import Objective

CLUSTER_VALUES = 1_000_000  # gradients of single rows that are held at once


class Sums(NamedTuple):
    hessian: Hessian
    meat: Array | None  # the summed outer products of the rows' gradients, over theta.ravel()
    n_rows: int  # that have weight
    weighted: bool
    mean_offset: Array | None


def _residuals(block: Block, params: Array) -> Array:
    """By score and row."""
    return block.y.residuals(block.probabilities(params)).T


class InferenceAccumulator:
    """The exact Hessian and, if `power` is not zero, the sandwich's meat with weights raised to that power."""

    def __init__(self, objective: Objective, theta: Array, power: int) -> None:
        self.curvature, self.scaling, self.power = HessianAccumulator(objective, 1, None), objective.scaling, power
        self.params = objective.to_params(theta)
        self.pairs = list(combinations_with_replacement(range(len(theta)), 2)) if power else []
        self.effort, self.min_rows = self.curvature.effort * (1 + bool(power)), self.curvature.min_rows

    def collect(self, blocks: Iterator[tuple[Block, Array]]) -> tuple[Any, Array, Array, Array]:
        grams = new_grams(2 * len(self.pairs), self.scaling)  # of the positive products, then of the negative
        counts, offsets = np.zeros(3, np.int64), np.zeros(len(self.params))

        def visit(block: Block, row_curvature: Array) -> tuple[Block, Array]:
            n_rows = np.count_nonzero(block.weight) if len(block.weight) else len(block.y)
            counts[:] += np.array([n_rows, len(block.weight), len(block.offset)])
            if len(block.offset):
                offsets[:] += block.offset.sum(axis=0)
            if self.power:
                self._add_meat(block, grams)
            return block, row_curvature

        return self.curvature.collect(visit(*pair) for pair in blocks), grams, counts, offsets

    def _add_meat(self, block: Block, grams: Array) -> None:
        errors, max_squares = _residuals(block, self.params), np.zeros(len(self.scaling.inv_scale))
        for pair, (a, b) in enumerate(self.pairs):
            product = errors[a] * errors[b] * (block.weight**self.power if len(block.weight) else 1)
            for gram, signed in zip(grams[pair :: len(self.pairs)], (product, -product), strict=True):
                if len(rows := np.flatnonzero(signed > 0)):
                    block.features.add_gram(rows, signed[rows], self.scaling, gram, max_squares)

    def finish(self, found: tuple[Any, Array, Array, Array]) -> Sums:
        curvature, grams, (n_rows, n_weights, n_offsets), offsets = found
        meat = None
        if self.power:
            positive, negative = np.split(finish_grams(grams, self.scaling), 2)
            blocks: Array = np.empty(self.params.shape * 2)
            for (a, b), gram in zip(self.pairs, positive - negative, strict=True):
                blocks[a, :, b] = blocks[b, :, a] = gram
            meat = blocks.reshape(self.params.size, -1)
        mean_offset = offsets / n_offsets if n_offsets else None
        return Sums(self.curvature.finish(curvature), meat, int(n_rows), bool(n_weights), mean_offset)


def cluster_meat(objective: Objective, theta: Array, groups: Array) -> tuple[Array, int]:
    """The summed outer products of the clusters' gradients, and the number of clusters that have weight.

    Rows are read cluster by cluster, so that only the unfinished cluster's sum is kept.
    """
    data, size = objective.data.resident, objective.shape[1]
    order = np.argsort(groups, kind="stable")
    order = order[data.weight[order] > 0] if len(data.weight) else order
    # Scores under the unit vectors are the rows after scaling, whatever the storage.
    params, axes = (objective.to_params(part) for part in (theta, np.eye(size)))
    meat, unfinished, last, n_groups = np.zeros((theta.size, theta.size)), np.zeros(theta.size), -1, 0
    for rows in np.array_split(order, 1 + len(order) * theta.size // CLUSTER_VALUES):
        weight, offset = (part[rows] if len(part) else part for part in (data.weight, data.offset))
        block = Block(data.features.take(rows).block(slice(0, len(rows))), data.loss, data.y[rows], weight, offset, 0)
        scaled_rows = np.empty((len(rows), size))
        block.features.scores(axes, scaled_rows)
        gradients = (block.weighted(_residuals(block, params)).T[:, :, None] * scaled_rows[:, None]).reshape(
            len(rows), -1
        )
        ends = np.flatnonzero(np.diff(groups[rows], prepend=last))
        sums = np.add.reduceat(np.vstack((unfinished, gradients)), np.append(0, ends + 1))
        meat += sums[:-1].T @ sums[:-1]
        unfinished, last, n_groups = sums[-1], groups[rows[-1]], n_groups + len(ends)
    return meat + np.outer(unfinished, unfinished), n_groups


def null_loss(data: Dataset, fit_intercept: bool, mean_offset: Array | None) -> float:
    """The least loss of a model with no terms but the intercept, if there is one, and the offset."""
    totals, total = data.class_totals, data.total_weight
    if mean_offset is None:
        return float(-totals @ np.log(totals / total) if fit_intercept else total * np.log(len(totals)))

    def mean_loss(intercepts: Array) -> tuple[float, Array]:
        sums = data.sum(partial(_loss_of_intercepts, intercepts)) / total
        return sums[0], sums[1:]

    if not fit_intercept:
        return total * mean_loss(np.zeros(data.n_scores))[0]
    start = np.log(totals / totals[0])[-data.n_scores :] - mean_offset
    spread = np.sqrt(totals * (total - totals))[-data.n_scores :] / total  # the root of the curvature, but for offsets
    options = {"gtol": 1e-5 / np.sqrt(max(total, 1e4)) * spread.min(), "hess_inv0": np.diag(spread**-2)}
    return total * minimize(mean_loss, start, jac=True, method="BFGS", options=options).fun


def _loss_of_intercepts(intercepts: Array, blocks: Iterator[Block]) -> Array:
    """The loss, followed by its gradient."""
    params = np.asfortranarray(np.column_stack((np.zeros(len(intercepts)), intercepts)))
    loss, grad = 0.0, np.zeros(params.shape, order="F")
    for block in blocks:
        loss += block._replace(features=Dense(np.zeros((len(block.y), 1)))).add_loss_grad(params, grad)
    return np.append(loss, grad[:, 1])
