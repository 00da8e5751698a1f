"""Epochs over data that can be read again, until they stop gaining."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from ...data import Array, Dataset, MemoryDataset
from ...data.dataset import Meter
from ...data.sampling import shuffled
from ...data.streams.stepping import Rows
from ...model import loss_for
from ..stopping import Watcher
from .learner import Learner, Plan

LONGEST_RUN = 8  # of neighbouring rows: one step, and in a column one cache line
JITTER = 0.05  # the steps shrink once an epoch gains less than this part of what their noise costs
BOLD = 0.35  # and they grow if it gains more than this part


class Stopping(NamedTuple):
    max_iter: int
    tol: float | None  # None runs every epoch, and scores none by a pass of its own
    patience: int
    held_out: float  # the fraction of the rows that decides when to stop; 0 for the objective


class Run(NamedTuple):
    learner: Learner  # left at `params`
    params: Array
    value: float  # the objective there, as a mean over the rows
    settled: bool
    totals: Array  # the weight of each class in each part
    history: dict[str, Array]
    gap: float = inf  # a proved bound, relative to the optimum


class Part:
    """A dataset, or one chunk of it, split into the rows to learn from and those held out."""

    def __init__(self, data: MemoryDataset, held_out: float = 0.0, seed: int = 0) -> None:
        self.data = replace(data.canonical(), meter=Meter())  # a pass over all parts is counted once, as a whole
        self.held: MemoryDataset | None = None
        self.n_rows = len(data.y)
        self.is_held = np.empty(0, bool)
        if held_out:
            rng = np.random.default_rng(seed)
            ranks = np.argsort(data.y.values + rng.random(self.n_rows))  # by class, so that each gives its share
            self.is_held = np.empty(self.n_rows, bool)
            self.is_held[ranks] = (np.arange(self.n_rows) * held_out + rng.random()) % 1 < held_out
            self.data, self.held = self._only(~self.is_held), self._only(self.is_held)
            self.n_rows -= int(self.is_held.sum())
        self.rows = Rows(self.data.features, data.y.values, self.data.weight, data.offset.reshape(-1), data.n_threads)

    def _only(self, mask: Array) -> MemoryDataset:
        weight = self.data.weight * mask if len(self.data.weight) else mask.astype(np.float64)
        return self.data.reweighted(weight)

    def order(self, rng: np.random.Generator | None) -> Array:
        rows = shuffled(rng, len(self.data.y), LONGEST_RUN) if rng else np.arange(len(self.data.y))
        return rows[~self.is_held[rows]] if self.held else rows


Parts = Callable[[], Iterable[Part]]  # one pass over the data


def run_epochs(data: Dataset, plan: Plan, stopping: Stopping, shuffle: bool, seed: int, watch: Watcher | None) -> Run:
    """`watch` is told each epoch's objective, and how much it differs from the best before it."""
    parts = _parts_of(data, stopping.held_out, seed)
    learner, totals, held_weight = _first_pass(parts, plan, seed, data.has_offset)
    if stopping.held_out and not held_weight:
        raise ValueError("early_stopping has no rows to hold out. Raise validation_fraction, or turn it off.")
    rng = np.random.default_rng(seed)
    records: list[tuple[float, ...]] = []
    best, stale, scored = inf, 0, stopping.tol is not None
    while len(records) < stopping.max_iter and stale < stopping.patience:
        if records:
            learner.forget()
        loss = _epoch(parts, learner, rng if shuffle else None) / learner.n_rows
        params = learner.params()
        trained, held = _losses(parts, params) if scored else (loss * learner.n_rows, np.nan)
        value = trained / learner.n_rows + learner.penalty(params, plan)
        score = held / held_weight if stopping.held_out else value
        gain = best - score
        records.append((value, abs(gain) / (score + 1e-300), loss, score))
        if not scored or len(records) == 1 or score < best:
            best, kept, kept_value = score, params, value
        if stopping.tol is not None:
            stale = 0 if gain > stopping.tol * score else stale + 1
            jitter = loss - trained / learner.n_rows  # what the steps' noise costs
            if plan.learning_rate == "auto" and gain < inf:
                learner.damping = _next_damping(learner.damping, gain, jitter, bool(stale))
                learner.set_dials(plan)
        if watch:
            watch(value, records[-1][1] * value)
    learner.damping = 1.0  # for the new rows of a later partial_fit
    if kept is not params:
        learner.move_to(kept)
    history = dict(zip(("objective", "gap", "loss", "held_out_loss"), np.array(records).T.copy(), strict=True))
    if not stopping.held_out:
        del history["held_out_loss"]
    return Run(learner, kept, kept_value, stale == stopping.patience, totals, history)


def _parts_of(data: Dataset, held_out: float, seed: int) -> Parts:
    def read() -> Iterable[Part]:
        return (Part(each, held_out, own) for own, each in enumerate(data.partitions(), seed))

    whole = list(read()) if data.random_access else []

    def parts() -> Iterable[Part]:
        data.meter.work += data.features.work
        return whole or read()

    return parts


def _next_damping(damping: float, gain: float, jitter: float, stale: bool) -> float:
    """The factor on the steps: it falls when their noise outweighs an epoch's gain, and rises when they are timid."""
    if stale:
        return damping / 2
    if gain < JITTER * jitter:
        return damping / (1 + min(damping, 1))
    return min(2 * damping, 1e3) if gain > BOLD * jitter else damping


def _first_pass(parts: Parts, plan: Plan, seed: int, has_offset: bool) -> tuple[Learner, Array, float]:
    """A learner that has tallied all rows; the weight of each class in each part; and the weight held out."""
    learner, totals, held_weight = None, [], 0.0
    for part in parts():
        learner = learner or Learner.new(part.data.features.shape[1], part.data.n_scores, seed)
        learner.observe(part.rows, part.n_rows)
        totals.append(part.data.class_totals)
        held_weight += part.held.total_weight if part.held else 0
    total = np.sum(totals, axis=0)
    if learner is None or not total.all():
        raise ValueError("A class has no rows left to learn from. Lower validation_fraction.")
    learner.adapt(plan)
    if plan.fit_intercept and plan.eta0 is None and not has_offset:
        learner.move_to(blind_params(total, len(learner.state)))
    return learner, np.array(totals), held_weight


def blind_params(class_totals: Array, size: int) -> Array:
    """The model that knows only the shares of the classes."""
    intercepts = loss_for(len(class_totals)).null_intercepts(class_totals)
    return np.column_stack((np.zeros((len(intercepts), size - 1)), intercepts))


def _epoch(parts: Parts, learner: Learner, rng: np.random.Generator | None) -> float:
    loss = sum(learner.step_through(part.rows, part.order(rng)) for part in parts())
    if not loss < inf:
        raise ValueError("The scores overflowed: an offset is too large for float64.")
    return loss


def _losses(parts: Parts, params: Array) -> tuple[float, float]:
    """The summed loss of the rows learnt from, and of those held out."""
    trained = held = 0.0
    for part in parts():
        trained += part.data.summed_loss(params)
        held += part.held.summed_loss(params) if part.held else 0
    return trained, held
