"""Fit many targets on the same features. Each gets an ordinary `fit`, and they share what they can.

They always share the scaling. Where a fit is mostly dense passes, a group of them runs in lockstep. Other fits use
threads poorly, so each thread takes whole targets. Either way only a bounded number are under way at once.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from fastlogreg_kernels.threads import map_shares

from ..data import Array, MemoryDataset
from ..data.dataset import Meter
from ..data.matrices.dense import Dense
from .blas import single_threaded_blas
from .costs import newton_cost
from .fit import Fit, fit
from .lockstep import Lockstep
from .methods import row_space
from .objective import Objective
from .problem import Problem, Settings
from .small import is_small
from .stacked import FEWEST_SCORES
from .strategy import EASY_PASSES

GROUP = 32  # targets in lockstep; a wider product is hardly cheaper for each

Job = Callable[[int, int, Callable[[], None]], None]  # fits a target on so many threads, calling `check` at each step


def fit_targets(
    shared: MemoryDataset,
    settings: Settings,
    strengths: Array,
    data_of: Callable[[int], MemoryDataset],
    keep: Callable[[int, Fit, float], None],
    own_weights: bool = False,
) -> None:
    """Fit `data_of(k)` at `strengths[k]`, and hand `keep` each k with its fit and its passes. Any thread may call them.

    `shared` has the features, and the targets' weights. If they have their `own_weights`, it has typical ones.
    """
    settings = settings._replace(strength=float(strengths.max()))
    with single_threaded_blas, np.errstate(all="ignore"):
        template = None
        if not is_small(shared, settings) and not (own_weights and settings.standardize):
            template = _template(Problem(shared, settings), strengths)

        def job(k: int, n_threads: int, check: Callable[[], None]) -> None:
            data = replace(data_of(k), n_threads=n_threads, meter=Meter())
            own = settings._replace(strength=float(strengths[k]), template=template)
            result = fit(data, own, watch=lambda value, gap: check())
            keep(k, result, data.n_passes)

        if template and isinstance(lockstep := template.group, Lockstep):
            for group in np.array_split(np.arange(len(strengths)), -(-len(strengths) // GROUP)):
                lockstep.run([partial(job, k, shared.n_threads, lockstep.check) for k in group.tolist()])
        else:
            _in_parallel(job, len(strengths), shared.n_threads)


def _template(problem: Problem, strengths: Array) -> Objective:
    """The objective of unit strength, with a `Lockstep` if the fits will consist of whole dense passes."""
    base, solver, n_fits = problem.base, problem.settings.solver, min(len(strengths), GROUP)
    objective = problem.objective(problem.settings.strength)
    first_order = solver in ("lbfgs", "gd") or (
        solver == "auto" and newton_cost(objective) > EASY_PASSES and not row_space.pays(objective)
    )
    whole_passes = isinstance(base.data.features, Dense) and not objective.penalty.sparsifying.any()
    if not (first_order and whole_passes and n_fits >= FEWEST_SCORES):
        return base
    dtype = problem.precision(n_fits, centred=True) if strengths.all() else np.float64
    return Objective(base.data, base.scaling, base.penalty, dtype, Lockstep(base, n_fits))


def _in_parallel(job: Job, n_targets: int, n_threads: int) -> None:
    """Each thread takes the next target when it is free, which no result depends on."""
    n_workers, numbers, failed = min(n_threads, n_targets), count(), False

    def check() -> None:
        if failed:
            raise CancelledError

    def work(_: Iterator[slice]) -> None:
        nonlocal failed
        try:
            with suppress(CancelledError):
                while (k := next(numbers)) < n_targets:
                    check()
                    job(k, n_threads // n_workers, check)
        except BaseException:
            failed = True
            raise

    try:
        map_shares(work, n_workers, 1, n_workers)
    finally:
        failed = True
