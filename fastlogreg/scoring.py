"""Score many models on the held-out rows of a fold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from fastlogreg_kernels.threads import map_shares

from .data import Array, Dataset
from .logistic import LogisticRegression
from .prediction import Output, predict

Scorer = Callable[..., float] | None  # None is the log loss, which the kernels compute themselves

BATCH_VALUES = 4_000_000  # coefficients that may wait to be scored together
PIECE_WORK = 250_000


def as_scorer(scoring: Any) -> Scorer:
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be the name of a scikit-learn scorer, or a scorer, not {scoring!r}.")
    return None if scoring == "neg_log_loss" else get_scorer(scoring)


class HeldOut:
    def __init__(self, X: Any, data: Dataset, classes: Array, weight: Array, rows: Array) -> None:
        """`weight` is the user's, without class weights."""
        self.source, self.whole, self.classes, self.rows = X, data, classes, np.arange(len(data.y))[rows]
        self.weighted = bool(len(weight))
        if self.weighted:
            self.rows = self.rows[weight[self.rows] > 0]
        if not len(self.rows):
            raise ValueError("A fold holds out no rows, or only rows with zero weight.")
        self.weight = weight[self.rows] if self.weighted else np.ones(len(self.rows))

    def scores(self, scorer: Scorer, models: Iterator[Array]) -> list[float]:
        """The score of each model, given by its `params`."""
        if scorer is not None:
            y = self.classes[self.whole.y[self.rows].astype(np.intp)]
            weights = {"sample_weight": self.weight} if self.weighted else {}
            return [scorer(_Candidate.of(self, params), self.X, y, **weights) for params in models]
        scores: list[float] = []
        while batch := list(islice(models, 1 + BATCH_VALUES // (self.whole.n_scores * self.whole.features.shape[1]))):
            scores.extend(-self._losses(batch) / self.weight.sum())
        return scores

    @cached_property
    def data(self) -> Dataset:
        return self.whole.take(self.rows, self.weight)

    @cached_property
    def X(self) -> Any:
        """The rows in the form that the user gave, for a scorer that looks at them."""
        source = self.source.tocsr() if hasattr(self.source, "tocsr") else self.source
        return _safe_indexing(source if hasattr(source, "__getitem__") else np.asarray(source), self.rows)

    def _losses(self, models: list[Array]) -> Array:
        """The rows are copied a few at a time, and each copy serves all the models."""
        models = [np.asfortranarray(params) for params in models]
        whole = replace(self.whole, n_threads=1)

        def share(pieces: Iterator[slice]) -> Array:
            losses, unused = np.zeros(len(models)), np.zeros(models[0].shape, order="F")
            for piece in pieces:
                rows = self.rows[piece]
                block = whole.take(rows, self.weight[piece]).block(slice(0, len(rows)))
                losses += [block.add_loss_grad(params, unused) for params in models]
            return losses

        step = 1 + PIECE_WORK * len(whole.y) // whole.features.work
        return np.sum(
            map_shares(share, len(self.rows), step, min(self.whole.n_threads, 1 + len(self.rows) // step)), axis=0
        )


class _Candidate(LogisticRegression):
    """A fitted model that knows the held-out rows, with their offsets, when a scorer hands them back."""

    _held_out: HeldOut

    @classmethod
    def of(cls, held_out: HeldOut, params: Array) -> "_Candidate":
        model = cls(n_threads=held_out.data.n_threads)
        model._store(held_out.whole, held_out.classes, params)
        model._held_out = held_out
        return model

    def _predict(self, X: Any, offset: Any, output: Output) -> Array:
        if X is not self._held_out.X:
            return super()._predict(X, offset, output)
        data = self._held_out.data
        return predict(data.features, self._params(), data.offset if len(data.offset) else None, output, self.n_threads)
