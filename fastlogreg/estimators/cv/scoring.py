"""Apply a scorer, and score many models on the held-out rows of a fold."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from inspect import signature
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from fastlogreg_kernels.machine import COPY_WORK
from fastlogreg_kernels.threads import map_shares

from ...data import Array, MemoryDataset
from ...data.matrices.formats import as_csr
from ...model import Labels, Shares, Target
from ...parameters import NONE, Rule
from ..logistic import LogisticRegression
from ..prediction import Output, predict

Scorer = Callable[..., float]

LOG_LOSS = "neg_log_loss"
SCORING = NONE | Rule("a scikit-learn scorer or its name", lambda value: isinstance(value, str) or callable(value))
BATCH_VALUES = 4_000_000  # coefficients that may wait to be scored together
MOST_REPEATS = 1_000_000  # rows that are copied for a scorer that takes no weights


def as_scorer(scoring: Any, classes: Array) -> Scorer:
    """Unless the scorer says otherwise, the positive class is the second, and the labels are all the classes."""
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "_score_func"):  # scikit-learn has no public way to add to what `make_scorer` was given
        return scorer
    takes, defaults = signature(scorer._score_func).parameters, {}
    if "pos_label" in takes and len(classes) == 2 and scorer._kwargs.get("average", "binary") == "binary":
        defaults["pos_label"] = classes[1]
    if "labels" in takes and scorer._response_method != "predict":  # so that columns match rows that lack a class
        defaults["labels"] = classes
    scorer = copy(scorer)
    scorer._kwargs = defaults | scorer._kwargs
    return scorer


def by_class(scorer: Scorer, y: Shares, weight: Array | None) -> tuple[Array, Labels, Array | None]:
    """Scorers take only labels, so list a row once for each class that it has: its position, label and weight.

    For a scorer that takes no weights, it is listed once for each trial.
    """
    parts = y.shares() if weight is None else y.shares() * weight[:, None]
    rows, numbers = parts.nonzero()
    labels, weights = Labels(numbers.astype(np.float64)), parts[rows, numbers]
    takes = signature(getattr(scorer, "_score_func", scorer)).parameters
    if "sample_weight" in takes or any(own.kind is own.VAR_KEYWORD for own in takes.values()):
        return rows, labels, weights
    repeats = np.rint(weights)
    if repeats.sum() > MOST_REPEATS or not np.allclose(weights, repeats, rtol=1e-9, atol=0):
        raise ValueError(f"For fractions, or over {MOST_REPEATS:,} trials, the scorer must take sample_weight.")
    listed = np.repeat(np.arange(len(rows)), repeats.astype(np.intp))
    return rows[listed], labels[listed], None


def batches(models: Iterator[Array]) -> Iterator[list[Array]]:
    for first in models:
        yield [first, *islice(models, BATCH_VALUES // first.size)]


def rows_of(X: Any, rows: Array) -> Any:
    """In the form that the user gave, for a scorer that looks at them."""
    X = as_csr(X) if sp.issparse(X) else X
    return _safe_indexing(X if hasattr(X, "__getitem__") else np.asarray(X), rows)


class StandIn(LogisticRegression):
    """The model that a scorer is given. It knows the rows, with their offsets, when the scorer hands them back."""

    def scored(self, scorer: Scorer, X: Any, y: Array, weight: Any, predict_X: Callable[[Output], Array]) -> float:
        self._X, self._predict_X = X, predict_X
        return scorer(self, X, y, **({} if weight is None else {"sample_weight": weight}))

    def _predict(self, X: Any, offset: Any, output: Output) -> Array:
        return self._predict_X(output) if X is self._X and offset is None else super()._predict(X, offset, output)


class HeldOut:
    def __init__(
        self,
        X: Any,
        data: MemoryDataset,
        classes: Array,
        rows: Array,
        y: Target,
        sample_weight: Array | None,
        lock: Lock,
    ) -> None:
        """`y` and `sample_weight` are those of these rows, without class weights. All folds share the `lock`."""
        self.y, self.lock = y, lock
        self.source, self.whole, self.classes, self.rows, self.sample_weight = X, data, classes, rows, sample_weight
        self.weight = np.ones(len(rows)) if sample_weight is None else sample_weight

    def scores(self, scorer: Scorer | None, models: Iterator[Array]) -> list[float]:
        """The score of each model, given by its `params`. None is the log loss, which the kernels compute."""
        if scorer is not None and isinstance(self.y, Shares):
            rows, y, weight = by_class(scorer, self.y, self.weight)
            listed = HeldOut(self.source, self.whole, self.classes, self.rows[rows], y, weight, self.lock)
            return listed.scores(scorer, models)
        if scorer is not None:
            return [self._score(scorer, params) for params in models]
        scores: list[float] = []
        for batch in batches(models):
            scores.extend(-self._losses(batch) / self.weight.sum())
        return scores

    @cached_property
    def data(self) -> MemoryDataset:
        return self._take(self.whole, slice(None))

    @cached_property
    def X(self) -> Any:
        return rows_of(self.source, self.rows)

    def _take(self, whole: MemoryDataset, piece: slice) -> MemoryDataset:
        weight = self.weight[piece]
        return replace(whole.take(self.rows[piece], weight), y=self.y[piece]).reweighted(weight)

    def _score(self, scorer: Scorer, params: Array) -> float:
        data, model = self.data, StandIn(n_threads=self.whole.n_threads)
        model._store(self.whole, self.classes, params)
        offset = data.offset if len(data.offset) else None
        predict_X = partial(predict, data.features, params, offset, n_threads=data.n_threads)
        try:
            with self.lock:  # a scorer need not be safe in threads
                return model.scored(scorer, self.X, self.classes[data.y.likeliest()], self.sample_weight, predict_X)
        except ValueError:
            if data.class_totals.all():
                raise
            return np.nan  # some metrics refuse rows that lack a class

    def _losses(self, models: list[Array]) -> Array:
        """The rows are copied a few at a time, and each copy serves all the models."""
        models = [np.asfortranarray(params) for params in models]
        whole = replace(self.whole, n_threads=1)

        def share(pieces: Iterator[slice]) -> Array:
            losses, unused = np.zeros(len(models)), np.zeros(models[0].shape, order="F")
            for piece in pieces:
                part = self._take(whole, piece)
                block = part.block(slice(0, len(part.y)))
                losses += [block.add_loss_grad(params, unused) for params in models]
            return losses

        step = 1 + 2 * COPY_WORK * len(whole.y) // whole.features.work
        return np.sum(
            map_shares(share, len(self.rows), step, min(self.whole.n_threads, 1 + len(self.rows) // step)), axis=0
        )
