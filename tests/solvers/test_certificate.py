"""`gap_` is a true bound, and `converged_` rests on it."""

import warnings

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax, xlogy
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import (
    LogisticRegression,
    LogisticRegressionCV,
    SGDLogisticRegression,
    logistic_path,
    naive_bayes_weights,
)
from fastlogreg.data.partitions import census, chunks
from fastlogreg_kernels.backends import compiled
from reference import loss_and_residuals, make_dense, make_sparse, objective


def first_column_decides(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return rng, X, 1 * (X[:, 0] + rng.logistic(size=n) > 0)


def optimum(X, y, C, l1_ratio, weight=None, factor=1.0, bounds=(-np.inf, np.inf), fit_intercept=True):
    """By SciPy, with each coefficient split into its positive and negative parts. It is never under the true one."""
    K, d = (1 if y.max() == 1 else y.max() + 1), X.shape[1]

    def value_and_gradient(x):
        up, down = x[:-K].reshape(2, K, d)
        loss, R, _ = loss_and_residuals(X, y, up - down, x[-K:], weight)
        l1, l2 = factor * l1_ratio / C, factor * (1 - l1_ratio) / C
        grad = (X.T @ R).T + l2 * (up - down)
        value = loss + (l1 * (up + down) + l2 * (up - down) ** 2 / 2).sum()
        return value, np.concatenate([(l1 + grad).ravel(), (l1 - grad).ravel(), R.sum(axis=0)])

    limits = [(0, bounds[1])] * (K * d) + [(0, -bounds[0])] * (K * d) + [(None, None) if fit_intercept else (0, 0)] * K
    options = {"ftol": 0, "gtol": 1e-10, "maxiter": 2000}
    return minimize(value_and_gradient, np.zeros(len(limits)), jac=True, bounds=limits, options=options).fun


@pytest.mark.parametrize("seed", range(60))
def test_the_bound_is_never_under_the_true_gap(seed):
    rng = np.random.default_rng(seed)
    n, classes = rng.choice([150, 2500]), rng.choice([2, 2, 3, 4])
    X, y = make_sparse(n, 12, 4, classes, seed) if seed % 2 else make_dense(n, 6, classes, seed)
    model = {"C": rng.choice([0.05, 1, 1e3, np.inf if n > 150 else 10]), "l1_ratio": rng.choice([0, 0.5, 1])}
    factor = rng.integers(0, 3, X.shape[1]) * 1.0 if n > 150 and seed % 3 == 0 else np.ones(X.shape[1])
    bounds = [(-np.inf, np.inf), (-np.inf, np.inf), (0, np.inf), (-0.3, 0.2)][rng.integers(4)]
    weight, fit_intercept = rng.integers(0, 4, n) * 1.0 if seed % 5 == 0 else None, seed % 7 > 0
    best = optimum(X, y, **model, weight=weight, factor=factor, bounds=bounds, fit_intercept=fit_intercept)
    options = {"penalty_factor": factor, "bounds": bounds, "fit_intercept": fit_intercept}
    bounded = 0
    for solver, max_iter, tol in [
        ("auto", 1, 1e-6),
        ("auto", 3, 1e-6),
        ("lbfgs", 6, 1e-6),
        ("gd", 60, 1e-6),
        ("lbfgs", 999, 1e-3),
        ("auto", 999, 1e-6),
    ]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = LogisticRegression(**model, **options, solver=solver, max_iter=max_iter, tol=tol).fit(X, y, weight)
        true_gap = objective(X, y, fit.coef_, fit.intercept_, **model, weight=weight, factor=factor) / best - 1
        assert fit.gap_ >= true_gap - 1e-14
        assert fit.converged_ == (fit.gap_ <= tol) != any(each.category is ConvergenceWarning for each in caught)
        bounded += fit.gap_ < np.inf
    assert fit.converged_
    assert bounded >= 2


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("max_iter", [2, 6, 999])
def test_the_bound_of_dual_ascent(classes, l1_ratio, max_iter):
    X, y = make_sparse(800, 40, 5, classes)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = LogisticRegression(l1_ratio=l1_ratio, solver="sdca", max_iter=max_iter).fit(X, y)
    assert fit.gap_ >= objective(X, y, fit.coef_, fit.intercept_, 1, l1_ratio) / optimum(X, y, 1, l1_ratio) - 1 - 1e-14
    assert fit.converged_ == (fit.gap_ <= 1e-6)
    assert fit.converged_ or max_iter < 999


@pytest.mark.parametrize("classes", [2, 5])
def test_tilted_probabilities_stay_feasible_and_their_divergence_is_bounded(classes):
    rng = np.random.default_rng(0)
    for _ in range(200):
        proba = softmax(rng.normal(size=(1, classes)) * 10 ** rng.uniform(-1, 1.5), axis=1)
        moves, totals = rng.normal(size=(1, 1 if classes == 2 else classes)) * 10 ** rng.uniform(-2, 2), np.zeros(2)
        compiled.tilt(proba, np.array([2.0]), 0.45, moves, totals)
        tilted = proba + (moves * [-1, 1] if classes == 2 else moves) / 2
        assert (tilted >= 0.099 * proba).all()
        assert tilted.sum() == pytest.approx(1, abs=1e-14)
        assert 2 * xlogy(tilted, tilted / proba).sum() <= totals[0] + 1e-14


def test_every_interface_gives_a_bound(monkeypatch):
    monkeypatch.setattr(census, "SAMPLE_VALUES", 20_000)
    monkeypatch.setattr(chunks, "SAMPLE_VALUES", 20_000, raising=False)
    X, y = make_dense(20_000, 5)
    best = optimum(X, y, 0.01, 1)
    parts = list(zip(np.split(X, 4), np.split(y, 4), strict=True))
    fits = [
        LogisticRegression(C=0.01, l1_ratio=1, tol=1e-3, cache_size=None).fit_chunks(parts),
        LogisticRegression(C=0.01, l1_ratio=1, tol=1e-3).fit(da.from_array(X, (5000, 5)), da.from_array(y, 5000)),
        LogisticRegressionCV(Cs=[0.01], l1_ratios=[1], cv=2, tol=1e-3).fit(X, y),
        SGDLogisticRegression(alpha=100 / len(y), l1_ratio=1, tol=1e-4, random_state=0).fit(X, y),
    ]
    for fit in fits:
        assert objective(X, y, fit.coef_, fit.intercept_, 0.01, 1) / best - 1 - 1e-14 <= fit.gap_ <= 1.01e-3
    assert SGDLogisticRegression().partial_fit(X, y, classes=[0, 1]).gap_ == np.inf


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_the_bounds_of_a_screened_path(tol):
    X, y = make_dense(200, 600, support=0.05)
    path = logistic_path(X, y, Cs=np.geomspace(0.01, 0.1, 8), tol=tol)
    for k in (3, 7):
        true_gap = objective(X, y, path.coefs[k], path.intercepts[k], path.Cs[k], 1) / optimum(X, y, path.Cs[k], 1) - 1
        assert true_gap - 1e-14 <= path.gaps[k] <= tol


def test_many_active_columns_under_l1():
    X, y = make_sparse(8000, 20_000, 25, spread=8)
    fit, tight = (LogisticRegression(C=8, l1_ratio=1, tol=tol).fit(X, y) for tol in (1e-6, 1e-10))
    value, best = (objective(X, y, each.coef_, each.intercept_, 8, 1) for each in (fit, tight))
    assert np.count_nonzero(fit.coef_) > 1000
    assert fit.converged_
    assert value / best - 1 < min(fit.gap_, 3e-7)


@pytest.mark.parametrize("options", [{"l1_ratio": 1}, {"standardize": True}], ids=str)
def test_a_rare_flag_under_a_weak_penalty(options):
    rng, X, y = first_column_decides(50_000, 4)
    X[:, 3] = 0
    X[rng.choice(np.flatnonzero(y), 25), 3] = 1
    fit = LogisticRegression(C=1e6, **options).fit(X, y)
    assert fit.converged_
    assert loss_and_residuals(X, y, fit.coef_, fit.intercept_)[0] == pytest.approx(29964.9, abs=0.05)


def test_powers_of_a_year():
    rng = np.random.default_rng(0)
    year = rng.integers(1904, 1978, 20_000) * 1.0
    z = (year - 1940) / 20
    y = 1 * (np.cos(2 * z) - z + rng.logistic(size=len(z)) > 0)
    with pytest.warns(UserWarning, match="exactly or almost"):
        fit = LogisticRegression(C=np.inf).fit(year[:, None] ** np.arange(1, 5), y)
    assert fit.converged_
    assert fit.history_["objective"][-1] == pytest.approx(
        optimum(z[:, None] ** np.arange(1, 5), y, np.inf, 0), rel=1e-7
    )
    with pytest.warns(ConvergenceWarning, match=r"ill-conditioned, since .*x3"):
        fit = LogisticRegression(C=np.inf, tol=1e-13).fit(year[:, None] ** np.arange(1, 6), y)
    assert fit.n_iter_ < 60


@pytest.mark.parametrize(("options", "passes"), [({}, 10), ({"l1_ratio": 1}, 20), ({"bounds": (-9, 9)}, 20)], ids=str)
@pytest.mark.parametrize("seconds", [60, 1])
def test_start_and_end_times(options, passes, seconds):
    rng, X, y = first_column_decides(3000, 1)
    start = rng.uniform(1.6e9, 1.7e9, 3000)
    times = np.column_stack([start, start + seconds * (1 + X[:, 0] / 6)])
    fit = LogisticRegression(C=1e6, **options).fit(times, y)
    best = optimum(np.column_stack([(start - 1.65e9) / 1e7, X]), y, np.inf, 0)
    assert fit.converged_
    assert fit.n_passes_ <= passes
    assert loss_and_residuals(times, y, fit.coef_, fit.intercept_)[0] == pytest.approx(best, rel=1e-6)


def test_start_and_end_times_beside_many_levels():
    rng, X, y = first_column_decides(12_000, 1)
    start = rng.uniform(1.6e9, 1.7e9, len(y))
    levels = sp.csr_array((np.ones(len(y)), (np.arange(len(y)), rng.integers(6000, size=len(y)))))
    times = sp.hstack([sp.csr_array(np.column_stack([start, start + 1 + X[:, 0]])), levels], "csr")
    fit = LogisticRegression(l1_ratio=1).fit(times, y)
    assert fit.converged_
    assert fit.history_["objective"][-1] < optimum(X, y, 0.5, 1)  # the difference costs two coefficients


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("code", [1e9, 99_999_999])
def test_a_few_cells_that_hold_a_huge_code(seed, code):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 5))
    y = (X[:, :4] + rng.gumbel(size=(3000, 4))).argmax(axis=1)
    X[rng.integers(3000, size=3), rng.integers(5, size=3 if seed % 2 else 1)] = code
    fit = LogisticRegression().fit(X, y)
    assert fit.converged_
    assert fit.n_passes_ < 100


@pytest.mark.parametrize("size", [1e9, 1e30, 1e100])
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_an_outlier_against_the_trend_holds_its_column_at_zero(size, solver):
    _, X, y = first_column_decides(3000, 3)
    X[1493, 0], y[1493] = -size, 1
    fit = LogisticRegression(solver=solver).fit(X, y)
    assert fit.converged_
    assert fit.history_["objective"][-1] == pytest.approx(
        optimum(np.delete(X, 1493, 0)[:, 1:], np.delete(y, 1493), 1, 0)
    )


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_column_that_is_constant_up_to_rounding(store):
    rng, X, y = first_column_decides(3000, 2)
    total = rng.dirichlet(np.ones(7), 3000).sum(axis=1)
    assert np.ptp(total) > 0
    rounded, exact = (store(np.column_stack([X, column])) for column in (total, np.ones(3000)))
    fits = [
        lambda X: LogisticRegression(standardize=True).fit(X, y).coef_,
        lambda X: LogisticRegression(standardize=True, solver="lbfgs").fit(X, y).coef_,
        lambda X: LogisticRegression(standardize=True).fit_chunks([(X[:999], y[:999]), (X[999:], y[999:])]).coef_,
        lambda X: LogisticRegressionCV(standardize=True, Cs=3, cv=2).fit(X, y).coef_,
        lambda X: logistic_path(X, y, Cs=3, standardize=True).coefs,
        lambda X: SGDLogisticRegression(standardize=True, random_state=0).fit(X, y).coef_,
        lambda X: SGDLogisticRegression(standardize=True, random_state=0).partial_fit(X, y, classes=[0, 1]).coef_,
        lambda X: naive_bayes_weights(X, y)[0],
    ]
    for fit in fits:
        assert_allclose(fit(rounded), fit(exact), atol=1e-6)


def test_a_tolerance_under_rounding_stops_at_once():
    with pytest.warns(ConvergenceWarning, match="Rounding stopped the fit at a relative gap of at most 1.0e-16"):
        assert LogisticRegression(tol=0).fit(*make_dense(500, 4)).n_iter_ < 15


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("n", [500, 60_000])
def test_exactly_collinear_columns_keep_small_coefficients(seed, n):
    X, y = make_dense(n, 8, 2 + seed % 2, seed)
    shares = np.random.default_rng(seed).dirichlet(np.ones(4), n) * 100
    X = np.column_stack([X + 10.0 ** (seed % 4), shares, np.full(n, 2013.0)])
    X = np.column_stack([X, X[:, 0], X[:, 1] + 0.3 * X[:, 2]])
    with pytest.warns(UserWarning, match="not unique"):
        fit = LogisticRegression(C=np.inf, n_threads=1 + seed // 4).fit(X, y)
    assert fit.converged_
    assert np.abs(fit.coef_).max() < 10


@pytest.mark.parametrize("constant", [20240101, 1.7e9, 1.7e12])
@pytest.mark.parametrize(("C", "l1_ratio", "negative_weight"), [(1, 0, 1e5), (1, 1, 1), (100, 1, 1e5), (1e4, 0, 1)])
def test_a_rare_flag_on_top_of_a_large_constant(constant, C, l1_ratio, negative_weight):
    _, X, y = first_column_decides(3000, 4)
    X[:, 3], weight = (np.cumsum(y) <= 10) * y, np.where(y, 1, negative_weight)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(X + np.array([0, 0, 0, constant]), y, weight)
    intercept = fit.intercept_ + fit.coef_[0, 3] * constant
    value = objective(X, y, fit.coef_, intercept, C, l1_ratio, weight)
    assert value / optimum(X, y, C, l1_ratio, weight) - 1 <= fit.gap_ + 1e-14
    assert fit.converged_ or constant > 1e9


@pytest.mark.filterwarnings("ignore:Without a penalty the optimum is not unique")
def test_start_and_end_times_beside_nested_levels():
    rng, X, y = first_column_decides(3000, 1)
    start, city = rng.uniform(1.6e9, 1.7e9, 3000), np.eye(40)[rng.integers(40, size=3000)]
    state = city[:, ::2] + city[:, 1::2]
    fit = LogisticRegression(C=np.inf).fit(np.column_stack([start, start + X[:, 0], city, state, state]), y)
    assert fit.converged_
    assert fit.n_iter_ < 50
