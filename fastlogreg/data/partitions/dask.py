"""Partitions of a Dask array or DataFrame. Rows stay on the workers: tasks go out, and sums come back."""

import warnings
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from functools import partial
from itertools import starmap
from typing import Any, Self

import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series

from fastlogreg_kernels.threads import shared_context

from ..dataset import combine
from ..matrices.features import Array, Result
from .census import SAMPLE_VALUES, Census
from .chunks import Decoded
from .reading import Chunk
from .selection import Selection, names_in

FAN_IN = 16  # results are added up on the workers, this many at a time, until no more than this are left
PERSIST = "Call persist() on the frame, and then take X, y and any other columns from the result."


def is_dask(X: Any) -> bool:
    if not hasattr(X, "__dask_graph__"):
        return False
    return _is_frame(X) or X.__dask_graph__() is not None  # an xarray has the method even if NumPy holds its values


def _is_frame(values: Any) -> bool:
    """Whether this is a Dask DataFrame or Series. Ask the type, since a frame's columns are attributes too."""
    return hasattr(type(values), "map_partitions")


class DaskPartitions:
    n_threads = 1  # the cluster runs a partition on each of its own
    held: Sequence[Any] = ()

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
        columns: Sequence[Any] | None = None,
    ) -> None:
        if y is None:
            raise ValueError("Fitting requires y to be passed, but the target y is None.")
        self.partitions = _partitions(
            X, columns, y=y, sample_weight=sample_weight, offset=offset, trials=trials, groups=groups
        )

    def census(self, count: Callable[[Chunk, int], Census]) -> Census:
        share = SAMPLE_VALUES // 2 // len(self.partitions)
        if (census := self.sum(lambda chunk: chunk, lambda chunk: count(chunk, share))) is None:
            raise ValueError("X has no rows.")
        return census

    def sum(self, prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result]) -> Result | None:
        from dask import compute as gather
        from dask import delayed

        results = self._map(prepare, compute)
        while len(results) > FAN_IN:
            groups = (results[start : start + FAN_IN] for start in range(0, len(results), FAN_IN))
            results = [delayed(_add, pure=False)(*group) for group in groups]
        return _add(*gather(*results, optimize_graph=False))

    def persisted(self, decode: Callable[[Chunk], Decoded]) -> Self:
        """A source whose partitions stay decoded on the workers while it lives. It ignores any later `prepare`."""
        from dask import persist

        other = copy(self)
        other.held = persist(*self._map(decode, _Held), optimize_graph=False)
        return other

    def _map(self, prepare: Callable[[Chunk], Any], compute: Callable[[Any], Any]) -> list[Any]:
        from dask import delayed

        if self.held:
            return list(map(delayed(partial(_revisit, compute), pure=False), self.held))
        return list(starmap(delayed(partial(_visit, prepare, compute), pure=False), self.partitions))


class _Held:
    """Dask would look inside a tuple for tasks, and could not tell its size."""

    def __init__(self, decoded: Decoded) -> None:
        self.decoded = decoded

    def __sizeof__(self) -> int:
        return int(len(self.decoded[0].y) * self.decoded[0].row_bytes)


def predict_lazily(
    predict: Callable[[Any, Any], Array], X: Any, offset: Any, example: Array, columns: Sequence[Any] | None = None
) -> Any:
    """A Dask array of `predict(rows, offset)`, whose rows look like those of `example`."""
    import dask.array as da
    from dask import delayed

    apply = delayed(lambda rows, offset: predict(rows, offset) if rows.shape[0] else example[:0], pure=False)
    if _is_frame(X):
        _warn_of_shuffle(X, is_dask(offset))
    # A shuffle's plan decides the order of the rows and depends on the columns read, so read all, as `compute` does.
    partitions = _partitions(X, columns, _is_frame(X) and not _has_step(X, "Shuffle"), offset=offset)
    lengths = [np.nan] * len(partitions) if _is_frame(X) else X.chunks[0]
    blocks = [
        da.from_delayed(apply(*partition), (length, *example.shape[1:]), meta=example[:0])
        for partition, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def _warn_of_shuffle(X: Any, has_offset: bool) -> None:
    """A shuffle on disk orders rows as its tasks finish. Others repeat their order, but only under the same plan."""
    if _has_step(X, "Shuffle" if has_offset else "DiskShuffle"):
        warnings.warn(
            "X comes from a Dask shuffle, as in sort_values, set_index or merge, which may order its rows differently"
            f" each time it is computed. The predictions may then not line up with the frame. {PERSIST}",
            stacklevel=5,
        )


def _has_step(X: Any, name: str) -> bool:
    return any(name in type(step).__name__ for step in X.optimize(fuse=False).expr.walk())


def _visit(prepare: Callable[[Chunk], Any], compute: Callable[[Any], Result], *parts: Any) -> Result | None:
    for name, values in zip(Chunk._fields[1:], parts[1:], strict=True):
        if _is_reordered(parts[0], values):
            raise ValueError(f"X and {name} hold the same rows in different orders, going by their indexes. {PERSIST}")
    with shared_context.get():
        return compute(prepare(Chunk(*parts))) if parts[0].shape[0] else None


def _revisit(compute: Callable[[Decoded], Result], held: _Held | None) -> Result | None:
    with shared_context.get():
        return None if held is None else compute(held.decoded)


def _is_reordered(X: Any, values: Any) -> bool:
    if not (is_pandas_dataframe(X) and (is_pandas_series(values) or is_pandas_dataframe(values))):
        return False
    first, second = X.index, values.index
    if first.equals(second) or any(isinstance(index, get_pandas().RangeIndex) for index in (first, second)):
        return False  # a range may come from reset_index, and so says nothing
    return len(first) == len(second) and bool(first.isin(second).all())


def _add(*results: Any) -> Any:
    # Copied, because sums are taken in place, and a scheduler may run this again on the same inputs.
    present = [result for result in results if result is not None]
    return combine([deepcopy(present[0]), *present[1:]]) if present else None


def _partitions(X: Any, columns: Sequence[Any] | None, prune: bool = True, **per_row: Any) -> list[tuple[Any, ...]]:
    """For each partition of X's rows, the delayed parts of X and of each of `per_row`."""
    if _is_frame(X) and X.ndim == 2:
        X, per_row = _gathered(X, per_row) if prune else (X, per_row)
        selection = Selection.of(list(X.columns), columns, per_row)
        if not any(map(is_dask, per_row.values())):  # one plan then reads all that is needed, and no more
            X = (X[selection.needed] if prune else X).optimize()
        per_row = {name: X[value] if names_in(value) else value for name, value in per_row.items()}
        X = X if selection.features == list(X.columns) else X[selection.features]
    elif named := [name for name, value in per_row.items() if isinstance(value, str)]:
        raise ValueError(f"{named[0]} is the name of a column, but X is not a table.")
    return _aligned(X, per_row)


def _gathered(X: Any, per_row: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Series that are selected from the same frame as X become named columns of it."""
    own = {
        argument: f"__{argument}__"
        for argument, values in per_row.items()
        if _is_frame(values) and values.ndim == 1 and _origin(values) == _origin(X)
    }
    return X.assign(**{name: per_row[argument] for argument, name in own.items()}) if own else X, per_row | own


def _origin(frame: Any) -> str:
    """The name of the step that these columns are selected from."""
    step = frame.expr
    while type(step).__name__ in ("Projection", "Drop"):
        step = step.frame
    return step._name


def _aligned(X: Any, per_row: dict[str, Any]) -> list[tuple[Any, ...]]:
    import dask.array as da

    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {X.ndim}.")
    X = _unwrapped(X)
    columns, known = [_delayed(X)], _has_length(X)
    for name, values in per_row.items():
        if values is None or np.isscalar(values):
            columns.append([values] * len(columns[0]))
            continue
        values = _unwrapped(values) if is_dask(values) else values
        if known and (not is_dask(values) or _has_length(values)):
            values = values if is_dask(values) else da.from_array(np.asarray(values), name=False)
            if len(values) != X.shape[0]:
                raise ValueError(f"Found inconsistent numbers of samples: X has {len(X)}, {name} has {len(values)}.")
            values = values.rechunk({0: X.chunks[0]})
        if not is_dask(values) or len(parts := _delayed(values)) != len(columns[0]):
            raise ValueError(f"{name} must be a Dask collection with the same partitions as X.")
        columns.append(parts)
    return list(zip(*columns, strict=True))


def _unwrapped(collection: Any) -> Any:
    """A frame, or a plain Dask array, such as the one within an xarray."""
    import dask.array as da

    return collection if _is_frame(collection) else da.asanyarray(collection)


def _has_length(collection: Any) -> bool:
    return not _is_frame(collection) and not np.isnan(collection.shape[0])


def _delayed(collection: Any) -> list[Any]:
    if _is_frame(collection):
        # Optimised apart, X and y would each get a shuffle or a grouping of files of their own, and fall out of line.
        return collection.to_delayed(optimize_graph=False)
    return list((collection.rechunk({1: -1}) if collection.ndim > 1 else collection).to_delayed().ravel())
