"""Run a method until the certificate accepts its result. Methods only estimate their gap; the verdict is made here."""

from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from ..data import Array
from .certificate import SAMPLE_SHARE, Certificate, certify
from .costs import hessian_cost, pass_work
from .goal import Goal, Solution, Start, Status
from .methods.descent import Proposal, line_search
from .objective import Objective, Point
from .separation import Separation, find_separation
from .strategy import Minimizer, minimize

FIRST_CHECK = 100  # iterations after which a method is paused to see whether it is lost; the wait then doubles
NEWTON_STEPS = 16  # an optimum seldom needs more, so without a penalty the first check comes then
IDLE_ROUNDS = 2  # refusals in a row that gain nothing, after which rounding is taken to have stopped the fit


class Verdict(NamedTuple):
    solution: Solution
    proof: Certificate = Certificate(inf, inf)
    separation: Separation | None = None


def solve(objective: Objective, start: Start | None, goal: Goal, solver: str, first: Minimizer = minimize) -> Verdict:
    """The status is CONVERGED only with a certificate. `first` makes the first attempt."""
    separable = objective.penalty.free[:-1].any()
    check = NEWTON_STEPS + int(min(2 * hessian_cost(objective), FIRST_CHECK)) if separable else FIRST_CHECK
    aim, run, idle, before, earlier = goal, first, 0, (inf, inf), inf
    while True:
        solution = run(objective, start, replace(aim, max_iter=min(check, goal.max_iter), spent=len(goal.history)), solver)
        if solution.status is Status.NOT_FINITE or not np.isfinite(
            (point := _checked(objective, solution, goal)).value
        ):
            return Verdict(Solution(solution.theta, Status.NOT_FINITE))
        paused, estimate = solution.status is Status.OUT_OF_ITERATIONS, goal.history[-1][1]
        allowed = goal.allowed(point.value)
        limit = max(min(allowed, goal.absolute / SAMPLE_SHARE), 2 * objective.resolution(point))
        last_try = idle >= IDLE_ROUNDS
        budget = inf if last_try else _budget(objective, solution, aim)
        proof = certify(objective, point, limit, budget, solution.dual)
        polishing = paused and goal.polish and goal.wanted(point.value) < estimate < 0.1 * earlier
        met = proof.criterion <= limit and not polishing
        doubtful = separable and not (met and proof.attained)
        separation = find_separation(objective, point.theta, met) if doubtful else None
        if separation or met or last_try or goal.exhausted:
            break

        if paused:
            check, earlier = 2 * check, estimate
        else:
            gained = (
                point.value < before[0] - max(0.1 * limit, objective.value_noise(point))
                or proof.criterion < before[1] / 2
            )
            idle, before = 0 if gained else idle + 1, (point.value, min(proof.criterion, before[1]))
            shrink = min(max(0.5 * limit / proof.criterion, 1e-3), 0.5)
            aim = replace(aim, ceiling=shrink * estimate, refusals=aim.refusals + 1)
        if proof.step is not None and solution.dual is None:
            point = _follow(objective, point, proof.step, limit)
        start, run = Start(point.theta, None, solution.method, point), minimize
        solver = "newton" if solution.hessian else solver

    if not separation and proof.criterion >= point.value:  # settle for any bound
        proof = certify(objective, point, point.value / 2, budget)._replace(weak=proof.weak)
    _record(goal, solution, point, proof)
    if separation:
        status, proof = Status.SEPARATED, Certificate(inf, inf)
    elif proof.criterion <= allowed:
        status = Status.CONVERGED
    else:
        status = Status.OUT_OF_ITERATIONS if goal.exhausted and paused else Status.STALLED
    return Verdict(solution._replace(theta=point.theta, status=status, point=point, dual=None), proof, separation)


def _checked(objective: Objective, solution: Solution, goal: Goal) -> Point:
    """The method's result in float64. A last step that it took on trust is undone if it is needless or went uphill."""
    last = solution.point if objective.dtype == np.float64 else None
    if last and last.theta is solution.theta:
        return last
    if last and not goal.polish:
        gain = abs(np.vdot(objective.penalty.slope(last.theta, last.grad), solution.theta - last.theta))
        if gain <= min(goal.required(last.value), SAMPLE_SHARE * goal.allowed(last.value)):
            return last
    point = objective.in_float64().evaluate(solution.theta)
    return last if last and not point.value <= last.value + objective.value_noise(last) else objective.shifted(point)


def _budget(objective: Objective, solution: Solution, goal: Goal) -> float:
    """What one attempt at a proof may cost. It grows with the work that a refusal would put at stake."""
    passes = 3 + 0.1 * len(goal.history) + (2 * hessian_cost(objective) if solution.hessian else 0)
    return passes * 4.0 ** min(goal.refusals, 20) * pass_work(objective)


def _follow(objective: Objective, point: Point, step: Array, slack: float) -> Point:
    """Take the certificate's Newton step, and go on doubling it in each column that still slopes downhill.

    An outlier that is predicted well holds Newton's method to steps of 1 in its score, and hides the other rows.
    """
    objective, penalty = objective.in_float64(), objective.penalty
    bounds = None if penalty.smooth else penalty.face(point.theta, -step)
    following = line_search(objective, point, Proposal(step, inf, bounds=bounds), None)
    if following is None:
        return point
    step = following.theta - point.theta
    for _ in range(10):  # which takes a score past 745, where the exponential vanishes
        before, after = ((penalty.slope(each.theta, each.grad) * step).sum(axis=0) for each in (point, following))
        step = step * ((after < 0) & (after > before))
        if not step.any():
            break
        trial = objective.evaluate(np.clip(following.theta + step, *(bounds or (-inf, inf))))
        if not trial.value <= following.value + 1e-3 * slack:
            break
        point, following, step = following, trial, 2 * step
    return following


def _record(goal: Goal, solution: Solution, point: Point, proof: Certificate) -> None:
    """End the history with the result, and with its proved gap if that is finite."""
    value, estimate = goal.history[-1]
    gap = proof.criterion if proof.criterion < point.value else estimate
    if solution.point and solution.point.value != point.value and value == solution.point.value and not goal.exhausted:
        goal.record(point.value, gap)
    else:
        goal.history[-1] = point.value, gap
