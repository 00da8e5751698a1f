"""Which method runs, and that it does the work itself. A poor choice, or another's rescue, ends at the same optimum."""

from unittest import mock

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfTransformer

from fastlogreg import LogisticRegression
from fastlogreg.solvers import solve, strategy
from fastlogreg.solvers.methods.gd import GradientDescent
from fastlogreg.solvers.methods.lbfgs import LBFGS
from fastlogreg.solvers.methods.newton import Newton
from fastlogreg.solvers.methods.sdca import DualAscent
from reference import make_dense, make_sparse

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
