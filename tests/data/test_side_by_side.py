"""A dense block beside a CSR block acts as the one matrix that they make."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastlogreg import LogisticRegression, LogisticRegressionCV
from fastlogreg.data import Dense, Sparse
from fastlogreg.data.matrices.features import finish_grams, new_grams
from fastlogreg.data.matrices.side_by_side import SideBySide
from fastlogreg.model import Scaling
from reference import make_dense, make_labels, objective


def make_wide_table(n, levels, classes):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(make_dense(n, 20)[0] * np.geomspace(0.01, 100, 20) + 30).add_prefix("n")
    df.insert(3, "few", pd.Categorical(rng.integers(3, size=n)))
    df.insert(9, "many", pd.Categorical(rng.integers(levels, size=n)))
    df["flag"] = rng.random(n) < 0.5
    columns = [pd.get_dummies(df[[name]]).to_numpy(float) for name in df]
    X = sp.csr_array(np.hstack(columns))
    return df, X, make_labels(rng, np.hstack(columns), classes, spread=1)


@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 1, "C": 0.1}, {"standardize": True}, {"fit_intercept": False}, {"solver": "lbfgs"}],
    ids=str,
)
@pytest.mark.parametrize(("n", "levels", "classes"), [(500, 5, 2), (500, 5, 3), (30_000, 30, 2), (4000, 700, 3)])
def test_fit_equals_one_hot(options, n, levels, classes):
    df, X, y = make_wide_table(n, levels, classes)
    rng = np.random.default_rng(0)
    weight, offset = rng.integers(1, 3, n), rng.standard_normal(n if classes == 2 else (n, classes))
    model, plain = (LogisticRegression(n_threads=2, **options).fit(data, y, weight, offset) for data in (df, X))
    assert isinstance(model._dataset(df, y, None, None)[0].features, SideBySide)
    mean = weight @ X / weight.sum()
    factor = weight @ X**2 / weight.sum() - mean**2 if model.standardize else 1
    ours, theirs = (
        objective(X, y, fit.coef_, fit.intercept_, fit.C, fit.l1_ratio, weight, offset, factor)
        for fit in (model, plain)
    )
    assert ours == pytest.approx(theirs, rel=1e-6)
    assert_allclose(model.decision_function(df, 0).reshape(n, -1), X @ model.coef_.T + model.intercept_, atol=1e-8)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation_equals_one_hot(l1_ratio):
    df, X, y = make_wide_table(3000, 150, 2)
    model, plain = (LogisticRegressionCV(Cs=4, l1_ratios=[l1_ratio], cv=3).fit(data, y) for data in (df, X))
    assert pytest.approx(plain.C_) == model.C_
    assert_allclose(model.predict_proba(df), plain.predict_proba(X), atol=2e-3)


def test_missing_numbers():
    df, X, y = make_wide_table(500, 5, 2)
    df.loc[7:40, "n19"] = np.nan
    with pytest.raises(ValueError, match="row 7, column 'n19'"):
        LogisticRegression().fit(df, y)
    X = np.insert(X.toarray(), -1, df.n19.isna(), axis=1)
    X[7:41, -3] = df.n19.mean()
    model = LogisticRegression(missing="indicator").fit(df, y)
    expected = LogisticRegression().fit(X, y).coef_
    expected[:, -2] += df.n19.mean() * expected[:, -3]
    assert_allclose(model.coef_, expected, atol=1e-6)


def test_rows_columns_and_curvature():
    rng = np.random.default_rng(0)
    X, columns = rng.standard_normal((50, 8)) * (rng.random((50, 8)) < 0.7), np.array([1, 2, 6])
    rest = X.copy()
    rest[:, columns] = 0
    rows, order = np.arange(3, 50, 2), np.array([6, 0, 1, 7, 3])
    split = SideBySide(Dense(X[:, columns]), columns, Sparse.of(sp.csr_array(rest))).take(rows).take_columns(order)
    X = X[rows][:, order]
    assert_array_equal(split.csr().to_scipy().toarray(), X)
    assert_array_equal(split.block(slice(2, 9)).csr().to_scipy().toarray(), X[2:9])
    scaling, weight = Scaling(np.array([1, 0, 2, 3, 0, 0.0]), rng.random(6)), rng.random(len(X))
    A = (np.column_stack([X, np.ones(len(X))]) - scaling.centre) * scaling.inv_scale
    grams = new_grams(1, scaling)
    split.add_gram(np.arange(len(X)), weight, scaling, grams[0], np.zeros(6))
    assert_allclose(finish_grams(grams, scaling)[0], A.T * weight @ A)
    assert_allclose(split.squared_row_norms(scaling), (A**2).sum(axis=1))
    moments = split.moments(iter([(split, weight)]), scaling)
    assert_allclose([moments.sums, moments.squares], [weight @ A[:, :-1], weight @ A[:, :-1] ** 2])
