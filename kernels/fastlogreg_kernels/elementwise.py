"""The scalar functions, over scalars and arrays of any shape. float32 stays float32."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .backends import compiled
from .checks import Array, real_array

SOFTMAX_SCRATCH = 1024


def sigmoid(z: ArrayLike, out: Array | None = None) -> Any:
    """1 / (1 + exp(-z))."""
    return _apply(compiled.map_sigmoid, _floats(z, "z"), out)


def log_sigmoid(z: ArrayLike, out: Array | None = None) -> Any:
    """log(sigmoid(z)), accurate in both tails."""
    return _apply(compiled.map_log_sigmoid, _floats(z, "z"), out)


def sigmoid_derivative(z: ArrayLike, out: Array | None = None) -> Any:
    """sigmoid(z) * sigmoid(-z)."""
    return _apply(compiled.map_sigmoid_derivative, _floats(z, "z"), out)


def softmax(z: ArrayLike, out: Array | None = None) -> Any:
    """exp(z) / sum(exp(z)) along the last axis. Scores that tie at infinity share alike."""
    scores = _floats(z, "z")
    width = max(1, scores.shape[-1]) if scores.ndim else 1
    scratch = np.empty(width * max(1, SOFTMAX_SCRATCH // width))
    return _apply(lambda flat, result: compiled.map_softmax(flat, width, result, scratch), scores, out)


def soft_threshold(w: ArrayLike, t: ArrayLike, out: Array | None = None) -> Any:
    """`w` moved towards zero by `t`, stopping at zero. `t` is not negative, and broadcasts with `w`."""
    weights = _floats(w, "w")
    thresholds = real_array(t, "t")
    if (thresholds < 0).any():
        raise ValueError("t must not be negative.")
    thresholds = np.minimum(thresholds, np.finfo(weights.dtype).max, dtype=float).astype(weights.dtype)
    weights, spread = np.broadcast_arrays(weights, thresholds)
    limits = (thresholds if thresholds.size == 1 else spread).ravel()
    return _apply(lambda flat, result: compiled.map_soft_threshold(flat, limits, result), weights, out)


def _floats(values: ArrayLike, name: str) -> Array:
    array = real_array(values, name)
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return np.require(array, np.float32 if single else np.float64, "A")


def _apply(loop: Callable[[Array, Array], None], values: Array, out: Array | None) -> Any:
    if out is not None:
        if not isinstance(out, np.ndarray) or out.dtype != values.dtype:
            raise TypeError(f"out must be an array of dtype {values.dtype}.")
        if out.shape != values.shape or not out.flags.writeable:
            raise ValueError(f"out must be writable and have shape {values.shape}.")
    direct = out is not None and out.flags.carray and not np.may_share_memory(values, out)
    result = np.asarray(out) if direct else np.empty(values.shape, values.dtype)
    loop(values.ravel(), result.ravel())
    if out is None:
        return result[()]
    if not direct:
        out[...] = result
    return out
