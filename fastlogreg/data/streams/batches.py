"""The door for rows that come in batches, each of which may lack a class or a level."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from fastlogreg_kernels.checks import NO_VECTOR

from ..features import Array, Features
from ..inputs import as_offsets, as_weights, encode_labels
from ..partitions.census import Census, take_census
from ..partitions.reading import ChunkReader
from ..tables.schema import Schema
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


def preview(reader: ChunkReader, missing: str) -> tuple[Census, bool]:
    """One pass, for the census and for whether the chunks differ widely in their shares of the classes."""
    whole, counts = None, []
    for part in reader.read(lambda chunk: take_census(chunk, 0, missing)._replace(pieces=[])):
        whole = part if whole is None else whole.combined(part)
        counts.append((part.labels, part.totals, part.checksum.n_rows))
    if whole is None:
        raise ValueError("chunks has no rows.")
    table = np.zeros((len(counts), len(whole.labels)))
    for line, (labels, totals, _) in zip(table, counts, strict=True):
        line[whole.labels.searchsorted(labels)] = totals
    return whole, _is_sorted(table, np.array([n for _, _, n in counts]))


def _is_sorted(table: Array, sizes: Array) -> bool:
    """Whether most weight lies in sizeable chunks that are under half as mixed as the whole, by Gini impurity."""
    weights = table.sum(axis=1) + 1e-300
    mixed = 1 - ((table / weights[:, None]) ** 2).sum(axis=1)
    whole = 1 - ((table.sum(axis=0) / weights.sum()) ** 2).sum()
    return bool(weights[(mixed < whole / 2) & (sizes * whole > 20)].sum() > weights.sum() / 2)
