"""The least speed-up over SciPy and scikit-learn that is promised. `pytest bench -m floors` prints the table."""

import runpy
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import fastlogreg
import fastlogreg_kernels as k
import reference
from each_backend import BACKENDS, using

from . import problems
from .regression.kernel_cases import check_loss_grad


class Match(NamedTuple):
    ours: Callable
    peer: Callable
    check: Callable  # of our result


@lru_cache(1)
def dense(share, d, dtype=np.float64):
    """320 MB, in a timed run."""
    X, y = reference.make_dense(int(share * 4e6) // d, d)
    copies = 80 // np.dtype(dtype).itemsize
    return np.tile(X.astype(dtype), (copies, 1)), np.tile(y, copies)


@lru_cache(1)
def text(share, words):
    return problems.text(np.random.default_rng(0), int(share * 5e6) // words, 100_000, words)


def sigmoid(share):
    z = np.random.default_rng(0).normal(0, 5, 100_000)
    return Match(partial(k.sigmoid, z), partial(expit, z), lambda result: assert_allclose(result, expit(z), 1e-14))


def loss_grad(data, share):
    X, y = data(share)
    w, y = np.random.default_rng(0).normal(0, X.shape[1] ** -0.5, X.shape[1]).astype(X.dtype), y.astype(float)
    peer = (lambda: X @ w) if isinstance(X, np.ndarray) else (lambda: (X @ w, X.T @ y))
    return Match(partial(k.loss_grad, X, y, w), peer, partial(check_loss_grad, X, y, w))


def epoch(data, share):
    X, y = data(share)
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


def flights(share):
    import pandas as pd

    frame, y = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "flights.py"))["load"]()
    rows = slice(None, None, round(1 / share))
    X, y = np.ascontiguousarray(pd.get_dummies(frame[rows]), np.float64), np.asarray(y, int)[rows]
    tight = fastlogreg.LogisticRegression(tol=1e-12).fit(X, y)
    optimum = reference.objective(X, y, tight.coef_, tight.intercept_) - reference.gap(tight, X, y)

    def counts(model):
        return reference.objective(X, y, model.coef_, model.intercept_) <= optimum * (1 + problems.GAP)

    def check(model):
        assert counts(model)

    peers = (linear_model.LogisticRegression(solver="newton-cholesky", tol=tol) for tol in problems.TOLERANCES)
    peer = next(peer for peer in peers if counts(peer.fit(X, y)))
    return Match(partial(fastlogreg.LogisticRegression().fit, X, y), partial(peer.fit, X, y), check)


def predict_proba(rows, share):
    X, y = dense(share, 50)
    ours, peer = (module.LogisticRegression().fit(X[:1000], y[:1000]) for module in (fastlogreg, linear_model))
    peer.coef_, peer.intercept_, X = ours.coef_, ours.intercept_, X[:rows]
    check = partial(assert_allclose, desired=peer.predict_proba(X), atol=1e-12)
    return Match(partial(ours.predict_proba, X), partial(peer.predict_proba, X), check)


TEXTS = {"text-like CSR": partial(text, words=60), "short-row CSR": partial(text, words=8)}

# name: (the peer, the least speed-up, a function from the share of the full size to a Match)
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


@lru_cache(1)
def prepared(name, share):
    return FLOORS[name][2](share)


@pytest.mark.floors
@pytest.mark.benchmark(min_rounds=3, max_time=0.25)
@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("entrant", [*BACKENDS, "peer"])
@pytest.mark.parametrize("name", FLOORS)
def test_floor(name, entrant, benchmark, request, monkeypatch):
    match = prepared(name, 0.02 if benchmark.disabled else 1.0)
    if single := name.endswith("1 thread"):
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with threadpool_limits(1) if single else nullcontext(), nullcontext() if entrant == "peer" else using(entrant):
        if entrant != "peer":
            match.check(match.ours())  # which also compiles
        if benchmark.enabled:
            time.sleep(0.15)  # for BLAS's idle threads to stop spinning
        benchmark(match.peer if entrant == "peer" else match.ours)
    if benchmark.enabled:
        row = {"name": name, "peer": FLOORS[name][0], "floor": FLOORS[name][1], "entrant": entrant}
        request.node.user_properties.append(("floors", row | {"seconds": benchmark.stats.stats.min}))
