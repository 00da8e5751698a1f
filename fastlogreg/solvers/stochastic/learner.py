"""All that SGD carries from one batch to the next, and how its steps follow from the rows that it has seen.

`fastlogreg_kernels.loops.sgd_layout` describes the arrays.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.loops.sgd_layout import (
    MAX_BATCH,
    SCHEDULE_ANNEALING,
    SCHEDULE_AVERAGED,
    SCHEDULE_BATCH,
    SCHEDULE_INTERCEPT,
    SCHEDULE_L1,
    SCHEDULE_L2,
    SCHEDULE_RATE,
    SCHEDULE_RATE_CORRECTION,
    SCHEDULE_RATE_SUM,
    SCHEDULE_ROWS,
    SCHEDULE_SIZE,
    STATE_INV_STEP,
    STATE_PENALTY_SCALE,
    STATE_SUMS,
    STATS_CENTRE,
    STATS_ORIGIN,
    STATS_SCALED_SQUARES,
    STATS_SQUARES,
    STATS_SUM,
    STATS_WEIGHT,
    STATS_WIDTH,
    WEIGHT_ROUNDING,
)

from ...data import Array
from ...data.matrices.features import aligned_zeros
from ...data.streams.stepping import Rows
from ...model import loss_for

# These four are empirical. They set how fast the objective falls, and not where its optimum lies.
FIRST_STEP = 4.0  # over the mean squared row norm: the inverse of the loss's largest curvature, 1/4
LATE_STEP = 6.0  # over the root of the rows stepped through, the usual schedule for a convex loss
TYPICAL_CURVATURE = 0.15  # p(1 - p) of a row that is predicted with about 80% confidence
KEPT_RATE_SUM = 0.8  # from one epoch to the next, so that gradients at early, poor iterates count less and less

# A column is centred if its squared mean is over this part of its mean square. At least that part of it is then
# non-zero, so centring adds at most ten times a sparse row's work.
MIN_CENTRED = 0.1
TIE_MARGIN = 1e-9  # so that rounding, which differs between dense and sparse rows, decides no tie

# All columns are refreshed once the total weight has grown by this factor, which spreads the cost over the batches.
REFRESH_GROWTH = 1.5
STANDARDIZED_REFRESH_GROWTH = 1.05  # sooner, since old scales then change the penalty and not only the steps
MAX_WEIGHT = 1e50  # of a row; the statistics multiply it by squares of up to 1e200


class Plan(NamedTuple):
    """The model and the schedule. None stands for "from the data"."""

    alpha: float | None
    l1_ratio: float
    fit_intercept: bool
    standardize: bool
    learning_rate: str
    eta0: float | None
    average: bool


@dataclass
class Learner:
    """Only arrays and built-in values, so that `vars` of it can be pickled."""

    state: Array
    column_stats: Array
    schedule: Array
    centred: Array  # the columns that are centred
    centres: Array
    seed: int
    n_rows: int = 0  # this and the next three are sums over the rows in `column_stats`
    weight: float = 0.0
    squared_weight: float = 0.0
    scaled_squares: float = 0.0
    refreshed_at: float = 0.0  # the weight at which all centres and steps were last set
    step_factor: float = 1.0
    average: bool = False
    excess_loss: float = 0.0  # a stream's recent loss, above what `stream` allows
    extra_trials: float = 0.0  # beyond one for each of `n_rows`

    @classmethod
    def new(cls, n_columns: int, n_scores: int, seed: int) -> Self:
        state = aligned_zeros(n_columns + 1, STATE_SUMS + 2 * n_scores)
        state[:, :STATE_SUMS] = 1
        state[-1, STATE_PENALTY_SCALE] = 0
        stats, schedule = aligned_zeros(n_columns, STATS_WIDTH), np.zeros(SCHEDULE_SIZE)
        return cls(state, stats, schedule, np.empty(0, np.int64), np.empty(0), seed)

    @property
    def n_scores(self) -> int:
        return (self.state.shape[1] - STATE_SUMS) // 2

    @property
    def trials_per_row(self) -> float:
        return 1 + self.extra_trials / max(self.n_rows, 1)

    def alpha(self, plan: Plan) -> float:
        """Against the loss's mean over rows. The plan's is against its mean over trials."""
        return 1 / self.n_rows if plan.alpha is None else plan.alpha * self.trials_per_row

    def observe(self, rows: Rows, n_rows: int) -> Array | None:
        """Add rows to the statistics. Returns the stale columns, for `adapt`, which must precede the next step."""
        weight = squares = float(n_rows)
        if len(rows.weight):
            if (top := rows.weight.max()) and not 1 / MAX_WEIGHT < top < MAX_WEIGHT:
                raise ValueError("SGD needs row weights between 1e-50 and 1e50. Rescale them.")
            weight, squares = float(rows.weight.sum()), float(rows.weight @ rows.weight)
        stale = rows.add_to(self.column_stats)
        self.n_rows += n_rows
        self.extra_trials += n_rows * (rows.trials_per_row - 1)
        self.weight += weight
        self.squared_weight += squares
        return stale

    def adapt(self, plan: Plan, stale: Array | None = None) -> None:
        """Update the steps from the statistics. That mostly costs only the `stale` columns, if they are known."""
        growth = STANDARDIZED_REFRESH_GROWTH if plan.standardize else REFRESH_GROWTH
        if stale is not None and self.weight < growth * self.refreshed_at:
            if plan.eta0 is None:
                self._rescale(stale)
        else:
            self._refresh(plan)
        self.set_schedule(plan)

    def _refresh(self, plan: Plan) -> None:
        """Set each column's centre, the scale of its penalty and its step."""
        used = np.flatnonzero(self.column_stats[:, STATS_WEIGHT])
        fields = [STATS_ORIGIN, STATS_WEIGHT, STATS_SUM, STATS_SQUARES]
        origin, weight, sums, squares = (self.column_stats[used, field] for field in fields)
        present = np.where(weight > self.weight * (1 - WEIGHT_ROUNDING), 1, weight / self.weight)
        level = origin + sums / weight
        mean = present * level
        variance = present * (np.maximum(squares / weight - (sums / weight) ** 2, 0) + (1 - present) * level**2)
        if plan.standardize:
            self.state[used, STATE_PENALTY_SCALE] = np.where(variance > 0, np.sqrt(variance), 1)
        if plan.eta0 is None:
            if plan.fit_intercept:
                far = mean**2 > MIN_CENTRED * (1 + TIE_MARGIN) * (mean**2 + variance)
                self._recentre(used[far], mean[far])
            self._rescale(used)
        self.refreshed_at = self.weight

    def _recentre(self, centred: Array, centres: Array) -> None:
        """Move the intercept to match, in the last iterate and in the average."""
        column = self.column_stats[:, STATS_CENTRE]
        if self.schedule[SCHEDULE_ROWS] and len(centred) + len(self.centred):
            moves = -column
            moves[centred] += centres
            moves *= self.state[-1, STATE_INV_STEP]
            last, mean = (moves @ self._coefficients(average)[:-1] for average in (False, True))
            correction = self.schedule[SCHEDULE_AVERAGED] ** 2 * (last - mean)
            self.state[-1, STATE_SUMS:] += np.concatenate((last, correction))
        column[self.centred] = 0
        column[centred] = centres
        self.centred, self.centres = centred, centres

    def _rescale(self, columns: Array) -> None:
        l1, l2 = self._cumulative_penalty()
        self.scaled_squares += compiled.rescale_columns(columns, self.column_stats, self.state, self.weight, l1, l2)

    def _cumulative_penalty(self) -> tuple[float, float]:
        """The L1 and the L2 penalty, summed over all steps so far."""
        schedule = self.schedule.tolist()
        rate_sum = schedule[SCHEDULE_RATE_SUM]
        return schedule[SCHEDULE_L1] * rate_sum, schedule[SCHEDULE_L2] * rate_sum

    def set_schedule(self, plan: Plan) -> None:
        if plan.eta0 is None:
            root = sqrt(self.weight)
            first = FIRST_STEP / (max(self.scaled_squares, 0) / root + 1)
            rate = first * root / sqrt(self.squared_weight / self.n_rows)
            annealing, batch = (first / LATE_STEP) ** 2, MAX_BATCH
        else:
            rate, annealing, batch = plan.eta0, 1.0, 1
        alpha, schedule = self.alpha(plan), self.schedule
        schedule[SCHEDULE_RATE] = rate * self.step_factor
        schedule[SCHEDULE_ANNEALING] = annealing * (plan.learning_rate != "constant")
        schedule[SCHEDULE_L1], schedule[SCHEDULE_L2] = alpha * plan.l1_ratio, alpha * (1 - plan.l1_ratio)
        schedule[SCHEDULE_INTERCEPT], schedule[SCHEDULE_BATCH] = plan.fit_intercept, batch
        self.average = plan.average

    def move_to(self, params: Array) -> None:
        """Make these the coefficients, and their average too. `params` is as `params()` gives it."""
        table, (l1, l2) = params.T.copy(), self._cumulative_penalty()
        table[-1] += self.centres @ table[self.centred]
        inv_step, scale = self.state[:, STATE_INV_STEP, None], self.state[:, STATE_PENALTY_SCALE, None]
        sums, corrections = np.hsplit(self.state[:, STATE_SUMS:], 2)
        thresholded = np.where(table == 0, np.clip(sums, -l1 * scale, l1 * scale), np.sign(table) * l1 * scale)
        sums[:] = table * (inv_step + l2 * scale**2) + thresholded
        corrections[:] = self.schedule[SCHEDULE_RATE_CORRECTION] = 0

    def step_through(self, rows: Rows, order: Array) -> float:
        """Returns the summed loss of the rows, each as it was met."""
        n_scores = self.n_scores
        scratch = np.empty(MAX_BATCH * n_scores + int(rows.features.row_size))
        return rows.step_through(order, n_scores, self.state, self.centred, self.centres, self.schedule, scratch)

    def restart_average(self) -> None:
        """Restart the average, and lessen what old gradients count for against the penalty."""
        compiled.restart_average(self.state, self.schedule, KEPT_RATE_SUM)

    def params(self) -> Array:
        """(scores, columns + 1) in the data's own units, with the intercepts last."""
        table = self._coefficients(self.average)
        table[-1] -= self.centres @ table[self.centred]
        if loss_for(max(self.n_scores, 2)).shift_invariant:
            table[-1] -= table[-1].mean()
        return table.T

    def penalty(self, params: Array, plan: Plan) -> float:
        scaled = params * self.state[:, STATE_PENALTY_SCALE] if plan.standardize else params[:, :-1]
        l1 = plan.l1_ratio and plan.l1_ratio * np.abs(scaled).sum()
        return self.alpha(plan) * float(l1 + (1 - plan.l1_ratio) / 2 * np.einsum("ij,ij", scaled, scaled))

    def _coefficients(self, average: bool) -> Array:
        table = np.empty((len(self.state), self.n_scores))
        factors = np.full(len(self.state), average / max(self.schedule[SCHEDULE_AVERAGED], 1) ** 2)
        if average and self.scaled_squares:
            factors[:-1] *= self._averaging_shares()
        compiled.averaged_coefficients(self.state, self.schedule, factors, table)
        return table

    def _averaging_shares(self) -> Array:
        """From 0 to 1, how far each coefficient follows its latest rows, and so needs averaging.

        A rare column's sum is an even average of its rows already, which a second would only skew.
        """
        inv_step, scale = self.state[:-1, STATE_INV_STEP], self.state[:-1, STATE_PENALTY_SCALE]
        row_curvature = TYPICAL_CURVATURE * self.schedule[SCHEDULE_RATE_SUM] / self.weight
        curvature = row_curvature * self.column_stats[:, STATS_SCALED_SQUARES]
        return curvature / (curvature + 1 + self._cumulative_penalty()[1] * scale / inv_step * scale)
