"""Minimise a quadratic model: by Cholesky if it is smooth, and otherwise by coordinate descent."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs

from fastlogreg_kernels.backends import compiled

from ...data import Array
from ..penalty import Penalty

WEAK = 1e-10  # a pivot under this part of its diagonal entry has lost most of its digits
MOST_WEAK = 32  # more weak directions than this come from exact collinearity, for which the ridge is right
NULL = 1e-7  # of the ridge: a direction with less curvature than this has none


class Cholesky:
    """Solves with a positive semi-definite matrix. Collinear columns get the least ridge that rounding allows."""

    def __init__(self, matrix: Array) -> None:
        ridge, self.diagonal = 1e-13, matrix.diagonal().copy()
        self.weak: tuple[Array, Array, Array] | None = None
        while True:
            shifted = matrix.copy()
            shifted.reshape(-1)[:: len(matrix) + 1] *= 1 + ridge
            self.factor, failed = dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)
            ridge *= 100
            if not failed or ridge > 1e3:
                break

    def pivots(self) -> Array:
        """The curvature that each unknown adds to those before it, or zero where that is lost in rounding."""
        pivots = self.factor.diagonal() ** 2
        return pivots * (pivots > WEAK * self.diagonal)

    def measure_weak_directions(self, product: Callable[[Array], Array]) -> None:
        """Replace the ridge by the true curvature, given the matrix's product with each line of a table.

        A Gram matrix cannot hold a curvature under about 1e-13 of its diagonal, as between two timestamps. A product
        that goes through the rows can. This eliminates the other directions, and keeps the Schur complement.
        """
        weak = np.flatnonzero(self.pivots() == 0)
        if not 0 < len(weak) <= MOST_WEAK:
            return
        directions = dtrsm(1, self.factor, 1.0 * (np.arange(len(self.factor))[:, None] == weak), lower=True, trans_a=1)
        coupling = dtrsm(1, self.factor, product(directions.T).T, lower=True)
        own, coupling[weak] = coupling[weak], 0
        if np.isfinite(complement := (own + own.T) / 2 - coupling.T @ coupling).all():
            values, vectors = np.linalg.eigh(complement)
            self.weak = weak, coupling, (vectors / np.where(values > NULL, values, 1)) @ vectors.T

    def solve(self, right: Array, weak: bool = True) -> Array:
        """Unless `weak`, weak directions keep their ridge."""
        measured = self.weak if weak else None
        if not measured and not right.size == len(right) > 100:  # where LAPACK would repack the factor for one vector
            return dpotrs(self.factor, right, lower=True)[0]
        half = dtrsv(self.factor, right.ravel(), lower=True)
        if measured:
            positions, coupling, inverse = measured
            own = inverse @ (half[positions] - half @ coupling)
            half -= coupling @ own
            half[positions] = own
        return dtrsv(self.factor, half, lower=True, trans=True, overwrite_x=True).reshape(right.shape)


def dependent_columns(gram: Array) -> Array:
    """The columns that are combinations of the intercept, which is last, and of the columns before them."""
    matrix = np.roll(gram, 1, axis=(0, 1))
    lengths = matrix.diagonal().copy()
    np.fill_diagonal(matrix, np.where(lengths > 0, lengths, 1))
    return np.flatnonzero(((Cholesky(matrix).pivots() == 0) | (lengths == 0))[1:])


class KinkedQuadratic:
    """A quadratic plus the L1 term, within bounds, and a point `x` on the way to its minimum. All is flat.

    Coordinate descent finds which coefficients are free. It is slow on correlated columns, so it
    alternates with exact solves on those.
    """

    def __init__(self, hessian: Array, grad: Array, theta: Array, penalty: Penalty) -> None:
        self.hessian, self.penalty, self.n_scores = hessian, penalty.tiled(len(theta)), len(theta)
        self.by_column, self.start = penalty, theta.reshape(-1)
        self.x, self.grad = self.start.copy(), grad.reshape(-1).copy()

    def minimize(self, exact: bool) -> bool:
        """Returns whether the minimum was reached exactly."""
        x, penalty = self.x, self.penalty
        arrays = self.hessian, self.grad, x, penalty.l1, penalty.lower, penalty.upper
        sweeps = min(10 + len(x) // 16, 1 + 300_000_000 // len(x) ** 2)  # Ctrl-C must wait for a call
        for _ in range(50):
            settled = compiled.coordinate_descent(*arrays, sweeps, 1e-7 if exact else 1e-4)
            if self.n_scores > 1:
                self._shift_classes()
            if settled and not exact:
                return False
            for _ in range(len(x) if exact else 3):
                gain, blocked = self._solve_free()
                if not blocked:
                    break
            slope = penalty.slope(x, self.grad)
            left = (slope * slope / self.hessian.diagonal()).sum()
            if (
                not blocked
                and left <= 1e-12 * (gain + (x - self.start) @ self.hessian @ (x - self.start)) + self._noise()
            ):
                return True
        return False

    def _noise(self) -> float:
        return 1e-28 * float(self.hessian.diagonal() @ (1 + self.x * self.x))

    def _shift_classes(self) -> None:
        """Only under L1 alone, since with L2 the exact solves see along that shift."""
        table = self.x.reshape(self.n_scores, -1)
        if (shift := self.by_column.best_shift(table) * (self.by_column.l2 == 0)).any():
            table -= shift
            self.grad -= self.hessian @ np.tile(shift, self.n_scores)

    def _solve_free(self) -> tuple[float, bool]:
        """Step towards the minimum over the free coefficients. Returns its gain, and whether a kink was in the way."""
        x, slope = self.x, self.penalty.slope(self.x, self.grad)
        lower, upper = self.penalty.face(x, slope)
        free = np.flatnonzero((lower < x) & (x < upper))
        if not len(free):
            return 0.0, False
        rows, here, slope, lower, upper = self.hessian[free], x[free], slope[free], lower[free], upper[free]
        step = -Cholesky(rows[:, free]).solve(slope)
        moved = np.clip(here + step, lower, upper)
        blocked = bool((moved != here + step).any())
        change = (moved - here) @ rows
        if blocked and (slope + 0.5 * change[free]) @ (moved - here) >= 0:  # so go only as far as the first kink
            wall = np.where(step > 0, upper, lower)
            room = np.divide(wall - here, step, out=np.full(len(free), np.inf), where=step != 0)
            moved = np.where(room <= room.min(), wall, here + room.min() * step)
            change = (moved - here) @ rows
        x[free] = moved
        self.grad += change
        return -float(slope @ (moved - here)), blocked
