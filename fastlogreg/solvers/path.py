"""Solve for a falling sequence of penalty strengths, each fit starting where the last two point.

Under L1 the path goes in stretches. Each is solved on the columns that it is expected to need, and then one pass
checks all its points against all the columns. See Tibshirani et al. (2012), "Strong rules for discarding
predictors in lasso-type problems".
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Array, Block
from ..data.features import padded
from .costs import newton_cost
from .fit import NO_COLUMNS, Fit
from .goal import Goal, Solution, Start, Status
from .grid import null_model
from .methods.working_set import FIRST_COLUMNS, pulls, with_strongest
from .objective import Objective, Point
from .problem import Problem
from .strategy import EASY_PASSES, check_solver, descend_from, make_goal, minimize

STRETCH_SCORES = 8  # the models that one pass checks, times their classes


def solve_path(problem: Problem, strengths: Array) -> Iterator[Fit]:
    """The fit at each strength. `strengths` must not rise."""
    objective = problem.objective(strengths[0])
    check_solver(objective, problem.settings.solver)
    many = objective.n_columns > 50 and newton_cost(objective) > EASY_PASSES / 2
    if many and problem.settings.l1_ratio and problem.settings.solver not in ("gd", "sdca"):
        return _screened(problem, strengths)
    return (_as_fit(objective, *result) for result in _walk(problem, problem, strengths, []))


Step = tuple[float, Array]  # a strength, and theta there
Result = tuple[Solution, list[tuple[float, float]]]


def _walk(whole: Problem, part: Problem, strengths: Array, trail: list[Step]) -> Iterator[Result]:
    """Solve `part`, which is `whole` or some of its columns, to the accuracy that `whole` calls for."""
    settings, last = part.settings, None
    blank = make_goal(whole.objective(strengths[0]), settings.tol, settings.max_iter)
    for strength in strengths:
        objective, goal = part.objective(strength), replace(blank, history=[])
        if not trail:
            last = _first_point(part, objective, goal)
        else:
            theta = _extrapolate(objective, trail, strength)
            start = Start(trail[-1][1] if theta is None else theta)
            if last:
                start = start._replace(hessian=last.hessian, method=last.method)
            if last and last.point and theta is None:  # the first step then needs no pass
                point = objective.repriced(last.point, part.objective(trail[-1][0]).penalty)
                start = start._replace(theta=point.theta, point=point)
            last = descend_from(objective, start, goal, settings.solver)
        trail = [*trail[-1:], (strength, last.theta)]
        yield Solution(*last[:3]), goal.history  # without the method, which holds the copy of the columns


def _first_point(problem: Problem, objective: Objective, goal: Goal) -> Solution:
    """Under L1 it is often the null model, whose zeros should then be exact."""
    if problem.settings.l1_ratio and (null := null_model(problem)).status is Status.CONVERGED:
        point, penalised = objective.evaluate(null.theta), objective.penalty.l1 > 0
        if np.isfinite(point.value) and not objective.penalty.slope(null.theta, point.grad)[:, penalised].any():
            goal.record(point.value, 0.0)
            return null
    return minimize(objective, None, goal, problem.settings.solver)


def _extrapolate(objective: Objective, trail: list[Step], strength: float) -> Array | None:
    """Where steps are short, carry on in a straight line against log(strength), but not through zero or a bound."""
    (older, before), (newer, theta) = trail[0], trail[-1]
    if older == newer or older > 2 * newer or newer > 2 * strength:
        return None
    ahead = theta + (theta - before) * min(np.log(strength / newer) / np.log(newer / older), 1.5)
    return ahead if objective.penalty.smooth else np.clip(ahead, *objective.penalty.face(theta, 0 * theta))


def _screened(problem: Problem, strengths: Array) -> Iterator[Fit]:
    objective = problem.objective(strengths[0])
    first, history = next(_walk(problem, problem, strengths[:1], []))
    yield _as_fit(objective, first, history)
    trail = [(strengths[0], first.theta)]
    grads = [(strengths[0], objective.evaluate(first.theta).grad)]
    missed, done = np.zeros(objective.n_columns, bool), 1
    while done < len(strengths):
        ahead = strengths[done : done + max(1, STRETCH_SCORES // objective.shape[0])]
        ahead = ahead[: max(1, np.count_nonzero(ahead > 0.4 * trail[-1][0]))]
        columns = _expected_columns(problem.objective(ahead[-1]), ahead[-1], trail[-1][1], grads, missed)
        kept, part = np.append(columns, -1), problem.take(columns)
        results = list(_walk(problem, part, ahead, [(strength, theta[:, kept]) for strength, theta in trail]))
        raw_grads = _loss_gradients(problem, part, [solution.theta for solution, _ in results])
        del part

        stuck, missed, before = missed, np.zeros_like(missed), done
        for strength, (solution, history), raw in zip(ahead, results, raw_grads, strict=True):
            objective, theta = problem.objective(strength), np.zeros(objective.shape)
            theta[:, kept] = solution.theta
            grad = objective.in_frame(raw)
            waiting = pulls(objective, Point(theta, 0.0, grad)) > 1
            waiting[columns] = False
            grads = [*grads[-1:], (strength, grad)]
            if missed.any() or waiting.any():  # the next stretch goes again from the first point that missed a column
                missed |= waiting | theta[:, :-1].any(axis=0)
                continue
            culprits = None if solution.culprits is None else columns[solution.culprits]
            yield _as_fit(objective, Solution(theta, solution.status, culprits), history)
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
    return np.flatnonzero(with_strongest(needed, pulls(objective, Point(theta, 0.0, grad)), room))


def _loss_gradients(whole: Problem, part: Problem, thetas: list[Array]) -> list[Array]:
    """The gradients over all columns, in the data's own units, of several models on a few. They share one pass."""
    objective = part.objective(0.0)
    params = np.asfortranarray(np.vstack([objective.to_params(theta) for theta in thetas]))

    def collect(blocks: Iterator[Block]) -> tuple[Any, Array]:
        products, totals = None, np.zeros(padded(len(params)))
        for block in blocks:
            n = len(block.y)
            narrow = block._replace(features=part.data.features.block(slice(block.start, block.start + n)))
            residuals = np.zeros((n, len(totals)))
            residuals[:, : len(params)] = block.weighted(narrow.residuals(params, len(thetas)).T).T
            products = block.features.add_transposed(residuals, products)
            totals += np.ones(n) @ residuals
        return products, totals

    grads = np.column_stack(whole.data.sum(collect, len(params), 128, 16_384))
    return np.split(grads[: len(params)], len(thetas))


def _as_fit(objective: Objective, solution: Solution, history: list[tuple[float, float]]) -> Fit:
    culprits = NO_COLUMNS if solution.culprits is None else solution.culprits
    return Fit(objective.to_params(solution.theta), solution.status, history, culprits)
