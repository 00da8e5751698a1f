"""Newton's method, for up to a few thousand unknowns; proximal Newton under L1 or bounds.

The gradient always comes from all rows. The Hessian comes from as many as are worth their cost, and is kept for
as long as that saves passes. See Xu et al. (2016), "Sub-sampled Newton methods with non-uniform sampling".
"""

from math import inf, log

import numpy as np

from fastlogreg_kernels.machine import ITERATION_WORK

from ...data import Array
from ..costs import gram_work, hessian_cost, hessian_rows
from ..curvature.cholesky import Cholesky
from ..curvature.hessian import Hessian, HessianAccumulator, RowNorms
from ..curvature.quadratic import NonsmoothQuadratic
from ..curvature.secants import Secants
from ..curvature.system import measure_weak_directions, probabilities_at, without_shift
from ..objective import Objective, Point
from ..solution import Start
from ..stopping import StoppingCriterion
from .descent import Proposal

STEADY = 0.3  # a step that moves no score further than this leaves the curvature much as it was
LONGEST_STEP = 4.0  # in scores, through one column; longer steps leave the quadratic model far behind
CHEAP = 0.05  # of a pass: a Hessian gains nothing by costing less
ROUGH_ROWS = 16  # for each column, in the roughest Gram matrix of a pair of classes


class QuadraticModel:
    """A Hessian made ready to solve with."""

    def __init__(self, objective: Objective, hessian: Hessian, point: Point, collinear: bool, passes: float) -> None:
        """`collinear` says that its weak directions have been found to be null, and need no measuring.

        `passes` is what measuring them may cost.
        """
        self.collinear, self.passes, self.ill_conditioned = collinear, passes, False
        self.objective, self.hessian, self.matrix = objective, hessian, hessian.matrix.copy()
        penalty, (n_scores, size) = objective.penalty, objective.shape
        diagonal = self.matrix.reshape(-1)[:: len(self.matrix) + 1].reshape(n_scores, size)
        diagonal += penalty.curvature
        # Where curvature has all but vanished, a raised diagonal holds back that column alone.
        subgrad = np.abs(penalty.subgradient(point.theta, point.grad))
        if np.count_nonzero(subgrad * hessian.max_abs >= LONGEST_STEP * diagonal):
            longest = LONGEST_STEP / np.where(hessian.max_abs > 0, hessian.max_abs, 1) + 3 * np.abs(point.theta)
            np.maximum(diagonal, subgrad / longest, out=diagonal)
            diagonal[diagonal == 0] = 1
        if objective.loss.shift_invariant:  # pin down the shift that is common to all classes
            smooth = np.flatnonzero(~penalty.nonsmooth)
            blocks = self.matrix.reshape(n_scores, size, n_scores, size)
            blocks[:, smooth, :, smooth] += diagonal.min(axis=0)[smooth, None, None]
        self.cholesky = self._factor(slice(None), point) if penalty.smooth else None
        self.secants = Secants(objective.size) if penalty.smooth and objective.size * objective.n_rows > 1e6 else None
        self.point: Point | None = None
        self.n_steps, self.solved = 0, True

    def _factor(self, positions: Array | slice, point: Point) -> Cholesky:
        cholesky = Cholesky(self.matrix[positions][:, positions])
        if not self.collinear and not cholesky.pivots().all():
            model, diagonal = probabilities_at(self.objective.to_params(point.theta)), self.hessian.matrix.diagonal()
            measure_weak_directions(
                cholesky, self.objective, model, positions, diagonal.reshape(point.theta.shape), self.passes
            )
            self.collinear, self.ill_conditioned = not cholesky.measured, bool(cholesky.measured)
        return cholesky

    def _finish_weak(self, quadratic: NonsmoothQuadratic, point: Point) -> None:
        shape, penalty = point.theta.shape, self.objective.penalty
        interior = penalty.is_interior(quadratic.x.reshape(shape))
        free = np.flatnonzero(without_shift(interior, self.matrix.diagonal().reshape(shape), self.objective))
        if len(free) and (cholesky := self._factor(free, point)).measured:
            quadratic.finish_with(cholesky, free)

    def step(self, point: Point, exact: bool) -> tuple[Array, float]:
        """The step to the model's minimum, and the decrement: twice the gain that the model expects."""
        theta, grad = point.theta.reshape(-1), point.grad.reshape(-1)
        if self.point is not point:
            if self.secants and self.point:
                self.secants.add(self.point, point)
            self.point, self.n_steps = point, self.n_steps + 1
        if self.cholesky:
            step = -(self.secants.apply(grad, self.cholesky.solve) if self.secants else self.cholesky.solve(grad))
            decrement = -float(grad @ step)
        else:
            quadratic = NonsmoothQuadratic(
                self.matrix, grad, point.theta, self.objective.penalty, self.objective.loss.shift_invariant
            )
            self.solved = quadratic.minimize(exact)
            if exact and quadratic.weak and not self.collinear:
                self._finish_weak(quadratic, point)
            step, decrement = quadratic.x - theta, -quadratic.penalty.linear_change(theta, grad, quadratic.x)
        return self.objective.balanced(step.reshape(point.theta.shape)), abs(decrement)


class Newton:
    def __init__(self, objective: Objective, start: Start, effort: float = 1.0) -> None:
        """`effort` multiplies the rows that each Hessian is drawn from."""
        hessian = start.state.hessian
        self.objective, self.inherited = objective, hessian
        self.diagonal = None if hessian is None else hessian.diagonal + objective.penalty.curvature
        self.norms: RowNorms | None = None
        self.max_abs = np.zeros(objective.shape[1]) if hessian is None else hessian.max_abs
        self.rows, self.cost, self.effort = hessian_rows(objective), hessian_cost(objective), effort
        self.decrement, self.slow, self.collinear = inf, effort > 1, False
        # How far scores have moved since the Hessian was taken: in the mean, and at most through one column.
        self.mean_drift = self.column_drift = self.mean_move = self.column_move = inf
        if hessian and hessian.theta is not None:
            self.mean_drift, self.column_drift = _distance(hessian, start.theta - hessian.theta)
            if self.mean_drift > STEADY / 2 or self.column_drift > 2 * STEADY:
                self.inherited = None

    def accumulator(self, proposal: Proposal | None) -> HessianAccumulator | None:
        objective = self.objective
        if proposal is None:
            if self.inherited and self._speaks_for_all_rows(self.inherited):
                return None
            distance = 1.0 if self.mean_drift == inf else 1e-3  # along a path, the start is close
        else:
            column_move = self.column_move
            self.mean_drift += self.mean_move
            self.column_drift += column_move
            if self.column_drift < 2 * STEADY and not self.slow and not self._refresh_pays(proposal.gap):
                return None
            distance = max(self.mean_move**2, column_move**2 / 64) + 1e-300
        # Far from the optimum a Hessian soon goes out of date, so a rough one will do.
        rough = inf if objective.data.costly_passes else max(ROUGH_ROWS, 8 / distance) * objective.shape[1]
        rows = self.effort * min(self.rows, max(rough, CHEAP * self.rows / self.cost))
        if (objective.n_rows - 1.5 * rows) * gram_work(objective) < 2 * ITERATION_WORK:  # too little to save
            return HessianAccumulator(objective, 1, None)
        if self.diagonal is not None and not (self.norms and self.norms.suits(self.diagonal)):
            self.norms = RowNorms(objective, self.diagonal)
        return HessianAccumulator(objective, rows / objective.n_rows, self.norms)

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        target = stopping.wanted(point.value)
        short_step = self.mean_move < 0.1 and self.column_drift < STEADY
        if hessian := point.statistics or self.inherited:
            if hessian.theta is None:
                hessian, self.mean_drift, self.column_drift = hessian._replace(theta=point.theta), 0.0, 0.0
            # Where the rows drawn have missed a column, its last known size must hold its step back.
            if hessian.thinning > 1:
                hessian = hessian._replace(max_abs=np.where(hessian.max_abs > 0, hessian.max_abs, self.max_abs))
            self.max_abs = hessian.max_abs
            self.model, self.inherited = (
                QuadraticModel(self.objective, hessian, point, self.collinear, stopping.spent),
                None,
            )
            self.diagonal = hessian.diagonal + self.objective.penalty.curvature
        model, smooth = self.model, self.objective.penalty.smooth
        step, decrement = model.step(point, exact=self.slow)
        if not model.solved and not self.slow and decrement <= 10 * target:
            step, decrement = model.step(point, exact=True)
        self.collinear = model.collinear
        contraction = self.contraction = decrement / (self.decrement + 1e-300)
        self.slow = contraction > min(0.03 * self.cost, 0.2) or (model.ill_conditioned and not smooth)
        if self.slow and (short_step or contraction > 0.5):
            self.effort *= 2  # the model, rather than the distance, is what holds the descent back
        if smooth and self.decrement == inf and decrement > 1 and not point.theta[:, :-1].any():
            # From zero, this stretch gives linear discriminant analysis, which is right for Gaussian classes.
            step /= 1 - min(decrement / (self.objective.data.total_weight * max(1, len(step) - 1)), 0.5)
        self.decrement, self.mean_move, self.target = decrement, (3 * decrement / (point.value + 1e-300)) ** 0.5, target

        if not model.solved:
            gap = max(1.5 * decrement, 2 * target)
        elif model.n_steps > 1:  # the model has proved itself, so count on the step still to come
            gap = decrement * min(max(10 * contraction, 0.1 if model.hessian.thinning > 1 else 0), 1.5)
        else:
            gap = decrement * 1.5
        moves = np.abs(step) * model.hessian.max_abs
        if model.ill_conditioned:  # the moves through such columns cancel
            moves = np.minimum(moves, 3 * self.mean_move)
        if moves.max() > 10 * LONGEST_STEP:
            excess = (moves / (10 * LONGEST_STEP + 30 * np.abs(point.theta).max(axis=0) * model.hessian.max_abs)).max()
            if excess > 1:  # the rows drawn have missed all the curvature of some combination of columns
                step, moves, self.effort = step / excess, moves / excess, 32 * self.effort
        final = model.n_steps > 1 or model.hessian.thinning == 1 or model.hessian.theta is not point.theta
        self.column_move = float(moves.max())
        return Proposal(step, gap, final and not stopping.refusals)

    def _refresh_pays(self, gap: float) -> bool:
        """Whether a new Hessian saves more passes than it costs. Each step shrinks the gap by the model's error."""
        size, n = self.objective.shape[1], self.objective.n_rows
        kept = min(size * (self.model.hessian.thinning - 1) / n + 0.3 * self.mean_drift**2 + 1e-12, 0.5)
        renewed = min(size * max(1 / self.rows - 1 / n, 0) + kept * self.mean_move**2 + 1e-12, kept)
        if self.model.n_steps > 2:  # it has shown what it can do
            kept = min(max(kept, self.contraction), 0.5)
        remaining = log(max(gap * kept / (self.target + 1e-300), 1))
        return remaining / -log(kept) > remaining / -log(renewed) + self.cost

    def _speaks_for_all_rows(self, hessian: Hessian) -> bool:
        """Whether a Hessian rests on enough rows in every column."""
        row_weight = hessian.thinning * self.objective.data.total_weight / self.objective.n_rows
        known = hessian.thinning == 1 or hessian.theta is not None  # it was drawn from all of them
        return known or bool((hessian.diagonal > 25 * row_weight * hessian.max_abs**2)[:-1].all())


def _distance(hessian: Hessian, move: Array) -> tuple[float, float]:
    """How far a move shifts the scores: in the mean, and at most through one column."""
    flat, curvature = move.reshape(-1), (hessian.diagonal / (hessian.max_abs**2 + 1e-300)).max()
    return (abs(flat @ hessian.matrix @ flat) / (curvature + 1e-300)) ** 0.5, (np.abs(move) * hessian.max_abs).max()
