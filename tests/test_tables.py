"""Tables give the fit of their one-hot columns, whichever library holds them."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastlogreg import LogisticRegression
from fastlogreg.data.inputs import as_features
from fastlogreg.data.tables import schema as schemas
from fastlogreg.data.tables.encoding import encode
from fastlogreg.data.tables.table import Table
from reference import gap, make_dense
from sample_tables import SIZES, make_table

LIBRARIES = {
    "pandas": lambda df: df,
    "pandas-object": lambda df: df.astype({name: object for name in df if df[name].dtype != "category"}),
    "pandas-nullable": lambda df: df.convert_dtypes(),
    "pandas-arrow": lambda df: pa.Table.from_pandas(df).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda df: pl.from_pandas(df, schema_overrides={"size": pl.Enum(SIZES)}),
    "arrow-batch": pa.RecordBatch.from_pandas,
    "arrow": lambda df: pa.concat_tables(pa.Table.from_pandas(part) for part in (df[:7], df[7:])),
}
TERMS = ["income", "size[small]", "size[medium]", "size[large]", "member"]
TERMS += ["city[Bern]", "city[Oslo]", "city[Rome]", "city[missing]", "visits"]


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


def one_hot(df, terms):
    def column(name, _, level):
        if not level:
            return df[name].fillna(0)
        return df[name].isna() if level == "missing]" else df[name] == level[:-1]

    return np.column_stack([column(*term.partition("[")) for term in terms]).astype(float)


@pytest.mark.parametrize("classes", [2, 3])
def test_fit_equals_one_hot(convert, classes):
    df, y = make_table(classes=classes)
    model, X = LogisticRegression().fit(convert(df), y), one_hot(df, TERMS)
    assert list(model.term_names_) == TERMS
    assert list(model.feature_names_in_) == list(df)
    assert model.n_features_in_ == 5
    assert gap(model, X, y) < 1e-8
    assert_allclose(model.predict_proba(convert(df)), LogisticRegression().fit(X, y).predict_proba(X), atol=1e-7)


def test_unpenalised_fit_drops_the_first_level(convert):
    df, y = make_table()
    model = LogisticRegression(C=np.inf).fit(convert(df), y)
    assert list(model.term_names_) == [term for term in TERMS if term not in ("size[small]", "city[Bern]")]
    assert gap(model, one_hot(df, model.term_names_), y) < 1e-8


def test_without_intercept_one_column_keeps_every_level():
    df, y = make_table()
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(df, y)
    assert set(TERMS) - set(model.term_names_) == {"city[Bern]"}
    assert_allclose(model.predict_proba(df), LogisticRegression(C=np.inf).fit(df, y).predict_proba(df), atol=1e-7)


def test_a_column_without_penalty_gets_a_reference():
    model = LogisticRegression(penalty_factor={"city": 0}).fit(*make_table())
    assert set(TERMS) - set(model.term_names_) == {"city[Bern]"}


def test_rows_without_weight_give_no_levels():
    df, y = make_table()
    kept = (df["size"] != "small").to_numpy()
    weighted = LogisticRegression(C=np.inf).fit(df, y, sample_weight=kept * 1.0)
    dropped = LogisticRegression(C=np.inf).fit(df[kept], y[kept])
    assert_array_equal(weighted.term_names_, dropped.term_names_)
    assert_allclose(weighted.coef_, dropped.coef_, rtol=1e-6)


def test_prediction_matches_by_name(convert):
    df, y = make_table()
    model = LogisticRegression().fit(df, y)
    other = df.assign(extra=pd.Timestamp("2020"), size=df["size"].cat.reorder_categories(SIZES[::-1])).iloc[:, ::-1]
    assert_allclose(model.predict_proba(convert(other)), model.predict_proba(df), rtol=1e-12)
    for row in range(12):
        assert_allclose(model.predict_proba(convert(other[row : row + 1])), model.predict_proba(df)[[row]], rtol=1e-12)
    with pytest.raises(ValueError, match="missing columns of the fit: 'city'"):
        model.predict(convert(df.drop(columns="city")))


def test_numeric_columns_match_by_name():
    df, y = make_table()
    df = df[["income", "visits"]].astype(float)
    model = LogisticRegression().fit(df, y)
    assert_allclose(model.predict_proba(df.iloc[:, ::-1]), model.predict_proba(df))
    with pytest.raises(ValueError, match="'visits' must hold numbers"):
        model.predict(df.assign(visits="many"))


def test_columns_without_names_match_by_position():
    df, y = make_table()
    named, unnamed = LogisticRegression().fit(df, y), LogisticRegression().fit(df.set_axis(range(5), axis=1), y)
    assert not hasattr(unnamed, "feature_names_in_")
    assert list(unnamed.term_names_[:2]) == ["x0", "x1[small]"]
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_allclose(named.predict_proba(df.to_numpy()), named.predict_proba(df))
    with pytest.warns(UserWarning, match="X has feature names"):
        assert_allclose(unnamed.predict_proba(df), named.predict_proba(df))


@pytest.mark.parametrize("C", [1, np.inf])
def test_unseen_level_contributes_nothing(convert, C):
    df, y = make_table()
    model, new = LogisticRegression(C=C).fit(df, y), df[:20].assign(city="Lima")
    with pytest.warns(UserWarning, match="'city' has levels unseen.*'Lima'"):
        scores = model.decision_function(convert(new))
    assert_allclose(scores, one_hot(new, model.term_names_) @ model.coef_[0] + model.intercept_)


def test_levels_that_are_not_text():
    df, y = make_table()
    df = pd.DataFrame({"n": pd.Categorical(df.visits.clip(0, 2) * 5), "band": pd.cut(df.income, [0, 5000, 10_000])})
    model = LogisticRegression().fit(df, y)
    assert list(model.term_names_) == ["n[0]", "n[5]", "n[10]", "band[(0, 5000]]", "band[(5000, 10000]]"]
    plain = pl.DataFrame({"n": df.n.to_numpy(float), "band": [str(band) for band in df.band]})
    assert_allclose(model.predict_proba(plain), model.predict_proba(df))
    assert b"pandas" not in pickle.dumps(model)


def test_polars_categoricals_are_sorted_and_decimals_are_numbers():
    kind = pl.Series(["z", "missing", None, "a"] * 5, dtype=pl.Categorical)
    table = pl.DataFrame({"kind": kind, "price": [decimal.Decimal(k) / 4 for k in range(20)]})
    model = LogisticRegression().fit(table, np.arange(20) % 3 == 0)
    assert list(model.term_names_) == ["kind[a]", "kind[missing]", "kind[z]", "kind[<missing>]", "price"]
    assert_array_equal(as_features(table).to_scipy().toarray()[:, -1], np.arange(20) / 4)


def test_missing_numbers(convert):
    df, y = make_table()
    df = df.assign(income=df.income.mask(df.index % 7 == 3), member=df.member.astype("boolean").mask(df.index % 9 == 5))
    with pytest.raises(ValueError, match=r"row 3, column 'income'.*indicator"):
        LogisticRegression().fit(convert(df), y)
    model = LogisticRegression(missing="indicator").fit(convert(df), y)
    assert set(model.term_names_) - set(TERMS) == {"income[missing]", "member[missing]"}
    X = one_hot(df.astype({"member": float}), model.term_names_)
    filled = X.copy()
    filled[X[:, 1] == 1, 0], filled[X[:, 6] == 1, 5] = df.income.mean(), df.member.mean()
    expected = LogisticRegression().fit(filled, y)
    assert gap(expected, filled, y) < 1e-8
    assert_allclose(model.predict_proba(convert(df)), expected.predict_proba(filled), atol=1e-9)
    assert_allclose(model.predict_proba(convert(df))[:, 1], expit(X @ model.coef_[0] + model.intercept_))


def test_missing_numbers_in_an_array():
    df, y = make_table()
    X = df[["income", "visits"]].to_numpy(copy=True)
    X[::5, 0] = np.nan
    model = LogisticRegression(missing="indicator").fit(X, y)
    assert list(model.term_names_) == ["x0", "x0[missing]", "x1"]
    filled = np.column_stack([np.nan_to_num(X[:, 0], nan=np.nanmean(X[:, 0])), np.isnan(X[:, 0]), X[:, 1]])
    expected = LogisticRegression().fit(filled, y)
    assert gap(expected, filled, y) < 1e-8
    assert_allclose(model.predict_proba(X), expected.predict_proba(filled), atol=1e-9)
    with pytest.warns(UserWarning, match="had none in the fit"):
        assert_allclose(model.predict_proba([[1, np.nan]]), model.predict_proba([[1, X[:, 1].mean()]]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.date_range("2020", periods=600), "Drop it, or derive"),
        ([datetime.date(2020, 1, 1)] * 600, "Drop it, or derive"),
        (pd.to_timedelta(np.arange(600), "D"), "Drop it, or derive"),
        (["1,234.5", "17", "n/a"] * 200, "Convert it to numbers"),
        ([f"user-{k}" for k in range(600)], "nearly every row"),
        ([np.inf] * 600, "infinity|Drop or fill"),
    ],
)
def test_unusable_columns_are_named(convert, values, message):
    df, y = make_table()
    with pytest.raises(ValueError, match=f"'odd'.*({message})"), np.errstate(invalid="ignore"):
        LogisticRegression().fit(convert(df.assign(odd=values)), y)


def test_unusable_tables():
    df, y = make_table()
    for table, message in [
        (df[:0], "0 sample"),
        (df[["income", "income"]], "two columns of the same name"),
        (df[["income", "city", "income"]], "unique column names"),
        (df.assign(odd=1j), "'odd' holds complex"),
        (df.assign(odd=[[1]] * len(df)), "'odd' holds list values, such as .1."),
        (pl.from_pandas(df).lazy(), "y must be the name of one of its columns"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            LogisticRegression().fit(table, y)


def test_dicts_by_column_and_term():
    df, y = make_table()
    bounds, factor = {"city[Oslo]": (-0.1, None), "city": (0, 0.05), "income": (None, 1e-4)}, {"size": 30, "visits": 0}
    model = LogisticRegression(bounds=bounds, penalty_factor=factor).fit(df, y)
    lower, upper = [None] * 5 + [0, -0.1, 0, 0, None], [1e-4] + [None] * 4 + [0.05, None, 0.05, 0.05, None]
    plain = LogisticRegression(bounds=(lower, upper), penalty_factor=[1, 30, 30, 30, 1, 1, 1, 1, 1, 0])
    assert_allclose(model.coef_, plain.fit(one_hot(df, TERMS), y).coef_, atol=1e-7)
    assert model.coef_[0, 6] == -0.1
    assert LogisticRegression(bounds={"x0": (None, 0)}).fit(one_hot(df, TERMS), y).coef_[0, 0] == 0
    with pytest.raises(ValueError, match="Did you mean 'income'"):
        LogisticRegression(bounds={"incme": (0, 1)}).fit(df, y)
    with pytest.raises(ValueError, match="must be a pair"):
        LogisticRegression(bounds={"income": 0}).fit(df, y)


def test_numeric_table_is_not_copied():
    X = np.asfortranarray(np.random.default_rng(0).random((50, 3)))
    for table in pd.DataFrame(X, columns=list("abc"), copy=False), pd.DataFrame(X, copy=False), pl.from_numpy(X):
        assert np.shares_memory(as_features(table).X, X)


def test_merged_schemas_equal_the_schema_of_the_whole(convert):
    df = make_table()[0].sort_values(["size", "city"], ascending=False, ignore_index=True)
    whole = schemas.learn(Table(df))
    first, *rest = (schemas.learn(Table(convert(df[k : k + 150].reset_index(drop=True)))) for k in range(0, 600, 150))
    for part in rest:
        first = schemas.merge(first, part)
    assert list(schemas.term_names(first, 10)) == list(schemas.term_names(whole, 10)) == TERMS
    assert schemas.categorical_terms(first) == {"size": range(1, 4), "city": range(5, 9)}


def test_chunks_that_infer_their_own_categories_merge_sorted():
    first, second = (schemas.learn(Table(pd.DataFrame({"a": pd.Categorical(list(s))}))) for s in ("db", "ca"))
    assert schemas.merge(first, second)["a"]["levels"] == list("abcd")
    with pytest.raises(ValueError, match="'a' holds numbers in one chunk"):
        schemas.settle(schemas.merge(first, schemas.learn(Table(pd.DataFrame({"a": [1]})))))


def test_threads_encode_the_same_matrix():
    df = make_table(100_000)[0]
    table = Table(df)
    assert_array_equal(encode(table, schemas.learn(table), 3).to_scipy().toarray(), one_hot(df, TERMS))


def test_refit_forgets_the_table_and_a_failed_fit_does_not():
    df, y = make_table()
    model = LogisticRegression(warm_start=True).fit(df, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(df.assign(other=np.nan), y)
    assert pickle.dumps(model) == before
    model.fit(one_hot(df, TERMS), y)
    assert not hasattr(model, "feature_names_in_")
    assert list(model.term_names_) == [f"x{j}" for j in range(10)]


def test_whole_number_labels_match_by_name_too():
    X, y = make_dense(200, 2)
    frame = pd.DataFrame(X, columns=[10, 20])
    model = LogisticRegression().fit(frame, y)
    np.testing.assert_array_equal(model.predict_proba(frame[[20, 10]]), model.predict_proba(frame))
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(frame))


@pytest.mark.parametrize(
    "labels",
    [[0.5, 1.5, 2.5], pd.date_range("2020-01-01", periods=3), pd.MultiIndex.from_product([["a"], list("xyz")])],
)
def test_columns_with_any_labels_match_by_name(labels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=labels)
    model = LogisticRegression().fit(frame, frame.iloc[:, 0] + rng.logistic(size=200) > 0)
    assert_array_equal(model.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(frame))


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame])
def test_long_codes_beside_floats_still_find_their_levels(hold):
    rng = np.random.default_rng(0)
    codes, x = 2**60 + rng.integers(3, size=200), rng.normal(size=200)
    frame = pd.DataFrame({"code": pd.Categorical(codes), "x": x})
    model = LogisticRegression().fit(frame, codes % 2 + x > 0.5)
    assert_allclose(model.predict_proba(hold({"code": codes, "x": x})), model.predict_proba(frame))
