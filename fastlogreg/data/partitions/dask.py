"""Partitions of a Dask array or DataFrame. Rows stay on the workers: tasks go out, and sums come back."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score

from ..dataset import combine
from ..features import Array, Result
from ..inputs import as_weights
from .census import SAMPLE_VALUES, Census
from .reading import Chunk

FAN_IN = 16  # results are added up on the workers, this many at a time, until no more than this are left


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


class DaskPartitions:
    n_threads = 1  # the cluster runs a partition on each of its own

    def __init__(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        if y is None:
            raise ValueError("Fitting requires y to be passed, but the target y is None.")
        self.partitions = _partitions(X, y=y, sample_weight=sample_weight, offset=offset)

    def census(self, count: Callable[[Chunk, int], Census]) -> Census:
        share = SAMPLE_VALUES // 2 // len(self.partitions)
        if (census := self.sum(lambda chunk: chunk, lambda chunk: count(chunk, share))) is None:
            raise ValueError("X has no rows.")
        return census

    def sum(self, prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result]) -> Result | None:
        from dask import compute as gather
        from dask import delayed

        visit = delayed(partial(_visit, prepare, compute), pure=False)
        results = [visit(*partition) for partition in self.partitions]
        while len(results) > FAN_IN:
            groups = (results[start : start + FAN_IN] for start in range(0, len(results), FAN_IN))
            results = [delayed(_add, pure=False)(*group) for group in groups]
        return _add(*gather(*results, optimize_graph=False))


def predict_lazily(predict: Callable[[Any, Any], Array], X: Any, offset: Any, example: Array) -> Any:
    """A Dask array of `predict(rows, offset)`, whose rows look like those of `example`."""
    import dask.array as da
    from dask import delayed

    apply = delayed(lambda rows, offset: predict(rows, offset) if rows.shape[0] else example[:0], pure=False)
    partitions = _partitions(X, offset=offset)
    lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(partitions)
    blocks = [
        da.from_delayed(apply(*partition), (length, *example.shape[1:]), meta=example[:0])
        for partition, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def accuracy(predict: Callable[[Any, Any], Array], X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
    def count(chunk: Chunk) -> tuple[float, float]:
        weight = as_weights(chunk.sample_weight, n := chunk.X.shape[0])
        weight, found = weight if len(weight) else np.ones(n), predict(chunk.X, chunk.offset)
        right = accuracy_score(chunk.y, found, sample_weight=weight, normalize=False) if weight.any() else 0
        return right, weight.sum()

    right, total = DaskPartitions(X, y, sample_weight, offset).sum(lambda chunk: chunk, count) or (np.nan, 1)
    return float(right / total)


def _visit(prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result], *parts: Any) -> Result | None:
    return compute(prepare(Chunk(*parts))) if parts[0].shape[0] else None


def _add(*results: Any) -> Any:
    # Copied, because sums are taken in place, and a scheduler may run this again on the same inputs.
    present = [result for result in results if result is not None]
    return combine([deepcopy(present[0]), *present[1:]]) if present else None


def _partitions(X: Any, **per_row: Any) -> list[tuple[Any, ...]]:
    """For each partition of X's rows, the delayed parts of X and of each of `per_row`."""
    import dask.array as da

    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {X.ndim}.")
    columns = [_delayed(X)]
    known = hasattr(X, "chunks") and not np.isnan(X.shape[0])
    for name, values in per_row.items():
        if values is None or np.isscalar(values):
            columns.append([values] * len(columns[0]))
            continue
        if known and not (is_dask(values) and np.isnan(getattr(values, "chunks", [[np.nan]])[0]).any()):
            values = values if is_dask(values) else da.from_array(np.asarray(values), name=False)
            if len(values) != X.shape[0]:
                raise ValueError(f"Found inconsistent numbers of samples: X has {len(X)}, {name} has {len(values)}.")
            values = values.rechunk({0: X.chunks[0]})
        if not is_dask(values) or len(parts := _delayed(values)) != len(columns[0]):
            raise ValueError(f"{name} must be a Dask collection with the same partitions as X.")
        columns.append(parts)
    return list(zip(*columns, strict=True))


def _delayed(collection: Any) -> list[Any]:
    if not hasattr(collection, "chunks"):
        # Optimised apart, X and y would each get a shuffle or a grouping of files of their own, and fall out of line.
        return collection.to_delayed(optimize_graph=False)
    return list((collection.rechunk({1: -1}) if collection.ndim > 1 else collection).to_delayed().ravel())
