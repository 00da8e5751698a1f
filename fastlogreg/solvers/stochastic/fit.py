"""A whole fit by SGD: epochs, and then a check that they have ended near the optimum.

Epochs also stop gaining in a long flat valley, far from its lowest point. Only curvature can tell the two apart.
"""

from ...data import Dataset
from ..blas import single_threaded_blas
from ..fit import fit as exact_fit
from ..goal import Status, Watcher
from ..problem import Settings
from .epochs import Outcome, Run, Stopping, run_epochs
from .learner import Plan

NEAR = 10  # times `tol`: a fit this close to the optimum stands as SGD left it


def fit(data: Dataset, plan: Plan, stopping: Stopping, shuffle: bool, seed: int, watch: Watcher | None = None) -> Run:
    with single_threaded_blas:
        run = run_epochs(data, plan, stopping, shuffle, seed, watch)
    if stopping.tol is None or stopping.held_out or len(run.history["loss"]) == stopping.max_iter:
        return run
    return _finished(run, data, plan, stopping.tol)


def _finished(run: Run, data: Dataset, plan: Plan, tol: float) -> Run:
    n_rows = run.learner.n_rows
    model = Settings(run.learner.alpha(plan) * n_rows, plan.l1_ratio, plan.fit_intercept, plan.standardize)
    check = exact_fit(data, model._replace(tol=tol), run.params)
    if check.status is not Status.CONVERGED:
        return run._replace(outcome=Outcome.UNSETTLED)
    value, gap = check.history[-1]
    if run.value * n_rows > (value - gap) * (1 + NEAR * tol):
        # Go all the way, so that the result does not depend on how X is stored.
        last = exact_fit(data, model._replace(tol=min(tol, 1e-9)), check.params)
        last = last if last.status is Status.CONVERGED else check
        run.learner.move_to(last.params)
        run = run._replace(params=last.params, value=last.history[-1][0] / n_rows)
    return run._replace(outcome=Outcome.SETTLED)
