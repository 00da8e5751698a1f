"""Under missing="indicator", a fit is that of the mean-filled columns, wherever their zero lies."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression, logistic_path
from fastlogreg.estimators import pickles

N = 2000
EXACT = {"missing": "indicator", "tol": 1e-12}
PENALTIES = {
    "l2": {"C": 0.05},
    "l1": {"C": 0.05, "l1_ratio": 1},
    "elastic net": {"C": 0.05, "l1_ratio": 0.5},
    "standardize": {"C": 0.01, "standardize": True},
    "factor": {"penalty_factor": {"year": 0, "year[missing]": 50}},
    "bounds": {"bounds": (-0.15, 0.15)},
    "firth": {"firth": True},
    "none": {"C": np.inf},
}


def make_years(classes=2):
    """The true slope is 0.2 a year, and a gap adds 0.7."""
    rng = np.random.default_rng(0)
    year, x, gaps = rng.integers(2000, 2021, N).astype(float), rng.normal(size=N), rng.random(N) < 0.1
    score = np.where(gaps, 0.7, 0.2 * (year - 2010)) + x + rng.logistic(size=N)
    return pd.DataFrame({"year": np.where(gaps, np.nan, year), "x": x}), np.digitize(score, [0, 1][: classes - 1])


TABLE, Y = make_years()


def shifted(df, shift):
    return df.assign(year=df.year + shift)


def by_hand(df):
    """Filled with the mean and centred on it, which changes only the intercept."""
    return np.column_stack([(df.year - df.year.mean()).fillna(0), df.year.isna(), df.x])


def zero_filled(df):
    return np.column_stack([df.year.fillna(0), df.year.isna(), df.x])


def reference(df, y, C=1.0):
    return linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(by_hand(df), y)


def stream(df, size=100, model=None, weight=None):
    model = model or SGDLogisticRegression(missing="indicator", random_state=0)
    for rows in (slice(start, start + size) for start in range(0, len(df), size)):
        model.partial_fit(df[rows], Y[df.index[rows]], [0, 1], None if weight is None else weight[rows])
    return model


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
def test_the_fit_is_that_of_the_mean_filled_columns(form, classes):
    df, y = make_years(classes)
    model, expected = LogisticRegression(**EXACT).fit(form(df), y), reference(df, y)
    probabilities = expected.predict_proba(by_hand(df))
    assert_allclose(model.coef_[:, [0, 2]], expected.coef_[:, [0, 2]], atol=1e-7)
    assert_allclose(model.predict_proba(form(df)), probabilities, atol=1e-7)
    assert_allclose(model.to_sklearn().predict_proba(form(df)), probabilities, atol=1e-7)
    scores = zero_filled(df) @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(form(df)), scores.squeeze(), atol=1e-10)


def test_float32_columns():
    df = TABLE.astype(np.float32)
    expected = reference(TABLE, Y).predict_proba(by_hand(TABLE))
    assert_allclose(LogisticRegression(**EXACT).fit(df, Y).predict_proba(df), expected, atol=1e-5)


@pytest.mark.parametrize("shift", [-2010, 0, -1e7])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_shift_changes_no_prediction(penalty, shift):
    plain = pd.DataFrame(by_hand(TABLE), columns=["year", "year[missing]", "x"])
    expected = LogisticRegression(tol=1e-12, **PENALTIES[penalty]).fit(plain, Y).predict_proba(plain)
    df = shifted(TABLE, shift)
    assert_allclose(LogisticRegression(**EXACT, **PENALTIES[penalty]).fit(df, Y).predict_proba(df), expected, atol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_weights_equal_repeated_rows_in_memory_and_in_chunks(sparse):
    weight = np.where(TABLE.year > 2012, 4, np.arange(N) % 2)
    df = shifted(TABLE, -2003)
    rows = np.arange(N).repeat(weight)
    expected = reference(df.iloc[rows], Y[rows], 0.01).predict_proba(by_hand(df.iloc[rows]))
    given = df.astype({"year": pd.SparseDtype(float, 0)}) if sparse else df
    parts = np.array_split(np.argsort(df.year.to_numpy()), 25)  # the last ones are blank
    chunks = [{"X": given.iloc[part], "y": Y[part], "sample_weight": weight[part]} for part in parts]
    for fit, arguments in (LogisticRegression.fit, (given, Y, weight)), (LogisticRegression.fit_chunks, [chunks]):
        model = fit(LogisticRegression(C=0.01, **EXACT), *arguments)
        assert_allclose(model.predict_proba(df.iloc[rows]), expected, atol=1e-6)


def test_dask():
    frame = dd.from_pandas(TABLE.assign(y=Y), 3)
    model = LogisticRegression(**EXACT).fit(X := frame[["year", "x"]], frame.y)
    assert_allclose(model.predict_proba(X).compute(), reference(TABLE, Y).predict_proba(by_hand(TABLE)), atol=1e-6)


def test_a_gap_where_the_fit_had_none_is_the_weighted_mean():
    df, weight = TABLE.fillna(2020), np.arange(N) % 3 * (TABLE.year > 2005)
    model = LogisticRegression(**EXACT).fit(df, Y, weight)
    expected = model.predict_proba(df.assign(year=np.average(df.year, weights=weight)))
    with pytest.warns(UserWarning, match="had none in the fit"):
        assert_allclose(model.predict_proba(df.assign(year=np.nan)), expected)
    assert_allclose(model.to_sklearn().predict_proba(df.assign(year=np.nan)), expected)


@pytest.mark.parametrize("value", [0.1, np.nan])
def test_a_column_that_is_constant_or_blank_has_no_slope(value):
    df = TABLE.assign(year=np.where(TABLE.year.isna(), np.nan, value))
    model = LogisticRegression(standardize=True, **EXACT).fit(df, Y, np.arange(N) % 3 / 7)
    assert abs(model.coef_[0, 0]) < 1e-9


def test_infinity_is_not_taken_for_a_gap():
    with pytest.raises(ValueError, match="infinity, first at row 1999, column 'year'"):
        LogisticRegression(**EXACT).fit(TABLE.assign(year=TABLE.year.mask(TABLE.index == N - 1, np.inf)), Y)


def test_a_warm_start_is_at_the_optimum():
    model = LogisticRegression(missing="indicator", warm_start=True).fit(TABLE, Y)
    cold = model.history_["objective"]
    assert model.fit(TABLE, Y).history_["objective"][0] == pytest.approx(cold[-1], rel=1e-6)
    assert cold[0] > 1.01 * cold[-1]


def test_path():
    path = logistic_path(TABLE, Y, Cs=[0.01, 1], l1_ratio=0, **EXACT)
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        expected = reference(TABLE, Y, C).decision_function(by_hand(TABLE))
        assert_allclose(zero_filled(TABLE) @ coef[0] + intercept, expected, atol=1e-5)
    far, near = (logistic_path(shifted(TABLE, shift), Y, Cs=5, **EXACT) for shift in (0, -2010))
    assert_allclose(far.Cs, near.Cs)
    assert_allclose(far.coefs[..., 0], near.coefs[..., 0], atol=1e-7)


def own_rows_loss(model, X, y):
    return -log_loss(y, model.predict_proba(X.copy()))


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("scoring", ["auto", own_rows_loss])
def test_cross_validation(scoring, refit):
    Cs, X = [0.001, 0.1], by_hand(TABLE)
    model = LogisticRegressionCV(Cs=Cs, cv=KFold(3), scoring=scoring, refit=refit, **EXACT).fit(TABLE, Y)
    best = []
    for k, (train, test) in enumerate(KFold(3).split(X)):
        for j, C in enumerate(Cs):
            fold = linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(X[train], Y[train])
            params = model.coefs_paths_[k, 0, j, 0]
            assert_allclose(zero_filled(TABLE) @ params[:-1] + params[-1], fold.decision_function(X), atol=1e-5)
            assert model.scores_[k, 0, j] == pytest.approx(-log_loss(Y[test], fold.predict_proba(X[test])), abs=1e-7)
        best.append(fold.decision_function(X))
    expected = reference(TABLE, Y, 0.1).decision_function(X) if refit else np.mean(best, axis=0)
    assert_allclose(model.decision_function(TABLE), expected, atol=1e-5)


@pytest.mark.parametrize(("options", "classes"), [({"C": np.inf}, 2), ({"C": np.inf}, 3), ({"firth": True}, 2)])
def test_summary_describes_coef(options, classes):
    df, y = make_years(classes)
    df = shifted(df, -1990)
    expected = LogisticRegression(tol=1e-12, **options).fit(zero_filled(df), y).summary(zero_filled(df), y)
    model = LogisticRegression(**EXACT, **options).fit(df, y)
    for found in [model.summary(df, y)] + ([] if model.firth else [model.summary([(df, y)])]):
        for name in "coef", "cov", "conf_int", "p_value", "wald_test", "lr_test":
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-4, atol=1e-10)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("bounds", [None, {"year[missing]": (None, 0.3)}])
def test_summary_of_a_column_very_far_from_zero(bounds):
    tables = shifted(TABLE, -2010), shifted(TABLE, 1e8)
    near, far = (LogisticRegression(C=np.inf, bounds=bounds, **EXACT).fit(df, Y).summary(df, Y) for df in tables)
    assert far.marks == near.marks == ["", "", "at bound" if bounds else "", ""]
    assert_allclose(far.std_err[[1, 3]], near.std_err[[1, 3]], rtol=1e-5)
    assert_allclose(far.wald_test, near.wald_test, rtol=1e-4)


@pytest.mark.parametrize("options", [{"C": np.inf}, {"firth": True}])
@pytest.mark.filterwarnings("ignore:.*can be made")
def test_a_collinear_copy_of_a_column_with_gaps_is_dropped(options):
    df = TABLE.assign(copy=TABLE.year.fillna(TABLE.year.mean()))
    summary = LogisticRegression(missing="indicator", **options).fit(df, Y).summary(df, Y)
    plain = LogisticRegression(missing="indicator", **options).fit(TABLE, Y).summary(TABLE, Y)
    assert summary.marks == ["", "", "", "", "collinear"]
    assert_allclose(summary.conf_int[:4], plain.conf_int, rtol=1e-5)


@pytest.mark.parametrize("way", ["fit", "chunks", "stream", "fit, then stream"])
def test_sgd(way):
    model = SGDLogisticRegression(missing="indicator", random_state=0)
    if way.startswith("fit"):
        model.fit(TABLE, Y)
    if way == "chunks":
        model.fit_chunks([(TABLE[:900], Y[:900]), (TABLE[900:], Y[900:])])
    if way.endswith("stream"):
        stream(TABLE, model=model)
    best = reference(TABLE, Y)
    allowed = 10 * model.tol if way != "stream" else 0.005  # one pass promises less than a fit
    assert log_loss(Y, model.predict_proba(TABLE)) < (1 + allowed) * log_loss(Y, best.predict_proba(by_hand(TABLE)))
    assert model.coef_[0, 0] == pytest.approx(best.coef_[0, 0], abs=0.02)


def test_a_stream_does_not_depend_on_a_shift_or_on_reading_coef():
    far = stream(df := shifted(TABLE, 1e6))
    model = stream(TABLE[:1000])
    assert model.coef_[0, 0] > 0.1
    assert_allclose(stream(TABLE[1000:], model=model).predict_proba(TABLE), far.predict_proba(df), atol=1e-8)


def test_a_stream_fills_with_the_weighted_mean_of_its_first_batch():
    weight = np.where(TABLE.year > 2012, 4, np.arange(N) % 2)
    mean = TABLE.year[:100].repeat(weight[:100]).mean()
    plain = pd.DataFrame({"year": TABLE.year.fillna(mean), "gap": TABLE.year.isna(), "x": TABLE.x})
    expected = stream(plain, model=SGDLogisticRegression(random_state=0), weight=weight).predict_proba(plain)
    assert_allclose(stream(TABLE, weight=weight).predict_proba(TABLE), expected, atol=1e-9)


@pytest.mark.parametrize("size", [1, 20])
def test_a_stream_that_starts_blank_waits_for_a_mean(size):
    df = pd.concat([TABLE[TABLE.year.isna()][:40], TABLE])
    model = stream(df[:40], size)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(TABLE.assign(x=np.inf), Y)
    assert_array_equal(stream(df[40:80], size, pickle.loads(before)).coef_, stream(df[40:80], size, model).coef_)
    assert stream(df[80:], 20, model).coef_[0, 0] == pytest.approx(0.2, abs=0.03)
    far = stream(shifted(df, 1e6)[80:], 20, stream(shifted(df, 1e6)[:80], size))
    assert_allclose(far.predict_proba(shifted(TABLE, 1e6)), model.predict_proba(TABLE), atol=1e-7)


def test_a_stream_goes_on_from_coefficients_set_by_hand():
    model = SGDLogisticRegression(missing="indicator", eta0=1e-15, learning_rate="constant")
    model.coef_, model.intercept_ = np.array([[0.2, 402.7, 1]]), np.array([-402.0])
    expected = expit(zero_filled(TABLE) @ model.coef_[0] + model.intercept_)
    for df in TABLE[TABLE.year.isna()][:5], TABLE[:100]:
        assert_allclose(stream(df, model=model).predict_proba(TABLE)[:, 1], expected, atol=1e-6)


def test_a_stream_of_format_1_goes_on_with_zeros():
    df = shifted(TABLE, -2000)
    plain = pd.DataFrame(zero_filled(df))
    old = stream(plain[:1000], model=SGDLogisticRegression(random_state=0))
    # Format 1 had this learner, beside a schema with the mean that it did not use.
    state = vars(stream(df[:1000])) | {"_learner": pickle.loads(pickle.dumps(old._learner))}
    model = SGDLogisticRegression()
    vars(model).update(pickles.upgraded(state, SGDLogisticRegression))
    assert_allclose(stream(df[1000:], model=model).coef_, stream(plain[1000:], model=old).coef_, rtol=1e-9)
