import pickle
import tracemalloc

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression as Peer
from sklearn.metrics import get_scorer, log_loss, make_scorer, recall_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_validate,
)

from fastlogreg import LogisticRegression, LogisticRegressionCV
from fastlogreg.estimators.cv.legacy import score_table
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
    assert_allclose(ours.scores_.mean(axis=0)[0], theirs.cv_results_["mean_test_score"], atol=1e-7)
    assert theirs.best_params_ == {"C": ours.C_}
    assert_allclose(ours.coef_, theirs.best_estimator_.coef_, atol=1e-7)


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
    assert_array_equal(model.fit(X, y).scores_, before)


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


@pytest.mark.parametrize("weights", [{"class_weight": {1: 0}}, {"class_weight": {0: 0, 2: 3}}, {}])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy"])
def test_a_class_without_weight_is_as_if_dropped(weights, scoring):
    X, y = make_dense(300, 4, 3)
    factors = weights.get("class_weight", {2: 0})
    kept = y != min(factors, key=factors.get)
    folds = list(KFold(3).split(X))
    whole = LogisticRegressionCV(Cs=CS, cv=folds, scoring=scoring, **weights).fit(X, y, None if weights else kept)
    fewer = [[np.flatnonzero(np.isin(np.flatnonzero(kept), rows)) for rows in fold] for fold in folds]
    rest = {label: factor for label, factor in factors.items() if factor}
    part = LogisticRegressionCV(Cs=CS, cv=fewer, scoring=scoring, class_weight=rest).fit(X[kept], y[kept])
    assert_allclose(whole.scores_, part.scores_, atol=1e-6)
    assert_allclose(whole.coef_, part.coef_, atol=1e-6)


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"], [-1, 1]])
@pytest.mark.parametrize("scoring", ["f1", "average_precision", "neg_brier_score", make_scorer(recall_score)])
def test_binary_scorers_take_the_second_class_as_positive(labels, scoring):
    X, y = make_dense(200, 4)
    coded, named = (LogisticRegressionCV(Cs=CS[2:], scoring=scoring).fit(X, each) for each in (y, np.take(labels, y)))
    assert_array_equal(named.scores_, coded.scores_)
    assert named.score(X, np.take(labels, y)) == get_scorer(scoring)(coded, X, y)


def test_a_scorer_keeps_its_own_positive_class():
    X, y = make_dense(200, 4)
    own = LogisticRegressionCV(Cs=CS, scoring=make_scorer(recall_score, pos_label="a")).fit(X, np.take(["a", "b"], y))
    assert_allclose(own.scores_, LogisticRegressionCV(Cs=CS, scoring="recall").fit(X, 1 - y).scores_)


def test_score_follows_scoring():
    X, y = make_dense(200, 4)
    weight, offset = np.arange(200) % 3, X[:, 0] ** 2
    model = LogisticRegressionCV(Cs=CS).fit(X, y, offset=offset)
    accuracy = np.average(model.predict(X, offset) == y, weights=weight)
    loss = log_loss(y, model.predict_proba(X, offset), sample_weight=weight)
    for scoring, expected in [("auto", accuracy), (None, accuracy), ("neg_log_loss", -loss)]:
        assert model.set_params(scoring=scoring).score(X, y.astype(object), weight, offset) == pytest.approx(expected)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.score(X, y)


def test_scoring_of_none_is_the_accuracy():
    X, y = make_dense(200, 4)
    assert_array_equal(*(LogisticRegressionCV(scoring=each).fit(X, y).scores_ for each in (None, "accuracy")))


def test_results_follow_the_order_of_the_user_s_Cs():
    X, y = make_dense(200, 4)
    Cs = [0.3, np.inf, 0.001, 10]
    model = LogisticRegressionCV(Cs=Cs, cv=KFold(2)).fit(X, y)
    assert model.Cs_.tolist() == Cs
    for j, C in enumerate(Cs):
        one = LogisticRegression(C=C).fit(X[100:], y[100:])
        assert_allclose(model.coefs_paths_[0, 0, j, 0], np.append(one.coef_, one.intercept_), atol=1e-5)
        assert model.scores_[0, 0, j] == pytest.approx(-log_loss(y[:100], one.predict_proba(X[:100])), abs=1e-6)
    assert Cs[model.scores_.mean(axis=0).argmax()] == model.C_
    assert model.set_params(scoring=lambda *_: 0).fit(X, y).C_ == 0.001


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_weights_equal_repeats_on_the_default_grid(l1_ratio):
    X, y = make_dense(300, 5)
    times, fold = np.arange(300) % 4, np.arange(300) % 3
    weighted = LogisticRegressionCV(l1_ratios=[l1_ratio], cv=PredefinedSplit(fold)).fit(X, y, times)
    repeated = LogisticRegressionCV(l1_ratios=[l1_ratio], cv=PredefinedSplit(fold.repeat(times)))
    repeated.fit(X.repeat(times, axis=0), y.repeat(times))
    assert_allclose(weighted.Cs_, repeated.Cs_, rtol=1e-9)
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


def test_without_refit_the_model_is_the_mean_of_each_fold_s_best():
    X, y = make_dense(300, 5, 3)
    model = LogisticRegressionCV(Cs=CS, l1_ratios=[0, 1], refit=False).fit(X, y)
    ratios, Cs = np.unravel_index(model.scores_.reshape(5, -1).argmax(axis=1), (2, 4))
    assert (model.C_, model.l1_ratio_) == pytest.approx((np.take(CS, Cs).mean(), ratios.mean()))
    expected = model.coefs_paths_[range(5), ratios, Cs].mean(axis=0)
    assert_allclose(np.column_stack((model.coef_, model.intercept_)), expected)


@pytest.mark.parametrize(("classes", "keys"), [(2, ["b"]), (3, ["a", "b", "c"])])
@pytest.mark.parametrize("l1_ratios", [None, [0, 1]])
def test_legacy_attributes(classes, keys, l1_ratios):
    X, y = make_dense(200, 6, classes)
    options = {"Cs": CS, "cv": 3, "l1_ratios": l1_ratios, "fit_intercept": False}
    new, old = (
        LogisticRegressionCV(use_legacy_attributes=flag, **options).fit(X, np.take(list("abc"), y))
        for flag in (False, True)
    )
    shape = (3, 4, 2) if l1_ratios else (3, 4)
    assert list(old.scores_) == list(old.coefs_paths_) == keys
    assert (old.C_.tolist(), old.l1_ratio_.tolist()) == ([new.C_] * len(keys), [new.l1_ratio_] * len(keys))
    assert old.n_iter_.shape == (1, *shape)
    for k, key in enumerate(keys):
        assert_array_equal(old.scores_[key], new.scores_.swapaxes(1, 2).reshape(shape))
        assert_array_equal(old.coefs_paths_[key], new.coefs_paths_[..., k, :].swapaxes(1, 2).reshape(*shape, 6))
    assert_array_equal(score_table(old.scores_), new.scores_)


def test_large_paths_are_stored_only_on_request(monkeypatch):
    monkeypatch.setattr("fastlogreg.estimators.cv.estimator.PATH_VALUES", 99)
    X, y = make_dense(200, 4)
    model = LogisticRegressionCV(Cs=CS, keep_paths=True).fit(X, y)
    assert model.coefs_paths_.size == 100
    with pytest.raises(AttributeError, match="keep_paths=True"):
        _ = model.set_params(keep_paths=None).fit(X, y).coefs_paths_


@pytest.mark.parametrize("inner", [GroupKFold(3), KFold(3)])
def test_groups_are_routed_to_a_splitter_that_asks(inner):
    X, y = make_dense(200, 4)
    model, groups = LogisticRegressionCV(Cs=CS, cv=inner), np.arange(200) % 8
    with sklearn.config_context(enable_metadata_routing=True):
        outer = cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True)
    train = next(GroupKFold(2).split(X, y, groups))[0]
    model.fit(X[train], y[train], groups=groups[train] if isinstance(inner, GroupKFold) else None)
    assert_array_equal(outer["estimator"][0].scores_, model.scores_)


@pytest.mark.parametrize("classes", [3, 4])
@pytest.mark.parametrize("shifted", [False, True])
def test_a_fold_that_lacks_a_class_fits_and_scores_the_others(classes, shifted):
    X, y = make_dense(90, 3, classes - 1)
    y = np.where(np.arange(90) < 5, 0, y + 1)
    offset = np.random.default_rng(0).normal(size=(90, classes)) * shifted
    model = LogisticRegressionCV(Cs=CS, cv=KFold(3)).fit(X, y, offset=offset if shifted else None)
    offset = offset[:, 1:] if classes > 3 else offset[:, 2] - offset[:, 1]
    one = LogisticRegression(C=CS[2]).fit(X[30:], y[30:], offset=offset[30:])
    assert model.scores_[0, 0, 2] == pytest.approx(-log_loss(y[5:30], one.predict_proba(X[5:30], offset[5:30])))
    assert model.classes_.tolist() == list(range(classes))


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize(
    ("classes", "scoring"), [(2, "auto"), (2, "f1"), (3, "auto"), (3, "neg_log_loss"), (3, "roc_auc_ovo"), (3, None)]
)
def test_a_tiny_class(rows, classes, scoring):
    X, y = make_dense(200, 3)
    y = np.where(np.arange(200) < rows, 2, y * (classes > 2))
    model = LogisticRegressionCV(scoring=scoring).fit(X, y)
    assert_allclose(model.coef_, LogisticRegression(C=model.C_).fit(X, y).coef_)


def test_the_default_folds_are_fewer_if_every_class_is_tiny():
    assert len(LogisticRegressionCV().fit(make_dense(6, 2)[0], np.arange(6) % 2).scores_) == 3


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:Only one class is present")
def test_folds_without_a_score_take_no_part():
    X, y = make_dense(200, 3)[0], np.arange(200) < 3
    with pytest.warns(UndefinedMetricWarning, match="rests on 3 of the 5 folds"):
        model = LogisticRegressionCV(Cs=CS, scoring="roc_auc").fit(X, y)
    assert np.isnan(model.scores_).all(axis=(1, 2)).sum() == 2
    assert CS[np.nanmean(model.scores_, axis=0).argmax()] == model.C_
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="gave no scores"):
        model.fit(X, np.arange(200) < 1)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratios": [2]},
        {"l1_ratios": []},
        {"selection": "x"},
        {"scoring": 3},
        {"refit": False, "selection": "one_se"},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegressionCV(**options).fit(*make_dense(50, 2))
