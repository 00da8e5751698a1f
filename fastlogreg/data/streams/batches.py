"""Input checks for rows that come in batches, each of which may lack a class or a level."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from ...model import Labels, Shares, Target
from ..counts import encode_counts
from ..inputs import Classes, as_weights
from ..labels import encode_labels
from ..matrices.features import Array, Features
from ..tables.encoding import positions_of
from ..tables.schema import Schema, known_mean
from ..tables.table import Table
from .stepping import Rows


def as_rows(features: Features, y: Any, weight: Any, offset: Any, classes: Classes, trials: Any = None) -> Rows:
    """Checked rows, whose labels must be among those of `classes`."""
    n = features.shape[0]
    y = as_known(y, trials, n, classes.labels)
    y, weight, offset = classes.apply(y, as_weights(weight, n, trials), offset)
    return Rows(features, y.values, weight, offset.ravel(), trials_per_row=y.n_trials / n)


def as_known(y: Any, trials: Any, n: int, labels: Array) -> Target:
    """The target over `labels`. Counts may have columns for only some of them, and columns of zeros for others."""
    if trials is not None:
        found, shares = encode_counts(y, trials, n)
        if np.array_equal(found, labels):
            return shares
        own, counts = shares.counts(), np.zeros((n, len(labels)))
        used = own.any(axis=0)
        counts[:, _positions(found[used], labels)] = own[:, used]
        return Shares.of(counts, shares.trials)
    if type(y) is not np.ndarray or y.shape != (n,):
        encode_labels(y, n)
        y = column_or_1d(y)
    return Labels(_positions(y, labels).astype(np.float64))


def _positions(y: Array, labels: Array) -> Array:
    try:
        codes = labels.searchsorted(y)
        unknown = y[labels.take(codes, mode="clip") != y]
    except TypeError:
        unknown = y[[label not in labels.tolist() for label in y.tolist()]]
    if len(unknown):
        raise ValueError(f"y has labels that are not among the classes {labels.tolist()}: {unknown[:5].tolist()}.")
    return codes


def with_declared_levels(schema: Schema) -> Schema:
    """A stream's terms are fixed by its first batch, so give one to every level that a column's type declares."""
    for column in schema.values():
        if column["order"]:
            column["levels"] = column["order"] + [None] * (None in column["levels"])
    return schema


def with_first_means(schema: Schema, table: Table, sample_weight: Any, trials: Any) -> Schema:
    """A number that has been blank so far takes its mean from this batch. The same schema, if there is none."""
    blank = [name for name, column in schema.items() if column["mean"] is not None and not column["count"]]
    if not blank:
        return schema
    positions = dict(zip(schema, positions_of(table, schema), strict=True))
    weight = as_weights(sample_weight, table.shape[0], trials)
    for name in blank:
        if table.kind(positions[name]) == "number":
            mean, count, _ = known_mean(table, positions[name], weight)
            if count:
                schema = schema | {name: schema[name] | {"mean": mean, "count": count}}
    return schema
