"""Inputs on which other libraries hang, stop early or say nothing."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression
from reference import gap, make_dense
from sample_tables import make_table


@pytest.fixture(params=[np.asarray, sp.csr_array], ids=["dense", "sparse"])
def store(request):
    return request.param


@pytest.mark.parametrize("C", [1e-3, 1, 1e4])
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_raw_breast_cancer(store, C, solver):
    X, y = load_breast_cancer(return_X_y=True)
    assert gap(LogisticRegression(C=C, solver=solver).fit(store(X), y), X, y) < 1e-5


RAW = {
    "mean 30, deviation 0.03": lambda X: X * [0.03, 1, 1, 1, 1] + [30, 0, 0, 0, 0],
    "scales from 1e-8 to 1e8": lambda X: X * [1e-8, 1e-4, 1, 1e4, 1e8],
    "float32 with large means": lambda X: (X + np.array([1e3, 1e4, 1e5, -1e5, 0])).astype(np.float32),
    "1e100": lambda X: X * [1e100, 1, 1, 1, 1],
    "all 1e100": lambda X: X * 1e100,
}


@pytest.mark.parametrize("raw", RAW)
@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize(("n", "classes"), [(400, 2), (400, 3), (30_000, 2)])
def test_raw_units(store, raw, C, n, classes):
    X, y = make_dense(n, 5, classes)
    X = RAW[raw](X)
    model = LogisticRegression(C=C).fit(store(X), y)
    assert model.converged_
    assert gap(model, X, y) < 1e-6 * n


def test_tiny_values(store):
    X, y = make_dense(400, 3)
    tiny = store(X * [1e-208, 1, 1])
    without = LogisticRegression().fit(X[:, 1:], y).predict_proba(X[:, 1:])
    assert_allclose(LogisticRegression().fit(tiny, y).predict_proba(tiny), without, atol=1e-7)
    for options in {"C": np.inf}, {"standardize": True}:
        expected = LogisticRegression(**options).fit(X, y).coef_ * [1e208, 1, 1]
        assert_allclose(LogisticRegression(**options).fit(tiny, y).coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("row", [0, 123])
def test_one_huge_value(store, row):
    """If its sign suits the row's label, the row is fitted for free and the rest decide."""
    X, y = make_dense(400, 3)
    expected = LogisticRegression().fit(np.delete(X, row, 0), np.delete(y, row)).coef_
    X[row, 0] = 1e100 * np.sign(expected[0, 0]) * (2 * y[row] - 1)
    assert_allclose(LogisticRegression().fit(store(X), y).coef_, expected, rtol=1e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_all_scores_near_minus_1000(store, fit_intercept):
    X, y = make_dense(400, 3, classes=3)
    offset, plain = np.full((400, 3), -1000.0), LogisticRegression(fit_intercept=fit_intercept).fit(X, y)
    model = LogisticRegression(fit_intercept=fit_intercept).fit(store(X), y, offset=offset)
    assert_allclose(model.predict_proba(store(X), offset), plain.predict_proba(X), atol=1e-7)
    assert_allclose(model.predict_log_proba(store(X), offset), plain.predict_log_proba(X), atol=1e-5)


@pytest.mark.parametrize(("n", "classes"), [(400, 2), (400, 3), (50_000, 2)])
def test_duplicate_columns_without_a_penalty(store, n, classes):
    X, y = make_dense(n, 3, classes)
    doubled = store(X[:, [0, 1, 2, 1]])
    with pytest.warns(UserWarning, match="not unique, because x[13] can be made"):
        model = LogisticRegression(C=np.inf).fit(doubled, y)
    assert np.abs(model.coef_).max() < 10
    assert_allclose(model.predict_proba(doubled), LogisticRegression(C=np.inf).fit(X, y).predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("d", [60, 300, 5000])
def test_more_columns_than_rows_without_a_penalty(store, d):
    X, y = make_dense(40, d)
    with pytest.warns(ConvergenceWarning, match=r"separated.*more terms than rows"):
        model = LogisticRegression(C=np.inf).fit(store(X), y)
    assert not model.converged_
    assert np.abs(model.coef_).max() < 1e3
    assert model.score(store(X), y) == 1


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize(("n", "classes"), [(300, 2), (300, 3), (50_000, 2)])
def test_separation(store, complete, n, classes):
    X, y = make_dense(n, 4, classes)
    X[:, 2] = y * 3 + np.random.default_rng(0).random(n) if complete else (y == 1) & (np.arange(n) < 30)
    with pytest.warns(ConvergenceWarning, match=r"separated.*x2.*finite C"):
        model = LogisticRegression(C=np.inf).fit(store(X), y)
    assert not model.converged_
    assert np.abs(model.coef_).max() < 1e4


def test_separation_names_the_level():
    df, y = make_table()
    with pytest.warns(ConvergenceWarning, match=r"by 'city\[Rome\]', so"):
        LogisticRegression(C=np.inf).fit(df, y | (df.city == "Rome"))
    with pytest.warns(UserWarning, match=r"because '(again|visits)'"):
        LogisticRegression(C=np.inf).fit(pd.concat([df, df.visits.rename("again")], axis=1), y)


@pytest.mark.parametrize(
    "options",
    [{}, {"C": np.inf}, {"l1_ratio": 1}, {"class_weight": "balanced"}, {"standardize": True}, {"solver": "lbfgs"}],
    ids=str,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_weights_equal_repeated_and_dropped_rows(store, options, classes):
    X, y = make_dense(300, 4, classes)
    weight = np.random.default_rng(0).integers(0, 4, 300)
    X[weight == 0] *= 1e6
    weighted = LogisticRegression(**options).fit(store(X), y, sample_weight=weight)
    repeated = LogisticRegression(**options).fit(store(X.repeat(weight, 0)), y.repeat(weight))
    assert_allclose(weighted.predict_proba(X[weight > 0]), repeated.predict_proba(X[weight > 0]), atol=1e-7)


def test_a_class_without_weight_is_dropped():
    X, y = make_dense(300, 4, classes=3)
    weighted = LogisticRegression(class_weight="balanced").fit(X, y, sample_weight=y != 1)
    assert_array_equal(weighted.classes_, [0, 2])
    assert_allclose(weighted.coef_, LogisticRegression(class_weight="balanced").fit(X[y != 1], y[y != 1]).coef_)


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model = LogisticRegression(max_iter=1).fit(*load_breast_cancer(return_X_y=True))
    assert not model.converged_
    assert caught[0].filename == __file__


@pytest.mark.parametrize("seed", range(3))
def test_huge_columns_or_weights_leak_no_numerical_error(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(900, 300)), rng.integers(2, size=900)
    assert LogisticRegression(solver="lbfgs").fit(X * 1e30, y).converged_
    assert LogisticRegression(solver="lbfgs").fit(X, y, np.full(900, 1e45)).converged_
