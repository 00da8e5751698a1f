"""Preconditioned L-BFGS, for many unknowns.

Under L1 or bounds each step stays in the region where the objective is smooth, and coefficients that reach its
edge stop exactly there. See Andrew and Gao (2007), "Scalable training of L1-regularized log-linear models".
"""

import numpy as np

from ..data import Array
from .descent import Proposal
from .objective import Objective, Point
from .preconditioner import MomentSurvey, Preconditioner
from .secants import Secants


class LBFGS:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.penalty = objective, objective.penalty
        self.secants, self.preconditioner = Secants(objective.size), Preconditioner(objective)
        self.previous: Point | None = None
        self.age = self.iteration = 0

    def survey(self, proposal: Proposal | None) -> MomentSurvey | None:
        if proposal is None:
            self.secants.order.clear()
            self.previous = None
        elif proposal.moves is None and self.iteration not in REFRESH and self.iteration % 32:
            return None
        return MomentSurvey(self.objective)

    def propose(self, point: Point, target: float) -> Proposal:
        theta, preconditioner = point.theta, self.preconditioner
        slope = self.penalty.slope(theta, point.grad)
        bounds = free = None
        if not self.penalty.smooth:
            bounds = self.penalty.face(theta, slope)
            free = (slope != 0) | ((bounds[0] < theta) & (theta < bounds[1]))
        if point.findings is not None:
            preconditioner.update(*point.findings, None if free is None else free.any(axis=0))
        if self.previous is not None:
            self.secants.add(self.previous, point)
        self.previous = point
        self.iteration += 1
        gap = preconditioner.gap_bound(slope, free)

        if bounds is not None and free is not None:
            # Coefficients that even a step of their own would carry to an edge go straight there.
            edge = np.where(slope > 0, bounds[0], bounds[1])
            leaving = np.abs(edge - theta) * preconditioner.diagonal < np.abs(slope)
            free &= ~leaving
            slope = slope * free
        step = self.secants.apply(slope, lambda grad: self._precondition(grad, free))
        step *= -1
        if bounds is not None:
            step = np.where(leaving, edge - theta, step * free)
        gap = max(gap, -float(np.vdot(slope, step)))
        moves = np.abs(step).max(axis=0) * preconditioner.span if gap <= max(target, 1e-9) else None
        return Proposal(step, gap, moves, bounds=bounds)

    def _precondition(self, grad: Array, free: Array | None) -> Array:
        return self.preconditioner.apply(grad, free) * GAMMA(self, free)


import os
REFRESH = eval(os.environ.get("REFRESH", "(2,5)"))
def GAMMA(self, free):
    h = self.secants
    if not h.order or os.environ.get("NOG"): return 1.0
    k = h.order[-1]
    y = h.changes[k].reshape(self.objective.shape).astype(float)
    g = h.products[k, k] / np.vdot(y, self.preconditioner.apply(y, free))
    if os.environ.get("V"): print("gamma", g)
    return g
