"""Predictions against SciPy's special functions."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.exceptions import NotFittedError

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression
from reference import make_dense


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, np.float32, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(("n", "classes"), [(1, 2), (1, 3), (77, 2), (77, 5), (150_000, 2), (60_000, 3), (5000, 40)])
@pytest.mark.parametrize("shifted", [False, True])
def test_every_output(store, n, classes, shifted):
    rng = np.random.default_rng(0)
    model = LogisticRegression(n_threads=3).fit(rng.standard_normal((200, 6)), np.arange(200) % classes * 10)
    X = rng.standard_normal((n, 6), np.float32).astype(float) * 64
    offset = rng.standard_normal(n if classes == 2 else (n, classes)) if shifted else None
    scores = X @ model.coef_.T + model.intercept_ + (offset.reshape(n, -1) if shifted else 0)
    full, data = np.column_stack([np.zeros(n), scores]) if classes == 2 else scores, store(X)
    assert_allclose(model.decision_function(data, offset), scores[:, 0] if classes == 2 else scores, atol=1e-10)
    assert_allclose(model.predict_proba(data, offset), softmax(full, axis=1), rtol=1e-9)
    assert_allclose(model.predict_log_proba(data, offset), log_softmax(full, axis=1), atol=1e-10)
    assert_array_equal(model.predict(data, offset), 10 * full.argmax(axis=1))


@pytest.mark.parametrize("classes", [2, 3])
def test_logarithms_keep_their_digits_in_the_tails(classes):
    model = LogisticRegression().fit(*make_dense(100, 1, classes))
    model.coef_, model.intercept_ = np.eye(len(model.coef_), 1), np.zeros(len(model.coef_))
    near, far = model.predict_log_proba([[100], [5000]])
    assert_allclose([near.max(), far.min()], [-(classes - 1) * np.exp(-100), -5000])


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize(("n", "classes"), [(5, 2), (5, 3), (200_000, 2), (50_000, 3)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_are_found_even_under_a_zero_coefficient(store, n, classes, value):
    model, X = LogisticRegression().fit(*make_dense(100, 6, classes)), np.ones((n, 6))
    model.coef_[:, 2], X[n - 2, 2] = 0, value
    with pytest.raises(ValueError, match=f"row {n - 2}, column 2"):
        model.predict(store(X))


def test_refusals():
    X, y = make_dense(100, 3)
    with pytest.raises(NotFittedError):
        LogisticRegression().predict(X)
    assert not hasattr(LogisticRegression(), "term_names_")
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="X has 2 features, but LogisticRegression is expecting 3"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="offset must have shape"):
        model.predict(X, offset=np.ones(3))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "fit",
    [
        lambda **data: LogisticRegression().fit(**data),
        lambda **data: LogisticRegression().fit_chunks([data]),
        lambda **data: LogisticRegressionCV(Cs=[1]).fit(**data),
        lambda **data: SGDLogisticRegression().partial_fit(**data, classes=np.unique(data["y"])),
    ],
)
def test_a_model_fitted_with_an_offset_needs_one(fit, lazy, classes):
    X, y = make_dense(100, 3, classes)
    model = fit(X=X, y=y, offset=X[:, 0] if classes == 2 else X)
    rows, labels = (da.from_array(X), da.from_array(y)) if lazy else (X, y)
    for method in model.predict, model.predict_proba, model.predict_log_proba, model.decision_function:
        with pytest.raises(ValueError, match="offset=0"):
            method(rows)
    with pytest.raises(ValueError, match="offset=0"):
        model.score(rows, labels)
    assert_allclose(model.decision_function(rows, offset=0), np.squeeze(X @ model.coef_.T + model.intercept_))
    assert model.score(rows, labels, offset=0) == pytest.approx(np.mean(model.predict(X, offset=0) == y))


def test_a_stream_with_an_offset_needs_one_in_each_batch():
    X, y = make_dense(100, 3)
    model = SGDLogisticRegression().partial_fit(X, y, classes=[0, 1], offset=X[:, 0])
    with pytest.raises(ValueError, match="offset=0"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("labels", [[3, 7], [False, True], [1.0, 2.0], ["no", "yes"]])
@pytest.mark.parametrize("store", [lambda y: y, pd.Series, pd.Categorical, list])
def test_score_takes_the_labels_that_fit_takes(labels, store):
    X, codes = make_dense(100, 3)
    y = store(np.array(labels, object)[codes])
    model = LogisticRegression().fit(X, y)
    assert model.score(X, y) == np.mean((model.decision_function(X) > 0) == codes)
    with pytest.raises(ValueError, match="y has labels such as"):
        model.score(X, codes if labels[0] == "no" else codes.astype(str))
