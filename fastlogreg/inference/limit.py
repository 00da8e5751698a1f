"""The limit of a fit along directions that separate the classes.

In it, a row keeps only the classes whose scores rise fastest, and the others have a probability of zero. The loss has
its infimum there, and the terms that the remaining pairs determine have an ordinary optimum (Geyer, 2009). Directions
are laid out as [direction, score, term], and are so long that a difference of 1 between scores is more than rounding.
"""

from collections.abc import Iterator

import numpy as np

from ..data import Array, Block, Dataset, Features
from ..data.dataset import most_rows
from ..model import Loss
from ..solvers.objective import Objective
from ..solvers.separation import MARGIN_NOISE

FAR = 1e30  # an offset that no score makes up for


def lengthened(objective: Objective, direction: Array) -> Array:
    """A direction over theta, as long as is needed and in the data's units."""
    least = 100 * (MARGIN_NOISE * np.abs(direction).max() + 8 * objective.score_rounding(direction))
    return objective.to_params(direction / least)


def scores_of(features: Features, params: Array) -> Array:
    """By row, and then as `params` is laid out but for its last axis."""
    lines = np.asfortranarray(params.reshape(-1, params.shape[-1]))
    z = np.empty((features.shape[0], len(lines)))
    if len(lines):
        features.scores(lines, z)
    return z.reshape(len(z), *params.shape[:-1])


def ruled_out(loss: Loss, moves: Array) -> Array:
    """Whether each row loses each class, given moves[row, direction, score]. Earlier directions are the faster."""
    out = np.zeros((len(moves), loss.n_classes), bool)
    for move in moves.transpose(1, 0, 2):
        z = np.where(out, -np.inf, loss.class_scores(move))
        out |= z < z.max(axis=1, keepdims=True) - 1
    return out


def offsets_for(loss: Loss, out: Array) -> Array:
    """Those that rule these classes out, by row and score."""
    offsets = -FAR * out
    return offsets if loss.shift_invariant else offsets[:, 1:] - offsets[:, :1]


def in_limit(block: Block, directions: Array) -> Block:
    """A row that keeps only one class says nothing more, so it loses its weight."""
    if not len(directions):
        return block
    out = ruled_out(block.loss, scores_of(block.features, directions))
    offset = offsets_for(block.loss, out)
    offset = offset if block.loss.shift_invariant else offset[:, 0]
    wrong = (out & (block.y.shares(block.loss.n_classes) > 0)).any(axis=1)  # these stay, to make the loss huge
    weight = block.weights() * (wrong | ((~out).sum(axis=1) > 1))
    return block._replace(weight=weight, offset=offset + block.offset if len(block.offset) else offset)


def summed_loss(data: Dataset, params: Array, directions: Array) -> float:
    params = np.asfortranarray(params)

    def add_up(blocks: Iterator[Block]) -> float:
        unused = np.zeros(params.shape, order="F")
        return sum(in_limit(block, directions).add_loss_grad(params, unused) for block in blocks)

    return data.sum(add_up, len(params), 1, most_rows(len(params)))
