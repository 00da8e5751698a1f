"""One batch of a stream, whose rows are seen only once."""

from math import inf, log

import numpy as np

from fastlogreg_kernels.loops.sgd_layout import SCHEDULE_AVERAGED, SCHEDULE_ROWS

from ...data.streams.stepping import Rows
from .learner import Learner, Plan

SMALL_BATCH = 256  # this many rows are taken in their own order, since seeding a shuffle would cost more than they do
MIN_RESTART_ROWS = 1000  # between restarts of the average, plus one a column, which spreads a restart's cost

# A stream has diverged once its summed loss has run MAX_EXCESS_LOSS above NULL_LOSS_FACTOR times that of equal
# probabilities. This is a CUSUM test, and the margins keep a few unlucky rows from setting it off.
NULL_LOSS_FACTOR = 2
MAX_EXCESS_LOSS = 100


def learn_batch(learner: Learner, rows: Rows, plan: Plan, shuffle: bool) -> tuple[float, bool]:
    """One pass over new rows. Returns their mean loss, each as it was met, and whether that shows divergence."""
    n, before = len(rows.y), learner.weight
    stale = learner.observe(rows, n)
    if not learner.weight:
        return 0.0, False
    learner.adapt(plan, stale)
    order = np.arange(n)
    if shuffle and n > SMALL_BATCH:
        np.random.default_rng([learner.seed, int(learner.schedule[SCHEDULE_ROWS])]).shuffle(order)
    restart_is_due = learner.schedule[SCHEDULE_AVERAGED] > MIN_RESTART_ROWS + len(learner.column_stats)
    if restart_is_due and plan.learning_rate == "constant" and not plan.average:
        learner.restart_average()  # or else the cumulative penalty would slow the steps
    loss = learner.step_through(rows, order)
    mean = loss / (n * rows.trials_per_row or 1)
    if plan.eta0 is None:
        return mean, not loss < inf
    null_loss = (learner.weight - before) * (log(max(learner.n_scores, 2)) + np.abs(rows.offset).max(initial=0))
    added = (loss - NULL_LOSS_FACTOR * null_loss) * learner.n_rows / learner.weight
    learner.excess_loss = max(learner.excess_loss + added, 0)
    if diverged := learner.excess_loss > MAX_EXCESS_LOSS:
        learner.excess_loss = 0.0
    return mean, diverged
