"""Each peer as prepare(problem) -> fit(tol) -> (coef, intercept).

`prepare` converts the data to the layout that the peer likes best. It returns None if the peer cannot minimise the
problem's objective. Tolerances are rescaled so that one ladder of them suits every peer.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

from fastlogreg_kernels.threads import thread_count

TOLERANCES = [float(f"{digit}e-{power}") for power in range(2, 13) for digit in (3, 1)][1:]
MAX_ITER = 20_000
MAX_NEWTON_UNKNOWNS = 5000


def _fitted(model, p):
    scale = p.column_scale
    model.fit(p.X if np.isscalar(scale) else p.X * (1 / scale), p.labels, **p.rows)
    return model.coef_ / scale, model.intercept_


def _by_column(X):
    return X.tocsc() if sp.issparse(X) else np.asfortranarray(X)


def _has_bounds_or_offset(p):
    return "bounds" in p.options or "offset" in p.rows


def _sklearn_api(estimator, tol_factor, p, **options):
    make = partial(estimator, C=p.C, l1_ratio=p.l1_ratio, fit_intercept=p.fit_intercept, **options)
    return lambda tol: _fitted(make(tol=tol * tol_factor), p)


def sklearn(solver, p):
    from sklearn.linear_model import LogisticRegression

    too_wide = solver == "newton-cholesky" and p.unknowns > MAX_NEWTON_UNKNOWNS
    if (p.l1_ratio and solver != "saga") or too_wide or _has_bounds_or_offset(p):
        return None
    return _sklearn_api(LogisticRegression, 1, p, solver=solver, max_iter=MAX_ITER, random_state=0)


def sklearn_liblinear(p):
    """Its intercept is penalised, but hardly once it is scaled up."""
    from sklearn.linear_model import LogisticRegression

    if p.l1_ratio != 1 or p.y.max() > 1:
        return None
    return _sklearn_api(LogisticRegression, 10, p, solver="liblinear", intercept_scaling=100, random_state=0)


def intelex(solver, p):
    from sklearnex.linear_model import LogisticRegression

    if p.l1_ratio or sp.issparse(p.X) or p.rows or "bounds" in p.options:
        return None
    return _sklearn_api(LogisticRegression, 1e5 if solver == "lbfgs" else 1, p, solver=solver, max_iter=MAX_ITER)


def liblinear(dual, p, threaded=False):
    from liblinear.liblinearutil import parameter, problem, train

    X, y = p.X, p.y
    if y.max() > 1 or 0 < p.l1_ratio < 1 or (dual and (p.l1_ratio or p.fit_intercept)):
        return None
    data, d = problem(y.astype(float), sp.csr_matrix(X, dtype=float)), X.shape[1]
    flags = f"-q -c {p.C} -s {7 if dual else 6 if p.l1_ratio else 0}" + " -B 1 -R" * p.fit_intercept
    flags += f" -m {thread_count(None)}" * threaded

    def fit(tol):
        model = train(data, parameter(f"{flags} -e {tol * (1000 if dual else 10)}"))
        w = np.ctypeslib.as_array(model.w, (d + p.fit_intercept,)) * (1 if model.get_labels()[0] else -1)
        return w[:d], w[d:].sum()

    return fit


def snapml(dual, p):
    from snapml import LogisticRegression

    X, y = p.X, p.y
    if y.max() > 1 or 0 < p.l1_ratio < 1 or p.fit_intercept or (dual and p.l1_ratio):
        return None
    X = (X if dual else _by_column(X)).astype(np.float32)
    options = {"dual": dual, "penalty": "l1" if p.l1_ratio else "l2", "n_jobs": thread_count(None), "random_state": 0}
    return lambda tol: (LogisticRegression(MAX_ITER, 1 / p.C, tol=30 * tol, **options).fit(X, y).coef_, 0.0)


def glum_model(p, tol):
    from glum import GeneralizedLinearRegressor

    alpha = 1 / (p.C * np.sum(p.rows.get("sample_weight", len(p.y))))
    options = {"alpha": alpha, "l1_ratio": p.l1_ratio, "fit_intercept": p.fit_intercept}
    options |= {"lower_bounds": np.zeros(p.X.shape[1])} if "bounds" in p.options else {}
    return GeneralizedLinearRegressor(family="binomial", gradient_tol=tol, **options)


def glum(p):
    if p.y.max() > 1 or p.X.shape[1] > MAX_NEWTON_UNKNOWNS or p.names is not None:
        return None
    if not sp.issparse(p.X):
        p = p._replace(X=np.asarray(p.X, float))  # it fails on float32
    return lambda tol: _fitted(glum_model(p, tol), p)


def skglm(p):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    if p.y.max() > 1 or not p.l1_ratio:
        return None
    p, penalty = p._replace(X=_by_column(p.X)), penalties.L1_plus_L2(1 / (p.C * len(p.y)), p.l1_ratio)
    solver = partial(solvers.ProxNewton, max_iter=200, fit_intercept=p.fit_intercept)
    return lambda tol: _fitted(GeneralizedLinearEstimator(datafits.Logistic(), penalty, solver(tol=tol)), p)


def adelie_path(p, penalties, threads=None):
    """A function from adelie's own tolerance to its state after these values of 1 / C."""
    from adelie import glm, grpnet, matrix

    X, threads = _by_column(p.X), threads or thread_count(None)
    columns = (
        matrix.sparse(sp.csc_matrix(X), n_threads=threads) if sp.issparse(X) else matrix.dense(X, n_threads=threads)
    )
    options = {"alpha": p.l1_ratio, "intercept": p.fit_intercept, "lmda_path": np.divide(penalties, len(p.y))}
    options |= {"n_threads": threads, "early_exit": False, "progress_bar": False}
    return lambda tol: grpnet(columns, glm.binomial(p.y.astype(X.dtype)), tol=tol, irls_tol=tol, **options)


def _penalties(steps, p):
    """Values of 1 / C, from near where the first coefficient leaves zero to the problem's."""
    top = max(np.abs(p.X.T @ (p.y - p.y.mean())).max() / p.l1_ratio, 2 / p.C)
    return np.geomspace(top, 1 / p.C, steps + 1)[1:]


def adelie(steps, p, threads=None):
    """A path solver, walked down to the problem's penalty in `steps` steps."""
    if p.y.max() > 1 or not p.l1_ratio:
        return None
    solve = adelie_path(p, _penalties(steps, p), threads)

    def fit(tol):
        state = solve(tol / 100)
        return state.betas[-1].toarray(), state.intercepts[-1]

    return fit


def glmnet(steps, p):
    """R's glmnet, through the glmstar package."""
    from glmnet import LogNet
    from glmnet.paths.fastnet import FastNetControl

    if p.y.max() > 1 or not p.l1_ratio:
        return None
    X, path = _by_column(p.X.astype(float)), _penalties(steps, p) / len(p.y)

    def fit(tol):
        settings = {"standardize": False, "fit_intercept": p.fit_intercept, "control": FastNetControl(thresh=tol / 100)}
        found = LogNet(lambda_values=path, alpha=p.l1_ratio, **settings).fit(X, p.y)
        return found.coefs_[-1], found.intercepts_[-1]

    return fit


def cyanure(p):
    from cyanure.estimators import LogisticRegression

    if p.l1_ratio or p.rows or "bounds" in p.options:
        return None
    make = partial(LogisticRegression, lambda_1=1 / (p.C * len(p.y)), fit_intercept=p.fit_intercept, max_iter=MAX_ITER)

    def fit(tol):
        found = make(tol=tol, n_threads=thread_count(None), duality_gap_interval=5, safe=False).fit(p.X, p.y)
        return found.coef_.T, found.intercept_ if p.fit_intercept else 0.0

    return fit


def widened(prepare, p):
    """With float32 data made float64 for free, since most peers otherwise stop short of the optimum."""
    return prepare(p._replace(X=p.X.astype(np.float64)))


def scipy_lbfgs(p):
    """What users write for themselves, where no estimator takes offsets or bounds."""
    X, y, strength = p.X, p.y, 1 / p.C

    def value_and_gradient(params):
        coef, z = params[:-1], X @ params[:-1] + params[-1] + p.rows.get("offset", 0)
        residuals = expit(z) - y
        value = np.logaddexp(0, z).sum() - z @ y + strength * coef @ coef / 2
        return value, np.append(X.T @ residuals + strength * coef, residuals.sum())

    def fit(tol):
        bounds = [p.options["bounds"]] * X.shape[1] + [(None, None)] if "bounds" in p.options else None
        start, options = np.zeros(X.shape[1] + 1), {"ftol": tol / 1000, "gtol": 0}
        params = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        return params[:-1], params[-1]

    return fit if _has_bounds_or_offset(p) else None


PEERS = {
    **{f"sklearn-{s}": partial(sklearn, s) for s in ("lbfgs", "newton-cg", "newton-cholesky", "saga")},
    "sklearn-liblinear": sklearn_liblinear,
    **{f"intelex-{s}": partial(intelex, s) for s in ("lbfgs", "newton-cg")},
    "liblinear": partial(liblinear, False),
    "liblinear-dual": partial(liblinear, True),
    "liblinear-multicore": partial(liblinear, False, threaded=True),
    "snapml": partial(snapml, False),
    "snapml-dual": partial(snapml, True),
    "glum": glum,
    "skglm": skglm,
    "adelie": partial(adelie, 1),
    "adelie-path": partial(adelie, 5),
    "adelie-serial": partial(adelie, 1, threads=1),
    "glmnet-path": partial(glmnet, 5),
    "cyanure": cyanure,
    "scipy": scipy_lbfgs,
}
PEERS |= {
    f"{name}-f64": partial(widened, PEERS[name]) for name in ("intelex-lbfgs", "sklearn-newton-cg", "adelie-path")
}


def is_installed(peer):
    return find_spec(peer.partition("-")[0].replace("intelex", "sklearnex")) is not None
