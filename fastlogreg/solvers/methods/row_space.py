"""For L2 on more columns than rows. The optimum is a combination of the rows, so it can be sought among those.

With X X' = L L', the fit to X has the scores of the fit to the square matrix L. See Hastie and Tibshirani (2004),
"Efficient quadratic regularization for expression arrays". The certificate still judges the result on X.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import log10

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from fastlogreg_kernels.machine import BLOCK_WORK, CALL_WORK, DENSE_PRODUCT_WORK, THREAD_WORK
from fastlogreg_kernels.threads import map_shares

from ...data import Array, Dense
from ...model import Scaling
from ..costs import pass_work
from ..floats import TINY
from ..objective import EPSILON, Objective
from ..problem import Problem, Settings

SINGLE_RANGE = 100  # float32 serves if no column weighs more than this many typical ones
SINGLE_ROUNDING = 1e-6  # a smaller part of a row's squared norm is lost in such a Gram matrix
LARGEST_NORM = 1e11  # beyond this, the rounding of a Gram matrix moves scores by more than the certificate allows
NORM_RANGE = 1e6  # beside a row that is longer than most by this factor, the reduced problem is harder than the whole
MEAN_SQUARE = 0.1  # of a scaled value, roughly
PASSES_A_DIGIT = 15  # what L-BFGS needs for each power of ten in the rows' squared norm over the penalty


def pays(objective: Objective) -> bool:
    """Whether the rows' Gram matrix costs less than L-BFGS would."""
    data, penalty, n, d = objective.data, objective.penalty, objective.n_rows, objective.n_columns
    if d < 2 * n or data.features.skips_zeros or not (data.random_access and penalty.smooth) or penalty.free[:-1].any():
        return False
    norm = MEAN_SQUARE * data.total_weight / n * (1 / penalty.curvature[:-1]).sum()
    saved = PASSES_A_DIGIT * log10(1 + norm) * pass_work(objective)
    return norm < LARGEST_NORM and n * n * d * DENSE_PRODUCT_WORK / 2 < saved


class RowSpace:
    def __init__(self, objective: Objective, gram: Array, rounding: float) -> None:
        """Pivoting leaves out rows that are combinations of others, so that copies keep equal scores."""
        self.objective, norms = objective, np.sqrt(gram.diagonal()) + TINY
        factor, pivots, rank, _ = dpstrf(gram / norms / norms[:, None], tol=rounding, lower=True)
        root = np.empty((len(gram), rank))
        root[pivots - 1] = np.tril(factor[:, :rank])
        root *= norms[:, None]
        self.basis = pivots[:rank] - 1
        self.triangle = root[self.basis]
        settings = Settings(1.0, fit_intercept=bool(objective.scaling.inv_scale[-1]))
        self.base = Problem(replace(objective.data.resident, features=Dense(root)), settings).base

    @classmethod
    def of(cls, objective: Objective) -> "RowSpace | None":
        """None if the rows' norms turn out to be too large or too uneven, or not finite."""
        gram, single = _gram(objective)
        norms, row_weight = gram.diagonal(), objective.data.total_weight / objective.n_rows
        if not 0 < norms.max() < min(LARGEST_NORM / row_weight, NORM_RANGE * np.median(norms)):
            return None
        return cls(objective, gram, SINGLE_ROUNDING if single else len(gram) * EPSILON)

    def reduced(self, objective: Objective) -> Objective:
        """Of an objective on the same data, whose penalty is a multiple of the first's."""
        return self.base.times(objective.penalty.curvature[0] / self.objective.penalty.curvature[0])

    def lifted(self, theta: Array) -> Array:
        """The coefficients of all columns that give the same scores. One pass."""
        objective, params = self.objective, self.base.to_params(theta)
        mix = np.zeros((objective.n_rows, len(theta)))
        mix[self.basis] = solve_triangular(self.triangle, params[:, :-1].T, trans="T", lower=True, check_finite=False)
        raw = objective.data.transposed_product(lambda block: mix[block.start : block.start + len(block.y)], len(theta))
        whole = objective.scaled_gradient(raw, 0.0)
        whole[:, :-1] /= objective.penalty.curvature[:-1]
        whole[:, -1] = params[:, -1]
        return objective.balanced(whole)


def _gram(objective: Objective) -> tuple[Array, bool]:
    """Of the centred rows, with each column over the root of its L2 weight; and whether it is from float32."""
    data, (n, d) = objective.data.resident, objective.data.features.shape
    centre, inv_scale = objective.scaling
    variances = 1 / objective.penalty.curvature[:-1]
    top = variances.max()  # kept out of the products, so that they stay within the range of float32
    scaling = Scaling(centre, inv_scale * np.append(np.sqrt(variances / top), 0))
    single = n * n * d * DENSE_PRODUCT_WORK > CALL_WORK and top < SINGLE_RANGE * np.median(variances[:: 1 + d // 1000])

    def add_up(shares: Iterator[slice]) -> Array:
        gram = np.zeros((n, n))
        for part in shares:
            columns = np.arange(part.start, part.stop)
            features = data.features.column_range(part).block(slice(0, n))
            rows = features.scaled_rows(slice(None), scaling.take(columns), np.float32 if single else np.float64)
            gram += rows @ rows.T
        return gram

    data.meter.work += data.features.work
    n_threads = min(data.n_threads, 1 + d // (4 * n), 1 + data.features.work // THREAD_WORK)
    gram = top * np.sum(map_shares(add_up, d, max(2 * BLOCK_WORK // n, n), n_threads), axis=0)
    return gram, bool(single)
