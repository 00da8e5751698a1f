"""The loop that all methods share: propose a step, test for the optimum, search along the step."""

from typing import NamedTuple, Protocol

import numpy as np

from ...data import Array
from ..goal import Goal, Solution, Start, Status
from ..objective import Objective, Point, Survey
from .fading import FadingRows

STEADY = 0.3  # a step that moves no score further than this leaves the curvature much as it was


class Proposal(NamedTuple):
    step: Array
    gap: float  # the estimated distance of the objective from its optimum
    moves: Array | None = None  # at most how far the step moves each class's score, through each column
    final: bool = False  # whether the step may be taken without being checked
    bounds: tuple[Array, Array] | None = None  # points along the step are projected onto these
    faded: Array | None = None  # the columns whose every row is predicted almost perfectly


class Method(Protocol):
    def survey(self, proposal: Proposal | None) -> Survey | None:
        """What the next pass should find out. Without a proposal, the method starts afresh."""

    def propose(self, point: Point, goal: Goal) -> Proposal:
        """The step from this point. It must come with its `moves` if its gap could end the descent."""


def descend(objective: Objective, method: Method, start: Start, goal: Goal, patience: float = np.inf) -> Solution:
    """Go downhill until the goal is met, for at most `patience` steps."""
    survey = method.survey(None)
    point = start.point if start.point and not survey else objective.evaluate(start.theta, survey)
    if not np.isfinite(point.value + point.grad.sum()):
        return Solution(start.theta, Status.NOT_FINITE)
    fading, first = FadingRows(objective), len(goal.history)
    best_gap, best_value, idle = np.inf, np.inf, 0
    while True:
        point = objective.shifted(point)
        target, required = goal.wanted(point.value), goal.required(point.value)
        proposal = method.propose(point, goal)
        gap = proposal.gap
        goal.record(point.value, gap)
        if separated := fading.separated(point, proposal.faded):
            return separated
        steady = proposal.moves is None or not proposal.moves.max() > STEADY
        if (gap <= target and steady) or (goal.rough and (proposal.final or gap < 0.1 * goal.history[first][1])):
            theta = point.theta + proposal.step if proposal.final else point.theta
            return fading.verdict(point) or Solution(theta, Status.CONVERGED, point=point)
        near = gap <= required
        if goal.exhausted or len(goal.history) - first > patience:
            status = Status.OUT_OF_ITERATIONS
            break
        if fading.is_creeping(not steady and gap <= max(required, fading.vanishing)) and proposal.moves is not None:
            far = objective.evaluate(objective.penalty.clip(point.theta + 1e3 * proposal.step), method.survey(None))
            if fading.may_leap(point, far, proposal.moves, required):
                point, best_gap = far, np.inf
                continue

        progress = gap < 0.99 * best_gap or point.value < best_value * (1 - 1e-14)
        best_gap, best_value = min(gap, best_gap) if progress else best_gap, min(point.value, best_value)
        idle = 0 if progress else idle + 1
        if idle > (2 if near and steady else 20) or not (following := _line_search(objective, point, proposal, method)):
            status = Status.STALLED
            break
        point = following
    return fading.verdict(point) or Solution(point.theta, Status.CONVERGED if near and steady else status)


def _line_search(objective: Objective, point: Point, proposal: Proposal, method: Method) -> Point | None:
    """Backtrack until the value falls enough. Near rounding, the slopes decide (Hager and Zhang, 2005)."""
    survey, length = method.survey(proposal), 1.0
    l1_value = objective.penalty.l1_value
    for _ in range(40):
        theta = point.theta + (proposal.step if length == 1 else length * proposal.step)
        if proposal.bounds:
            np.clip(theta, *proposal.bounds, out=theta)
        trial = objective.evaluate(theta, survey)
        move, kink = theta - point.theta, l1_value(theta) - l1_value(point.theta)
        expected, rise = float(np.vdot(point.grad, move)) + kink, trial.value - point.value
        if rise <= 1e-4 * expected <= 0:
            return trial
        noise = (1e-6 if objective.dtype == np.float32 else 1e-9) * point.value
        if rise <= noise and np.vdot(trial.grad, move) + kink <= -0.9 * expected + 1e-15 * point.value * (kink != 0):
            return trial
        parabola = -0.5 * expected / (rise - expected) if rise > expected else 0.5
        length *= min(0.5, parabola) if parabola > 0.05 else 0.05
    return None
