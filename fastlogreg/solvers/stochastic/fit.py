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
from .epochs import Run, Stopping, blind_params, run_epochs
from .learner import Plan

NEAR = 10  # times `tol`: a fit this close to the optimum stands as SGD left it


class Outcome(Enum):
    CONVERGED = auto()
    UNSETTLED = auto()
    SEPARATED = auto()
    DIVERGED = auto()
    MISLED = auto()  # by partitions that are sorted by label


def fit(
    data: Dataset, plan: Plan, stopping: Stopping, shuffle: bool, seed: int, watch: Watcher | None = None
) -> tuple[Run, Outcome]:
    with single_threaded_blas:
        run = run_epochs(data, plan, stopping, shuffle, seed, watch)
        if stopping.tol is not None and run.settled and not stopping.held_out:
            return _finish(run, data, plan, stopping.tol)
        if _is_sorted(run.totals, run.learner.n_rows):
            return run, Outcome.MISLED
        if _has_diverged(run, data.sample(250), plan) and _has_diverged(run, data, plan):
            return run, Outcome.DIVERGED
    return run, Outcome.CONVERGED if run.settled else Outcome.UNSETTLED


def _finish(run: Run, data: Dataset, plan: Plan, tol: float) -> tuple[Run, Outcome]:
    """Measure the distance to the optimum with the exact solver, and take its answer if that is far."""
    n_rows = run.learner.n_rows
    model = Settings(run.learner.alpha(plan) * n_rows, plan.l1_ratio, plan.fit_intercept, plan.standardize)
    exact = exact_fit(data, model._replace(tol=tol), run.params)
    if exact.status is not Status.CONVERGED:
        return run, Outcome.SEPARATED if exact.status is Status.SEPARATED else Outcome.UNSETTLED
    value, bound = exact.history[-1]
    if run.value * n_rows <= (value - bound) * (1 + NEAR * tol):
        return run._replace(gap=max(run.value * n_rows / value * (1 + exact.gap) - 1, 1e-15)), Outcome.CONVERGED
    if not data.costly_passes:  # go on until the result hardly depends on how X is stored
        closer = exact_fit(data, model._replace(tol=min(tol, 1e-9)), exact.params)
        exact = closer if closer.status is Status.CONVERGED else exact
    run.learner.move_to(exact.params)
    return run._replace(params=exact.params, value=exact.history[-1][0] / n_rows, gap=exact.gap), Outcome.CONVERGED


def _has_diverged(run: Run, data: Dataset, plan: Plan) -> bool:
    """Whether the model is clearly worse than one that ignores X."""
    shares_count = plan.fit_intercept and not data.has_offset
    blind = blind_params(run.totals.sum(axis=0), run.params.shape[1]) * shares_count
    penalty = run.learner.n_rows * run.learner.penalty(run.params, plan)
    return not data.summed_loss(run.params) + penalty <= 1.1 * data.summed_loss(blind)


def _is_sorted(totals: Array, n_rows: int) -> bool:
    """Whether most weight lies in sizeable parts that are under half as mixed as the whole, by Gini impurity."""
    weights = totals.sum(axis=1) + 1e-300
    shares = weights / weights.sum()
    mixed = 1 - ((totals / weights[:, None]) ** 2).sum(axis=1)
    whole = 1 - ((totals.sum(axis=0) / weights.sum()) ** 2).sum()
    return bool(shares[(mixed < whole / 2) & (shares * n_rows * whole > 20)].sum() > 0.5)
