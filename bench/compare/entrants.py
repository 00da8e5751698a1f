"""Each entrant as prepare(problem, X, y) -> fit(tol) -> (coef, intercept).

`prepare` is not timed, so each peer gets the layout that it likes best. It returns None if the peer cannot
minimise the problem's objective. Tolerances are rescaled so that one ladder of them suits every peer.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.threads import thread_count

MAX_ITER = 20_000
MAX_NEWTON_UNKNOWNS = 5000


def _fitted(model, X, y):
    model.fit(X, y)
    return model.coef_, model.intercept_


def _by_column(X):
    return X.tocsc() if sp.issparse(X) else np.asfortranarray(X)


def ours(p, X, y):
    """On the data as they come, and at the default tolerance if `tol` is None."""
    from fastlogreg import LogisticRegression

    def fit(tol):
        model = LogisticRegression(**p.parameters, **({"tol": tol, "max_iter": 300} if tol else {})).fit(X, y)
        if not tol and not model.converged_:
            raise RuntimeError("fastlogreg reports that it did not converge")
        return model.coef_, model.intercept_

    return fit


def sklearn(solver, p, X, y):
    from sklearn.linear_model import LogisticRegression

    unknowns = X.shape[1] * (1 if y.max() == 1 else y.max() + 1)
    if (p.l1_ratio and solver != "saga") or (solver == "newton-cholesky" and unknowns > MAX_NEWTON_UNKNOWNS):
        return None
    make = partial(LogisticRegression, solver=solver, max_iter=MAX_ITER, random_state=0, **p.parameters)
    return lambda tol: _fitted(make(tol=tol), X, y)


def intelex(solver, p, X, y):
    from sklearnex.linear_model import LogisticRegression

    if p.l1_ratio or sp.issparse(X):
        return None
    make = partial(LogisticRegression, solver=solver, max_iter=MAX_ITER, **p.parameters)
    return lambda tol: _fitted(make(tol=tol * (1e5 if solver == "lbfgs" else 1)), X, y)


def liblinear(dual, p, X, y):
    from liblinear.liblinearutil import parameter, problem, train

    if y.max() > 1 or 0 < p.l1_ratio < 1 or (dual and (p.l1_ratio or p.fit_intercept)):
        return None
    data, d = problem(y.astype(float), sp.csr_matrix(X, dtype=float)), X.shape[1]
    flags = f"-q -c {p.C} -s {7 if dual else 6 if p.l1_ratio else 0}" + " -B 1 -R" * p.fit_intercept

    def fit(tol):
        model = train(data, parameter(f"{flags} -e {tol * (1000 if dual else 10)}"))
        w = np.ctypeslib.as_array(model.w, (d + p.fit_intercept,)) * (1 if model.get_labels()[0] else -1)
        return w[:d], w[d:].sum()

    return fit


def snapml(dual, p, X, y):
    from snapml import LogisticRegression

    if y.max() > 1 or 0 < p.l1_ratio < 1 or p.fit_intercept or (dual and p.l1_ratio):
        return None
    X = (X if dual else _by_column(X)).astype(np.float32)
    options = {"dual": dual, "penalty": "l1" if p.l1_ratio else "l2", "n_jobs": thread_count(None), "random_state": 0}
    return lambda tol: (LogisticRegression(MAX_ITER, 1 / p.C, tol=30 * tol, **options).fit(X, y).coef_, 0.0)


def glum(p, X, y):
    from glum import GeneralizedLinearRegressor

    if y.max() > 1 or X.shape[1] > MAX_NEWTON_UNKNOWNS:
        return None
    options = {"alpha": 1 / (p.C * len(y)), "l1_ratio": p.l1_ratio, "fit_intercept": p.fit_intercept}
    return lambda tol: _fitted(GeneralizedLinearRegressor(family="binomial", gradient_tol=tol, **options), X, y)


def skglm(p, X, y):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    if y.max() > 1 or not p.l1_ratio:
        return None
    X, penalty = _by_column(X), penalties.L1_plus_L2(1 / (p.C * len(y)), p.l1_ratio)
    solver = partial(solvers.ProxNewton, max_iter=200, fit_intercept=p.fit_intercept)
    return lambda tol: _fitted(GeneralizedLinearEstimator(datafits.Logistic(), penalty, solver(tol=tol)), X, y)


def adelie(steps, p, X, y):
    """A path solver, walked down to the problem's penalty in `steps` steps."""
    from adelie import glm, grpnet, matrix

    if y.max() > 1 or not p.l1_ratio:
        return None
    threads = thread_count(None)
    columns = (matrix.sparse if sp.issparse(X) else matrix.dense)(_by_column(X), n_threads=threads)
    top = max(np.abs(X.T @ (y - y.mean())).max() / p.l1_ratio, 2 / p.C)
    path = np.geomspace(top, 1 / p.C, steps + 1)[1:] / len(y)
    options = {"alpha": p.l1_ratio, "intercept": p.fit_intercept, "n_threads": threads, "lmda_path": path}

    def fit(tol):
        labels, tol = glm.binomial(y.astype(X.dtype)), tol / 100
        state = grpnet(columns, labels, tol=tol, irls_tol=tol, early_exit=False, progress_bar=False, **options)
        return state.betas[-1].toarray(), state.intercepts[-1]

    return fit


PEERS = {
    **{f"sklearn-{s}": partial(sklearn, s) for s in ("lbfgs", "newton-cg", "newton-cholesky", "saga")},
    **{f"intelex-{s}": partial(intelex, s) for s in ("lbfgs", "newton-cg")},
    "liblinear": partial(liblinear, False),
    "liblinear-dual": partial(liblinear, True),
    "snapml": partial(snapml, False),
    "snapml-dual": partial(snapml, True),
    "glum": glum,
    "skglm": skglm,
    "adelie": partial(adelie, 1),
    "adelie-path": partial(adelie, 5),
}


def is_installed(peer):
    return find_spec(peer.partition("-")[0].replace("intelex", "sklearnex")) is not None


def stand_ins(problem):
    """Who runs if none of a problem's leaders is installed."""
    return [f"sklearn-{s}" for s in (["saga"] if problem.l1_ratio else ["lbfgs", "newton-cg", "newton-cholesky"])]
