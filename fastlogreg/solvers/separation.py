"""Look for a direction along which the loss falls without end, so that no optimum exists.

Such a direction moves only unpenalised coefficients. It raises some rows' own class over a rival class, and lowers it
in none: no margin of a (row, rival) pair falls. The search takes the *saturated* pairs, whose rival the fit gives
almost no probability, and projects the coefficients onto the null space of all other pairs. If that makes some margin
negative, a linear program on the same coefficients decides (Konis, 2007). A pass checks every margin, so what is
returned is proved.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from fastlogreg_kernels.machine import PROGRAM_VALUES

from ..data import Array, Block, Features
from ..data.dataset import most_rows, transposed_product
from ..model import Scaling
from .curvature.system import NewtonSystem, tilted
from .floats import TINY
from .objective import EPSILON, Objective

SATURATED = (0.1, 1e-5)  # a rival's probabilities under which a pair may be separated, tried in turn
LEVEL_MARGIN = 10  # a level is relied on only if it is this many times the probability that rounding can hide
MARGIN_NOISE = 1e-9  # of the size of the terms that add up to a row's margin
SCORE_ROUNDINGS = 8  # that a margin may hold: it is a difference of scores, each from unscaled coefficients
CLEAR_MARGIN = 100  # times that noise, for a margin to count as positive
MAX_PROJECTIONS = 6  # steps of iterative refinement, each of which takes a pass
PROJECTION_TOL = 0.01 * MARGIN_NOISE  # of the direction: well under what is then set to zero
CUTS_PER_UNKNOWN, LEAST_CUTS = 3, 200  # constraints added in a round. A vertex needs one for each unknown.
CUTS_PER_BLOCK = 8  # at least, so that a small block is represented
PROGRAM_ROUNDS = 30  # of adding the constraints that its solution violates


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


class SearchResult(NamedTuple):
    separation: Separation | None = None
    decided: bool = True  # if not, the search gave up


def find_separation(objective: Objective, theta: Array, at_infimum: bool) -> SearchResult:
    """Only pairs that the fit has saturated are tried, so finding none counts only if it is `at_infimum`."""
    penalty, scaling = objective.penalty, objective.scaling
    movable = penalty.free & (scaling.inv_scale > 0) & ((penalty.lower == -np.inf) | (penalty.upper == np.inf))
    unknowns, result = np.broadcast_to(movable, theta.shape), SearchResult()
    if not movable[:-1].any():
        return result
    tried = _is_reached(objective, objective.to_params(theta))
    # At the infimum a separated rival's probability has fallen to the rounding of the gradient, so one level will do.
    rounding = EPSILON * objective.n_rows**1.5 * (1 + np.abs(scaling.shift).max())
    tried[0] &= not at_infimum or LEVEL_MARGIN * rounding > SATURATED[-1]
    for level in np.compress(tried, SATURATED):
        projected = _projection(objective, theta, unknowns, level)
        direction = projected(theta)
        blocked = np.where(direction > 0, penalty.upper < np.inf, (direction < 0) & (penalty.lower > -np.inf)).any()
        if not blocked and (own := _check_margins(objective, direction, unknowns, 0)[0]) and own.n_pairs:
            return SearchResult(own)
        # A random direction has a part in every one that leaves the other pairs alone.
        result = _linear_program(objective, projected(np.random.default_rng(0).normal(size=theta.shape)))
        if result.decided:
            break
    return result


def _is_reached(objective: Objective, params: Array) -> Array:
    """Whether any probability lies under each of the levels."""

    def collect(blocks: Iterator[Block]) -> Array:
        return np.sum([block.probabilities(params).min() < np.array(SATURATED) for block in blocks], axis=0)

    return objective.data.sum(collect, len(params), 1, most_rows(len(params))) > 0


def _projection(objective: Objective, theta: Array, unknowns: Array, level: float) -> Callable[[Array], Array]:
    """Onto the directions that move no pair whose rival has a probability of `level` or more."""
    params = objective.to_params(theta)

    def model(block: Block) -> Array:
        """Equal shares for a row's class and those rivals. Their Hessian is singular where those pairs stay put."""
        unsaturated = (block.probabilities(params) >= level) | _observed(block)
        return unsaturated / unsaturated.sum(axis=1, keepdims=True)

    system = NewtonSystem(objective, model, unknowns)
    system.factor(unknowns)

    def projected(direction: Array) -> Array:
        direction = direction * unknowns
        size = np.abs(direction).max()
        for _ in range(MAX_PROJECTIONS):
            change = system.solve(tilted(objective, model, direction[None, None])[0][0], 0.0)
            direction -= change
            if np.abs(change).max() <= PROJECTION_TOL * size:
                break
        return _cleaned(objective, direction, size)

    return projected


def _cleaned(objective: Objective, direction: Array, size: float) -> Array:
    """Without rounding, and without any shift that is common to all classes."""
    if objective.loss.shift_invariant:
        direction -= np.sort(direction, axis=0)[len(direction) // 2] * ~objective.penalty.nonsmooth
    return direction * (np.abs(direction) > MARGIN_NOISE * size)


def _linear_program(objective: Objective, direction: Array) -> SearchResult:
    """Maximise the sum of the margins over the columns of this direction, adding violated constraints in rounds."""
    support = np.broadcast_to(direction.any(axis=0), direction.shape)
    penalty, count = objective.penalty.at(support), int(np.count_nonzero(support))
    most = CUTS_PER_UNKNOWN * count + LEAST_CUTS
    if count * min(count, len(direction) * (objective.data.features.row_size + 1)) > PROGRAM_VALUES:
        most = 0
    found, constraints = _check_margins(objective, direction, support, most)
    if found and not found.n_pairs:  # these directions move no pair at all
        return SearchResult()
    limits = np.column_stack((-1.0 * (penalty.lower == -np.inf), penalty.upper == np.inf))
    total = _summed_margins(objective)[support]
    for _ in range(PROGRAM_ROUNDS if most else 0):
        rows = -sp.vstack(constraints) if constraints else sp.csr_array((1, count))
        program = linprog(-total / (np.abs(total).max() or 1), rows, np.zeros(rows.shape[0]), bounds=limits)
        if not program.success or program.fun > -MARGIN_NOISE:
            return SearchResult(decided=program.success)
        direction = np.zeros(support.shape)
        direction[support] = program.x
        found, violated = _check_margins(objective, _cleaned(objective, direction, 1), support, most)
        if found:
            return SearchResult(found if found.n_pairs else None)
        constraints += violated
    return SearchResult(decided=False)


def _summed_margins(objective: Objective) -> Array:
    """The gradient of the sum of all pairs' margins."""
    loss = objective.loss

    def signs(block: Block) -> Array:
        own = _observed(block)
        return (1.0 * loss.n_classes * own - own.sum(axis=1, keepdims=True))[:, -loss.n_scores :] * _has_weight(block)

    return objective.scaled_gradient(objective.data.transposed_product(signs, loss.n_scores), 0.0)


def _observed(block: Block) -> Array:
    """Whether each row has a share in each class."""
    return block.y.shares(block.loss.n_classes) > 0


def _has_weight(block: Block) -> Array:
    """Whether each row has weight."""
    return (block.weights() > 0)[:, None]


def _check_margins(
    objective: Objective, direction: Array, support: Array, most: int
) -> tuple[Separation | None, list[sp.csr_array]]:
    """What a direction separates, if no margin is negative. Otherwise, the gradients of `most` negative margins."""
    scaling, params, sizes = objective.scaling, objective.to_params(direction), np.abs(direction).max(axis=0)
    if not sizes.any():
        return Separation(params, sizes[:-1], 0, np.zeros(len(sizes))), []
    rounding = SCORE_ROUNDINGS * objective.score_rounding(direction) + TINY
    least_noise = MARGIN_NOISE * sizes.max()  # or a row with small terms would count an error that the others hide
    terms, rate = Scaling(scaling.centre, scaling.inv_scale * sizes), most / objective.n_rows

    def collect(blocks: Iterator[Block]) -> tuple[Array, Array, list[sp.csr_array]]:
        counts, constraints = np.zeros(2, int), []

        def untouched(block: Block) -> tuple[Features, Array]:
            z, observed = block.loss.class_scores(block.moves(params)), _observed(block)
            own = np.where(observed, z, np.inf).argmin(axis=1)
            margins = (np.take_along_axis(z, own[:, None], 1) - z) * _has_weight(block)
            noise = MARGIN_NOISE * np.sqrt(block.features.squared_row_norms(terms))[:, None] + rounding
            separated = margins > CLEAR_MARGIN * np.maximum(noise, least_noise)
            violated = np.flatnonzero(margins < -noise)
            counts[:] += np.count_nonzero(separated), len(violated)
            if most and len(violated):  # drawn evenly, since the worst ones tend to be alike
                stride = 1 + len(violated) // int(CUTS_PER_BLOCK + rate * len(z))
                rows, rivals = np.divmod(violated[::stride], z.shape[1])
                constraints.append(_margin_gradients(block, scaling, support, rows, own[rows], rivals))
            return block.features, block.weighted(1.0 * ~separated.any(axis=1))[:, None]

        return transposed_product(map(untouched, blocks)), counts, constraints

    sums, (separated, violated), constraints = objective.data.sum(collect, 2 * len(params), 1, most_rows(len(params)))
    n_pairs = int(separated) if sizes[:-1].any() else 0  # the intercepts alone separate nothing
    return None if violated else Separation(params, sizes[:-1], n_pairs, sums[0]), constraints


def _margin_gradients(
    block: Block, scaling: Scaling, support: Array, rows: Array, own: Array, rivals: Array
) -> sp.csr_array:
    """By pair and by unknown of `support`, each scaled to a largest entry of 1."""
    classes, columns = support.nonzero()
    X = sp.csr_array(block.features.scaled_rows(rows, scaling))[:, columns].tocoo()
    moved = classes[X.col] + block.loss.n_classes - block.loss.n_scores
    X.data *= 1.0 * (moved == own[X.row]) - (moved == rivals[X.row])
    largest = np.full(len(rows), TINY)
    np.maximum.at(largest, X.row, np.abs(X.data))
    X.data /= largest[X.row]
    return X.tocsr()
