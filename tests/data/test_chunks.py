import io
import sqlite3
import threading
import tracemalloc
from contextlib import closing
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from fastlogreg import LogisticRegression, SGDLogisticRegression
from fastlogreg.data.partitions import census, chunks
from reference import gap, make_dense, make_sparse, objective


@pytest.fixture
def small_sample(monkeypatch):
    """Make the data larger than the sample that a fit may keep."""
    for module in census, chunks:
        monkeypatch.setattr(module, "SAMPLE_VALUES", 60_000)


@pytest.fixture(params=[None, 256], ids=["uncached", "cached"])
def cache_size(request):
    return request.param


def cut(X, y, *edges):
    edges = [0, *edges, len(y)]
    return [(X[a:b], y[a:b]) for a, b in pairwise(edges)]


def assert_same_optimum(model, X, y):
    best = LogisticRegression(**model.get_params() | {"tol": 1e-10}).fit(X, y)
    found, known = (objective(X, y, m.coef_, m.intercept_, m.C, m.l1_ratio) for m in (model, best))
    assert model.converged_
    assert found == pytest.approx(known, rel=1e-6)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("classes", [2, 3])
def test_tall_dense_data_are_read_at_most_six_times(classes):
    X, y = make_dense(120_000, 10, classes)
    X, y = X[np.argsort(y)] * 10.0 ** np.arange(-5, 5) + 1000, np.sort(y)
    reads = []

    def source():
        reads.append(1)
        return iter(cut(X, y, 0, 1, 30_000, 30_000, 31_000, 90_000))

    model = LogisticRegression(cache_size=None).fit_chunks(source)
    assert gap(model, X, y) < 0.02
    assert len(reads) == model.n_passes_ <= 6


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    "problem", [make_dense(20_000, 20), make_dense(600, 1500, support=0.02), make_sparse(9000, 7000, 12)]
)
def test_every_penalty_gives_the_optimum_of_fit(problem, l1_ratio):
    model = LogisticRegression(C=0.2, l1_ratio=l1_ratio, cache_size=None).fit_chunks(cut(*problem, 100, 350))
    assert_same_optimum(model, *problem)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd"])
def test_weights_offsets_and_options_with_mixed_storage(solver, cache_size):
    X, y = make_dense(900, 5, 3)
    rng = np.random.default_rng(0)
    weight, offset, y = rng.integers(0, 3, 900), rng.normal(size=(900, 3)), np.array(["b", "c", "a"])[y]
    weight[600:], offset[:300] = 1, 0
    options = {"class_weight": "balanced", "standardize": True, "bounds": (-0.3, None), "solver": solver}
    parts = [
        {"X": X[:300].tolist(), "y": y[:300].tolist(), "sample_weight": weight[:300]},
        {"X": sp.csc_array(X[300:600]), "y": y[300:600], "sample_weight": weight[300:600], "offset": offset[300:600]},
        {"X": np.asfortranarray(X[600:]), "y": pd.Series(y[600:]), "offset": offset[600:]},
    ]
    model, whole = (
        LogisticRegression(**options, cache_size=cache_size).fit_chunks(parts),
        LogisticRegression(**options).fit(X, y, weight, offset),
    )
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-6)
    assert model.classes_.tolist() == ["a", "b", "c"]


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("C", [1, np.inf])
def test_levels_and_columns_of_tables_match_by_name(C, cache_size):
    X, y = make_dense(30_000, 2)
    frame = pd.DataFrame({"a": X[:, 0], "town": np.repeat(["York", "Bath", "Ayr"], 10_000), "b": X[:, 1]})
    frame.loc[[5, 20_005], "b"], y[[5, 20_005]] = np.nan, [0, 1]
    parts = cut(frame, y, 9000, 21_000)
    parts[1:] = [
        (pl.from_pandas(parts[1][0][["b", "a", "town"]]), parts[1][1]),
        (pa.table(parts[2][0].to_dict("list")), parts[2][1]),
    ]
    model = LogisticRegression(C=C, missing="indicator", cache_size=cache_size).fit_chunks(parts)
    whole = LogisticRegression(C=C, missing="indicator").fit(frame, y)
    assert model.term_names_.tolist() == whole.term_names_.tolist()
    np.testing.assert_allclose(model.predict_proba(frame), whole.predict_proba(frame), atol=0.02)


def test_only_a_few_chunks_are_held_and_the_next_is_read_meanwhile(small_sample):
    X, y = make_dense(5000, 40)
    readers = set()

    def source():
        for _ in range(60):
            readers.add(threading.current_thread())
            yield X.copy(), y

    LogisticRegression(cache_size=None).fit_chunks(lambda: iter([(X, y)] * 3))
    tracemalloc.start()
    model = LogisticRegression(cache_size=None).fit_chunks(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * X.nbytes
    assert threading.current_thread() not in readers
    assert gap(model, X, y, np.full(5000, 60.0)) < 0.02


def test_chunks_may_come_in_another_order_each_time():
    X, y = make_dense(1000, 3)
    rng = np.random.default_rng(0)
    model = LogisticRegression(cache_size=None).fit_chunks(
        lambda: cut(X[(rows := rng.permutation(1000))], y[rows], rng.integers(900))
    )
    assert gap(model, X, y) < 1e-9


X, Y = make_dense(200, 3)


def changing(second):
    versions = iter([[(X, Y)]])
    return lambda: next(versions, second)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: iter([(X, Y)]), "only once"),
        (lambda: [(X, Y), (X[:, :2], Y)], "one has 3 and one 2"),
        (lambda: [(X, Y), (X, Y.astype(str))], "mixes labels"),
        (lambda: [(X, Y), (pd.DataFrame(X, columns=list("abc")), Y)], "every chunk must be a table"),
        (lambda: [(X[:0], Y[:0])], "no rows"),
        (lambda: [(X[Y == 1], Y[Y == 1])] * 2, "only one class"),
        (lambda: [(X, Y), (np.where(X > 3, np.nan, X), Y)], "NaN"),
    ],
)
def test_bad_chunks_are_refused_and_leave_the_model_alone(source, message, cache_size):
    model = LogisticRegression(cache_size=cache_size).fit(X, Y)
    coef = model.coef_
    with pytest.raises(ValueError, match=message):
        model.fit_chunks(source())
    assert model.coef_ is coef


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: (lambda same: lambda: same)(iter([(X, Y)])), "only once"),
        (lambda: changing([]), "changed between passes"),
        (lambda: changing([(X[1:], Y[1:])]), "changed between passes"),
        (lambda: changing([(X + 1e-4, Y)]), "changed between passes"),
        (lambda: changing([(X[:, ::-1], Y)]), "changed between passes"),
        (lambda: changing([(X, Y[::-1])]), "changed between passes"),
        (lambda: changing([(X, Y + 1)]), "changed between passes"),
    ],
)
def test_without_the_cache_every_pass_must_give_the_same_rows(source, message):
    model = LogisticRegression(cache_size=None).fit(X, Y)
    coef = model.coef_
    with pytest.raises(ValueError, match=message):
        model.fit_chunks(source())
    assert model.coef_ is coef


def test_a_summary_of_chunks_equals_that_of_the_whole(cache_size):
    X, y = make_dense(3000, 2)
    frame = pd.DataFrame({"a": X[:, 0], "town": np.repeat(["York", "Bath", "Ayr"], 1000)})
    model = LogisticRegression(C=np.inf, cache_size=cache_size).fit_chunks(cut(frame, y, 900))
    whole, parts = model.summary(frame, y, cov_type="HC1"), model.summary(cut(frame, y, 1500), cov_type="HC1")
    np.testing.assert_allclose(parts.std_err, whole.std_err, rtol=1e-8)
    with pytest.raises(ValueError, match="fitted"):
        model.summary(cut(frame, y, 900)[1:])
    with pytest.raises(ValueError, match="in memory"):
        LogisticRegression(firth=True, cache_size=None).fit_chunks(cut(frame, y, 900))


def test_a_reader_may_guess_another_type_for_a_stretch_of_blanks(cache_size):
    frame = pd.DataFrame({"a": X[:, 0], "town": ["York", "Bath"] * 90 + [None] * 20, "y": Y})
    text = frame.to_csv(index=False)
    model = LogisticRegression(cache_size=cache_size).fit_chunks(
        lambda: ((c, c.pop("y")) for c in pd.read_csv(io.StringIO(text), chunksize=90))
    )
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(frame[["a", "town"]], Y).coef_, atol=1e-7)


@pytest.mark.parametrize("estimator", [LogisticRegression, SGDLogisticRegression])
def test_a_huge_column_does_not_hide_a_change_in_another(estimator, monkeypatch):
    monkeypatch.setattr(model := estimator(), "cache_size", None)
    stamped = np.column_stack([X, 1.7e15 + 1e9 * np.arange(200)])
    versions = iter([[(stamped, Y)]])
    with pytest.raises(ValueError, match="changed between passes"):
        model.fit_chunks(lambda: next(versions, [(stamped * [-3, 1, 1, 1], Y)]))


def test_a_reader_stays_in_one_thread_and_a_fault_names_its_chunk(cache_size):
    def source():
        with closing(sqlite3.connect(":memory:")) as database:
            yield X, Y
            yield np.array(database.execute("select 1, 2, 1e999").fetchall()), [1]

    with pytest.raises(ValueError, match=r"(?s)infinity.*in chunk 1"):
        LogisticRegression(cache_size=cache_size).fit_chunks(source)


@pytest.mark.usefixtures("small_sample")
def test_a_rare_class_costs_no_extra_reads():
    X, y = make_dense(200_000, 5, shift=-11.5)
    model = LogisticRegression(class_weight="balanced", cache_size=None).fit_chunks(cut(X, y, 70_000, 140_000))
    assert y.sum() < 300
    assert model.n_passes_ <= 6


BUFFERS = {
    "array": lambda X: X,
    "sparse": lambda X: sp.csr_array((X.T.ravel(), np.tile(np.arange(4), 500), np.arange(0, 2001, 4))),
    "by-column": lambda X: sp.csc_array((X.T.ravel(), np.tile(np.arange(500), 4), np.arange(0, 2001, 500))),
    "pandas": lambda X: pd.DataFrame(X, columns=list("abcd"), copy=False),
    "polars": pl.from_numpy,
    "arrow": lambda X: pa.table(list(X.T), list("abcd")),
    "mixed": lambda X: pd.DataFrame(X, columns=list("abcd"), copy=False).assign(town=["Ayr", "York"] * 250),
}


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), SGDLogisticRegression(random_state=0, tol=None, max_iter=3)]
)
@pytest.mark.parametrize("form", BUFFERS)
def test_a_reader_may_reuse_its_buffers(form, estimator, cache_size):
    estimator.cache_size = cache_size
    X, y = make_dense(4000, 4)
    values = np.column_stack([X, y, 1 + np.arange(4000) % 3, np.sin(np.arange(4000))])

    def as_chunk(part):
        return {"X": BUFFERS[form](part[:, :4]), "y": part[:, 4], "sample_weight": part[:, 5], "offset": part[:, 6]}

    def source():
        buffer = np.empty((500, 7), order="F")
        for buffer[:] in np.split(values, 8):
            yield as_chunk(buffer)
        buffer[:] = np.nan

    expected = estimator.fit_chunks([as_chunk(np.asfortranarray(part)) for part in np.split(values, 8)]).coef_
    np.testing.assert_array_equal(estimator.fit_chunks(source).coef_, expected)
