"""Stochastic gradient descent: epochs over data that can be read again, and single batches of a stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from math import inf, log
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from fastlogreg_kernels.checks import NO_TABLE

from ...data import Array, Block, Dataset
from ...data.streams.stepping import Rows
from ..blas import single_threaded_blas
from ..goal import Watcher
from ..objective import SCORES_PER_BLOCK
from .learner import AVERAGED, ROWS, Learner, Plan

SHUFFLED_RUNS = 20_000  # after its first shuffle, a long order is shuffled in this many runs
SMALL_BATCH = 256  # on a stream, this many rows are taken in their own order
JITTER = 0.05  # the steps shrink once an epoch gains less than this part of what their noise costs
BOLD = 0.35  # and they grow if it gains more than this part
EXCESS_LOSS = 100  # a stream has diverged once its loss has run this far above twice that of a blind guess


class Stopping(NamedTuple):
    max_iter: int
    tol: float | None  # None runs every epoch, and scores none by a pass of its own
    patience: int
    held_out: float  # the fraction of the rows that decides when to stop; 0 for the objective


class Outcome(Enum):
    SETTLED = auto()
    UNSETTLED = auto()
    DIVERGED = auto()


class Run(NamedTuple):
    learner: Learner
    params: Array
    outcome: Outcome
    history: dict[str, Array]
    n_passes: int


class Part:
    """A dataset, or one chunk of it, split into the rows to learn from and those held out."""

    def __init__(self, data: Dataset, held_out: float = 0.0, seed: int = 0) -> None:
        self.data = replace(data, features=data.features.canonical())
        self.held: Dataset | None = None
        self.n_rows = len(data.y)
        self.is_held = np.empty(0, bool)
        self._shuffled = False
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

    @cached_property
    def order(self) -> Array:
        return np.flatnonzero(~self.is_held) if self.held else np.arange(self.n_rows)

    def shuffle(self, rng: np.random.Generator) -> None:
        if self._shuffled:
            length = 1 + self.n_rows // SHUFFLED_RUNS
            runs = self.order[self.n_rows % length :].reshape(-1, length)
            runs[:] = runs.take(rng.permutation(len(runs)), axis=0)
        else:
            rng.shuffle(self.order)
        self._shuffled = True


Parts = Callable[[], Iterable[Part]]  # one pass over the data


def fit(parts: Parts, plan: Plan, stopping: Stopping, shuffle: bool, seed: int, watch: Watcher | None = None) -> Run:
    """`watch` is told each epoch's objective, and how much it differs from the best before it."""
    with single_threaded_blas:
        learner, totals, held_weight, has_offset = _first_pass(parts, plan, seed)
        if stopping.held_out and not held_weight:
            raise ValueError("early_stopping has no rows to hold out. Raise validation_fraction, or turn it off.")
        rng = np.random.default_rng(seed)
        records: list[tuple[float, ...]] = []
        best, stale, passes = inf, 0, 1
        while len(records) < stopping.max_iter and stale < stopping.patience:
            if records:
                learner.forget()
            loss = _epoch(parts, learner, rng if shuffle else None) / learner.n_rows
            params = learner.params()
            scored = stopping.tol is not None
            trained, held = _losses(parts, params) if scored else (loss * learner.n_rows, np.nan)
            passes += 1 + scored * (1 + bool(stopping.held_out))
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
        outcome = Outcome.SETTLED if stale == stopping.patience else Outcome.UNSETTLED
        # The class shares alone are a model that any fit should match, if an intercept can express them.
        limit = 1.1 * totals.sum() * entr(totals / totals.sum()).sum()
        if kept_value * learner.n_rows > limit and (has_offset or not plan.fit_intercept):
            limit, passes = 1.1 * _losses(parts, np.zeros_like(kept))[0], passes + 1
        if not kept_value * learner.n_rows <= limit:
            outcome = Outcome.DIVERGED
    names = ["objective", "gap", "loss"] + ["held_out_loss"] * bool(stopping.held_out)
    learner.damping = 1.0  # for the new rows of a later partial_fit
    return Run(learner, kept, outcome, dict(zip(names, np.array(records).T.copy(), strict=False)), passes)


def _next_damping(damping: float, gain: float, jitter: float, stale: bool) -> float:
    """The factor on the steps: it falls when their noise outweighs an epoch's gain, and rises when they are timid."""
    if stale:
        return damping / 2
    if gain < JITTER * jitter:
        return damping / (1 + min(damping, 1))
    return min(2 * damping, 1e3) if gain > BOLD * jitter else damping


def _first_pass(parts: Parts, plan: Plan, seed: int) -> tuple[Learner, Array, float, bool]:
    """A learner that has tallied all rows; each class's weight; the weight held out; and whether there are offsets."""
    learner, totals, held_weight, has_offset = None, [], 0.0, False
    for part in parts():
        learner = learner or Learner.new(part.data.features.shape[1], part.data.n_scores, seed)
        learner.observe(part.rows, part.n_rows)
        totals.append(part.data.class_totals)
        held_weight += part.held.total_weight if part.held else 0
        has_offset |= bool(len(part.data.offset))
    total = np.sum(totals, axis=0)
    if learner is None or not total.all():
        raise ValueError("A class has no rows left to learn from. Lower validation_fraction.")
    learner.adapt(plan)
    if plan.fit_intercept and plan.eta0 is None and not has_offset:
        logs = np.log(total)
        learner.start_at(np.diff(logs) if len(logs) == 2 else logs - logs.mean())
    return learner, total, held_weight, has_offset


def _epoch(parts: Parts, learner: Learner, rng: np.random.Generator | None) -> float:
    loss = 0.0
    for part in parts():
        if rng:
            part.shuffle(rng)
        loss += learner.step_through(part.rows, part.order)
    if not loss < inf:
        raise ValueError("The scores overflowed: an offset is too large for float64.")
    return loss


def _losses(parts: Parts, params: Array) -> tuple[float, float]:
    """The summed loss of the rows learnt from, and of those held out."""
    trained = held = 0.0
    for part in parts():
        trained += _loss(part.data, params)
        held += _loss(part.held, params) if part.held else 0
    return trained, held


def _loss(data: Dataset, params: Array) -> float:
    def add_up(blocks: Iterator[Block]) -> float:
        grad = np.zeros(params.shape, order="F")
        return sum(b.features.add_loss_grad(b.y, b.weight, b.offset, params, grad, NO_TABLE) for b in blocks)

    return sum(data.map(add_up, len(params), 1, SCORES_PER_BLOCK // len(params) + 256))


def learn_batch(learner: Learner, rows: Rows, plan: Plan, shuffle: bool) -> tuple[float, bool]:
    """One pass over new rows. Returns their mean loss, each as it was met, and whether that shows divergence."""
    n, before = len(rows.y), learner.weight
    learner.observe(rows, n)
    if not learner.weight:
        return 0.0, False
    learner.adapt(plan, rows)
    order = np.arange(n)
    if shuffle and n > SMALL_BATCH:
        np.random.default_rng([learner.seed, int(learner.dials[ROWS])]).shuffle(order)
    if plan.learning_rate == "constant" and not plan.average and learner.dials[AVERAGED] > 1000 + len(learner.tally):
        learner.forget()  # or else the penalty owed would slow the steps
    loss = learner.step_through(rows, order)
    if plan.eta0 is None:
        return loss / n, False
    blind = (learner.weight - before) * (log(max(learner.n_scores, 2)) + np.abs(rows.offset).max(initial=0))
    learner.excess = max(learner.excess + (loss - 2 * blind) * learner.n_rows / learner.weight, 0)
    if diverged := learner.excess > EXCESS_LOSS:
        learner.excess = 0.0
    return loss / n, diverged
