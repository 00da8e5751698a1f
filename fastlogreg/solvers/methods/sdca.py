"""Stochastic dual coordinate ascent, for sparse rows and many columns.

Its rate depends on the rows' lengths alone, not on the correlations between words or one-hot levels that
slow other methods. Where a few rows hold it back, such as near copies with different labels, they get more visits.
The unpenalised intercept is the multiplier of a constraint on the dual.

See Shalev-Shwartz and Zhang (2016), "Accelerated proximal stochastic dual coordinate ascent"; Csiba et al. (2015),
"Stochastic dual coordinate ascent with adaptive probabilities"; and for the threads Ma et al. (2015), "Adding vs.
averaging in distributed primal-dual optimization".
"""

from collections.abc import Iterator
from math import inf, log

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.loops.dual_layout import DUAL_ALPHA, DUAL_NORM, DUAL_PRIORITY, DUAL_WEIGHT, VISIT_VALUES
from fastlogreg_kernels.machine import EPOCH_WORK, POOLING_WORK
from fastlogreg_kernels.threads import map_shares

from ...data import Array, Block
from ...data.matrices.features import aligned_zeros, padded
from ...data.matrices.sparse import FAR_FROM_ZERO
from ...data.sampling import shuffled
from ..certificate import SUM_ROUNDING, entropies
from ..floats import TINY
from ..objective import Objective
from ..solution import Solution, State, Status
from ..stopping import History, StoppingCriterion
from .dual_block import block_step, gram_of_rows
from .proximal import GAP_MARGIN, ProximalTerm

OVER_RELAXATION = 1.8  # as in successive over-relaxation; 1 takes half as many epochs again
ROUNDS = 6  # times in an epoch that threads pool their work
MOST_THREADS = 4  # each overstates its changes in proportion to their number, so more would gain nothing
RUN = 16  # neighbouring rows that an epoch keeps together, since memory serves them faster
FAST = 0.45  # while an epoch leaves less than this of the gap, no row needs more visits
FEW_VISITS = 4  # rows that are due more than this are the hard ones
HARD_SHARE = 0.25  # of an epoch's work: if they are due less, a plain epoch does as well, and can use threads
MANY_VISITS = 100  # rows that are due more than this are solved for together
BLOCK_ROWS, BLOCK_UNKNOWNS = 128, 400  # the most in such a step, which then costs a few milliseconds
HIGH_LEVERAGE = 2.0  # a mean of curvature times squared norm, from which the proximal term repays its passes
GAP_RATIO = 100  # the ratio of the proximal term's gap to the rows', from which that term is too strong
LONGEST_NORM = 150  # in tall data, longer rows than this need more epochs than L-BFGS needs passes
AGGREGATION = 0.75  # times the threads. 1 is safe whatever the data; rows that share few columns allow less.
INTERCEPT_RATE, LEAST_INTERCEPT_RATE = 0.04, 30  # of a typical squared norm, and over the intercept's curvature
ROUGH_VALUE = 0.2  # while the gap is over this part of the value, the value is worked out anew
HARD_BUDGET = 10  # times the budget, where hard rows would slow L-BFGS far more
WINDOW, HARD_WINDOW = 4, 12  # iterations over which the rate is measured; hard rows make it uneven
SKEW = 4  # a mean norm counts for at most this many medians, so that a few long rows do not set it
BUDGET = 40  # an attempt ends if, at that rate, it needs this many more iterations


def applies(objective: Objective) -> bool:
    data = objective.data
    return bool(data.random_access and data.features.skips_zeros and not objective.penalty.absent)


class DualAscent:
    def __init__(self, objective: Objective) -> None:
        data, (n_scores, size) = objective.data.resident, objective.shape
        self.objective, self.data, self.features = objective, data, data.features.csr()
        self.sums = aligned_zeros(size, 1 if n_scores == 1 else padded(n_scores))
        self.intercepts = self.sums[-1, :n_scores]
        self.intercepts[:] = objective.to_params(objective.null_theta())[:, -1]
        self.residual_sums = np.zeros(n_scores)  # the summed residuals, which the optimum brings to zero
        self.proximal = ProximalTerm(objective, self.features, self.sums)
        self.state = aligned_zeros(objective.n_rows, DUAL_ALPHA + n_scores)
        self.alpha, self.weight = self.state[:, DUAL_ALPHA:], self.state[:, DUAL_WEIGHT]
        self.alpha[:], self.weight[:] = self._labels(), data.weight if len(data.weight) else 1
        self.costs = np.diff(self.features.parts[2]) + float(VISIT_VALUES)
        if not self.proximal.least_weights.all():
            self.proximal.adapt(self.weight * objective.loss.max_curvature / 2)
        self._measure_rows()
        # Each thread works on a copy of the sums, which must repay pooling.
        n_threads = min(
            data.n_threads,
            MOST_THREADS,
            1 + data.features.work // (EPOCH_WORK + POOLING_WORK * size * min(n_scores, 2)),
        )
        self.copies = aligned_zeros(n_threads if n_threads > 1 else 0, padded(self.sums.size))
        self.rng, self.gaps, self.revisiting = np.random.default_rng(0), list[float](), False
        self.row_gap = self.proximal_gap = (
            inf  # the gap's two parts: the rows', and the proximal term's with the intercepts'
        )

    @property
    def suitable(self) -> bool:
        """Wide data are nearly separated, so that most rows lose their curvature, however long they are."""
        tall = max(1 - 2 * self.objective.n_columns / self.objective.n_rows, 0.0)
        short = tall * self.state[:, DUAL_NORM].mean() < LONGEST_NORM and not self.proximal.uneven_values
        return bool(short and np.abs(self.objective.scaling.shift).max() < FAR_FROM_ZERO)  # or it needs centring

    def solve(self, stopping: StoppingCriterion, history: History, forced: bool) -> Solution:
        """Unless `forced`, give up as soon as progress is slow. A later call goes on from where this one stops."""
        value = None
        while True:
            gap = self._iterate()
            if value is None or gap > ROUGH_VALUE * value:
                value = max(self._dual_value(), 0) + self.row_gap
            history.record(value, gap)
            target = max(stopping.wanted(value) / 2, SUM_ROUNDING * value)
            budget = BUDGET * (HARD_BUDGET if self.revisiting and self.proximal_gap < self.row_gap else 1)
            if gap <= target:
                return self._solution(Status.CONVERGED)
            if not 0 < gap < inf or (not forced and self._iterations_to(target) > budget):
                return self._solution(Status.STALLED)
            if stopping.exhausted(history):
                return self._solution(Status.OUT_OF_ITERATIONS)

    def _iterate(self) -> float:
        """An epoch, and whatever those before it call for. Returns an estimate of the gap."""
        gaps, before = self.gaps, self.row_gap
        if len(gaps) > 1:
            self._adapt()
            self.revisiting = (self.revisiting or gaps[-1] > FAST * gaps[-2]) and self._revisit()
        order = shuffled(self.rng, self.objective.n_rows, RUN)
        self.row_gap, self.proximal_gap = self._sweep(order, len(self.copies) > 0) / 2, self._proximal_gap()
        # That was the gap halfway through the epoch.
        fall = min(self.row_gap / before, 1) ** (0.25 if self.revisiting else 0.5) if gaps and before else 1
        gaps.append(self.row_gap * fall + self.proximal_gap)
        return gaps[-1]

    def _iterations_to(self, target: float) -> float:
        """At the recent rate. The first gaps are too rough to tell."""
        window = HARD_WINDOW if self.revisiting else WINDOW
        if len(self.gaps) < 2 * window:
            return 0.0
        now, before = min(self.gaps[-window:]), min(self.gaps[-2 * window : -window])
        return window * log(now / target) / log(before / now) if now < before else inf

    def _solution(self, status: Status) -> Solution:
        return Solution(self.objective.to_theta(self._params()), status, State(ascent=self), dual=self._probabilities)

    def _params(self) -> Array:
        return np.vstack((self.proximal.coefficients(), self.intercepts)).T

    def _probabilities(self, block: Block) -> Array:
        return self._probabilities_of(slice(block.start, block.start + len(block.y)))

    def _probabilities_of(self, rows: Array | slice) -> Array:
        return self.data.loss.class_probabilities(np.clip(self.alpha[rows], 0, 1))

    def _labels(self) -> Array:
        return self.data.y.shares(self.data.loss.n_classes)[:, -self.data.n_scores :]

    def _measure_rows(self) -> None:
        data, norms = self.data, self.features.squared_lengths(self.proximal.step_lengths, self.data.n_threads)
        typical = min(norms.mean(), SKEW * np.median(norms[:: 1 + len(norms) // 1000]))
        # The intercept's step has a floor, or short rows and a strong penalty would make it the slowest unknown.
        curvature = (data.class_totals * (1 - data.class_totals / data.total_weight)).min()
        self.intercept_rate = (
            max(INTERCEPT_RATE * typical, LEAST_INTERCEPT_RATE / curvature) * self.objective.scaling.inv_scale[-1]
        )
        self.state[:, DUAL_NORM] = self.weight * (norms + self.intercept_rate) / OVER_RELAXATION

    def _adapt(self) -> None:
        """Weaken the proximal term if its gap dominates. Renew it, ever more rarely, if leverage is high."""
        if self.proximal_gap > GAP_RATIO * self.row_gap and self.proximal.weaken():
            self._measure_rows()
        if len(self.gaps).bit_count() > 1:
            return
        curvature = np.abs(self.alpha * (1 - self.alpha)).max(axis=1)
        leverage = OVER_RELAXATION * curvature * self.state[:, DUAL_NORM]
        if leverage @ self.costs > HIGH_LEVERAGE * self.costs.sum():
            self.data.meter.work += 2 * self.features.work
            self.proximal.adapt(self.weight * curvature / (1 + leverage))
            self._measure_rows()

    def _revisit(self) -> bool:
        """Share an epoch's work among the rows by their priority, if much of it is due to a few."""
        work, priority = self.costs.sum(), self.state[:, DUAL_PRIORITY]
        visits = priority * (work / (priority @ self.costs + TINY))
        if not (visits * (visits > FEW_VISITS)) @ self.costs > HARD_SHARE * work:
            return False
        order = np.empty(int(visits.sum()) + 1, np.int64)
        self._sweep(order[: compiled.resample(visits, int(self.rng.integers(2**31)), order)], threaded=False)
        size = min(BLOCK_ROWS, BLOCK_UNKNOWNS // self.data.n_scores, int(np.count_nonzero(visits > FEW_VISITS)))
        if visits.max() > MANY_VISITS and size > 1 and len(self.gaps) > WINDOW:
            self._step_together(np.argpartition(-visits, size - 1)[:size])
        return True

    def _step_together(self, rows: Array) -> None:
        data, n_scores = self.data.own_rows(rows), self.data.n_scores
        block, features = data.block(slice(0, len(rows))), data.features.csr()
        gram, alpha = (
            gram_of_rows(features, self.proximal.step_lengths, self.intercept_rate),
            self._probabilities_of(rows),
        )
        proba = block_step(data, gram, block.scores(self._params()), alpha)
        change = block.residuals(alpha) - block.residuals(proba)
        self.alpha[rows] = proba[:, -n_scores:]
        self.sums[:-1, :n_scores] += features.to_scipy().T @ change
        self.intercepts += self.intercept_rate * change.sum(axis=0)
        self.residual_sums += change.sum(axis=0)

    def _sweep(self, order: Array, threaded: bool) -> float:
        """Visit these rows, and return twice the gaps that they had. Threads must not share a row."""
        self.data.meter.work += self.features.work
        self.intercepts += self.intercept_rate * self.residual_sums
        before = self.intercepts.copy()
        self.proximal.recentre()
        row_gap = (
            sum(map(self._round, np.array_split(order, ROUNDS))) if threaded else self._visit(order, self.sums, 1.0)
        )
        self.residual_sums += (self.intercepts - before) / (self.intercept_rate or 1)
        return row_gap

    def _round(self, order: Array) -> float:
        """Each thread overstates its effect on the sums, to leave room for the others'."""
        count, flat, aggregation = len(self.copies), self.sums.reshape(-1), AGGREGATION * len(self.copies)

        def share(threads: Iterator[slice]) -> float:
            thread = next(threads, slice(0, 0)).start
            copy = self.copies[thread, : len(flat)]
            copy[:] = flat
            return self._visit(np.array_split(order, count)[thread], copy.reshape(self.sums.shape), aggregation)

        row_gap = sum(map_shares(share, count, 1, count))
        compiled.pool_sums(flat, self.copies, 1 / aggregation)
        return row_gap

    def _visit(self, order: Array, sums: Array, aggregation: float) -> float:
        rule = self.proximal.steps, self.intercept_rate, aggregation
        return self.features.dual_epoch(order, self.data.offset, self.state, sums, *rule)

    def _proximal_gap(self) -> float:
        """What may be left to gain from the moves that the intercepts and the proximal term have yet to make."""
        return GAP_MARGIN * self.intercept_rate * float(self.residual_sums @ self.residual_sums) + self.proximal.gap()

    def _dual_value(self) -> float:
        """A lower bound on the objective, for these intercepts and this proximal term."""
        alpha, offset = self.alpha, self.data.offset
        rows = entropies(self._probabilities_of(slice(None)))
        if len(offset):
            rows += ((alpha - self._labels()) * offset.reshape(alpha.shape)).sum(axis=1)
        return float(self.weight @ rows + self.proximal.dual_value() - self.intercepts @ self.residual_sums)
