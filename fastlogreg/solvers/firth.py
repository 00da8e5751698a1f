"""Firth's method for two classes: minimise the loss minus half the log-determinant of the information matrix.

The estimates are finite under separation, and free of first-order bias. See Firth (1993), "Bias reduction of maximum
likelihood estimates", and Heinze and Schemper (2002), "A solution to the problem of separation in logistic regression".
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastlogreg_kernels import sigmoid

from ..data import Array, Block, Dataset
from ..data.dataset import most_rows
from .blas import single_threaded_blas
from .curvature.cholesky import dependent_columns
from .curvature.hessian import HessianAccumulator
from .curvature.quadratic_model import MAX_RELATIVE_STEP
from .curvature.secants import Secants
from .fit import Fit
from .fit import fit as ordinary_fit
from .methods.descent import Proposal, descend
from .objective import Accumulator, Point
from .problem import Problem, Settings
from .solution import Start, Status
from .stopping import DEFAULT_TOL, History, StoppingCriterion, Watcher

MAX_TERMS = 1000  # a pass costs the square of the number of terms, for each row
# The objective is not convex, so a long step may reach a worse local optimum.
MAX_STEP = 5.0  # in scores, for a typical row: the default of R's logistf
START_TOL = 1e-4  # of the L2 fit that gives the start, whose optimum is another anyway


class FirthObjective:
    """Over the entries of theta that the data can tell apart. A point's statistics are the inverse information.

    The determinant is taken relative to its largest possible value, so the objective is positive in any units.
    """

    def __init__(self, data: Dataset, fit_intercept: bool) -> None:
        self.loss = Problem(data, Settings(0.0, fit_intercept=fit_intercept)).objective(0.0)
        gram = data.gram(self.loss.scaling)
        self.collinear = dependent_columns(gram)
        self.free = np.setdiff1d(np.flatnonzero(self.loss.scaling.inv_scale), self.collinear)
        self._square = np.ix_(self.free, self.free)
        self._max_half_log_det = 0.5 * np.linalg.slogdet(gram[self._square] / 4)[1]

    def whole(self, theta: Array) -> Array:
        """Rows over the free entries, with zeros put in for the others."""
        rows = np.zeros((len(np.atleast_2d(theta)), self.loss.shape[1]))
        rows[:, self.free] = theta
        return rows

    def penalised_log_likelihood(self, value: float) -> float:
        """In the data's own units, as other packages report it."""
        return self._max_half_log_det - value - np.log(self.loss.scaling.inv_scale[self.free]).sum()

    def shifted(self, point: Point) -> Point:
        return point

    def nonsmooth_value(self, theta: Array) -> float:
        return 0.0

    def score_rounding(self, theta: Array) -> float:
        return self.loss.score_rounding(self.whole(theta))

    def resolution(self, point: Point) -> float:
        return self.loss.resolution(Point(self.whole(point.theta), point.value, point.grad))

    def value_noise(self, point: Point) -> float:
        return self.loss.value_noise(Point(self.whole(point.theta), point.value, point.grad))

    def evaluate(self, theta: Array, accumulator: Accumulator | None = None) -> Point:
        """Two passes: one for the information matrix, and one for each row's leverage under it."""
        plain = self.loss.evaluate(self.whole(theta), HessianAccumulator(self.loss, 1, None))
        root, failed = dpotrf(plain.statistics.matrix[self._square], lower=True)
        value = plain.value + self._max_half_log_det - np.log(root.diagonal()).sum()
        if failed or not np.isfinite(value):
            return Point(theta, np.inf, theta)
        whitener = dtrtri(root, lower=True)[0]
        params = self.loss.to_params(self.whole(np.vstack((theta, whitener))))
        adjustment = self.loss.data.sum(partial(_score_adjustment, params), len(params), 1, most_rows(len(params)))
        return Point(theta, value, plain.grad[0, self.free] + root @ adjustment, whitener.T @ whitener)


def _score_adjustment(params: Array, blocks: Iterator[Block]) -> Array:
    """The penalty's gradient: the sum of leverage * (p - 1/2) * row. `params` give the score, then the whitened row."""
    total = np.zeros(len(params) - 1)
    for block in blocks:
        out = np.empty((len(block.y), len(params)))
        block.features.scores(params, out)
        z, rows = out[:, 0] + block.offset if len(block.offset) else out[:, 0], out[:, 1:]
        p = sigmoid(z)
        total += block.weighted(p * sigmoid(-z) * (p - 0.5) * np.einsum("ij,ij->i", rows, rows)) @ rows
    return total


class FisherScoring:
    """Corrected by secants for the penalty's curvature. `held @ theta` stays as it is."""

    def __init__(self, size: int, held: Array | None) -> None:
        self.secants, self.held = Secants(size), held
        self.previous: Point | None = None

    def accumulator(self, proposal: Proposal | None) -> None:
        return None

    def propose(self, point: Point, stopping: StoppingCriterion) -> Proposal:
        if self.previous:
            self.secants.add(self.previous, point)
        self.previous, inverse = point, point.statistics
        if self.held is not None:
            across = self.held @ inverse
            inverse = inverse - across.T @ np.linalg.solve(across @ self.held.T, across)
        step = -self.secants.apply(point.grad, inverse.dot)
        excess = (np.abs(step) / (MAX_STEP + MAX_RELATIVE_STEP * np.abs(point.theta))).max()
        return Proposal(step / max(excess, 1), abs(float(point.grad @ step)))


def minimize(
    objective: FirthObjective, point: Point, stopping: StoppingCriterion, history: History, held: Array | None = None
) -> tuple[Point, Status]:
    method = FisherScoring(len(point.theta), held)
    solution = descend(objective, method, Start(point.theta, point=point), stopping, history)
    return solution.point or point, solution.status


def fit(data: Dataset, settings: Settings, watch: Watcher | None = None) -> Fit:
    """Of `settings`, only `fit_intercept`, `tol` and `max_iter` apply. Collinear columns get a coefficient of zero."""
    _check(data)
    row_weight = data.total_weight / data.features.shape[0]
    ridge = Settings(row_weight, fit_intercept=settings.fit_intercept, standardize=True, tol=START_TOL)
    start = ordinary_fit(data, ridge)
    if start.status is Status.NOT_FINITE:
        return start
    with single_threaded_blas, np.errstate(all="ignore"):
        objective = FirthObjective(data, settings.fit_intercept)
        loss, free = objective.loss, objective.free
        if not len(free):
            raise ValueError("firth=True has nothing to estimate: X is all zeros, and there is no intercept.")
        # L2 spreads a coefficient over collinear columns, so its fit is no start once some of them are dropped.
        theta = loss.null_theta() if len(objective.collinear) else loss.to_theta(start.params)
        point = objective.evaluate(theta[0, free])
        if point.value == np.inf:
            raise ValueError("firth=True cannot start: the offsets or outliers leave some terms with no information.")
        stopping = StoppingCriterion(settings.tol, max(settings.tol, DEFAULT_TOL), True, settings.max_iter)
        history = History(watch)
        point, status = minimize(objective, point, stopping, history)
    return Fit(loss.to_params(objective.whole(point.theta)), status, history, collinear=objective.collinear)


def _check(data: Dataset) -> None:
    if data.loss.n_classes > 2:
        raise ValueError(f"firth=True needs two classes, but y has {data.n_scores}.")
    if not data.random_access:
        raise ValueError("firth=True needs the data in memory, not in chunks or on Dask.")
    if data.features.shape[1] > MAX_TERMS:
        raise ValueError(f"firth=True takes up to {MAX_TERMS} terms, not {data.features.shape[1]}. Use a finite C.")
