"""Run several fits on the same features together, as those of many targets or of the folds of a cross-validation.

Where a fit is mostly dense passes, a group of them runs in lockstep. Where it uses threads poorly, each thread takes
whole fits. Either way only a bounded number are under way at once, and no result depends on timing.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import islice
from threading import Lock

import numpy as np

from fastlogreg_kernels.machine import SINGLE_CLASSES
from fastlogreg_kernels.threads import map_shares

from ..data import Array
from .costs import newton_cost
from .lockstep import Lockstep, Turns
from .methods import row_space
from .objective import Objective
from .problem import Problem
from .stacked import FEWEST_SCORES
from .strategy import EASY_PASSES

GROUP = 32  # fits in lockstep; a wider product is hardly cheaper for each

Job = Callable[[int, Callable[[], None]], None]  # works on so many threads, and calls `check` now and then


def template_of(problem: Problem, strengths: Array, n_fits: int) -> Objective:
    """The objective of unit strength, with a `Lockstep` if the fits will consist of whole dense passes."""
    base, solver, n_fits = problem.base, problem.settings.solver, min(n_fits, GROUP)
    objective, n_scores = problem.objective(strengths.max()), n_fits * base.shape[0]
    first_order = solver in ("lbfgs", "gd") or (
        solver == "auto" and newton_cost(objective) > EASY_PASSES and not row_space.pays(objective)
    )
    whole_passes = not base.data.features.skips_zeros and not objective.penalty.sparsifying.any()
    if not (first_order and whole_passes and n_fits > 1 and n_scores >= FEWEST_SCORES):
        return base
    if base.data.resident.features.array().dtype == np.float32:  # converting it would cost more than the products
        n_scores = max(n_scores, SINGLE_CLASSES)
    dtype = problem.precision(n_scores, centred=True) if strengths.all() else np.float64
    return Objective(base.data, base.scaling, base.penalty, dtype, Lockstep(base, n_fits))


def in_lockstep(jobs: Iterator[Job], n_jobs: int, n_threads: int, turns: Turns, most: int = GROUP) -> None:
    """In groups of about equal size."""
    for group in np.array_split(np.arange(n_jobs), -(-n_jobs // min(most, GROUP))):
        turns.run([partial(job, n_threads, turns.check) for job in islice(jobs, len(group))])


def in_parallel(jobs: Iterator[Job], most: int, n_threads: int) -> None:
    """Up to `most` at once. Each thread takes the next job when it is free."""
    n_workers, lock, failed = min(n_threads, most), Lock(), False

    def check() -> None:
        if failed:
            raise CancelledError

    def take() -> Job | None:
        with lock:
            check()
            return next(jobs, None)

    def work(_: Iterator[slice]) -> None:
        nonlocal failed
        try:
            with suppress(CancelledError):
                while job := take():
                    job(n_threads // n_workers, check)
        except BaseException:
            failed = True
            raise

    try:
        map_shares(work, n_workers, 1, n_workers)
    finally:
        failed = True
