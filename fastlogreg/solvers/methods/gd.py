"""Plain full-batch proximal gradient descent, as a baseline.

It runs on standardised columns, with a step of 1 / L, where L bounds the curvature everywhere.
"""

import numpy as np

from ...data import Array, Dataset
from ...model import Scaling
from ..curvature.preconditioner import FLATTEST, MomentAccumulator
from ..objective import Objective, Point
from ..stopping import StoppingCriterion
from .descent import Proposal


class GradientDescent:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        data, scaling = objective.data, objective.scaling
        moments = data.moments(scaling)
        self.mean = np.append(moments.sums / moments.total * scaling.inv_scale[-1], 0)
        spread = np.append(moments.squares, moments.total * scaling.inv_scale[-1]) - moments.total * self.mean**2
        bound = objective.loss.max_curvature * np.maximum(spread, 0)
        least, most = _correlation_range(data, scaling, self.mean, spread)
        curvature = bound * most + objective.penalty.curvature
        self.length = 1 / np.where(curvature > 0, curvature, 1)
        # For the gap, allow for ten thousand times less curvature than the loss can have.
        flatness = np.append(np.full(objective.n_columns, max(1e-4 * least, FLATTEST)), 1e-4)
        self.flattest = np.maximum(objective.penalty.curvature, flatness * bound) + (curvature == 0)

    def accumulator(self, proposal: Proposal | None) -> MomentAccumulator | None:
        return None

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        theta, penalty = point.theta, self.objective.penalty
        grad = point.grad - point.grad[:, -1:] * self.mean
        step = self.objective.balanced(penalty.prox(theta - self.length * grad, self.length) - theta)
        step[:, -1] -= step @ self.mean
        gap = 0.5 * float((penalty.subgradient(theta, grad) ** 2 / self.flattest).sum())
        return Proposal(step, gap)


def _correlation_range(data: Dataset, scaling: Scaling, mean: Array, spread: Array) -> tuple[float, float]:
    """Bounds on the eigenvalues of the correlation matrix of the columns that vary."""
    varied = np.flatnonzero(spread[:-1] > 0)
    if not 0 < len(varied) <= len(spread) <= 1000 or not np.isfinite(spread).all():
        return 0.0, max(1.0, len(varied))
    gram = (data.gram(scaling) - data.total_weight * np.outer(mean, mean))[np.ix_(varied, varied)]
    values = np.linalg.eigvalsh(gram / np.sqrt(np.outer(spread[varied], spread[varied])))
    return values[0], values[-1]
