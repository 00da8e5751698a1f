"""Plain full-batch proximal gradient descent, as a baseline.

It runs on standardised columns, with a step of 1 / L, where L bounds the curvature everywhere.
"""

import numpy as np

from fastlogreg_kernels.machine import EIGENVALUE_COLUMNS

from ...data import Array, Dataset
from ...model import Scaling
from ..curvature.preconditioner import FLATTEST, MomentAccumulator
from ..objective import Objective, Point
from ..stopping import StoppingCriterion
from .descent import Proposal

LEAST_CURVATURE = 1e-4  # of the most that the loss can have. Assumed for the gap's estimate: probabilities near 2.5e-5.


class GradientDescent:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        data, scaling = objective.data, objective.scaling
        moments = data.moments(scaling)
        self.mean = np.append(moments.sums / moments.total * scaling.inv_scale[-1], 0)
        sum_squares = np.append(moments.squares, moments.total * scaling.inv_scale[-1]) - moments.total * self.mean**2
        bound = objective.loss.max_curvature * np.maximum(sum_squares, 0)
        least, most = _correlation_range(data, scaling, self.mean, sum_squares)
        curvature = bound * most + objective.penalty.curvature
        self.step_length = 1 / np.where(curvature > 0, curvature, 1)
        shares = np.append(np.full(objective.n_columns, max(LEAST_CURVATURE * least, FLATTEST)), LEAST_CURVATURE)
        self.strong_convexity = np.maximum(objective.penalty.curvature, shares * bound) + (curvature == 0)

    def accumulator(self, proposal: Proposal | None) -> MomentAccumulator | None:
        return None

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        theta, penalty = point.theta, self.objective.penalty
        grad = point.grad - point.grad[:, -1:] * self.mean
        step = self.objective.balanced(penalty.prox(theta - self.step_length * grad, self.step_length) - theta)
        step[:, -1] -= step @ self.mean
        gap = 0.5 * float((penalty.subgradient(theta, grad) ** 2 / self.strong_convexity).sum())
        return Proposal(step, gap)


def _correlation_range(data: Dataset, scaling: Scaling, mean: Array, sum_squares: Array) -> tuple[float, float]:
    """Bounds on the eigenvalues of the correlation matrix of the columns that vary."""
    varied = np.flatnonzero(sum_squares[:-1] > 0)
    if not 0 < len(varied) <= len(sum_squares) <= EIGENVALUE_COLUMNS or not np.isfinite(sum_squares).all():
        return 0.0, max(1.0, len(varied))
    gram = (data.gram(scaling) - data.total_weight * np.outer(mean, mean))[np.ix_(varied, varied)]
    values = np.linalg.eigvalsh(gram / np.sqrt(np.outer(sum_squares[varied], sum_squares[varied])))
    return values[0], values[-1]
