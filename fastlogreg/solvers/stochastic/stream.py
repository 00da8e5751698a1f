"""One batch of a stream, whose rows are seen only once."""

from math import inf, log

import numpy as np

from ...data.streams.stepping import Rows
from .learner import AVERAGED, ROWS, Learner, Plan

SMALL_BATCH = 256  # this many rows are taken in their own order
EXCESS_LOSS = 100  # a stream has diverged once its loss has run this far above twice that of a blind guess


def learn_batch(learner: Learner, rows: Rows, plan: Plan, shuffle: bool) -> tuple[float, bool]:
    """One pass over new rows. Returns their mean loss, each as it was met, and whether that shows divergence."""
    n, before = len(rows.y), learner.weight
    stale = learner.observe(rows, n)
    if not learner.weight:
        return 0.0, False
    learner.adapt(plan, stale)
    order = np.arange(n)
    if shuffle and n > SMALL_BATCH:
        np.random.default_rng([learner.seed, int(learner.dials[ROWS])]).shuffle(order)
    if plan.learning_rate == "constant" and not plan.average and learner.dials[AVERAGED] > 1000 + len(learner.tally):
        learner.forget()  # or else the penalty owed would slow the steps
    loss = learner.step_through(rows, order)
    if plan.eta0 is None:
        return loss / n, not loss < inf
    blind = (learner.weight - before) * (log(max(learner.n_scores, 2)) + np.abs(rows.offset).max(initial=0))
    learner.excess = max(learner.excess + (loss - 2 * blind) * learner.n_rows / learner.weight, 0)
    if diverged := learner.excess > EXCESS_LOSS:
        learner.excess = 0.0
    return loss / n, diverged
