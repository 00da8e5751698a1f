"""The calls of `fastlogreg`. To add one, add a line to `TABLE`."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import fastlogreg
import reference
from fastlogreg import LogisticRegression, LogisticRegressionCV, MultiLabelLogisticRegression, SGDLogisticRegression

from .checks import assert_near_optimal, assert_optimal
from .data import estimator_reference, load
from .timing import Case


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


def chunks_of(X, y):
    step = len(y) // 4
    return [(X[start : start + step], y[start : start + step]) for start in range(0, len(y), step)]


def sgd_fit(X, y, chunked=False, **options):
    def call():
        model = SGDLogisticRegression(random_state=0, **options)
        return model.fit_chunks(chunks) if chunked else model.fit(X, y)

    chunks = chunks_of(X, y)
    return call, partial(assert_near_optimal, X, y)


def sgd_partial_fit(X, y):
    def call():
        model = SGDLogisticRegression(random_state=0)
        for chunk in chunks:
            model.partial_fit(*chunk, classes=classes)
        return model

    chunks, classes = chunks_of(X, y), np.unique(y)
    return call, partial(assert_near_optimal, X, y, share=0.5)


def to_sklearn(X, y):
    model = LogisticRegression().fit(X, y)
    return model.to_sklearn, lambda twin: assert_allclose(twin.predict_proba(X), model.predict_proba(X))


def path(X, y):
    def check(path):
        assert path.converged.all()
        for i in (3, -1):
            point = {"coef_": path.coefs[i], "intercept_": path.intercepts[i], "C": path.Cs[i]}
            assert_optimal(X, y, SimpleNamespace(converged_=True, l1_ratio=1.0, **point))

    return partial(fastlogreg.logistic_path, X, y, Cs=np.geomspace(0.01, 0.3, 10)), check


def cross_validate(X, y):
    def check(model):
        assert_optimal(X, y, SimpleNamespace(**vars(model), C=model.C_, l1_ratio=model.l1_ratio_))

    return lambda: LogisticRegressionCV(Cs=[0.01, 0.1, 1.0], cv=3).fit(X, y), check


def fit_targets(X, y, **options):
    Y = np.column_stack([np.where(np.arange(len(y)) % k, y, 1 - y) for k in range(2, 10)])

    def check(model):
        for target, own in zip(Y.T, model.estimators_, strict=True):
            assert_optimal(X, target, own)

    return lambda: MultiLabelLogisticRegression(**options).fit(X, Y), check


def summary(X, y):
    model = LogisticRegression(C=np.inf).fit(X, y)
    A, p = np.column_stack([np.ones(len(y)), X]), model.predict_proba(X).prod(axis=1)
    errors = np.sqrt(np.linalg.inv((A.T * p) @ A).diagonal())
    return partial(model.summary, X, y), lambda result: assert_allclose(result.std_err, errors, rtol=1e-5)


def fit_chunks(X, y):
    return partial(LogisticRegression().fit_chunks, chunks_of(X, y)), partial(assert_optimal, X, y)


def firth(X, y):
    def check(model):
        A, p = np.column_stack([np.ones(len(y)), X]), model.predict_proba(X)[:, 1]
        leverage = p * (1 - p) * ((A @ np.linalg.inv((A.T * (p * (1 - p))) @ A)) * A).sum(axis=1)
        assert_allclose(A.T @ (y - p + leverage * (0.5 - p)), 0, atol=1e-3)

    return lambda: LogisticRegression(C=np.inf, firth=True).fit(X, y), check


def naive_bayes(X, y):
    means = np.array([X[y == label].mean(axis=0) for label in (0, 1)])
    coef = (means[1] - means[0]) / (X - means[y]).var(axis=0)
    return partial(fastlogreg.naive_bayes_weights, X, y), lambda result: assert_allclose(result[0], coef)


# name: (a function from X and y to the call and its check, the data to run it on)
TABLE = {
    "fit-firth": (firth, "small medium"),
    "summary": (summary, "small large"),
    "fit_chunks": (fit_chunks, "small large"),
    "fit": (fit, "small small-csr small-classes large classes many-classes csr csr-narrow csr-hashed csr-classes"),
    "fit-hard": (fit, "csr-counts wide"),
    "fit-pooled": (partial(fit, n_threads=2), "csr-long"),
    "fit-weighted": (partial(fit, weighted=True), "large"),
    "fit-unpenalised": (partial(fit, C=np.inf), "small large"),
    "fit-l1": (partial(fit, C=0.05, l1_ratio=1.0), "small small-classes medium large wide"),
    "fit-elastic-net": (partial(fit, l1_ratio=0.5), "csr"),
    "fit-lbfgs": (partial(fit, solver="lbfgs"), "small-classes medium csr-classes"),
    "fit-gd": (partial(fit, solver="gd"), "small"),
    "fit-targets": (fit_targets, "csr-medium"),
    "fit-targets-lbfgs": (partial(fit_targets, solver="lbfgs"), "medium"),
    "predict_proba": (partial(predict, "predict_proba"), "row large classes csr-medium csr-classes csc"),
    **{m: (partial(predict, m), "row large") for m in ("decision_function", "predict", "predict_log_proba", "score")},
    "fit-table": (fit_table, "small large"),
    "predict_proba-table": (predict_table, "small large"),
    "sgd-fit": (sgd_fit, "small large fortran classes csr"),
    "sgd-fit-elastic-net": (partial(sgd_fit, l1_ratio=0.5), "csr-medium"),
    "sgd-fit_chunks": (partial(sgd_fit, chunked=True), "large"),  # a small one times only the waking of threads
    "sgd-partial_fit": (sgd_partial_fit, "small large csr"),
    "logistic_path": (path, "small wide csr-medium"),
    "cross-validation": (cross_validate, "small large"),
    "to_sklearn": (to_sklearn, "small"),
    "naive_bayes_weights": (naive_bayes, "small large"),
}


def build(prepare, data):
    X, y = load(data)
    return Case(*prepare(X, y), estimator_reference(data), X.size)


ESTIMATOR_CASES = {
    f"{name}-{data}": partial(build, prepare, data) for name, (prepare, sets) in TABLE.items() for data in sets.split()
}
