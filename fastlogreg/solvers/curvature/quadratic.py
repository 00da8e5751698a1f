"""Minimise a quadratic model under L1 or bounds."""

import numpy as np

from fastlogreg_kernels.machine import CALL_WORK, DENSE_PRODUCT_WORK

from ...data import Array
from ...model.penalty import Penalty
from .cholesky import Cholesky

MAX_ROUNDS = 50  # of coordinate descent and exact solves. An unfinished step still goes downhill.
LEAST_SWEEPS, UNKNOWNS_PER_SWEEP = 10, 16  # of coordinate descent in a round, which then costs about an exact solve
EXACT_TOL, INEXACT_TOL = 1e-7, 1e-4  # at which coordinate descent stops: a sweep's part of the gain so far
INEXACT_ROUND = 1e-2  # likewise for a whole round
INEXACT_SOLVES = 3  # on ever fewer free coefficients, before coordinate descent takes over again
UNKNOWNS_PER_UPDATE = 2  # once more have met a bound, a new factor of the rest is cheaper to solve with
RELATIVE_GAP = 1e-12  # of the step's squared length under the Hessian: what a solve with a ridge can reach
GRADIENT_ROUNDING = 1e-14  # relative to its terms. Without it, a start at the optimum never counts as solved.


class NonsmoothQuadratic:
    """A quadratic plus the L1 term, within bounds, and a point `x` on the way to its minimum. All is flat.

    Coordinate descent finds which coefficients are free. It is slow on correlated columns, so it
    alternates with exact solves on those.
    """

    def __init__(
        self, hessian: Array, grad: Array, theta: Array, penalty: Penalty, shift_invariant: bool = False
    ) -> None:
        self.hessian, self.penalty, self.n_scores = hessian, penalty.tiled(len(theta)), len(theta)
        self.shift_invariant = shift_invariant
        self.by_column, self.start = penalty, theta.reshape(-1)
        self.x, self.grad = self.start.copy(), grad.reshape(-1).copy()
        self.start_grad, self.weak = grad.reshape(-1), False  # whether the last exact solve met a weak direction

    def minimize(self, exact: bool) -> bool:
        """Returns whether the minimum was reached exactly."""
        x, penalty = self.x, self.penalty
        affordable = 1 + int(CALL_WORK / DENSE_PRODUCT_WORK) // len(x) ** 2  # Ctrl-C must wait for a call
        sweeps = min(LEAST_SWEEPS + len(x) // UNKNOWNS_PER_SWEEP, affordable)
        for _ in range(MAX_ROUNDS):
            before = self._value()
            converged = penalty.coordinate_descent(
                self.hessian, self.grad, x, sweeps, EXACT_TOL if exact else INEXACT_TOL
            )
            if self.shift_invariant:
                self._shift_classes()
            if converged and not exact:
                return False
            for _ in range(len(x) if exact else INEXACT_SOLVES):
                if not (blocked := self._solve_free()):
                    break
            # With a weak direction, the matrix has too few digits for further rounds to help.
            if not blocked and (self.weak or self._is_optimal()):
                return True
            if not exact and self._value() > before * (1 + INEXACT_ROUND):
                break
        return False

    def finish_with(self, cholesky: Cholesky, free: Array) -> None:
        """Go towards the minimum over the free coefficients by a more accurate factor, up to the first bound."""
        x, held = self.x, self.x - self.start
        held[free] = 0
        subgrad = (self.start_grad + self.penalty.nonsmooth_gradient(x) + self.hessian @ held)[free]
        lower, upper = self.penalty.orthant(x, 0 * x)
        x[free] = _up_to_bound(x[free], self.start[free] - cholesky.solve(subgrad) - x[free], lower[free], upper[free])

    def _value(self) -> float:
        """Relative to the start's."""
        return self.penalty.linear_change(self.start, (self.start_grad + self.grad) / 2, self.x)

    def _is_optimal(self) -> bool:
        x, step, diagonal = self.x, self.x - self.start, self.hessian.diagonal()
        subgrad, rounding = self.penalty.subgradient(x, self.grad), GRADIENT_ROUNDING**2 * diagonal @ (1 + x * x)
        return (subgrad * subgrad / diagonal).sum() <= RELATIVE_GAP * (step @ self.hessian @ step) + rounding

    def _shift_classes(self) -> None:
        """Take the common shift with the least L1 term. Where there is L2, the exact solves find it instead."""
        table = self.x.reshape(self.n_scores, -1)
        if (shift := self.by_column.best_shift(table) * (self.by_column.curvature == 0)).any():
            moved, change = (table - shift).reshape(-1), self.hessian @ np.tile(shift, self.n_scores)
            if self.penalty.linear_change(self.x, self.grad - change / 2, moved) <= 0:  # a raised diagonal resists it
                self.x[:] = moved
                self.grad -= change

    def _solve_free(self) -> bool:
        """Step towards the minimum over the free coefficients. Returns whether a bound of their orthant blocked it."""
        x, subgrad = self.x, self.penalty.subgradient(self.x, self.grad)
        lower, upper = self.penalty.orthant(x, subgrad)
        free = np.flatnonzero((lower < x) & (x < upper))
        if not len(free):
            return False
        rows, here, subgrad, lower, upper = self.hessian[free], x[free], subgrad[free], lower[free], upper[free]
        cholesky = Cholesky(rows[:, free])
        step, self.weak = -cholesky.solve(subgrad), not cholesky.pivots().all()
        moved = np.clip(here + step, lower, upper)
        blocked = bool((moved != here + step).any())
        change = (moved - here) @ rows
        if blocked and (subgrad + 0.5 * change[free]) @ (moved - here) >= 0:  # the projected step goes uphill
            moved = _along_bounds(cholesky, here, step, lower, upper)
            change = (moved - here) @ rows
            if not (subgrad + 0.5 * change[free]) @ (moved - here) < 0:  # the updates have lost their digits
                moved = _up_to_bound(here, step, lower, upper)
                change = (moved - here) @ rows
        x[free] = moved
        self.grad += change
        return blocked


def _along_bounds(cholesky: Cholesky, x: Array, step: Array, lower: Array, upper: Array) -> Array:
    """Follow Newton's step, and hold each coefficient that meets a bound. That updates the inverse by rank one."""
    updates = np.empty((1 + len(x) // UNKNOWNS_PER_UPDATE, len(x)))
    free = np.ones(len(x), bool)
    for k in range(len(updates)):
        moved = _up_to_bound(x, step, lower, upper)
        step, x = (x + step - moved) * free, moved
        if not len(hit := np.flatnonzero(free & ((x == lower) | (x == upper)))):
            break
        j = hit[0]
        column = cholesky.solve(1.0 * (np.arange(len(x)) == j)) - updates[:k, j] @ updates[:k]
        if not column[j] > 0:
            break
        free[j], updates[k] = False, column / np.sqrt(column[j])
        step = (step - column * (step[j] / column[j])) * free
    return x


def _up_to_bound(x: Array, step: Array, lower: Array, upper: Array) -> Array:
    """As much of the step as stays within the bounds: the ratio test."""
    bound = np.where(step > 0, upper, lower)
    room = np.divide(bound - x, step, out=np.full(len(x), np.inf), where=step != 0)
    length = min(room.min(), 1)
    return np.where(room <= length, bound, x + length * step)
