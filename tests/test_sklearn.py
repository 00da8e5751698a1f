"""The estimators inside scikit-learn's own checks and tools."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression
from reference import gap, make_dense
from sample_tables import make_table

ESTIMATORS = [LogisticRegression(), LogisticRegressionCV(Cs=[0.1, 10], cv=3), SGDLogisticRegression(random_state=0)]


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def estimator(request):
    return clone(request.param)


def expected_failures(estimator):
    names = [f"check_sample_weight_equivalence_on_{storage}_data" for storage in ("dense", "sparse")]
    return dict.fromkeys(names, "stochastic") if isinstance(estimator, SGDLogisticRegression) else {}


@pytest.mark.filterwarnings("ignore:y has only one class with non-zero weight", "ignore:The least populated class")
@parametrize_with_checks(
    [*ESTIMATORS, LogisticRegressionCV(), LogisticRegression(missing="indicator", l1_ratio=0.5, standardize=True)],
    expected_failed_checks=expected_failures,
)
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
def test_parameters_follow_sklearn(kind):
    theirs = inspect.signature(getattr(linear_model, kind.__name__)).parameters.keys()
    assert theirs - kind().get_params().keys() <= {"multi_class"}  # which scikit-learn has dropped


@pytest.mark.parametrize(
    ("penalty", "given", "same"),
    [
        ("l2", {"C": 0.1}, {"C": 0.1}),
        ("l1", {"C": 0.1, "solver": "liblinear"}, {"C": 0.1, "l1_ratio": 1}),
        ("l1", {"l1_ratio": None, "n_jobs": -1}, {"l1_ratio": 1}),
        ("elasticnet", {"l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        (None, {}, {"C": np.inf}),
    ],
)
def test_penalty_by_name(penalty, given, same):
    df, y = make_table()
    named = LogisticRegression(penalty, **given).fit(df, y)
    assert_array_equal(named.coef_, LogisticRegression(**same).fit(df, y).coef_)


def test_a_penalty_that_contradicts_the_rest_is_reported():
    X, y = make_dense(200, 3)
    with pytest.warns(UserWarning, match="overrides l1_ratio"):
        assert_array_equal(LogisticRegression("l2", l1_ratio=1).fit(X, y).coef_, LogisticRegression().fit(X, y).coef_)
    with pytest.warns(UserWarning, match="overrides C"):
        LogisticRegression(None, C=3).fit(X, y)
    for model in LogisticRegression("elasticnet", l1_ratio=None), LogisticRegressionCV(penalty="elasticnet"):
        with pytest.raises(ValueError, match="needs l1_ratio"):
            model.fit(X, y)
    with pytest.raises(ValueError, match="firth=True brings its own penalty"):
        LogisticRegression("l1", firth=True).fit(X, y)


def test_sparsify_and_densify(estimator):
    df, y = make_table(classes=3)
    coef, expected = estimator.fit(df, y).coef_, estimator.predict_proba(df)
    assert sp.issparse(estimator.sparsify().coef_)
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict_proba(df), expected)
    assert_allclose(estimator.to_sklearn().predict_proba(df), expected)
    assert_array_equal(estimator.densify().coef_, coef, strict=True)


@pytest.mark.parametrize(("coef", "intercept"), [([[1, -2]], [3]), ([1, -2], 3), (np.eye(3, 2), np.arange(3))])
def test_coefficients_set_by_hand_predict(estimator, coef, intercept):
    X, theirs = make_dense(20, 2)[0], linear_model.LogisticRegression()
    estimator.coef_, estimator.intercept_ = coef, intercept
    with pytest.raises(AttributeError, match="also needs classes_"):
        estimator.predict(X)
    theirs.coef_, theirs.intercept_ = np.atleast_2d(coef), np.atleast_1d(intercept)
    estimator.classes_ = theirs.classes_ = np.array(list("abc"))[: max(len(theirs.coef_), 2)]
    assert_allclose(estimator.predict_proba(X), theirs.predict_proba(X))
    assert_array_equal(estimator.predict(X), theirs.predict(X))
    estimator.classes_ = np.arange(4)
    with pytest.raises(ValueError, match="one for each class"):
        estimator.predict(X)


@pytest.mark.parametrize("classes", [2, 3])
def test_coefficients_set_by_hand_warm_start(classes):
    df, y = make_table(classes=classes)
    cold, warm = LogisticRegression().fit(df, y), LogisticRegression(warm_start=True)
    warm.coef_, warm.intercept_ = cold.coef_.tolist(), cold.intercept_.tolist()
    assert warm.fit(df, y).history_["objective"][0] == pytest.approx(cold.history_["objective"][-1], rel=1e-6)
    assert warm.n_iter_ < cold.n_iter_


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_stream_goes_on_from_coefficients_set_by_hand(classes, started):
    X, y = make_dense(3000, 4, classes)
    X += 5
    best, stream = LogisticRegression().fit(X, y), SGDLogisticRegression(random_state=0)
    if started:
        stream.fit(X, classes - 1 - y)
    stream.coef_, stream.intercept_ = best.coef_, best.intercept_
    stream.partial_fit(X[:8], y[:8], classes=range(classes))  # one step, whose rows meet the model as it was set
    expected = log_loss(y[:8], best.predict_proba(X[:8]), labels=range(classes))
    assert stream.history_["loss"] == pytest.approx(expected, rel=1e-4)  # new rows move the automatic alpha
    stream.coef_ = best.coef_ * np.nan
    with pytest.raises(ValueError, match="must be finite"):
        stream.partial_fit(X[:8], y[:8])


@pytest.mark.parametrize("label", [0, 1, 2])
def test_weights_that_leave_one_class_give_a_model_that_predicts_it(estimator, label):
    X, y = make_dense(90, 3, max(2, label + 1))
    with pytest.warns(ConvergenceWarning, match=f"only one class with non-zero weight .{label}."):
        estimator.fit(X, y).fit(X, y, sample_weight=y == label)
    assert not estimator.converged_
    assert not hasattr(estimator, "C_")
    assert_allclose(estimator.predict_proba(X)[:, label], 1, rtol=1e-14)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bagging_with_three_positives():
    X = load_breast_cancer().data
    y = np.isin(np.arange(len(X)), [0, 1, 2])
    bag = BaggingClassifier(LogisticRegression(), n_estimators=60, random_state=0).fit(X, y)
    assert not all(y[rows].any() for rows in bag.estimators_samples_)
    each = [
        LogisticRegression().fit(X[rows], y[rows]).predict_proba(X)[:, 1] if y[rows].any() else np.zeros(len(X))
        for rows in bag.estimators_samples_
    ]
    assert_allclose(bag.predict_proba(X)[:, 1], np.mean(each, axis=0), atol=1e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"])
def test_solver_names_give_the_optimum(solver):
    X, y = make_dense(300, 5, classes=3)
    assert gap(LogisticRegression(solver=solver).fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("options", [{}, {"C": 0.01, "class_weight": "balanced"}, {"fit_intercept": False}])
@pytest.mark.parametrize("classes", [2, 4])
def test_same_model_as_sklearn(options, classes):
    X, y = make_dense(300, 5, classes)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **options).fit(X, y)
    ours = LogisticRegression(**options).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)


def test_grid_search_over_a_table():
    df, y = make_table()
    pipeline, grid = Pipeline([("model", LogisticRegression())]), {"model__C": [1e-4, 1, np.inf]}
    serial, parallel = (GridSearchCV(pipeline, grid, scoring="neg_log_loss", n_jobs=k).fit(df, y) for k in (1, 2))
    assert serial.best_params_["model__C"] > 1e-4
    assert_allclose(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])


def test_calibration(estimator):
    df, y = make_table()
    calibrated = CalibratedClassifierCV(estimator, cv=3).fit(df, y).predict_proba(df)
    assert np.abs(calibrated - estimator.fit(df, y).predict_proba(df)).mean() < 0.05


def test_selection(estimator):
    X, y = make_dense(500, 2)
    X = np.column_stack([X, np.random.default_rng(1).standard_normal((500, 4))])
    assert_array_equal(SelectFromModel(estimator, max_features=2, threshold=0).fit(X, y).get_support(True), [0, 1])


def test_one_against_the_rest(estimator):
    df, y = make_table(classes=3)
    scores = OneVsRestClassifier(estimator).fit(df, y).decision_function(df)
    assert_allclose(scores[:, 2], estimator.fit(df, y == 2).decision_function(df), atol=1e-8)


def test_routing_of_weights_and_offsets(estimator):
    X, y = make_dense(300, 3)
    rng = np.random.default_rng(0)
    extras = {"sample_weight": rng.random(300), "offset": rng.standard_normal(300)}
    with sklearn.config_context(enable_metadata_routing=True):
        routed = (
            clone(estimator).set_fit_request(sample_weight=True, offset=True).set_predict_proba_request(offset=True)
        )
        routed.set_score_request(sample_weight=True, offset=True)
        result = cross_validate(routed, X, y, cv=KFold(2), params=extras, return_estimator=True)
        scaler = StandardScaler(with_mean=False, with_std=False).set_fit_request(sample_weight=False)
        piped = make_pipeline(scaler, routed).fit(X, y, **extras).predict_proba(X, offset=extras["offset"])
    assert_allclose(piped, estimator.fit(X, y, **extras).predict_proba(X, extras["offset"]))
    estimator.fit(X[150:], y[150:], **{name: values[150:] for name, values in extras.items()})
    assert_allclose(result["estimator"][0].coef_, estimator.coef_)
    right = estimator.predict(X[:150], extras["offset"][:150]) == y[:150]
    assert result["test_score"][0] == pytest.approx(np.average(right, weights=extras["sample_weight"][:150]))


@pytest.mark.parametrize("classes", [2, 3])
def test_export_of_numbers(estimator, classes):
    X, y = make_dense(200, 3, classes)
    for data in X, pd.DataFrame(X, columns=list("abc")):
        exported = estimator.fit(data, np.array(list("uvw"))[y]).to_sklearn()
        assert type(exported) is linear_model.LogisticRegression
        assert_allclose(exported.predict_proba(data), estimator.predict_proba(data))
        assert_array_equal(exported.predict(data), estimator.predict(data))


ARROW = pytest.param(pa.table, marks=pytest.mark.skipif(sklearn.__version__[:4] == "1.6.", reason="it reads no Arrow"))


@pytest.mark.parametrize("convert", [lambda df: df, pd.DataFrame.convert_dtypes, pl.from_pandas, ARROW])
@pytest.mark.parametrize(("C", "classes"), [(1, 2), (np.inf, 3)])
@pytest.mark.parametrize("missing", ["error", "indicator"])
def test_export_of_categories(convert, C, classes, missing):
    df, y = make_table(classes=classes)
    if missing == "indicator":
        df = df.assign(income=df.income.mask(df.index % 7 == 0))
    model = LogisticRegression(C=C, missing=missing).fit(convert(df), y)
    exported = model.to_sklearn()
    assert isinstance(exported, Pipeline)
    assert b"fastlogreg" not in pickle.dumps(exported)
    assert_allclose(exported.predict_proba(convert(df)), model.predict_proba(df))
    assert "size_large" in exported[0].get_feature_names_out()
    new = df.assign(city="Lima", visits=np.nan if missing == "indicator" else 1)
    with pytest.warns(UserWarning, match="Column"):
        assert_allclose(exported.predict_proba(convert(new)), model.predict_proba(new))


@pytest.mark.parametrize("names", [list("abcde"), range(5)])
def test_export_of_levels_that_are_not_text(names):
    df, y = make_table()
    columns = [
        pd.Categorical(df.visits.clip(0, 2), [2, 0, 1]),
        pd.Categorical(df.visits.mask(df.visits > 3)),
        pd.cut(df.income, [0, 4000, 6000]),
        df.member.astype("category"),
        df.city.astype(object).replace("Rome", 7),
    ]
    df = pd.DataFrame(dict(zip(names, columns, strict=True)))
    model = LogisticRegression().fit(df, y)
    assert_allclose(model.to_sklearn().predict_proba(df), model.predict_proba(df))


@pytest.mark.parametrize("labels", [[2, 0, 1], [10, 20, 30]])
@pytest.mark.parametrize("second", ["city", "noise"])
def test_export_reads_integer_labels_as_labels(labels, second):
    df, y = make_table()
    df = df.assign(noise=df.index % 7)[["income", second, "visits"]].set_axis(labels, axis=1)
    model = LogisticRegression().fit(df, y)
    exported = pickle.loads(pickle.dumps(model.to_sklearn()))
    for frame in df, df[labels[::-1]]:
        assert_allclose(exported.predict_proba(frame), model.predict_proba(df))


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_export_under_a_setting_for_data_frames(output):
    df, y = make_table()
    df = df.assign(income=df.income.mask(df.index % 7 == 0))
    model = LogisticRegression(missing="indicator").fit(df, y)
    before = model.to_sklearn()
    with sklearn.config_context(transform_output=output):
        for exported in before, model.to_sklearn():
            assert_allclose(exported.predict_proba(df), model.predict_proba(df))


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegressionCV(Cs=[0.05, 0.1], l1_ratios=[0.5]),
        LogisticRegressionCV(Cs=[0.05, 0.1], penalty="l1", use_legacy_attributes=True),
        LogisticRegression(C=0.01, class_weight="balanced", fit_intercept=False),
        SGDLogisticRegression(alpha=0.1, tol=1e-7, random_state=0),
    ],
)
@pytest.mark.filterwarnings("ignore:scipy.optimize. The `disp`")  # from scikit-learn 1.6
def test_a_clone_of_the_export_fits_the_same_model(model):
    X, y = make_dense(200, 3)
    exported = clone(model).fit(X, y).to_sklearn()
    assert_allclose(clone(exported).set_params(tol=1e-8).fit(X, y).coef_, exported.coef_, atol=0.01)


def test_export_of_an_array_with_gaps():
    X, y = make_dense(200, 3)
    X[::4, 1] = np.nan
    model = LogisticRegression(missing="indicator").fit(X, y)
    assert_allclose(model.to_sklearn().predict_proba(X), model.predict_proba(X))


def test_export_refuses_an_offset(estimator):
    X, y = make_dense(200, 3)
    with pytest.raises(NotFittedError):
        estimator.to_sklearn()
    with pytest.raises(ValueError, match="offset"):
        estimator.fit(X, y, offset=X[:, 0]).to_sklearn()
    assert_allclose(estimator.fit(X, y).to_sklearn().coef_, estimator.coef_)
