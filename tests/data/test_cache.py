import os
import resource
import sys
import tempfile
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

from fastlogreg import LogisticRegression, SGDLogisticRegression
from fastlogreg.data.partitions import cached, census, dask, spool, stack
from fastlogreg.data.partitions.chunks import Chunks
from fastlogreg.data.partitions.partitioned import as_partitioned
from fastlogreg.data.tables.schema import settle
from reference import gap, make_dense, make_sparse, objective

X, Y = make_dense(3000, 12)
SIZES = {"memory": 256, "both": 0.05, "files": 0}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(cached, "COPY_BYTES", 20_000)
    monkeypatch.setattr(stack, "SLICE", 10_000)
    monkeypatch.setattr(spool, "SLICE", 10_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def cut(X, y, count=3):
    edges = np.linspace(0, len(y), count + 1).astype(int)
    return [(X[rows], y[rows]) for rows in map(slice, edges, edges[1:])]


def once(chunks):
    """A source that fails if it is read again."""
    return iter([chunks]).__next__


def dataset(chunks, cache_size):
    return as_partitioned(Chunks(once(chunks), 1), None, "error", settle, 1, cache_size)


def fit(model, chunks, cache_size):
    model.cache_size = cache_size
    return model.fit_chunks(once(chunks))


def temporary_files(folder):
    """Those that are open or mapped."""
    links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return [line for line in links + Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]


@pytest.mark.parametrize("size", SIZES.values())
@pytest.mark.parametrize(
    "forms",
    [
        (np.int8, np.float32, np.asfortranarray),
        (np.float32, sp.csc_array, np.array),
        (lambda X: sp.coo_array(X, dtype=np.float32), np.int16, sp.csr_matrix),
    ],
)
def test_chunks_of_any_storage_become_one_matrix(forms, size, monkeypatch):
    monkeypatch.setattr(stack, "INT32_VALUES", 20_000)
    values, weight, offset = np.rint(3 * X), np.ones(3000), np.zeros((3000, 3))
    values[2000:] += np.pi
    labels = np.repeat(["c", "a", "b"], [1000, 1500, 500])
    weight[1000:2000], offset[1000:2000] = 1 + np.arange(1000), X[:1000, :3]
    chunks = [{"X": form(part), "y": y} for form, (part, y) in zip(forms, cut(values, labels), strict=True)]
    chunks[1] |= {"sample_weight": weight[1000:2000], "offset": offset[1000:2000]}
    data, classes = dataset(chunks, size)
    np.testing.assert_array_equal(data.features.csr().to_scipy().toarray(), values)
    np.testing.assert_array_equal(classes[data.y.values.astype(int)], labels)
    np.testing.assert_array_equal(data.weight, weight)
    np.testing.assert_array_equal(data.offset, offset)
    assert len({part.dtype for part in data.features.csr().parts[1:]}) == 1


NUMBERS = pd.DataFrame(X).add_prefix("x")
TABLES = {
    "numbers": NUMBERS,
    "blank at first": NUMBERS.assign(town=np.repeat([None, "York", "Ayr"], 1000)),
    "text between numbers": NUMBERS.assign(x1=np.where(X[:, 1] > 0, "York", "Ayr"), one="same", last=X[:, 0] ** 2),
    "numbered columns": pd.DataFrame(X).join(pd.DataFrame({12: np.where(X[:, 1] > 0, "York", "Ayr")})),
    "many levels": NUMBERS[["x0"]].assign(shop=pd.Categorical(np.arange(3000) // 7), flag=X[:, 1] > 0),
    "sparse": NUMBERS[["x0"]].assign(rare=pd.arrays.SparseArray(X[:, 1] * (X[:, 2] > 1), fill_value=0)),
    "gaps": NUMBERS.mask(X > 2),
}


@pytest.mark.parametrize("size", SIZES.values())
@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_once(name, size):
    table, options = TABLES[name], {"missing": "indicator" if name == "gaps" else "error"}
    chunks = cut(table, Y)
    chunks[1] = chunks[1][0].iloc[:, ::-1], chunks[1][1]
    if name == "blank at first":
        chunks[0] = chunks[0][0].assign(town=np.nan), chunks[0][1]
        chunks[2] = pl.from_pandas(chunks[2][0]), chunks[2][1]
    model, whole = fit(LogisticRegression(**options), chunks, size), LogisticRegression(**options).fit(table, Y)
    assert model.term_names_.tolist() == whole.term_names_.tolist()
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-7)


@pytest.mark.parametrize("formula", ["x0 * C(flag) + np.exp(x1)", "x0 + C(day.dt.day_of_week)"])
def test_a_formula_finds_its_columns_in_the_cache(formula):
    table = NUMBERS.assign(flag=X[:, 2] > 0, day=pd.date_range("2020-01-01", periods=3000))
    models = [LogisticRegression(formula=formula, firth=True) for _ in range(2)]
    np.testing.assert_allclose(models[0].fit_chunks(cut(table, Y)).coef_, models[1].fit(table, Y).coef_, atol=1e-7)


def test_sgd_takes_a_cached_table_of_many_numbers():
    table, model = TABLES["text between numbers"], SGDLogisticRegression(random_state=0, tol=None, max_iter=2)
    model.cache_size = None
    expected = model.fit_chunks(cut(table, Y)).coef_
    for size in SIZES.values():
        np.testing.assert_allclose(fit(model, cut(table, Y), size).coef_, expected, atol=1e-12)


@pytest.mark.parametrize("size", [256, 0])
@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (make_sparse(3000, 2000, 12), {"solver": "sdca"}),
        (make_sparse(3000, 2000, 12), {"l1_ratio": 1, "standardize": True, "C": 0.02}),
        (make_dense(300, 800, support=0.02), {"l1_ratio": 1, "C": 0.2}),
        ((X[:, :3], Y), {"firth": True}),
        ((TABLES["text between numbers"], Y), {"firth": True}),
        ((TABLES["text between numbers"], Y), {"solver": "sdca", "C": 0.001}),
    ],
)
def test_every_method_runs_on_the_cache(problem, options, size):
    model, whole = fit(LogisticRegression(**options), cut(*problem), size), LogisticRegression(**options).fit(*problem)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_too_many_rows_for_arrays_by_row_are_still_read_once(l1_ratio, monkeypatch):
    monkeypatch.setattr(cached, "ROW_STATE_BYTES", 1000)
    monkeypatch.setattr(census, "SAMPLE_VALUES", 30_000)
    X, y = make_sparse(8000, 300, 8)
    weight = np.arange(8000) % 3
    chunks = [{"X": part, "y": own, "sample_weight": weight[:2000]} for part, own in cut(X, y, 4)]
    data, classes = dataset(chunks, 0)
    assert not data.random_access
    assert len(data.resident.y) < 3000
    assert data.resident.total_weight == pytest.approx(data.total_weight, rel=0.1)
    weight, options = np.tile(weight[:2000], 4), {"C": 0.1, "l1_ratio": l1_ratio}
    models = LogisticRegression(**options)._fit(data, classes), LogisticRegression(**options).fit(X, y, weight)
    found, known = (objective(X, y, model.coef_, model.intercept_, 0.1, l1_ratio, weight) for model in models)
    assert found == pytest.approx(known, rel=1e-6)


def test_too_many_rows_of_a_table_are_fitted_by_both_estimators(monkeypatch):
    monkeypatch.setattr(cached, "ROW_STATE_BYTES", 1000)
    monkeypatch.setattr(census, "SAMPLE_VALUES", 10_000)
    table = TABLES["text between numbers"]
    expected = LogisticRegression().fit(table, Y).predict_proba(table)
    for model, tolerance in (LogisticRegression(), 1e-6), (SGDLogisticRegression(random_state=0), 0.1):
        np.testing.assert_allclose(fit(model, cut(table, Y), 0).predict_proba(table), expected, atol=tolerance)


def test_neither_the_cache_nor_copies_of_it_outgrow_the_budget():
    def traced(call):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    chunks = [(X, Y)] * 40
    data, _ = dataset(chunks, 1)
    assert traced(lambda: dataset(chunks, 1)) < 40 * X.nbytes / 4
    assert traced(lambda: data.take_columns(np.arange(11))) < 40 * X.nbytes / 10
    assert traced(lambda: data.own_rows(np.arange(0, 120_000, 2))) < 40 * X.nbytes / 5


def test_a_full_disk_falls_back_to_reading_again():
    expected = LogisticRegression().fit_chunks(cut(X, Y)).coef_
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning, match="every pass reads the data again"):  # noqa: PT031
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
        try:
            model = LogisticRegression(cache_size=0).fit_chunks(cut(X, Y))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)


@linux_only
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_no_file_outlives_a_fit_or_an_error(error, tmp_path):
    def failing():
        yield from cut(X, Y)
        assert temporary_files(tmp_path)
        assert not list(tmp_path.iterdir())  # they have no names, so a killed process leaves none either
        raise error

    with pytest.raises(error) as caught:
        dataset(failing(), 0)
    assert caught.traceback
    assert not temporary_files(tmp_path)
    model = fit(LogisticRegression(), cut(X, Y), 0)
    assert not temporary_files(tmp_path)
    assert gap(model, X, Y) < 1e-6


@pytest.mark.parametrize(("size", "fits"), [(256, True), (0.1, False), (None, False)])
def test_dask_partitions_stay_decoded_if_they_fit_the_budget(size, fits, monkeypatch):
    monkeypatch.setattr(dask, "SAMPLE_VALUES", 10_000)
    reads = []
    lazy = da.from_array(X, ((1000, 0, 2000), 12)).map_blocks(lambda part: reads.append(1) or part, meta=X[:0])
    model = LogisticRegression(cache_size=size).fit(lazy, Y)
    assert model.n_passes_ > 2
    assert len(reads) == 3 * (2 if fits else model.n_passes_)
    assert gap(model, X, Y) < 1e-6
