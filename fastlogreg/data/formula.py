"""The way in under a formula. `tables.formulas` is imported only once there is one, since formulaic is optional."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from .inputs import as_weights
from .matrices.features import Array
from .partitions.partitioned import Source
from .partitions.queries import column_names, is_query
from .partitions.reading import Chunk
from .partitions.selection import Selection
from .tables.schema import Schema
from .tables.table import Name, Table, is_table

NEEDS_TABLE = "A formula needs X to be a table whose columns have names, such as a pandas, Polars or Arrow one."


def formula_columns(formula: str | None, X: Any, per_row: dict[str, Any]) -> list[str] | None:
    """Those that the formula reads, of a query or a Dask frame."""
    if formula is None:
        return None
    from .tables.formulas.parsing import parse

    available = column_names(X) if is_query(X) else getattr(X, "columns", None)
    if available is None:
        raise ValueError(NEEDS_TABLE)
    factors = parse(formula, tuple(Selection.of(list(available), None, per_row).features)).factors
    return list(dict.fromkeys(name for factor in factors.values() for name in factor.inputs))


def formula_schema(
    formula: str,
    data: tuple[Table, Array] | Source,
    missing: str,
    unpenalised: Callable[[Name], bool],
    intercept: bool,
    n_threads: int,
) -> Schema:
    """Learnt from a table and its weights, or from two passes over a source."""
    from .tables.formulas.learning import learn_formula

    def scan(task: Callable[[Table, Array], Any]) -> Any:
        return cast(Source, data).sum(partial(_on_chunk, task), lambda result: result)

    return learn_formula(formula, data if isinstance(data, tuple) else scan, missing, unpenalised, intercept, n_threads)


def formula_table(X: Any) -> Table:
    if not is_table(X) or not isinstance((table := Table(X)).names[0], str):
        raise ValueError(NEEDS_TABLE)
    return table


def _on_chunk(task: Callable[[Table, Array], Any], chunk: Chunk) -> Any:
    table = formula_table(chunk.X)
    return task(table, as_weights(chunk.sample_weight, table.shape[0], chunk.trials))
