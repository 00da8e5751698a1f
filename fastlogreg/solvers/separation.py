"""Look for a direction along which the loss falls without end, so that no optimum exists.

Such a direction moves only unpenalised coefficients. It raises some rows' own class over a rival class, and lowers it
in none. The search takes the (row, rival) pairs that the fit has nearly settled, and projects the coefficients onto
the directions that leave all other pairs alone. One pass then checks every margin, so what it returns is proved.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data import Array, Block, Features, Frame
from ..data.dataset import most_rows, probabilities, residuals_of, transposed_product
from .curvature.system import Model, NewtonSystem, tilted
from .objective import Objective

SETTLED = (0.1, 1e-5)  # a rival's probabilities under which a pair may be separated, tried in turn
MARGIN_NOISE = 1e-9  # of the size of the terms that add up to a row's margin
ROUNDS = 6  # of returning the pairs that a direction harms to those that it must leave alone


class Separation(NamedTuple):
    direction: Array  # laid out like `params`, in the data's units. It is zero outside the columns at fault.
    sizes: Array  # of each column's part in it
    n_pairs: int  # of a row and a rival class, that it drives apart
    untouched: Array  # each column's sum over the other rows, and then their number

    def widened(self, columns: Array, width: int) -> "Separation":
        """From these columns to all."""
        direction, sizes, untouched = np.zeros((len(self.direction), width + 1)), np.zeros(width), np.zeros(width + 1)
        kept = np.append(columns, -1)
        direction[:, kept], sizes[columns], untouched[kept] = self.direction, self.sizes, self.untouched
        return Separation(direction, sizes, self.n_pairs, untouched)


def find_separation(objective: Objective, theta: Array, at_rest: bool) -> Separation | None:
    """A fit that is `at_rest` has already driven any separated pair far apart."""
    penalty = objective.penalty
    free = penalty.free & (objective.frame.unit > 0)
    movable = free & (
        (theta > penalty.lower) & (penalty.upper == np.inf) | (theta < penalty.upper) & (penalty.lower == -np.inf)
    )
    if not movable[:, :-1].any():
        return None
    for level in np.compress(_is_reached(objective, objective.to_params(theta)), SETTLED)[int(at_rest) :]:
        unknowns = movable.copy()
        harmful: list[Model] = []
        for _ in range(ROUNDS):
            model = _open_pairs(objective.to_params(theta), level, harmful)
            direction = _project(objective, model, unknowns, theta)
            if not direction.any():
                break
            blocked = np.where(direction > 0, penalty.upper < np.inf, (direction < 0) & (penalty.lower > -np.inf))
            if blocked.any():
                unknowns &= ~blocked
                continue
            params, sizes = objective.to_params(direction), np.abs(direction).max(axis=0)
            margins = partial(_margins, params, Frame(objective.frame.centre, objective.frame.unit * sizes))
            gained, harmed, untouched = _count_margins(objective, margins)
            if gained and not harmed:
                return Separation(params, sizes[:-1], int(gained), untouched)
            if not harmed:
                break
            harmful = [*harmful, margins]
    return None


def _is_reached(objective: Objective, params: Array) -> Array:
    """Whether any probability lies under each of the levels."""

    def collect(blocks: Iterator[Block]) -> Array:
        smallest = (probabilities(block.scores(params)).min() for block in blocks)
        return np.sum([least < np.array(SETTLED) for least in smallest], axis=0)

    return objective.data.sum(collect, len(params), 1, most_rows(len(params))) > 0


def _margins(params: Array, terms: Frame, block: Block) -> Array:
    """By row and class: how far a direction raises the row's own class over that one, in units of its rounding."""
    z = block.moves(params) if len(params) > 1 else block.moves(params) * [0, 1]
    margins = np.take_along_axis(z, block.y.astype(np.intp)[:, None], 1) - z
    margins /= MARGIN_NOISE * np.sqrt(block.features.reach(terms))[:, None] + 1e-300
    return margins * (block.weight > 0)[:, None] if len(block.weight) else margins


def _open_pairs(params: Array, level: float, harmful: list[Model]) -> Model:
    """Equal shares for a row's class and its unsettled rivals. Their Hessian is singular where those pairs stay put."""

    def model(block: Block) -> Array:
        open_ = probabilities(block.scores(params)) >= level
        for margins in harmful:
            open_ |= margins(block) < -1
        open_[np.arange(len(open_)), block.y.astype(np.intp)] = True
        return open_ / open_.sum(axis=1, keepdims=True)

    return model


def _project(objective: Objective, model: Model, unknowns: Array, theta: Array) -> Array:
    """The part of `theta` that moves no open pair, with rounding cleared to zero."""
    system, direction = NewtonSystem(objective, model, unknowns), theta * unknowns
    system.factor(unknowns)
    size = np.abs(direction).max()
    for _ in range(4):
        pull = tilted(objective, model, direction[None, None])[0][0] * unknowns
        change = system.solve(pull, 0.0)
        direction -= change
        if np.abs(change).max() < 1e-3 * MARGIN_NOISE * size:
            break
    if len(direction) > 1:
        whole = unknowns.all(axis=0) & ~objective.penalty.kinked
        direction[:, whole] -= np.sort(direction[:, whole], axis=0)[len(direction) // 2]
    return direction * (np.abs(direction) > MARGIN_NOISE * size)


def _count_margins(objective: Objective, margins_of: Model) -> tuple[float, float, Array]:
    """The pairs that a direction drives apart, those that it harms, and the sums over the rows that it leaves alone."""

    def collect(blocks: Iterator[Block]) -> tuple[Array, Array]:
        counts = np.zeros(2)

        def untouched(block: Block) -> tuple[Features, Array]:
            margins = margins_of(block)
            gained = margins > 100
            counts[:] += np.count_nonzero(gained), np.count_nonzero(margins < -1)
            return block.features, block.weighted(1.0 * ~gained.any(axis=1))[:, None]

        return transposed_product(map(untouched, blocks)), counts

    sums, (gained, harmed) = objective.data.sum(collect, 2 * objective.shape[0], 1, most_rows(objective.shape[0]))
    return gained, harmed, sums[0]
