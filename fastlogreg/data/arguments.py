"""Arguments that refer to the columns of X: a formula, and names given as `y`, `sample_weight`, `offset` or `groups`.

Formulas are imported only once there is one, since formulaic is optional.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from .inputs import as_weights
from .matrices.features import Array
from .partitions.partitioned import Source
from .partitions.queries import column_names, is_query
from .partitions.reading import Chunk
from .partitions.selection import Selection, names_in
from .tables.records import Records, as_records, is_records
from .tables.schema import Schema
from .tables.table import Name, Table, as_frame, is_table

NEEDS_TABLE = "A formula needs X to be a table whose columns have names, such as a pandas, Polars or Arrow one."


def split_named(X: Any, **per_row: Any) -> tuple[Any, ...]:
    """X without the columns that these arguments name, and then the values of each argument. X is in memory."""
    # A list of strings names an offset for each class. As anything else, it holds labels.
    named = {key: value for key, value in per_row.items() if isinstance(value, str) or key == "offset"}
    if not (named := {key: value for key, value in named.items() if names_in(value)}):
        return X, *per_row.values()
    if is_records(X):  # their columns are matched by name, so the others can stay
        return X, *(_field(as_records(X), key, value) if key in named else value for key, value in per_row.items())
    if not is_table(X):
        raise ValueError(f"{next(iter(named))} is the name of a column, but X is not a table.")
    frame = as_frame(X)
    selection = Selection.of(frame.columns, None, named)
    parts = selection.split(frame[:, [frame.columns.index(name) for name in selection.needed]].to_native())
    return parts["X"], *(parts.get(key, value) for key, value in per_row.items())


def _field(table: Records, argument: str, value: str | list[str]) -> Array:
    Selection.of(table.names, table.names, {argument: value})
    columns = [table.names.index(name) for name in names_in(value)]
    if argument == "y":
        return np.array(table.columns[columns[0]], object)
    return table.numbers(columns[0]) if isinstance(value, str) else table.matrix(columns)


def label_for(formula: str | None, y: Any) -> Any:
    """`y`, or else the column on the left of the formula."""
    if formula is None:
        return y
    from .tables.formulas.parsing import label_of

    label = label_of(formula)
    if label is not None and isinstance(y, str) and y != label:
        raise ValueError(f"y names {y!r}, but the formula's left side is {label!r}. Leave out one of the two.")
    return label if y is None else y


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
    return task(table, as_weights(chunk.sample_weight, table.shape[0]))
