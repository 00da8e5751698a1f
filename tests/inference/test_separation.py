"""Separated terms are marked, and the others have the figures of the limiting fit."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.base import clone

from fastlogreg import LogisticRegression, load
from reference import make_dense, real_data

pytestmark = pytest.mark.filterwarnings("ignore:The classes are perfectly separated", "ignore:Without a penalty")


def summarize(*data, model=(), **options):
    return LogisticRegression(C=np.inf, **dict(model)).fit(*data).summary(*data, **options)


def make_table(empty, classes=2):
    """The level `empty` never has the last class."""
    X, y = make_dense(800, 2, classes)
    table = pd.DataFrame({"x": X[:, 0], "level": np.tile(list("abcd"), 200), "time": 1.7e9 + 1e4 * X[:, 1]})
    return table, np.where((table.level == empty) & (y == classes - 1), 0, y)


@pytest.mark.parametrize("cov_type", ["classical", "HC1", "cluster"])
def test_a_level_without_events_is_as_if_its_rows_were_dropped(cov_type):
    table, y = make_table("c")
    rest, data = (table.level != "c").to_numpy(), (table, y, 1.0 + np.arange(800) % 3, np.cos(np.arange(800)))
    groups, options = np.arange(800) % 60, {"weight_type": "frequency", "cov_type": cov_type}
    ours = summarize(*data, **options, groups=groups if cov_type == "cluster" else None)
    kept = [part[rest] for part in data]
    theirs = summarize(*kept, **options, groups=groups[rest] if cov_type == "cluster" else None)
    assert ours.marks == ["", "", "", "separated", "", ""]
    assert (ours.n_separated, ours.n_clusters) == (200, theirs.n_clusters)
    frame = ours.to_frame()
    assert frame.loc["level[c]"].drop("mark").isna().all()
    assert_allclose(frame.loc[theirs.terms, ["coef", "std_err"]], np.transpose([theirs.coef, theirs.std_err]), 1e-5)
    assert_allclose(ours.joint_tests["level"], theirs.joint_tests["level"], 1e-5)
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood)

    found = ours.predict(table, data[3])
    assert_allclose(found.conf_int[rest], theirs.predict(kept[0], kept[3]).conf_int, 1e-5)
    assert not found.probability[~rest].any()
    assert np.isnan(found.std_err[~rest]).all()
    assert_allclose(ours.influence(*data).cooks_distance[rest], theirs.influence(*kept).cooks_distance, 1e-4)
    assert_allclose(ours.residuals(*data, kind="pearson")[~rest], 0, atol=1e-100)
    effects, expected = ours.marginal_effects(table, None, data[3]), theirs.marginal_effects(kept[0], None, kept[3])
    assert_allclose(effects.std_err[0], 0.75 * expected.std_err[0], 1e-5)
    assert effects.effect[2] == pytest.approx(-ours.predict(table.assign(level="a"), data[3]).probability.mean())
    assert np.isnan([effects.std_err[2], ours.contrast("level[c]").estimate]).all()


@pytest.mark.parametrize("formula", [None, "x + C(level)"])
@pytest.mark.parametrize("empty", ["a", "ab"])
def test_a_separated_reference_gives_way_to_the_first_level_that_is_not(empty, formula):
    table, y = make_table("a")
    table, rest = table[["x", "level"]], ~table.level.isin(list(empty)).to_numpy()
    y, groups = y * rest, np.arange(len(y)) % 51
    model = LogisticRegression(C=np.inf, formula=formula).fit(table, y)
    before = model.coef_table()
    ours = model.summary(table, y, groups=groups)
    theirs = clone(model).fit(table[rest], y[rest]).summary(table[rest], y[rest], groups=groups[rest])
    assert ours.references == theirs.references
    assert [term[-2] for term, mark in zip(ours.terms, ours.marks, strict=True) if mark] == list(empty)
    assert_allclose(ours.to_frame().loc[theirs.terms, ["coef", "std_err"]].T, [theirs.coef, theirs.std_err], 1e-5)
    found, expected = (each.marginal_effects(table[rest]).to_frame() for each in (ours, theirs))
    assert_allclose(found.std_err[expected.index], expected.std_err, 1e-5)
    assert model.coef_table().equals(before)


@pytest.mark.parametrize("base_class", [0, 2])
def test_a_reference_that_lacks_one_of_several_classes_gives_way_too(base_class):
    table, y = make_table("a", 3)
    ordered = table.astype({"level": pd.CategoricalDtype(list("bacd"))})
    ours, theirs = (
        LogisticRegression(C=np.inf).fit(own, y).summary(own, y, base_class=base_class) for own in (table, ordered)
    )
    assert ours.terms == theirs.terms
    assert_allclose([ours.coef, ours.std_err], [theirs.coef, theirs.std_err], 1e-4)


def test_the_other_levels_still_compare_if_a_separated_reference_must_stay():
    table, y = make_table("a")
    rest = table.level != "a"
    ours = LogisticRegression(C=np.inf, bounds={"x": (-99, 99)}).fit(table, y).summary(table, y)
    theirs = summarize(table[rest], y[rest])
    assert ours.marks == ["separated", "", *["separated"] * 3, ""]
    assert "reference level level[a] is itself separated" in str(ours)
    found = ours.contrast([{"level[d]": 1, "level[b]": -1}, "x"])
    assert_allclose([found.estimate, found.std_err], [theirs.coef[[3, 1]], theirs.std_err[[3, 1]]], 1e-5)
    assert_allclose(ours.joint_tests["level"], theirs.joint_tests["level"], 1e-5)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_level_that_lacks_one_class_blocks_only_that_class(chunked):
    table, y = make_table("c", 3)
    model = LogisticRegression(C=np.inf).fit(table, y)
    ours = model.summary([(table[:300], y[:300]), (table[300:], y[300:])]) if chunked else model.summary(table, y)
    assert np.argwhere(np.isnan(ours.std_err)).tolist() == [[1, 3]]
    assert list(ours.to_frame().query("mark != ''").index) == [(2, "level[c]")]
    # One row of the missing class, with next to no weight, gives a finite fit that is close to the limit.
    padded = pd.concat([table, table[2:3]]), np.append(y, 2), np.append(np.ones(800), 1e-6)
    near, known = summarize(*padded, weight_type="frequency", model={"tol": 1e-12}), np.isfinite(ours.std_err)
    assert_allclose([ours.coef[known], ours.std_err[known]], [near.coef[known], near.std_err[known]], 1e-4)
    found, expected = ours.predict(table[:4]), near.predict(table[:4])
    assert np.argwhere(np.isnan(found.std_err)).tolist() == [[2, 2]]
    assert_allclose(found.conf_int[:, :2], expected.conf_int[:, :2], 1e-4)


def test_columns_are_dropped_from_a_separated_fit():
    table, y = make_table("c")
    ours = summarize(table.assign(copy=2 * table.x), y)
    dropped = ours.drop1(table.assign(copy=2 * table.x), y).to_frame()
    assert dropped.df.tolist() == [0, 3, 1, 0]
    for name in "level", "time":
        assert_allclose(dropped.statistic[name], ours.compare(summarize(table.drop(columns=name), y))[0], atol=1e-5)


def pairs_of(X, y):
    """The gradient of the margin of each row's class over each other, in the coefficients of all but the first."""
    classes = np.eye(y.max() + 1)[:, 1:]
    rows, rivals = np.nonzero(y[:, None] != np.arange(len(classes)))
    design = np.column_stack((np.ones(len(y)), X))[rows]
    return ((classes[y[rows]] - classes[rivals])[..., None] * design[:, None]).reshape(len(rows), -1), rows


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(12))
def test_small_tables_against_a_linear_program(seed, classes):
    rng = np.random.default_rng(seed)
    n = rng.integers(35, 70)
    X = np.column_stack((rng.random((n, 6)) < rng.uniform(0.03, 0.3, 6), rng.normal(size=(n, 2))))
    y = (X @ rng.normal(size=(8, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)
    y = np.unique(y, return_inverse=True)[1]
    (pairs, rows), ours = pairs_of(X, y), summarize(sp.csr_array(X) if seed % 2 else X, y)
    (count, size), known = pairs.shape, np.isfinite(ours.std_err)
    # The most pairs whose margins can all be 1 or more, while none is negative.
    gains, bounds = np.append(np.zeros(size), -np.ones(count)), [(None, None)] * size + [(0, 1)] * count
    rest = linprog(gains, np.hstack((-pairs, np.eye(count))), np.zeros(count), bounds=bounds).x[size:] < 0.5
    kept = np.unique(rows[rest])
    assert ours.n_separated == n - len(kept)
    design = pairs[rest] * np.resize(~np.isin(ours.marks, ["collinear", "constant"]), size)
    ranks = [np.linalg.matrix_rank(np.delete(design, j, axis=1)) for j in range(size)]
    assert (known.ravel() == (ranks < np.linalg.matrix_rank(design))).all()
    if classes == 2:
        theirs = summarize(X[kept], y[kept])
        assert_allclose([ours.coef[known], ours.std_err[known]], [theirs.coef[known], theirs.std_err[known]], 1e-4)


def test_a_saved_model_keeps_its_direction(tmp_path):
    table, y = make_table("c")
    LogisticRegression(C=np.inf).fit(table, y).save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").summary(table, y).n_separated == 200


def test_a_record_without_a_direction_asks_for_a_new_fit():
    table, y = make_table("c")
    model = LogisticRegression(C=np.inf).fit(table, y)
    del model._record["separation"]
    with pytest.raises(ValueError, match="fit again"):
        model.summary(table, y)


def test_the_census():
    table = pd.read_csv(real_data("adult.csv.gz"))
    ours = summarize(table, "income")
    assert {term: mark for term, mark in zip(ours.terms, ours.marks, strict=True) if mark} == {
        "workclass[Never-worked]": "separated",
        "education_num": "collinear",
        "occupation[Transport-moving]": "collinear",
        "native_country[Holand-Netherlands]": "separated",
    }


def test_the_example_on_flights(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "reason_codes.py"))
    assert re.search(r"dest\[LEX\].*separated", capsys.readouterr().out)
