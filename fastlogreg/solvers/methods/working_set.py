"""For L1 on many columns: fit the few that matter, then check all the others, until none wants to move.

A path goes in stretches. Each is solved on the columns that it is expected to need, and one pass checks all its points.
A single fit is a stretch of one. See Massias et al. (2018), "Celer: a fast solver for the Lasso with dual
extrapolation", and Tibshirani et al. (2012), "Strong rules for discarding predictors in lasso-type problems".
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...data import Array, Block
from ..objective import Objective, Point

FIRST_COLUMNS = 200  # fewer cost no less, next to the pass that checks them
NEAR = 0.8  # a column with this much activation is likely to be needed soon
MOST_COLUMNS = 0.6  # a larger share is not worth copying and checking, so all are taken
SETTLED = 0.3  # with no more violators than this share of the columns in use, an exact solve is worth its cost
STRETCH_SCORES = 8  # the models that one pass checks, times their classes: one panel of the kernels
STRETCH_FALL = 0.4  # the least strength in a stretch, over the one before it; further on, a forecast is poor


class Trial(NamedTuple):
    """A solve on a working set."""

    theta: Array
    result: Any  # for the caller
    exact: bool = True
    radius: float = 0.0  # how far its dual point may move the gradient of a column of unit norm


class Checked(NamedTuple):
    strength: float
    point: Point  # on all columns. Only a single fit's has a value.
    columns: Array
    result: Any
    accepted: bool  # if not, it is tried again on more columns


# Takes the objective of unit strength on some columns, their numbers, the strengths to solve for, and whether the set
# is nearly final.
Solver = Callable[[Objective, Array, Array, bool], list[Trial]]


def working_sets(
    base: Objective, strengths: Array, known: tuple[float, Point], solve: Solver, norms: Array | float = 0.0
) -> Iterator[Checked]:
    """Every trial, until one is accepted for each of the falling `strengths`, which multiply the penalty of `base`.

    `known` is a strength and a point to start from. `norms` are those of the scaled columns.
    """
    trail, reached, kept = [known], known[0], np.zeros(base.n_columns, bool)
    while len(strengths):
        ahead = strengths[: max(1, STRETCH_SCORES // base.shape[0])]
        ahead = ahead[: max(1, np.count_nonzero(ahead > STRETCH_FALL * reached))]
        theta, grad = trail[-1][1].theta, _forecast(trail, ahead[-1])
        columns, settled = _choose(base.times(ahead[-1]), theta, grad, kept, ahead[-1] != trail[-1][0])
        part = base if len(columns) == base.n_columns else base.take_columns(columns)
        trials = solve(part, columns, ahead, settled)
        thetas = [_widened(trial.theta, columns, base.shape) for trial in trials]
        if len(trials) == 1 and not trials[0].radius:
            points = [base.times(ahead[0]).evaluate(thetas[0])]
        else:
            grads = _loss_gradients(base, part, columns, [trial.theta for trial in trials])
            points = [Point(theta, np.nan, grad) for theta, grad in zip(thetas, grads, strict=True)]
        del part  # which holds the copy of the columns

        accepted = True  # the next stretch goes again from the first point that missed a column
        for strength, trial, point in zip(ahead, trials, points, strict=True):
            violators = _violators(base.times(strength), point, trial.radius * norms)
            violators[columns] = False
            if accepted := accepted and trial.exact and not violators.any():
                strengths, reached, kept = strengths[1:], strength, np.zeros_like(kept)
            elif trial.exact:  # the set then only grows, so the search ends
                kept |= violators | point.theta[:, :-1].any(axis=0)
            trail = [trail[-1], (strength, point)]
            yield Checked(strength, point, columns, trial.result, accepted)


def _choose(objective: Objective, theta: Array, grad: Array, kept: Array, forecast: bool) -> tuple[Array, bool]:
    """The columns in use and those nearest to it, and whether few violate the KKT conditions."""
    penalty = objective.penalty
    chosen, activation = kept | theta[:, :-1].any(axis=0) | ~penalty.sparsifying[:-1], penalty.activation(grad)
    if penalty.bounded:
        activation *= penalty.subgradient(theta, grad)[:, :-1].any(axis=0) | (activation < 1)
    activation[chosen] = 0
    n_chosen, n_violators = int(np.count_nonzero(chosen)), int(np.count_nonzero(activation > 1))
    room = max(FIRST_COLUMNS, objective.n_rows // 20, n_chosen)
    room = room if forecast else min(room, 3 * n_violators + 30)  # a forecast misses more, and a miss costs a stretch
    candidates = np.flatnonzero(activation > NEAR)
    if len(candidates) > room:
        candidates = candidates[np.argpartition(-activation[candidates], room)[:room]]
    chosen[candidates] = True
    chosen[0] |= not chosen.any()
    chosen |= np.count_nonzero(chosen) > MOST_COLUMNS * len(chosen)
    return np.flatnonzero(chosen), n_violators <= SETTLED * n_chosen


def _forecast(trail: list[tuple[float, Point]], strength: float) -> Array:
    """The gradient at this strength, carried on in a straight line."""
    (older, before), (newer, last) = trail[0], trail[-1]
    if older == newer:
        return last.grad
    return last.grad + (last.grad - before.grad) * min((strength - newer) / (newer - older), 10)


def _violators(objective: Objective, point: Point, margin: Array | float) -> Array:
    """The columns that would move if their gradient were off by up to `margin`."""
    grads = (point.grad - margin, point.grad + margin) if np.any(margin) else (point.grad,)
    return np.any([objective.penalty.subgradient(point.theta, grad) for grad in grads], axis=(0, 1))[:-1]


def _widened(theta: Array, columns: Array, shape: tuple[int, int]) -> Array:
    whole = np.zeros(shape)
    whole[:, np.append(columns, -1)] = theta
    return whole


def _loss_gradients(whole: Objective, part: Objective, columns: Array, thetas: list[Array]) -> list[Array]:
    """The gradients over all columns of several models on a few. They share one pass."""
    few = part.data.random_access  # partitions hold no copy of the few columns
    params = np.vstack([part.to_params(theta) for theta in thetas])
    params = np.asfortranarray(params if few else _widened(params, columns, (len(params), whole.shape[1])))

    def residuals(block: Block) -> Array:
        n = len(block.y)
        z = (few.block(slice(block.start, block.start + n)) if few else block).moves(params).reshape(n, len(thetas), -1)
        z += block.offset.reshape(n, 1, -1) if len(block.offset) else 0
        repeated = block.y[np.arange(n).repeat(len(thetas))]
        errors = repeated.residuals(block.loss.probabilities(z.reshape(n * len(thetas), -1))).reshape(n, -1)
        return errors * block.weight[:, None] if len(block.weight) else errors

    raw = whole.data.transposed_product(residuals, len(params))
    return [whole.scaled_gradient(each) for each in np.split(raw, len(thetas))]
