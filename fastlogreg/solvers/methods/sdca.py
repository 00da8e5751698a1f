"""Stochastic dual coordinate ascent, for sparse rows that are short next to the L2 penalty.

Its rate depends on the rows' lengths alone, so it is blind to the correlations between words or one-hot levels
that slow other methods. The unpenalised intercept is the multiplier of a constraint on the dual.

See Shalev-Shwartz and Zhang (2016), "Accelerated proximal stochastic dual coordinate ascent", and
for the threads Ma et al. (2015), "Adding vs. averaging in distributed primal-dual optimization".
"""

from collections.abc import Iterator

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.threads import map_shares

from ...data import Array, Block
from ...data.matrices.features import aligned_zeros, padded
from ...data.sampling import shuffled
from ...model.penalty import KKT_MARGIN
from ..certificate import entropies
from ..objective import Objective
from ..solution import Solution, State, Status
from ..stopping import History, StoppingCriterion

OVER_RELAXATION = 1.8
ROUNDS = 6  # times in an epoch that threads pool their work
UNEVEN = 20  # the most by which the values' mean square may exceed their median square
SLOW = 0.6  # three epochs that leave this much of the gap end an attempt


def applies(objective: Objective) -> bool:
    """Whether the data are sparse, and every coefficient has the same penalty and no bounds."""
    data, penalty = objective.data, objective.penalty
    return bool(
        data.random_access and data.features.skips_zeros and penalty.uniform_weights(objective.scaling.inv_scale)
    )


class DualAscent:
    def __init__(self, objective: Objective) -> None:
        data, (n_scores, size), inv_scale = objective.data.resident, objective.shape, objective.scaling.inv_scale
        self.objective, self.data, self.features = objective, data, data.features.csr()
        lengths = self.features.squared_lengths(data.n_threads)
        l1, l2 = objective.penalty.uniform_weights(inv_scale) or (0, 0)
        # L1 with too little L2 gets a proximal term, centred on the last epoch's coefficients.
        weighted = lengths * data.weight if len(data.weight) else lengths
        typical = weighted.sum() / (np.count_nonzero(data.weight) or len(lengths)) or 1.0
        self.l2 = max(l2, typical / 6) if l1 else l2
        self.proximal_share, self.threshold = 1 - l2 / self.l2, l1 / self.l2
        self.centre = np.zeros((n_scores, size - 1))
        # The intercept's step has a floor, or short rows and a strong penalty would make it the slowest unknown.
        curvature = (data.class_totals * (1 - data.class_totals / data.total_weight)).min()
        self.intercept_rate = max(0.04 * weighted.sum() / data.total_weight, 30 * self.l2 / curvature) * inv_scale[-1]

        # Each thread works on a copy of the sums, and overstates its effect on them to leave room for the others'.
        n_threads = min(data.n_threads, 4, 1 + data.features.work // (4_000_000 + 100 * size * min(n_scores, 2)))
        self.aggregation = max(1, 0.75 * n_threads)
        self.sums = aligned_zeros(size, 1 if n_scores == 1 else padded(n_scores))
        self.copies = aligned_zeros(n_threads if n_threads > 1 else 0, padded(self.sums.size))
        self.intercepts = self.sums[-1, :n_scores]
        self.intercepts[:] = objective.to_params(objective.null_theta())[:, -1]
        self.imbalance = np.zeros(n_scores)  # the summed residuals over l2, which the optimum brings to zero

        self.state = np.empty((objective.n_rows, 2 + n_scores))
        self.pull, stiffness, self.alpha = self.state[:, 0], self.state[:, 1], self.state[:, 2:]
        self.pull[:] = self.aggregation / self.l2 * (data.weight if len(data.weight) else 1)
        stiffness[:] = self.pull * (lengths + self.intercept_rate) / OVER_RELAXATION
        self.alpha[:] = self._labels()
        self.rng, self.mismatches = np.random.default_rng(0), [np.inf] * 3
        self.stiffness = float(stiffness.mean())  # the epochs needed grow in proportion
        if self.proximal_share and typical > UNEVEN * data.features.row_size * self.features.median_square():
            self.stiffness = np.inf  # the L2 that a few large columns call for would hold back all the others

    def solve(self, stopping: StoppingCriterion, history: History, patient: bool) -> Solution:
        """Unless `patient`, give up as soon as progress is slow. A later call goes on from where this one stops."""
        value, mismatches = None, self.mismatches
        drifts: list[float] = []
        while True:
            mismatch = self._epoch(shuffled(self.rng, self.objective.n_rows, 16))
            gap = mismatch * min(mismatch / mismatches[-1], 1) ** 0.5 or mismatch  # it was the gap halfway through
            slow = not patient and len(mismatches) > 6 and mismatch > SLOW * mismatches[-3]
            mismatches.append(mismatch or np.inf)
            if value is None or mismatch > 0.2 * value:
                value = max(self._dual_value(self._params()), 0) + gap
            target = max(stopping.wanted(value) / 2, 1e-13 * value)  # its proof is a difference of two rounded sums
            if gap <= target:
                gap += self._drift(self._params())
                slow = not patient and len(drifts) > 6 and gap > SLOW * drifts[-6]
                drifts.append(gap)
            history.record(value, gap)
            if gap <= target:
                return self._solution(Status.CONVERGED)
            if slow or not 0 < mismatch < np.inf:
                return self._solution(Status.STALLED)
            if stopping.exhausted(history):
                return self._solution(Status.OUT_OF_ITERATIONS)

    def _solution(self, status: Status) -> Solution:
        theta = self.objective.to_theta(self._params())
        return Solution(theta, status, State(ascent=self), dual=self._probabilities)

    def _probabilities(self, block: Block) -> Array:
        alpha = np.clip(self.alpha[block.start : block.start + len(block.y)], 0, 1)
        return np.hstack((1 - alpha, alpha)) if alpha.shape[1] == 1 else alpha / alpha.sum(axis=1)[:, None]

    def _epoch(self, order: Array) -> float:
        """Visit every row, and return about what the duality gap was meanwhile."""
        self.data.meter.work += self.features.work
        self.intercepts += self.intercept_rate * self.imbalance
        before = self.intercepts.copy()
        if self.proximal_share:
            centre = self.proximal_share * self._params()[:, :-1]
            self.sums[:-1, : len(centre)] += (centre - self.centre).T
            self.centre = centre
        if len(self.copies):
            mismatch = sum(self._round(rows) for rows in np.array_split(order, ROUNDS))
        else:
            mismatch = self._visit(order, self.sums)
        self.imbalance += (self.intercepts - before) / (self.intercept_rate or 1)
        return 0.5 * self.l2 * mismatch / self.aggregation

    def _round(self, order: Array) -> float:
        count, flat = len(self.copies), self.sums.reshape(-1)

        def share(threads: Iterator[slice]) -> float:
            thread = next(threads, slice(0, 0))
            copy = self.copies[thread.start, : len(flat)]
            copy[:] = flat
            rows = order[thread.start * len(order) // count : thread.stop * len(order) // count]
            return self._visit(rows, copy.reshape(self.sums.shape))

        mismatch = sum(map_shares(share, count, 1, count))
        compiled.pool_sums(flat, self.copies, 1 / self.aggregation)
        return mismatch

    def _visit(self, order: Array, sums: Array) -> float:
        return self.features.dual_epoch(order, self.data.offset, self.state, sums, self.threshold, self.intercept_rate)

    def _labels(self) -> Array:
        return self.data.y.shares(self.data.loss.n_classes)[:, -self.data.n_scores :]

    def _params(self) -> Array:
        params = self.sums[:, : self.objective.shape[0]].T.copy()
        if self.threshold:
            compiled.map_soft_threshold(params.ravel(), np.array([self.threshold]), params.ravel())
        params[:, -1] = self.intercepts
        return params

    def _drift(self, params: Array) -> float:
        """What may be left to gain from the moves that the intercepts and the centre have yet to make."""
        drift = 3 * self.intercept_rate * self.imbalance @ self.imbalance
        if self.proximal_share:
            # These moves are the residuals of the KKT conditions. However stiff the proximal term makes a column, one
            # that is pulled past its threshold may have a whole unit of the scaling to go.
            coef, inv_scale = params[:, :-1], self.objective.scaling.inv_scale[:-1]
            room = 10 * np.abs(coef) + 3 * inv_scale
            drift += ((self.proximal_share * coef - self.centre) ** 2 * (3 + KKT_MARGIN * room / self.threshold)).sum()
        return self.l2 * float(drift)

    def _dual_value(self, params: Array) -> float:
        """A lower bound on the objective, for these intercepts and this centre."""
        alpha, offset, coef = self.alpha, self.data.offset, params[:, :-1]
        rows = entropies(alpha) + (entropies(1 - alpha) if alpha.shape[1] == 1 else 0)
        if len(offset):
            rows += ((alpha - self._labels()) * offset.reshape(alpha.shape)).sum(axis=1)
        penalty = 0.5 * (1 - self.proximal_share) * np.einsum("kj,kj", coef, coef)
        if self.proximal_share:
            penalty += np.einsum("kj,kj", self.proximal_share * coef - self.centre, coef)
        return self.l2 * float(self.pull @ rows / self.aggregation - penalty - params[:, -1] @ self.imbalance)
