"""The limit of a fit along directions that separate the classes.

In it, a row keeps only the classes whose scores rise fastest, and the others have a probability of zero. The loss has
its infimum there, and the terms that the remaining pairs determine have an ordinary optimum (Geyer, 2009). Directions
are laid out as [direction, score, term], and are so long that a difference of 1 between scores is more than rounding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import linprog

from ..data import Array, Block, Dataset, Features
from ..data.dataset import most_rows
from ..model import Loss
from ..solvers.objective import Objective
from ..solvers.separation import MARGIN_NOISE
from . import rank

FAR = 1e30  # an offset that no score makes up for
FADED = 1e-3  # near the infimum, a class that can still be ruled out is far less probable than this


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


def further_directions(objective: Objective, theta: Array, directions: Array, unknowns: Array) -> list[Array]:
    """Those that rule out all else that can be. A fit stops at the first direction that it proves, which may not.

    They must leave alone the classes that have not faded at `theta`. Linear programs choose among the few that do.
    """
    params, mask = objective.to_params(theta), np.ones(theta.shape, bool)
    scaling, loss = objective.scaling, objective.loss

    def contested(block: Block) -> Array:
        return (in_limit(block, directions).probabilities(params) >= FADED) | (block.y.shares(loss.n_classes) > 0)

    def hessian(blocks: Iterator[Block]) -> Any:
        pairs = ((block, contested(block)) for block in blocks)
        shares = ((block, own / own.sum(axis=1, keepdims=True)) for block, own in pairs)
        return sum(loss.exact_hessian(block.features, own, block.weights(), scaling, mask)[0] for block, own in shares)

    matrix = objective.data.sum(hessian, 4 * len(theta), 256, most_rows(4 * len(theta)))
    if not len(held := rank.dependent(matrix, rank.intercept_first(unknowns, theta.shape[1]))):
        return []
    basis = rank.null_vectors(matrix, held, np.setdiff1d(unknowns, held))
    basis = (basis / np.abs(basis).max(axis=1, keepdims=True)).reshape(-1, *theta.shape)
    lines = np.array([objective.to_params(move) for move in basis])

    def margins_of(blocks: Iterator[Block]) -> list[Array]:
        return [_margins(block, lines, ~contested(block), directions) for block in blocks]

    width, found = len(lines) * loss.n_classes, []
    margins = np.unique(np.vstack(objective.data.sum(margins_of, width, 1, most_rows(width))), axis=0)
    while len(margins):
        weights = linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).x
        if weights is None or not (gained := margins @ weights > 1e-6).any():
            break
        found.append(lengthened(objective, np.tensordot(weights, basis, 1)))
        margins = margins[~gained]
    return found


def _margins(block: Block, lines: Array, faded: Array, directions: Array) -> Array:
    """How far each line raises a row's own class over a faded one that is not ruled out, for the pairs that move."""
    loss, moves = block.loss, scores_of(block.features, lines)
    z = loss.class_scores(moves.reshape(-1, loss.n_scores)).reshape(len(moves), len(lines), -1)
    out = ruled_out(loss, scores_of(block.features, directions))
    rows, rivals = np.nonzero(faded & ~out & (block.weights() > 0)[:, None])
    margins = z[rows, :, block.y.shares(loss.n_classes).argmax(axis=1)[rows]] - z[rows, :, rivals]
    margins *= np.abs(margins) > 100 * MARGIN_NOISE
    margins = margins[margins.any(axis=1)]
    return margins / np.abs(margins).max(axis=1, keepdims=True)
