"""Solve with a Gram matrix whose columns may be collinear, exactly or almost.

A direction is *weak* if its curvature is too small for the matrix to hold, and *null* if it has none at all.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs

from fastlogreg_kernels.machine import TRIANGULAR_SOLVES

from ...data import Array

RIDGE = 1e-13  # of the diagonal: about the rounding of a Gram matrix
WEAK = 1e-10  # a pivot under this part of its diagonal entry has lost most of its digits
NULL = 1e-15  # a combination of columns that is no larger than this part of its terms is only their rounding
RIDGE_GROWTH, MAX_RIDGE = 100, 1e3  # a failed factorisation is retried (Nocedal and Wright, algorithm 3.3)
SMALL_PIVOT = 1e-4  # of its diagonal entry. Larger ones cannot amplify the ridge much beyond WEAK in a later pivot.
N_PROBES = 4  # of Hutchinson's estimator, which need only tell a share near 1 from one near 0
RIDGE_SHARE = 0.2  # a pivot that owes more than this to the ridge counts as weak
MAX_REFINEMENTS = 6  # of the weak directions. Each takes a pass, and gains three digits or more.
CLEAR_CURVATURE = 1e-7  # of the ridge's: above this, a measured curvature needs no refinement
ERROR_MARGIN = 10  # refinement stops once its error is this many times under what it must resolve


class WeakDirections(NamedTuple):
    """A block factorisation: the other unknowns, and directions that are conjugate to them and to each other."""

    strong: Array  # a mask of the other unknowns
    strong_factor: "Cholesky"
    directions: Array  # one in each column
    curvatures: Array


class Cholesky:
    """Of a positive semi-definite matrix. Collinear columns get the least ridge that rounding allows."""

    def __init__(self, matrix: Array) -> None:
        ridge, self.matrix = RIDGE, matrix
        self.measured: WeakDirections | None = None
        while True:
            shifted = matrix.copy()
            shifted.reshape(-1)[:: len(matrix) + 1] *= 1 + ridge
            self.factor, failed = dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)
            ridge *= RIDGE_GROWTH
            if not failed or ridge > MAX_RIDGE:
                break

    def pivots(self) -> Array:
        """The curvature that each unknown adds to those before it, or zero where that is only rounding."""
        pivots = self.factor.diagonal() ** 2
        diagonal = self.matrix.diagonal()
        if (pivots > SMALL_PIVOT * diagonal).all():
            return pivots
        # After a small pivot, a later one may consist of the ridge of far larger columns. Random signs estimate that.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(pivots), N_PROBES))
        probes = signs * np.sqrt(RIDGE * diagonal)[:, None]
        from_ridge = (dtrsm(1, self.factor, probes, lower=True) ** 2).mean(axis=1)
        return pivots * (pivots > WEAK * diagonal) * (from_ridge < RIDGE_SHARE)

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
        strong_factor = Cholesky(self.matrix[np.ix_(strong, strong)])
        directions = 1.0 * (np.arange(len(strong))[:, None] == weak)
        directions[strong] = -strong_factor.solve(self.matrix[np.ix_(strong, weak)])
        directions /= np.sqrt(RIDGE * self.matrix.diagonal() @ directions**2)  # so that the ridge's curvature is 1
        for attempt in range(MAX_REFINEMENTS):  # each makes the directions more nearly conjugate to the strong columns
            products = product(directions.T).T
            correction = strong_factor.solve(products[strong])
            coupling = correction.T @ products[strong]
            if not np.isfinite(schur := directions.T @ products - coupling).all():
                return
            values, vectors = np.linalg.eigh((schur + schur.T) / 2)
            directions[strong] -= correction
            directions = directions @ vectors
            rounding, error = (NULL * norms @ np.abs(directions)) ** 2, coupling.trace()
            clear = values[0] > max(CLEAR_CURVATURE, error)
            if clear or (attempt and ERROR_MARGIN * error < max(values[0], rounding.min())):
                break
        if (curved := values > rounding + error).any():
            self.measured = WeakDirections(strong, strong_factor, directions, np.where(curved, values, 1))

    def solve(self, right: Array, measured: bool = True) -> Array:
        """Unless `measured`, weak directions keep their ridge."""
        if measured and self.measured:
            strong, strong_factor, directions, curvatures = self.measured
            solution = directions @ (right @ directions / curvatures)
            solution[strong] += strong_factor.solve(right[strong])
            return solution
        if right.size == len(right) > TRIANGULAR_SOLVES:
            half = dtrsv(self.factor, right.ravel(), lower=True)
            return dtrsv(self.factor, half, lower=True, trans=True, overwrite_x=True).reshape(right.shape)
        return dpotrs(self.factor, right, lower=True)[0]


def dependent_columns(gram: Array) -> Array:
    """The columns that are combinations of the intercept, which is last, and of the columns before them."""
    matrix = np.roll(gram, 1, axis=(0, 1))
    lengths = matrix.diagonal().copy()
    np.fill_diagonal(matrix, np.where(lengths > 0, lengths, 1))
    return np.flatnonzero(((Cholesky(matrix).factor.diagonal() ** 2 < WEAK * lengths) | (lengths == 0))[1:])
