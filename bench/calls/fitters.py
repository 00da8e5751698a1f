"""The fastest peer at a fit: each is tried at falling tolerances, until it reaches the optimum or is beaten.

A peer is `make(job, tol)`, which returns `fit(X) -> (coef, intercept)`, or None if it cannot do the job.
"""

import os
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

from ..clock import timed
from ..compare.entrants import is_installed
from ..problems import GAP, TOLERANCES

PATIENCE = 20  # seconds, after which a peer is given no tighter tolerance


def _estimator(model, job):
    def fit(X):
        scale = job.scale
        model.fit(X if np.isscalar(scale) else X * (1 / scale), job.labels, **job.rows)
        return model.coef_ / scale, model.intercept_

    return fit


def _is_ridge(job):
    return not job.options.keys() & {"bounds", "l1_ratio"} and "offset" not in job.rows


def sklearn(solver, job, tol):
    from sklearn.linear_model import LogisticRegression

    if _is_ridge(job) and not (solver == "newton-cholesky" and sp.issparse(job.X)):
        return _estimator(LogisticRegression(C=job.options["C"], solver=solver, tol=tol, max_iter=5000), job)


def liblinear(job, tol):
    """Its intercept is penalised, but hardly once it is scaled up."""
    from sklearn.linear_model import LogisticRegression

    if "l1_ratio" in job.options:
        options = {"solver": "liblinear", "tol": 10 * tol, "intercept_scaling": 100, "random_state": 0}
        return _estimator(LogisticRegression(**job.options, **options), job)


def intelex(job, tol):
    from sklearnex.linear_model import LogisticRegression

    if _is_ridge(job) and not sp.issparse(job.X) and not job.rows:
        return _estimator(LogisticRegression(C=job.options["C"], tol=1e5 * tol, max_iter=5000), job)


def glum(job, tol):
    from glum import GeneralizedLinearRegressor

    if not sp.issparse(job.X) and job.y.max() == 1 and job.names is None:
        total = np.sum(job.rows.get("sample_weight", len(job.y)))
        options = {"alpha": 1 / (job.options["C"] * total), "l1_ratio": job.options.get("l1_ratio", 0)}
        options |= {"lower_bounds": np.zeros(job.X.shape[1])} if "bounds" in job.options else {}
        fit = _estimator(GeneralizedLinearRegressor(family="binomial", gradient_tol=tol, **options), job)
        return lambda X: fit(np.asarray(X, float))  # it fails on float32


def adelie(job, tol):
    cores = os.sched_getaffinity(0)
    from adelie import glm, grpnet, matrix

    os.sched_setaffinity(0, cores)  # it pins the process to one core as it loads

    def fit(X):
        columns = matrix.sparse(sp.csc_matrix(X)) if sp.issparse(X) else matrix.dense(np.asfortranarray(X))
        options = {"tol": tol / 100, "irls_tol": tol / 100, "early_exit": False, "progress_bar": False}
        state = grpnet(columns, glm.binomial(1.0 * job.y), lmda_path=[1 / (job.options["C"] * len(job.y))], **options)
        return state.betas[-1].toarray(), state.intercepts[-1]

    return fit if "l1_ratio" in job.options else None


def scipy_lbfgs(job, tol):
    """What users write for themselves, where no estimator takes offsets or bounds."""

    def fit(X):
        def value_and_gradient(params):
            coef, z = params[:-1], X @ params[:-1] + params[-1] + job.rows.get("offset", 0)
            residuals, strength = expit(z) - job.y, 1 / job.options["C"]
            value = np.logaddexp(0, z).sum() - z @ job.y + strength * coef @ coef / 2
            return value, np.append(X.T @ residuals + strength * coef, residuals.sum())

        bounds = [job.options["bounds"]] * X.shape[1] + [(None, None)] if "bounds" in job.options else None
        start, options = np.zeros(X.shape[1] + 1), {"ftol": tol / 1000, "gtol": 0}
        params = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        return params[:-1], params[-1]

    return fit if "bounds" in job.options or "offset" in job.rows else None


PEERS = {
    "intelex": intelex,
    "glum": glum,
    "adelie": adelie,
    **{f"sklearn-{solver}": partial(sklearn, solver) for solver in ("newton-cg", "newton-cholesky", "lbfgs")},
    "sklearn-liblinear": liblinear,
    "scipy": scipy_lbfgs,
}


def fastest(job, optimum):
    """The name of the fastest peer to come within `GAP` of the optimum, and its `fit`. None if there is none."""
    best, winner = PATIENCE, None
    for name in filter(is_installed, PEERS):
        for tol in TOLERANCES if PEERS[name](job, 1.0) else ():
            fit = PEERS[name](job, tol)
            seconds, model = timed(partial(fit, job.X), 1 + (tol == TOLERANCES[0]), 0.02)
            if seconds < best and job.objective(*model) <= optimum * (1 + GAP):
                best, winner = seconds, (name, fit)
            if seconds >= best:
                break
    return winner
