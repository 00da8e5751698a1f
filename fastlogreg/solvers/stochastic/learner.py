"""All that SGD carries from one batch to the next, and how its steps follow from the rows that it has seen.

The layouts of `state`, `dials` and `tally` are those of the loops `averaging` and `tally`.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from fastlogreg_kernels.backends import compiled

from ...data import Array
from ...data.matrices.features import aligned_zeros
from ...data.streams.stepping import Rows

INERTIA, SCALE, SUMS = range(3)
ROWS, CLOCK, AVERAGED, CLOCK_LAG, RATE, FADE, L1, L2, HAS_INTERCEPT, ROWS_A_STEP = range(10)
PIVOT, WEIGHT, SUM, SQUARES, LOW, HIGH, CENTRE, SHARE = range(8)
BATCH = 8  # the rows of one step

FIRST_STEP = 4.0  # over the mean squared length of a row
LATE_STEP = 6.0  # over the root of the rows stepped through
BEND = 0.15  # the loss of a typical row curves by about this much
REMEMBERED = 0.8  # the part of the clock that is kept from one epoch to the next
CENTRED = 0.1  # a column is centred if its squared mean is this part of its mean square; so is a tenth of it non-zero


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
    tally: Array
    dials: Array
    centred: Array  # the columns that are centred
    centres: Array
    seed: int
    n_rows: int = 0  # this and the next three are sums over the tally
    weight: float = 0.0
    squared_weight: float = 0.0
    shares: float = 0.0
    surveyed: float = 0.0  # the weight at which the centres were last set
    damping: float = 1.0
    average: bool = False
    excess: float = 0.0  # of a stream's recent loss

    @classmethod
    def new(cls, n_columns: int, n_scores: int, seed: int) -> Self:
        state = aligned_zeros(n_columns + 1, SUMS + 2 * n_scores)
        state[:, :SUMS] = 1
        state[-1, SCALE] = 0
        return cls(state, aligned_zeros(n_columns, 8), np.zeros(10), np.empty(0, np.int64), np.empty(0), seed)

    @property
    def n_scores(self) -> int:
        return (self.state.shape[1] - SUMS) // 2

    def alpha(self, plan: Plan) -> float:
        return 1 / self.n_rows if plan.alpha is None else plan.alpha

    def observe(self, rows: Rows, n_rows: int) -> Array | None:
        """Add rows to the tally. Returns the stale columns, for `adapt`, which must follow before the next step."""
        weight = squares = float(n_rows)
        if len(rows.weight):
            if (top := rows.weight.max()) and not 1e-50 < top < 1e50:
                raise ValueError("SGD needs row weights between 1e-50 and 1e50. Rescale them.")
            weight, squares = float(rows.weight.sum()), float(rows.weight @ rows.weight)
        stale = rows.add_to(self.tally)
        self.n_rows += n_rows
        self.weight += weight
        self.squared_weight += squares
        return stale

    def adapt(self, plan: Plan, stale: Array | None = None) -> None:
        """Bring the steps up to date with the tally. That mostly costs only the `stale` columns, if they are known."""
        if stale is not None and self.weight < (1.05 if plan.standardize else 1.5) * self.surveyed:
            if plan.eta0 is None:
                self._rescale(stale)
        else:
            self._survey(plan)
        self.set_dials(plan)

    def _survey(self, plan: Plan) -> None:
        """Set each column's centre, the scale of its penalty and its step."""
        used = np.flatnonzero(self.tally[:, WEIGHT])
        pivot, weight, sums, squares = self.tally[used, : SQUARES + 1].T
        present = np.where(weight > self.weight * (1 - 1e-10), 1, weight / self.weight)
        level = pivot + sums / weight
        mean = present * level
        variance = present * (np.maximum(squares / weight - (sums / weight) ** 2, 0) + (1 - present) * level**2)
        if plan.standardize:
            self.state[used, SCALE] = np.where(variance > 0, np.sqrt(variance), 1)
        if plan.eta0 is None:
            if plan.fit_intercept:
                far = mean**2 > CENTRED * (1 + 1e-9) * (mean**2 + variance)  # the margin keeps rounding out of ties
                self._recentre(used[far], mean[far])
            self._rescale(used)
        self.surveyed = self.weight

    def _recentre(self, centred: Array, centres: Array) -> None:
        """Move the intercept to match, in the last iterate and in the average."""
        column = self.tally[:, CENTRE]
        if self.dials[ROWS] and len(centred) + len(self.centred):
            moves = -column
            moves[centred] += centres
            last, mean = (self.state[-1, INERTIA] * moves @ self._coefficients(flag)[:-1] for flag in (False, True))
            self.state[-1, SUMS:] += np.concatenate((last, self.dials[AVERAGED] ** 2 * (last - mean)))
        column[self.centred] = 0
        column[centred] = centres
        self.centred, self.centres = centred, centres

    def _rescale(self, columns: Array) -> None:
        self.shares += compiled.rescale_columns(columns, self.tally, self.state, self.weight, *self._owed())

    def _owed(self) -> tuple[float, float]:
        """The L1 and the L2 penalty, summed over all steps so far."""
        dials = self.dials.tolist()
        return dials[L1] * dials[CLOCK], dials[L2] * dials[CLOCK]

    def set_dials(self, plan: Plan) -> None:
        if plan.eta0 is None:
            root = sqrt(self.weight)
            first = FIRST_STEP / (max(self.shares, 0) / root + 1)
            rate, fade, batch = first * root / sqrt(self.squared_weight / self.n_rows), (first / LATE_STEP) ** 2, BATCH
        else:
            rate, fade, batch = plan.eta0, 1.0, 1
        alpha, fade = self.alpha(plan), fade * (plan.learning_rate != "constant")
        penalty = alpha * plan.l1_ratio, alpha * (1 - plan.l1_ratio)
        self.dials[RATE:] = rate * self.damping, fade, *penalty, plan.fit_intercept, batch
        self.average = plan.average

    def move_to(self, params: Array) -> None:
        """Make these the coefficients, and their average too. `params` is as `params()` gives it."""
        table, (l1, l2) = params.T.copy(), self._owed()
        table[-1] += self.centres @ table[self.centred]
        inertia, scale, sums, lags = np.hsplit(self.state, [SCALE, SUMS, SUMS + self.n_scores])
        spent = np.where(table == 0, np.clip(sums, -l1 * scale, l1 * scale), np.sign(table) * l1 * scale)
        sums[:], lags[:], self.dials[CLOCK_LAG] = table * (inertia + l2 * scale**2) + spent, 0, 0

    def step_through(self, rows: Rows, order: Array) -> float:
        """Returns the summed loss of the rows, each as it was met."""
        n_scores = self.n_scores
        scratch = np.empty(BATCH * n_scores + int(rows.features.row_size))
        return rows.step_through(order, n_scores, self.state, self.centred, self.centres, self.dials, scratch)

    def forget(self) -> None:
        """Restart the average, and lessen what old gradients count for against the penalty."""
        compiled.forget_past(self.state, self.dials, REMEMBERED)

    def params(self) -> Array:
        """(scores, columns + 1) in the data's own units, with the intercepts last."""
        table = self._coefficients(self.average)
        table[-1] -= self.centres @ table[self.centred]
        if self.n_scores > 1:
            table[-1] -= table[-1].mean()
        return table.T

    def penalty(self, params: Array, plan: Plan) -> float:
        scaled = params * self.state[:, SCALE] if plan.standardize else params[:, :-1]
        l1 = plan.l1_ratio and plan.l1_ratio * np.abs(scaled).sum()
        return self.alpha(plan) * float(l1 + (1 - plan.l1_ratio) / 2 * np.einsum("ij,ij", scaled, scaled))

    def _coefficients(self, average: bool) -> Array:
        table = np.empty((len(self.state), self.n_scores))
        lags = np.full(len(self.state), average / max(self.dials[AVERAGED], 1) ** 2)
        if average and self.shares:
            lags[:-1] *= self._restlessness()
        compiled.averaged_coefficients(self.state, self.dials, lags, table)
        return table

    def _restlessness(self) -> Array:
        """From 0 to 1, how far each coefficient follows its latest rows, and so needs averaging.

        A rare column's sum is an even average of its rows already, which a second would only make lopsided.
        """
        inertia, scale = self.state[:-1, INERTIA], self.state[:-1, SCALE]
        bend = BEND * self.dials[CLOCK] / self.weight * self.tally[:, SHARE]
        return bend / (bend + 1 + self._owed()[1] * scale / inertia * scale)
