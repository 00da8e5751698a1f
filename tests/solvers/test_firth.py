"""Firth's method, against its definition in plain NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression
from reference import make_dense


def penalised_loss(beta, X, y, offset=0.0):
    A = np.column_stack((np.ones(len(y)), X))
    z = A @ beta + offset
    curvature = expit(z) * expit(-z)
    information = (A.T * curvature) @ A
    leverage = curvature * (A @ np.linalg.pinv(information) * A).sum(axis=1)
    value = (np.logaddexp(0, z) - y * z).sum() - np.linalg.slogdet(information)[1] / 2
    return value, A.T @ (expit(z) - y + leverage * (expit(z) - 0.5))


def profile(beta, held, value, X, y):
    """The least penalised loss with some coefficients held at a value."""
    bounds = [(value, value) if j in held else (None, None) for j in range(len(beta))]
    starts = beta * np.random.default_rng(0).uniform(0, 4, (8, len(beta)))  # separation brings local minima
    return min(minimize(penalised_loss, start, (X, y), jac=True, bounds=bounds, tol=1e-14).fun for start in starts)


def estimates(model):
    return np.append(model.intercept_, model.coef_)


def test_a_two_by_two_table_gains_half_a_count_in_each_cell():
    model = LogisticRegression(firth=True).fit([[0], [0], [1]], [0, 1, 1], sample_weight=[9, 4, 6])
    assert_allclose(estimates(model), [np.log(4.5 / 9.5), np.log(6.5 / 0.5 * 9.5 / 4.5)], 1e-7)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("n", "spread", "shift"), [(20, 1e3, 0), (300, 1e3, 0), (500, 1, -5), (30_000, 2, -7)])
def test_the_modified_score_is_zero(n, spread, shift, storage):
    X, y = make_dense(n, 4, spread=spread, shift=shift)
    offset = np.sin(np.arange(n))
    model = LogisticRegression(firth=True).fit(storage(X), y, offset=offset)
    assert model.converged_
    assert np.abs(penalised_loss(estimates(model), X, y, offset)[1]).max() < 1e-5


@pytest.mark.parametrize("spread", [1, 1e3])
def test_profile_intervals_and_tests(spread):
    X, y = make_dense(40, 2, spread=spread)
    summary = LogisticRegression(firth=True).fit(X, y).summary(X, y, alpha=0.1)
    beta = summary.coef
    best = penalised_loss(beta, X, y)[0]
    assert_allclose(summary.penalised_log_likelihood, -best)
    assert_allclose(summary.lr_test.statistic, 2 * (profile(beta, [1, 2], 0, X, y) - best), 1e-6)
    for j, limits in enumerate(summary.conf_int):
        assert limits[0] < beta[j] < limits[1]
        assert_allclose([2 * (profile(beta, [j], limit, X, y) - best) for limit in limits], chi2.isf(0.1, 1), 1e-5)
        assert_allclose(summary.p_value[j], chi2.sf(2 * (profile(beta, [j], 0, X, y) - best), 1), 1e-5)


def test_weights_units_and_collinear_columns_change_nothing():
    X, y = make_dense(60, 2)
    counts = np.arange(60) % 3
    repeated = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    plain = LogisticRegression(firth=True).fit(*repeated).summary(*repeated)
    raw = np.column_stack((X[:, 0] * 1e4 + 1.7e9, X[:, 1], -X[:, 1])), y, counts
    with pytest.warns(UserWarning, match="x2"):
        model = LogisticRegression(firth=True).fit(*raw)
    summary = model.summary(*raw, weight_type="frequency")
    assert_allclose(summary.conf_int[1] * 1e4, plain.conf_int[1], 1e-5)
    assert summary.marks == ["", "", "", "collinear"]
    assert_allclose(summary.conf_int[2], plain.conf_int[2], 1e-5)


def test_a_level_without_events_gets_a_finite_interval():
    table, y = pd.DataFrame({"arm": ["a", "b", "c"] * 20}), np.tile([0, 1, 0, 1, 0, 0], 10)
    model = LogisticRegression(firth=True).fit(table, y)
    summary, wald = model.summary(table, y), model.summary(table, y, profile=False)
    assert summary.terms == ["intercept", "arm[b]", "arm[c]"]
    assert -10 < summary.conf_int[2, 0] < wald.conf_int[2, 0] < summary.conf_int[2, 1] < wald.conf_int[2, 1] < 0


def test_slow_profiles_must_be_asked_for(monkeypatch):
    monkeypatch.setattr("fastlogreg.inference.request.PROFILE_WORK", 399)
    X, y = make_dense(50, 2)
    model = LogisticRegression(firth=True).fit(X, y)
    with pytest.raises(ValueError, match="profile=True"):
        model.summary(X, y)
    assert model.summary(X, y, profile=True).profile


def test_refusals():
    X, y = make_dense(50, 2)
    for other in ({"C": 0.1}, {"l1_ratio": 1}, {"bounds": (0, 1)}, {"penalty_factor": 2}):
        with pytest.raises(ValueError, match="own penalty"):
            LogisticRegression(firth=True, **other).fit(X, y)
    model = LogisticRegression(firth=True)
    for data, message in [
        ((X, np.arange(50) % 3), "two classes"),
        ((np.ones((50, 1001)), y), "up to 1000 terms"),
        ((np.where(X > 1, np.nan, X), y), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    with pytest.raises(ValueError, match="no robust"):
        model.fit(X, y).summary(X, y, cov_type="HC0")
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(max_iter=1).fit(X, X[:, 0] > 0)
