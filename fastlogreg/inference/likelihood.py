"""The maximum-likelihood estimate and its covariance: confirm the data, polish the optimum, invert the Hessian."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data import Array, Block, Dataset
from ..data.dataset import most_rows
from ..data.inputs import refuse_non_finite
from ..solvers import DEFAULT_TOL, Settings
from ..solvers.methods.descent import Proposal, descend
from ..solvers.objective import Accumulator, Objective, Point
from ..solvers.problem import Problem
from ..solvers.solution import Start
from ..solvers.stopping import History, StoppingCriterion
from . import rank
from .clusters import cluster_meat
from .estimate import Coefficients, Estimate, compared_scores, display_units, placed
from .limit import further_directions, in_limit, lengthened
from .request import OTHER_DATA, FitRecord, Request
from .sums import InferenceAccumulator, Sums, null_loss

SETTLED = 1e-5  # a step that moves no score further leaves the standard errors right to about six digits
ROUNDING = 0.01  # steps that stop shrinking under this are rounding, on nearly collinear columns
MAX_STEPS = 30
MAX_ROUNDS = 4  # of descending, and then ruling out what has faded. One nearly always serves.
NO_OPTIMUM = (
    "summary found no finite optimum near the fit. Either the classes are separated, and firth=True gives finite"
    " estimates, or the fit needs a smaller tol."
)


class Likelihood(Objective):
    """The loss alone, in its limit along `directions`. Every point's statistics are `Sums`."""

    def __init__(self, objective: Objective, directions: list[Array], power: int = 0) -> None:
        super().__init__(objective.data, objective.scaling, objective.penalty)
        self.directions, self.power = np.reshape(directions, (-1, *self.shape)), power

    def shifted(self, point: Point) -> Point:
        return point

    def evaluate(self, theta: Array, accumulator: Accumulator | None = None) -> Point:
        sums, n_scores = InferenceAccumulator(self, theta, self.power), len(theta)
        task = partial(_evaluate, sums, self.directions)
        value, grad, found = self.data.sum(task, sums.effort + n_scores, sums.min_rows, most_rows(n_scores))
        return Point(theta, value, self.scaled_gradient(grad), sums.finish(found))


def _evaluate(sums: InferenceAccumulator, directions: Array, blocks: Iterator[Block]) -> tuple[float, Array, Any]:
    values, grad = [], np.zeros(sums.params.shape, order="F")

    def visit(block: Block) -> tuple[Block, Array]:
        block, row_curvature = in_limit(block, directions), np.empty((len(grad), len(block.y)))
        values.append(block.add_loss_grad(sums.params, grad, row_curvature))
        return block, row_curvature

    with np.errstate(all="ignore"):
        found = sums.collect(map(visit, blocks))
    return sum(values), grad, found


class ExactNewton:
    """On some entries of theta. It stops once a step hardly moves the scores, which proves that an optimum exists."""

    def __init__(self, unknowns: Array) -> None:
        self.unknowns, self.move = unknowns, np.inf
        self.gaps: list[float] = []

    def accumulator(self, proposal: Proposal | None) -> None:
        return None

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        hessian, grad = point.statistics.hessian, point.grad.ravel()[self.unknowns]
        step = np.zeros(point.grad.shape)
        try:
            self.inverse = rank.inverse(hessian.matrix[np.ix_(self.unknowns, self.unknowns)])
        except np.linalg.LinAlgError:
            self.move = np.inf
            return Proposal(step, 0.0)
        step.ravel()[self.unknowns] = -self.inverse @ grad
        self.gaps.append(grad @ self.inverse @ grad / 2)
        previous, self.move = self.move, (np.abs(step) * hessian.max_abs).max()
        settled = self.move <= SETTLED or previous / 2 < self.move < ROUNDING
        return Proposal(step, 0.0 if settled else self.gaps[-1], final=settled)


class Maximum(NamedTuple):
    likelihood: Likelihood
    theta: Array
    point: Point  # the last before `theta`
    newton: ExactNewton
    held: Array  # the entries that the limit leaves open, given `newton.unknowns`


def maximise(likelihood: Likelihood, point: Point, terms: rank.Terms, base: int) -> Maximum:
    """From a point near the infimum."""
    size, scores = likelihood.shape[1], compared_scores(likelihood.loss, base)
    unknowns = rank.intercept_first((scores[:, None] * size + terms.free).ravel(), size)
    for _ in range(MAX_ROUNDS):
        directions = list(likelihood.directions)
        held = rank.dependent(point.statistics.hessian.matrix, unknowns) if directions else rank.NO_TERMS
        newton = ExactNewton(np.setdiff1d(unknowns, held))
        stopping = StoppingCriterion(0.0, max_iter=MAX_STEPS)
        solution = descend(likelihood, newton, Start(point.theta, point=point), stopping, History())
        more = further_directions(likelihood, solution.theta, likelihood.directions, unknowns) if directions else []
        if not more:
            if newton.move < ROUNDING and solution.point:
                return Maximum(likelihood, solution.theta, solution.point, newton, held)
            break
        likelihood = Likelihood(likelihood, directions + more, likelihood.power)
        point = likelihood.evaluate(solution.theta)
    raise ValueError(NO_OPTIMUM)


def separating(objective: Objective, terms: rank.Terms, direction: Array) -> Array:
    """A direction in the data's units, as `limit` takes it and without the dropped terms."""
    return lengthened(objective, terms.folded(objective.to_theta(direction)))


def estimate(data: Dataset, params: Array, record: FitRecord, request: Request) -> Estimate:
    """One pass serves, unless the fit stopped short of the optimum or the classes are separated."""
    plain = Problem(data, Settings(0.0, fit_intercept=record["fit_intercept"])).objective(0.0)
    power = 0 if request.cov_type not in ("HC0", "HC1") else 2 if request.weight_type == "sampling" else 1
    likelihood, separation = Likelihood(plain, [], power), record.get("separation")
    first = likelihood.evaluate(likelihood.to_theta(params))
    if not np.isfinite(first.value):
        refuse_non_finite(data.features)
    request.check_weights(first.statistics.weighted)
    check_value(first.value, record)

    hessian, schema = first.statistics.hessian, data.features.schema
    gram = np.einsum("aiaj->ij", hessian.matrix.reshape(plain.shape * 2))
    gram = gram if separation is None else data.gram(plain.scaling)  # separated rows have next to no curvature
    terms = rank.classify_terms(plain.scaling, gram, rank.terms_at_bounds(params[:, :-1], record["bounds"], schema))
    point = first
    if separation is not None:
        likelihood = Likelihood(plain, [separating(likelihood, terms, separation)], power)
        point = likelihood.evaluate(first.theta)
    likelihood, theta, point, newton, held = maximise(likelihood, point, terms, request.base)
    if not len(likelihood.directions):
        check_gap(newton.gaps[0], first.value, plain.shape[0] * plain.n_columns, record)
    elif not point.statistics.n_rows:
        raise ValueError(
            "The classes are separated in every row, so no term has a finite estimate. Look for a column that gives"
            " the label away, or use firth=True."
        )

    unknowns, sums = newton.unknowns, point.statistics
    cov, n_clusters = _covariance(likelihood, theta, sums, newton, request)
    bread = placed(newton.inverse, unknowns, theta.size)
    coefficients = Coefficients(
        data.loss.n_classes,
        request.base,
        plain.scaling,
        schema,
        terms,
        terms.folded(theta - theta[request.base] if data.loss.shift_invariant else theta),
        bread if cov is newton.inverse else placed(cov, unknowns, theta.size),
        bread,
        likelihood.directions,
        rank.null_vectors(sums.hessian.matrix, held, unknowns),
    )
    constant, n_rows = rank.constant_terms(plain, terms.free), first.statistics.n_rows
    null = null_loss(data, bool(constant.any()), first.statistics.has_offset)
    units = display_units(plain.scaling, gram, hessian.max_abs)
    counts = n_clusters, n_rows - sums.n_rows
    return Estimate(coefficients, n_rows, data.class_totals, -point.value, -null, constant, units, *counts)


def _covariance(
    likelihood: Likelihood, theta: Array, sums: Sums, newton: ExactNewton, request: Request
) -> tuple[Array, int]:
    """Of the unknowns, and the number of clusters. Separated rows and terms count in no correction."""
    if request.cov_type in ("classical", "quasi"):  # the dispersion is applied later
        return newton.inverse, 0
    n, k = sums.total_weight if request.weight_type == "frequency" else sums.n_rows, len(newton.unknowns)
    if n <= k:
        raise ValueError(f"Robust errors need more rows ({n:g}) than estimated terms ({k}).")
    meat: Any = sums.meat
    correction, n_clusters = n / (n - k) if request.cov_type == "HC1" else 1, 0
    if request.groups is not None:
        meat, n_clusters = cluster_meat(likelihood, theta, likelihood.directions, request.groups)
        if n_clusters < 2:
            raise ValueError("Clustered errors need two clusters or more, but groups has only one.")
        correction = n_clusters / (n_clusters - 1) * (n - 1) / (n - k)
    return correction * newton.inverse @ meat[np.ix_(newton.unknowns, newton.unknowns)] @ newton.inverse, n_clusters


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
