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


def strength_range(problem: Problem) -> tuple[float, float]:
    """From where the first coefficient leaves zero (or, under L2, all are near it) to where the penalty hardly acts."""
    data, penalty = problem.data, problem.objective(1.0).penalty
    moments = data.moments(_mean_centred(problem))
    spread = moments.squares - moments.sums**2 / moments.total * problem.scaling.inv_scale[-1]
    l2 = penalty.curvature[:-1]
    acting = ~penalty.free[:-1] & (spread > 1e-12 * moments.squares)
    if not acting.any():
        return 1.0, 1.0 if np.isfinite(spread).all() else np.nan
    # The penalty hardly acts once a column can move scores by 10 or 20 at little cost. Among many, go by a typical one.
    least = np.median if np.count_nonzero(acting) > 1000 else np.min
    if problem.settings.l1_ratio:
        top = penalty.activation(_null_subgradient(problem.base))[acting].max() * (1 + 1e-9) or 1.0
        return top, min(
            0.1 * least(penalty.activation(np.append(np.sqrt(moments.max_squares), 0)[None])[acting]), 0.01 * top
        )
    top = 25 * (spread[acting] / l2[acting]).sum()  # a hundred times the greatest curvature that the loss can have
    return top, min(0.003 * least(moments.max_squares[acting] / l2[acting]), 1e-4 * top)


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
    """The fit under an endless L1 penalty: only the intercept and the unpenalised columns move."""
    theta = objective.null_theta()
    free = np.flatnonzero(~objective.penalty.sparsifying[:-1] | theta[:, :-1].any(axis=0))
    if not len(free) and not objective.data.has_offset:
        return Solution(theta, Status.CONVERGED)
    kept = np.append(free if len(free) else 0, -1)
    held = objective.take_columns(kept[:-1])
    fixed, none = held.penalty.sparsifying, np.zeros(len(kept))
    bounds = (np.where(fixed, theta[0, kept], bound) for bound in (held.penalty.lower, held.penalty.upper))
    theta[:, kept], status, *_ = minimize(
        held.with_penalty(Penalty(none, none, *bounds)), None, StoppingCriterion(1e-15, max_iter=100), History()
    )
    return Solution(theta, status)


def _null_subgradient(objective: Objective) -> Array:
    """Of the loss at the null model, where it points away from zero."""
    loss, theta = objective.times(0.0), null_model(objective).theta
    subgrad = loss.penalty.subgradient(theta, loss.evaluate(theta).grad)
    return np.where(subgrad * theta > 0, 0, subgrad)
