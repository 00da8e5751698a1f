"""From labels of any type to class numbers."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import assert_all_finite, column_or_1d

from fastlogreg_kernels.machine import CACHED_LABELS
from fastlogreg_kernels.threads import map_shares

from .matrices.features import Array
from .tables.table import WIDE_INTEGERS, factorise, is_numeric, to_numpy

SMALL_LABELS = 1 << 16  # whole-number labels within this range are counted instead of sorted
MISSING_LABEL = "Input y contains NaN or a missing label, first at row {}. Drop such rows."


def encode_labels(y: Any, n: int, n_threads: int = 1) -> tuple[Array, Array, Array]:
    """The sorted classes, each row's class number as float64, and each class's count."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray or y.ndim != 1:
        series = nw.from_native(y, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and len(series) == n and not _suits_numpy(series.dtype):
            return _rank_labels(*factorise(series)[:2])
        if np.ma.is_masked(y):
            raise ValueError("y has masked labels. Drop their rows.")
        y = to_numpy(y)
        if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, got an array of shape {y.shape} instead. For a count of each class pass their"
                " trials, and for probabilities trials=1."
            )
        y = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    if len(y) != n:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: X has {n}, y has {len(y)}.")
    if y.dtype.kind in "iubf":
        codes, low, high = _as_floats(y, n_threads)
        if abs(low) < 2**31 and high - low < SMALL_LABELS:
            return _count_labels(codes, int(low), int(high), y.dtype)
        if (gaps := np.isnan(codes)).any():
            raise ValueError(MISSING_LABEL.format(gaps.argmax()))
    if y.dtype.kind in "OT":
        return _rank_labels(*factorise(y)[:2])
    classes = np.unique(y[:: 1 + n // 1000])  # sorting all the labels would take far longer than a fit
    numbers = _class_numbers(y, classes)
    if len(missed := y[numbers < 0]):
        classes = np.unique(np.concatenate((classes, missed)))
        numbers = classes.searchsorted(y)
    _check_classes(classes)
    return classes, numbers.astype(np.float64), np.bincount(numbers).astype(np.float64)


def _suits_numpy(dtype: Any) -> bool:
    return (is_numeric(dtype) and not isinstance(dtype, WIDE_INTEGERS)) or dtype.is_temporal()


def _rank_labels(codes: Array, values: list[Any]) -> tuple[Array, Array, Array]:
    """As `encode_labels`, of the labels `values[codes]`."""
    if codes.min() < 0:
        raise ValueError(MISSING_LABEL.format(codes.argmin()))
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
            raise ValueError(
                f"Unknown label type: continuous. y must hold classes, not values such as {value}. For probabilities"
                " pass trials=1, and for counts of successes pass their trials."
            )
    elif classes.dtype.kind in "mM" and np.isnat(classes).any():
        raise ValueError("Input y contains NaT, a missing label. Drop such rows.")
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

    def copy(rows: slice) -> tuple[float, float]:
        part = codes[rows]
        part[:] = y[rows]
        whole = y.dtype.kind != "f" or np.array_equal(part, np.rint(part))
        return float(part[part.argmin()]) if whole else np.nan, float(part[part.argmax()])  # quicker than min and max

    if len(y) <= CACHED_LABELS:
        return codes, *copy(slice(None))
    n_threads = min(n_threads, 1 + len(y) // 400_000)
    lows, highs = np.vstack(map_shares(lambda blocks: [*map(copy, blocks)], len(y), CACHED_LABELS, n_threads)).T
    return codes, lows.min(), highs.max()


def _count_labels(codes: Array, low: int, high: int, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    if low:
        codes -= low
    if high - low == 1:
        ones = float(np.add.reduce(codes))
        return np.array([low, high], dtype), codes, np.array([len(codes) - ones, ones])
    whole = codes.astype(np.intp)
    counts = np.bincount(whole)
    present = np.flatnonzero(counts)
    if len(present) < len(counts):
        codes = (np.cumsum(counts > 0) - 1.0)[whole]
    return (present + low).astype(dtype), codes, counts[present].astype(np.float64)
