import os
import signal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from distributed import Client, LocalCluster

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression
from reference import gap, make_dense, make_sparse, objective

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sending large graph", "ignore:Running on a single-machine", "ignore::ResourceWarning"
)


@pytest.fixture(scope="module", autouse=True)
def client(backend):
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"FASTLOGREG_BACKEND": backend}}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its status pages would want a fixed port
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_arrays_give_the_in_memory_fit_and_lazy_predictions():
    X, y = make_dense(9000, 6, 3)
    rng = np.random.default_rng(0)
    weight, offset = rng.exponential(size=9000), rng.normal(size=(9000, 3))
    parts = da.from_array(X, ((4000, 0, 5000), (4, 2)))
    model = LogisticRegression().fit(parts, da.from_array(y, 1234), weight, da.from_array(offset, 999))
    assert gap(model, X, y, weight, offset) < 1e-3
    for method in model.predict, model.predict_proba, model.predict_log_proba, model.decision_function:
        lazy = method(parts, offset)
        assert isinstance(lazy, da.Array)
        np.testing.assert_allclose(lazy.compute(), method(X, offset), rtol=1e-12)
    assert model.score(parts, da.from_array(y, 1234), offset=0) == model.score(X, y, offset=0)


def test_sparse_blocks_under_l1():
    X, y = make_sparse(4000, 300, 8)
    parts = da.from_array(sp.csr_matrix(X), (1500, -1), asarray=False)
    models = [LogisticRegression(l1_ratio=1).fit(data, y) for data in (parts, X)]
    found, known = (objective(X, y, m.coef_, m.intercept_, 1, 1) for m in models)
    assert found == pytest.approx(known, rel=1e-6)
    np.testing.assert_allclose(models[0].predict_proba(parts).compute(), models[0].predict_proba(X))


def test_data_frames_with_categories():
    X, y = make_dense(3000, 2)
    frame = pd.DataFrame(
        {"a": X[:, 0], "town": np.repeat(["York", "Bath", "Ayr"], 1000), "y": np.array(["no", "yes"])[y]}
    )
    parts = dd.from_pandas(frame, 4)
    model = LogisticRegression(C=np.inf).fit(parts[["a", "town"]], parts["y"])
    whole = LogisticRegression(C=np.inf).fit(frame[["a", "town"]], frame["y"])
    assert model.term_names_.tolist() == whole.term_names_.tolist()
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-6)
    np.testing.assert_array_equal(model.predict(parts[["town", "a"]]).compute(), whole.predict(frame[["a", "town"]]))
    expected = whole.summary(frame[["a", "town"]], frame["y"]).std_err
    np.testing.assert_allclose(model.summary(parts[["a", "town"]], parts["y"]).std_err, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="same partitions"):
        LogisticRegression().fit(parts[["a"]], frame["y"])
    with pytest.raises(ValueError, match="in memory"):
        LogisticRegressionCV(cv=[([0], [1])]).fit(parts[["a"]], parts["y"])


def test_a_worker_may_die_during_the_fit(tmp_path):
    X, y = make_dense(8000, 4)

    def fragile(block, block_id=None):
        """Kill the worker that reads the last block for the second time."""
        if block_id == (3, 0):
            with Path(tmp_path, "reads").open("a") as reads:
                reads.write("x")
            if Path(tmp_path, "reads").read_text() == "xx":
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    model = LogisticRegression().fit(da.from_array(X, (2000, -1)).map_blocks(fragile, meta=X[:0]), y)
    assert len(Path(tmp_path, "reads").read_text()) > 2
    assert gap(model, X, y) < 1e-6


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_labels_stay_in_line_through_file_fusion_and_shuffles(tmp_path, scheduler):
    X, y = make_dense(2400, 8)
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(y=y, key=np.arange(2400) % 7)
    dd.from_pandas(frame, 12).to_parquet(tmp_path)
    with dask.config.set({"scheduler": scheduler, "dataframe.shuffle.method": "disk"}):
        for parts in dd.read_parquet(tmp_path), dd.read_parquet(tmp_path).sort_values("key"):
            model = LogisticRegression().fit(parts[list("abcdefgh")], parts["y"])
            assert gap(model, X, y) < 1e-6
            assert model.score(parts[list("abcdefgh")], parts["y"]) == model.score(frame, y)
    for call in SGDLogisticRegression().fit, SGDLogisticRegression().partial_fit:
        with pytest.raises(ValueError, match="LogisticRegression"):
            call(parts[["a"]], parts["y"])


def test_more_partitions_than_the_client_adds_up():
    X, y = make_dense(4000, 3)
    parts = da.from_array(X, (100, -1))
    model = LogisticRegression().fit(parts, np.array(["no", "yes"])[y])
    assert gap(model, X, y) < 1e-6
    with pytest.raises((ValueError, TypeError), match=r"[Mm]ix|same type"):
        model.score(parts, y)


COLUMNS = ["a", "b"]
KEYS = pd.DataFrame({"key": range(7), "z": range(7)})
REORDERINGS = {
    "sort_values": lambda parts: parts.sort_values("key"),
    "set_index": lambda parts: parts.set_index("key"),
    "merge": lambda parts: parts.merge(dd.from_pandas(KEYS, 3), on="key", broadcast=False),
    "shuffle": lambda parts: parts.shuffle("key"),
}


@pytest.fixture
def stored(tmp_path):
    """A model, and a frame in files that Dask groups differently as more or fewer columns are read."""
    X, y = make_dense(1200, 8)
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(y=y, key=np.arange(1200) % 7)
    dd.from_pandas(frame, 12).to_parquet(tmp_path, compute_kwargs={"scheduler": "synchronous"})
    return LogisticRegression().fit(frame[COLUMNS], y), dd.read_parquet(tmp_path)


@pytest.mark.parametrize("method", ["tasks", "p2p"])
@pytest.mark.parametrize("reordering", REORDERINGS)
def test_predictions_line_up_with_a_reordered_frame(stored, reordering, method):
    model, parts = stored
    with dask.config.set(
        {"dataframe.shuffle.method": method} | ({"scheduler": "threads"} if method == "tasks" else {})
    ):
        X = REORDERINGS[reordering](parts)[COLUMNS]
        np.testing.assert_allclose(model.predict_proba(X).compute(), model.predict_proba(X.compute()))


@pytest.mark.parametrize("reordering", REORDERINGS)
def test_a_frame_whose_order_does_not_repeat_asks_for_persist(stored, reordering):
    model, parts = stored
    with dask.config.set({"dataframe.shuffle.method": "disk", "scheduler": "threads"}):
        parts = REORDERINGS[reordering](parts)
        with pytest.warns(UserWarning, match="persist"):
            model.predict(parts[COLUMNS])
        parts = parts.persist()
        frame, found = parts.compute(), model.predict_proba(parts[COLUMNS], parts["c"]).compute()
        np.testing.assert_allclose(found, model.predict_proba(frame[COLUMNS], frame["c"]))


def test_labels_in_another_order_than_their_rows_are_refused(stored):
    model, parts = stored
    with dask.config.set(scheduler="synchronous"):
        X, y = parts[COLUMNS].map_partitions(pd.DataFrame.sort_values, "a"), parts["y"]
        for call in model.fit, model.score:
            with pytest.raises(ValueError, match=r"X and y hold the same rows in different orders.*persist"):
                call(X, y)


def test_columns_may_have_the_names_of_array_attributes():
    X, y = make_dense(600, 3)
    frame = pd.DataFrame(X, columns=["chunks", "rechunk", "data"])
    parts, whole = dd.from_pandas(frame.assign(y=y), 3), LogisticRegression().fit(frame, y)
    model = LogisticRegression().fit(parts[list(frame)], parts["y"])
    np.testing.assert_allclose(model.predict_proba(parts).compute(), whole.predict_proba(frame), atol=1e-6)


def test_an_xarray_of_dask_blocks():
    X, y = make_dense(600, 3)
    parts = xr.DataArray(da.from_array(X, (200, 2)))
    for labels in xr.DataArray(y), xr.DataArray(da.from_array(y, 150)):
        model = LogisticRegression().fit(parts, labels)
        assert gap(model, X, y) < 1e-6
    np.testing.assert_allclose(model.predict_proba(parts).compute(), model.predict_proba(X))
