"""The folds of chunks, a query or Dask. A row's hash decides its fold, so no row needs a position."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ...data import Array, Block, Dataset, MemoryDataset
from ...data.dataset import Meter, most_rows
from ...data.inputs import Classes, Observed, class_factors, weigh_classes
from ...data.partitions.partitioned import Partitioned
from ...solvers.lockstep import SharedPasses
from ..absent import without_absent
from .folds import Folds
from .scoring import LOG_LOSS, batches
from .search import Fold, Plan

SUMMED_SCORES = LOG_LOSS, "accuracy", "balanced_accuracy"
HASHES_A_TERM = 100  # with fewer distinct rows, a fold lacks much of what the others hold out
MOST_HASHES = 100_000  # that are counted


class Tally(NamedTuple):
    totals: Array  # the weight of each fold and class
    hashes: Array  # the lowest distinct ones

    def combined(self, other: "Tally") -> "Tally":
        return Tally(self.totals + other.totals, np.union1d(self.hashes, other.hashes)[:MOST_HASHES])


def fold_count(cv: Any) -> int:
    if cv is not None and not (isinstance(cv, Integral) and int(cv) >= 2):
        raise ValueError(
            f"For chunks, a query or Dask, cv must be a number of folds, 2 or more, not {cv!r}. A splitter needs the"
            " data in memory. To keep groups of rows together, pass groups."
        )
    return 5 if cv is None else int(cv)


class HashedFolds:
    def __init__(self, source: Dataset, labels: Array, class_weight: Any, n_folds: int) -> None:
        """`source` has hashes, and no class weights. `data` has those too, and is for the refit."""
        self.source, self.labels, self.class_weight, self.n_folds = source, labels, class_weight, n_folds
        classes, totals = weigh_classes(labels, source.class_totals, class_weight, source.has_offset)
        self.data, self.classes = _changed(source, partial(_class_weighted, classes), totals), classes.fitted
        self.present = np.isin(labels, self.classes)

    def plan(self, scoring: Any, grouped: bool) -> Plan:
        source, n_folds = self.source, self.n_folds
        if not isinstance(source, Partitioned):
            rows, data = source.resident, self.data.resident
            if not grouped:
                _warn_of_repeats(source, len(np.unique(rows.hashes)))
            observed = Observed(self.labels, rows.y, rows.weight, rows.class_totals)
            folds = Folds(np.empty((len(rows.y), 0)), observed, self.class_weight, data, self.classes)
            return folds.plan(n_folds, folds.numbered(rows.hashes % n_folds, n_folds), scoring)
        if scoring not in SUMMED_SCORES:
            raise ValueError(
                f"scoring={scoring!r} needs the data in memory, or within the limits of the cache. On partitions, use"
                f" one of {list(SUMMED_SCORES)}."
            )
        totals, hashes = source.sum_partitions(partial(_tally, n_folds))
        if not grouped:
            _warn_of_repeats(source, len(hashes))
        passes = SharedPasses(source.sum_partitions)
        shared = source.read_through(passes)
        return Plan(n_folds, (partial(self._fold, shared, totals, scoring, k) for k in range(n_folds)), passes)

    def _fold(self, shared: Partitioned, totals: Array, scoring: str, k: int, _: int) -> Fold | None:
        own, present = np.delete(totals, k, axis=0).sum(axis=0), self.present
        factors = np.ones(len(own))
        if self.class_weight is not None and own.any():
            factors = class_factors(self.class_weight, self.labels, own)
        trained = (own := own * factors) > 0
        # Whatever C is, a row of an unseen class has an endless log loss, which would drown the others'.
        scored = trained if scoring == LOG_LOSS else present
        if np.count_nonzero(trained) < 2 or not totals[k, scored].any():
            return None
        train = shared.changed(partial(_training, self.n_folds, k, factors, trained), own[trained])
        train.meter = Meter()
        held_out = partial(_held_out, self.n_folds, k, Classes(self.labels, 1.0 * scored, present))

        def scores(models: Iterator[Array]) -> list[float]:
            found: list[float] = []
            for batch in batches(models):
                sums = shared.parts.sum(partial(_score_sums, held_out, scoring == LOG_LOSS, batch))
                found.extend(_scores(scoring, sums, (totals[k] * scored)[present]))
            return found

        return Fold(train, trained[present], scores)


def _changed(data: Dataset, step: Callable[[MemoryDataset], MemoryDataset], totals: Array) -> Dataset:
    if isinstance(data, Partitioned):
        return data.changed(step, totals)
    return replace(step(data.resident), class_totals=totals)


def _warn_of_repeats(data: Dataset, n_distinct: int) -> None:
    n, d = data.features.shape
    if n_distinct < min(n / 2, HASHES_A_TERM * d, MOST_HASHES):
        warnings.warn(
            f"X has only {n_distinct:,} distinct rows among {n:,}. Equal rows fall in the same fold, which favours too"
            " strong a penalty. Pass groups that tell the rows apart, such as a column of row numbers.",
            stacklevel=5,
        )


def _tally(n_folds: int, part: MemoryDataset) -> Tally:
    totals = [part.y.totals(_weight(part, n_folds, k, True), len(part.class_totals)) for k in range(n_folds)]
    return Tally(np.array(totals), np.unique(part.hashes)[:MOST_HASHES])


def _weight(part: MemoryDataset, n_folds: int, k: int, held_out: bool) -> Array:
    own = (part.hashes % n_folds == k) == held_out
    return own * (part.weight if len(part.weight) else 1.0)


def _class_weighted(classes: Classes, part: MemoryDataset) -> MemoryDataset:
    if classes.factors is None:
        return part
    y, weight, offset = classes.apply(part.y, part.weight, part.offset if len(part.offset) else None)
    return replace(part, y=y, weight=weight, offset=offset, class_totals=y.totals(weight, len(classes.fitted)))


def _training(n_folds: int, k: int, factors: Array, trained: Array, part: MemoryDataset) -> MemoryDataset:
    y, weight = part.y.weighted(factors, _weight(part, n_folds, k, False))
    return without_absent(replace(part, y=y).reweighted(weight), trained)


def _held_out(n_folds: int, k: int, classes: Classes, part: MemoryDataset) -> MemoryDataset | None:
    weight = _weight(part, n_folds, k, True)
    return _class_weighted(classes, part.take(rows, weight[rows])) if len(rows := np.flatnonzero(weight)) else None


def _score_sums(
    held_out: Callable[[MemoryDataset], MemoryDataset | None], log_loss: bool, models: list[Array], part: MemoryDataset
) -> Any:
    """For each model, the summed loss, or else the weight of each class that it predicts rightly."""
    if not (data := held_out(part)):
        return 0.0
    if log_loss:
        return np.array([[data.summed_loss(params)] for params in models])
    n_classes, models = len(data.class_totals), [np.asfortranarray(params) for params in models]

    def count(blocks: Iterator[Block]) -> Array:
        right = np.zeros((len(models), n_classes))
        for block in blocks:
            parts, rows = block.weighted(block.y.shares(n_classes).T), np.arange(len(block.y))
            for line, params in zip(right, models, strict=True):
                z = block.scores(params)
                predicted = z.argmax(axis=1) if n_classes > 2 else (z[:, 0] > 0).astype(np.intp)
                line += np.bincount(predicted, parts[predicted, rows], n_classes)
        return right

    return data.sum(count, len(models) * data.n_scores, 1, most_rows(n_classes))


def _scores(scoring: str, sums: Array, totals: Array) -> Array:
    if scoring == "balanced_accuracy":
        return (sums[:, totals > 0] / totals[totals > 0]).mean(axis=1)
    return sums.sum(axis=1) / totals.sum() * (-1 if scoring == LOG_LOSS else 1)
