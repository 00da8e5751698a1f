"""The proximal term of dual ascent: a further L2 penalty by column, centred on the last coefficients.

Dual ascent is slow where rows are long next to the L2 penalty. This term shortens them, and since its centre follows
the coefficients, it leaves the optimum where it is. It goes on columns that have too little L2 beside their L1, and on
those whose values are large, such as frequent words in raw counts. It does not go on columns that are merely frequent:
one-hot levels are collinear, and along such directions proximal steps converge slowly.
"""

import numpy as np

from fastlogreg_kernels.backends import compiled

from ...data import Array, Sparse
from ...model import Penalty
from ...model.penalty import KKT_MARGIN
from ..floats import TINY
from ..objective import Objective

L1_ROW_NORM = 6.0  # the squared norm that the term leaves a typical row under L1
UNEVEN = 20  # if the mean square of the values is this many times their median, L1 is left to other methods
WEAKENING, MOST_WEAKENINGS = 4, 3  # with a weaker term still, rows are too long for dual ascent to converge
GAP_MARGIN = 3  # on the gain of one more proximal step, for those that follow
SHRINK = 3  # a column is shrunk until its mean square is this many times less than a typical value's square
CURVATURE_SHARE = 0.1  # but the term stays under this part of the column's curvature, so that its steps are long


class ProximalTerm:
    """It acts through `sums[column, class]`, the kernels' array, to which it adds its weight times its centre."""

    def __init__(self, objective: Objective, features: Sparse, sums: Array) -> None:
        self.features, self.sums, self.n_scores = features, sums, objective.shape[0]
        self.inv_scale, self.n_threads = objective.scaling.inv_scale, objective.data.n_threads
        self.penalty = objective.penalty.unscaled(self.inv_scale)
        self.uneven_values, self.n_weakenings = False, 0
        # The L2 weights, this term's included, that L1 calls for and that large values call for.
        self.weights_for_l1, self.weights_for_size = self._beside_l1(objective), np.zeros(objective.n_columns)
        self.columns: Array | slice = slice(0, 0)  # those that it acts on
        self.weights = self.centre = np.zeros((0, 1))
        self._update(np.zeros((objective.n_columns, self.n_scores)))

    @property
    def least_weights(self) -> Array:
        return np.maximum(self.penalty.curvature, self.weights_for_l1)

    @property
    def step_lengths(self) -> Array:
        """Each column's inverse L2 weight, this term's included; or one for all."""
        return self.steps[:, 0].copy()

    def coefficients(self) -> Array:
        """By column and class."""
        out = np.empty((len(self.sums) - 1, self.n_scores))
        compiled.dual_coefficients(self.sums, self.steps, out)
        return out

    def recentre(self) -> None:
        if len(self.weights):
            coef = self._own_coefficients()
            self.sums[self.columns, : self.n_scores] += self.weights * (coef - self.centre)
            self.centre = coef

    def weaken(self) -> bool:
        """Returns whether there was any to weaken."""
        if acting := self.n_weakenings < MOST_WEAKENINGS and bool((self.weights_for_l1 > self.penalty.curvature).any()):
            self.weights_for_l1 /= WEAKENING
            self.n_weakenings += 1
            self._update(self.coefficients())
        return acting

    def adapt(self, curvature: Array) -> None:
        """To the columns' values and curvature, given the rows'."""
        counts, sums, squares = self.features.column_powers(curvature, self.n_threads)
        spread = squares - sums**2 * (self.inv_scale[-1] / curvature.sum())
        least_weights = self.least_weights
        typical = self.features.median_square(
            np.divide(1, least_weights, out=np.zeros(len(least_weights)), where=least_weights > 0)
        )
        self.weights_for_size = np.minimum(CURVATURE_SHARE * spread, SHRINK * squares / (counts + TINY) / typical)
        self._update(self.coefficients())

    def gap(self) -> float:
        """What may be left to gain from the moves that the centre has yet to make, which are the KKT residuals."""
        if not len(self.weights):
            return 0.0
        coef, part = self._own_coefficients(), self.part
        residuals = (self.weights * (coef - self.centre)).T
        proved = residuals**2 / (2 * part.curvature)
        estimate = GAP_MARGIN * residuals**2 / self.weights.T
        unit = self.inv_scale[self.columns]
        estimate += np.where(part.sparsifying, part.kkt_gaps(coef.T, residuals, unit), KKT_MARGIN * estimate)
        return float(np.fmin(proved, estimate).sum())

    def dual_value(self) -> float:
        """The penalty's part of the dual objective, for this centre."""
        coef = self.coefficients()
        products = np.einsum("jk,jk", self.sums[:-1, : self.n_scores], coef)
        return self.penalty.value(coef.T) - products + np.vdot(self.weights * self.centre, coef[self.columns])

    def _own_coefficients(self) -> Array:
        out = np.empty(self.centre.shape)
        steps = self.steps if len(self.steps) == 1 else self.steps[self.columns]
        compiled.dual_coefficients(self.sums[self.columns], steps, out)
        return out

    def _update(self, coef: Array) -> None:
        """Take the weights that are now called for, and this centre."""
        total = np.maximum(self.least_weights, self.weights_for_size)
        total[total <= 0] = np.inf  # which holds a column that has no curvature where it is
        self.sums[self.columns, : self.n_scores] -= self.weights * self.centre
        self.steps = self.penalty.proximal_steps(1 / total)
        acting = (total > self.penalty.curvature) & (total < np.inf)
        self.columns = slice(0, len(total)) if acting.all() else np.flatnonzero(acting)
        self.part: Penalty = self.penalty[self.columns]
        self.weights, self.centre = (total[self.columns] - self.part.curvature)[:, None], coef[self.columns]
        self.sums[self.columns, : self.n_scores] += self.weights * self.centre

    def _beside_l1(self, objective: Objective) -> Array:
        """L2 weights in proportion to the squares of the L1 weights, so that they follow any units that those do."""
        if not self.penalty.sparsifying.any():
            return np.zeros(objective.n_columns)
        factors = (self.penalty.sparsifying * self.penalty.activation_scale) ** 2
        data = objective.data
        median = self.features.row_size * self.features.median_square(factors)
        uniform = factors.max() <= factors.min() * (1 + 1e-12)
        mean = self.features.squared_lengths(factors[: 1 if uniform else None], self.n_threads).mean()
        row_weight = data.total_weight / (np.count_nonzero(data.resident.weight) or objective.n_rows)
        norm = row_weight * (mean or 1.0)
        self.uneven_values = uniform and mean > UNEVEN * median
        return np.divide(norm / L1_ROW_NORM, factors, out=np.zeros(len(factors)), where=factors > 0)
