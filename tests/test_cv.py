import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression as Peer
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from fastlogreg import LogisticRegression, LogisticRegressionCV
from reference import make_dense, make_sparse

CS = [0.001, 0.02, 0.3, 10]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("cv", "scoring"),
    [
        (None, "neg_log_loss"),
        (GroupKFold(3), "accuracy"),
        (TimeSeriesSplit(3), "roc_auc_ovr"),
        (ShuffleSplit(2, random_state=0), lambda model, X, y: model.score(X[::2], y[::2]) - abs(model.coef_).max()),
    ],
)
def test_scores_match_a_grid_search_over_scikit_learn(cv, scoring, classes):
    X, y = make_dense(400, 6, classes)
    y, groups = np.array(["a", "b", "c"])[y], {"groups": np.arange(400) % 7} if isinstance(cv, GroupKFold) else {}
    ours = LogisticRegressionCV(Cs=CS, cv=cv, scoring=scoring, class_weight="balanced").fit(X, y, **groups)
    peer = Peer(solver="newton-cholesky", tol=1e-12, class_weight="balanced")
    theirs = GridSearchCV(peer, {"C": CS}, cv=cv, scoring=scoring).fit(X, y, **groups)
    np.testing.assert_allclose(ours.scores_.mean(axis=0)[0], theirs.cv_results_["mean_test_score"], atol=1e-7)
    assert theirs.best_params_ == {"C": ours.C_}
    np.testing.assert_allclose(ours.coef_, theirs.best_estimator_.coef_, atol=1e-7)


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", make_scorer(log_loss, response_method="predict_proba", greater_is_better=False)]
)
def test_weights_offsets_and_ratios_reach_each_fold(scoring):
    X, y = make_sparse(600, 30, 5)
    rng = np.random.default_rng(0)
    weight, offset = rng.exponential(size=600), rng.normal(size=600)
    model = LogisticRegressionCV(Cs=CS, l1_ratios=[0, 1], cv=KFold(3), scoring=scoring, standardize=True)
    model.fit(X, y, weight, offset)
    one = LogisticRegression(C=CS[2], l1_ratio=1, standardize=True).fit(X[200:], y[200:], weight[200:], offset[200:])
    expected = log_loss(y[:200], one.predict_proba(X[:200], offset[:200]), sample_weight=weight[:200])
    assert model.scores_.shape == (3, 2, 4)
    assert model.scores_[0, 1, 2] == pytest.approx(-expected, abs=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_held_out_rows_do_not_reach_the_fold_s_model(l1_ratio):
    X, y = make_dense(30_000, 60)
    folds = [(np.arange(10_000, 30_000), np.arange(10_000))]
    options = {"Cs": CS, "l1_ratios": [l1_ratio], "cv": folds, "standardize": True, "class_weight": "balanced"}
    model = LogisticRegressionCV(scoring=lambda model, X, y: model.coef_.sum(), **options)
    before = model.fit(X, y).scores_
    X[:10_000], y[:10_000] = X[:10_000] * 1000 + 5, 1
    np.testing.assert_array_equal(model.fit(X, y).scores_, before)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_the_default_grid_spans_the_best_C_in_any_units(unit, l1_ratio):
    X, y = make_dense(400, 30, support=0.3)
    model = LogisticRegressionCV(l1_ratios=[l1_ratio]).fit(X * unit, y)
    assert model.Cs_[1] < model.C_ < model.Cs_[-2]


def test_the_one_standard_error_rule_takes_the_smallest_C_within_reach():
    X, y = make_dense(500, 20, support=0.3)
    best, simple = (LogisticRegressionCV(l1_ratios=[1], selection=rule).fit(X, y) for rule in ("best", "one_se"))
    scores = best.scores_[:, 0]
    floor = scores.mean(axis=0).max() - scores[:, best.Cs_ == best.C_].std(ddof=1) / np.sqrt(5)
    assert simple.C_ == best.Cs_[scores.mean(axis=0) >= floor].min() < best.C_


def test_folds_hold_no_copy_of_the_training_rows():
    X, y = make_dense(60_000, 100)
    model = LogisticRegressionCV(Cs=CS[:2]).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.45 * X.nbytes


def test_a_fold_without_a_class_is_refused():
    X, y = make_dense(90, 3)
    with pytest.raises(ValueError, match=r"no rows of the classes \[2\]"):
        LogisticRegressionCV(cv=KFold(3)).fit(X, np.where(np.arange(90) < 5, 2, y))


@pytest.mark.parametrize("options", [{"l1_ratios": [2]}, {"l1_ratios": []}, {"selection": "x"}, {"scoring": 3}])
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegressionCV(**options).fit(*make_dense(50, 2))
