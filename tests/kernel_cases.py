"""Inputs for the passes, the passes in plain NumPy, and a way to run code in a fresh interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

FLOATS = [np.float64, np.float32]


def problem(n, d, dtype=np.float64, density=0.6):
    """X, soft labels, coefficients and row weights."""
    rng = np.random.default_rng([n, d])
    X = (rng.standard_normal((n, d)) * (rng.random((n, d)) < density)).astype(dtype)
    return X, rng.uniform(-1, 2, n).clip(0, 1), rng.standard_normal(d) / (d + 1) ** 0.5, rng.uniform(0, 2, n)


def csr(X, index=np.int32):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    return X


def with_duplicates(X):
    """Every entry as two halves, and the columns of each row out of order."""
    doubled = sp.csr_array(np.hstack([X[:, ::-1], X]) / 2)
    columns = np.r_[np.arange(X.shape[1])[::-1], np.arange(X.shape[1])]
    return sp.csr_array((doubled.data, columns[doubled.indices], doubled.indptr), X.shape)


def frozen(array):
    array = array.copy()
    for part in (array.data, array.indices, array.indptr) if sp.issparse(array) else [array]:
        part.flags.writeable = False
    return array


def among_nans(X):
    """A view in which a read beyond a row or a column would meet NaN."""
    return np.pad(X, 9, constant_values=np.nan)[9:-9, 9:-9]


STORAGES = {
    "rows": among_nans,
    "columns": lambda X: among_nans(np.ascontiguousarray(X.T)).T,
    "contiguous": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "reversed columns": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "read-only": frozen,
    "csr32": csr,
    "csr64": lambda X: csr(X, np.int64),
    "csr_matrix": sp.csr_matrix,
    "csr unsigned": lambda X: csr(X, np.uint16),
    "csr duplicates": with_duplicates,
    "csr read-only": lambda X: frozen(csr(X)),
}


def plain_loss(z, y):
    return y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)


def plain_loss_grad(X, y, coef, intercept=0.0, sample_weight=1.0, offset=0.0):
    """The loss, then the gradient with the intercept's last, in one vector."""
    z = X.astype(float) @ coef + intercept + offset
    residuals = sample_weight * (expit(z) - y)
    return np.r_[(sample_weight * plain_loss(z, y)).sum(), residuals @ X.astype(float), residuals.sum()]


def plain_sgd(X, y, coef, intercept=0.0, *, eta, l1=0.0, l2=0.0, order=None, sample_weight=None):
    """The coefficients, the intercept and the loss, in one vector."""
    loss = 0.0
    for i in range(len(y)) if order is None else order:
        x, s = X[i].astype(float), 1.0 if sample_weight is None else sample_weight[i]
        z = x @ coef + intercept
        move = eta * s * (expit(z) - y[i])
        moved = (1 - eta * l2) * coef - move * x
        coef, intercept = np.sign(moved) * np.maximum(abs(moved) - eta * l1, 0), intercept - move
        loss += s * plain_loss(z, y[i])
    return np.r_[coef, intercept, loss]


def check_embedded_passes(consumer):
    """`consumer` offers the four short passes, each wrapped in compiled code of its own."""
    X, y, start, _ = problem(30, 11)
    sparse, start, order = csr(X), np.append(start, 0.3), np.arange(30, dtype=np.int64)[::-2].copy()
    for matrix, loss_grad, sgd_epoch, scratch in [
        ([X], consumer.loss_grad, consumer.sgd_epoch, []),
        ([sparse.data, sparse.indices, sparse.indptr], consumer.sparse_loss_grad, consumer.sparse_sgd_epoch, [33]),
    ]:
        coef, grad, scratch = start.copy(), np.full(12, np.nan), [np.empty(size) for size in scratch]
        assert_allclose([loss_grad(*matrix, y, coef, grad), *grad], plain_loss_grad(X, y, start[:-1], 0.3))
        for wrong in (y[1:], coef, grad), (y, coef, grad[1:]), (y, coef[1:], grad[1:]), (y + 1, coef, grad):
            assert np.isnan(loss_grad(*matrix, *wrong))

        right = {"y": y, "order": order, "coef": coef, "eta": 0.1, "l1": 0.02, "l2": 0.3}
        faults = {"y": y[1:]}, {"y": y + 1}, {"order": order + 1}, {"order": -order}, {"coef": coef[2:]}
        for fault in *faults, {"eta": -1.0}, {"l1": -1.0}, {"l1": np.inf}, {"l2": 10.0}:
            assert np.isnan(sgd_epoch(*matrix, *(right | fault).values(), *scratch))
        assert not scratch or np.isnan(sgd_epoch(*matrix, *right.values(), scratch[0][1:]))
        assert_array_equal(coef, start)
        loss = sgd_epoch(*matrix, *right.values(), *scratch)
        assert_allclose([*coef, loss], plain_sgd(X, y, start[:-1], 0.3, eta=0.1, l1=0.02, l2=0.3, order=order))


def python(*arguments, cwd=None, **variables):
    """Run a fresh interpreter with these environment variables. Returns what it printed."""
    inherited = {name: value for name, value in os.environ.items() if name != "FASTLOGREG_BACKEND"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def only_on(wanted, backend):
    if backend != wanted:
        pytest.skip(f"runs with the {wanted} backend")
