"""Many targets: each model is the one that a single fit would give."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastlogreg
import reference
from fastlogreg import LogisticRegression, MultiLabelLogisticRegression
from fastlogreg.solvers import together
from reference import make_dense, make_sparse


def make_targets(X, count, seed=0):
    rng = np.random.default_rng(seed)
    z = X @ rng.standard_normal((X.shape[1], count))
    z = 2 * (z - z.mean(axis=0)) / z.std(axis=0) - np.linspace(0, 3, count)
    return (rng.random(z.shape) < expit(z)).astype(np.int64)


def tagged_table(n=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(40, 10, n), "pay": rng.normal(3, 1, n), "city": rng.choice(list("abc"), n)})
    return X, pd.DataFrame(make_targets(X[["age", "pay"]].to_numpy(), 3), columns=["news", "sport", "arts"])


SMALL = make_dense(200, 4)[0]
TAGS = make_targets(SMALL, 3)


@pytest.mark.filterwarnings("ignore:These targets have only one value")
@parametrize_with_checks([MultiLabelLogisticRegression()])
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [TAGS, TAGS[:, :2], sp.csr_array(TAGS), TAGS[:, 0], np.array(list("abcd"))[TAGS.sum(1)]])
def test_it_is_one_vs_rest(y):
    theirs = OneVsRestClassifier(linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)).fit(SMALL, y)
    ours = MultiLabelLogisticRegression().fit(SMALL, y)
    assert_allclose(ours.coef_, np.vstack([each.coef_ for each in theirs.estimators_]), atol=1e-7)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert ours.multilabel_ == theirs.multilabel_
    for method in "decision_function", "predict_proba":
        assert_allclose(getattr(ours, method)(SMALL), getattr(theirs, method)(SMALL), atol=1e-6)
    assert_allclose(ours.predict_log_proba(SMALL), np.log(theirs.predict_proba(SMALL)), atol=1e-6)
    assert sp.issparse(ours.predict(SMALL)) == sp.issparse(y)
    assert not (ours.predict(SMALL) != theirs.predict(SMALL)).sum()
    weight = np.arange(200) % 3
    assert ours.score(SMALL, y, weight) == pytest.approx(accuracy_score(y, theirs.predict(SMALL), sample_weight=weight))


def raw(X):
    X = X * np.geomspace(1e-2, 1e2, X.shape[1])
    X[:, 0] += 1e2
    X[:, 1] = 7
    return X


@pytest.mark.parametrize(
    ("prepare", "options"),
    [
        (np.float32, {}),
        (np.asfortranarray, {"C": [0.01, 0.1, 1, 10, np.inf], "n_threads": 2}),
        (raw, {"C": 0.1}),
        (raw, {"standardize": True}),
        (lambda X: (20 * X).astype(np.int16), {"class_weight": "balanced"}),
        (np.float32, {"class_weight": {1: 3}, "standardize": True}),
        (np.float32, {"fit_intercept": False, "bounds": (-0.1, None), "penalty_factor": np.arange(210) % 3}),
        (np.float32, {"l1_ratio": 1, "C": 0.05}),
    ],
)
def test_dense_targets_reach_the_optimum_of_single_fits(prepare, options):
    X = prepare(make_dense(1500, 210)[0])
    Y, weight, offset = make_targets(X, 5), np.arange(1500.0) % 3, np.sin(np.arange(1500.0))
    Y[:, 4] = np.arange(1500) % 2  # noise, which no plane separates
    model = MultiLabelLogisticRegression(solver="lbfgs", **options).fit(X, Y, weight, offset)
    assert model.converged_.all()
    assert model.gap_.max() <= 1e-6
    for y, own, C in zip(Y.T, model.estimators_, model.C_, strict=True):
        alone = LogisticRegression(**options | {"C": C, "tol": 1e-9}).fit(X, y, weight, offset)
        excess = own.history_["objective"][-1] / alone.history_["objective"][-1] - 1
        assert -2e-9 < excess <= own.gap_ + 1e-12
        assert_allclose(own.predict_proba(X, offset), alone.predict_proba(X, offset), atol=5e-3)


def test_groups_are_optimal_and_repeat_exactly(monkeypatch):
    monkeypatch.setattr(together, "GROUP", 6)
    X = make_dense(3000, 260)[0].astype(np.float32)
    Y = make_targets(X, 11)
    model, again = (MultiLabelLogisticRegression(solver="lbfgs", n_threads=2).fit(X, Y) for _ in range(2))
    assert_array_equal(model.coef_, again.coef_)
    for k in 0, 10:
        own = model.estimators_[k]
        assert reference.gap(own, X, Y[:, k]) <= own.gap_ * reference.objective(X, Y[:, k], own.coef_, own.intercept_)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5, "C": [1, 2, 3, 4]}])
def test_sparse_targets_are_optimal_on_any_threads(options):
    X = make_sparse(1000, 1500, 20)[0]
    Y = make_targets(X, 4)
    model, serial = (MultiLabelLogisticRegression(n_threads=n, **options).fit(X, sp.coo_array(Y)) for n in (3, 1))
    assert_array_equal(model.coef_, serial.coef_)
    for y, own in zip(Y.T, model.estimators_, strict=True):
        solution = X, y, own.coef_, own.intercept_, own.C, own.l1_ratio
        assert reference.objective(*solution) <= reference.least_objective(*solution) * (1 + 1e-6)


def test_memory_does_not_grow_with_the_targets(monkeypatch):
    monkeypatch.setattr(together, "GROUP", 4)
    X = make_dense(20_000, 30)[0]
    Y, peaks = make_targets(X, 24), []
    for count in 4, 4, 24:
        tracemalloc.start()
        MultiLabelLogisticRegression(solver="lbfgs", n_threads=1).fit(X, Y[:, :count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.bool_,
        np.float32,
        np.asfortranarray,
        sp.csc_matrix,
        sp.lil_array,
        pd.DataFrame,
        pl.DataFrame,
        lambda y: y.astype(object),
        lambda y: pd.DataFrame(y).astype("boolean"),
    ],
)
def test_any_form_of_y(form):
    model = MultiLabelLogisticRegression().fit(SMALL, form(TAGS))
    assert_array_equal(model.coef_, MultiLabelLogisticRegression().fit(SMALL, TAGS).coef_)


def test_one_target_stays_a_matrix():
    model = MultiLabelLogisticRegression().fit(SMALL, TAGS[:, :1])
    assert model.predict(SMALL).shape == model.predict_proba(SMALL).shape == (200, 1)
    assert model.decision_function(SMALL).shape == (200, 1)
    assert list(model.contributions(SMALL)) == [0]


def changed(value):
    Y = TAGS.astype(type(value))
    Y[5, 1] = value
    return Y


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (changed(2), {}, "Target 1 must hold 0 and 1.* has 2 at row 5"),
        (sp.csr_array(changed(0.5)), {}, "Target 1 .* has 0.5 at row 5"),
        (changed(np.nan), {}, "Target 1 .* is missing .* at row 5"),
        (pd.DataFrame({"a": TAGS[:, 0], "b": "yes"}), {}, "Target 'b' must hold 0 and 1"),
        (pd.DataFrame(TAGS, columns=list("aab")), {}, "y has two columns of the same name"),
        (np.ma.masked_equal(TAGS, 1), {}, "masked"),
        ([["a"], ["a", "b"]] * 100, {}, "MultiLabelBinarizer"),
        (pd.Series([{"a"}, {"b"}] * 100), {}, "MultiLabelBinarizer"),
        (TAGS[1:], {}, "inconsistent numbers of samples"),
        (TAGS[:, :0], {}, "no columns"),
        (TAGS, {"C": [1, 2]}, "C has 2 values, but y has 3 targets"),
        (TAGS, {"C": [1, 0, 2]}, "C must be a positive number"),
        (TAGS, {"C": {"news": 2}}, "C names 'news'"),
        (TAGS, {"class_weight": {"news": 2}}, "class_weight names"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(y, options, message):
    model = MultiLabelLogisticRegression().fit(SMALL, TAGS)
    coef = model.coef_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(SMALL, y)
    assert model.coef_ is coef


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_nan_in_x_is_named(solver):
    X = make_dense(400, 210)[0]
    Y = make_targets(X, 6)
    X[301, 2] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 301, column 2"):
        MultiLabelLogisticRegression(solver=solver, n_threads=2).fit(X, Y)


def test_constant_targets_are_named():
    X, Y = tagged_table()
    weight = np.arange(300) % 2
    with pytest.warns(ConvergenceWarning, match="only one value.*'never', 'odd'"):
        model = MultiLabelLogisticRegression().fit(X, Y.assign(never=0, odd=weight), weight)
    assert model.constant_.tolist() == (~model.converged_).tolist() == [False] * 3 + [True] * 2
    assert_allclose(model.predict_proba(X)[:, 3:], [[0, 1]] * 300, atol=1e-15)


def test_warnings_name_the_target():
    X, Y = tagged_table()
    with pytest.warns(ConvergenceWarning, match="Target 'old': .* separated.* by 'age'") as caught:
        model = MultiLabelLogisticRegression(C=np.inf).fit(X, Y.assign(old=X.age > 40))
    assert [each.filename for each in caught] == [__file__]
    assert model.converged_.tolist() == [True, True, True, False]
    with pytest.warns(ConvergenceWarning) as caught:
        MultiLabelLogisticRegression(max_iter=1).fit(SMALL, make_targets(SMALL, 12))
    assert len(caught) == 11
    assert "The targets 10, 11 did not converge" in str(caught[-1].message)


@pytest.mark.parametrize("options", [{"missing": "indicator"}, {"formula": "np.log(pay + 9) + city"}])
def test_tables(options, tmp_path):
    X, Y = tagged_table()
    X.loc[::7, "age"] = np.nan
    both = X.join(Y).assign(w=np.arange(300) % 3)
    model = MultiLabelLogisticRegression(C={"sport": 0.01}, **options).fit(both, list(Y), "w")
    assert model.classes_.tolist() == list(Y)
    table, parts = model.coef_table(), model.contributions(X)
    for k, (name, C) in enumerate({"news": 1, "sport": 0.01, "arts": 1}.items()):
        alone = LogisticRegression(C=C, **options).fit(X, Y[name], both.w)
        assert_allclose(model.predict_proba(both)[:, k], alone.predict_proba(X)[:, 1])
        pd.testing.assert_frame_equal(table.loc[name], alone.coef_table())
        pd.testing.assert_frame_equal(parts[name], alone.contributions(X))
    assert model.score(X, Y.iloc[:, ::-1]) == model.score(both, list(Y)) == accuracy_score(Y, model.predict(X))
    model.save(tmp_path / "model.json")
    for twin in pickle.loads(pickle.dumps(model)), fastlogreg.load(tmp_path / "model.json", trust_formula=True):
        assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
        assert_array_equal(twin.estimators_[0].history_["gap"], model.estimators_[0].history_["gap"])


def test_each_target_can_be_exported():
    X, Y = tagged_table()
    model = MultiLabelLogisticRegression().fit(X, Y)
    with pytest.raises(ValueError, match="several labels"):
        model.to_sklearn()
    assert_allclose(model.estimators_[1].to_sklearn().predict_proba(X)[:, 1], model.predict_proba(X)[:, 1])


def test_lazy_rows_are_predicted_but_not_fitted():
    X = pytest.importorskip("dask.array").from_array(SMALL, (80, 4))
    model = MultiLabelLogisticRegression().fit(SMALL, TAGS[:, :2])
    assert_allclose(model.predict_proba(X).compute(), model.predict_proba(SMALL))
    with pytest.raises(ValueError, match="needs rows in memory"):
        model.fit(X, TAGS)


def test_model_selection():
    X, Y = tagged_table()
    search = GridSearchCV(MultiLabelLogisticRegression(), {"C": [1e-6, 1]}, scoring="average_precision", cv=2)
    assert search.fit(X, Y).best_params_ == {"C": 1}
    assert cross_val_predict(search.estimator, X, Y, cv=2, method="predict_proba").shape == Y.shape


def test_score_matches_targets_that_are_named_by_numbers():
    Y = pd.DataFrame(make_targets(SMALL, 3), columns=[7, 3, 5])
    model = MultiLabelLogisticRegression().fit(SMALL, Y)
    expected = accuracy_score(Y, model.predict(SMALL))
    assert model.score(SMALL, Y[[3, 5, 7]]) == model.score(SMALL, Y.to_numpy()) == expected
