"""The compiled fit of small problems: that it is used, that it is exact, and that it declines what it cannot prove."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression
from fastlogreg.solvers import small
from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import NO_TABLE, NO_VECTOR
from reference import kkt_violation, loss_and_residuals, make_dense, objective


@pytest.fixture
def outcomes(monkeypatch):
    """What each call of the kernel returns: its iterations, or 0 if it declines."""
    results, kernel = [], compiled.newton_fit
    monkeypatch.setattr(compiled, "newton_fit", lambda *args: results.append(kernel(*args)) or results[-1])
    return results


def newton_fit(X, y, params, workspace=None, fit_intercept=1, weight=NO_VECTOR):
    workspace = small.workspace_for(len(y), params) if workspace is None else workspace
    penalty = 1.0, 0.5, NO_VECTOR, NO_VECTOR, NO_VECTOR
    return compiled.newton_fit(
        X, y, weight, NO_TABLE, *penalty, fit_intercept, 0, 0, params, np.empty((50, 3)), workspace
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_options_meets_the_kkt_conditions(seed, outcomes):
    rng = np.random.default_rng(seed)
    n, d, classes = rng.choice([150, 333, 1500]), rng.choice([1, 7, 8, 17]), rng.choice([2, 2, 3, 4])
    X, y = make_dense(n, d, classes, seed)
    X = (X + rng.normal(0, 2, d)) * 10 ** rng.uniform(-1, 1, d)
    C, l1_ratio = rng.choice([0.03, 1, 30, np.inf]), rng.choice([0, 0, 0.5, 1])
    weight = rng.integers(0, 4, n) * rng.uniform(0.1, 10) if rng.random() < 0.5 else None
    offset = rng.normal(1, 1, n if classes == 2 else (n, classes)) if rng.random() < 0.3 else None
    factor = rng.choice([0, 0.5, 3], d) if rng.random() < 0.3 else np.ones(d)
    bounds = (-0.05, 0.3) if rng.random() < 0.3 else (-np.inf, np.inf)
    fit_intercept, standardize = rng.random() < 0.8, rng.random() < 0.3
    options = {"penalty_factor": factor, "bounds": bounds, "fit_intercept": fit_intercept, "standardize": standardize}
    model = LogisticRegression(C=C, l1_ratio=l1_ratio, **options).fit(X, y, weight, offset)

    assert model.converged_
    assert model.gap_ < 1e-15
    assert outcomes == [model.n_iter_[0]]
    assert (bounds[0] <= model.coef_).all()
    assert (model.coef_ <= bounds[1]).all()
    unit = np.sqrt(np.cov(X.T, aweights=weight, ddof=0).reshape(d, d).diagonal()) if standardize else 1
    C, factor = (1, 0) if np.inf == C else (C, factor)
    problem = X / unit, y, model.coef_ * unit, model.intercept_, C, l1_ratio, weight, offset, factor
    residuals = loss_and_residuals(X, y, model.coef_, model.intercept_, weight, offset)[1]
    size = np.abs(residuals).sum()
    scale = C * size * np.abs(X / unit).mean(axis=0)
    assert kkt_violation(*problem, (bounds[0] * unit, bounds[1] * unit), scale) < 1e-8
    assert np.abs(residuals.sum(axis=0)).max() < 1e-8 * size if fit_intercept else not model.intercept_.any()
    assert model.history_["objective"][-1] == pytest.approx(C * objective(*problem), rel=1e-11)


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_raw_real_data_match_scikit_learn(load, outcomes):
    X, y = load(return_X_y=True)
    ours = LogisticRegression().fit(X, y)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert outcomes[0] > 0
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize(
    "hold", [np.asfortranarray, np.float32, np.int16, sp.csr_array, sp.csc_array, pd.DataFrame, lambda X: X[::-1][::-1]]
)
def test_every_container_gives_the_same_bits(hold, outcomes):
    X, y = make_dense(200, 10)
    X = X.round()
    assert_array_equal(LogisticRegression().fit(hold(X), y).coef_, LogisticRegression().fit(X, y).coef_)
    assert len(outcomes) == 2
    assert all(outcomes)


def test_rows_without_weight_may_hold_any_finite_value(outcomes):
    X, y = make_dense(200, 3)
    X[0], weight = 1e200, np.arange(200) > 0
    model = LogisticRegression(standardize=True)
    assert_allclose(model.fit(X, y, weight).coef_, model.fit(X[1:], y[1:]).coef_, rtol=1e-9)
    assert all(outcomes)
    X[0, 1] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 0, column 1"):
        model.fit(X, y, weight)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_constant_columns_get_zero_and_copies_do_no_harm(l1_ratio, outcomes):
    X, y = make_dense(200, 3)
    X = np.column_stack([X, X[:, 0], np.zeros(200), np.full(200, 0.1)])
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert outcomes[0] > 0
    assert not model.coef_[0, 4:].any()
    assert kkt_violation(X, y, model.coef_, model.intercept_, 1, l1_ratio) < 1e-7


def test_l1_with_more_columns_than_rows(outcomes):
    X, y = make_dense(40, 120)
    model = LogisticRegression(C=10, l1_ratio=1).fit(X, y)
    assert outcomes[0] > 0
    assert np.count_nonzero(model.coef_) < 40
    assert kkt_violation(X, y, model.coef_, model.intercept_, 10, 1) < 1e-7


def test_a_column_that_the_rough_hessians_miss(outcomes):
    X, y = make_dense(3000, 4)
    X[:, 0], y[[1, 2, 4]] = np.isin(np.arange(3000), [1, 2, 4]), [0, 1, 1]
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert outcomes[0] > 0
    assert kkt_violation(X, y, model.coef_, model.intercept_, 1, 0, factor=0) < 1e-6


@pytest.mark.parametrize("classes", [2, 3])
def test_warm_starts(classes, outcomes):
    X, y = make_dense(300, 5, classes)
    model = LogisticRegression(warm_start=True).fit(X + 5, y)
    optimum = model.coef_
    assert model.fit(X + 5, y).n_iter_[0] == 1
    model.coef_ = optimum + 0.1
    assert_allclose(model.fit(X + 5, y).coef_, optimum, atol=1e-9)
    assert all(outcomes)
    model.coef_ = optimum * -1e6
    assert_allclose(model.fit(X + 5, y).coef_, optimum, atol=1e-7)


def separated(X, y):
    X[:, 0] = y - 0.5


def partly_separated(X, y):
    X[:, 1] = X[:, 0] + y * (np.arange(len(y)) < 10)


def collinear(X, y):
    X[:, 1] = 2 * X[:, 0] + 1


def far_from_zero(X, y):
    X[:, 0] += 1e9


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (separated, {}, "separated"),
        (partly_separated, {}, "separated"),
        (collinear, {}, "not unique"),
        (far_from_zero, {}, None),
        (lambda X, y: None, {"max_iter": 1}, "max_iter"),
    ],
)
def test_the_general_solver_takes_over_and_gives_the_cause(spoil, options, message, outcomes):
    X, y = make_dense(200, 3)
    spoil(X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        LogisticRegression(C=np.inf, **options).fit(X, y)
    assert outcomes == [0]
    assert [message in str(each.message) for each in caught] == [True] * bool(message)


def test_collinear_columns_are_named_even_on_their_bounds():
    X, y = make_dense(200, 3)
    X[:, 1] = 2 * X[:, 0]
    with pytest.warns(UserWarning, match="not unique, because x1"):
        LogisticRegression(C=np.inf, bounds={"x1": (0, 0)}).fit(X, y)


def test_a_tolerance_beyond_float64_is_not_claimed():
    with pytest.warns(ConvergenceWarning):
        assert not LogisticRegression(tol=1e-20).fit(*make_dense(200, 3)).converged_


def test_fractional_labels_equal_weighted_pairs():
    X, _ = make_dense(100, 4)
    share, (params, expected) = np.random.default_rng(0).random(100), np.empty((2, 1, 5))
    assert newton_fit(X, share, params) > 0
    assert newton_fit(np.vstack([X, X]), np.repeat([1.0, 0.0], 100), expected, weight=np.r_[share, 1 - share]) > 0
    assert_allclose(params, expected, atol=1e-9)
    assert newton_fit(X, share + 1, params) == 0


@pytest.mark.parametrize("fit_intercept", [0, 1])
@pytest.mark.parametrize(("n", "d", "classes"), [(2, 1, 2), (3, 40, 2), (64, 8, 2), (65, 7, 3), (30, 1, 5)])
def test_the_kernel_keeps_to_its_workspace_and_ignores_what_it_held(n, d, classes, fit_intercept):
    X, y = np.random.default_rng(0).normal(size=(n, d)), np.arange(n) % classes * 1.0
    params = np.full((1 if classes == 2 else classes, d + 1), np.nan)
    lines, length = small.workspace_for(n, params).shape
    room = np.full((lines + 200, length), np.nan)
    assert newton_fit(X, y, params, room[:3], fit_intercept) == -1
    assert newton_fit(X, y, params, room[100:-100], fit_intercept) > 0
    assert np.isfinite(params).all()
    assert np.isnan([room[:100], room[-100:]]).all()


def test_concurrent_fits_match_serial_ones():
    def coef(seed):
        return LogisticRegression().fit(*make_dense(200, 10, seed=seed)).coef_

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(coef, range(40))), list(map(coef, range(40))))
