"""Minimise a quadratic model under L1 or bounds."""

import numpy as np

from ...data import Array
from ...model.penalty import Penalty
from .cholesky import Cholesky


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
        sweeps = min(10 + len(x) // 16, 1 + 300_000_000 // len(x) ** 2)  # Ctrl-C must wait for a call
        for _ in range(50):
            settled = penalty.coordinate_descent(self.hessian, self.grad, x, sweeps, 1e-7 if exact else 1e-4)
            if self.shift_invariant:
                self._shift_classes()
            if settled and not exact:
                return False
            for _ in range(len(x) if exact else 3):
                gain, blocked = self._solve_free()
                if not blocked:
                    break
            subgrad = penalty.subgradient(x, self.grad)
            left = (subgrad * subgrad / self.hessian.diagonal()).sum()
            if not blocked and (
                self.weak  # the Gram matrix has no more to say
                or left <= 1e-12 * (gain + (x - self.start) @ self.hessian @ (x - self.start)) + self._noise()
            ):
                return True
        return False

    def finish_with(self, cholesky: Cholesky, free: Array) -> None:
        """Go towards the minimum over the free coefficients as a better solver sees it, up to the first kink."""
        x, held = self.x, self.x - self.start
        held[free] = 0
        subgrad = (self.start_grad + self.penalty.nonsmooth_gradient(x) + self.hessian @ held)[free]
        lower, upper = self.penalty.orthant(x, 0 * x)
        x[free] = _up_to_bound(x[free], self.start[free] - cholesky.solve(subgrad) - x[free], lower[free], upper[free])

    def _noise(self) -> float:
        return 1e-28 * float(self.hessian.diagonal() @ (1 + self.x * self.x))

    def _shift_classes(self) -> None:
        """Only under L1 alone, since with L2 the exact solves see along that shift."""
        table = self.x.reshape(self.n_scores, -1)
        if (shift := self.by_column.best_shift(table) * (self.by_column.curvature == 0)).any():
            table -= shift
            self.grad -= self.hessian @ np.tile(shift, self.n_scores)

    def _solve_free(self) -> tuple[float, bool]:
        """Step towards the minimum over the free coefficients. Returns its gain, and whether a kink was in the way."""
        x, subgrad = self.x, self.penalty.subgradient(self.x, self.grad)
        lower, upper = self.penalty.orthant(x, subgrad)
        free = np.flatnonzero((lower < x) & (x < upper))
        if not len(free):
            return 0.0, False
        rows, here, subgrad, lower, upper = self.hessian[free], x[free], subgrad[free], lower[free], upper[free]
        cholesky = Cholesky(rows[:, free])
        step, self.weak = -cholesky.solve(subgrad), not cholesky.pivots().all()
        moved = np.clip(here + step, lower, upper)
        blocked = bool((moved != here + step).any())
        change = (moved - here) @ rows
        if blocked and (subgrad + 0.5 * change[free]) @ (moved - here) >= 0:  # so go only as far as the first kink
            moved = _up_to_bound(here, step, lower, upper)
            change = (moved - here) @ rows
        x[free] = moved
        self.grad += change
        return -float(subgrad @ (moved - here)), blocked


def _up_to_bound(x: Array, step: Array, lower: Array, upper: Array) -> Array:
    """As much of the step as stays within the bounds."""
    bound = np.where(step > 0, upper, lower)
    room = np.divide(bound - x, step, out=np.full(len(x), np.inf), where=step != 0)
    length = min(room.min(), 1)
    return np.where(room <= length, bound, x + length * step)
