"""Sparse frames and Arrow's dictionaries give the fit of the plain table."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlogreg import LogisticRegression, SGDLogisticRegression
from reference import make_dense, make_sparse
from sample_tables import make_table


def assert_same_fit(table, plain, y, weight=None, **options):
    expected = LogisticRegression(tol=1e-12, **options).fit(plain, y, weight)
    chunks = [{"X": table, "y": y, "sample_weight": weight}]
    for fit, arguments in (LogisticRegression.fit, (table, y, weight)), (LogisticRegression.fit_chunks, [chunks]):
        model = fit(LogisticRegression(tol=1e-12, **options), *arguments)
        assert_array_equal(model.term_names_, expected.term_names_)
        assert_allclose(model.predict_proba(table), expected.predict_proba(plain), atol=1e-6)
        assert_allclose(expected.predict_proba(table), expected.predict_proba(plain), atol=1e-12)


def sparse_frame(X):
    return pd.DataFrame({f"w{j}": pd.arrays.SparseArray(X[:, j], fill_value=0.0) for j in range(X.shape[1])})


@pytest.mark.parametrize("n_dense", [0, 2, 12])
@pytest.mark.parametrize("missing", ["error", "indicator"])
def test_sparse_columns_beside_others(n_dense, missing):
    (df, y), X = make_table(), make_sparse(600, 9, 2)[0].toarray()
    X[::7, 3], X[:, 5] = np.nan if missing == "indicator" else 1, 0
    dense = pd.DataFrame(make_dense(600, 12)[0][:, :n_dense]).add_prefix("d")
    dummies = pd.get_dummies(df.city, sparse=True)
    parts = [sparse_frame(X), dummies] if not n_dense else [dummies, dense, df["size"], sparse_frame(X)]
    table = pd.concat(parts, axis=1)
    plain = table.apply(lambda column: column.sparse.to_dense() if hasattr(column, "sparse") else column)
    before = table.copy()
    assert_same_fit(table, plain, y, np.arange(600) % 3, missing=missing)
    pd.testing.assert_frame_equal(table, before)
    found, known = (SGDLogisticRegression(missing=missing, random_state=0).fit(X, y) for X in (table, plain))
    assert_allclose(found.predict_proba(table), known.predict_proba(plain), atol=0.05)


def test_the_mean_of_a_sparse_column_counts_its_zeros():
    X, y = make_sparse(600, 4, 2)
    X, weight = X.toarray(), np.arange(600) % 2
    model = LogisticRegression(missing="indicator").fit(sparse_frame(X), y, weight)
    with pytest.warns(UserWarning, match="had none in the fit"):
        found = model.predict_proba(sparse_frame(np.array([[np.nan, 0, 0, 1]])))
    assert_allclose(found, model.predict_proba(sparse_frame(np.array([[X[1::2, 0].mean(), 0, 0, 1]]))))


@pytest.mark.parametrize("fill", [2.0, np.nan])
def test_a_sparse_column_that_omits_another_value_than_zero(fill):
    df, y = make_table()
    plain = df.assign(visits=df.visits.where(df.visits > 2, fill).astype(float))
    table = plain.astype({"visits": pd.SparseDtype(float, fill)})
    assert_same_fit(table, plain, y, missing="indicator")
    if np.isnan(fill):
        with pytest.raises(ValueError, match="'visits' contains NaN"):
            LogisticRegression().fit(table, y)


@pytest.mark.parametrize("missing", ["error", "indicator"])
def test_a_sparse_frame_is_never_made_dense(missing):
    X, y = make_sparse(40_000, 400, 1)
    table, model = pd.DataFrame.sparse.from_spmatrix(X), LogisticRegression(missing=missing).fit(X, y)
    expected = model.predict_proba(X)
    tracemalloc.start()
    found = model.fit(table, y).predict_proba(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * 8 * 40_000 * 400
    assert_allclose(found, expected, atol=1e-4)


def in_chunks(values, encode):
    return pa.chunked_array([encode(pa.array(values[k : k + 200], pa.string())) for k in (0, 600, 200, 400)])


ENCODINGS = {
    "int8": lambda part: part.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
    "uint8": lambda part: part.dictionary_encode().cast(pa.dictionary(pa.uint8(), pa.string())),
    "encoded-nulls": lambda part: part.dictionary_encode(null_encoding="encode"),
    "view": lambda part: part.cast(pa.string_view()),
}


@pytest.mark.parametrize(
    ("encoding", "library"), [(e, library) for e in ENCODINGS for library in ("arrow", "pandas")][:-1]
)
def test_arrow_chunks_with_dictionaries_of_their_own(encoding, library):
    df, y = make_table()
    towns = [None if k % 200 > 190 else f"t{k // 2:03}" for k in range(600)]
    table = pa.table({"income": df.income, "town": in_chunks(towns, ENCODINGS[encoding])})
    table = table if library == "arrow" else table.to_pandas(types_mapper=pd.ArrowDtype)
    assert_same_fit(table, pd.DataFrame({"income": df.income, "town": towns}), y)


def test_a_null_in_the_dictionary_of_the_labels_is_a_missing_label():
    df, y = make_table()
    labels = np.array(["no", "yes"], object)[y]
    labels[207] = None
    with pytest.raises(ValueError, match="missing label, first at row 207"):
        LogisticRegression().fit(df, in_chunks(labels, ENCODINGS["encoded-nulls"]))
