"""Preconditioned L-BFGS, for many unknowns.

Under L1 or bounds each step stays in the region where the objective is smooth, and coefficients that reach its
edge stop exactly there. See Andrew and Gao (2007), "Scalable training of L1-regularized log-linear models".
"""

from collections.abc import Callable

import numpy as np

from ..data import Array
from .descent import Proposal
from .objective import Objective, Point
from .preconditioner import MomentSurvey, Preconditioner

LARGE = 30_000  # unknowns beyond which the history is short and in float32, since reading it costs a pass


class History:
    """The last few steps and the changes of gradient over them. The two loops run as matrix products."""

    def __init__(self, size: int) -> None:
        length, dtype = (8, np.float32) if size > LARGE else (24, np.float64)
        self.steps, self.changes = np.empty((2, length, size), dtype)
        self.products = np.zeros((length, length))  # [i, j] is steps[i] @ changes[j], for i no newer than j
        self.order: list[int] = []  # oldest first

    def add(self, before: Point, after: Point) -> None:
        slot = len(self.order) if len(self.order) < len(self.steps) else self.order.pop(0)
        self.order.append(slot)
        np.subtract(after.theta.ravel(), before.theta.ravel(), out=self.steps[slot], casting="same_kind")
        np.subtract(after.grad.ravel(), before.grad.ravel(), out=self.changes[slot], casting="same_kind")
        self.products[: len(self.order), slot] = self.steps[: len(self.order)] @ self.changes[slot]
        if not 0 < self.products[slot, slot] < np.inf:  # rounding has swamped the curvature
            self.order.clear()

    def apply(self, grad: Array, precondition: Callable[[Array], Array]) -> Array:
        """The inverse Hessian times `grad`."""
        if not self.order:
            return precondition(grad)
        order, dtype = np.array(self.order), self.steps.dtype
        steps, changes = self.steps[: len(order)], self.changes[: len(order)]
        upper = np.triu(self.products[order[:, None], order])
        inverse, first, second = np.linalg.inv(upper), np.empty(len(order), dtype), np.empty(len(order), dtype)
        first[order] = inverse @ (steps @ grad.ravel().astype(dtype, copy=False))[order]
        result = precondition(grad - (first @ changes).reshape(grad.shape))
        back = (changes @ result.ravel().astype(dtype, copy=False))[order]
        second[order] = (upper.diagonal() * first[order] - back) @ inverse
        result += (second @ steps).reshape(grad.shape)
        return result


class LBFGS:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.penalty = objective, objective.penalty
        self.history, self.preconditioner = History(objective.size), Preconditioner(objective)
        self.previous: Point | None = None
        self.age = self.iteration = 0

    def survey(self, proposal: Proposal | None) -> MomentSurvey | None:
        if proposal is None:
            self.history.order.clear()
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
            self.history.add(self.previous, point)
        self.previous = point
        self.iteration += 1
        gap = preconditioner.gap_bound(slope, free)

        if bounds is not None and free is not None:
            # Coefficients that even a step of their own would carry to an edge go straight there.
            edge = np.where(slope > 0, bounds[0], bounds[1])
            leaving = np.abs(edge - theta) * preconditioner.diagonal < np.abs(slope)
            free &= ~leaving
            slope = slope * free
        step = self.history.apply(slope, lambda grad: self._precondition(grad, free))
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
    h = self.history
    if not h.order or os.environ.get("NOG"): return 1.0
    k = h.order[-1]
    y = h.changes[k].reshape(self.objective.shape).astype(float)
    g = h.products[k, k] / np.vdot(y, self.preconditioner.apply(y, free))
    if os.environ.get("V"): print("gamma", g)
    return g
