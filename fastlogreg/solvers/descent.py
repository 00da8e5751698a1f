"""The loop that all methods share: propose a step, test for the optimum, search along the step."""

from typing import NamedTuple, Protocol

import numpy as np

from ..data import Array
from .goal import Goal, Solution, Status
from .objective import Objective, Point, Survey

STEADY = 0.3  # a step that moves no score further than this leaves the curvature much as it was


class Proposal(NamedTuple):
    step: Array
    gap: float  # the estimated distance of the objective from its optimum
    moves: Array | None = None  # at most how far the step moves a score, through each column
    final: bool = False  # whether the step may be taken without being checked
    bounds: tuple[Array, Array] | None = None  # points along the step are projected onto these


class Method(Protocol):
    def survey(self, proposal: Proposal | None) -> Survey | None:
        """What the next pass should find out. Without a proposal, the method starts afresh."""

    def propose(self, point: Point, target: float) -> Proposal:
        """The step from this point. `target` is the gap that would end the descent."""


def descend(objective: Objective, method: Method, theta: Array, goal: Goal, patience: float = np.inf) -> Solution:
    """Go downhill from `theta` until the goal is met, for at most `patience` steps."""
    point = objective.evaluate(theta, method.survey(None))
    if not np.isfinite(point.value + point.grad.sum()):
        return Solution(theta, Status.NOT_FINITE)
    last = len(goal.history) + patience
    # Without a penalty the infimum can be zero, which no relative gap ever reaches.
    vanishing = 1e-9 * objective.data.total_weight / objective.n_rows * (not objective.penalty.l2[:-1].all())
    first_gap = None
    best_gap, best_value, idle, creeping = np.inf, np.inf, 0, 0
    while True:
        target = goal.wanted(point.value)
        proposal = method.propose(point, target)
        gap, moves = proposal.gap, proposal.moves
        goal.record(point.value, gap)
        steady = moves is None or not moves.max() > STEADY
        if point.value < vanishing and objective.penalty.absent and not objective.penalty.bounded:
            return Solution(point.theta, Status.SEPARATED, _largest(np.abs(point.theta).max(axis=0)))
        first_gap = gap if first_gap is None else first_gap
        if (gap <= target and steady) or (goal.rough and (proposal.final or gap < 0.1 * first_gap)):
            return Solution(point.theta + proposal.step if proposal.final else point.theta, Status.CONVERGED)
        near = gap <= goal.required(point.value)
        if goal.exhausted or len(goal.history) > last:
            return Solution(point.theta, Status.CONVERGED if near and steady else Status.OUT_OF_ITERATIONS)

        # A small gap with a large step means that the curvature comes from rows that are fading away.
        creeping = creeping + 1 if not steady and (near or gap <= vanishing) else 0
        if moves is not None and creeping % 4 == 3:
            slack = max(goal.required(point.value), vanishing)
            far = objective.evaluate(objective.penalty.clip(point.theta + 1e3 * proposal.step), method.survey(None))
            if far.value <= point.value + slack:
                if method.propose(far, slack).gap > slack and far.value < point.value - slack:
                    point = far  # they were outliers, which had hidden the rest
                    continue
                free = (objective.penalty.l2 == 0) & (objective.penalty.l1 == 0)
                culprits = _largest(moves)
                culprits = culprits[free[culprits]]
                if len(culprits):
                    return Solution(point.theta, Status.SEPARATED, culprits)
                point = far
                continue

        progress = gap < 0.5 * best_gap or point.value < best_value * (1 - 1e-14)
        best_gap, best_value = min(gap, best_gap) if progress else best_gap, min(point.value, best_value)
        idle = 0 if progress else idle + 1
        following = None if idle > (2 if near else 20) else _line_search(objective, point, proposal, method)
        if following is None:
            return Solution(point.theta, Status.CONVERGED if near and steady else Status.STALLED)
        point = following


def _largest(sizes: Array) -> Array:
    """The columns that come near the largest, which may be the intercept."""
    return np.flatnonzero(sizes[:-1] > 0.1 * sizes.max())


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
