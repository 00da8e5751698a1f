"""A start for tall data: the fit to a sample of the rows."""

from collections.abc import Callable

import numpy as np

from fastlogreg_kernels.machine import ITERATION_WORK

from ..data import Array, Dataset
from .costs import hessian_rows
from .curvature.hessian import HessianAccumulator
from .objective import Objective
from .solution import Solution, Start, State
from .stopping import History, StoppingCriterion

SAMPLE_RATIO = 16  # of all rows to the sample's. Its own fit then costs about half a pass.
FEWEST_ROWS, LEAST_WORK = 500, 5 * ITERATION_WORK  # under either, a pilot fit costs more than it saves
EVENTS_PER_UNKNOWN = 2  # rows outside the commonest class. With fewer, the sample is likely to be separated.
PRIOR = 1.0  # the precision of a scaled coefficient, shared among the classes
PILOT_GAP = 0.2  # in rows' weights for each unknown. The sample's optimum is itself 0.5 from the true one.
PILOT_STEPS = 30
CLOSE = 0.02  # a relative gap from which one Hessian can serve to the end


def pilot_start(
    objective: Objective, minimize: Callable[[Objective, None, StoppingCriterion, History], Solution]
) -> Start:
    """Fit a sample of the rows first, if it can hold enough of them to be worth it."""
    data, resident = objective.data, objective.data.resident
    size = len(resident.y) // (1 if data.costly_passes else SAMPLE_RATIO)
    if data.features.work < LEAST_WORK or size < FEWEST_ROWS:
        return Start(objective.null_theta())
    # A partitioned sample holds rare classes at more than their share.
    counts = resident.y.totals(resident.weight[:0], data.loss.n_classes) if data.costly_passes else data.class_totals
    informative = size * (1 - counts.max() / counts.sum())
    if informative < EVENTS_PER_UNKNOWN * objective.size or not (sample := data.sample(size)).class_totals.all():
        return Start(objective.null_theta())
    row_weight = data.total_weight / size
    smaller = objective.with_data(sample)
    smaller = smaller.with_penalty(smaller.penalty.plus_ridge(row_weight * _weak_prior(objective, sample)))
    stopping, history = StoppingCriterion(1.0, PILOT_GAP * objective.size * row_weight, max_iter=PILOT_STEPS), History()
    theta, _, (hessian, *_), *_ = minimize(smaller, None, stopping, history)
    if hessian is None or data.costly_passes:  # the first pass then brings a better one
        return Start(theta)
    if objective.size * row_weight < CLOSE * history[-1][0]:
        share = min(hessian_rows(objective) / smaller.n_rows, 1)
        hessian = smaller.evaluate(theta, HessianAccumulator(smaller, share, None)).statistics
    thinning = hessian.thinning * objective.n_rows / smaller.n_rows
    return Start(theta, State(hessian._replace(theta=None, thinning=thinning)))


def _weak_prior(objective: Objective, sample: Dataset) -> Array:
    """An L2 penalty, in rows, that keeps a column that the sample barely sees from running away."""
    prior, rare = np.full(objective.n_columns, PRIOR / objective.shape[0]), objective.scaling.inv_scale[:-1] == 1
    if rare.any():  # the scaling's few rows missed these columns, so their values may be of any size
        prior[rare] *= np.maximum(sample.moments(objective.scaling).max_squares[rare], 1)
    return np.append(prior, 0)
