"""The loop that all methods share: propose a step, test its estimate of the gap, search along the step."""

from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from ...data import Array
from ..objective import Accumulator, Point
from ..solution import Solution, Start, Status
from ..stopping import History, StoppingCriterion

ROUGH_REDUCTION = 0.1  # of the first gap, at which an inexact solve stops: the forcing term of inexact Newton methods

# An iteration makes progress if it brings the gap or the value under this part of its best so far.
GAP_PROGRESS = 0.99
VALUE_PROGRESS = 1 - 1e-14  # the rounding of a sum over rows
STALL_ITERATIONS = 10  # without progress. A quasi-Newton estimate of the gap may rise for several.
STALL_ITERATIONS_AT_END = 2  # likewise, once the gap is low enough or is only rounding
NOISY_GAP = 100  # times the gap that rounded scores cause: a gap within ten of their errors is taken for rounding

ARMIJO = 1e-4  # c1 of the sufficient decrease condition (Nocedal and Wright, section 3.1)
APPROXIMATE_WOLFE = 0.9  # 1 - 2 * delta, in the approximate Wolfe conditions (Hager and Zhang, 2005)
L1_ROUNDING = 1e-15  # of the value: the error in a difference of two L1 terms
MIN_BACKTRACK, MAX_BACKTRACK = 0.05, 0.5  # safeguards on interpolation (Nocedal and Wright, section 3.5)
PLAIN_BACKTRACKS = 2  # after these, a step that is still far too long is put down to an outlier
COSTLY_EFFORT = 4  # in passes. After a rejected step, such an accumulator waits for a pass of its own.
MAX_TRIALS = 30  # of one line search. Each at least halves the step, unless an outlier shortens it.
LEAST_FRACTION = 1e-15  # 1 minus a rounded ratio says nothing below this
CONVEXITY_SLACK = 1.001  # for rounding, in the test that a value lies above a tangent


class Proposal(NamedTuple):
    step: Array
    gap: float  # the estimated distance of the objective from its optimum
    final: bool = False  # whether the step is expected to go downhill, so that it may end the descent unevaluated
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
    first, progress = len(history), _Progress(objective)
    while True:
        point = objective.shifted(point)
        proposal = method.propose(point, stopping)
        history.record(point.value, proposal.gap)
        acceptable = proposal.gap <= stopping.required(point.value)
        if (acceptable and (not stopping.polish or proposal.gap <= objective.resolution(point))) or (
            stopping.rough and (proposal.final or proposal.gap < ROUGH_REDUCTION * history[first][1])
        ):
            theta = point.theta + proposal.step if proposal.final else point.theta
            return Solution(theta, Status.CONVERGED, point=point)
        if stopping.exhausted(history) or len(history) - first > step_budget:
            return Solution(point.theta, Status.OUT_OF_ITERATIONS, point=point)
        stalled = progress.has_stalled(point, proposal.gap, acceptable)
        following = None if stalled else line_search(objective, point, proposal, method.accumulator(proposal))
        if following is None:
            return Solution(point.theta, Status.CONVERGED if acceptable else Status.STALLED, point=point)
        point = following


class _Progress:
    """Counts the iterations since the gap or the value last fell."""

    def __init__(self, objective: Function) -> None:
        self.objective, self.best_gap, self.best_value, self.idle = objective, inf, inf, 0

    def has_stalled(self, point: Point, gap: float, acceptable: bool) -> bool:
        # Where columns far from zero round the scores, a small fall in the value is only noise.
        noisy = self.best_gap <= gap < NOISY_GAP * point.value * self.objective.score_rounding(point.theta) ** 2
        if gap < GAP_PROGRESS * self.best_gap or (point.value < VALUE_PROGRESS * self.best_value and not noisy):
            self.best_gap, self.idle = min(gap, self.best_gap), 0
        else:
            self.idle += 1
        self.best_value = min(point.value, self.best_value)
        return self.idle > (STALL_ITERATIONS_AT_END if acceptable or noisy else STALL_ITERATIONS)


def line_search(objective: Function, point: Point, proposal: Proposal, accumulator: Accumulator | None) -> Point | None:
    """Backtrack until the value falls enough. Where its change is only rounding, the slopes decide.

    Slopes are per whole move, and include the change in the L1 term.
    """
    length, nonsmooth_value = 1.0, objective.nonsmooth_value
    for attempt in range(MAX_TRIALS):
        theta = point.theta + (proposal.step if length == 1 else length * proposal.step)
        if proposal.bounds:
            np.clip(theta, *proposal.bounds, out=theta)
        deferred = bool(attempt and accumulator and accumulator.effort > COSTLY_EFFORT)
        trial = objective.evaluate(theta, None if deferred else accumulator)
        move, l1_change = theta - point.theta, nonsmooth_value(theta) - nonsmooth_value(point.theta)
        start_slope, rise = float(np.vdot(point.grad, move)) + l1_change, trial.value - point.value
        accepted = rise <= ARMIJO * start_slope <= 0
        if not accepted:
            end_slope = float(np.vdot(trial.grad, move)) + l1_change
            slack = L1_ROUNDING * point.value if l1_change else 0
            accepted = rise <= objective.value_noise(point) and end_slope <= slack - APPROXIMATE_WOLFE * start_slope
        if accepted:
            return objective.evaluate(theta, accumulator) if deferred else trial
        length *= _backtrack(start_slope, rise, end_slope, attempt)
    return None


def _backtrack(start_slope: float, rise: float, end_slope: float, attempt: int) -> float:
    """The part of a rejected step to try next: up to the minimum of the interpolating quadratic, if that is sensible.

    A step that misclassifies an outlier makes the value fall along one line and then rise steeply along another. No
    quadratic fits that, and the minimum is near where the tangents at the two ends cross.
    """
    above_tangent, slope_change = rise - start_slope, end_slope - start_slope
    fraction = -0.5 * start_slope / above_tangent if above_tangent > 0 else MAX_BACKTRACK
    if fraction > MIN_BACKTRACK:
        return min(fraction, MAX_BACKTRACK)
    if attempt >= PLAIN_BACKTRACKS and start_slope < 0 and above_tangent < CONVEXITY_SLACK * slope_change < inf:
        return max(1 - above_tangent / slope_change, LEAST_FRACTION)
    return MIN_BACKTRACK
