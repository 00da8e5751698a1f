"""Prediction from dicts and short frames, and arguments that name columns."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression, logistic_path

N, RNG = 200, np.random.default_rng(0)
DF = pd.DataFrame(
    {
        "income": np.where(np.arange(N) % 4, RNG.normal(size=N), np.nan),
        "visits": RNG.integers(0, 9, N),
        "owner": RNG.random(N) < 0.5,
        "city": np.array(["Oslo", None, "Bern"])[np.arange(N) % 3],
        "shop": pd.Categorical(2**60 + RNG.integers(0, 3, N)),
        "size": pd.Categorical(RNG.choice(np.float32([0.1, 0.2]), N)),
    }
)
Y = np.where(DF.visits / 4 + RNG.logistic(size=N) > 1, "yes", "no")
PER_ROW = {"y": Y, "sample_weight": 1 + RNG.random(N), "offset": RNG.normal(size=N)}
NAMES = {"y": "late", "sample_weight": "w", "offset": "shift"}
WHOLE = pd.concat([pd.DataFrame(PER_ROW).rename(columns=NAMES), DF], axis=1)
ROWS = pa.Table.from_pandas(DF).to_pylist()


@pytest.fixture(scope="module", params=[None, "bs(visits, df=4) + income * city + C(shop) + I(~owner):size"])
def model(request):
    return LogisticRegression(missing="indicator", formula=request.param).fit(DF, Y)


def test_dicts_predict_as_the_table(model):
    expected = model.predict_proba(DF)
    for X in ROWS, tuple(ROWS), DF.to_dict("records"), DF.to_dict("list"), dict(DF), {k: DF[k].to_numpy() for k in DF}:
        assert_allclose(model.predict_proba(X), expected, rtol=1e-12)
    for k, row in enumerate(ROWS[:6]):
        shuffled = {"tags": ["a", "b"]} | dict(reversed(row.items())) | {"visits": Decimal(row["visits"])}
        assert_allclose(model.predict_proba(shuffled), expected[[k]], rtol=1e-12)
    assert model.score(ROWS, Y) == model.score(DF, Y)


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pa.Table.from_pandas, pl.DataFrame])
def test_a_short_frame_predicts_as_a_long_one(convert):
    for table in DF, DF[["income", "shop"]], DF.assign(band=pd.cut(DF.visits, 3).cat.rename_categories(str)):
        model = LogisticRegression(missing="indicator").fit(table, Y)
        X = convert(table.astype({"shop": int}) if convert is pl.DataFrame else table)
        for rows in slice(0, 1), slice(1, 2), slice(2, 9):
            assert_allclose(model.predict_proba(X[rows]), model.predict_proba(table)[rows], rtol=1e-12)


def test_intervals_dates_and_plain_numbers_in_one_row():
    table = DF.assign(band=pd.cut(DF.visits, 3), day=pd.Timestamp("2020-01-01") + pd.to_timedelta(range(N), "D"))
    for columns in ["band", "visits"], ["owner", "visits"]:
        model = LogisticRegression().fit(table[columns], Y)
        for row in table[:1], table.iloc[0].to_dict():
            assert_allclose(model.predict_proba(row), model.predict_proba(table)[:1], rtol=1e-12)
    model = LogisticRegression(formula="C(day.dt.month)").fit(table, Y)
    assert_allclose(model.predict_proba({"day": date(2020, 1, 1)}), model.predict_proba(table)[:1], rtol=1e-12)


def test_bad_dicts_are_refused_with_the_cause(model):
    row = ROWS[2]
    short = {name: value for name, value in row.items() if name != "visits"}
    for X, message in [
        (short, "missing columns of the fit: 'visits'"),
        ([row, short], "Row 1 of X has no 'visits'"),
        (row | {"visits": "3"}, "'visits' must hold numbers"),
        (row | {"visits": [3]}, "'visits' holds list values"),
        (row | {"city": ["Oslo"]}, "'city' holds neither"),
        (row | {"income": np.inf}, "infinity"),
        (row | {"visits": 10**400}, "'visits'"),
        ([row, 3], "each of its rows"),
        ({"visits": [1, 2], "city": ["Oslo"]}, "lengths differ"),
        ({}, "needs at least one"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.predict(X)
    with pytest.warns(UserWarning, match="unseen in the fit.*'Rome'"):
        model.predict(row | {"city": "Rome"})
    with pytest.raises(ValueError, match="contains NaN"):
        LogisticRegression().fit(DF[["visits", "city"]], Y).predict(row | {"visits": None})
    with pytest.raises(ValueError, match="only for prediction"):
        LogisticRegression().fit(ROWS, Y)
    with pytest.raises(ValueError, match="fitted without names"):
        LogisticRegression().fit(DF[["visits"]].to_numpy(), Y).predict({"visits": 3})


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pa.Table.from_pandas,
        lambda df: pl.from_pandas(df.astype({"shop": str}).astype({"shop": "category"})),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda: LogisticRegression(missing="indicator"),
        lambda: LogisticRegressionCV(missing="indicator", Cs=[1], cv=2, scoring="roc_auc"),
        lambda: SGDLogisticRegression(missing="indicator", random_state=0, max_iter=2, tol=None),
    ],
)
def test_columns_by_name_are_not_features(make, convert):
    X = convert(WHOLE)
    named, plain = make().fit(X, **NAMES), make().fit(convert(DF), **PER_ROW)
    assert named.feature_names_in_.tolist() == list(DF)
    assert_array_equal(named.coef_, plain.coef_)
    assert named.score(X, **NAMES) == plain.score(X, **PER_ROW) == named.score(WHOLE.to_dict("records"), **NAMES)
    expected = plain.predict_proba(X, PER_ROW["offset"])
    assert_array_equal(named.predict_proba(X, "shift"), expected)
    assert_allclose(named.predict_proba(WHOLE.iloc[1].to_dict(), "shift"), expected[1:2])


def test_names_in_paths_groups_and_a_multinomial_offset():
    options = {"missing": "indicator", "Cs": [0.1, 1]}
    assert_array_equal(logistic_path(WHOLE, **NAMES, **options).coefs, logistic_path(DF, **PER_ROW, **options).coefs)
    search, groups = LogisticRegressionCV(cv=GroupKFold(2), **options), np.arange(N) % 5
    expected = search.fit(DF, Y, groups=groups).scores_
    assert_array_equal(search.fit(DF.assign(g=groups), list(map(str, Y)), groups="g").scores_, expected)
    offsets = pd.DataFrame(RNG.normal(size=(N, 3)), columns=["a", "b", "c"])
    model = LogisticRegression().fit(offsets.join(DF[["city", "shop"]]), "shop", offset=list(offsets))
    assert_array_equal(model.coef_, LogisticRegression().fit(DF[["city"]], DF.shop, offset=offsets).coef_)


def test_names_in_a_stream_and_a_query():
    def make():
        return SGDLogisticRegression(missing="indicator", random_state=0, max_iter=2, tol=None)

    named, plain = make(), make()
    for _ in range(2):
        named.partial_fit(WHOLE, classes=["no", "yes"], **NAMES)
        plain.partial_fit(DF, classes=["no", "yes"], **PER_ROW)
    assert_array_equal(named.coef_, plain.coef_)
    query = pl.from_pandas(WHOLE.drop(columns=["shop", "size"])).lazy()
    model = make().set_params(cache_size=None).fit(query, **NAMES)
    assert model.score(query, **NAMES) == pytest.approx(model.score(WHOLE, **NAMES))
    assert_allclose(model.predict_proba(query, "shift"), model.predict_proba(WHOLE, "shift"))


def test_bad_names_are_refused_with_the_cause():
    for X, message in (DF, "y names 'late', but"), (np.ones((N, 2)), "not a table"), (WHOLE[["late"]], "no columns"):
        with pytest.raises(ValueError, match=message):
            LogisticRegression().fit(X, "late")
    with pytest.raises(ValueError, match="left side is 'owner'"):
        LogisticRegression(formula="owner ~ visits").fit(WHOLE, "late")
