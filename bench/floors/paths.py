"""Paths, cross-validation and multinomial L1, beside their peers.

python -m bench.floors.paths path [PROBLEM ...]    a 50-point path down to the problem's C, beside adelie
python -m bench.floors.paths cv                    the same grid and folds, beside scikit-learn with n_jobs=2
python -m bench.floors.paths multinomial DATA_DIR  L1 on the real data, beside scikit-learn's SAGA

adelie runs at the loosest tolerance that brings every seventh point within 1e-6 of the optimum. scikit-learn runs at
its default tolerance, or for a fixed number of epochs, and the gap that it is left with is shown.
"""

import sys
import warnings
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path

from ..clock import timed
from ..problems import GAP, PROBLEMS, Problem, dense


def path(*names):
    # adelie pins the process to one core as it loads, so it gets a process of its own.
    for name in names or ("tall-l1", "genes-l1", "text-l1", "text-enet"):
        p, X, y, Cs = _path_problem(name)
        ours, found = timed(partial(logistic_path, X, y, Cs=Cs, l1_ratio=p.l1_ratio, fit_intercept=p.fit_intercept), 3)
        with get_context("spawn").Pool(1) as pool:
            theirs, gaps = pool.apply(_adelie, (name, _values(p, X, y, Cs, found.coefs, found.intercepts)))
        print(f"{name}: {ours:.3f} s, adelie {theirs:.3f} s, {theirs / ours:.1f}x (floor 3x)", end="; ")
        print(f"adelie's objective minus ours runs from {gaps.min():.0e} to {gaps.max():.0e}", flush=True)


def _path_problem(name):
    p = PROBLEMS[name]
    X, y = p.make(np.random.default_rng(0))
    top = np.abs(X.T @ (y - (y.mean() if p.fit_intercept else 0.5))).max() / p.l1_ratio
    return p, X, y, np.geomspace(1 / top, p.C, 50)


def _values(p, X, y, Cs, coefs, intercepts):
    return np.array([p._replace(C=Cs[i]).objective(X, y, coefs[i], intercepts[i]) for i in range(0, len(Cs), 7)])


def _adelie(name, reached):
    from adelie import glm, grpnet, matrix

    p, X, y, Cs = _path_problem(name)
    columns = (
        matrix.sparse(X.tocsc(), n_threads=2) if sp.issparse(X) else matrix.dense(np.asfortranarray(X), n_threads=2)
    )
    options = {"alpha": p.l1_ratio, "intercept": p.fit_intercept, "lmda_path": 1 / Cs / len(y), "n_threads": 2}
    for tol in 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10:
        options |= {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False}
        seconds, state = timed(partial(grpnet, columns, glm.binomial(1.0 * y), **options))
        gaps = _values(p, X, y, Cs, state.betas.toarray(), state.intercepts) / reached - 1
        if gaps.max() <= GAP:
            break
    return seconds, gaps


def cv():
    X, y = dense(np.random.default_rng(0), 300_000, 28, rank=4, support=0.6)
    for l1_ratio, solver in (0, "lbfgs"), (1, "liblinear"):
        options = {"Cs": np.geomspace(1e-4, 1e4, 10), "l1_ratios": [l1_ratio], "cv": 5, "scoring": "neg_log_loss"}
        ours, model = timed(lambda options=options: LogisticRegressionCV(**options).fit(X, y), 3)
        peer = linear_model.LogisticRegressionCV(solver=solver, n_jobs=2, use_legacy_attributes=False, **options)
        peer.fit(X[:2000], y[:2000])  # start its workers
        theirs, _ = timed(lambda peer=peer: peer.fit(X, y))
        print(
            f"l1_ratio={l1_ratio}: {ours:.3f} s, scikit-learn's {solver} {theirs:.2f} s, {theirs / ours:.1f}x", end=""
        )
        print(f" (floor 10x); best scores {model.scores_.mean(0).max():.7f} and {peer.scores_.mean(0).max():.7f}")


def multinomial(folder):
    for name, epochs in ("covertype", 60), ("newsgroups", 40):
        X, y = PROBLEMS[name].make(Path(folder, PROBLEMS[name].file))
        p = Problem(None, {}, 1.0, 1.0)
        ours, model = timed(lambda X=X, y=y, p=p: LogisticRegression(**p.parameters).fit(X, y), 2)
        peer = linear_model.LogisticRegression(solver="saga", max_iter=epochs, tol=0, random_state=0, **p.parameters)
        theirs, _ = timed(lambda X=X, y=y, peer=peer: peer.fit(X, y))
        best, left = (p.objective(X, y, m.coef_, m.intercept_) for m in (model, peer))
        print(f"{name}: {ours:.2f} s, SAGA {theirs:.1f} s, {theirs / ours:.1f}x (floor 5x)", end="; ")
        print(f"after those {epochs} epochs SAGA is still {left / best - 1:.0e} above", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"path": path, "cv": cv, "multinomial": multinomial}[sys.argv[1]](*sys.argv[2:])
