from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from fastlogreg import LogisticRegression, LogisticRegressionCV
from fastlogreg.data.partitions import census, chunks, queries
from reference import make_dense

READERS = {
    "polars": pl.scan_parquet,
    "arrow": ds.dataset,
    "duckdb": lambda path: duckdb.read_parquet(str(path)),
    "dask": dd.read_parquet,
}
X, Y = make_dense(900, 3)
ODD = 'b "x", 1.y'
FRAME = pd.DataFrame(
    {
        "a": np.where(np.arange(900) % 50, X[:, 0], np.nan),
        "late": np.where(Y, "yes", "no"),
        ODD: X[:, 1],
        "town": np.repeat(["York", None, "Ayr"], 300),
        "size": pd.Categorical.from_codes(np.arange(900) % 2, ["large", "small"]),
        "w": 1 + np.arange(900) % 3,
        "price": [Decimal(f"{value:.2f}") for value in X[:, 2]],
        "shift": np.sin(np.arange(900)),
    },
    index=np.random.default_rng(0).permutation(900),
)
FEATURES = ["a", ODD, "town", "size", "price"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(queries, "BATCH_ROWS", (200, 200))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    FRAME.to_parquet(path := tmp_path_factory.mktemp("queries") / "all.parquet", row_group_size=70)
    return path


@pytest.mark.parametrize("reader", READERS)
def test_a_query_gives_the_fit_of_the_table(reader, path):
    query = READERS[reader](path)
    model = LogisticRegression(missing="indicator").fit(query, "late", sample_weight="w", offset="shift")
    whole = LogisticRegression(missing="indicator").fit(FRAME[FEATURES], FRAME["late"], FRAME["w"], FRAME["shift"])
    assert model.term_names_.tolist() == whole.term_names_.tolist()
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-7)
    assert model.score(query, "late", "w", "shift") == whole.score(FRAME, "late", "w", "shift")
    np.testing.assert_allclose(model.predict_proba(query, "shift"), model.predict_proba(FRAME, "shift"), atol=1e-14)


@pytest.mark.parametrize("cache_size", [None, 256])
def test_rows_may_come_in_another_order_each_time(cache_size, path, monkeypatch):
    for module in census, chunks:
        monkeypatch.setattr(module, "SAMPLE_VALUES", 1000)
    query = duckdb.read_parquet(str(path)).select("price, town, late").order("random()")
    model = LogisticRegression(cache_size=cache_size).fit(query, "late")
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(query.df(), "late").coef_, atol=1e-7)


@pytest.mark.parametrize("reader", READERS)
def test_only_the_columns_in_use_are_read(reader, tmp_path):
    FRAME[[ODD, "shift", "late"]].to_parquet(path := tmp_path / "damaged.parquet", index=False)
    unused = pq.read_metadata(path).row_group(0).column(1)
    with path.open("r+b") as file:
        file.seek(unused.dictionary_page_offset)
        file.write(b"\xff" * unused.total_compressed_size)
    model = LogisticRegression(formula=f"late ~ `{ODD}`").fit(query := READERS[reader](path))
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(X[:, [1]], Y).coef_, atol=1e-7)
    assert model.score(query) == np.mean(np.asarray(model.predict(query)) == FRAME["late"])
    if reader == "dask":
        for columns in query[[ODD]], query.drop(columns=["late", "shift"]):
            np.testing.assert_allclose(LogisticRegression().fit(columns, query["late"]).coef_, model.coef_, atol=1e-7)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": "label"}, "y names 'label', but the columns of X are 'a', 'late'"),
        ({"y": "town"}, "missing label"),
        ({"y": "late"}, "NaN"),
        ({"y": Y}, "y must be"),
        ({"y": "late", "sample_weight": np.ones(900)}, "sample_weight must"),
    ],
)
def test_bad_arguments_are_refused(reader, arguments, message, path):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(READERS[reader](path), **arguments)
    assert duckdb.sql("select 1").fetchall() == [(1,)]  # no result is left open


@pytest.mark.parametrize("reader", READERS)
def test_a_query_without_rows_is_refused(reader, tmp_path):
    pq.write_table(pa.table({"a": X[:0, 0], "y": Y[:0]}), path := tmp_path / "empty.parquet")
    with pytest.raises(ValueError, match="X has no rows"):
        LogisticRegression().fit(READERS[reader](path), "y")


def test_polars_names_that_look_like_patterns():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"*": rng.normal(size=60), "^a.*$": ["a", "b", None] * 20, "y": rng.random(60) < 0.5})
    model = LogisticRegression().fit(table.lazy(), "y")
    assert list(model.term_names_) == ["*", "^a.*$[a]", "^a.*$[b]", "^a.*$[missing]"]


def test_a_null_in_an_arrow_dictionary_is_not_taken_for_a_cluster():
    rng = np.random.default_rng(0)
    table = pa.table({"x": rng.normal(size=60), "y": rng.random(60) < 0.5})
    model = LogisticRegression(C=np.inf).fit(table, "y")
    table = table.append_column("shop", pa.array(["a", "b", "c", None] * 15).dictionary_encode())
    for X in table, pl.from_arrow(table).lazy(), duckdb.from_arrow(table), ds.dataset(table):
        with pytest.raises(ValueError, match="groups has missing values"):
            model.summary(X, "y", groups="shop")


def test_polars_batches_that_stop_early_are_an_error(monkeypatch):
    """They do, without one, after a panic in Polars' own threads."""
    query = pl.DataFrame({"x": X[:, 0], "y": Y}).lazy()
    model, whole = LogisticRegression().fit(query, "y"), pl.LazyFrame.collect_batches
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", lambda self, chunk_size: [next(whole(self, chunk_size=500))])
    for call in lambda: model.fit(query, "y"), lambda: model.predict(query), lambda: model.score(query, "y"):
        with pytest.raises(RuntimeError, match="stopped before the end"):
            call()


def test_categories_decide_a_rows_fold_as_text_does():
    text = pl.DataFrame({name: [f"level {k % n}" for k in range(len(Y))] for name, n in {"a": 29, "b": 31}.items()})
    sources = (own.with_columns(y=Y).lazy() for own in (text, text.cast(pl.Categorical)))
    scores = [LogisticRegressionCV(Cs=[1], cv=3).fit(query, "y").scores_ for query in sources]
    np.testing.assert_allclose(*scores, rtol=1e-6)
