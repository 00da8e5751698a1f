"""The maximum-likelihood estimate and its covariance: confirm the data, polish the optimum, invert the Hessian."""

import numpy as np

from ..data import Array, Dataset
from ..data.inputs import refuse_non_finite
from ..solvers import DEFAULT_TOL, Settings
from ..solvers.objective import Objective, Point
from ..solvers.problem import Problem
from .estimate import Estimate, classify_terms, constant_terms, in_own_units, inverse, terms_at_bounds
from .request import OTHER_DATA, FitRecord, Request
from .sums import InferenceAccumulator, cluster_meat, null_loss

SETTLED = 1e-5  # a step that moves no score further leaves the standard errors right to about six digits
MAX_STEPS = 12
NO_OPTIMUM = (
    "summary found no finite optimum near the fit. Either the classes are separated, and firth=True gives finite"
    " estimates, or the fit needs a smaller tol."
)


def estimate(data: Dataset, params: Array, record: FitRecord, request: Request) -> Estimate:
    """One pass serves, unless the fit stopped short of the optimum."""
    objective = Problem(data, Settings(0.0, fit_intercept=record["fit_intercept"])).objective(0.0)
    objective.dtype = np.float64
    n_scores, size = objective.shape
    power = 0 if request.cov_type in ("classical", "cluster") else 2 if request.weight_type == "sampling" else 1
    theta = objective.to_theta(params)
    point = objective.evaluate(theta, InferenceAccumulator(objective, theta, power))
    if not np.isfinite(point.value):
        refuse_non_finite(data.features)
    request.check_weights(point.statistics.weighted)
    check_value(point.value, record)

    gram = np.einsum("aiaj->ij", point.statistics.hessian.matrix.reshape(objective.shape * 2))
    schema = data.features.schema
    free, marks = classify_terms(objective, gram, terms_at_bounds(params[:, :-1], record["bounds"], schema), schema)
    classes = np.arange(1) if n_scores == 1 else np.delete(np.arange(n_scores), request.base)
    unknowns = (classes[:, None] * size + free).ravel()
    theta, point, cov = _polish(objective, point, unknowns, power, record)

    sums, n_clusters = point.statistics, 0
    n = data.total_weight if request.weight_type == "frequency" else sums.n_rows
    if request.cov_type != "classical":
        if n <= len(unknowns):
            raise ValueError(f"Robust errors need more rows ({n:g}) than estimated terms ({len(unknowns)}).")
        meat, correction = sums.meat, n / (n - len(unknowns)) if request.cov_type == "HC1" else 1
        if request.groups is not None:
            meat, n_clusters = cluster_meat(objective, theta, request.groups)
            if n_clusters < 2:
                raise ValueError("Clustered errors need two clusters or more, but groups has only one.")
            correction = n_clusters / (n_clusters - 1) * (n - 1) / (n - len(unknowns))
        cov = correction * cov @ meat[np.ix_(unknowns, unknowns)] @ cov

    coef = objective.to_params(theta if n_scores == 1 else theta[classes] - theta[request.base])
    cov = in_own_units(objective, cov, (np.arange(len(classes))[:, None] * size + free).ravel(), len(classes))
    constant = constant_terms(objective, free)
    null = null_loss(data, bool(constant.any()), sums.mean_offset)
    return Estimate(coef, cov, marks, len(unknowns), sums.n_rows, -point.value, -null, constant, n_clusters)


def check_value(value: float, record: FitRecord) -> None:
    """In pickle format 1 a fit's last step went unrecorded. It gained less than the one before it."""
    *earlier, last = record["last_values"]
    gain, slack = abs(earlier[0] - last) if earlier else last, (10 * record["tol"] + 1e-9) * last
    if not last - gain - slack <= value <= last + slack:
        raise ValueError(OTHER_DATA.format(f"the objective is {value:.10g}, not {last:.10g}"))


def check_gap(gap: float, value: float, n_unknowns: int, record: FitRecord) -> None:
    """Refuse data whose optimum is much further away than the fit's stopping rule allows."""
    allowed = record["tol"] * value
    if n_unknowns <= 1000:
        allowed = min(allowed, 1e-6 * max(1, record["tol"] / DEFAULT_TOL))
    if not gap <= 100 * allowed + 1e-13 * value:
        raise ValueError(OTHER_DATA.format("the coefficients are not their optimum"))


def _polish(
    objective: Objective, point: Point, unknowns: Array, power: int, record: FitRecord
) -> tuple[Array, Point, Array]:
    """Exact Newton steps. Returns the optimum, the last point before it, and the inverse Hessian there."""
    previous = np.inf
    for _ in range(MAX_STEPS):
        hessian, grad, step = point.statistics.hessian, point.grad.ravel()[unknowns], np.zeros(objective.shape)
        try:
            cov = inverse(hessian.matrix[np.ix_(unknowns, unknowns)])
        except np.linalg.LinAlgError:
            break
        step.ravel()[unknowns] = -cov @ grad
        if previous == np.inf:
            check_gap(grad @ cov @ grad / 2, point.value, objective.shape[0] * objective.n_columns, record)
        theta, move = point.theta + step, (np.abs(step) * hessian.max_abs).max()
        if move <= SETTLED or previous / 2 < move < 0.01:  # the second is rounding, on nearly collinear columns
            return theta, point, cov
        point, previous = objective.evaluate(theta, InferenceAccumulator(objective, theta, power)), move
    raise ValueError(NO_OPTIMUM)
