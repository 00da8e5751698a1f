"""Look for a direction along which the loss falls without end, so that no optimum exists.

Such a direction moves only unpenalised coefficients. It raises some rows' own class over a rival class, and lowers it
in none. The search takes the (row, rival) pairs that the fit has nearly settled, and projects the coefficients onto
the directions that leave all other pairs alone. If that harms some pair, a linear program on the same coefficients
decides (Konis, 2007). A pass checks every margin, so what is returned is proved.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from ..data import Array, Block, Features
from ..data.dataset import most_rows, transposed_product
from ..model import Scaling
from .curvature.system import NewtonSystem, tilted
from .objective import EPSILON, Objective

SETTLED = (0.1, 1e-5)  # a rival's probabilities under which a pair may be separated, tried in turn
MARGIN_NOISE = 1e-9  # of the size of the terms that add up to a row's margin
PROGRAM_VALUES = 100_000  # in a square system of a linear program's constraints; beyond this it takes seconds
PROGRAM_ROUNDS = 30  # of adding the pairs that its solution harms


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


class Finding(NamedTuple):
    separation: Separation | None = None
    decided: bool = True  # if not, the search gave up


def find_separation(objective: Objective, theta: Array, at_infimum: bool) -> Finding:
    """Only pairs that the fit has nearly settled are tried, so finding none counts only if it is `at_infimum`."""
    penalty, scaling = objective.penalty, objective.scaling
    movable = penalty.free & (scaling.inv_scale > 0) & ((penalty.lower == -np.inf) | (penalty.upper == np.inf))
    unknowns, finding = np.broadcast_to(movable, theta.shape), Finding()
    if not movable[:-1].any():
        return finding
    tried = _is_reached(objective, objective.to_params(theta))
    # At the infimum, a separated rival's probability has fallen to the rounding of the gradient.
    rounding = EPSILON * objective.n_rows**1.5 * (1 + np.abs(scaling.shift).max())
    tried[0] &= not at_infimum or rounding > 0.1 * SETTLED[-1]
    for level in np.compress(tried, SETTLED):
        projected = _projection(objective, theta, unknowns, level)
        direction = projected(theta)
        blocked = np.where(direction > 0, penalty.upper < np.inf, (direction < 0) & (penalty.lower > -np.inf)).any()
        if not blocked and (own := _check(objective, direction, unknowns, 0)[0]) and own.n_pairs:
            return Finding(own)
        # A random direction has a part in every one that leaves the other pairs alone.
        finding = _search(objective, projected(np.random.default_rng(0).normal(size=theta.shape)))
        if finding.decided:
            break
    return finding


def _is_reached(objective: Objective, params: Array) -> Array:
    """Whether any probability lies under each of the levels."""

    def collect(blocks: Iterator[Block]) -> Array:
        return np.sum([block.probabilities(params).min() < np.array(SETTLED) for block in blocks], axis=0)

    return objective.data.sum(collect, len(params), 1, most_rows(len(params))) > 0


def _projection(objective: Objective, theta: Array, unknowns: Array, level: float) -> Callable[[Array], Array]:
    """Onto the directions that move no pair whose rival has a probability of `level` or more."""
    params = objective.to_params(theta)

    def model(block: Block) -> Array:
        """Equal shares for a row's class and those rivals. Their Hessian is singular where those pairs stay put."""
        contested = (block.probabilities(params) >= level) | _observed(block)
        return contested / contested.sum(axis=1, keepdims=True)

    system = NewtonSystem(objective, model, unknowns)
    system.factor(unknowns)

    def projected(direction: Array) -> Array:
        direction = direction * unknowns
        size = np.abs(direction).max()
        for _ in range(6):
            change = system.solve(tilted(objective, model, direction[None, None])[0][0], 0.0)
            direction -= change
            if np.abs(change).max() <= 0.01 * MARGIN_NOISE * size:
                break
        return _cleared(objective, direction, size)

    return projected


def _cleared(objective: Objective, direction: Array, size: float) -> Array:
    """Without rounding, and without any shift that is common to all classes."""
    if objective.loss.shift_invariant:
        direction -= np.sort(direction, axis=0)[len(direction) // 2] * ~objective.penalty.nonsmooth
    return direction * (np.abs(direction) > MARGIN_NOISE * size)


def _search(objective: Objective, direction: Array) -> Finding:
    """Maximise the sum of the margins over the columns of this direction, adding harmed pairs as constraints."""
    support = np.broadcast_to(direction.any(axis=0), direction.shape)
    penalty, count = objective.penalty.at(support), int(np.count_nonzero(support))
    most = 3 * count + 200
    if count * min(count, len(direction) * (objective.data.features.row_size + 1)) > PROGRAM_VALUES:
        most = 0
    found, constraints = _check(objective, direction, support, most)
    if found and not found.n_pairs:  # these directions move no pair at all
        return Finding()
    limits = np.column_stack((-1.0 * (penalty.lower == -np.inf), penalty.upper == np.inf))
    total = _summed_margins(objective)[support]
    for _ in range(PROGRAM_ROUNDS if most else 0):
        rows = -sp.vstack(constraints) if constraints else sp.csr_array((1, count))
        program = linprog(-total / (np.abs(total).max() or 1), rows, np.zeros(rows.shape[0]), bounds=limits)
        if not program.success or program.fun > -MARGIN_NOISE:
            return Finding(decided=program.success)
        direction = np.zeros(support.shape)
        direction[support] = program.x
        found, harmed = _check(objective, _cleared(objective, direction, 1), support, most)
        if found:
            return Finding(found if found.n_pairs else None)
        constraints += harmed
    return Finding(decided=False)


def _summed_margins(objective: Objective) -> Array:
    """The gradient of the sum of all pairs' margins."""
    loss = objective.loss

    def signs(block: Block) -> Array:
        own = _observed(block)
        return (1.0 * loss.n_classes * own - own.sum(axis=1, keepdims=True))[:, -loss.n_scores :] * _counts(block)

    return objective.scaled_gradient(objective.data.transposed_product(signs, loss.n_scores), 0.0)


def _observed(block: Block) -> Array:
    """Whether each row has a share in each class."""
    return block.y.shares(block.loss.n_classes) > 0


def _counts(block: Block) -> Array:
    """Whether each row has weight."""
    return (block.weights() > 0)[:, None]


def _check(
    objective: Objective, direction: Array, support: Array, most: int
) -> tuple[Separation | None, list[sp.csr_array]]:
    """What a direction separates, if it harms no pair. Otherwise, the margins' gradients of `most` that it harms."""
    scaling, params, sizes = objective.scaling, objective.to_params(direction), np.abs(direction).max(axis=0)
    if not sizes[:-1].any():
        return Separation(params, sizes[:-1], 0, np.zeros(len(sizes))), []
    rounding, clear = 8 * objective.score_rounding(direction) + 1e-300, 100 * MARGIN_NOISE * sizes.max()
    terms, rate = Scaling(scaling.centre, scaling.inv_scale * sizes), most / objective.n_rows

    def collect(blocks: Iterator[Block]) -> tuple[Array, Array, list[sp.csr_array]]:
        counts, constraints = np.zeros(2, int), []

        def untouched(block: Block) -> tuple[Features, Array]:
            z, observed = block.loss.class_scores(block.moves(params)), _observed(block)
            own = np.where(observed, z, np.inf).argmin(axis=1)
            margins = (np.take_along_axis(z, own[:, None], 1) - z) * _counts(block)
            noise = MARGIN_NOISE * np.sqrt(block.features.squared_row_norms(terms))[:, None] + rounding
            gained, harmed = margins > np.maximum(100 * noise, clear), np.flatnonzero(margins < -noise)
            counts[:] += np.count_nonzero(gained), len(harmed)
            if most and len(harmed):  # drawn evenly, since the worst ones tend to be alike
                rows, rivals = np.divmod(harmed[:: 1 + len(harmed) // int(8 + rate * len(z))], z.shape[1])
                constraints.append(_margin_gradients(block, scaling, support, rows, own[rows], rivals))
            return block.features, block.weighted(1.0 * ~gained.any(axis=1))[:, None]

        return transposed_product(map(untouched, blocks)), counts, constraints

    sums, (gained, harmed), constraints = objective.data.sum(collect, 2 * len(params), 1, most_rows(len(params)))
    return None if harmed else Separation(params, sizes[:-1], int(gained), sums[0]), constraints


def _margin_gradients(
    block: Block, scaling: Scaling, support: Array, rows: Array, own: Array, rivals: Array
) -> sp.csr_array:
    """By pair and by unknown of `support`, each scaled to a largest entry of 1."""
    classes, columns = support.nonzero()
    X = sp.csr_array(block.features.scaled_rows(rows, scaling))[:, columns].tocoo()
    moved = classes[X.col] + block.loss.n_classes - block.loss.n_scores
    X.data *= 1.0 * (moved == own[X.row]) - (moved == rivals[X.row])
    largest = np.full(len(rows), 1e-300)
    np.maximum.at(largest, X.row, np.abs(X.data))
    X.data /= largest[X.row]
    return X.tocsr()
