"""Arguments that name columns of X: `y`, `sample_weight`, `offset`, `trials` and `groups`."""

from typing import Any

import numpy as np

from .matrices.features import Array
from .partitions.selection import Selection, names_in
from .tables.records import Records, as_records, is_records
from .tables.table import as_frame, is_table


def split_named(X: Any, **per_row: Any) -> tuple[Any, ...]:
    """X without the columns that these arguments name, and then the values of each argument. X is in memory."""
    # A list of strings names an offset or a count for each class. As anything else, it holds labels.
    by_class = ("offset",) if per_row.get("trials") is None else ("offset", "y")
    named = {k: value for k, value in per_row.items() if isinstance(value, str) or (k in by_class and names_in(value))}
    if not named:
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
        if not isinstance(value, str):
            raise ValueError("y names a column for each class, so X must be a table, and not dicts.")
        return np.array(table.columns[columns[0]], object)
    return table.numbers(columns[0]) if isinstance(value, str) else table.matrix(columns)


def label_for(formula: str | None, y: Any) -> Any:
    """`y`, or else the column on the left of the formula."""
    if formula is None:
        return y
    from .tables.formulas.parsing import label_of  # here, since formulaic is optional

    label = label_of(formula)
    if label is not None and isinstance(y, str) and y != label:
        raise ValueError(f"y names {y!r}, but the formula's left side is {label!r}. Leave out one of the two.")
    return label if y is None else y
