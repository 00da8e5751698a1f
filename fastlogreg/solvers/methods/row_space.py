"""For L2 on more columns than rows. The optimum is a combination of the rows, so it can be sought among those.

With X X' = L L', the fit to X has the scores of the fit to the square matrix L. See Hastie and Tibshirani (2004),
"Efficient quadratic regularization for expression arrays". The certificate still judges the result on X.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import log10

import numpy as np
from scipy.linalg import solve_triangular

from fastlogreg_kernels.machine import BLOCK_WORK, CALL_WORK, DENSE_PRODUCT_WORK, THREAD_WORK
from fastlogreg_kernels.threads import map_shares

from ...data import Array, Dense
from ...data.dataset import Meter
from ...model import Scaling
from ..costs import pass_work
from ..curvature.cholesky import Cholesky
from ..objective import Objective
from ..problem import Problem, Settings

EVEN = 100  # float32 serves if no column weighs more than this many typical ones
SINGLE_ROUNDING = 3e-7  # of the diagonal. A larger ridge would move the scores of rows that are fitted badly.
PASSES_A_DIGIT = 15  # what L-BFGS needs for each power of ten in the rows' squared norm over the penalty


def pays(objective: Objective) -> bool:
    """Whether the rows' Gram matrix costs less than L-BFGS would."""
    data, penalty, n, d = objective.data, objective.penalty, objective.n_rows, objective.n_columns
    if d < 2 * n or data.features.skips_zeros or not (data.random_access and penalty.smooth) or penalty.free[:-1].any():
        return False
    norm = 0.1 * data.total_weight / n * (1 / penalty.curvature[:-1]).sum()  # a scaled value's square is about 0.1
    return n * n * d * DENSE_PRODUCT_WORK / 2 < PASSES_A_DIGIT * log10(1 + norm) * pass_work(objective)


class RowSpace:
    def __init__(self, objective: Objective) -> None:
        self.objective, data = objective, objective.data.resident
        self.root = np.tril(Cholesky(self._gram()).factor)
        settings = Settings(1.0, fit_intercept=bool(objective.scaling.inv_scale[-1]))
        self.base = Problem(
            replace(data, features=Dense(np.ascontiguousarray(self.root)), meter=Meter()), settings
        ).base

    def reduced(self, objective: Objective) -> Objective:
        """Of an objective on the same data, whose penalty is a multiple of the first's."""
        return self.base.times(objective.penalty.curvature[0] / self.objective.penalty.curvature[0])

    def lifted(self, theta: Array) -> Array:
        """The coefficients of all columns that give the same scores. One pass."""
        objective, params = self.objective, self.base.to_params(theta)
        mix = solve_triangular(self.root, params[:, :-1].T, trans="T", lower=True, check_finite=False)
        mix = np.ascontiguousarray(mix)
        raw = objective.data.transposed_product(lambda block: mix[block.start : block.start + len(block.y)], len(theta))
        whole = objective.scaled_gradient(raw, 0.0)
        whole[:, :-1] /= objective.penalty.curvature[:-1]
        whole[:, -1] = params[:, -1]
        return objective.balanced(whole)

    def _gram(self) -> Array:
        """Of the centred rows, with each column over the root of its L2 weight."""
        objective, data, (n, d) = self.objective, self.objective.data.resident, self.objective.data.features.shape
        centre, inv_scale = objective.scaling
        variances = 1 / objective.penalty.curvature[:-1]
        top = variances.max()  # kept out of the products, so that they stay within the range of float32
        scaling = Scaling(centre, inv_scale * np.append(np.sqrt(variances / top), 0))
        single = n * n * d * DENSE_PRODUCT_WORK > CALL_WORK and top < EVEN * np.median(variances[:: 1 + d // 1000])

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
        gram.reshape(-1)[:: n + 1] *= 1 + SINGLE_ROUNDING * single
        gram.reshape(-1)[:: n + 1] += 1e-12 * gram.diagonal().mean() + 1e-100  # for a row that lies at the centre
        return gram
