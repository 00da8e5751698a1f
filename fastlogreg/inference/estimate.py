"""Which terms can be estimated, and what either method of estimation hands to the summary."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..data import Array
from ..data.tables.gaps import means_of, to_zero_filled
from ..data.tables.schema import Schema
from ..model import Scaling
from ..solvers.curvature.cholesky import dependent_columns
from ..solvers.objective import Objective

AT_BOUND, COLLINEAR, CONSTANT = "at bound", "collinear", "constant"


class Estimate(NamedTuple):
    """In the data's own units. Arrays have a row for each class but the base, and the intercept last."""

    coef: Array
    cov: Array  # over coef.ravel()
    marks: Array  # for each term, why it gets no figures, or ""
    n_free: int  # the parameters estimated
    n_rows: int
    log_likelihood: float
    null_log_likelihood: float
    constant: Array  # see `constant_terms`
    n_clusters: int = 0
    penalised_log_likelihood: float = np.nan
    likelihood_ratio: float | None = None  # the statistic, if it is not the plain one
    conf_int: Array | None = None  # if not Wald's; this and `p_value` are of the terms as `coef_` has them
    p_value: Array | None = None

    def zero_filled(self, schema: Schema | None) -> "Estimate":
        """With `coef` and `cov` for the terms as `coef_` has them, rather than as they were fitted."""
        cov = _mapped(self.cov, partial(to_zero_filled, schema=schema), len(self.marks))
        return self._replace(coef=to_zero_filled(self.coef, schema), cov=cov)


def terms_at_bounds(coef: Array, bounds: tuple[Array, Array] | None, schema: Schema | None = None) -> Array:
    if bounds is None:
        return np.empty(0, np.intp)
    lower, upper = bounds
    slack = 1e-15 * np.abs(to_zero_filled(coef, schema) - coef).max(axis=0)  # lost in storing a `[missing]` term
    if len(coef) > 1:  # a shift common to all classes is free, so only the width of the range can bind
        return np.flatnonzero(np.ptp(coef, axis=0) >= (upper - lower) * (1 - 1e-12) - slack)
    return np.flatnonzero(np.isclose(coef[0], lower, 1e-12, slack) | np.isclose(coef[0], upper, 1e-12, slack))


def classify_terms(objective: Objective, gram: Array, at_bounds: Array, schema: Schema | None) -> tuple[Array, Array]:
    """The terms to estimate, which span all that are not at a bound, and each term's mark.

    Every term of a linear dependence is marked, not only its last: the data determine none of them.
    """
    inv_scale, lengths = objective.scaling.inv_scale, gram.diagonal()
    unbound = np.setdiff1d(np.arange(len(gram)), at_bounds)
    dependent = unbound[dependent_columns(gram[np.ix_(unbound, unbound)])]
    free = np.setdiff1d(unbound[inv_scale[unbound] > 0], dependent)
    marks = np.full(len(gram), "", object)
    marks[at_bounds], marks[dependent] = AT_BOUND, CONSTANT
    if len(dependent := dependent[lengths[dependent] > 0]):
        unseen = np.zeros((len(dependent), len(gram)))  # moves of theta that change no score
        unseen[:, free] = -(inverse(gram[np.ix_(free, free)]) @ gram[np.ix_(free, dependent)]).T
        unseen[range(len(dependent)), dependent] = 1
        shares = np.abs(unseen) * np.sqrt(lengths / lengths[dependent, None])
        involved = shares > 1e-6
        # The scaling's intercept is at the centre of the data, and the user's is at zero.
        parts = unseen * involved * np.append(-(objective.scaling.centre * inv_scale)[:-1], 1)
        involved[:, -1] = np.abs(parts.sum(axis=1)) > 1e-7 * np.abs(parts).sum(axis=1)
        varies = involved[:, :-1].sum(axis=1) > 1
        marks[involved[varies].any(axis=0)] = COLLINEAR
        slopes = means_of(schema)[0]  # in `coef_`, the `[missing]` term that follows each includes a multiple of it
        marks[slopes[(marks[slopes] == COLLINEAR) & (marks[slopes + 1] == "")] + 1] = COLLINEAR
    return free, marks


def constant_terms(objective: Objective, free: Array) -> Array:
    """Coefficients that give every row a score of 1, or all zeros if the free terms have none.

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
            constant[free] = theta * inv_scale[free] * (theta**2 * square.diagonal() > 1e-14 * total)
    return constant


def contrasts(constant: Array) -> Array:
    """Rows whose products with the coefficients are all zero only at the multiples of `constant`."""
    rows = np.eye(len(constant))
    if not constant.any():
        return rows
    pivot = np.abs(constant).argmax()
    rows[:, pivot] = -constant / constant[pivot]
    return np.delete(rows, pivot, axis=0)


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix. Raises LinAlgError for any other."""
    return cho_solve(cho_factor(matrix, check_finite=False), np.eye(len(matrix)), check_finite=False)


def in_own_units(objective: Objective, cov: Array, unknowns: Array, n_rows: int) -> Array:
    """A covariance of some entries of a theta with this many rows, as one of all its coefficients."""
    size = objective.shape[1]
    whole = np.zeros((n_rows * size, n_rows * size))
    whole[np.ix_(unknowns, unknowns)] = cov
    return _mapped(whole, objective.to_params, size)


def _mapped(cov: Array, linear: Callable[[Array], Array], size: int) -> Array:
    """The covariance after a linear map of each class's `size` coefficients."""
    for _ in range(2):
        cov = linear(cov.reshape(-1, size)).reshape(cov.shape).T
    return cov
