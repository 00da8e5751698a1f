"""SGD against SGDClassifier(loss="log_loss"), and against Vowpal Wabbit if it is installed."""

import tempfile
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

from fastlogreg import LogisticRegression, SGDLogisticRegression

from ..datasets import clicks, dense, text
from ..measure import timed
from ..problems import Problem
from ..real_data import flights

EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
PATIENCE = 0.5  # seconds, after which a fit is given no more epochs


shared_rng = cache(np.random.default_rng)  # the parts draw from one stream, in turn


def draw(source, make, **sizes):
    return source.draw(make, shared_rng(source.seed), **sizes)


def seconds(call, repeat=3):
    return timed(call, repeat)[0]


def ours(**settings):
    return SGDLogisticRegression(random_state=0, **settings)


def theirs(l1_ratio=0.0, **settings):
    penalty = "elasticnet" if l1_ratio else "l2"
    return SGDClassifier(loss="log_loss", penalty=penalty, l1_ratio=l1_ratio, random_state=0, **settings)


def objective(model, X, y, alpha, l1_ratio=0.0):
    """The mean loss plus `alpha` times the penalty."""
    return alpha * Problem(X, y, {"C": 1 / alpha / len(y), "l1_ratio": l1_ratio}).objective_of(model)


def large(source):
    yield "dense 400k x 28", *draw(source, dense, n=400_000, d=28, rank=4)
    yield "dense 50k x 200", *draw(source, dense, n=50_000, d=200)
    yield "text 50k x 50k", *draw(source, text, n=50_000, d=50_000)


def epochs(source):
    """An epoch is a fifth of what five more of them add to a fit."""
    for name, X, y in large(source):
        for l1_ratio, floor in (0.5, 3), (0.0, 2):
            settings = {"alpha": 1e-5, "l1_ratio": l1_ratio, "tol": None}
            (a1, a6), (b1, b6) = (
                [seconds(partial(make(max_iter=k, **settings).fit, X, y)) for k in (1, 6)] for make in (ours, theirs)
            )
            print(
                f"epoch, {name}, l1_ratio={l1_ratio}: {(a6 - a1) * 200:.1f} ms, {(b6 - b1) / (a6 - a1):.1f}x"
                f" (floor {floor}x); a whole fit of one epoch {b1 / a1:.1f}x, of six {b6 / a6:.1f}x"
            )


def batches(source):
    rng = shared_rng(source.seed)
    for name, (X, y) in ("dense", dense(rng, 2000, 50)), ("text", text(rng, 2000, 50_000)):
        for size in 1, 10, 100:
            parts = [(X[i : i + size], y[i : i + size]) for i in range(0, 20 * size, size)]
            a, b = (
                seconds(lambda m=m, parts=parts: [m.partial_fit(*part) for part in parts], 10) / len(parts)
                for m in (ours().partial_fit(X, y, [0, 1]), theirs().partial_fit(X, y, [0, 1]))
            )
            print(f"partial_fit, {name}, {size} rows: {a * 1e6:.0f} us, {b / a:.1f}x (floor 10x)")


def time_to_reach(goal, make, X, y, alpha, **settings):
    """The time of the shortest fit that gets there, or else of the longest tried; and whether it did."""
    for count in EPOCHS:
        model = make(alpha=alpha, max_iter=count, **settings)
        taken = seconds(lambda model=model: model.fit(X, y), 1)
        if objective(model, X, y, alpha) <= goal:
            return min(taken, seconds(lambda model=model: model.fit(X, y), 1)), True
        if taken > PATIENCE:
            break
    return taken, False


def optimum(source):
    for name, X, y in large(source):
        for alpha in 1 / len(y), 1e-3:
            goal = 1.001 * objective(LogisticRegression(C=1 / alpha / len(y)).fit(X, y), X, y, alpha)
            (a, we_did), (b, they_did) = (
                time_to_reach(goal, ours, X, y, alpha),
                time_to_reach(goal, theirs, X, y, alpha, tol=None),
            )
            verdict = "missed" if not we_did else f"{'' if they_did else 'over '}{b / a:.1f}x"
            print(f"within 0.1%, {name}, alpha={alpha:.1e}: {a * 1e3:.0f} ms, {verdict} (floor 5x)")


def raw(source):
    table, y = flights(source.step)
    X = sp.csr_array(pd.get_dummies(table).to_numpy(np.float32))
    found, best = (objective(model.fit(X, y), X, y, 1 / len(y)) for model in (ours(), LogisticRegression()))
    print(f"raw flights, default settings: {found / best - 1:.4%} above the optimum (limit 1%)")


def zeros(source):
    X, y = draw(source, dense, n=20_000, d=200, support=0.1)
    alpha, exact = 0.01, LogisticRegression(C=100 / len(y), l1_ratio=1)
    models = {"the optimum": exact, "ours": ours(alpha=alpha, l1_ratio=1), "SGDClassifier": theirs(1.0, alpha=alpha)}
    for name, model in models.items():
        value = objective(model.fit(X, y), X, y, alpha, 1.0)
        print(f"L1, 180 of 200 columns irrelevant, {name}: {np.count_nonzero(model.coef_)} kept, objective {value:.5f}")


def wabbit(source):
    if not find_spec("vowpalwabbit"):
        print("Vowpal Wabbit is not installed")
        return
    from vowpalwabbit import Workspace

    X, y = draw(source, clicks, n=220_000, d=2**18, fields=24)
    n, rows = len(y) * 10 // 11, np.split(X.indices, X.indptr[1:-1])
    lines = [f"{2 * label - 1} | {' '.join(map(str, row.tolist()))}" for label, row in zip(y, rows, strict=True)]
    X.data[:] = 1  # as in those lines
    with tempfile.TemporaryDirectory() as folder:
        rows_file, cache_file = Path(folder, "rows"), Path(folder, "cache")
        rows_file.write_text("\n".join(lines[:n]) + "\n")
        options = ["--quiet", "--loss_function", "logistic", "--link", "logistic", "--cache_file", str(cache_file)]
        Workspace(arg_list=[*options, "-d", str(rows_file)]).finish()  # writes the cache
        taken, peer = timed(lambda: Workspace(arg_list=[*options, "-d", str(rows_file)]))  # learns from it
        loss = log_loss(y[n:], [peer.predict(line) for line in lines[n:]])
        peer.finish()
    print(f"clicks, one pass, Vowpal Wabbit from its cache: {taken * 1e3:.0f} ms, held-out log loss {loss:.4f}")
    train = X[:n]
    for alpha in "auto", 10 / n:
        model = ours(alpha=alpha, max_iter=1, tol=None)
        taken = seconds(lambda model=model: model.fit(train, y[:n]))
        loss = log_loss(y[n:], model.predict_proba(X[n:]))
        print(f"clicks, one epoch, alpha={alpha}: {taken * 1e3:.0f} ms, held-out log loss {loss:.4f}")


PARTS = [epochs, batches, optimum, raw, zeros, wabbit]
