"""Fit many targets on the same features. Each gets an ordinary `fit`, and they share what they can.

They always share the scaling, and they run `together`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..data import Array, MemoryDataset
from ..data.dataset import Meter
from .blas import single_threaded_blas
from .fit import Fit, fit
from .lockstep import Lockstep
from .problem import Problem, Settings
from .small import is_small
from .together import in_lockstep, in_parallel, template_of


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
    settings = settings._replace(strength=float(strengths.max()), own_weights=own_weights)
    with single_threaded_blas, np.errstate(all="ignore"):
        template = None
        if not is_small(shared, settings):
            template = template_of(Problem(shared, settings), strengths, len(strengths))

        def job(k: int, n_threads: int, check: Callable[[], None]) -> None:
            data = replace(data_of(k), n_threads=n_threads, meter=Meter())
            own = settings._replace(strength=float(strengths[k]), template=template)
            result = fit(data, own, watch=lambda value, gap: check())
            keep(k, result, data.n_passes)

        jobs = (partial(job, k) for k in range(len(strengths)))
        if template and isinstance(lockstep := template.group, Lockstep):
            in_lockstep(jobs, len(strengths), shared.n_threads, lockstep)
        else:
            in_parallel(jobs, len(strengths), shared.n_threads)
