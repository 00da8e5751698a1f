"""The loop that all methods share: propose a step, test its estimate of the gap, search along the step."""

from math import log
from typing import NamedTuple, Protocol

import numpy as np

from ...data import Array
from ..objective import Accumulator, Point
from ..solution import Solution, Start, Status
from ..stopping import History, StoppingCriterion


class Proposal(NamedTuple):
    step: Array
    gap: float  # the estimated distance of the objective from its optimum
    final: bool = False  # whether the step is expected to gain, so that it may end the descent unevaluated
    bounds: tuple[Array, Array] | None = None  # points along the step are projected onto these


class Function(Protocol):
    """What the loop needs of an objective. `Objective` documents each."""

    def evaluate(self, theta: Array, accumulator: Accumulator | None = None) -> Point: ...
    def shifted(self, point: Point) -> Point: ...
    def nonsmooth_value(self, theta: Array) -> float: ...
    def resolution(self, point: Point) -> float: ...
    def value_noise(self, point: Point) -> float: ...
    def score_rounding(self, theta: Array) -> float: ...


class Method(Protocol):
    def accumulator(self, proposal: Proposal | None) -> Accumulator | None:
        """What the next pass should find out. There is no proposal before the first."""

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        """The step from this point."""


def descend(
    objective: Function,
    method: Method,
    start: Start,
    stopping: StoppingCriterion,
    history: History,
    step_budget: float = np.inf,
) -> Solution:
    """Go downhill until the estimate meets the stopping criterion, for at most `step_budget` steps."""
    accumulator = method.accumulator(None)
    point = start.point if start.point and not accumulator else objective.evaluate(start.theta, accumulator)
    if not np.isfinite(point.value + point.grad.sum()):
        return Solution(start.theta, Status.NOT_FINITE)
    first, best_gap, best_value, idle = len(history), np.inf, np.inf, 0
    while True:
        point = objective.shifted(point)
        proposal = method.propose(point, stopping)
        gap = proposal.gap
        history.record(point.value, gap)
        near = gap <= stopping.required(point.value)
        polished = near and stopping.polish and gap <= objective.resolution(point)
        if (
            polished
            or gap <= stopping.wanted(point.value)
            or (stopping.rough and (proposal.final or gap < 0.1 * history[first][1]))
        ):
            return Solution(
                point.theta + proposal.step if proposal.final else point.theta, Status.CONVERGED, point=point
            )
        if stopping.exhausted(history) or len(history) - first > step_budget:
            return Solution(point.theta, Status.OUT_OF_ITERATIONS, point=point)
        # Where columns far from zero round the scores, a small fall in the value is only noise.
        noisy = best_gap <= gap < 100 * point.value * objective.score_rounding(point.theta) ** 2
        progress = gap < 0.99 * best_gap or (point.value < best_value * (1 - 1e-14) and not noisy)
        best_gap, best_value = min(gap, best_gap) if progress else best_gap, min(point.value, best_value)
        idle = 0 if progress else idle + 1
        if idle > (2 if near or noisy else 10) or not (
            following := line_search(objective, point, proposal, method.accumulator(proposal))
        ):
            return Solution(point.theta, Status.CONVERGED if near else Status.STALLED, point=point)
        point = following


def line_search(objective: Function, point: Point, proposal: Proposal, accumulator: Accumulator | None) -> Point | None:
    """Backtrack until the value falls enough. Near rounding, the slopes decide (Hager and Zhang, 2005)."""
    length, nonsmooth_value = 1.0, objective.nonsmooth_value
    for attempt in range(30):
        theta = point.theta + (proposal.step if length == 1 else length * proposal.step)
        if proposal.bounds:
            np.clip(theta, *proposal.bounds, out=theta)
        trial = objective.evaluate(theta, accumulator)
        move, kink = theta - point.theta, nonsmooth_value(theta) - nonsmooth_value(point.theta)
        expected, rise = float(np.vdot(point.grad, move)) + kink, trial.value - point.value
        if rise <= 1e-4 * expected <= 0:
            return trial
        noise, slope = objective.value_noise(point), np.vdot(trial.grad, move) + kink
        if rise <= noise and slope <= -0.9 * expected + 1e-15 * point.value * (kink != 0):
            return trial
        parabola = -0.5 * expected / (rise - expected) if rise > expected else 0.5
        if parabola > 0.05 or attempt < 2:
            length *= min(0.5, parabola) if parabola > 0.05 else 0.05
        else:
            length *= _before_wall(expected, rise, float(slope))
    return None


def _before_wall(start_slope: float, rise: float, end_slope: float) -> float:
    """The part of a step to keep when it pushes an outlier to the wrong side.

    That row's loss rises as an exponential, and then in a straight line, which meets the start's tangent at the wall.
    """
    excess, bend = rise - start_slope, end_slope - start_slope
    if not (start_slope < 0 and 0 < excess < 1.001 * bend < np.inf):
        return 0.05
    exponential = 1 - excess / bend * log(bend / -start_slope)
    return exponential if 0.5 < exponential < 1 else max(1 - excess / bend, 1e-15)
