"""The folds of a cross-validation, and the choice that their scores give."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold, check_cv

from ...data import Array, MemoryDataset
from ...data.dataset import Meter
from ...data.inputs import Observed, as_weights, class_factors
from ...model import Shares, Target
from ..absent import without_absent
from .scoring import LOG_LOSS, HeldOut, Scorer, as_scorer
from .search import Fold, Plan

COUNT_ROUNDING = 1e-14  # of a row's trials, which its counts were divided by
MOST_STRATIFIED = 10**9  # NumPy's limit on the trials to draw from without replacement


class Side(NamedTuple):
    """The training or the held-out side of a fold."""

    rows: Array
    y: Target  # of all the rows, and over all the labels
    weight: Array  # likewise of all the rows, or empty


class Folds:
    """`data` numbers only the classes that have weight, so y is read again to tell the other rows apart."""

    def __init__(self, X: Any, observed: Observed, class_weight: Any, data: MemoryDataset, classes: Array) -> None:
        self.X, self.class_weight, self.data, self.classes = X, class_weight, data, classes
        self.labels, self.y, self.weight, _ = observed
        self.present, self.lock = np.isin(self.labels, classes), Lock()

    def plan(self, n_folds: int, sides: Iterator[tuple[Side, Side]], scoring: Any) -> Plan:
        scorer = None if scoring == LOG_LOSS else as_scorer(scoring, self.classes)
        return Plan(n_folds, (partial(self._fold, scorer, *pair) for pair in sides))

    def numbered(self, numbers: Array, n_folds: int) -> Iterator[tuple[Side, Side]]:
        """The sides of the folds that hold out the rows with their number."""
        for held in (numbers == k for k in range(n_folds)):
            yield Side(np.flatnonzero(~held), self.y, self.weight), Side(np.flatnonzero(held), self.y, self.weight)

    def split(self, cv: Any, groups: Any, sample_weight: Any) -> tuple[int, Iterator[tuple[Side, Side]]]:
        """The number of folds, and each one's training and held-out side."""
        numbers = self.y.likeliest().astype(np.min_scalar_type(len(self.labels)))
        if isinstance(self.y, Shares) and (cv is None or isinstance(cv, Integral)):
            counts = whole_counts(self.y)
            default = int(np.clip(len(numbers) if counts is None else counts.sum(), 2, 5))
            cv = KFold(default if cv is None else cv, shuffle=True, random_state=0)  # tables of counts come sorted
            if counts is not None:
                if groups is not None:
                    warnings.warn("groups is ignored unless cv is a splitter such as GroupKFold.", stacklevel=3)
                return cv.n_splits, self._split_trials(counts, cv.n_splits, sample_weight)
        elif cv is None:  # stratification needs a class with a row for each fold
            cv = int(np.clip(np.bincount(numbers).max(), 2, 5))
        splitter, rows = check_cv(cv, numbers, classifier=True), np.arange(len(numbers))
        splitting = self.X if hasattr(self.X, "shape") else numbers, numbers, groups
        return splitter.get_n_splits(*splitting), (
            (Side(rows[train], self.y, self.weight), Side(rows[test], self.y, self.weight))
            for train, test in splitter.split(*splitting)
        )

    def _fold(self, scorer: Scorer | None, train: Side, test: Side, n_threads: int) -> Fold | None:
        whole = replace(self.data, n_threads=n_threads, meter=Meter())
        data = self._training(whole, train)
        trained = data.class_totals > 0
        # Whatever C is, a row of an unseen class has an endless log loss, which would drown the others'.
        held_out = self._held_out(whole, test, trained | (scorer is not None))
        if np.count_nonzero(trained) < 2 or not len(held_out.rows):
            return None
        return Fold(without_absent(data, trained), trained, partial(held_out.scores, scorer))

    def _training(self, whole: MemoryDataset, side: Side) -> MemoryDataset:
        """All the rows, uncopied, with weight only on those of this side."""
        y, weight = side.y, np.bincount(side.rows, minlength=len(side.y)).astype(np.float64)
        if len(side.weight):
            weight *= side.weight
        if self.class_weight is not None and weight.any():
            totals = y.totals(weight, len(self.labels))
            y, weight = y.weighted(class_factors(self.class_weight, self.labels, totals), weight)
        return replace(whole, y=self._of_classes(y)).reweighted(weight)

    def _held_out(self, whole: MemoryDataset, side: Side, scored: Array) -> HeldOut:
        """What has weight on this side, in the classes that are `scored`."""
        factors = np.zeros(len(self.labels))
        factors[self.present] = scored
        y, weight = side.y[side.rows].weighted(factors, side.weight[side.rows] if len(side.weight) else side.weight)
        kept = np.flatnonzero(weight)
        weighted = len(side.weight) or isinstance(y, Shares)
        sample_weight = weight[kept] if weighted else None
        own = side.rows[kept], self._of_classes(y[kept]), sample_weight
        return HeldOut(self.X, whole, self.classes, *own, self.lock)

    def _of_classes(self, y: Target) -> Target:
        return y if self.present.all() else y.among(self.present)

    def _split_trials(self, counts: Array, n_folds: int, sample_weight: Any) -> Iterator[tuple[Side, Side]]:
        """As shuffled, stratified folds of the expanded rows would. Even parts would make the two sides too alike."""
        rng, left, rows = np.random.default_rng(0), counts.copy(), np.arange(len(counts))

        def side(own: Array) -> Side:
            trials = own.sum(axis=1, dtype=np.float64)
            return Side(rows, Shares.of(own, trials), as_weights(sample_weight, len(rows), trials))

        for folds_left in range(n_folds, 0, -1):
            held = np.column_stack([_draw(rng, column, folds_left) for column in left.T])
            left -= held
            yield side(counts - held), side(held)


def whole_counts(y: Shares) -> Array | None:
    """By row and class, unless some are fractions."""
    counts = y.counts()
    whole = np.rint(counts)
    exact = (np.abs(counts - whole) <= COUNT_ROUNDING * y.trials[:, None]).all()
    return whole.astype(np.int64) if exact and whole.sum() < 2**53 else None


def _draw(rng: np.random.Generator, counts: Array, n_parts: int) -> Array:
    """One of this many equal parts of the trials, at random."""
    if (total := int(counts.sum())) < MOST_STRATIFIED:
        return rng.multivariate_hypergeometric(counts, total // n_parts)
    return rng.binomial(counts, 1 / n_parts)


def scored_folds(scores: Array) -> Array:
    """Which folds have any score. `scores` has shape (folds, l1_ratios, Cs)."""
    return np.logical_not(np.isnan(scores).all(axis=(1, 2)))


def check_scores(scores: Array) -> None:
    scored = scored_folds(scores)
    cause = "A fold has no score if it trains on one class, or holds out no rows for which the measure is defined."
    if not scored.any() or np.isnan(scores[scored].mean(axis=0)).all():
        raise ValueError(f"Cross-validation gave no scores. {cause} Change cv or scoring, or merge the rare classes.")
    if not scored.all():
        message = f"The choice rests on {scored.sum()} of the {len(scored)} folds. {cause}"
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)


def choose(scores: Array, Cs: Array, one_se: bool = False) -> tuple[int, int]:
    """The positions of the chosen l1_ratio and C. Ties go to the smaller C."""
    order = np.argsort(Cs, kind="stable")
    scores = scores[scored_folds(scores)][..., order]
    means = scores.mean(axis=0)
    C, ratio = np.unravel_index(np.nanargmax(means.T), means.T.shape)
    if one_se and len(scores) > 1:
        error = scores[:, ratio, C].std(ddof=1) / np.sqrt(len(scores))
        C = np.argmax(means[ratio] >= means[ratio, C] - error)
    return int(ratio), int(order[C])
