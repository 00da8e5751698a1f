"""The calls of `fastlogreg`. To add one, add a line to `TABLE`."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import optimize

import fastlogreg
import reference
from fastlogreg import LogisticRegression

from .data import estimator_reference, load
from .timing import Case


def assert_optimal(X, y, model, weight=None):
    assert model.converged_
    solution = X, y, model.coef_, model.intercept_, model.C, model.l1_ratio, weight
    dense_newton_fits = not model.l1_ratio and model.coef_.size <= 200
    gap = reference.gap(model, X, y, weight) if dense_newton_fits else scipy_gain(*solution)
    assert gap < 1e-6 * reference.objective(*solution)


def scipy_gain(X, y, coef, intercept, C, l1_ratio, weight=None):
    """How far SciPy can lower the objective from here. Coefficients are split by sign, to make L1 smooth."""
    used = np.unique(X.indices) if sp.issparse(X) else slice(None)
    X, coef = X[:, used], coef[:, used]
    start = np.concatenate([np.maximum(coef, 0), np.maximum(-coef, 0)], axis=None)

    def value_and_gradient(parts):
        w = np.subtract(*parts.reshape(2, *coef.shape))
        loss, residuals, _ = reference.loss_and_residuals(X, y, w, intercept, weight)
        grad = (X.T @ residuals).T + (1 - l1_ratio) * w / C
        penalty = l1_ratio * parts.sum() + (1 - l1_ratio) * (w**2).sum() / 2
        return loss + penalty / C, np.concatenate([grad, -grad], axis=None) + l1_ratio / C

    bounds, options = optimize.Bounds(0, np.inf), {"maxiter": 10, "maxcor": 3, "ftol": 0}
    end = optimize.minimize(value_and_gradient, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return value_and_gradient(start)[0] - end.fun


def fit(X, y, weighted=False, **options):
    weight = 1.0 + np.arange(len(y)) % 3 if weighted else None
    return lambda: LogisticRegression(**options).fit(X, y, weight), partial(assert_optimal, X, y, weight=weight)


def predict(method, X, y):
    model = LogisticRegression().fit(*(load("small") if len(y) == 1 else (X, y)))
    z = X @ model.coef_.T + model.intercept_
    p = reference.loss_and_residuals(X, y, model.coef_, model.intercept_)[2]
    z, p = (z[:, 0], np.hstack([1 - p, p])) if z.shape[1] == 1 else (z, p)
    expected = {
        "decision_function": z,
        "predict": p.argmax(axis=1),
        "predict_proba": p,
        "predict_log_proba": np.log(p),
        "score": np.mean(p.argmax(axis=1) == y),
    }[method]
    call = partial(getattr(model, method), *((X, y) if method == "score" else (X,)))
    return call, lambda result: assert_allclose(result, expected, atol=1e-8)


def as_table(X):
    """A frame whose last column is a category, and the matrix that it stands for."""
    codes = np.digitize(X[:, -1], np.quantile(X[:, -1], np.linspace(0, 1, 9)[1:-1]))
    frame = pd.DataFrame(X[:, :-1]).add_prefix("x").assign(level=pd.Categorical(codes))
    return frame, np.hstack([X[:, :-1], np.eye(8)[codes]])


def fit_table(X, y):
    frame, encoded = as_table(X)
    return lambda: LogisticRegression().fit(frame, y), partial(assert_optimal, encoded, y)


def predict_table(X, y):
    frame, encoded = as_table(X)
    model = LogisticRegression().fit(frame, y)
    expected = reference.loss_and_residuals(encoded, y, model.coef_, model.intercept_)[2]
    return partial(model.predict_proba, frame), lambda result: assert_allclose(result[:, 1:], expected)


def naive_bayes(X, y):
    means = np.array([X[y == label].mean(axis=0) for label in (0, 1)])
    coef = (means[1] - means[0]) / (X - means[y]).var(axis=0)
    return partial(fastlogreg.naive_bayes_weights, X, y), lambda result: assert_allclose(result[0], coef)


# name: (a function from X and y to the call and its check, the data to run it on)
TABLE = {
    "fit": (fit, "small small-csr small-classes large classes many-classes csr csr-narrow csr-hashed csr-classes"),
    "fit-weighted": (partial(fit, weighted=True), "large"),
    "fit-unpenalised": (partial(fit, C=np.inf), "small large"),
    "fit-l1": (partial(fit, C=0.05, l1_ratio=1.0), "small wide"),
    "fit-elastic-net": (partial(fit, l1_ratio=0.5), "csr"),
    "fit-lbfgs": (partial(fit, solver="lbfgs"), "medium csr-classes"),
    "fit-gd": (partial(fit, solver="gd"), "small"),
    "predict_proba": (partial(predict, "predict_proba"), "row large classes csr-medium csr-classes"),
    **{m: (partial(predict, m), "row large") for m in ("decision_function", "predict", "predict_log_proba", "score")},
    "fit-table": (fit_table, "small large"),
    "predict_proba-table": (predict_table, "small large"),
    "naive_bayes_weights": (naive_bayes, "small large"),
}


def build(prepare, data):
    X, y = load(data)
    return Case(*prepare(X, y), estimator_reference(data), X.size)


ESTIMATOR_CASES = {
    f"{name}-{data}": partial(build, prepare, data) for name, (prepare, sets) in TABLE.items() for data in sets.split()
}
