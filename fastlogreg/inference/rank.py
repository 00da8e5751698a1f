"""Which terms the data can tell apart."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.lapack import dtrtri

from ..data import Array
from ..data.tables.gaps import to_zero_filled
from ..data.tables.schema import Schema
from ..model import Scaling
from ..solvers.curvature.cholesky import RIDGE, WEAK, Cholesky
from ..solvers.objective import Objective

AT_BOUND, COLLINEAR, CONSTANT, SEPARATED = "at bound", "collinear", "constant", "separated"
UNDERFLOW = 1e-200  # the kernels leave a probability of zero at the smallest normal number
NO_TERMS = np.empty(0, np.intp)


class Terms(NamedTuple):
    """The intercept is the last term."""

    free: Array  # those to estimate, which span all that are not at a bound
    dropped: Array  # those that are combinations of the intercept and of earlier terms
    aliases: Array  # for each of those, the move of theta that raises it by 1 and changes no score
    marks: Array  # for each term, why it gets no figures, or ""

    def folded(self, theta: Array) -> Array:
        """With the same scores, and zeros for the dropped terms."""
        return theta - theta[..., self.dropped] @ self.aliases


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix. Raises LinAlgError for any other."""
    return cho_solve(cho_factor(matrix, check_finite=False), np.eye(len(matrix)), check_finite=False)


def intercept_first(terms: Array, size: int) -> Array:
    """Of entries of theta.ravel(), whose rows have this size."""
    return terms[np.argsort(terms % size != size - 1, kind="stable")]


def dependent(gram: Array, order: Array) -> Array:
    """Those of these columns that are combinations of the ones before them."""
    empty = gram.diagonal()[order] < UNDERFLOW
    if not len(rest := order[~empty]):
        return order
    lengths, factor = gram.diagonal()[rest], Cholesky(gram[np.ix_(rest, rest)]).factor
    # A short column that is the difference of long ones has their ridge for a pivot.
    from_ridge = np.tril(dtrtri(factor, lower=True)[0]) ** 2 @ (RIDGE * lengths)
    return np.union1d(order[empty], rest[(factor.diagonal() ** 2 < WEAK * lengths) | (from_ridge > 0.1)])


def null_vectors(gram: Array, dropped: Array, free: Array) -> Array:
    """For each dropped column, the combination of it and the free ones that vanishes. Rounding is left out."""
    vectors, lengths = np.zeros((len(dropped), len(gram))), gram.diagonal()
    if (used := lengths[dropped] >= UNDERFLOW).any():
        weights = -(inverse(gram[np.ix_(free, free)]) @ gram[np.ix_(free, dropped[used])]).T
        shares = np.abs(weights) * np.sqrt(lengths[free] / lengths[dropped[used], None])
        vectors[np.ix_(used, free)] = weights * (shares > 1e-6)
    vectors[range(len(dropped)), dropped] = 1
    return vectors


def terms_at_bounds(coef: Array, bounds: tuple[Array, Array] | None, schema: Schema | None = None) -> Array:
    if bounds is None:
        return NO_TERMS
    lower, upper = bounds
    slack = 1e-15 * np.abs(to_zero_filled(coef, schema) - coef).max(axis=0)  # lost in storing a `[missing]` term
    if len(coef) > 1:  # a shift common to all classes is free, so only the width of the range can bind
        return np.flatnonzero(np.ptp(coef, axis=0) >= (upper - lower) * (1 - 1e-12) - slack)
    return np.flatnonzero(np.isclose(coef[0], lower, 1e-12, slack) | np.isclose(coef[0], upper, 1e-12, slack))


def classify_terms(scaling: Scaling, gram: Array, at_bounds: Array = NO_TERMS, dropped: Array | None = None) -> Terms:
    """As in R, the last term of a linear dependence is dropped, unless the fit has already chosen the `dropped`."""
    unbound = np.setdiff1d(np.flatnonzero(scaling.inv_scale), at_bounds)
    dropped = dependent(gram, intercept_first(unbound, len(gram))) if dropped is None else dropped
    free = np.setdiff1d(unbound, dropped)
    aliases, marks = null_vectors(gram, dropped, free), np.full(len(gram), "", object)
    marks[at_bounds] = AT_BOUND
    marks[dropped] = np.where(np.count_nonzero(aliases[:, :-1], axis=1) > 1, COLLINEAR, CONSTANT).tolist()
    return Terms(free, dropped, aliases, marks)


def constant_terms(objective: Objective, free: Array) -> Array:
    """The theta that gives every row a score of 1, or all zeros if the free terms have none.

    Without an intercept, a constant column or a full set of levels stands in for one, and so is in the null model.
    """
    centre, inv_scale = objective.scaling
    constant = np.zeros(len(inv_scale))
    if inv_scale[-1]:
        constant[-1] = 1
    elif len(free):
        gram = objective.data.gram(Scaling(centre, np.append(inv_scale[:-1], 1)))
        square, sums, total = gram[np.ix_(free, free)], gram[free, -1], gram[-1, -1]
        theta = np.linalg.solve(square, sums)
        if total - sums @ theta < 1e-11 * total:
            constant[free] = theta * (theta**2 * square.diagonal() > 1e-14 * total)
    return constant


def contrasts(constant: Array) -> Array:
    """Rows whose products with the coefficients are all zero only at the multiples of `constant`."""
    rows = np.eye(len(constant))
    if not constant.any():
        return rows
    pivot = np.abs(constant).argmax()
    rows[:, pivot] = -constant / constant[pivot]
    return np.delete(rows, pivot, axis=0)
