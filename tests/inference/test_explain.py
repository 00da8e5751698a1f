"""Contributions and the table of coefficients, for every estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression
from reference import make_dense


def make_table(classes=2):
    X, y = make_dense(300, 2, classes)
    columns = {"age": np.where(X[:, 0] > 2, np.nan, 40 + X[:, 0]), "plan": ["a", "b", "c"] * 100, "debt": X[:, 1]}
    return pd.DataFrame(columns, np.arange(300)[::-1]), y


@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV, SGDLogisticRegression])
@pytest.mark.parametrize("classes", [2, 3])
def test_contributions_add_up_to_the_score(kind, classes):
    table, y = make_table(classes)
    model = kind(missing="indicator").fit(table, y)
    scores, coefs = model.decision_function(table).reshape(300, -1), model.coef_table()
    for baseline, level in (None, model.intercept_), (table[:50], scores[:50].mean(axis=0)):
        found = model.contributions(table[["debt", "age", "plan"]], baseline)
        parts = [found] if classes == 2 else [found[label] for label in model.classes_]
        assert_allclose(np.transpose([part.sum(axis=1) for part in parts]), scores - level, atol=1e-9)
    assert parts[0].index.equals(table.index)
    assert_allclose(parts[-1].debt, (table.debt - table.debt[:50].mean()) * model.coef_[-1, -1])
    assert_allclose(coefs.coef, np.column_stack((model.intercept_, model.coef_)).ravel())
    assert coefs.column.tolist()[:7] == ["", "age", "age", "plan", "plan", "plan", "debt"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_a_table_gives_one_of_its_own_library(convert):
    table, y = make_table()
    model, given = LogisticRegression(missing="indicator").fit(table, y), convert(table.reset_index(drop=True))
    found = model.contributions(given)
    assert type(found) is type(given)
    assert_allclose(found.to_pandas(), model.contributions(table))


def test_arrays_and_sparse_matrices():
    X, y = make_dense(200, 3)
    model = LogisticRegression().fit(X, y)
    assert_allclose(model.contributions(X), X * model.coef_)
    assert_allclose(model.sparsify().contributions(sp.csc_matrix(X)).toarray(), model.contributions(X))
    with pytest.raises(ValueError, match="NaN"):
        model.contributions(X * np.nan)
    for call in LogisticRegression().coef_table, lambda: LogisticRegression().contributions(X):
        with pytest.raises(NotFittedError):
            call()


def test_a_formula_gives_its_columns_and_their_interactions():
    table, y = make_table()
    table = table.fillna(41)
    model = LogisticRegression(C=np.inf, formula="bs(age, df=4) + debt * plan + I(debt**2)").fit(table, y)
    found, coefs = model.contributions(table), model.coef_table()
    assert list(found) == ["age", "debt", "plan", "debt:plan"]
    assert_allclose(found.sum(axis=1) + model.intercept_, model.decision_function(table), atol=1e-9)
    assert_allclose(found.debt, np.polyval([coefs.coef.filter(like="I(").item(), coefs.coef["debt"], 0], table.debt))
    assert coefs.loc["plan[c]", "reference"] == "plan[a]"
    assert_allclose(coefs.odds_ratio, np.exp(coefs.coef))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("formula", ["x * plan", "x * plan * z", "x * z + x * C(plan)"])
def test_reasons_under_interactions_depend_on_no_zero_and_no_reference(formula, classes):
    X, y = make_dense(1500, 2, classes)
    table = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "plan": np.tile(list("abcab"), 300)})
    table = table.assign(x=table.x.mask((table.index % 7 == 0) & (formula == "x * plan")))
    moved = table.assign(x=table.x + 10, z=table.z - 5, plan=table.plan.replace({"a": "d"}))
    found = []
    for rows in table, moved:
        model = LogisticRegression(C=np.inf, formula=formula, missing="indicator", tol=1e-12).fit(rows, y)
        parts, scores = model.contributions(rows[:50], rows), model.decision_function(rows).reshape(1500, -1)
        parts = np.array([parts] if classes == 2 else list(parts.values()))
        assert_allclose(parts.sum(axis=2).T, scores[:50] - scores.mean(axis=0), atol=1e-9)
        found.append(parts - parts[:1] * (classes > 2))
    assert_allclose(*found, atol=1e-4)
