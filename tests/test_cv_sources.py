"""Paths, cross-validation and clusters on chunks, queries and Dask, and folds that run together."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, PredefinedSplit

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path
from fastlogreg.data.groups import row_hashes
from fastlogreg.data.inputs import as_features
from fastlogreg.data.partitions import cached, census, chunks, dask
from fastlogreg.data.tables.table import Table
from reference import make_dense, make_sparse, objective

CS = [0.003, 0.1]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    for module in census, chunks, dask:
        monkeypatch.setattr(module, "SAMPLE_VALUES", 4000)


def cut(size, **arrays):
    starts = range(0, len(arrays["y"]), size)
    return [{name: values[start : start + size] for name, values in arrays.items()} for start in starts]


def splitter(X, groups=None, n_folds=3):
    return PredefinedSplit(row_hashes(as_features(X), groups, 0) % n_folds)


def assert_same(ours, expected):
    assert_allclose(ours.scores_, expected.scores_, atol=2e-3)
    assert_allclose(ours.coefs_paths_, expected.coefs_paths_, atol=1e-2)
    assert_allclose(ours.coef_, expected.coef_, atol=1e-2)
    assert_array_equal(ours.classes_, expected.classes_)


def test_hashes_ignore_storage_and_spread_evenly():
    X = np.random.default_rng(0).integers(-3, 4, (6000, 9))
    hashes = row_hashes(as_features(X), None, 0)
    for same in X.astype(np.float32), -np.asfortranarray(-X * 1.0), sp.csr_array(X), sp.csc_array(X * 1.0):
        assert_array_equal(row_hashes(as_features(same), None, 0), hashes)
    assert np.abs(np.bincount(hashes % 4) - 1500).max() < 150
    assert 0.2 < np.mean(hashes % 4 == row_hashes(as_features(X), None, 1) % 4) < 0.3
    frame = pd.DataFrame({"a": [1, 1, 2, np.nan], "b": ["x", "y", None, "y"]})
    hashes = row_hashes(Table(frame), None, 0)
    assert len(set(hashes)) == 4
    other = pl.DataFrame({"b": ["y", None, "y"], "a": [None, 2, 1]})
    assert_array_equal(row_hashes(Table(other), None, 0), hashes[:0:-1])


@pytest.mark.parametrize("cache", ["none", "whole", "views"])
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"class_weight": "balanced", "standardize": True}),
        (2, {"scoring": "accuracy", "l1_ratios": [0, 1]}),
        (3, {"scoring": "balanced_accuracy", "class_weight": {0: 2.0}}),
        (3, {"class_weight": {0: 0.0}}),
    ],
)
def test_chunks_match_the_same_folds_in_memory(n_classes, options, cache, monkeypatch):
    monkeypatch.setattr(cached, "ROW_STATE_BYTES", 0)
    X, y = make_dense(2400, 4, n_classes)
    rows = {"X": X, "y": y, "sample_weight": 1.0 + np.arange(2400) % 3}
    if n_classes == 2:
        rows["offset"] = np.sin(X[:, 0])
    expected = LogisticRegressionCV(Cs=CS, cv=splitter(X), **options).fit(**rows)
    order = np.argsort(y)
    model = LogisticRegressionCV(Cs=CS, cv=3, cache_size={"none": None, "whole": 256, "views": 0}[cache], **options)
    assert_same(model.fit_chunks(cut(900, **{name: own[order] for name, own in rows.items()})), expected)


@pytest.mark.parametrize("kind", ["chunks", "query", "dask"])
def test_groups_give_folds_and_clusters(kind):
    X, y = make_dense(2000, 3)
    groups = np.array([f"g{k % 61}" for k in range(2000)])
    model, plain = LogisticRegressionCV(Cs=CS, cv=3, cache_size=None), LogisticRegression(C=np.inf)
    if kind == "chunks":
        parts = cut(700, X=X, y=y, groups=groups)
        model.fit_chunks(parts)
        summary = plain.fit_chunks(parts).summary(parts)
    elif kind == "query":
        query = pl.DataFrame(X).with_columns(y=y, id=groups).lazy()
        model.fit(query, "y", groups="id")
        summary = plain.fit(query.drop("id"), "y").summary(query, "y", groups="id")
    else:
        *arrays, lazy = (da.from_array(own, (1000, *own.shape[1:])) for own in (X, y, groups))
        model.fit(*arrays, groups=lazy)
        summary = plain.fit(*arrays).summary(*arrays, groups=lazy)
    assert_same(model, LogisticRegressionCV(Cs=CS, cv=splitter(X, groups)).fit(X, y))
    assert_allclose(summary.std_err, plain.fit(X, y).summary(X, y, groups=groups).std_err, 1e-4)


@pytest.mark.parametrize("cache_size", [None, 256])
def test_counts_hold_out_whole_rows(cache_size):
    X, y = make_dense(2000, 3)
    rows = {"X": X, "y": 2.0 * y + np.arange(2000) % 2, "trials": np.full(2000, 3)}
    model = LogisticRegressionCV(Cs=CS, cv=3, cache_size=cache_size).fit_chunks(cut(700, **rows))
    assert_same(model, LogisticRegressionCV(Cs=CS, cv=splitter(X)).fit(**rows))


def test_folds_share_each_read():
    X, y = make_dense(2400, 4)
    reads = []

    def read():
        reads[-1] += 1
        return cut(1200, X=X, y=y)

    for n_folds in 2, 8:
        reads.append(0)
        assert LogisticRegressionCV(Cs=CS, cv=n_folds, cache_size=None).fit_chunks(read).n_passes_ == reads[-1]
    assert reads[1] < 1.5 * reads[0]


@pytest.mark.parametrize("kind", ["chunks", "dask"])
def test_a_path_on_partitions_is_optimal(kind):
    X, y = make_dense(1500, 120)
    source = (cut(800, X=X, y=y),) if kind == "chunks" else (da.from_array(X, (800, -1)), da.from_array(y, 800))
    Cs = np.geomspace(0.005, 0.015, 4)
    ours, expected = logistic_path(*source, Cs=Cs, cache_size=None), logistic_path(X, y, Cs=Cs)
    assert ours.converged.all()
    for i, C in enumerate(Cs):
        assert_allclose(*(objective(X, y, own.coefs[i], own.intercepts[i], C, 1) for own in (ours, expected)), 2e-6)


def test_refusals_and_warnings():
    X, y = make_dense(2000, 3)
    parts = cut(1000, X=X, y=y)
    for options, message in [
        ({"cv": KFold()}, "number of folds"),
        ({"cv": 1}, "number of folds"),
        ({"scoring": "roc_auc", "cache_size": None}, "roc_auc"),
        ({"scoring": lambda model, X, y: 0.0}, "make_scorer"),
    ]:
        with pytest.raises(ValueError, match=message):
            LogisticRegressionCV(**options).fit_chunks(parts)
    with pytest.raises(ValueError, match="groups, or none"):
        LogisticRegressionCV().fit_chunks([parts[0] | {"groups": 1}, parts[1]])
    for cache_size in None, 256:
        with pytest.warns(UserWarning, match="distinct rows"):
            LogisticRegressionCV(Cs=CS, cv=2, cache_size=cache_size).fit_chunks(
                cut(1000, X=np.median(X, axis=0) < X, y=y)
            )
    options = {"Cs": CS, "scoring": "roc_auc"}
    expected = LogisticRegressionCV(cv=splitter(X), **options).fit(X, y)
    assert_same(LogisticRegressionCV(cv=3, **options).fit_chunks(parts), expected)


@pytest.mark.parametrize("kind", ["lockstep", "standardized", "sparse"])
def test_folds_that_run_together_match_single_fits_and_repeat(kind):
    X, y = make_sparse(900, 400, 10) if kind == "sparse" else make_dense(900, 30, 3 if kind == "standardized" else 2)
    options = {} if kind == "sparse" else {"solver": "lbfgs", "standardize": kind == "standardized"}
    Cs = [*CS, 0.01, 0.03]
    model, again = (LogisticRegressionCV(Cs=Cs, cv=KFold(4), n_threads=3, **options).fit(X, y) for _ in range(2))
    assert_array_equal(model.coefs_paths_, again.coefs_paths_)
    assert model.n_passes_ == again.n_passes_
    for k, (train, test) in enumerate(KFold(4).split(X)):
        alone = LogisticRegression(C=CS[1], **options).fit(X[train], y[train])
        assert_allclose(model.scores_[k, 0, 1], -log_loss(y[test], alone.predict_proba(X[test])), 1e-3)
