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
    assert model.score(parts, da.from_array(y, 1234)) == model.score(X, y)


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
        LogisticRegressionCV().fit(parts[["a"]], parts["y"])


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
