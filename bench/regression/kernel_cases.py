"""The checked calls of `fastlogreg_kernels`. Each builder returns a `Case`."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import special

import fastlogreg_kernels as k
from reference import loss_and_residuals

from . import references
from .data import kernel_reference, load
from .timing import Case


def shrink(w, t):
    return np.sign(w) * np.maximum(np.abs(w) - t, 0)


ELEMENTWISE = {
    "sigmoid": (k.sigmoid, special.expit),
    "log_sigmoid": (k.log_sigmoid, special.log_expit),
    "sigmoid_derivative": (k.sigmoid_derivative, lambda z: special.expit(z) * special.expit(-z)),
    "softmax": (k.softmax, partial(special.softmax, axis=1)),
    "soft_threshold": (partial(k.soft_threshold, t=0.5), partial(shrink, t=0.5)),
}


def elementwise(ours, theirs, rows):
    z = np.random.default_rng(0).normal(0, 5, (rows, 10))
    reference = references.python if rows == 1 else references.compute
    call = partial(ours, z, out=np.empty_like(z))
    return Case(call, lambda result: assert_allclose(result, theirs(z), rtol=1e-13), reference, z.size)


def check_loss_grad(X, y, coef, result):
    loss, residuals, _ = loss_and_residuals(X, y, coef.astype(X.dtype), 0.0)
    expected = np.r_[loss, X.T @ residuals[:, 0].astype(X.dtype), residuals.sum()]
    tolerance = 1e-4 if X.dtype == np.float32 else 1e-10
    assert_allclose(np.hstack(result), expected, rtol=tolerance, atol=tolerance * np.abs(expected[1:]).max())


def loss_grad(data, n_threads=1):
    X, y = load(data)
    coef = np.random.default_rng(0).normal(0, 0.1, X.shape[1])
    reference = kernel_reference(data) if n_threads == 1 else references.two_threads
    call = partial(k.loss_grad, X, y.astype(float), coef, n_threads=n_threads)
    return Case(call, partial(check_loss_grad, X, y, coef), reference, X.size)


def sgd_epoch(data):
    X, y = load(data)
    y, order, eta, l1, l2 = y.astype(float), np.random.default_rng(0).permutation(len(y)), 0.01, 1e-4, 1e-3

    def epoch(rows=order):
        coef = np.zeros(X.shape[1])
        return coef, *k.sgd_epoch(X, y, coef, eta=eta, l1=l1, l2=l2, order=rows)

    def check(result):
        """The whole epoch must learn, and its first steps must be the textbook's."""
        assert result[2] < len(y) * np.log(2)
        rows, w, b = order[:200], np.zeros(X.shape[1]), 0.0
        for x, label in zip(X[rows].toarray() if sp.issparse(X) else X[rows], y[rows], strict=True):
            step = eta * (special.expit(x @ w + b) - label)
            w, b = shrink((1 - eta * l2) * w - step * x, eta * l1), b - step
        assert_allclose(np.hstack(epoch(rows)[:2]), np.append(w, b), atol=1e-10)

    return Case(epoch, check, kernel_reference(data), X.size)


KERNEL_CASES = {
    **{
        f"{name}-{size}": partial(elementwise, *functions, rows)
        for name, functions in ELEMENTWISE.items()
        for size, rows in {"small": 1, "large": 4000}.items()
    },
    **{
        f"loss_grad-{data}": partial(loss_grad, data)
        for data in ("small", "small-csr", "medium", "csr", "streamed", "streamed-float32", "streamed-fortran")
    },
    "loss_grad-two-threads": partial(loss_grad, "streamed", 2),
    **{f"sgd_epoch-{data}": partial(sgd_epoch, data) for data in ("small", "small-csr", "medium", "large", "csr")},
}
