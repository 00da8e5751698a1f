"""The range of penalty strengths over which a model changes."""

import numpy as np

from ..data import Array
from ..model import Scaling
from ..model.penalty import Penalty
from .objective import Objective
from .problem import Problem
from .solution import Solution, Status
from .stopping import History, StoppingCriterion
from .strategy import minimize

CONSTANT_COLUMN = 1e-12  # of a column's sum of squares: a centred sum under this is only rounding
MANY_COLUMNS = 1000  # among more, some column is always tiny, so the weak end goes by the median and not the least
ACTIVATION_MARGIN = 1 + 1e-9  # so that rounding leaves every coefficient at zero at the strong end
DOMINANT_L2 = 25  # times a sum of squares: a hundred times the greatest curvature that the loss can have
# The penalty hardly acts once a column can move scores by 10 (L1) or about 20 (L2) at the cost of one row's loss.
WEAK_L1, WEAK_L2 = 0.1, 0.003
LEAST_L1_RANGE, LEAST_L2_RANGE = 0.01, 1e-4  # of weak end to strong end: the two default ratios of glmnet
NULL_MODEL_STOPPING = StoppingCriterion(1e-15, max_iter=100)  # its gradient sets the strong end, so it must be exact


def strength_range(problem: Problem) -> tuple[float, float]:
    """From where the first coefficient leaves zero (or, under L2, all are near it) to where the penalty hardly acts."""
    data, penalty = problem.data, problem.objective(1.0).penalty
    moments = data.moments(_mean_centred(problem))
    centred_squares = moments.squares - moments.sums**2 / moments.total * problem.scaling.inv_scale[-1]
    l2 = penalty.curvature[:-1]
    penalised = ~penalty.free[:-1] & (centred_squares > CONSTANT_COLUMN * moments.squares)
    if not penalised.any():
        return 1.0, 1.0 if np.isfinite(centred_squares).all() else np.nan
    least = np.median if np.count_nonzero(penalised) > MANY_COLUMNS else np.min
    if problem.settings.l1_ratio:
        strongest = penalty.activation(_null_subgradient(problem.base))[penalised].max() * ACTIVATION_MARGIN or 1.0
        one_row = penalty.activation(np.append(np.sqrt(moments.max_squares), 0)[None])
        return strongest, min(WEAK_L1 * least(one_row[penalised]), LEAST_L1_RANGE * strongest)
    strongest = DOMINANT_L2 * (centred_squares[penalised] / l2[penalised]).sum()
    return strongest, min(WEAK_L2 * least(moments.max_squares[penalised] / l2[penalised]), LEAST_L2_RANGE * strongest)


def _mean_centred(problem: Problem) -> Scaling:
    """The problem's own centres come from a few sampled rows. A grid must not depend on which, or on their order."""
    centre, inv_scale = scaling = problem.scaling
    if not problem.settings.fit_intercept:
        return scaling
    moments = problem.data.moments(scaling)
    shift = moments.sums / moments.total / inv_scale[:-1]
    if problem.data.features.skips_zeros:  # centring would fill in the zeros
        shift[centre[:-1] == 0] = 0
    return Scaling(centre + np.append(shift, 0), inv_scale)


def null_model(objective: Objective) -> Solution:
    """The fit under an infinite L1 penalty: only the intercept and the unpenalised columns move."""
    theta = objective.null_theta()
    free = np.flatnonzero(~objective.penalty.sparsifying[:-1] | theta[:, :-1].any(axis=0))
    if not len(free) and not objective.data.has_offset:
        return Solution(theta, Status.CONVERGED)
    kept = np.append(free if len(free) else 0, -1)
    reduced = objective.take_columns(kept[:-1])
    fixed, none = reduced.penalty.sparsifying, np.zeros(len(kept))
    bounds = (np.where(fixed, theta[0, kept], bound) for bound in (reduced.penalty.lower, reduced.penalty.upper))
    theta[:, kept], status, *_ = minimize(
        reduced.with_penalty(Penalty(none, none, *bounds)), None, NULL_MODEL_STOPPING, History()
    )
    return Solution(theta, status)


def _null_subgradient(objective: Objective) -> Array:
    """Of the loss at the null model, where it points away from zero."""
    loss, theta = objective.times(0.0), null_model(objective).theta
    subgrad = loss.penalty.subgradient(theta, loss.evaluate(theta).grad)
    return np.where(subgrad * theta > 0, 0, subgrad)
