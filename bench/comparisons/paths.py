"""Paths, cross-validation and multinomial L1, beside their peers.

path: 50 points down to the problem's C. adelie runs at the loosest tolerance that brings every seventh point within
1e-6 of the optimum. cv: scikit-learn gets the same grid and folds, n_jobs=2 and its default tolerance. multinomial: L1
on the real data. SAGA runs for a fixed number of epochs, and the gap that it is left with is shown. sweep: five folds
and ten values of C on dense float32 columns, as in a linear probe, against single fits at C=1.
"""

from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn import linear_model

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path

from ..datasets import classes, dense
from ..measure import timed
from ..peers import adelie_path, is_installed
from ..problems import GAP

L1_PROBLEMS = "tall-l1", "genes-l1", "text-l1", "text-enet"


def add_arguments(parser):
    parser.add_argument("--problems", nargs="+", choices=L1_PROBLEMS, default=L1_PROBLEMS, help="for the part `path`")


def path(source, problems):
    for name in problems:
        p, Cs = _with_grid(source.problem(name))
        options = {"Cs": Cs, "l1_ratio": p.l1_ratio, "fit_intercept": p.fit_intercept}
        ours, found = timed(partial(logistic_path, p.X, p.y, **options), 3)
        if not is_installed("adelie"):
            print(f"{name}: {ours:.3f} s; adelie is not installed")
            continue
        with get_context("spawn").Pool(1) as pool:  # adelie pins its process to one core as it loads
            theirs, gaps = pool.apply(_adelie, (source, name, _values(p, Cs, found.coefs, found.intercepts)))
        print(f"{name}: {ours:.3f} s, adelie {theirs:.3f} s, {theirs / ours:.1f}x (floor 3x)", end="; ")
        print(f"adelie's objective minus ours runs from {gaps.min():.0e} to {gaps.max():.0e}")


def _with_grid(p):
    top = np.abs(p.X.T @ (p.y - (p.y.mean() if p.fit_intercept else 0.5))).max() / p.l1_ratio
    return p, np.geomspace(1 / top, max(p.C, 2 / top), 50)  # scaled down, a problem's own C can be under 1 / top


def _values(p, Cs, coefs, intercepts):
    return np.array([p.with_options(C=Cs[i]).objective(coefs[i], intercepts[i]) for i in range(0, len(Cs), 7)])


def _adelie(source, name, reached):
    p, Cs = _with_grid(source.problem(name))
    solve = adelie_path(p, 1 / Cs, threads=2)
    for tol in 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10:
        seconds, state = timed(partial(solve, tol))
        gaps = _values(p, Cs, state.betas.toarray(), state.intercepts) / reached - 1
        if gaps.max() <= GAP:
            break
    return seconds, gaps


def cv(source, **_):
    X, y = source.draw(dense, n=300_000, d=28, rank=4, support=0.6)
    for l1_ratio, solver in (0, "lbfgs"), (1, "liblinear"):
        options = {"Cs": np.geomspace(1e-4, 1e4, 10), "l1_ratios": [l1_ratio], "cv": 5, "scoring": "neg_log_loss"}
        ours, model = timed(partial(LogisticRegressionCV(**options).fit, X, y), 3)
        peer = linear_model.LogisticRegressionCV(solver=solver, n_jobs=2, use_legacy_attributes=False, **options)
        peer.fit(X[:2000], y[:2000])  # start its workers
        theirs, _ = timed(partial(peer.fit, X, y))
        print(f"l1_ratio={l1_ratio}: {ours:.3f} s, scikit-learn's {solver} {theirs:.2f} s", end=", ")
        print(f"{theirs / ours:.1f}x (floor 10x)", end="; ")
        print(f"best scores {model.scores_.mean(0).max():.7f} and {peer.scores_.mean(0).max():.7f}")


def multinomial(source, **_):
    if not source.folder:
        print("multinomial needs --data DIR")
        return
    for name, epochs in ("covertype", 60), ("newsgroups", 40):
        p = source.problem(name).with_options(C=1.0, l1_ratio=1.0)
        ours, model = timed(partial(LogisticRegression(**p.options).fit, p.X, p.y), 2)
        peer = linear_model.LogisticRegression(solver="saga", max_iter=epochs, tol=0, random_state=0, **p.options)
        theirs, _ = timed(partial(peer.fit, p.X, p.y))
        print(f"{name}: {ours:.2f} s, SAGA {theirs:.1f} s, {theirs / ours:.1f}x (floor 5x)", end="; ")
        print(f"after those {epochs} epochs SAGA is still {p.objective_of(peer) / p.objective_of(model) - 1:.0e} above")


def sweep(source, **_):
    for k in 2, 26:
        X, y = source.draw(classes, n=30_000, d=768, k=k)
        X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
        single, _ = timed(partial(LogisticRegression().fit, X, y), 3)
        ours, _ = timed(partial(LogisticRegressionCV(Cs=np.geomspace(1e-3, 1e2, 10), cv=5).fit, X, y))
        print(f"{k} classes: {ours:.2f} s, a single fit {single:.3f} s, {ours / single:.1f} fits (ceiling 15)")


PARTS = [path, cv, multinomial, sweep]
