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

# The steps' noise is how far the loss of the rows as they were met exceeds their loss at the epoch's result. It grows
# with the step, so an epoch's gain over it tells whether the step is too long or too short. The cutoffs are empirical.
SHRINK_BELOW = 0.05
GROW_ABOVE = 0.35
MAX_STEP_FACTOR = 1e3  # nearly separable data gain in every epoch, and would double the step without end


class EpochLimits(NamedTuple):
    """When the epochs end."""

    max_iter: int
    tol: float | None  # None runs every epoch, and scores none by a pass of its own
    n_iter_no_change: int
    held_out: float  # the fraction of the rows that decides when to stop; 0 for the objective


class Run(NamedTuple):
    learner: Learner  # left at `params`
    params: Array
    value: float  # the objective there, as a mean over the rows
    plateaued: bool  # whether the epochs stopped gaining before `max_iter`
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
            ranks = np.argsort(data.y.likeliest() + rng.random(self.n_rows))  # by class, so each gives its share
            self.is_held = np.empty(self.n_rows, bool)
            self.is_held[ranks] = (np.arange(self.n_rows) * held_out + rng.random()) % 1 < held_out
            self.data, self.held = self._only(~self.is_held), self._only(self.is_held)
            self.n_rows -= int(self.is_held.sum())
        learnt = data.y[~self.is_held] if held_out else data.y
        per_row = data.y.values, self.data.weight, data.offset.reshape(-1)
        self.rows = Rows(self.data.features, *per_row, data.n_threads, learnt.n_trials / max(self.n_rows, 1))

    def _only(self, mask: Array) -> MemoryDataset:
        weight = self.data.weight * mask if len(self.data.weight) else mask.astype(np.float64)
        return self.data.reweighted(weight)

    def order(self, rng: np.random.Generator | None) -> Array:
        rows = shuffled(rng, len(self.data.y), LONGEST_RUN) if rng else np.arange(len(self.data.y))
        return rows[~self.is_held[rows]] if self.held else rows


Parts = Callable[[], Iterable[Part]]  # one pass over the data


def run_epochs(data: Dataset, plan: Plan, limits: EpochLimits, shuffle: bool, seed: int, watch: Watcher | None) -> Run:
    """`watch` is told each epoch's objective, and how much it differs from the best before it."""
    parts = _parts_of(data, limits.held_out, seed)
    learner, totals, held_weight = _first_pass(parts, plan, seed, data.has_offset)
    if limits.held_out and not held_weight:
        raise ValueError("early_stopping has no rows to hold out. Raise validation_fraction, or turn it off.")
    rng = np.random.default_rng(seed)
    records: list[tuple[float, ...]] = []
    best, n_no_gain, scored = inf, 0, limits.tol is not None
    while len(records) < limits.max_iter and n_no_gain < limits.n_iter_no_change:
        if records:
            learner.restart_average()
        loss = _epoch(parts, learner, rng if shuffle else None) / learner.n_rows
        params = learner.params()
        trained, held = _losses(parts, params) if scored else (loss * learner.n_rows, np.nan)
        value = trained / learner.n_rows + learner.penalty(params, plan)
        score = held / held_weight if limits.held_out else value
        gain = best - score
        records.append((value, abs(gain) / (score + 1e-300), loss, score))
        if not scored or len(records) == 1 or score < best:
            best, kept, kept_value = score, params, value
        if limits.tol is not None:
            n_no_gain = 0 if gain > limits.tol * score else n_no_gain + 1
            noise = loss - trained / learner.n_rows
            if plan.learning_rate == "auto" and gain < inf:
                learner.step_factor = _next_step_factor(learner.step_factor, gain, noise, bool(n_no_gain))
                learner.set_schedule(plan)
        if watch:
            watch(value, records[-1][1] * value)
    learner.step_factor = 1.0  # for the new rows of a later partial_fit
    if kept is not params:
        learner.move_to(kept)
    history = dict(zip(("objective", "gap", "loss", "held_out_loss"), np.array(records).T.copy(), strict=True))
    if not limits.held_out:
        del history["held_out_loss"]
    for name in "objective", "loss":
        history[name] /= learner.trials_per_row
    return Run(learner, kept, kept_value, n_no_gain == limits.n_iter_no_change, totals, history)


def _parts_of(data: Dataset, held_out: float, seed: int) -> Parts:
    def read() -> Iterable[Part]:
        return (Part(each, held_out, own) for own, each in enumerate(data.partitions(), seed))

    whole = list(read()) if data.random_access else []

    def parts() -> Iterable[Part]:
        data.meter.work += data.features.work
        return whole or read()

    return parts


def _next_step_factor(step_factor: float, gain: float, noise: float, no_gain: bool) -> float:
    """The factor falls when the steps' noise outweighs an epoch's gain, and rises when the gain is large."""
    if no_gain:
        return step_factor / 2
    if gain < SHRINK_BELOW * noise:
        return step_factor / (1 + min(step_factor, 1))
    return min(2 * step_factor, MAX_STEP_FACTOR) if gain > GROW_ABOVE * noise else step_factor


def _first_pass(parts: Parts, plan: Plan, seed: int, has_offset: bool) -> tuple[Learner, Array, float]:
    """A learner with the statistics of all rows; the weight of each class in each part; and the weight held out."""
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
        learner.move_to(null_params(total, len(learner.state)))
    return learner, np.array(totals), held_weight


def null_params(class_totals: Array, size: int) -> Array:
    """The intercept-only model."""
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
