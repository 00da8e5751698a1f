"""Newton's method, for up to a few thousand unknowns; proximal Newton under L1 or bounds.

The gradient always comes from all rows. The Hessian comes from as many as are worth their cost, and is reused for
as long as that saves passes. See Xu et al. (2016), "Sub-sampled Newton methods with non-uniform sampling".

Distances are changes in the rows' scores, since those determine the change in curvature. A *move* is that of one step,
and the *drift* is their sum since the Hessian was formed. Each is taken as a root mean square over the rows (`rms`),
and as the largest that any one column causes (`max`). The *contraction* is the ratio of a decrement to the one before.
"""

from math import inf, log

import numpy as np

from fastlogreg_kernels.machine import ITERATION_WORK

from ...data import Array
from ..costs import gram_work, hessian_cost, hessian_rows
from ..curvature.hessian import Hessian, HessianAccumulator, RowNorms
from ..curvature.quadratic_model import MAX_RELATIVE_STEP, MAX_SCORE_STEP, QuadraticModel
from ..floats import TINY
from ..objective import Objective, Point
from ..solution import Start
from ..stopping import StoppingCriterion
from .descent import Proposal

# When a Hessian is formed anew
MAX_DRIFT = 0.6  # a row's curvature changes by at most exp(drift), so this keeps it within a factor of 2
SLOW_PER_PASS, SLOW = 0.03, 0.2  # a slow contraction: so much for each pass that a Hessian costs, up to the second
DRIFT_CONTRACTION = 0.3  # times the squared rms drift: the contraction that an outdated Hessian gives
BEST_CONTRACTION, STAGNANT = 1e-12, 0.5  # the range of predicted contractions, which keeps their logarithms usable
OBSERVED_STEPS = 2  # after so many, a Hessian's observed contraction counts. It halves some fits' passes.
INHERITED_DRIFT = 0.15  # rms. Along a path, a Hessian that has drifted further costs a pass at each point.
INHERITED_ROWS = 25  # in every column, for a pilot fit's Hessian to be used: an error of a fifth

# How many rows it is drawn from. With m rows for each column, sampling alone gives a contraction of about 1 / m.
ROWS_PER_SQUARED_MOVE = 8  # m times the squared move: more accuracy than this is undone by the next step
MAX_MOVE_SHARE = 1 / 8  # of the max move, which counts as an rms move since it affects few rows
COLD_MOVE, WARM_MOVE = 1.0, 1e-3**0.5  # the first move that is expected from a new start, and from a nearby optimum
LEAST_ROWS = 16  # m, for the roughest Hessian
LEAST_COST = 0.05  # of a pass: a Hessian gains nothing by costing less
SAMPLED_ROW_COST = 1.5  # of a row that is drawn, relative to one that is read in order
LEAST_SAVING = 2 * ITERATION_WORK  # under this, drawing rows costs more in Python than it saves
SMALL_RMS_MOVE, SMALL_DRIFT = 0.1, 0.3  # under these, slow convergence is due to the sample and not to the drift
MISSED_CURVATURE_GROWTH = 32  # of the sample, after it has missed a direction. Without it, up to twice the passes.

# The step, and the estimate of the gap
LOSS_PER_CURVATURE = 3  # a row's loss over its curvature, at even odds: log(2) / (1 / 4)
MAX_PER_RMS = 3  # the max move that is assumed where the columns' moves cancel
STEP_LIMIT_FACTOR = 10  # times the model's limits on one column's step, to which a whole step is cut back
MAX_STRETCH = 2  # of the first step. The formula diverges as the classes become separable.
GAP_PER_DECREMENT = 1.5  # three times the quadratic model's own gap, to allow for its error
CONTRACTION_MARGIN = 10  # likewise, on the gap that is predicted to remain after the step
NEAR_TARGET = 10  # times the target: under this a decrement may end the descent, so it must come from an exact solve


class Newton:
    def __init__(self, objective: Objective, start: Start, effort: float = 1.0) -> None:
        """`effort` multiplies the rows that each Hessian is drawn from."""
        hessian = start.state.hessian
        self.objective, self.inherited = objective, hessian
        self.diagonal = None if hessian is None else hessian.diagonal + objective.penalty.curvature
        self.norms: RowNorms | None = None
        self.max_abs = np.zeros(objective.shape[1]) if hessian is None else hessian.max_abs
        self.rows, self.cost, self.effort = hessian_rows(objective), hessian_cost(objective), effort
        self.decrement, self.contraction, self.target = inf, 0.0, 0.0
        self.slow = self.collinear = False
        self.rms_drift = self.max_drift = self.rms_move = self.max_move = inf
        if hessian and hessian.theta is not None:
            self.rms_drift, self.max_drift = _distances(hessian, start.theta - hessian.theta)
            if self.rms_drift > INHERITED_DRIFT or self.max_drift > MAX_DRIFT:
                self.inherited = None

    def accumulator(self, proposal: Proposal | None) -> HessianAccumulator | None:
        if proposal is None:
            if self.inherited and self._covers_every_column(self.inherited):
                return None
            return self._sampler(COLD_MOVE if self.rms_drift == inf else WARM_MOVE)
        self.rms_drift += self.rms_move
        self.max_drift += self.max_move
        if self.max_drift < MAX_DRIFT and not self.slow and not self._new_hessian_pays(proposal.gap):
            return None
        return self._sampler(max(self.rms_move, MAX_MOVE_SHARE * self.max_move))

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        nearby = self.rms_move < SMALL_RMS_MOVE and self.max_drift < SMALL_DRIFT  # before a new model resets the drift
        if hessian := point.statistics or self.inherited:
            self._build_model(hessian, point, stopping.spent)
        model, self.target = self.model, stopping.wanted(point.value)
        step, decrement = model.step(point, exact=self.slow)
        if not model.solved and not self.slow and decrement <= NEAR_TARGET * self.target:
            step, decrement = model.step(point, exact=True)
        if self.decrement == inf:
            step *= self._first_stretch(point, decrement)
        self._record(point, decrement, nearby)
        # A sampled Hessian's first step may go uphill, so it is always evaluated.
        final = model.n_steps > 1 or model.hessian.thinning == 1 or model.hessian.theta is not point.theta
        # Once a model has shown its contraction, the gap is that which its step will leave.
        share = CONTRACTION_MARGIN * self.contraction if model.solved and model.n_steps > 1 else inf
        return Proposal(self._limited(step, point.theta), decrement * min(share, GAP_PER_DECREMENT), final)

    def _build_model(self, hessian: Hessian, point: Point, passes: float) -> None:
        if hessian.theta is None:
            hessian, self.rms_drift, self.max_drift = hessian._replace(theta=point.theta), 0.0, 0.0
        if hessian.thinning > 1:  # where the rows drawn have missed a column, its last known size limits its step
            hessian = hessian._replace(max_abs=np.where(hessian.max_abs > 0, hessian.max_abs, self.max_abs))
        self.model = QuadraticModel(self.objective, hessian, point, self.collinear, passes)
        self.inherited, self.max_abs = None, hessian.max_abs
        self.diagonal = hessian.diagonal + self.objective.penalty.curvature

    def _first_stretch(self, point: Point, decrement: float) -> float:
        """From zero, this factor gives linear discriminant analysis, which is right for Gaussian classes."""
        objective = self.objective
        if not objective.penalty.smooth or decrement <= 1 or point.theta[:, :-1].any():
            return 1.0
        r_squared = decrement / (objective.data.total_weight * max(1, len(point.theta) - 1))
        return 1 / max(1 - r_squared, 1 / MAX_STRETCH)

    def _record(self, point: Point, decrement: float, nearby: bool) -> None:
        """Note how fast the decrement falls, and draw more rows if the sample is what slows it."""
        self.contraction, self.decrement = decrement / (self.decrement + TINY), decrement
        self.collinear = self.model.collinear
        needs_exact_solves = self.model.ill_conditioned and not self.objective.penalty.smooth
        self.slow = self.contraction > min(SLOW_PER_PASS * self.cost, SLOW) or needs_exact_solves
        if self.slow and (nearby or self.contraction > STAGNANT):
            self.effort *= 2
        self.rms_move = (LOSS_PER_CURVATURE * decrement / (point.value + TINY)) ** 0.5

    def _limited(self, step: Array, theta: Array) -> Array:
        """The step, cut back if the rows drawn have missed all the curvature of some combination of columns."""
        moves = np.abs(step) * self.max_abs
        if self.model.ill_conditioned:  # the moves through nearly collinear columns cancel
            moves = np.minimum(moves, MAX_PER_RMS * self.rms_move)
        self.max_move = float(moves.max())
        if self.max_move <= STEP_LIMIT_FACTOR * MAX_SCORE_STEP:
            return step
        limits = STEP_LIMIT_FACTOR * (MAX_SCORE_STEP + MAX_RELATIVE_STEP * np.abs(theta).max(axis=0) * self.max_abs)
        excess = float((moves / limits).max())
        if excess <= 1:
            return step
        self.max_move, self.effort = self.max_move / excess, MISSED_CURVATURE_GROWTH * self.effort
        return step / excess

    def _sampler(self, move: float) -> HessianAccumulator:
        """For a Hessian that is accurate enough, given how far the scores are moving."""
        objective = self.objective
        per_column = (
            inf if objective.data.costly_passes else max(LEAST_ROWS, ROWS_PER_SQUARED_MOVE / (move * move + TINY))
        )
        rows = self.effort * min(self.rows, max(per_column * objective.shape[1], LEAST_COST * self.rows / self.cost))
        if (objective.n_rows - SAMPLED_ROW_COST * rows) * gram_work(objective) < LEAST_SAVING:
            return HessianAccumulator(objective, 1, None)
        if self.diagonal is not None and not (self.norms and self.norms.suits(self.diagonal)):
            self.norms = RowNorms(objective, self.diagonal)
        # Without a penalty the Hessian must also show which columns are collinear.
        rough = self.effort == 1 and not objective.penalty.free[:-1].any()
        return HessianAccumulator(objective, rows / objective.n_rows, self.norms, rough)

    def _new_hessian_pays(self, gap: float) -> bool:
        """Whether it saves more passes than it costs, by the contractions predicted for the old one and the new."""
        size, n = self.objective.shape[1], self.objective.n_rows
        sampling = size * (self.model.hessian.thinning - 1) / n
        old = min(
            sampling + DRIFT_CONTRACTION * min(self.rms_drift, 1 / DRIFT_CONTRACTION) ** 2 + BEST_CONTRACTION, STAGNANT
        )
        new = min(size * max(1 / self.rows - 1 / n, 0) + old * min(self.rms_move, 1) ** 2 + BEST_CONTRACTION, old)
        if self.model.n_steps > OBSERVED_STEPS:
            old = min(max(old, self.contraction), STAGNANT)
        remaining = log(max(gap * old / (self.target + TINY), 1))
        return remaining / -log(old) > remaining / -log(new) + self.cost

    def _covers_every_column(self, hessian: Hessian) -> bool:
        if hessian.thinning == 1 or hessian.theta is not None:  # it was drawn from all rows, not from a pilot sample
            return True
        row_weight = hessian.thinning * self.objective.data.total_weight / self.objective.n_rows
        return bool((hessian.diagonal > INHERITED_ROWS * row_weight * hessian.max_abs**2)[:-1].all())


def _distances(hessian: Hessian, step: Array) -> tuple[float, float]:
    """The rms move and the max move of a step."""
    flat, curvature = step.reshape(-1), (hessian.diagonal / (hessian.max_abs**2 + TINY)).max()
    return (abs(flat @ hessian.matrix @ flat) / (curvature + TINY)) ** 0.5, (np.abs(step) * hessian.max_abs).max()
