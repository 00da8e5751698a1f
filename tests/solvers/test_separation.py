"""Without an optimum, the warning names the columns or levels at fault, and no others."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression
from reference import make_dense


def culprits(X, y, **options):
    with pytest.warns(ConvergenceWarning, match="separated") as caught:
        fit = LogisticRegression(**{"C": np.inf} | options).fit(X, y)
    assert not fit.converged_
    assert fit.gap_ == np.inf
    return re.search(r"or all, by (.*), so no finite", str(caught[0].message))[1].replace("'", "").split(", ")


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("others", [["bb"], ["bb", "cc"], list("bcdefghijklm")], ids=len)
@pytest.mark.parametrize("labels", [[1] * 6, [1, 2] * 3], ids=["two classes", "three"])
def test_the_reference_level(solver, others, labels):
    levels = ["aa"] * 6 + list(np.repeat(others, 96))
    y = np.append(labels, np.arange(len(levels) - 6) % (max(labels) + 1))
    table = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, len(y)), "g": levels})
    assert culprits(table, y, solver=solver) == ["g[aa]"]


def test_all_levels_but_the_reference():
    table = pd.DataFrame({"g": ["aa"] * 50 + ["bb"] * 5 + ["cc"] * 5})
    assert culprits(table, [0, 1] * 25 + [1] * 10) == ["g[bb]", "g[cc]"]


@pytest.mark.parametrize(("n_levels", "level"), [(2000, 777), (6000, 0)])
def test_one_level_among_thousands(n_levels, level):
    codes = np.arange(40 * n_levels) // 40
    y = (np.random.default_rng(0).random(len(codes)) < 0.5) | (codes == level)
    assert culprits(pd.DataFrame({"g": pd.Categorical(codes)}), y) == [f"g[{level}]"]


def test_a_full_set_of_dummies():
    codes = np.arange(4000) // 40
    y = (np.random.default_rng(0).random(4000) < 0.5) | (codes == 7)
    assert culprits(sp.csr_array(np.eye(100)[codes]), y) == ["x7"]


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_difference_of_two_columns(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 100))
    y = X[:, 0] + rng.logistic(size=len(X)) > 0
    X[:, 1] = X[:, 0]
    X[rng.choice(np.flatnonzero(y), 205, replace=False), 1] += 1
    assert culprits(X, y, solver=solver) == ["x0", "x1"]


def test_complete_separation_needs_only_some_columns():
    X = np.random.default_rng(0).normal(size=(3000, 6))
    assert culprits(X, X[:, 3] > 0.3) == ["x3"]
    assert culprits(X, X[:, 1] + X[:, 3] > 0.3) == ["x1", "x3"]


def test_a_penalty_or_a_bound_on_the_column_restores_the_optimum():
    X, y = make_dense(2000, 3)
    X[:, 2] = (y == 1) & (np.arange(2000) < 30)
    assert culprits(X, y, C=1, penalty_factor=[1, 1, 0]) == ["x2"]
    assert culprits(X, y, bounds=([-np.inf, -np.inf, 0], None)) == ["x2"]
    assert LogisticRegression(penalty_factor=[0, 0, 1]).fit(X, y).converged_
    assert LogisticRegression(C=np.inf, bounds=(None, [np.inf, np.inf, 3])).fit(X, y).converged_


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(60))
def test_the_verdict_is_that_of_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    n, d, classes = rng.integers(15, 60), rng.integers(2, 6), rng.choice([2, 2, 3])
    X = rng.integers(0, 3, (n, d)) * (rng.random((n, d)) < rng.uniform(0.1, 1, d)) + 5.0 * rng.integers(2, size=d)
    y = (X @ rng.normal(size=(d, classes)) * 0.1 + rng.gumbel(size=(n, classes))).argmax(axis=1)
    y[:classes] = range(classes)
    eye, rows = np.eye(classes), np.column_stack([X, np.ones(n)])
    margins = np.array([np.kron(eye[label] - rival, row) for row, label in zip(rows, y, strict=True) for rival in eye])
    widest = -linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun
    fit = LogisticRegression(C=np.inf).fit(X, y)
    assert fit.converged_ == (widest < 1e-7)
    assert fit.converged_ or fit.gap_ == np.inf


@pytest.mark.parametrize("row", [0, 123])
@pytest.mark.parametrize("size", [1e9, 1e15, 1e100])
def test_an_outlier_is_not_separation(row, size):
    X, y = make_dense(400, 3)
    expected = LogisticRegression(C=np.inf).fit(np.delete(X, row, 0), np.delete(y, row)).coef_
    X[row, 0] = size * np.sign(expected[0, 0]) * (2 * y[row] - 1)
    np.testing.assert_allclose(LogisticRegression(C=np.inf).fit(X, y).coef_, expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_columns_that_a_rare_class_never_has(seed):
    """Most rows are settled by other columns, so the fit's own coefficients on these point anywhere."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(2000, 6)), rng.poisson(np.exp(rng.normal(-2, 2, (2000, 6))))])
    y = 8 * X[:, 0] + rng.logistic(size=2000) > 12
    X[y, 9:] = 0
    assert culprits(X, y) == ["x9", "x10", "x11"]


def test_a_column_that_lies_only_in_settled_rows_of_both_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    y = 60 * X[:, 0] + rng.logistic(size=3000) > 0
    X[:, 1:] = rng.exponential(size=(3000, 3)) * (np.abs(X[:, :1]) > 1.5)
    assert LogisticRegression(C=np.inf).fit(X, y).converged_


@pytest.mark.parametrize("seed", range(25))
def test_small_tables_with_many_classes(seed):
    """A level that lacks a class is separated."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.choice(list("abcdefg"), 80) for name in "uvw"} | {"x": rng.normal(size=80)})
    y = np.arange(80) % (4 + seed % 3)
    assert (pd.crosstab(table.u, y) == 0).any(axis=None) or (pd.crosstab(table.v, y) == 0).any(axis=None)
    assert culprits(table, y)


@pytest.mark.parametrize("n_pure", [3, 8, 10])
def test_several_pure_levels_in_a_full_set_of_dummies(n_pure):
    rng = np.random.default_rng(0)
    y, codes = rng.random(4000) < 0.5, rng.integers(30, size=4000)
    codes[np.flatnonzero(y)[:200]] = 30 + np.arange(200) % n_pure
    assert culprits(np.eye(30 + n_pure)[codes], y) == [f"x{30 + j}" for j in range(n_pure)]


def test_a_rare_flag_on_top_of_a_large_constant():
    X, y = make_dense(3000, 3)
    X[:, 2] = 1.7e9 + (np.cumsum(y) <= 10) * y
    assert culprits(X, y) == ["x2"]


def test_times_that_differ_only_in_their_last_digits_are_not_separated():
    rng = np.random.default_rng(0)
    start, length = 1.7e9 + rng.uniform(0, 3e7, 3000), rng.exponential(size=3000)
    with pytest.warns(ConvergenceWarning, match="ill-conditioned, since x1"):
        LogisticRegression(C=np.inf).fit(
            np.column_stack([start, start + 1e-5 * length]), length + rng.logistic(size=3000) > 1
        )
