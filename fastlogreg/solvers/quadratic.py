"""Minimise a quadratic model: by Cholesky if it is smooth, and otherwise by coordinate descent."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastlogreg_kernels.backends import compiled

from ..data import Array
from .penalty import Penalty


class Cholesky:
    """Solves with a positive semi-definite matrix. Collinear columns get the least ridge that rounding allows."""

    def __init__(self, matrix: Array) -> None:
        ridge = 1e-13
        while True:
            shifted = matrix.copy()
            shifted.reshape(-1)[:: len(matrix) + 1] *= 1 + ridge
            self.factor, failed = dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)
            ridge *= 100
            if not failed or ridge > 1e3:
                break

    def solve(self, right: Array) -> Array:
        return dpotrs(self.factor, right, lower=True)[0]


def dependent_columns(gram: Array) -> Array:
    """The columns that are combinations of the intercept, which is last, and of the columns before them."""
    matrix = np.roll(gram, 1, axis=(0, 1))
    lengths = matrix.diagonal().copy()
    np.fill_diagonal(matrix, np.where(lengths > 0, lengths, 1))
    left = Cholesky(matrix).factor.diagonal() ** 2
    return np.flatnonzero(((left < 1e-10 * lengths) | (lengths == 0))[1:])


def minimize_kinked(hessian: Array, grad: Array, start: Array, penalty: Penalty, exact: bool) -> Array:
    """The minimum of a quadratic plus the L1 term, within the bounds. All arrays are flat.

    Coordinate descent finds which coefficients are free. It is slow on correlated columns, so it
    alternates with an exact solve on those.
    """
    x, grad = start.copy(), grad.copy()
    sweeps = 10 + len(x) // 16
    for _ in range(30 + len(x) // 4):
        settled = compiled.coordinate_descent(
            hessian, grad, x, penalty.l1, penalty.lower, penalty.upper, sweeps, 1e-7 if exact else 1e-4
        )
        if settled and not exact:
            break
        slope = penalty.slope(x, grad)
        lower, upper = penalty.face(x, slope)
        inside = (lower < x) & (x < upper)
        free = np.flatnonzero(inside)
        if not len(free):
            break
        rows = hessian[free]
        step = -Cholesky(rows[:, free]).solve(slope[free])
        here, lower, upper = x[free], lower[free], upper[free]
        moved = np.clip(here + step, lower, upper)
        blocked = (moved != here + step).any()
        change = (moved - here) @ rows
        if blocked and (slope[free] + 0.5 * change[free]) @ (moved - here) >= 0:  # so go only as far as the first kink
            wall = np.where(step > 0, upper, lower)
            room = np.divide(wall - here, step, out=np.full(len(free), np.inf), where=step != 0)
            moved = np.where(room <= room.min(), wall, here + room.min() * step)
            change = (moved - here) @ rows
        x[free] = moved
        grad += change
        if not blocked and not penalty.slope(x, grad)[~inside].any():
            break
        if not blocked and settled and abs(step @ slope[free]) <= 1e-12 * ((x - start) @ hessian @ (x - start)):
            break
    return x
