"""The door: turn what the user passes into storage, or refuse it with the cause.

A plain numeric array takes one cheap check, and the first pass finds out whether it is finite.
A table is encoded under a schema. Everything else goes to scikit-learn's validation.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import assert_all_finite, check_array, column_or_1d

from fastlogreg_kernels import checks
from fastlogreg_kernels.checks import NO_TABLE, NO_VECTOR
from fastlogreg_kernels.threads import map_shares, thread_count

from .csc import Csc
from .dataset import Dataset
from .dense import Dense
from .features import Array, Features
from .limits import check_size
from .sparse import Sparse
from .tables.encoding import encode, schema_of
from .tables.schema import learn, settle, term_names
from .tables.table import Table, factorise, is_numeric, is_table

SMALL_LABELS = 1 << 16  # whole-number labels within this range are counted instead of sorted


def as_features(X: Any) -> Features:
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "fiub" and X.size:
        return Dense(np.asarray(X))
    if sp.issparse(X):
        return _as_sparse(X)
    if is_table(X):
        table = Table(X)
        return encode(table, settle(learn(table)), thread_count(None))
    return Dense(as_array(X))


def as_table(X: Any, missing: str = "error") -> Table | None:
    """`X` as a table, if it needs a schema: a dense array does only to have its missing values marked."""
    if is_table(X):
        return Table(X)
    return Table(as_array(X)) if missing == "indicator" and not sp.issparse(X) else None


def as_array(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values. Fill them in, or drop their rows.")
    X = check_array(X, ensure_all_finite=False, input_name="X")
    return checks.real_array(X.astype(float) if X.dtype == object else X, "X")


def _as_sparse(X: Any) -> Sparse:
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "fiub":
        check_array(X, accept_sparse=True, input_name="X")
    if X.format == "csc":
        return Csc(X)
    if X.format == "bsr":  # SciPy's conversions trust the indices
        type(X)((X.data, X.indices, X.indptr), X.shape, copy=True).check_format()
    elif X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
        raise ValueError("X is corrupt: its rows and data differ in length.")
    elif X.format == "coo":
        X = sp.coo_array((X.data, X.coords), X.shape)
    data, indices, indptr = checks.csr_parts(X.tocsr())
    checks.check_indices(indices, indptr, X.shape[1])
    return Sparse(data, indices, indptr, X.shape[1])


def refuse_non_finite(features: Features) -> None:
    """Called once a pass has given NaN, to say why."""
    if found := features.first_non_finite():
        row, column, value = found
        kind = "NaN" if np.isnan(value) else "infinity"
        schema = schema_of(features)
        name = column if schema is None else repr(term_names(schema, features.shape[1])[column])
        remedy = "Drop or fill in such values" + ', or fit with missing="indicator"' * (kind == "NaN")
        raise ValueError(f"Input X contains {kind}, first at row {row}, column {name}. {remedy}.")
    raise ValueError("The scores overflowed: X, the weights or the offsets hold values too large for float64.")


def encode_labels(y: Any, n: int, n_threads: int = 1) -> tuple[Array, Array, Array]:
    """The sorted classes, each row's class number as float64, and each class's count."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray or y.ndim != 1:
        series = nw.from_native(y, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and len(series) == n and not is_numeric(series.dtype):
            return _rank_labels(*factorise(series)[:2])
        if np.ma.is_masked(y):
            raise ValueError("y has masked labels. Drop their rows.")
        y = series.to_numpy() if isinstance(series, nw.Series) else y
        y = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    if len(y) != n:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: X has {n}, y has {len(y)}.")
    if y.dtype.kind in "iubf":
        codes, low, high = _as_floats(y, n_threads)
        if abs(low) < 2**31 and high - low < SMALL_LABELS:
            return _count_labels(codes, int(low), int(high), y.dtype)
    if y.dtype.kind in "OT":
        return _rank_labels(*factorise(y)[:2])
    classes = np.unique(y[:: 1 + n // 1000])  # sorting all the labels would take far longer than a fit
    numbers = _class_numbers(y, classes)
    if len(missed := y[numbers < 0]):
        classes = np.unique(np.concatenate((classes, missed)))
        numbers = classes.searchsorted(y)
    _check_classes(classes)
    return classes, numbers.astype(np.float64), np.bincount(numbers).astype(np.float64)


def _rank_labels(codes: Array, values: list[Any]) -> tuple[Array, Array, Array]:
    """As `encode_labels`, of the labels `values[codes]`."""
    if codes.min() < 0:
        raise ValueError(f"Input y contains NaN or a missing label, first at row {codes.argmin()}. Drop such rows.")
    counts = np.bincount(codes)
    try:
        order = sorted(np.flatnonzero(counts).tolist(), key=values.__getitem__)
    except TypeError:
        raise ValueError("y mixes labels of different types, or has missing labels.") from None
    classes = np.array([values[k] for k in order], object if isinstance(values[order[0]], str) else None)
    _check_classes(classes)
    rank = np.zeros(len(counts))
    rank[order] = np.arange(len(order))
    return classes, rank[codes], counts[order].astype(np.float64)


def _check_classes(classes: Array) -> None:
    if classes.dtype.kind == "f":
        assert_all_finite(classes, input_name="y")
        for value in classes[classes != np.rint(classes)][:1]:
            raise ValueError(f"Unknown label type: continuous. y must hold classes, not values such as {value}.")
    elif classes.ndim != 1 or classes.dtype.kind == "c":
        raise ValueError(f"Unknown label type: y must hold numbers or text, not values such as {classes[0]}.")


def _class_numbers(y: Array, classes: Array) -> Array:
    """Each label's place among the sorted classes, or -1."""
    if len(classes) > 8:
        numbers = classes.searchsorted(y)
        return np.where(classes.take(numbers, mode="clip") == y, numbers, -1)
    return sum(((y == label) * np.int8(k) for k, label in enumerate(classes, 1)), np.full(1, -1, np.int8))


def _as_floats(y: Array, n_threads: int) -> tuple[Array, float, float]:
    """A copy, with its least and greatest values. The least is NaN unless all are whole numbers."""
    codes = np.empty(len(y))

    def copy(blocks: Iterator[slice]) -> list[tuple[float, float]]:
        ranges = []
        for rows in blocks:  # each stays in cache for all that follows
            part = codes[rows]
            part[:] = y[rows]
            whole = y.dtype.kind != "f" or np.array_equal(part, np.rint(part))
            ranges.append((part.min() if whole else np.nan, part.max()))
        return ranges

    lows, highs = zip(*chain(*map_shares(copy, len(y), 60_000, min(n_threads, 1 + len(y) // 400_000))), strict=True)
    return codes, float(reduce(np.minimum, lows)), float(max(highs))


def _count_labels(codes: Array, low: int, high: int, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    if low:
        codes -= low
    if high - low == 1:
        ones = float(np.einsum("i->", codes))
        return np.array([low, high], dtype), codes, np.array([len(codes) - ones, ones])
    whole = codes.astype(np.intp)
    counts = np.bincount(whole)
    present = np.flatnonzero(counts)
    if len(present) < len(counts):
        codes = (np.cumsum(counts > 0) - 1.0)[whole]
    return (present + low).astype(dtype), codes, counts[present].astype(np.float64)


def as_weights(sample_weight: Any, n: int) -> Array:
    if sample_weight is None:
        return NO_VECTOR
    weight = _per_row(sample_weight, "sample_weight", (n,))
    if weight.min() < 0:
        raise ValueError(f"Negative values in sample_weight are not allowed, first at row {np.argmax(weight < 0)}.")
    return weight


def as_offsets(offset: Any, n: int, n_classes: int) -> Array:
    if offset is None:
        return NO_VECTOR if n_classes == 2 else NO_TABLE
    return _per_row(offset, "offset", (n,) if n_classes == 2 else (n, n_classes))


def _per_row(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    if np.isscalar(values):
        values = np.full(shape, values)
    if type(values) is not np.ndarray or values.dtype.kind not in "fiub" or not np.isfinite(values).all():
        values = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return checks.doubles(values)


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The factor on each class's rows. "balanced" gives every class the same total weight."""
    if class_weight == "balanced":
        return np.divide(totals.sum() / np.count_nonzero(totals), totals, out=np.zeros(len(totals)), where=totals > 0)
    labels = classes.tolist()
    if (unknown := class_weight.keys() - set(labels)) and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight names {list(unknown)}, which are not among the classes {labels}.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError("The values of class_weight must be finite and not negative.")
    return factors


def as_dataset(
    features: Features, y: Any, sample_weight: Any, offset: Any, class_weight: Any, n_threads: int
) -> tuple[Dataset, Array]:
    """The checked data, and its classes. A class whose rows all have zero weight is left out, as they are."""
    n = features.shape[0]
    classes, codes, totals = encode_labels(y, n, n_threads)
    check_size(features, len(classes))
    weight = as_weights(sample_weight, n)
    numbers = codes.astype(np.intp) if len(weight) or class_weight is not None else None
    if numbers is not None and len(weight):
        totals = np.bincount(numbers, weight)
    present, factors, totals = weigh_classes(classes, totals, class_weight, offset is not None)
    if factors is not None:
        weight = factors[numbers] * weight if len(weight) else factors[numbers]
    if len(totals) < len(classes):
        classes, codes = classes[present], np.maximum(np.cumsum(present) - 1.0, 0)[numbers]
    return Dataset(features, codes, weight, as_offsets(offset, n, len(classes)), totals, n_threads), classes


def weigh_classes(
    classes: Array, totals: Array, class_weight: Any, has_offset: bool
) -> tuple[Array, Array | None, Array]:
    """Which classes have any weight, the factor on each class's rows, and the totals of those present."""
    factors = class_factors(class_weight, classes, totals) if class_weight is not None and totals.any() else None
    totals = totals if factors is None else factors * totals
    if not totals.sum() < np.inf:
        raise ValueError("The weights are too large: their sum overflows float64.")
    present = totals > 0
    if not (n_present := np.count_nonzero(present)):
        raise ValueError("Every sample weight is zero: at least one weight must be non-zero.")
    if n_present < 2:
        which = "with non-zero weight " * (len(classes) > 1)
        raise ValueError(f"A fit needs two classes or more, but y has only one class {which}({classes[present][0]}).")
    if has_offset and n_present < len(classes):
        raise ValueError(f"The classes {classes[~present].tolist()} have no weight, so offset cannot be matched.")
    return present, factors, totals[present]
