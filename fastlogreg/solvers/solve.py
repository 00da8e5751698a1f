"""Run a method until the certificate accepts its result. Methods only estimate their gap; the verdict is made here."""

from math import inf
from typing import NamedTuple

import numpy as np

from ..data import Array
from .certificate import SAMPLE_SHARE, Certificate, certify
from .costs import hessian_cost, pass_work
from .methods.extrapolation import extrapolate
from .objective import Objective, Point
from .separation import Finding, Separation, find_separation
from .solution import Solution, Start, Status
from .stopping import History, StoppingCriterion
from .strategy import Minimizer, minimize

FIRST_PAUSE = 100  # iterations after which a method is paused to see whether it is lost; the wait then doubles
NEWTON_STEPS = 16  # an optimum seldom needs more, so without a penalty the first pause comes then
IDLE_ROUNDS = 2  # refusals in a row that gain nothing, after which rounding is taken to have stopped the fit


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
        point = None if solution.status is Status.NOT_FINITE else _checked(objective, solution, stopping)
        if point is None or not np.isfinite(point.value):
            return Verdict(Solution(solution.theta, Status.NOT_FINITE))
        limit = max(
            min(stopping.allowed(point.value), stopping.absolute / SAMPLE_SHARE), 2 * objective.resolution(point)
        )
        proof = certify(objective, point, limit, rounds.budget(solution), solution.dual)
        met = proof.optimality <= limit and not rounds.is_polishing(solution, point)
        doubtful = separable and not (met and proof.attained)
        separation, exists = find_separation(objective, point.theta, met) if doubtful else Finding()
        if separation:
            _record(stopping, history, solution, point, inf)
            return Verdict(Solution(point.theta, Status.SEPARATED, point=point), separation=separation)
        met &= exists
        if met or rounds.stalled or stopping.exhausted(history):
            break
        rounds.refuse(solution, point, proof.optimality, limit)
        if proof.step is not None and solution.dual is None:
            point = extrapolate(objective, point, proof.step)
        trusted = rounds.aim.refusals == 1 and proof.gap < inf  # one near miss does not discredit a Hessian
        start, run = (
            Start(point.theta, solution.state if trusted else solution.state._replace(hessian=None), point),
            minimize,
        )
        solver = "newton" if solution.state.hessian else solver

    if proof.optimality >= point.value:  # settle for any bound
        proof = certify(objective, point, point.value / 2, rounds.budget(solution))._replace(weak=proof.weak)
    _record(stopping, history, solution, point, proof.optimality)
    status = Status.OUT_OF_ITERATIONS if stopping.exhausted(history) else Status.STALLED
    if not exists:  # so there may be no optimum to be near
        proof = Certificate(inf, inf, weak=proof.weak)
    status = Status.CONVERGED if proof.optimality <= stopping.allowed(point.value) and point.value else status
    return Verdict(solution._replace(theta=point.theta, status=status, point=point, dual=None), proof)


class _Rounds:
    """What the method is asked for in each round, and what a proof may cost, in view of the rounds before."""

    def __init__(self, objective: Objective, stopping: StoppingCriterion, history: History, separable: bool) -> None:
        self.objective, self.aim, self.history = objective, stopping, history
        self.pause = NEWTON_STEPS + int(min(2 * hessian_cost(objective), FIRST_PAUSE)) if separable else FIRST_PAUSE
        self.idle, self.value, self.bound, self.paused_estimate = 0, inf, inf, inf

    @property
    def stalled(self) -> bool:
        return self.idle >= IDLE_ROUNDS

    def stopping(self) -> StoppingCriterion:
        return self.aim._replace(max_iter=min(self.pause, self.aim.max_iter), spent=len(self.history))

    def budget(self, solution: Solution) -> float:
        """It grows with the work that a refusal would put at stake."""
        formed = solution.state.hessian and (self.aim.refusals > 1 or not self.objective.penalty.smooth)
        passes = 3 + 0.1 * len(self.history) + (2 * hessian_cost(self.objective) if formed else 0)
        return inf if self.stalled else passes * self.aim.effort * pass_work(self.objective)

    def is_polishing(self, solution: Solution, point: Point) -> bool:
        """Whether a paused method is still making progress towards full precision."""
        gaining = self.aim.wanted(point.value) < self.history[-1][1] < 0.9 * self.paused_estimate
        return solution.status is Status.OUT_OF_ITERATIONS and self.aim.polish and gaining

    def refuse(self, solution: Solution, point: Point, bound: float, limit: float) -> None:
        estimate = self.history[-1][1]
        if solution.status is Status.OUT_OF_ITERATIONS:
            self.pause, self.paused_estimate = 2 * self.pause, estimate
            if not self.objective.penalty.smooth:  # a slow descent under L1 or bounds tends to underrate its gap
                self.aim = self.aim._replace(ceiling=min(self.aim.ceiling, 0.1 * limit))
            return
        fell = point.value < self.value - max(0.1 * limit, self.objective.value_noise(point))
        tightened = solution.status is Status.CONVERGED and bound < self.bound / 2
        self.idle = 0 if fell or tightened else self.idle + 1
        self.value, self.bound = point.value, min(bound, self.bound)
        shrink = min(max(0.2 * limit / (bound + 1e-300), 1e-3), 0.5)
        self.aim = self.aim._replace(ceiling=shrink * estimate, refusals=self.aim.refusals + 1)


def _checked(objective: Objective, solution: Solution, stopping: StoppingCriterion) -> Point:
    """The method's result in float64. A last step that it took on trust is undone if it is needless or went uphill."""
    last = solution.point if objective.dtype == np.float64 else None
    if last and last.theta is solution.theta:
        return last
    if last and not stopping.polish:
        gain = abs(np.vdot(objective.penalty.subgradient(last.theta, last.grad), solution.theta - last.theta))
        if gain <= min(stopping.required(last.value), SAMPLE_SHARE * stopping.allowed(last.value)):
            return last
    point = objective.in_float64().evaluate(solution.theta)
    return last if last and not point.value <= last.value + objective.value_noise(last) else objective.shifted(point)


def _record(stopping: StoppingCriterion, history: History, solution: Solution, point: Point, bound: float) -> None:
    """End the history with the result, and with its proved gap if that is finite."""
    value, estimate = history[-1]
    gap = bound if bound < point.value else estimate
    if (
        solution.point
        and solution.point.value != point.value
        and value == solution.point.value
        and not stopping.exhausted(history)
    ):
        history.record(point.value, gap)
    else:
        history[-1] = point.value, gap
