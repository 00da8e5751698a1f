"""Kernels and prediction on each backend, against SciPy and scikit-learn, beside the least speed-up that is promised.

A miss is marked but fails nothing. A wrong result does fail.
"""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import fastlogreg
import fastlogreg_kernels as k
import reference
from each_backend import BACKENDS, using

from .. import datasets, real_data
from ..measure import timed
from ..peers import TOLERANCES
from ..problems import GAP, Problem
from ..regression.kernel_cases import check_loss_grad

CYTHON_FLOOR = 0.7  # of Numba's speed


class Match(NamedTuple):
    ours: Callable
    peer: Callable
    check: Callable  # of our result


@lru_cache(1)
def dense(source, d, dtype=np.float64):
    """320 MB, at full scale."""
    X, y = reference.make_dense(source.rows(4_000_000 // d), d)
    copies = 80 // np.dtype(dtype).itemsize
    return np.tile(X.astype(dtype), (copies, 1)), np.tile(y, copies)


@lru_cache(1)
def text(source, words):
    return source.draw(datasets.text, n=5_000_000 // words, d=100_000, words=words)


def sigmoid(source):
    z = np.random.default_rng(0).normal(0, 5, 100_000)
    return Match(partial(k.sigmoid, z), partial(expit, z), lambda result: assert_allclose(result, expit(z), 1e-14))


def loss_grad(data, source):
    X, y = data(source)
    w, y = np.random.default_rng(0).normal(0, X.shape[1] ** -0.5, X.shape[1]).astype(X.dtype), y.astype(float)
    peer = (lambda: X @ w) if isinstance(X, np.ndarray) else (lambda: (X @ w, X.T @ y))
    return Match(partial(k.loss_grad, X, y, w), peer, partial(check_loss_grad, X, y, w))


def epoch(data, source):
    X, y = data(source)
    eta, alpha, labels = 0.01, 1e-5, y.astype(float)
    options = {"penalty": "elasticnet", "l1_ratio": 0.5, "alpha": alpha, "learning_rate": "constant", "eta0": eta}
    peer = linear_model.SGDClassifier("log_loss", max_iter=1, tol=None, random_state=0, **options)

    def ours():
        coef, order = np.zeros(X.shape[1]), np.random.default_rng(0).permutation(len(y))
        return coef, k.sgd_epoch(X, labels, coef, eta=eta, l1=alpha / 2, l2=alpha / 2, order=order)[0]

    peer.fit(X, y)
    theirs = reference.objective(X, y, peer.coef_, peer.intercept_, np.inf)

    def check(result):
        assert reference.objective(X, y, *result, np.inf) < 1.2 * theirs

    return Match(ours, partial(peer.fit, X, y), check)


def flights(source):
    frame, y = real_data.flights(source.step)
    X = np.ascontiguousarray(pd.get_dummies(frame), np.float64)
    p = Problem(X, y, {})
    tight = fastlogreg.LogisticRegression(tol=1e-12).fit(X, y)
    optimum = p.objective_of(tight) - reference.gap(tight, X, y)

    def counts(model):
        return p.objective_of(model) <= optimum * (1 + GAP)

    def check(model):
        assert counts(model)

    peers = (linear_model.LogisticRegression(solver="newton-cholesky", tol=tol) for tol in TOLERANCES)
    peer = next(peer for peer in peers if counts(peer.fit(X, y)))
    return Match(partial(fastlogreg.LogisticRegression().fit, X, y), partial(peer.fit, X, y), check)


def predict_proba(rows, source):
    X, y = dense(source, 50)
    ours, peer = (module.LogisticRegression().fit(X[:1000], y[:1000]) for module in (fastlogreg, linear_model))
    peer.coef_, peer.intercept_, X = ours.coef_, ours.intercept_, X[:rows]
    check = partial(assert_allclose, desired=peer.predict_proba(X), atol=1e-12)
    return Match(partial(ours.predict_proba, X), partial(peer.predict_proba, X), check)


TEXTS = {"text-like CSR": partial(text, words=60), "short-row CSR": partial(text, words=8)}

# name: (the peer, the least speed-up, a function from the source to a Match)
FLOORS = {
    "sigmoid, 100k values": ("expit", 4, sigmoid),
    **{
        f"loss_grad, {d} x {dtype}{threads}": ("X @ w", 1 / 1.5, partial(loss_grad, partial(dense, d=d, dtype=dtype)))
        for dtype in ("float64", "float32")
        for d in (20, 200, 2000)
        for threads in ("", ", 1 thread")
    },
    **{
        f"loss_grad, {name}{threads}": ("X @ w and X.T @ r", 1.8, partial(loss_grad, data))
        for name, data in TEXTS.items()
        for threads in ("", ", 1 thread")
    },
    **{
        f"elastic-net epoch, {name}": ("SGDClassifier", 3, partial(epoch, data))
        for name, data in (TEXTS | {"dense": partial(dense, d=100)}).items()
    },
    "flights fit, one-hot": ("newton-cholesky", 3, flights),
    "predict_proba, one row": ("scikit-learn", 10, partial(predict_proba, 1)),
    "predict_proba, 800k rows": ("scikit-learn", 2, partial(predict_proba, None)),
}


def best_seconds(call):
    time.sleep(0.15)  # for BLAS's idle threads to stop spinning
    return timed(call, 3, 0.25)[0]


def measure(match, one_thread):
    """The best time of each backend and of the peer."""
    seconds, variables = {}, {"OMP_NUM_THREADS": "1"} if one_thread else {}
    with patch.dict(os.environ, variables), threadpool_limits(1) if one_thread else nullcontext():
        for backend in BACKENDS:
            with using(backend):
                match.check(match.ours())  # which also compiles
                seconds[backend] = best_seconds(match.ours)
        return seconds | {"peer": best_seconds(match.peer)}


def speedup(seconds, ours, theirs, floor=0.0):
    if ours not in seconds or theirs not in seconds:
        return "-"
    ratio = seconds[theirs] / seconds[ours]
    return f"{ratio:.2f}x" + " UNDER" * (ratio < floor)


def add_arguments(parser):
    parser.add_argument("--only", default="", metavar="TEXT", help="the lines whose names contain this")


def main(source, only):
    print(f"| what | peer | peer ms | floor | Numba | Cython | Cython over Numba (floor {CYTHON_FLOOR}x) |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, (peer, floor, prepare) in FLOORS.items():
        if only in name:
            seconds = measure(prepare(source), name.endswith("1 thread"))
            print(
                f"| {name:42} | {peer:17} | {seconds['peer'] * 1e3:8.3f} | {floor:4.2g}x"
                f" | {speedup(seconds, 'numba', 'peer', floor):12} | {speedup(seconds, 'cython', 'peer'):7}"
                f" | {speedup(seconds, 'cython', 'numba', CYTHON_FLOOR):11} |"
            )


PARTS = [main]
