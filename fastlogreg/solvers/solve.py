"""Run a method until the certificate accepts its result. Methods only estimate their gap; the verdict is made here."""

from math import inf
from typing import NamedTuple

import numpy as np

from ..data import Array
from .certificate import SAMPLE_SHARE, Certificate, certify
from .costs import hessian_cost, pass_work
from .floats import TINY
from .methods.extrapolation import extrapolate
from .objective import Objective, Point
from .separation import SearchResult, Separation, find_separation
from .solution import Solution, Start, Status
from .stopping import History, StoppingCriterion
from .strategy import Minimizer, minimize

FIRST_PAUSE = 100  # iterations after which a method is paused for a certificate, in case its estimate is too high
NEWTON_STEPS = 16  # an optimum seldom needs more, so where separation is possible the first pause comes then
PAUSE_HESSIANS = 2  # but later by the cost of this many Hessians, since the search for separation forms them
IDLE_ROUNDS = 2  # refusals in a row that gain nothing, after which rounding is taken to have stopped the fit
RESOLUTIONS = 2  # the least gap that is asked for, in units of what float64 can show
NEGLIGIBLE = 0.1  # of the limit on the gap
POLISH_PROGRESS = 0.9  # polishing goes on while each round brings the estimate under this part of the last
LEAST_PROOF_PASSES, PROOF_SHARE = 3, 0.1  # a certificate may cost these passes, and this part of the iterations so far
# After a refusal the estimate must fall by the factor that the bound missed by, with a margin, and within a range.
TIGHTENING_MARGIN, MOST_TIGHTENING, LEAST_TIGHTENING = 0.2, 1e-3, 0.5


class Verdict(NamedTuple):
    solution: Solution
    proof: Certificate = Certificate(inf, inf)
    separation: Separation | None = None

    def widened(self, columns: Array, width: int) -> "Verdict":
        """From these columns to all, which stay at zero."""
        theta, kept = np.zeros((len(self.solution.theta), width + 1)), np.append(columns, -1)
        theta[:, kept], weak = self.solution.theta, np.zeros(width + 1, bool)
        if self.proof.weak is not None:
            weak[kept] = self.proof.weak
        separation = self.separation and self.separation.widened(columns, width)
        return Verdict(self.solution._replace(theta=theta), self.proof._replace(weak=weak), separation)


def solve(
    objective: Objective,
    start: Start | None,
    stopping: StoppingCriterion,
    history: History,
    solver: str,
    first: Minimizer = minimize,
) -> Verdict:
    """The status is CONVERGED only with a certificate. `first` makes the first attempt."""
    separable, run = bool(objective.penalty.free[:-1].any()), first
    rounds = _Rounds(objective, stopping, history, separable)
    while True:
        solution = run(objective, start, rounds.stopping(), history, solver)
        point = None if solution.status is Status.NOT_FINITE else _evaluated(objective, solution, stopping)
        if point is None or not np.isfinite(point.value):
            return Verdict(Solution(solution.theta, Status.NOT_FINITE))
        limit = _gap_limit(objective, point, stopping)
        proof = certify(objective, point, limit, rounds.budget(), solution.dual)
        met = proof.optimality <= limit and not rounds.is_polishing(solution, point)
        may_be_separated = separable and not (met and proof.attained)
        separation, exists = find_separation(objective, point.theta, met) if may_be_separated else SearchResult()
        if separation:
            _record(stopping, history, solution, point, inf)
            return Verdict(Solution(point.theta, Status.SEPARATED, point=point), separation=separation)
        if (met and exists) or rounds.stalled or stopping.exhausted(history):
            break
        rounds.refuse(solution, point, proof.optimality, limit)
        start, run = _restart(objective, solution, point, proof, rounds.criterion.refusals), minimize

    if proof.optimality >= point.value:  # that bounds nothing, so try for any finite relative gap
        proof = certify(objective, point, point.value / 2, rounds.budget())._replace(weak=proof.weak)
    _record(stopping, history, solution, point, proof.optimality)
    if not exists:  # so there may be no optimum to be near
        proof = Certificate(inf, inf, weak=proof.weak)
    status = _status(point, proof, stopping, history)
    return Verdict(solution._replace(theta=point.theta, status=status, point=point, dual=None), proof)


class _Rounds:
    """What the method is asked for in each round, and what a proof may cost, in view of the rounds before.

    A round ends when the method stops or is paused. If it stopped and the certificate fails, that is a *refusal*.
    """

    def __init__(self, objective: Objective, stopping: StoppingCriterion, history: History, separable: bool) -> None:
        self.objective, self.criterion, self.history = objective, stopping, history
        self.pause = FIRST_PAUSE
        if separable:
            self.pause = NEWTON_STEPS + int(min(PAUSE_HESSIANS * hessian_cost(objective), FIRST_PAUSE))
        self.idle, self.value, self.paused_estimate = 0, inf, inf

    @property
    def stalled(self) -> bool:
        return self.idle >= IDLE_ROUNDS

    def stopping(self) -> StoppingCriterion:
        return self.criterion._replace(max_iter=min(self.pause, self.criterion.max_iter), spent=len(self.history))

    def budget(self) -> float:
        """The work that a certificate may take. It grows with the fit's own, and the last attempt has no limit."""
        passes = LEAST_PROOF_PASSES + PROOF_SHARE * len(self.history)
        return inf if self.stalled else passes * self.criterion.effort * pass_work(self.objective)

    def is_polishing(self, solution: Solution, point: Point) -> bool:
        """Whether a paused method is still making progress towards full precision."""
        gaining = self.criterion.wanted(point.value) < self.history[-1][1] < POLISH_PROGRESS * self.paused_estimate
        return solution.status is Status.OUT_OF_ITERATIONS and self.criterion.polish and gaining

    def refuse(self, solution: Solution, point: Point, bound: float, limit: float) -> None:
        """Set up the next round: a longer one after a pause, and a stricter one after a refusal."""
        estimate, criterion = self.history[-1][1], self.criterion
        if solution.status is Status.OUT_OF_ITERATIONS:
            self.pause, self.paused_estimate = 2 * self.pause, estimate
            if not self.objective.penalty.smooth:  # a slow descent under L1 or bounds tends to underrate its gap
                self.criterion = criterion._replace(ceiling=min(criterion.ceiling, NEGLIGIBLE * limit))
            return
        fell = point.value < self.value - max(NEGLIGIBLE * limit, self.objective.value_noise(point))
        self.idle, self.value = 0 if fell else self.idle + 1, point.value
        factor = min(max(TIGHTENING_MARGIN * limit / (bound + TINY), MOST_TIGHTENING), LEAST_TIGHTENING)
        self.criterion = criterion._replace(ceiling=factor * estimate, refusals=criterion.refusals + 1)


def _evaluated(objective: Objective, solution: Solution, stopping: StoppingCriterion) -> Point:
    """The method's result in float64. An unevaluated last step is dropped if it is needless or goes uphill."""
    last = solution.point if objective.dtype == np.float64 else None
    if last and last.theta is solution.theta:
        return last
    if last and not stopping.polish:
        gain = abs(np.vdot(objective.penalty.subgradient(last.theta, last.grad), solution.theta - last.theta))
        if gain <= min(stopping.required(last.value), SAMPLE_SHARE * stopping.allowed(last.value)):
            return last
    point = objective.in_float64().evaluate(solution.theta)
    uphill = last and not point.value <= last.value + objective.value_noise(last)  # an outlier can do that to any step
    return last if last and uphill else objective.shifted(point)


def _gap_limit(objective: Objective, point: Point, stopping: StoppingCriterion) -> float:
    """What the certificate must prove."""
    asked = min(stopping.allowed(point.value), stopping.absolute / SAMPLE_SHARE)
    return max(asked, RESOLUTIONS * objective.resolution(point))


def _restart(objective: Objective, solution: Solution, point: Point, proof: Certificate, refusals: int) -> Start:
    """From beyond the certificate's own Newton step. The Hessian is kept after the first refusal only."""
    if proof.step is not None and solution.dual is None:
        point = extrapolate(objective, point, proof.step)
    return Start(point.theta, solution.state if refusals == 1 else solution.state._replace(hessian=None), point)


def _status(point: Point, proof: Certificate, stopping: StoppingCriterion, history: History) -> Status:
    if point.value and proof.optimality <= stopping.allowed(point.value):
        return Status.CONVERGED
    return Status.OUT_OF_ITERATIONS if stopping.exhausted(history) else Status.STALLED


def _record(stopping: StoppingCriterion, history: History, solution: Solution, point: Point, bound: float) -> None:
    """End the history with the result, and with its proved gap if that is finite."""
    value, estimate = history[-1]
    gap = bound if bound < point.value else estimate
    moved_on = solution.point and value == solution.point.value != point.value  # by a step that is not yet recorded
    if moved_on and not stopping.exhausted(history):
        history.record(point.value, gap)
    else:
        history[-1] = point.value, gap
