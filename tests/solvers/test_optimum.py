"""Every solver reaches the optimum of a smooth problem, and says so only when it has."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression as Peer

from fastlogreg import LogisticRegression
from reference import gap, make_dense, make_sparse, objective


def value(model, X, y, **rows):
    return objective(X, y, model.coef_, model.intercept_, model.C, model.l1_ratio or 0, **rows)


@pytest.mark.parametrize("classes", [2, 3, 9])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "sdca", "gd"])
def test_each_solver_with_weights_and_offsets(solver, fit_intercept, classes):
    X, y = make_sparse(900, 25, 6, classes)
    rng = np.random.default_rng(1)
    weight, offset = rng.exponential(size=900), rng.normal(size=(900, classes) if classes > 2 else 900)
    for data in [X] if solver == "sdca" else [X, X.toarray()]:
        model = LogisticRegression(solver=solver, fit_intercept=fit_intercept).fit(data, y, weight, offset)
        assert model.converged_
        assert gap(model, X, y, weight, offset) < 1e-9


@pytest.mark.parametrize("classes", [2, 4])
def test_small_problems_match_scikit_learn_to_full_precision(classes):
    X, y = make_dense(400, 7, classes)
    ours, theirs = LogisticRegression().fit(X, y), Peer(solver="newton-cholesky", tol=1e-14).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_random_raw_problems(seed):
    rng = np.random.default_rng(seed)
    n, d, classes = int(10 ** rng.uniform(2, 4.3)), int(10 ** rng.uniform(0, 1.7)), rng.choice([2, 2, 3, 5])
    X, y = make_dense(n, d, classes, seed, spread=rng.uniform(0, 4), shift=rng.uniform(-2, 2))
    X[:, ::3] = np.exp(X[:, ::3] / 2)
    X[:, 1::4] = X[:, 1::4] > 2
    X = (X + 10 ** rng.uniform(-2, 5, d) * (rng.random(d) < 0.3)) * 10 ** rng.uniform(-6, 6, d)
    y = np.unique(y, return_inverse=True)[1]
    data = [X, np.asfortranarray(X), sp.csr_array(X)][seed % 3]
    model = LogisticRegression(C=10 ** rng.uniform(-6, 6), solver=["auto", "lbfgs"][seed % 5 == 0]).fit(data, y)
    assert model.converged_
    assert gap(model, X, y) < min(1e-6 * value(model, X, y), 0.02)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_unpenalised_fits_end_within_a_millionth_in_any_units(solver):
    X, y = make_dense(40_000, 12)
    units = 10.0 ** np.linspace(-8, 8, 12)
    plain, raw = (LogisticRegression(C=np.inf, solver=solver).fit(data, y) for data in (X, (X + 1000) * units))
    assert gap(plain, X, y) < 1e-6
    np.testing.assert_allclose(raw.coef_ * units, plain.coef_, atol=1e-4)


@pytest.mark.parametrize("C", [0.01, 1, 1000])
@pytest.mark.parametrize("shape", [(3000, 1100), (200, 1300)])
def test_wide_dense_data_with_near_copies(shape, C):
    X, y = make_dense(*shape)
    X[:, 1] = X[:, 0] + 0.02 * X[:, 1]
    model = LogisticRegression(C=C).fit(X, y)
    assert gap(model, X, y) < 1e-6 * value(model, X, y)


@pytest.mark.parametrize(("classes", "C", "n_threads"), [(2, 1, 1), (2, 10, 3), (2, 3000, 2), (4, 3, 2)])
def test_large_sparse_data(classes, C, n_threads):
    X, y = make_sparse(80_000 if n_threads == 3 else 6000, 8000, 30, classes)
    X, y = X[np.argsort(y)], np.sort(y)
    model = LogisticRegression(C=C, n_threads=n_threads).fit(X, y)
    peer = Peer(C=C, solver="newton-cg", tol=1e-9, max_iter=1000).fit(X, y)
    assert value(model, X, y) < (1 + 1e-6) * value(peer, X, y)


def test_unused_columns_of_a_very_wide_matrix_stay_zero():
    X, y = make_sparse(3000, 500, 10)
    columns = np.random.default_rng(0).choice(900_000, 500, replace=False)
    wide = sp.csr_array((X.data, columns[X.indices], X.indptr), (3000, 900_000))
    model, narrow = LogisticRegression().fit(wide, y), LogisticRegression(tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_[:, columns], narrow.coef_, atol=0.01)
    assert not np.delete(model.coef_, columns).any()


@pytest.mark.parametrize(("classes", "dtype"), [(20, np.float64), (60, np.float64), (60, np.float32)])
def test_many_classes(classes, dtype):
    X, y = make_dense(4000, 40, classes)
    y, X = np.unique(y, return_inverse=True)[1], X.astype(dtype)
    model = LogisticRegression(C=0.1).fit(X, y)
    peer = Peer(C=0.1, solver="newton-cg", tol=1e-8).fit(X.astype(float), y)
    assert value(model, X, y) < (1 + 1e-6) * value(peer, X, y)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=0.05)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("size", [1e5, 1e9, 1e15])
@pytest.mark.parametrize("C", [1, np.inf])
def test_an_outlier_does_not_hide_its_column(solver, size, C):
    X, y = make_dense(3000, 4)
    clean = LogisticRegression(C=C).fit(X, y)
    X[1501, 0], y[1501] = size * np.sign(clean.coef_[0, 0]), 1
    model = LogisticRegression(C=C, solver=solver).fit(X, y)
    np.testing.assert_allclose(model.coef_, clean.coef_, atol=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("size", [1e15, 1e18, 1e30])
@pytest.mark.parametrize("row", range(1490, 1495))
def test_a_fit_that_stalls_on_an_outlier_does_not_claim_the_optimum(size, row):
    X, y = make_dense(3000, 4)
    clean = LogisticRegression().fit(X, y).coef_
    X[row, 0], y[row] = size * np.sign(clean[0, 0]), 1
    model = LogisticRegression(solver="lbfgs").fit(X, y)
    assert model.converged_ == np.allclose(model.coef_, clean, atol=0.02)


@pytest.mark.parametrize("sparse", [False, True])
def test_standardize_equals_scaling_by_hand(sparse):
    X, y = make_dense(500, 6)
    X = np.column_stack([np.maximum(X, 0) * 10.0 ** np.arange(6), np.full(500, 0.1), 1e9 + X[:, 0] ** 2])
    weight = np.random.default_rng(0).integers(0, 4, 500)
    deviation = np.repeat(X, weight, axis=0).std(axis=0) + (np.arange(8) == 6)
    model = LogisticRegression(C=0.01, standardize=True).fit(sp.csr_array(X) if sparse else X, y, weight)
    by_hand = Peer(C=0.01, solver="newton-cholesky", tol=1e-12).fit((X - X[0]) / deviation, y, weight)
    np.testing.assert_allclose(model.coef_ * deviation, by_hand.coef_, atol=1e-6)


def test_class_weight_multiplies_the_rows_weights():
    X, y = make_dense(600, 4, 3, shift=-1)
    weight = np.random.default_rng(0).exponential(size=600)
    totals = np.bincount(y, weight)
    for class_weight, factors in [("balanced", totals.sum() / 3 / totals), ({0: 2, 2: 0.5}, np.array([2, 1, 0.5]))]:
        model = LogisticRegression(class_weight=class_weight).fit(X, y, weight)
        assert gap(model, X, y, weight * factors[y]) < 1e-9


def test_a_warm_start_saves_passes():
    X, y = make_dense(3000, 300)
    model = LogisticRegression(warm_start=True).fit(X, y)
    cold = model.n_passes_
    assert model.fit(X, y).n_passes_ < cold / 3
    assert gap(model.fit(X[:, :5] * 1e6, y), X[:, :5] * 1e6, y) < 1e-6
    assert gap(model.fit(X[:, :5] * 1e9, 1 - y), X[:, :5] * 1e9, 1 - y) < 1e-6


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "sdca", "gd"])
def test_stopping_short_is_reported(solver):
    X, y = make_sparse(2000, 50, 8)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LogisticRegression(solver=solver, max_iter=1).fit(X, y)
    assert not model.converged_
    assert model.n_iter_ == [1]


def test_a_looser_tolerance_is_met_sooner():
    X, y = make_sparse(20_000, 3000, 20)
    loose, tight = (LogisticRegression(tol=tol).fit(X, y) for tol in (1e-3, 1e-10))
    assert loose.n_passes_ < tight.n_passes_ / 2
    assert value(loose, X, y) < (1 + 1e-3) * value(tight, X, y)


def test_gradient_descent_never_goes_uphill():
    X, y = make_dense(500, 8)
    history = LogisticRegression(solver="gd", l1_ratio=0.5).fit(X * 10.0 ** np.arange(8), y).history_["objective"]
    assert (np.diff(history) <= 1e-12 * history[0]).all()


def test_a_solver_refuses_what_it_cannot_do():
    X, y = make_sparse(100, 6000, 5)
    with pytest.raises(ValueError, match="5000 unknowns"):
        LogisticRegression(solver="newton").fit(X, y)
    with pytest.raises(ValueError, match="sparse X"):
        LogisticRegression(solver="sdca").fit(X.toarray(), y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("n", [300, 60_000])
def test_a_level_with_one_label_has_no_finite_optimum(n, solver, classes):
    X, y = make_dense(n, 5, classes)
    X[:, 3], y[100:107] = np.isin(np.arange(n), range(100, 107)), 1
    with pytest.warns(ConvergenceWarning, match="separated.* by '?x3'?,"):
        model = LogisticRegression(C=np.inf, solver=solver).fit(X, y)
    assert not model.converged_
    assert np.abs(model.coef_).max() < 1000


@pytest.mark.parametrize(
    "problem", [make_dense(40, 60), make_dense(40, 300), make_dense(40, 5000), make_sparse(3000, 8000, 10)]
)
def test_wide_data_without_a_penalty_are_separated(problem):
    with pytest.warns(ConvergenceWarning, match="separated"):
        assert not LogisticRegression(C=np.inf).fit(*problem).converged_


def test_rare_words_without_a_penalty_are_separated():
    with pytest.warns(ConvergenceWarning, match="separated"):
        assert not LogisticRegression(C=np.inf).fit(*make_sparse(30_000, 6000, 3)).converged_


@pytest.mark.parametrize("unit", [1e-208, 1e200])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_standardize_in_extreme_units(form, unit):
    X, y = make_dense(400, 3)
    plain, raw = (LogisticRegression(standardize=True).fit(form(X * [u, 1, 1]), y) for u in (1, unit))
    np.testing.assert_allclose(raw.coef_ * [unit, 1, 1], plain.coef_, rtol=1e-7)


def test_two_timestamps_whose_difference_matters():
    X, y = make_dense(2000, 500)
    rng = np.random.default_rng(0)
    start = 1.7e9 + 3e7 * rng.random(2000)
    X = np.column_stack([X, start, start + 600 * (y + rng.random(2000) * 2)])
    model = LogisticRegression().fit(X, y)
    assert value(model, X, y) < (1 + 1e-6) * value(LogisticRegression(solver="newton").fit(X, y), X, y)


@pytest.mark.parametrize("C", [1e-6, 1e-4, 0.1])
def test_dual_ascent_settles_its_intercept_under_a_strong_penalty(C):
    X, y = make_sparse(6000, 8000, 10)
    offset = np.random.default_rng(0).normal(1, 3, 6000)
    found, known = (LogisticRegression(C=C, solver=name).fit(X / 30, y, offset=offset) for name in ("sdca", "lbfgs"))
    assert value(found, X / 30, y, offset=offset) < (1 + 1e-6) * value(known, X / 30, y, offset=offset)
