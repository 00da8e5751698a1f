"""The folds of a cross-validation, and the choice that their scores give."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from ...data import Array, MemoryDataset
from ...data.inputs import as_weights, class_factors
from ...data.labels import encode_labels
from .scoring import HeldOut


class Folds:
    """`data` numbers only the classes that have weight, so the labels are read again to tell the other rows apart."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, class_weight: Any, data: MemoryDataset, classes: Array
    ) -> None:
        self.X, self.class_weight, self.data, self.classes = X, class_weight, data, classes
        self.labels, codes, self.counts = encode_labels(y, len(data.y))
        self.numbers = codes.astype(np.min_scalar_type(len(self.labels)))
        self.weight = as_weights(sample_weight, len(codes))

    def training(self, rows: Array) -> MemoryDataset:
        """All the rows, uncopied, with weight only on these."""
        weight = np.bincount(np.arange(len(self.numbers))[rows], minlength=len(self.numbers)).astype(np.float64)
        if len(self.weight):
            weight *= self.weight
        if self.class_weight is not None and weight.any():
            totals = np.bincount(self.numbers, weight, len(self.labels))
            weight *= class_factors(self.class_weight, self.labels, totals)[self.numbers]
        return self.data.reweighted(weight)

    def held_out(self, rows: Array, scored: Array) -> HeldOut:
        """Those of these rows that have weight, and whose class is `scored`."""
        rows = np.arange(len(self.numbers))[rows]
        rows = rows[scored[self.data.y.values[rows].astype(np.intp)]]
        if len(self.data.weight):
            rows = rows[self.data.weight[rows] > 0]
        return HeldOut(self.X, self.data, self.classes, rows, self.weight[rows] if len(self.weight) else None)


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
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)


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
