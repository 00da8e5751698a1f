"""What either method of estimation hands to the summary."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpstrf

from ..data import Array
from ..data.tables.gaps import to_zero_filled
from ..data.tables.schema import Schema
from ..model import Loss, Scaling, loss_for
from .rank import Terms

CANCELLED = 1e-7  # a sum under this part of its terms is their rounding


@dataclass
class Coefficients:
    """Of the scaled columns, where no variance is lost in rounding. Matrices are over theta.ravel()."""

    n_classes: int
    base: int  # the class that the others are compared with. If it has a row of theta, that is zero.
    scaling: Scaling
    schema: Schema | None
    terms: Terms
    theta: Array
    cov: Array
    bread: Array  # the inverse information, which is `cov` unless that is a sandwich
    directions: Array  # that separate the classes; see `limit`
    undetermined: Array  # a basis of the moves that change no probability in the limit

    @property
    def loss(self) -> Loss:
        return loss_for(self.n_classes)

    @property
    def compared(self) -> Array:
        return compared_scores(self.loss, self.base)

    def to_params(self, theta: Array) -> Array:
        """In the data's units, with gaps read as means. `theta` may have more axes in front."""
        params = theta * self.scaling.inv_scale
        params[..., -1] -= theta @ self.scaling.shift
        return params

    @cached_property
    def reader(self) -> sp.csr_array:
        """Row j turns a row of theta into coefficient j, as `coef_` has it but with the dropped terms at zero."""
        matrix = to_zero_filled(self.to_params(np.eye(self.theta.shape[1])), self.schema)
        free, dropped, aliases, _ = self.terms
        if matrix[np.ix_(free, dropped)].any():  # a dropped `[missing]` term would hold a multiple of its number's
            moves = aliases @ matrix
            matrix -= matrix[:, dropped] @ np.linalg.lstsq(moves[:, dropped], moves)[0]
        return sp.csr_array(matrix.T)

    def readers(self, terms: Array) -> sp.csr_array:
        """The rows that give these coefficients from theta.ravel(), class after class."""
        return self.in_each_class(self.reader[terms])

    def in_each_class(self, rows: sp.csr_array) -> sp.csr_array:
        """Rows over one class's terms, as rows over theta.ravel() for each class but the base."""
        if not self.loss.shift_invariant:
            return rows
        return sp.csr_array(sp.kron(sp.eye_array(len(self.theta), format="csr")[self.compared], rows, "csr"))

    def drifts(self, rows: Array | sp.csr_array) -> Array:
        """How each of these linear functions changes along each undetermined move. An estimable one does not."""
        drifts = rows @ self.undetermined.T
        return drifts * (np.abs(drifts) > CANCELLED * (abs(rows) @ np.abs(self.undetermined.T)))

    def root(self, cov: Array) -> Array:
        """Lines of `params`. A function's variance is the sum of the squares of its changes along them."""
        used = np.flatnonzero(cov.diagonal() > 0)
        spread = np.sqrt(cov.diagonal()[used])
        factor, order, rank, _ = dpstrf(cov[np.ix_(used, used)] / spread / spread[:, None])
        lines = np.zeros((rank, self.theta.size))
        lines[:, used[order - 1]] = np.triu(factor[:rank]) * spread[order - 1]
        return self.to_params(lines.reshape(rank, *self.theta.shape))


class Counts(NamedTuple):
    n_obs: float  # the rows that have trials, each as often as its weight says
    log_orderings: float  # what the likelihood of counts has beyond that of their trials in one order
    deviance: float
    dispersion: float


class Estimate(NamedTuple):
    coefficients: Coefficients
    n_rows: int
    class_totals: Array
    log_likelihood: float
    null_log_likelihood: float
    constant: Array  # see `rank.constant_terms`
    units: Array  # see `display_units`
    n_clusters: int = 0
    n_separated: int = 0  # the rows that the limit predicts exactly
    penalised_log_likelihood: float = np.nan
    likelihood_ratio: float | None = None  # the statistic, if it is not the plain one
    conf_int: Array | None = None  # if not Wald's; this and `p_value` are of the terms as `coef_` has them
    p_value: Array | None = None
    counts: Counts | None = None

    @property
    def n_free(self) -> int:
        """The parameters, the infinite ones included."""
        return len(self.coefficients.terms.free) * (self.coefficients.n_classes - 1)


def compared_scores(loss: Loss, base: int) -> Array:
    """The rows of theta that belong to the classes other than the base."""
    scores = np.arange(loss.n_scores)
    return np.delete(scores, base) if loss.shift_invariant else scores


def placed(matrix: Array, entries: Array, size: int) -> Array:
    """A matrix over some entries, as one over all."""
    whole = np.zeros((size, size))
    whole[np.ix_(entries, entries)] = matrix
    return whole


def display_units(scaling: Scaling, gram: Array, max_abs: Array) -> Array:
    """For each column, 1, or a power of ten near its spread if that is far from 1."""
    inv_scale, squares, total = scaling.inv_scale[:-1], gram.diagonal()[:-1], gram[-1, -1]
    variance = squares / total - (gram[-1, :-1] / total) ** 2 if total else max_abs[:-1] ** 2 / 10
    deviation, extent = np.sqrt(np.maximum(variance, 0)) / inv_scale, max_abs[:-1] / inv_scale
    size = np.where(deviation >= 10, deviation, np.where((extent > 0) & (extent < 0.1), extent, 1))
    return 10 ** np.floor(np.log10(size))
