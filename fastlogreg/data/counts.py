"""From successes out of trials, or counts of each class, to shares."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..model import Shares
from .matrices.features import Array
from .tables.table import as_frame, is_table, to_numpy

SUM_TOLERANCE = 1e-5  # of a row's trials: probabilities have often been through float32
SMALLEST = 1e-300  # of divisors, so that a row with no trials gets a share of 0


def as_trials(trials: Any, n: int) -> Array:
    """One number may stand for all the rows."""
    values = _as_numbers(trials, "trials")
    if values.shape not in ((), (n,)):
        raise ValueError(f"trials must be a number or have shape {(n,)}, not {values.shape}.")
    _check_counts(values.reshape(-1), "trials")
    return np.full(n, values, np.float64)


def encode_counts(y: Any, trials: Any, n: int) -> tuple[Array, Shares]:
    """The sorted classes, and each row's share in them."""
    if y is None:
        raise ValueError("With trials, y must hold the successes, but it is None.")
    names, trials = None, as_trials(trials, n)
    if type(y) is not np.ndarray and is_table(y) and (frame := as_frame(y)).columns:
        names = np.array(frame.columns, object if isinstance(frame.columns[0], str) else None)
        names, order = _sorted(names)
        y = np.column_stack([_as_numbers(frame[:, j].to_native(), "y") for j in order.tolist()])
    counts = _as_numbers(y, "y")
    if counts.ndim not in (1, 2) or len(counts) != n or not counts.size:
        raise ValueError(f"With trials, y must have shape ({n},) or ({n}, classes), not {counts.shape}.")
    _check_counts(counts, "y")
    if counts.size == n:
        return np.arange(2), _of_successes(counts.reshape(n), trials)
    return np.arange(counts.shape[1]) if names is None else names, _of_classes(counts, trials)


def _sorted(names: Array) -> tuple[Array, Array]:
    if len({isinstance(name, str) for name in names}) > 1 or names.ndim != 1:
        raise ValueError("The names of y's columns are its classes, so they must be all text or all numbers.")
    return np.unique(names, return_index=True)


def _of_successes(successes: Array, trials: Array) -> Shares:
    if np.count_nonzero(successes > trials):
        if (over := successes - trials > _allowance(successes.dtype, trials)).any():
            row = over.argmax()
            raise ValueError(
                f"y has more successes than trials, first at row {row}: {successes[row]} of {trials[row]}."
            )
        successes = np.minimum(successes, trials)
    return Shares(successes / np.maximum(trials, SMALLEST), trials)


def _of_classes(counts: Array, trials: Array) -> Shares:
    allowance = _allowance(counts.dtype, trials)
    counts = np.asarray(counts, np.float64, order="C")
    sums = np.einsum("ik->i", counts)
    if (off := np.abs(sums - trials) > allowance).any():
        row = off.argmax()
        raise ValueError(
            f"The counts in y must add up to trials, but first at row {row} they make {sums[row]}, not {trials[row]}."
        )
    return Shares.of(counts, trials, sums)


def _allowance(dtype: np.dtype[Any], trials: Array) -> Array:
    """How far rounding may have moved each row's counts from its trials."""
    tolerance = max(SUM_TOLERANCE, 2 * float(np.finfo(dtype).eps)) if dtype.kind == "f" else 0
    return np.minimum(tolerance * trials, 0.5)


def _as_numbers(values: Any, name: str) -> Array:
    if not isinstance(values, int | float) and type(values) is not np.ndarray:
        if np.ma.is_masked(values):
            raise ValueError(f"{name} has masked values. Drop their rows.")
        values = values.toarray() if sp.issparse(values) else to_numpy(values)
    array = np.asarray(values)
    if array.dtype.kind in "fiub":
        return array
    try:
        if array.dtype == object and not any(isinstance(value, str) for value in array.flat):
            return array.astype(np.float64)
    except TypeError:
        pass
    raise ValueError(f"With trials, {name} must hold only numbers, with none missing, but its type is {array.dtype}.")


def _check_counts(counts: Array, name: str) -> None:
    flat = counts.ravel("K")
    if not 0 <= flat[flat.argmin()] <= flat[flat.argmax()] < np.inf:  # on few rows, far quicker than min and max
        place = tuple(np.argwhere(~((counts >= 0) & (counts < np.inf)))[0])
        raise ValueError(f"{name} must be finite and not negative, but has {counts[place]}, first at row {place[0]}.")
