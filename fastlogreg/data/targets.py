"""Many targets for each row: a matrix of 0 and 1, read a column at a time so that it is never copied whole."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..model import Labels
from .inputs import NO_WEIGHT, as_dataset, as_features, as_offsets, as_weights, weigh_classes
from .limits import check_size
from .matrices.features import Array, Features
from .memory import MemoryDataset
from .tables.table import Table, is_table, to_numpy


class Indicators:
    """A dense or sparse matrix, or a table. `names` are a table's column names, or else the column numbers."""

    def __init__(self, y: Any, n_rows: int) -> None:
        if y.shape[0] != n_rows:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X has {n_rows}, y has {y.shape[0]}."
            )
        if not y.shape[1]:
            raise ValueError("y has no columns, but needs one for each target.")
        self.n_rows, self.is_sparse, self.names = n_rows, sp.issparse(y), np.arange(y.shape[1])
        try:  # as X is, which checks a sparse matrix's indices before SciPy trusts them
            self.source: Any = as_features(y).csr().to_scipy().tocsc() if self.is_sparse else Table(y)
        except ValueError as error:
            raise ValueError(re.sub(r"\bX\b", "y", str(error))) from None
        if is_table(y):
            names = list(self.source.names)
            self.names = np.array(names, object if isinstance(names[0], str) else None)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, k: int) -> Array:
        """A checked copy of one target, in float64."""
        name = self.names[k : k + 1].tolist()[0]
        if self.is_sparse:
            stored = slice(*self.source.indptr[k : k + 2])
            values = np.bincount(self.source.indices[stored], self.source.data[stored], self.n_rows)
        else:
            try:
                values = self.source.numbers(k)
            except (ValueError, TypeError):
                raise ValueError(
                    f"Target {name!r} must hold 0 and 1, or False and True, but holds no numbers."
                ) from None
        values = np.array(values, np.float64)
        if (wrong := (values != 0) & (values != 1)).any():
            row = wrong.argmax()
            kind = "is missing (NaN)" if np.isnan(values[row]) else f"has {values[row]:g}"
            raise ValueError(f"Target {name!r} must hold 0 and 1, or False and True, but y {kind} at row {row}.")
        return values


class Targets:
    """The checked targets. Each becomes a dataset only when its turn comes."""

    def __init__(
        self, features: Features, y: Any, sample_weight: Any, offset: Any, class_weight: Any, n_threads: int
    ) -> None:
        n = features.shape[0]
        self.matrix: Indicators | None = as_indicators(y, n)
        self.column: Callable[[int], Array]
        if self.matrix is None:
            data, self.classes = as_dataset(features, y, sample_weight, None, class_weight, n_threads, True)
            first = int(len(self.classes) == 2)  # two classes are one target
            self.names, weight, self.class_weight = self.classes[first:].tolist(), data.weight, None
            self.column = lambda k: 1.0 * (data.y.values == k + first)
        else:
            check_size(features, 2)
            self.classes, self.names, self.column = (
                self.matrix.names,
                self.matrix.names.tolist(),
                self.matrix.__getitem__,
            )
            weight, self.class_weight = usable_weights(sample_weight, n), class_weight
        self.own_weights = self.class_weight is not None
        self.totals = np.array([Labels(self.column(k)).totals(weight, 2) for k in range(len(self.names))])
        self.constant = ~self.totals.all(axis=1)
        offsets = as_offsets(offset, n, 2)
        self.shared = MemoryDataset(features, Labels(self.column(0)), weight, offsets, self.totals[0], n_threads)

    def data(self, k: int) -> MemoryDataset:
        classes, totals = weigh_classes(np.arange(2), self.totals[k], self.class_weight, False)
        y, weight, _ = classes.encode(self.column(k), self.shared.weight, None)
        return replace(self.shared, y=y, weight=weight, class_totals=totals)


def usable_weights(sample_weight: Any, n_rows: int) -> Array:
    weight = as_weights(sample_weight, n_rows)
    if len(weight) and not weight.any():
        raise ValueError(NO_WEIGHT)
    return weight


def as_indicators(y: Any, n_rows: int) -> Indicators | None:
    """None if `y` has one label a row: if it is a vector, or a single column of anything but 0 and 1."""
    if y is None:
        return None
    if not is_table(y) and not sp.issparse(y):
        y = to_numpy(y)
        if isinstance(y, list | tuple) or (isinstance(y, np.ndarray) and y.dtype == object):
            _refuse_lists_of_tags(y)
        if np.ma.is_masked(y):
            raise ValueError("y has masked labels. Drop their rows.")
        y = np.asarray(y)
    if len(y.shape) != 2:
        return None
    indicators = Indicators(y, n_rows)
    if len(indicators) == 1 and not indicators.is_sparse:
        try:
            indicators[0]
        except ValueError:
            return None
    return indicators


def _refuse_lists_of_tags(rows: Any) -> None:
    if len(rows) and isinstance(rows[0], list | tuple | set | frozenset | np.ndarray):
        as_objects = isinstance(rows, np.ndarray) and rows.ndim == 1
        if as_objects or isinstance(rows[0], set | frozenset) or len(set(map(np.size, rows))) > 1:
            raise ValueError(
                "y holds a collection of tags for each row. Turn it into a matrix of 0 and 1 with scikit-learn's"
                " MultiLabelBinarizer."
            )
