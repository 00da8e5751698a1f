"""Small fits, as in bootstraps and per-group models, beside their peers.

many: 1000 bootstrap fits of 200 x 10, on one Python thread and on two, against scikit-learn's LIBLINEAR at its default
tolerance. l1: one L1 fit, against peers that each run at the loosest tolerance that brings them within 1e-6 of the
optimum. The race's problem `small` is the L2 counterpart.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn import linear_model

from fastlogreg import LogisticRegression

from .. import peers
from ..datasets import dense
from ..measure import timed
from ..problems import GAP, Problem

L1_PEERS = {  # by the module that each needs
    "sklearn": peers.sklearn_liblinear,
    "liblinear": partial(peers.liblinear, False),
    "adelie": partial(peers.adelie, 1, threads=1),
}


def many(source):
    rng = np.random.default_rng(source.seed)
    X, y = dense(rng, n=200, d=10, rank=2)
    samples = [(X[rows], y[rows]) for rows in rng.integers(200, size=(max(int(1000 * source.scale), 2), 200))]

    def fit_all(model, samples):
        return [model().fit(*sample) for sample in samples]

    ours, _ = timed(partial(fit_all, LogisticRegression, samples), 7)
    theirs, _ = timed(partial(fit_all, partial(linear_model.LogisticRegression, solver="liblinear"), samples), 3)
    with ThreadPoolExecutor(2) as pool:
        halves = samples[::2], samples[1::2]
        both, _ = timed(lambda: list(pool.map(partial(fit_all, LogisticRegression), halves)), 7)
    print(f"{len(samples)} fits: {ours:.3f} s, LIBLINEAR {theirs:.3f} s, {theirs / ours:.1f}x (floor 5x)", end="; ")
    print(f"on two threads {both:.3f} s, {ours / both:.2f}x as fast as on one (floor 1x)")


def l1(source):
    for n, d, C in (200, 10, 1.0), (2000, 30, 0.05):
        p = Problem(*dense(np.random.default_rng(source.seed), n=n, d=d, rank=4), {"C": C, "l1_ratio": 1.0})
        ours, model = timed(lambda p=p: LogisticRegression(**p.options).fit(p.X, p.y), 20, 0.2)
        print(f"L1, {n} x {d}: {1e3 * ours:.3f} ms")
        for name in filter(peers.is_installed, L1_PEERS):
            with get_context("spawn").Pool(1) as pool:  # adelie pins its process to one core as it loads
                theirs, gap = pool.apply(_peer, (name, p, p.objective_of(model)))
            print(f"  {name}: {1e3 * theirs:.3f} ms at a gap of {gap:.0e}, {theirs / ours:.1f}x (floor 3x)")


def _peer(name, p, optimum):
    fit = L1_PEERS[name](p)
    for tol in np.geomspace(1e-1, 1e-8, 15):
        if (gap := p.objective(*fit(tol)) / optimum - 1) <= GAP:
            break
    return timed(partial(fit, tol), 5, 0.2)[0], gap


PARTS = [many, l1]
