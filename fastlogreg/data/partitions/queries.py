"""Queries: a Polars LazyFrame, an Arrow dataset or a DuckDB relation, streamed by the library's own batch reader.

`columns` names the columns of X that are in use, such as those of a formula or of a fit; None means all that no other
argument names. `y`, `sample_weight`, `offset` and `trials` are each a column's name, a number or None. Multinomial
offsets and counts are lists of names. Beside a Dask frame, they may also be Dask collections.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from sys import modules
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_polars, get_pyarrow, is_duckdb_relation, is_polars_lazyframe

from ..inputs import as_weights
from ..matrices.features import Array
from ..tables.table import as_frame, is_table
from .chunks import Chunks
from .dask import DaskPartitions, is_dask
from .decoding import Source
from .reading import Chunk, ChunkReader
from .selection import Selection, names_in

BATCH_VALUES = 2_000_000
BATCH_ROWS = 2_000, 250_000  # the least and the most


class Query(Chunks):
    if_empty = "X has no rows."

    def __init__(self, X: Any, selection: Selection, n_threads: int) -> None:
        # A thread of its own runs the query, so that one batch is read while the last is encoded.
        super().__init__(partial(ChunkReader(partial(_read, X, selection)).read, Chunk._asdict), n_threads)
        self.reuses_buffers = False


def is_query(X: Any) -> bool:
    if isinstance(X, np.ndarray):  # the other checks would slow a small fit
        return False
    arrow = modules.get("pyarrow.dataset")
    return is_polars_lazyframe(X) or is_duckdb_relation(X) or bool(arrow and isinstance(X, arrow.Dataset))


def is_chunks(X: Any) -> bool:
    """Rather than rows, which may also come as a list."""
    if not isinstance(X, list | tuple):
        in_memory = hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, Mapping | str | None)
        return not (is_query(X) or in_memory)
    first = X[0] if X else ((), ())
    if isinstance(first, Mapping):
        first = (first["X"], first["y"]) if {"X", "y"} <= first.keys() else ()
    return isinstance(first, list | tuple) and len(first) == 2 and (is_table(first[0]) or np.ndim(first[1]) > 0)


def source_of(X: Any, columns: Sequence[Any] | None, n_threads: int, **per_row: Any) -> Source:
    if is_dask(X):
        return DaskPartitions(X, columns=columns, **per_row)
    if not names_in(per_row["y"]):
        raise ValueError('X is a query, so y must be the name of one of its columns, as in fit(X, "label").')
    return Query(X, _selection(X, columns, per_row), n_threads)


def predict_query(predict: Callable[[Any, Any], Array], X: Any, columns: Sequence[Any] | None, offset: Any) -> Array:
    """The predictions for all rows, in the order in which the query gives them this time."""
    with closing(_read(X, _selection(X, columns, {"offset": offset}))) as batches:
        parts = [predict(batch["X"], batch["offset"]) for batch in batches]
    if not parts:
        raise ValueError(Query.if_empty)
    return np.concatenate(parts)


def accuracy(score: Callable[..., float], source: Source) -> float:
    def count(chunk: Chunk) -> tuple[float, float]:
        weight = as_weights(chunk.sample_weight, n := chunk.X.shape[0], chunk.trials)
        total = weight.sum() if len(weight) else n
        return total and total * score(chunk.X, chunk.y, chunk.sample_weight, chunk.offset, chunk.trials), total

    right, total = source.sum(lambda chunk: chunk, count) or (0, 0)
    if not total:
        raise ValueError("X has no rows, or every sample weight is zero.")
    return float(right / total)


def column_names(X: Any) -> list[str]:
    """Of a query, without running it."""
    if is_polars_lazyframe(X):
        return X.collect_schema().names()
    return X.columns if is_duckdb_relation(X) else X.schema.names


def _selection(X: Any, columns: Sequence[Any] | None, per_row: dict[str, Any]) -> Selection:
    for name, values in per_row.items():
        if not (values is None or np.isscalar(values) or names_in(values)):
            raise ValueError(f"X is a query, whose rows have no fixed order, so {name} must name one of its columns.")
    return Selection.of(column_names(X), columns, per_row)


def _read(X: Any, selection: Selection) -> Generator[dict[str, Any], None, None]:
    """Run the query once. Its batches come as the arguments of `fit`."""
    size = int(np.clip(BATCH_VALUES // len(selection.needed), *BATCH_ROWS))
    with closing(_batches(X, selection.needed, size)) as batches:
        for batch in batches:
            if len(batch):
                yield selection.split(_without_decimals(batch))


def _batches(X: Any, names: list[str], size: int) -> Generator[Any, None, None]:
    # Polars and DuckDB would read some names as patterns or as SQL, so columns go by position.
    position = {name: j for j, name in enumerate(column_names(X))}
    if is_polars_lazyframe(X):
        yield from _polars_batches(X.select(get_polars().nth([position[name] for name in names])), size)
    elif is_duckdb_relation(X):
        with X.project(", ".join(f"#{position[name] + 1}" for name in names)).to_arrow_reader(size) as reader:
            yield from (table.rename_columns(names) for table in _joined(reader, size))
    else:
        # With threads, Arrow runs hundreds of megabytes further ahead of a slow consumer.
        batches = X.to_batches(names, batch_size=size, batch_readahead=1, fragment_readahead=1, use_threads=False)
        yield from _joined(batches, size)


def _polars_batches(X: Any, size: int) -> Iterator[Any]:
    """If Polars panics, as on a damaged file, its batches just stop. So an extra row marks the true end."""
    pl, marker, ended = get_polars(), "_" + max(column_names(X), key=len), False
    parts = X.with_columns(pl.lit(False).alias(marker)), pl.LazyFrame({marker: [True]})
    for batch in filter(len, pl.concat(parts, how="diagonal").collect_batches(chunk_size=size)):
        ended = batch.drop_in_place(marker)[-1]
        yield batch.head(len(batch) - ended)
    if not ended:
        raise RuntimeError("Polars stopped before the end of the query. A file may be damaged: collect() says more.")


def _joined(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Arrow tables of about `size` rows. A batch never spans row groups, which may be tiny."""
    held, n = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if 2 * (n := n + len(batch)) > size:
            yield get_pyarrow().Table.from_batches(held)
            held, n = [], 0
    if held:
        yield get_pyarrow().Table.from_batches(held)


def _without_decimals(batch: Any) -> Any:
    """They are the usual numbers of SQL, and NumPy would hold each as an object."""
    frame = as_frame(batch)
    decimals = [name for name, dtype in frame.schema.items() if isinstance(dtype, nw.Decimal)]
    return frame.with_columns(frame[name].cast(nw.Float64) for name in decimals).to_native() if decimals else batch
