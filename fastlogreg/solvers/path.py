"""Solve for a falling sequence of penalty strengths, each fit starting where the last two point.

Under L1 the path goes in stretches. Each is solved on the columns that it is expected to need, and then one pass
checks all its points against all the columns. See Tibshirani et al. (2012), "Strong rules for discarding
predictors in lasso-type problems".
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..data import Array, Block, Features
from ..data.dataset import probabilities, residuals_of, transposed_product
from .costs import newton_cost
from .fit import Fit, as_fit
from .grid import null_model
from .methods.working_set import FIRST_COLUMNS, gradient_ratios, with_largest
from .objective import Objective, Point
from .problem import Problem
from .solve import Verdict, solve
from .stopping import Solution, Start, Status, StoppingCriterion
from .strategy import EASY_PASSES, check_solver, default_stopping, descend_from, minimize

STRETCH_SCORES = 8  # the models that one pass checks, times their classes


def solve_path(problem: Problem, strengths: Array) -> Iterator[Fit]:
    """The fit at each strength. `strengths` must not rise."""
    objective = problem.objective(strengths[0])
    check_solver(objective, problem.settings.solver)
    many = objective.n_columns > 50 and newton_cost(objective) > EASY_PASSES / 2
    if many and problem.settings.l1_ratio and problem.settings.solver not in ("gd", "sdca"):
        return _screened(problem, strengths)
    return (as_fit(objective, *result) for result in _walk(problem, problem, strengths, []))


Step = tuple[float, Array]  # a strength, and theta there
Result = tuple[Verdict, list[tuple[float, float]]]


def _walk(whole: Problem, part: Problem, strengths: Array, trail: list[Step]) -> Iterator[Result]:
    """Solve `part`, which is `whole` or some of its columns, to the accuracy that `whole` calls for."""
    settings, last = part.settings, None
    blank = default_stopping(whole.objective(strengths[0]), settings.tol, settings.max_iter)
    for strength in strengths:
        objective, stopping = part.objective(strength), replace(blank, history=[])
        if not trail:
            verdict = solve(objective, None, stopping, settings.solver, partial(_first_point, part))
        else:
            theta = _extrapolate(objective, trail, strength)
            start = Start(trail[-1][1] if theta is None else theta)
            if last:
                start = start._replace(hessian=last.hessian, method=last.method)
            if last and last.point and theta is None:  # the first step then needs no pass
                point = objective.repriced(last.point, part.objective(trail[-1][0]).penalty)
                start = start._replace(theta=point.theta, point=point)
            verdict = solve(objective, start, stopping, settings.solver, descend_from)
        last = verdict.solution
        trail = [*trail[-1:], (strength, last.theta)]
        # The method holds the copy of the columns.
        yield verdict._replace(solution=last._replace(hessian=None, method=None)), stopping.history


def _first_point(
    problem: Problem, objective: Objective, start: Start | None, stopping: StoppingCriterion, solver: str
) -> Solution:
    """Under L1 it is often the null model, whose zeros should then be exact."""
    if problem.settings.l1_ratio and (null := null_model(problem)).status is Status.CONVERGED:
        point, penalised = objective.evaluate(null.theta), objective.penalty.l1 > 0
        if np.isfinite(point.value) and not objective.penalty.subgradient(null.theta, point.grad)[:, penalised].any():
            stopping.record(point.value, 0.0)
            return null._replace(theta=point.theta, point=point)
    return minimize(objective, start, stopping, solver)


def _extrapolate(objective: Objective, trail: list[Step], strength: float) -> Array | None:
    """Where steps are short, carry on in a straight line against log(strength), but not through zero or a bound."""
    (older, before), (newer, theta) = trail[0], trail[-1]
    if older == newer or older > 2 * newer or newer > 2 * strength:
        return None
    ahead = theta + (theta - before) * min(np.log(strength / newer) / np.log(newer / older), 1.5)
    return ahead if objective.penalty.smooth else np.clip(ahead, *objective.penalty.orthant(theta, 0 * theta))


def _screened(problem: Problem, strengths: Array) -> Iterator[Fit]:
    objective = problem.objective(strengths[0])
    first, history = next(_walk(problem, problem, strengths[:1], []))
    yield as_fit(objective, first, history)
    if first.solution.point is None:  # the data are not finite
        return
    trail, grads = [(strengths[0], first.solution.theta)], [(strengths[0], first.solution.point.grad)]
    norms = np.append(np.sqrt(problem.data.canonical().moments(problem.scaling).squares), 0)
    missed, done = np.zeros(objective.n_columns, bool), 1
    while done < len(strengths):
        ahead = strengths[done : done + max(1, STRETCH_SCORES // objective.shape[0])]
        ahead = ahead[: max(1, np.count_nonzero(ahead > 0.4 * trail[-1][0]))]
        columns = _expected_columns(problem.objective(ahead[-1]), ahead[-1], trail[-1][1], grads, missed)
        kept, part = np.append(columns, -1), problem.take(columns)
        results = list(_walk(problem, part, ahead, [(strength, theta[:, kept]) for strength, theta in trail]))
        raw_grads = _loss_gradients(problem, part, [verdict.solution.theta for verdict, _ in results])
        del part

        stuck, missed, before = missed, np.zeros_like(missed), done
        for strength, (verdict, history), raw in zip(ahead, results, raw_grads, strict=True):
            objective, theta = problem.objective(strength), np.zeros(objective.shape)
            theta[:, kept] = verdict.solution.theta
            grad = objective.scaled_gradient(raw)
            # The proof holds for all columns if those left out stay under the L1 weight at its dual point too.
            radius = (verdict.proof.divergence / 2) ** 0.5 if verdict.proof.gap < np.inf else 0
            subgrads = [objective.penalty.subgradient(theta, grad + side * radius * norms) for side in (-1, 1)]
            waiting = np.abs(subgrads).max(axis=(0, 1))[:-1] > 0
            waiting[columns] = False
            grads = [*grads[-1:], (strength, grad)]
            if missed.any() or waiting.any():  # the next stretch goes again from the first point that missed a column
                missed |= waiting | theta[:, :-1].any(axis=0)
                continue
            separation = verdict.separation and verdict.separation.widened(columns, objective.n_columns)
            widened = Verdict(verdict.solution._replace(theta=theta), verdict.proof._replace(weak=None), separation)
            yield as_fit(objective, widened, history)
            trail, done = [*trail[-1:], (strength, theta)], done + 1
        if done == before:
            missed |= stuck


def _expected_columns(objective: Objective, strength: float, theta: Array, grads: list[Step], missed: Array) -> Array:
    """Those in use, and those whose gradient, carried on in a straight line, comes near the L1 weight."""
    (older, before), (newer, grad) = grads[0], grads[-1]
    if older != newer:
        grad = grad + (grad - before) * min((strength - newer) / (newer - older), 10)
    needed = missed | theta[:, :-1].any(axis=0) | (objective.penalty.l1[:-1] == 0)
    room = max(FIRST_COLUMNS // 2, objective.n_rows // 20, int(np.count_nonzero(needed)))
    return np.flatnonzero(with_largest(needed, gradient_ratios(objective, Point(theta, 0.0, grad)), room))


def _loss_gradients(whole: Problem, part: Problem, thetas: list[Array]) -> list[Array]:
    """The gradients over all columns, in the data's own units, of several models on a few. They share one pass."""
    objective = part.objective(0.0)
    params = np.asfortranarray(np.vstack([objective.to_params(theta) for theta in thetas]))

    def with_residuals(block: Block) -> tuple[Features, Array]:
        n = len(block.y)
        z = np.empty((n, len(params)))
        part.data.features.block(slice(block.start, block.start + n)).scores(params, z)
        z = z.reshape(n, len(thetas), -1) + (block.offset.reshape(n, 1, -1) if len(block.offset) else 0)
        residuals = residuals_of(probabilities(z.reshape(n * len(thetas), -1)), block.y.repeat(len(thetas)))
        return block.features, np.ascontiguousarray(block.weighted(residuals.reshape(n, -1).T).T)

    grads = whole.data.sum(lambda blocks: transposed_product(map(with_residuals, blocks)), len(params), 128, 16_384)
    return np.split(grads, len(thetas))
