"""The fused pass and the SGD epoch, with every argument checked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import checks
from .backends import compiled
from .checks import NO_VECTOR, Array, doubles
from .machine import CALL_WORK, COPY_WORK, THREAD_WORK
from .threads import map_shares, thread_count


def loss_grad(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: float = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    n_threads: int | None = None,
) -> tuple[float, Array, float]:
    """The summed log loss and its gradient, from one pass over `X`.

    `X` is a dense or a CSR matrix, and `y` lies in [0, 1]. Returns (loss, grad_coef, grad_intercept) in
    float64. A score or a weight that is not finite makes the loss NaN or infinite.
    """
    X, parts = _matrix(X)
    n, d = X.shape
    labels = checks.vector(y, "y", n)
    weights = checks.optional_vector(sample_weight, "sample_weight", n)
    offsets = checks.optional_vector(offset, "offset", n)
    params = np.append(doubles(checks.vector(coef, "coef", d)), float(intercept))
    in_place = parts or checks.is_readable(X)

    def share(blocks: Iterator[slice]) -> tuple[float, Array]:
        loss, grad = 0.0, np.zeros(d + 1)
        for rows in blocks:
            rest = doubles(labels[rows]), doubles(weights[rows]), doubles(offsets[rows]), params, grad, NO_VECTOR
            if parts:
                loss += compiled.loss_grad_csr(*parts[:2], parts[2][rows.start : rows.stop + 1], *rest)
            else:
                loss += compiled.loss_grad_dense(checks.readable(X[rows]), *rest)
        return loss, grad

    work = n + (4 * len(parts[0]) if parts else X.size)
    step = 1 + (CALL_WORK if in_place else COPY_WORK) * n // (work + 1)
    losses, grads = zip(*map_shares(share, n, step, min(thread_count(n_threads), 1 + work // THREAD_WORK)), strict=True)
    loss, grad = sum(losses), sum(grads[1:], grads[0])
    if np.isnan(loss):  # the kernels' way to report a fault
        _check_labels(labels)
        if parts:
            checks.check_indices(parts[1], parts[2], d)
    return loss, grad[:d], float(grad[d])


def sgd_epoch(
    X: Any,
    y: ArrayLike,
    coef: Array,
    intercept: float = 0.0,
    *,
    eta: float,
    l1: float = 0.0,
    l2: float = 0.0,
    order: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> tuple[float, float]:
    """One SGD step for each row named in `order` (by default all, first to last).

    A step is `coef = soft_threshold((1 - eta * l2) * coef - eta * s * (p - y) * x, eta * l1)`, and
    `intercept -= eta * s * (p - y)`. Updates `coef` in place, and returns the new intercept and the
    summed loss of the rows, each taken before its step. An error leaves `coef` as it was.
    """
    X, parts = _matrix(X)
    n, d = X.shape
    labels = doubles(checks.vector(y, "y", n))
    _check_labels(labels)
    weights = doubles(checks.optional_vector(sample_weight, "sample_weight", n))
    if not isinstance(coef, np.ndarray) or coef.dtype.kind != "f":
        raise TypeError("coef must be a NumPy array of floats, since it is updated in place.")
    if not coef.flags.writeable:
        raise ValueError("coef must be writable, since it is updated in place.")
    params = np.append(doubles(checks.vector(coef, "coef", d)), float(intercept))
    rates = float(eta), float(l1), float(l2)
    if not all(0 <= rate < np.inf for rate in rates) or eta * l2 >= 1:
        raise ValueError(f"eta, l1 and l2 must be finite and not negative, with eta * l2 < 1; got {rates}.")
    rows = np.arange(n) if order is None else _row_numbers(order, n)

    if parts:
        loss = compiled.sgd_epoch_csr(*parts, labels, weights, rows, params, *rates, np.empty(3 * d))
        if np.isnan(loss):
            checks.check_indices(parts[1], parts[2], d)
    elif checks.is_readable(X) and X.strides[1] == X.itemsize:
        blocks = _split(rows, CALL_WORK // (d + 1))
        loss = sum(compiled.sgd_epoch_dense(X, labels, weights, block, params, *rates) for block in blocks)
    else:
        loss = 0.0
        for block in _split(rows, COPY_WORK // (d + 1)):
            gathered = checks.row_major(X, block), labels[block], weights[block] if len(weights) else weights
            loss += compiled.sgd_epoch_dense(*gathered, np.arange(len(block)), params, *rates)
    coef[:] = params[:d]
    return float(params[d]), float(loss)


def _matrix(X: Any) -> tuple[Any, tuple[Array, ...]]:
    """`X`, and its three arrays if it is sparse."""
    sparse = hasattr(X, "tocsr")
    if sparse and X.format != "csr":
        raise TypeError(f"A sparse X must be in CSR format, not {X.format.upper()}; pass X.tocsr().")
    X = X if sparse else checks.real_array(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not shape {X.shape}.")
    return X, checks.csr_parts(X) if sparse else ()


def _check_labels(y: Array) -> None:
    if len(y) and not 0 <= y.min() <= y.max() <= 1:
        raise ValueError(f"y must lie in [0, 1], but runs from {y.min()} to {y.max()}.")


def _row_numbers(order: ArrayLike, n: int) -> Array:
    rows = np.asarray(order)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError("order must be a one-dimensional array of row numbers.")
    if rows.size and not 0 <= rows.min() <= rows.max() < n:
        raise ValueError(f"order must hold row numbers from 0 to {n - 1}, but runs from {rows.min()} to {rows.max()}.")
    return checks.packed(rows, np.int64)


def _split(rows: Array, size: int) -> Iterator[Array]:
    return (rows[start : start + size + 1] for start in range(0, len(rows), size + 1))
