"""A whole fit by SGD: epochs, and then a check of where they have ended.

Epochs also stop gaining in a long flat valley, far from its lowest point. Only curvature can tell the two apart.
"""

from enum import Enum, auto

from ...data import Array, Dataset
from ..blas import single_threaded_blas
from ..fit import fit as exact_fit
from ..problem import Settings
from ..solution import Status
from ..stopping import Watcher
from .epochs import EpochLimits, Run, null_params, run_epochs
from .learner import Plan

NEAR = 10  # times `tol`: a fit this close to the optimum stands as SGD left it
FINISH_TOL = 1e-9  # at which the probabilities from dense and sparse X agree to about five digits
MIN_GAP = 1e-15  # the rounding of a float64 objective

DIVERGED_FACTOR = 1.1  # on the null model's loss; where X tells nothing, the steps' noise alone exceeds that slightly
SCREENING_ROWS = 250  # a sample that clears most fits of divergence, without a pass over the data
MIN_MINORITY_ROWS = 20  # a part that should hold fewer rows of the rarer classes can lack them by chance


class Outcome(Enum):
    CONVERGED = auto()
    NOT_CONVERGED = auto()
    SEPARATED = auto()
    DIVERGED = auto()
    SORTED = auto()  # the partitions are, by label


def fit(
    data: Dataset, plan: Plan, limits: EpochLimits, shuffle: bool, seed: int, watch: Watcher | None = None
) -> tuple[Run, Outcome]:
    with single_threaded_blas:
        run = run_epochs(data, plan, limits, shuffle, seed, watch)
        if limits.tol is not None and run.plateaued and not limits.held_out:
            return _finish(run, data, plan, limits.tol)
        if _is_sorted(run.totals, run.learner.n_rows):
            return run, Outcome.SORTED
        if _has_diverged(run, data.sample(SCREENING_ROWS), plan) and _has_diverged(run, data, plan):
            return run, Outcome.DIVERGED
    return run, Outcome.CONVERGED if run.plateaued else Outcome.NOT_CONVERGED


def _finish(run: Run, data: Dataset, plan: Plan, tol: float) -> tuple[Run, Outcome]:
    """Measure the distance to the optimum with the exact solver, and take its answer if that is far."""
    n_rows = run.learner.n_rows
    model = Settings(run.learner.alpha(plan) * n_rows, plan.l1_ratio, plan.fit_intercept, plan.standardize)
    exact = exact_fit(data, model._replace(tol=tol), run.params)
    if exact.status is not Status.CONVERGED:
        return run, Outcome.SEPARATED if exact.status is Status.SEPARATED else Outcome.NOT_CONVERGED
    value, bound = exact.history[-1]
    if run.value * n_rows <= (value - bound) * (1 + NEAR * tol):
        gap = run.value * n_rows / value * (1 + exact.gap) - 1
        return run._replace(gap=max(gap, MIN_GAP)), Outcome.CONVERGED
    if not data.costly_passes:  # go on until the result hardly depends on how X is stored
        closer = exact_fit(data, model._replace(tol=min(tol, FINISH_TOL)), exact.params)
        exact = closer if closer.status is Status.CONVERGED else exact
    run.learner.move_to(exact.params)
    return run._replace(params=exact.params, value=exact.history[-1][0] / n_rows, gap=exact.gap), Outcome.CONVERGED


def _has_diverged(run: Run, data: Dataset, plan: Plan) -> bool:
    """Whether the model is clearly worse than one that ignores X."""
    has_null_intercepts = plan.fit_intercept and not data.has_offset
    null = null_params(run.totals.sum(axis=0), run.params.shape[1]) * has_null_intercepts
    penalty = run.learner.n_rows * run.learner.penalty(run.params, plan)
    return not data.summed_loss(run.params) + penalty <= DIVERGED_FACTOR * data.summed_loss(null)


def _is_sorted(totals: Array, n_rows: int) -> bool:
    """Whether most weight lies in sizeable parts that are under half as mixed as the whole, by Gini impurity."""
    weights = totals.sum(axis=1) + 1e-300
    shares = weights / weights.sum()
    mixed = 1 - ((totals / weights[:, None]) ** 2).sum(axis=1)
    whole = 1 - ((totals.sum(axis=0) / weights.sum()) ** 2).sum()
    return bool(shares[(mixed < whole / 2) & (shares * n_rows * whole > MIN_MINORITY_ROWS)].sum() > 0.5)
