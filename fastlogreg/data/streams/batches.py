"""The door for rows that come in batches, each of which may lack a class or a level."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from fastlogreg_kernels.checks import NO_VECTOR

from ..features import Array, Features
from ..inputs import as_offsets, as_weights
from ..labels import encode_labels
from ..tables.encoding import positions_of
from ..tables.schema import Schema, known_mean
from ..tables.table import Table
from .stepping import Rows


def as_rows(features: Features, y: Any, weight: Any, offset: Any, classes: Array, factors: Array | None) -> Rows:
    """Checked rows, whose labels must be among the sorted `classes`. `factors` are the class weights."""
    n = features.shape[0]
    if type(y) is not np.ndarray or y.shape != (n,):
        encode_labels(y, n)
        y = column_or_1d(y)
    try:
        numbers = classes.searchsorted(y)
        unknown = y[classes.take(numbers, mode="clip") != y]
    except TypeError:
        unknown = y[[label not in classes.tolist() for label in y.tolist()]]
    if len(unknown):
        raise ValueError(f"y has labels that are not among the classes {classes.tolist()}: {unknown[:5].tolist()}.")
    weight = as_weights(weight, n)
    if factors is not None:
        weight = factors[numbers] * weight if len(weight) else factors[numbers]
    offset = NO_VECTOR if offset is None else as_offsets(offset, n, len(classes)).reshape(-1)
    return Rows(features, numbers.astype(np.float64), weight, offset)


def with_declared_levels(schema: Schema) -> Schema:
    """A stream's terms are fixed by its first batch, so give one to every level that a column's type declares."""
    for column in schema.values():
        if column["order"]:
            column["levels"] = column["order"] + [None] * (None in column["levels"])
    return schema


def with_first_means(schema: Schema, table: Table, sample_weight: Any) -> Schema:
    """A number that has been blank so far takes its mean from this batch. The same schema, if there is none."""
    blank = [name for name, column in schema.items() if column["mean"] is not None and not column["count"]]
    if not blank:
        return schema
    positions = dict(zip(schema, positions_of(table, schema), strict=True))
    weight = as_weights(sample_weight, table.shape[0])
    for name in blank:
        if table.kind(positions[name]) == "number":
            mean, count, _ = known_mean(table, positions[name], weight)
            if count:
                schema = schema | {name: schema[name] | {"mean": mean, "count": count}}
    return schema
