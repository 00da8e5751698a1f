"""Which method runs, and that it does the work itself. A poor choice, or another's rescue, ends at the same optimum."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer

from fastlogreg import LogisticRegression, logistic_path
from fastlogreg.data.inputs import as_dataset, as_features
from fastlogreg.solvers import solve, strategy
from fastlogreg.solvers.methods.gd import GradientDescent
from fastlogreg.solvers.methods.lbfgs import LBFGS
from fastlogreg.solvers.methods.newton import Newton
from fastlogreg.solvers.methods.sdca import DualAscent
from fastlogreg.solvers.problem import Problem, Settings
from reference import least_objective, loss_and_residuals, make_dense, make_labels, make_sparse, objective

METHODS = {
    "newton": (Newton, "propose"),
    "lbfgs": (LBFGS, "propose"),
    "gd": (GradientDescent, "propose"),
    "sdca": (DualAscent, "solve"),
}


@pytest.fixture
def ran(monkeypatch):
    """For each method that has run, the most columns that it was given."""
    columns = {}

    def spy(name, original):
        def call(self, *args, **kwargs):
            columns[name] = max(columns.get(name, 0), self.objective.n_columns)
            return original(self, *args, **kwargs)

        return call

    for name, (kind, entry) in METHODS.items():
        monkeypatch.setattr(kind, entry, spy(name, getattr(kind, entry)))
    return columns


def fit(X, y, **options):
    model = LogisticRegression(n_threads=1, random_state=0, **options).fit(X, y)
    assert model.converged_
    return model


def tf_idf(classes):
    X, y = make_sparse(10_000, 10_000, 30, classes)
    return TfidfTransformer().fit_transform(X), y


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("classes", [2, 3])
def test_tall_dense_data_get_newtons_method(ran, classes, l1_ratio):
    fit(*make_dense(30_000, 15, classes), l1_ratio=l1_ratio)
    assert ran.keys() == {"newton"}


def test_wide_dense_data_get_lbfgs(ran):
    fit(*make_dense(2000, 2000), C=0.01)
    assert ran.keys() == {"lbfgs"}


@pytest.mark.parametrize("classes", [2, 3])
def test_tf_idf_gets_dual_ascent(ran, classes):
    fit(*tf_idf(classes))
    assert ran.keys() == {"sdca"}


def test_wide_data_under_l1_get_working_sets(ran):
    model = fit(*make_dense(200, 5000, support=0.01), l1_ratio=1, C=0.1)
    assert np.count_nonzero(model.coef_) <= max(ran.values()) < 1000


@pytest.mark.parametrize(("solver", "most_iterations"), [("newton", 7), ("lbfgs", 9), ("gd", 42), ("sdca", 12)])
def test_a_method_that_is_asked_for_converges_alone_and_at_its_usual_rate(ran, solver, most_iterations):
    """The limits lie between what each needs and what it would need with steps of half the length."""
    X, y = make_sparse(3000, 300, 10)
    assert fit(X, y, solver=solver).n_iter_[0] <= most_iterations
    assert ran.keys() == {solver}


def test_working_sets_find_every_column_before_they_ask_for_a_certificate(monkeypatch):
    monkeypatch.setattr(strategy, "ROUGH_STEPS", -1)  # so that the first set, which is too small, is solved exactly
    monkeypatch.setattr(solve, "certify", certify := mock.Mock(wraps=solve.certify))
    fit(*make_dense(200, 5000, support=0.01), l1_ratio=1, C=0.1)
    assert certify.call_count == 1


def test_fisher_scoring_converges_at_its_usual_rate():
    assert fit(*make_dense(2000, 5), firth=True).n_iter_[0] <= 7


def assert_optimal(model, X, y, weight=None, offset=None):
    """Under L2 the gradient bounds the gap, once the intercepts are at their best."""
    intercept = model.intercept_.copy()
    for _ in range(8):
        _, R, P = loss_and_residuals(X, y, model.coef_, intercept, weight, offset)
        weighted = P.T * (1 if weight is None else weight)
        intercept -= np.linalg.lstsq(np.diag(weighted.sum(axis=1)) - weighted @ P, R.sum(axis=0), 1e-10)[0]
    best = objective(X, y, model.coef_, intercept, model.C, 0, weight, offset)
    best -= model.C * np.square((X.T @ R).T + model.coef_ / model.C).sum() / 2
    assert objective(X, y, model.coef_, model.intercept_, model.C, 0, weight, offset) <= best * (1 + 1e-5)


def assert_unbeaten(model, X, y, bounds=(-np.inf, np.inf), factor=1.0):
    found = X, y, model.coef_, model.intercept_, model.C, model.l1_ratio
    assert objective(*found, factor=factor) <= least_objective(*found, factor=factor, bounds=bounds, steps=30) * (
        1 + 1e-6
    )


def word_counts(classes):
    """Long documents repeat their frequent words, and some come twice with different labels."""
    rng = np.random.default_rng(0)
    X, y = make_sparse(3000, 8000, 40, classes, spread=8.0)
    X.data = np.ceil(rng.lognormal(0, 1, 3000).repeat(np.diff(X.indptr)) * 30 * X.data / (X.indices + 1) ** 0.5)
    return sp.vstack([X, X[:20]], "csr"), np.append(y, (y[:20] + 1) % classes)


@pytest.mark.parametrize(("classes", "C"), [(2, 1), (2, 1000), (3, 10)])
def test_dual_ascent_solves_raw_counts_with_conflicting_copies(ran, classes, C):
    X, y = word_counts(classes)
    model = fit(X, y, C=C)
    assert "lbfgs" not in ran
    assert model.n_passes_ < 200
    assert_unbeaten(model, X, y)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_dual_ascent_takes_bounds_and_penalty_factors(ran, l1_ratio):
    (X, y), factor = tf_idf(2), 0.2 + np.arange(10_000) % 5
    model = fit(X, y, l1_ratio=l1_ratio, penalty_factor=factor, bounds=(-0.2, 1))
    assert ran.keys() == {"sdca"}
    assert (model.coef_.min(), model.coef_.max()) == (-0.2, 1)
    assert_unbeaten(model, X, y, factor=factor, bounds=(-0.2, 1))


def test_a_sparse_path_turns_to_dual_ascent_as_the_penalty_weakens(ran):
    assert logistic_path(*word_counts(2), Cs=np.geomspace(1e-3, 100, 6), l1_ratio=0).converged.all()
    assert "sdca" in ran


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("raw", [False, True])
def test_more_columns_than_rows_are_solved_among_the_rows(ran, classes, raw):
    X, y = make_dense(150, 3000, classes)
    rng = np.random.default_rng(1)
    X[-1] = X[0]
    X = (X + 50) * rng.lognormal(0, 2, 3000) if raw else X
    weight, offset = rng.integers(3, size=150), rng.normal(size=(150, classes)[: 1 + (classes > 2)])
    model = LogisticRegression().fit(X, y, weight, offset)
    assert model.converged_
    assert max(ran.values()) <= 150
    assert_optimal(model, X, y, weight=weight, offset=offset)


def test_a_float32_gram_matrix_of_the_rows_is_close_enough(ran):
    model = fit(*(data := make_dense(400, 5000)))
    assert max(ran.values()) <= 400
    assert_optimal(model, *data)


def test_a_wide_path_shares_the_rows_gram_matrix():
    X, y = make_dense(150, 3000)
    path = logistic_path(X, y, Cs=np.geomspace(0.01, 100, 10), l1_ratio=0)
    assert path.converged.all()
    assert path.n_passes < 70
    np.testing.assert_allclose(path.coefs[-1], fit(X, y, C=100).coef_, atol=1e-4)


def test_columns_with_a_long_spectrum_get_their_full_correlation_matrix(ran):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 400)) @ (rng.standard_normal((400, 400)) / np.arange(1, 401)[:, None])
    model = fit(X, y := make_labels(rng, X), solver="lbfgs", C=100)
    assert model.n_iter_[0] < 60
    assert_optimal(model, X, y)


def test_float32_passes_give_way_where_a_value_overflows():
    X, y = make_dense(3000, 50, 30)
    X[1501, 7] = 1e40
    single = Problem(as_dataset(as_features(X), y, None, None, None, 1)[0], Settings(1.0)).base
    assert single.dtype == np.float32
    theta = single.null_theta()
    np.testing.assert_array_equal(single.evaluate(theta).grad, single.in_float64().evaluate(theta).grad)


def test_forced_dual_ascent_under_l1_keeps_its_proximal_term():
    rng = np.random.default_rng(1)
    X, y = make_sparse(1000, 3000, 10)[0], rng.integers(2, size=1000)
    X.data = np.ceil(rng.pareto(1.5, X.nnz))
    assert fit(X, y, solver="sdca", l1_ratio=1).n_passes_ < 1000


def test_wide_data_with_an_outlier_are_not_solved_among_the_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 700)), rng.integers(3, size=300)
    X[:2, 5] = 1e9
    assert fit(X, y, C=0.01).n_passes_ < 150


def test_wide_copies_with_different_labels_keep_equal_scores():
    rng = np.random.default_rng(0)
    X, y = rng.random((60, 1000)) * 1e4, rng.integers(3, size=60)
    X[50:] = X[:10]
    model = fit(X, y)
    assert model.n_passes_ < 100
    assert objective(X, y, model.coef_, model.intercept_) == pytest.approx(np.log(4) * (y[50:] != y[:10]).sum(), 1e-5)
