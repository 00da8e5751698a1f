"""Many targets, beside a loop of single fits and scikit-learn's OneVsRestClassifier.

dense: which of 26 letters a token has, from its embedding. With --data they are distilgpt2's;
otherwise the data are generated in that shape. sparse: 20 topics of text; with --data, newsgroups.npz. peer: the dense
job on a few targets, whose time is scaled to all. Each solver gets the loosest tolerance that brings it within 1e-6.
"""

import time
from functools import partial
from string import ascii_lowercase

import numpy as np
from scipy.special import expit
from sklearn import linear_model
from sklearn.multiclass import OneVsRestClassifier

from fastlogreg import LogisticRegression, MultiLabelLogisticRegression

from .. import datasets, real_data
from ..measure import timed
from ..problems import GAP, Problem

PEER_TARGETS = slice(2, None, 12)
PEER_SOLVERS = "newton-cholesky", "newton-cg", "lbfgs"
PEER_SECONDS = 15  # after which a solver gets no tighter tolerance


def _letters(source):
    if source.folder:
        X, words = (part[:: source.step] for part in real_data.embeddings())
        return X.copy(), np.array([[letter in word for letter in ascii_lowercase] for word in words])
    rng = np.random.default_rng(source.seed)
    X = 0.12 * datasets.dense(rng, source.rows(46_000), 768, rank=200, dtype=np.float32)[0]
    z = X @ rng.standard_normal((768, 26))
    return X, rng.random(z.shape) < expit(2.5 * z / z.std(axis=0) - np.linspace(0, 6, 26))


def _against_loop(name, X, Y, floor, **options):
    ours, model = timed(lambda: MultiLabelLogisticRegression(**options).fit(X, Y), 3)
    loop, _ = timed(lambda: [LogisticRegression(**options).fit(X, y) for y in Y.T], 2)
    print(f"{name}, {X.shape[0]} x {X.shape[1]}, {Y.shape[1]} targets: {ours:.2f} s", end=" ")
    print(f"to a gap of {model.gap_.max():.0e}; a loop {loop:.2f} s, {loop / ours:.2f}x (floor {floor}x)")


def dense(source):
    _against_loop("dense", *_letters(source), 3)


def sparse(source):
    if source.folder:
        X, y = (part[:: source.step] for part in real_data.newsgroups_tf_idf(source.folder / "newsgroups.npz"))
    else:
        X, y = datasets.topics(np.random.default_rng(source.seed), source.rows(40_000), 75_000, 20)
    _against_loop("sparse", X, y[:, None] == np.unique(y), 1.5, C=10.0)


def peer(source):
    X, Y = _letters(source)
    ours, model = timed(lambda: MultiLabelLogisticRegression().fit(X, Y), 2)
    few = Y[:, PEER_TARGETS]
    problems = [Problem(X, y.astype(np.int64), {"C": 1.0, "l1_ratio": 0.0}) for y in few.T]

    def objectives(models):
        return np.array([p.objective_of(own) for p, own in zip(problems, models, strict=True)])

    optima = objectives(model.estimators_[PEER_TARGETS])
    for solver in PEER_SOLVERS:
        start = time.perf_counter()
        for tol in np.geomspace(1e-4, 1e-8, 9):
            rival = OneVsRestClassifier(linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=1000))
            seconds, _ = timed(partial(rival.fit, X, few))
            gap = (objectives(rival.estimators_) / optima - 1).max()
            if gap <= GAP or time.perf_counter() - start > PEER_SECONDS:
                break
        theirs, bound = seconds * Y.shape[1] / few.shape[1], "" if gap <= GAP else "over "
        print(f"{solver}: {theirs:.1f} s at a gap of {gap:.0e}, {bound}{theirs / ours:.1f}x our time (floor 15x)")


PARTS = [dense, sparse, peer]
