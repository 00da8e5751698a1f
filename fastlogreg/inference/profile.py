"""Inference for Firth's method: intervals and p-values from the profile of the penalised likelihood."""

import numpy as np
from scipy.special import chdtrc, ndtri

from ..data import Array, Dataset
from ..data.inputs import refuse_non_finite
from ..solvers import Status
from ..solvers.firth import FirthObjective, minimize
from ..solvers.objective import Point
from ..solvers.stopping import History, StoppingCriterion
from . import rank
from .estimate import Coefficients, Estimate, display_units, placed
from .likelihood import check_gap, check_value
from .request import FitRecord, Request
from .sums import InferenceAccumulator, null_loss

MAX_STEPS = 100


def estimate(data: Dataset, params: Array, record: FitRecord, request: Request) -> Estimate:
    objective = FirthObjective(data, record["fit_intercept"])
    loss, free = objective.loss, objective.free
    theta = loss.to_theta(params)
    plain = loss.evaluate(theta, InferenceAccumulator(loss, theta, 0))
    if not np.isfinite(plain.value):
        refuse_non_finite(data.features)
    request.check_weights(plain.statistics.weighted)
    best = objective.evaluate(theta[0, free])
    check_value(best.value, record)
    check_gap(best.grad @ best.statistics @ best.grad / 2, best.value, len(free), record)

    schema, gram, size = data.features.schema, data.gram(loss.scaling), theta.size
    terms = rank.classify_terms(loss.scaling, gram, dropped=objective.collinear)
    cov, no_moves = placed(best.statistics, free, size), np.empty((0, size))
    coefficients = Coefficients(2, 0, loss.scaling, schema, terms, theta, cov, cov, no_moves[:, None], no_moves)
    readers = coefficients.reader[:, free].toarray()
    conf_int = p_value = None
    if request.profile or request.profile is None:
        conf_int, p_value = np.full((*params.shape, 2), np.nan), np.full(params.shape, np.nan)
        for j in free[terms.marks[free] == ""]:
            conf_int[0, j] = [
                _limit(objective, best, readers[j], z) for z in ndtri(request.alpha / 2) * np.array([1, -1])
            ]
            p_value[0, j] = chdtrc(1, _ratio(best, _held_at(objective, best, readers[[j]], np.zeros(1))))
    constant = rank.constant_terms(loss, free)
    slopes = rank.contrasts(constant[free])
    return Estimate(
        coefficients,
        plain.statistics.n_rows,
        data.class_totals,
        -plain.value,
        -null_loss(data, bool(constant.any()), plain.statistics.has_offset),
        constant,
        display_units(loss.scaling, gram, plain.statistics.hessian.max_abs),
        penalised_log_likelihood=objective.penalised_log_likelihood(best.value),
        likelihood_ratio=_ratio(best, _held_at(objective, best, slopes, np.zeros(len(slopes)))),
        conf_int=conf_int,
        p_value=p_value,
    )


def _ratio(best: Point, point: Point | None) -> float:
    """NaN if the profile was lost, or shows that `best` is only a local optimum."""
    if point is None or point.value < best.value * (1 - 1e-12) - 1e-6:
        return np.nan
    return max(2 * (point.value - best.value), 0.0)


def _held_at(objective: FirthObjective, point: Point, held: Array, values: Array) -> Point | None:
    """The optimum under `held @ theta = values`, reached from `point` in as few jumps as land safely."""
    share = 1.0
    for _ in range(MAX_STEPS):
        across, distance = held @ point.statistics, share * (values - held @ point.theta)
        force = np.linalg.solve(across @ held.T, distance)
        jump = force @ across
        trial = objective.evaluate(point.theta + jump)
        if not trial.value <= point.value + abs(point.grad @ jump) + 2 * force @ distance + 2:
            share /= 2
            continue
        point, status = minimize(
            objective, trial, StoppingCriterion(1e-9, 1e-9 + 1e-15 * trial.value, max_iter=500), History(), held
        )
        if status is not Status.CONVERGED:
            break
        if share == 1:
            return point
        share = min(2 * share, 1)
    return None


def _limit(objective: FirthObjective, best: Point, reader: Array, z: float) -> float:
    """The coefficient at which the signed root of the likelihood ratio is `z`, by Newton's method in a bracket."""
    centre, scale = reader @ best.theta, z * np.sqrt(reader @ best.statistics @ reader)
    point, inside, outside, distance = best, 0.0, np.inf, 1.0  # in widths of Wald's interval
    for _ in range(MAX_STEPS):
        found = _held_at(objective, point, reader[None], np.array([centre + scale * distance]))
        if found is None or np.isnan(_ratio(best, found)):
            break
        point, root, across = found, np.sqrt(_ratio(best, found)), reader @ found.statistics
        slope = scale * (across @ point.grad) / (across @ reader) / root
        inside, outside = (distance, outside) if root < abs(z) else (inside, distance)
        step = (abs(z) - root) / slope
        if abs(step) < 1e-4 * distance:
            return centre + scale * (distance + step)
        trusted = inside < distance + step < min(outside, 3 * distance)
        distance = distance + step if trusted else min((inside + outside) / 2, 3 * distance)
    return np.nan
