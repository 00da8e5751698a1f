"""Predictions against SciPy's special functions."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.exceptions import NotFittedError

from fastlogreg import LogisticRegression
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
