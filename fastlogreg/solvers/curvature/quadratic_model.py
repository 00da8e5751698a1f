"""The quadratic model that Newton's method minimises at each step."""

import numpy as np

from fastlogreg_kernels.machine import SECANT_WORK

from ...data import Array
from ..objective import Objective, Point
from .cholesky import Cholesky
from .hessian import Hessian
from .quadratic import NonsmoothQuadratic
from .secants import Secants
from .system import measure_weak_directions, probabilities_at, without_shift

MAX_SCORE_STEP = 4.0  # through one column. Over this distance a row's curvature can change fiftyfold.
MAX_RELATIVE_STEP = 3  # times a coefficient, allowed on top. Large optima take up to 13 times the passes without.


class QuadraticModel:
    """A Hessian with the penalty added, made positive definite and ready to solve with."""

    def __init__(self, objective: Objective, hessian: Hessian, point: Point, collinear: bool, passes: float) -> None:
        """`collinear` says that its weak directions have been found to be null, and need no measuring.

        `passes` is what measuring them may cost.
        """
        self.objective, self.hessian, self.matrix = objective, hessian, _modified(objective, hessian, point)
        self.collinear, self.passes = collinear, passes
        self.ill_conditioned = False  # whether some weak direction is not null
        smooth = objective.penalty.smooth
        self.cholesky = self._factor(slice(None), point) if smooth else None
        self.secants = Secants(objective.size) if smooth and objective.size * objective.n_rows > SECANT_WORK else None
        self.point: Point | None = None
        self.n_steps = 0
        self.solved = True  # whether the last step went to the exact minimum

    def step(self, point: Point, exact: bool) -> tuple[Array, float]:
        """The step to the model's minimum, and the decrement: twice the fall that the model predicts."""
        if self.point is not point:
            if self.secants and self.point:
                self.secants.add(self.point, point)
            self.point, self.n_steps = point, self.n_steps + 1
        if self.cholesky:
            grad = point.grad.reshape(-1)
            step = -(self.secants.apply(grad, self.cholesky.solve) if self.secants else self.cholesky.solve(grad))
            decrement = float(grad @ step)
        else:
            step, decrement = self._proximal_step(point, exact)
        return self.objective.balanced(step.reshape(point.theta.shape)), abs(decrement)

    def _proximal_step(self, point: Point, exact: bool) -> tuple[Array, float]:
        objective, theta, grad = self.objective, point.theta.reshape(-1), point.grad.reshape(-1)
        quadratic = NonsmoothQuadratic(
            self.matrix, grad, point.theta, objective.penalty, objective.loss.shift_invariant
        )
        self.solved = quadratic.minimize(exact)
        if exact and quadratic.weak and not self.collinear:
            shape = point.theta.shape
            interior = objective.penalty.is_interior(quadratic.x.reshape(shape))
            free = np.flatnonzero(without_shift(interior, self.matrix.diagonal().reshape(shape), objective))
            if len(free) and (cholesky := self._factor(free, point)).measured:
                quadratic.finish_with(cholesky, free)
        return quadratic.x - theta, quadratic.penalty.linear_change(theta, grad, quadratic.x)

    def _factor(self, positions: Array | slice, point: Point) -> Cholesky:
        cholesky = Cholesky(self.matrix[positions][:, positions])
        if not self.collinear and not cholesky.pivots().all():
            probabilities = probabilities_at(self.objective.to_params(point.theta))
            diagonal = self.hessian.matrix.diagonal().reshape(point.theta.shape)
            measure_weak_directions(cholesky, self.objective, probabilities, positions, diagonal, self.passes)
            self.collinear, self.ill_conditioned = not cholesky.measured, bool(cholesky.measured)
        return cholesky


def _modified(objective: Objective, hessian: Hessian, point: Point) -> Array:
    """The Hessian with the L2 term, and with curvature added where it has none (Nocedal and Wright, section 3.4)."""
    matrix, penalty, (n_scores, size) = hessian.matrix.copy(), objective.penalty, objective.shape
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1].reshape(n_scores, size)
    diagonal += penalty.curvature
    # Where curvature has all but vanished, a raised diagonal shortens the step in that column alone.
    subgrad = np.abs(penalty.subgradient(point.theta, point.grad))
    if np.count_nonzero(subgrad * hessian.max_abs >= MAX_SCORE_STEP * diagonal):
        max_abs = np.where(hessian.max_abs > 0, hessian.max_abs, 1)
        longest = MAX_SCORE_STEP / max_abs + MAX_RELATIVE_STEP * np.abs(point.theta)
        np.maximum(diagonal, subgrad / longest, out=diagonal)
        diagonal[diagonal == 0] = 1
    if objective.loss.shift_invariant:  # the loss has no curvature along a shift that is common to all classes
        smooth = np.flatnonzero(~penalty.nonsmooth)
        blocks = matrix.reshape(n_scores, size, n_scores, size)
        blocks[:, smooth, :, smooth] += diagonal.min(axis=0)[smooth, None, None]
    return matrix
