"""Newton's method, for up to a few thousand unknowns; proximal Newton under L1 or bounds.

The gradient always comes from all rows. The Hessian comes from as many as are worth their cost, and is kept
while the steps stay short. See Xu et al. (2016), "Sub-sampled Newton methods with non-uniform sampling".
"""

import numpy as np

from ..data import Array
from .descent import STEADY, Proposal
from .hessian import Hessian, HessianSurvey, gram_effort
from .objective import Objective, Point
from .quadratic import Cholesky, minimize_kinked

LONGEST_STEP = 4.0  # in scores, through one column; longer steps leave the quadratic model far behind
FEWEST_ROWS, MOST_ROWS = 24, 2000  # for each column, in the Gram matrix of a pair of classes


def hessian_rows(objective: Objective) -> float:
    """The rows for each pair of classes that make a Hessian cost about as much as a pass."""
    n_scores, size = objective.shape
    affordable = objective.n_rows / gram_effort(objective) * (1 if n_scores == 1 else 2 / (n_scores - 1))
    return max(FEWEST_ROWS * size, 1000, min(affordable, MOST_ROWS * size))


class Newton:
    def __init__(self, objective: Objective, diagonal: Array | None = None) -> None:
        self.objective, self.diagonal = objective, diagonal
        self.quota = hessian_rows(objective)
        penalty = objective.penalty
        self.penalty = penalty if objective.shape[0] == 1 else penalty.tiled(objective.shape[0])
        self.decrement = np.inf

    def survey(self, proposal: Proposal | None) -> HessianSurvey | None:
        if proposal is not None and proposal.moves is not None:
            self.drift += proposal.moves.max()
            if self.drift < STEADY and not self.slow:
                return None
        return HessianSurvey(self.objective, self.quota, self.diagonal)

    def propose(self, point: Point, target: float) -> Proposal:
        fresh = point.findings is not None
        short_step = not fresh or (self.decrement < np.inf and self.drift < STEADY)
        if fresh:
            self._model(point, point.findings)
        step, decrement = self._step(point, exact=False)
        safety = min(2 * self.thinning, 30)  # the rows drawn have at most `thinning` times their true curvature
        if not self.penalty.smooth and decrement * safety <= 100 * target:
            step, decrement = self._step(point, exact=True)
        self.slow = decrement > 0.03 * self.decrement
        if self.slow and (short_step or decrement > 0.5 * self.decrement):
            self.quota *= 2  # the model, rather than the distance, is what holds the descent back
        self.decrement = decrement
        moves = np.abs(step).max(axis=0) * self.span
        return Proposal(step, decrement * safety, moves, final=not fresh or self.thinning == 1)

    def _model(self, point: Point, hessian: Hessian) -> None:
        self.matrix, self.diagonal, self.span, self.thinning = hessian
        self.drift = 0.0
        n_scores, size = self.objective.shape
        diagonal = self.matrix.reshape(-1)[:: len(self.matrix) + 1]
        diagonal += self.penalty.l2
        # Where curvature has all but vanished, a raised diagonal holds back that column alone.
        slope = np.abs(self.objective.penalty.slope(point.theta, point.grad))
        longest = LONGEST_STEP / np.where(self.span > 0, self.span, 1) + 3 * np.abs(point.theta)
        np.maximum(diagonal, (slope / longest).reshape(-1), out=diagonal)
        if not diagonal.all():
            diagonal[diagonal == 0] = 1
        if n_scores > 1:  # pin down the shift that is common to all classes
            smooth = np.flatnonzero(~self.objective.penalty.kinked)
            least = diagonal.reshape(n_scores, size).min(axis=0)
            self.matrix.reshape(n_scores, size, n_scores, size)[:, smooth, :, smooth] += least[smooth, None, None]
        if self.penalty.smooth:
            self.cholesky = Cholesky(self.matrix)

    def _step(self, point: Point, exact: bool) -> tuple[Array, float]:
        """The step to the model's minimum, and twice the gain that the model expects of it."""
        theta, grad = point.theta.reshape(-1), point.grad.reshape(-1)
        if self.penalty.smooth:
            step = -self.cholesky.solve(grad)
            decrement = -float(grad @ step)
        else:
            best = minimize_kinked(self.matrix, grad, theta, self.penalty, exact)
            step = best - theta
            signs = np.sign(theta)  # differences of L1 norms would drown a small gain in rounding
            decrement = -float((grad + self.penalty.l1 * signs) @ step + self.penalty.l1 @ (np.abs(best) - signs * best))
        return self.objective.balanced(step.reshape(point.theta.shape)), abs(decrement)
