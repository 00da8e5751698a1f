"""Epochs over data that can be read again, until they stop gaining."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ...data import Array, Dataset
from ...data.dataset import Tally, shuffled
from ...data.streams.stepping import Rows
from ..goal import Watcher
from .learner import Learner, Plan

LONGEST_RUN = 8  # of neighbouring rows: one step, and in a column one cache line
JITTER = 0.05  # the steps shrink once an epoch gains less than this part of what their noise costs
BOLD = 0.35  # and they grow if it gains more than this part


class Stopping(NamedTuple):
    max_iter: int
    tol: float | None  # None runs every epoch, and scores none by a pass of its own
    patience: int
    held_out: float  # the fraction of the rows that decides when to stop; 0 for the objective


class Outcome(Enum):
    SETTLED = auto()
    UNSETTLED = auto()
    DIVERGED = auto()
    MISLED = auto()  # by partitions that are sorted by label


class Run(NamedTuple):
    learner: Learner
    params: Array
    value: float  # the objective at `params`, as a mean over the rows
    outcome: Outcome
    history: dict[str, Array]


class Part:
    """A dataset, or one chunk of it, split into the rows to learn from and those held out."""

    def __init__(self, data: Dataset, held_out: float = 0.0, seed: int = 0) -> None:
        self.data = replace(data.canonical(), tally=Tally())  # a pass over all parts is counted once, as a whole
        self.held: Dataset | None = None
        self.n_rows = len(data.y)
        self.is_held = np.empty(0, bool)
        if held_out:
            rng = np.random.default_rng(seed)
            ranks = np.argsort(data.y + rng.random(self.n_rows))  # by class, so that each gives its share
            self.is_held = np.empty(self.n_rows, bool)
            self.is_held[ranks] = (np.arange(self.n_rows) * held_out + rng.random()) % 1 < held_out
            self.data, self.held = self._only(~self.is_held), self._only(self.is_held)
            self.n_rows -= int(self.is_held.sum())
        self.rows = Rows(self.data.features, data.y, self.data.weight, data.offset.reshape(-1))

    def _only(self, mask: Array) -> Dataset:
        weight = self.data.weight * mask if len(self.data.weight) else mask.astype(np.float64)
        return replace(self.data, weight=weight).recounted()

    def order(self, rng: np.random.Generator | None) -> Array:
        rows = shuffled(rng, len(self.data.y), LONGEST_RUN) if rng else np.arange(len(self.data.y))
        return rows[~self.is_held[rows]] if self.held else rows


Parts = Callable[[], Iterable[Part]]  # one pass over the data


def run_epochs(data: Dataset, plan: Plan, stopping: Stopping, shuffle: bool, seed: int, watch: Watcher | None) -> Run:
    """`watch` is told each epoch's objective, and how much it differs from the best before it."""
    parts = _parts_of(data, stopping.held_out, seed)
    learner, totals, held_weight = _first_pass(parts, plan, seed, bool(len(data.offset)))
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

    outcome = Outcome.SETTLED if stale == stopping.patience else Outcome.UNSETTLED
    # The class shares alone are a model that any fit should match, if an intercept can express them.
    total = totals.sum(axis=0)
    limit = 1.1 * total.sum() * entr(total / total.sum()).sum()
    if kept_value * learner.n_rows > limit and (len(data.offset) or not plan.fit_intercept):
        limit = 1.1 * _losses(parts, np.zeros_like(kept))[0]
    if _is_sorted(totals, learner.n_rows):
        outcome = Outcome.MISLED
    elif not kept_value * learner.n_rows <= limit:
        outcome = Outcome.DIVERGED
    names = ["objective", "gap", "loss"] + ["held_out_loss"] * bool(stopping.held_out)
    return Run(learner, kept, kept_value, outcome, dict(zip(names, np.array(records).T.copy(), strict=False)))


def _parts_of(data: Dataset, held_out: float, seed: int) -> Parts:
    whole = [Part(data, held_out, seed)] if data.in_memory else []

    def parts() -> Iterable[Part]:
        data.tally.work += data.features.work
        return whole or (Part(each, held_out, own) for own, each in enumerate(data.partitions(), seed))

    return parts


def _is_sorted(totals: Array, n_rows: int) -> bool:
    """Whether most weight lies in sizeable parts that are under half as mixed as the whole, by Gini impurity."""
    weights = totals.sum(axis=1) + 1e-300
    shares = weights / weights.sum()
    mixed = 1 - ((totals / weights[:, None]) ** 2).sum(axis=1)
    whole = 1 - ((totals.sum(axis=0) / weights.sum()) ** 2).sum()
    return bool(shares[(mixed < whole / 2) & (shares * n_rows * whole > 20)].sum() > 0.5)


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
        logs, start = np.log(total), np.zeros((learner.n_scores, len(learner.state)))
        start[:, -1] = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        learner.move_to(start)
    return learner, np.array(totals), held_weight


def _epoch(parts: Parts, learner: Learner, rng: np.random.Generator | None) -> float:
    loss = sum(learner.step_through(part.rows, part.order(rng)) for part in parts())
    if not loss < inf:
        raise ValueError("The scores overflowed: an offset is too large for float64.")
    return loss


def _losses(parts: Parts, params: Array) -> tuple[float, float]:
    """The summed loss of the rows learnt from, and of those held out."""
    trained = held = 0.0
    for part in parts():
        trained += part.data.loss(params)
        held += part.held.loss(params) if part.held else 0
    return trained, held
