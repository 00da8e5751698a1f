"""Solve with a Gram matrix whose columns may be collinear, exactly or almost."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs

from ...data import Array

RIDGE = 1e-13  # of the diagonal: about the rounding of a Gram matrix
WEAK = 1e-10  # a pivot under this part of its diagonal entry has lost most of its digits
NULL = 1e-15  # a combination of columns that is no larger than this part of its terms is only their rounding


class Cholesky:
    """Of a positive semi-definite matrix. Collinear columns get the least ridge that rounding allows."""

    def __init__(self, matrix: Array) -> None:
        ridge, self.matrix = RIDGE, matrix
        self.measured: tuple[Array, Cholesky, Array, Array] | None = None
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
        diagonal = self.matrix.diagonal()
        if (pivots > 1e-4 * diagonal).all():
            return pivots
        # After a small pivot, a later one may consist of the ridge of far larger columns. Random signs estimate that.
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(pivots), 4)) * np.sqrt(RIDGE * diagonal)[:, None]
        from_ridge = (dtrsm(1, self.factor, probes, lower=True) ** 2).mean(axis=1)
        return pivots * (pivots > WEAK * diagonal) * (from_ridge < 0.2)

    def measure_weak_directions(self, product: Callable[[Array], Array], norms: Array, most: float) -> None:
        """Replace the ridge by the true curvature, given the matrix's product with each line of a table.

        A Gram matrix cannot hold a curvature under about 1e-13 of its diagonal, as between two timestamps, but a
        product that goes through the rows can. `norms` are those of the columns before they were centred.
        More than `most` weak directions are left alone.
        """
        strong = self.pivots() > 0
        weak = np.flatnonzero(~strong)
        if not 0 < len(weak) <= most or not strong.any():
            return
        rest = Cholesky(self.matrix[np.ix_(strong, strong)])
        directions = 1.0 * (np.arange(len(strong))[:, None] == weak)
        directions[strong] = -rest.solve(self.matrix[np.ix_(strong, weak)])
        directions /= np.sqrt(RIDGE * self.matrix.diagonal() @ directions**2)  # so that the ridge's curvature is 1
        for attempt in range(6):  # each makes the directions more nearly conjugate to the strong columns
            products = product(directions.T).T
            correction = rest.solve(products[strong])
            coupling = correction.T @ products[strong]
            if not np.isfinite(complement := directions.T @ products - coupling).all():
                return
            values, vectors = np.linalg.eigh((complement + complement.T) / 2)
            directions[strong] -= correction
            directions = directions @ vectors
            rounding, doubt = (NULL * norms @ np.abs(directions)) ** 2, coupling.trace()
            if values[0] > max(1e-7, doubt) or (attempt and 10 * doubt < max(values[0], rounding.min())):
                break
        if (real := values > rounding + doubt).any():
            self.measured = strong, rest, directions, np.where(real, values, 1)

    def solve(self, right: Array, measured: bool = True) -> Array:
        """Unless `measured`, weak directions keep their ridge."""
        if measured and self.measured:
            strong, rest, directions, curvatures = self.measured
            solution = directions @ (right @ directions / curvatures)
            solution[strong] += rest.solve(right[strong])
            return solution
        if right.size == len(right) > 100:  # LAPACK would repack the factor, as for many right-hand sides
            half = dtrsv(self.factor, right.ravel(), lower=True)
            return dtrsv(self.factor, half, lower=True, trans=True, overwrite_x=True).reshape(right.shape)
        return dpotrs(self.factor, right, lower=True)[0]


def dependent_columns(gram: Array) -> Array:
    """The columns that are combinations of the intercept, which is last, and of the columns before them."""
    matrix = np.roll(gram, 1, axis=(0, 1))
    lengths = matrix.diagonal().copy()
    np.fill_diagonal(matrix, np.where(lengths > 0, lengths, 1))
    return np.flatnonzero(((Cholesky(matrix).factor.diagonal() ** 2 < WEAK * lengths) | (lengths == 0))[1:])
