"""Fit a path on each fold, and score it. The folds run together."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import config_context, get_config

from fastlogreg_kernels.machine import THREAD_WORK

from ...data import Array, Dataset, MemoryDataset
from ...solvers import Fit, Settings
from ...solvers.blas import single_threaded_blas
from ...solvers.costs import NEWTON_UNKNOWNS
from ...solvers.lockstep import Lockstep, Turns
from ...solvers.problem import Problem
from ...solvers.small import is_small
from ...solvers.stopping import Watcher
from ...solvers.together import GROUP, Job, in_lockstep, in_parallel, template_of
from ..absent import with_absent
from ..path import fits_along

SPARE_BYTES = 400e6  # what the folds that are under way may hold together, or else as much as the data
SHORTEST_SEGMENT = 2  # of a path, in values of C. Each segment starts cold.
THREAD_SHARES = 8  # a dense pass that gives each thread so many times its least work keeps them all busy


class Fold(NamedTuple):
    data: Dataset  # to train on, without the classes that have no weight there
    trained: Array  # which classes those are not
    scores: Callable[[Iterator[Array]], list[float]]  # of models, on the held-out rows


class Plan(NamedTuple):
    n_folds: int
    folds: Iterator[Callable[[int], Fold | None]]  # each is made for so many threads; None if it can have no score
    turns: Turns | None = None  # that the folds must take, if they wait for each other's passes


class Search:
    """The scores, the iterations and the models, by fold, l1_ratio and C. `paths` is empty unless it is needed."""

    def __init__(self, data: Dataset, plan: Plan, settings: list[Settings], grid: Array, keep_paths: bool) -> None:
        self.data, self.plan, self.settings, self.grid = data, plan, settings, grid
        shape, size = (plan.n_folds, len(settings), len(grid)), (data.n_scores, data.features.shape[1] + 1)
        self.scores, self.n_iter = np.full(shape, np.nan), np.zeros(shape, np.int32)
        self.paths = np.full(shape + size if keep_paths else 0, np.nan)
        self._failures: dict[tuple[int, int], Fit] = {}  # by fold and segment
        self._work: list[int] = []

    @property
    def failure(self) -> Fit | None:
        """The first fit that stopped short."""
        return self._failures[min(self._failures)] if self._failures else None

    def run(self, advance: Watcher | None) -> None:
        (n_folds, _, turns), n_threads, rows = self.plan, self.data.n_threads, self.data.resident
        with single_threaded_blas, np.errstate(all="ignore"):
            if turns:
                in_lockstep(self._jobs(1, advance), n_folds, n_threads, turns)
                return
            most = _affordable_folds(rows, self.settings)
            if lockstep := self._lockstep(min(most, n_folds)):
                # A narrow product costs little less than a wide one, so segments of each path run side by side too.
                room = min(most, GROUP // rows.n_scores) // n_folds
                n_segments = max(1, min(room, len(self.grid) // SHORTEST_SEGMENT))
                in_lockstep(self._jobs(n_segments, advance), n_folds * n_segments, n_threads, lockstep, most)
            else:
                busy = not rows.features.skips_zeros and rows.features.work > THREAD_SHARES * THREAD_WORK * n_threads
                in_parallel(self._jobs(1, advance), 1 if busy else min(most, n_folds), n_threads)
        self.data.meter.work += sum(self._work)

    def _jobs(self, n_segments: int, advance: Watcher | None) -> Iterator[Job]:
        segments, config = np.array_split(np.argsort(self.grid, kind="stable"), n_segments), get_config()
        return (
            partial(self._job, (k, number), make, order, advance, config)
            for k, make in enumerate(self.plan.folds)
            for number, order in enumerate(segments)
        )

    def _lockstep(self, n_folds: int) -> Lockstep | None:
        """If the folds can share their passes, their settings get the template that makes them."""
        (settings, *others), strengths = self.settings, 1 / self.grid[self.grid < np.inf]
        if others or settings.l1_ratio or not len(strengths) or is_small(self.data, settings):
            return None
        template = template_of(Problem(self.data, settings), strengths, n_folds)
        if not isinstance(template.group, Lockstep):
            return None
        self.settings = [settings._replace(template=template, own_weights=True)]
        return template.group

    def _job(
        self,
        key: tuple[int, int],
        make: Callable[[int], Fold | None],
        order: Array,
        advance: Watcher | None,
        config: dict[str, object],
        n_threads: int,
        check: Callable[[], None],
    ) -> None:
        """Fit one fold at the places in the grid that `order` lists. `config` is scikit-learn's, for this thread."""
        if not (fold := make(n_threads)):
            return
        k = key[0]
        failures: list[Fit] = []

        def models(fits: Iterable[Fit], settings: Settings, i: int) -> Iterator[Array]:
            for j, fit in zip(order, fits, strict=True):
                check()
                params = with_absent(fit.params, fold.trained)
                self.n_iter[k, i, j] = min(len(fit.history), settings.max_iter)
                if self.paths.size:
                    self.paths[k, i, j] = params
                yield params

        with np.errstate(all="ignore"), config_context(**config):
            for i, settings in enumerate(self.settings):
                fits = fits_along(fold.data, settings, self.grid[order], advance, failures)
                self.scores[k, i, order] = fold.scores(models(fits, settings, i))
        self._work.append(fold.data.meter.work)
        if failures:
            self._failures[key] = failures[0]


def _affordable_folds(data: MemoryDataset, settings: list[Settings]) -> int:
    """A fit holds arrays by row and by unknown, perhaps Hessians, and under L1 a copy of some columns."""
    n, size = len(data.y), data.n_scores * (data.features.shape[1] + 1)
    held = n * (72 + 16 * data.n_scores) + 8 * size * (50 + 3 * size * (size <= NEWTON_UNKNOWNS))
    copied = n * data.row_bytes / 2 * any(each.l1_ratio for each in settings)
    return max(1, int(max(SPARE_BYTES, n * data.row_bytes) // (held + copied)))
