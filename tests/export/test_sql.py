"""`to_sql` runs on real DuckDB and SQLite, and gives what `predict_proba` gives."""

import sqlite3
import sys
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression
from reference import make_dense
from sample_tables import make_table

pytestmark = pytest.mark.filterwarnings("ignore:Column .* (unseen|had none) in the fit")
each_dialect = pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
AWKWARD = ["O'Hare", 'say "hi"', "`tick`", "back\\", "'); DROP TABLE t; --", "a.b", "select", "né 東\n", "%s ? :x /*"]


def query(dialect, sql, rows):
    """The result for a frame or an Arrow table, with NaN for NULL."""
    rows = rows if isinstance(rows, pa.Table) else pa.Table.from_pandas(rows, preserve_index=False)
    with closing(duckdb.connect(config={"threads": 1}) if dialect == "duckdb" else sqlite3.connect(":memory:")) as db:
        if dialect == "duckdb":
            db.register("t", rows)
        else:
            names = ", ".join('"' + name.replace('"', '""') + '"' for name in rows.column_names)
            db.execute(f"CREATE TABLE t ({names})")
            values = zip(*rows.to_pydict().values(), strict=True)
            db.executemany(f"INSERT INTO t VALUES ({', '.join('?' * rows.num_columns)})", values)
        return np.array(db.execute(f"SELECT {sql} FROM t").fetchall(), float)


def check(model, dialect, df, stored=None):
    expected = model.predict_proba(df)[:, int(len(model.classes_) == 2) :]
    assert_allclose(query(dialect, model.to_sql(dialect=dialect), df if stored is None else stored), expected, 1e-12)


def with_coefficients(coef, intercept=0.0):
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.array(coef, float), intercept, np.arange(max(len(coef), 2))
    return model


def frame(X):
    return pd.DataFrame(X).add_prefix("x")


@each_dialect
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (LogisticRegression(), 2),
        (LogisticRegression(C=np.inf), 3),
        (LogisticRegressionCV(Cs=[0.1], cv=2, penalty="l1"), 3),
        (SGDLogisticRegression(random_state=0), 2),
    ],
)
def test_gaps_and_unseen_levels(model, classes, dialect):
    df, y = make_table(300, classes)
    df = df.assign(income=df.income.mask(df.index % 7 == 0))
    model.set_params(missing="indicator").fit(df, y)
    check(model, dialect, df)
    new = df.assign(city=df.city.replace("Rome", "rome"), visits=df.visits.mask(df.index % 3 == 0))
    check(model, dialect, new.assign(size=df["size"].mask(df.index % 5 == 0).fillna("unused").mask(df.member)))


@each_dialect
def test_names_levels_and_labels_stay_text(dialect):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({name: rng.choice([*AWKWARD, "", "NULL"], 200) for name in AWKWARD[:5]})
    df = df.join(pd.DataFrame({name: rng.normal(size=200) for name in AWKWARD[5:]}))
    check(LogisticRegression().fit(df, rng.choice(AWKWARD[:5], 200)), dialect, df)


@each_dialect
def test_levels_that_are_not_text(dialect):
    df, y = make_table(300)
    gaps = df.index % 7 == 0
    columns = {
        "whole": df.visits.astype("category").mask(gaps),
        "large": (df.visits + 2**60).astype("category"),
        "fraction": (df.visits / -3).mask(gaps).astype("category"),
        "flag": df.member.astype("category"),
        "cut": pd.cut(df.income, [0, 4000, 6000]),
    }
    df = pd.DataFrame(columns)
    for text in df.cut.cat.rename_categories(str), df.cut.astype(str).mask(df.cut.isna()):
        check(LogisticRegression().fit(df, y), dialect, df, df.assign(cut=text))


@each_dialect
@pytest.mark.parametrize(
    ("formula", "C"),
    [
        ("income * city + member:size + size:city + income:visits", 1),
        ("C(city, Treatment('Oslo')) * visits + C(member)", np.inf),
        ("C(visits) + C(visits):income", 1),
        ("np.log(income):size + log10(income) + np.log2(income) + np.log1p(visits) + np.sqrt(visits)", 1),
        ("I(-visits ** 2 - -1 / (income - visits)) + np.exp(-visits) + abs(visits - 2) + I(income >= visits * 2e3)", 1),
        ("scale(visits) + center(np.log(visits + 1)):member + I(scale(visits, center=False) ** 2) + {visits == 1}", 1),
    ],
)
@pytest.mark.filterwarnings("ignore:Column .* combinations unseen")
def test_formulas(formula, C, dialect):
    df, y = make_table(300)
    df = df.assign(income=df.income.mask(df.index % 7 == 0))
    model = LogisticRegression(formula=formula, C=C, missing="indicator").fit(df, y)
    check(model, dialect, df)
    check(model, dialect, df.assign(city=df.city.replace("Rome", "Lima"), visits=df.visits.mask(df.member)))


@each_dialect
def test_a_comparison_does_not_take_a_gap_for_false(dialect):
    df, y = make_table(300)
    sql = LogisticRegression(formula="I(visits > 2)").fit(df, y).to_sql(dialect)
    assert_array_equal(np.isnan(query(dialect, sql, pa.table({"visits": [1, None, np.nan]})))[:, 0], [0, 1, 1])


def test_what_a_formula_computes_otherwise_is_refused_by_name():
    terms = [
        "bs(income, df=4)",
        "C(visits > 1)",
        "I(city == 'Oslo')",
        "I((visits > 1) + (visits > 2))",
        "np.sin(visits)",
    ]
    model = LogisticRegression(formula=" + ".join([*terms, "size"])).fit(*make_table(300))
    with pytest.raises(ValueError, match="to_sql cannot express") as caught:
        model.to_sql()
    assert [term in str(caught.value) for term in [*terms, "size"]] == [True] * len(terms) + [False]


def test_duckdb_enums_and_nans():
    df, y = make_table(300)
    df = df.assign(income=df.income.mask(df.index % 7 == 0))
    model = LogisticRegression(missing="indicator").fit(df, y)
    check(model, "duckdb", df, pa.table(df).set_column(0, "income", pa.array(df.income.to_numpy())))
    df = df.assign(size=pd.Categorical(["small"] * len(df)))
    with duckdb.connect() as db:
        assert_allclose(db.from_df(df).select(model.to_sql()).df(), model.predict_proba(df)[:, 1:], 1e-12)


@each_dialect
def test_a_row_that_predict_refuses_is_null(dialect):
    X, y = make_dense(100, 1)
    rows = pa.table({"x0": [1.0, None, np.nan, np.inf, -np.inf]})
    for missing, expected in ("error", [0, 1, 1, 1, 1]), ("indicator", [0, 0, 0, 1, 1]):
        sql = LogisticRegression(missing=missing).fit(X, y).to_sql(dialect)
        assert_array_equal(np.isnan(query(dialect, sql, rows))[:, 0], expected)


@each_dialect
@pytest.mark.parametrize("coef", [[[1]], [[-1], [0], [1]]])
def test_extreme_scores(dialect, coef):
    model, X = with_coefficients(coef), np.array([[-1e200], [-800], [-300], [0], [40], [800]])
    found = query(dialect, model.to_sql(dialect), frame(X))
    assert_allclose(found, model.predict_proba(X)[:, -found.shape[1] :], 1e-12, 1e-300)


@each_dialect
def test_more_terms_than_an_expression_may_be_deep(dialect):
    rng = np.random.default_rng(0)
    model, X = with_coefficients(rng.normal(size=(1, 1100)) / 30).sparsify(), rng.normal(size=(3, 1100))
    check(model, dialect, X, frame(X))


@each_dialect
def test_only_columns_with_a_coefficient_are_needed(dialect):
    model = with_coefficients([[0, 2]], 1.0)
    check(model, dialect, np.ones((2, 2)), pd.DataFrame({"x1": [1, 1]}))
    check(with_coefficients([[0]], 1.0), dialect, np.ones((2, 1)), pd.DataFrame({"other": [1, 1]}))
    with pytest.raises((duckdb.BinderException, sqlite3.OperationalError), match="x1"):
        query(dialect, model.to_sql(dialect), pd.DataFrame({"x0": [1]}))


@each_dialect
@pytest.mark.parametrize(("classes", "names"), [(2, "x2"), (3, ["x2", "x3", "x4"])])
def test_an_offset_a_label_and_a_table(dialect, classes, names):
    X, y = make_dense(100, 5, classes)
    offset = frame(X)[names].to_numpy()
    model = LogisticRegression().fit(X[:, :2], np.array(list("abc"))[y], offset=offset)
    for given, values in (names, offset), (0, 0):
        sql = model.to_sql(dialect, label="a", offset=given, table="t")
        assert_allclose(1 / query(dialect, f"1 / {sql}", frame(X)), model.predict_proba(X[:, :2], values)[:, :1], 1e-12)
    for arguments in {}, {"offset": ["x2", "x3"]}, {"offset": 1.5}, {"offset": offset}:
        with pytest.raises(ValueError, match="offset"):
            model.to_sql(dialect, **arguments)


@pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mysql", "bigquery", "snowflake", "spark", "tsql"])
def test_dialects_read_back_the_same_text_once(dialect):
    df = pd.DataFrame({"it's": AWKWARD * 5, "n": np.arange(45.0)})
    sql = LogisticRegression().fit(df, df.index % 2).to_sql(dialect)
    tree = sqlglot.parse_one(f"SELECT {sql}", dialect)
    assert {each.name for each in tree.find_all(sqlglot.exp.Column)} == set(df)
    assert sql.count("select") == 1
    assert {each.name for each in tree.find_all(sqlglot.exp.Literal) if each.is_string} == set(AWKWARD)


def test_independent_labels_are_not_taken_for_a_softmax():
    class MultiLabel(LogisticRegression):
        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            tags.classifier_tags.multi_label = True
            return tags

    model = MultiLabel().fit(*make_dense(100, 2, 3))
    for export in model.to_sql, model.to_sklearn:
        with pytest.raises(ValueError, match="several labels"):
            export()


def test_refusals(monkeypatch):
    X, y = make_dense(100, 2)
    model = LogisticRegression()
    with pytest.raises(NotFittedError):
        model.to_sql()
    for refused, message in [
        (lambda: model.fit(X, y).to_sql("duckdp"), "duckdp"),
        (lambda: model.to_sql(label="yes"), "one of the classes 0, 1"),
        (lambda: model.fit(pd.DataFrame(X, columns=["a", "A"]), y).to_sql(), "'a', 'A' differ only in case"),
        (
            lambda: model.fit(pd.DataFrame({"c": ["a\0b", "c"] * 50}, dtype=object), [0, 1] * 50).to_sql(),
            "of column 'c'",
        ),
        (with_coefficients([[np.nan]]).to_sql, "not finite"),
        (with_coefficients(np.ones((1, 1_000_000))).to_sql, "1,000,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused()
    monkeypatch.delitem(sys.modules, "fastlogreg.export.sql")
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(ImportError, match=r"fastlogreg\[sql\]"):
        model.to_sql()
