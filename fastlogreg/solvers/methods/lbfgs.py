"""Preconditioned L-BFGS, for many unknowns.

Under L1 or bounds each step stays in the region where the objective is smooth, and coefficients that reach its
edge stop exactly there. See Andrew and Gao (2007), "Scalable training of L1-regularized log-linear models".
"""

import numpy as np

from ...data import Array
from ..curvature.correlation import SLOW_STEPS
from ..curvature.preconditioner import MomentAccumulator, Preconditioner
from ..curvature.secants import Secants
from ..objective import Objective, Point
from ..stopping import StoppingCriterion
from .descent import Proposal

OUTDATED = 1.25  # the curvature is measured again once the objective has fallen by this factor, or is slow


class LBFGS:
    def __init__(self, objective: Objective, earlier: "LBFGS | None" = None) -> None:
        """`earlier` has just worked on the same columns, under this penalty or a slightly stronger one."""
        self.objective, self.penalty = objective, objective.penalty
        self.secants: Secants = earlier.secants if earlier else Secants(objective.size)
        self.preconditioner: Preconditioner = (
            earlier.preconditioner.reused_for(objective) if earlier else Preconditioner(objective)
        )
        self.measured_value: float = earlier.measured_value if earlier else np.inf
        self.age: int = earlier.age if earlier else 0
        self.n_steps: int = earlier.n_steps if earlier and earlier.objective is objective else 0
        self.previous: Point | None = None
        self.informed = bool(earlier and self.age < 20 and self.preconditioner.suits(self.penalty))

    def accumulator(self, proposal: Proposal | None) -> MomentAccumulator | None:
        if proposal is None or self.previous is None:
            return None if self.informed else MomentAccumulator(self.objective)
        outdated = self.age > SLOW_STEPS or (self.age > 2 and OUTDATED * self.previous.value < self.measured_value)
        outdated = outdated or self.preconditioner.can_improve(self.n_steps)
        return MomentAccumulator(self.objective, self.n_steps > SLOW_STEPS) if outdated else None

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        theta, preconditioner = point.theta, self.preconditioner
        subgrad = self.penalty.subgradient(theta, point.grad)
        bounds = free = None
        if not self.penalty.smooth:
            bounds = self.penalty.orthant(theta, subgrad)
            free = (subgrad != 0) | ((bounds[0] < theta) & (theta < bounds[1]))
        if point.statistics is not None:
            preconditioner.update(point.statistics, subgrad, None if free is None else free.max(axis=0), self.n_steps)
            self.measured_value, self.age = point.value, 0
        if self.previous is not None:
            self.secants.add(self.previous, point)
        self.previous = point
        self.age, self.n_steps = self.age + 1, self.n_steps + 1
        gap = preconditioner.gap_bound(theta, subgrad, free)

        if bounds is None or free is None:
            step = self._step(subgrad, None)
        else:
            # Coefficients that even a step of their own would carry to an edge go straight there.
            to_edge = np.where(subgrad > 0, bounds[0], bounds[1]) - theta
            leaving = np.abs(to_edge) * preconditioner.diagonal < np.abs(subgrad)
            free &= ~leaving
            step = np.where(leaving, to_edge, self._step(subgrad * free, free) * free)
        return Proposal(step, max(gap, -float(np.vdot(subgrad, step))), bounds=bounds)

    def _step(self, subgrad: Array, free: Array | None) -> Array:
        def precondition(grad: Array) -> Array:
            return self.preconditioner.apply(grad, free)

        scale = self.secants.scale(precondition, subgrad.shape)
        return -self.secants.apply(subgrad, lambda grad: scale * precondition(grad))
