"""Counts and soft labels give the fit of the rows that they stand for."""

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression, logistic_path
from fastlogreg.data.partitions import cached, census, chunks, dask
from fastlogreg.solvers import small


def cells(n_classes, n=120, d=4, most=9):
    """X, y and trials, some of them zero; then the row and the label of each trial."""
    rng = np.random.default_rng(n_classes)
    X, trials = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.7), rng.integers(0, most, n)
    counts = rng.multinomial(trials, softmax(X @ rng.normal(size=(d, n_classes)) / d**0.5, axis=1))
    rows, labels = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), n_classes)
    return X, counts[:, 1] if n_classes == 2 else counts, trials, rows, labels


def assert_same(model, other, atol=1e-6):
    assert model.classes_.tolist() == other.classes_.tolist()
    assert_allclose(model.coef_, other.coef_, atol=atol)
    assert_allclose(model.intercept_, other.intercept_, atol=atol)


@pytest.fixture(params=["small", "general"])
def either_solver(request, monkeypatch):
    if request.param == "general":
        monkeypatch.setattr(small, "MOST_UNKNOWNS", 0)


@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"C": np.inf},
        {"C": 0.1, "l1_ratio": 0.7, "standardize": True},
        {"bounds": (0, None), "class_weight": "balanced"},
        {"class_weight": {0: 3, 1: 0.5}},
    ],
)
def test_counts_equal_the_expanded_rows(n_classes, storage, options):
    X, y, trials, rows, labels = cells(n_classes)
    rng = np.random.default_rng(0)
    weight, offset = rng.random(len(X)), rng.normal(size=y.shape)
    model = LogisticRegression(tol=1e-12, **options).fit(storage(X), y, weight, offset, trials=trials)
    expanded = LogisticRegression(tol=1e-12, **options).fit(X[rows], labels, weight[rows], offset[rows])
    assert_same(model, expanded, 1e-5)
    assert_allclose(model.history_["objective"][-1], expanded.history_["objective"][-1])
    assert_allclose(model.score(X, y, weight, offset, trials), model.score(X[rows], labels, weight[rows], offset[rows]))


@pytest.mark.parametrize(
    ("n_classes", "solver"), [(2, "sdca"), (3, "sdca"), (3, "gd"), (9, "lbfgs"), (9, "newton"), (40, "auto")]
)
def test_the_gap_bounds_the_distance_from_the_expanded_optimum(n_classes, solver):
    X, y, trials, rows, labels = cells(n_classes, n=400)

    def objective(model):
        z = model.decision_function(X[rows])
        logs = log_softmax(np.column_stack((0 * z, z)) if z.ndim == 1 else z, axis=1)
        return -0.1 * logs[np.arange(len(rows)), labels].sum() + (model.coef_**2).sum() / 2

    model = LogisticRegression(C=0.1, solver=solver, tol=1e-4)
    model.fit(sp.csr_array(X) if solver == "sdca" else X, y, trials=trials)
    best = objective(LogisticRegression(C=0.1, tol=1e-12).fit(X[rows], labels))
    assert objective(model) / best - 1 <= model.gap_ + 1e-14 <= 1e-4


@pytest.mark.parametrize("n_classes", [2, 5])
def test_probabilities_give_back_their_model(n_classes):
    X, _, _, rows, labels = cells(n_classes)
    teacher = LogisticRegression().fit(X[rows], labels)
    proba = teacher.predict_proba(X).astype(np.float32)
    assert_same(LogisticRegression(C=np.inf).fit(X, proba, trials=1), teacher, 1e-5)


def test_firth_and_paths():
    X, y, trials, rows, labels = cells(2)
    model, expanded = (LogisticRegression(firth=True, tol=1e-12) for _ in range(2))
    assert_same(model.fit(X, y, trials=trials), expanded.fit(X[rows], labels), 1e-5)
    path, long = logistic_path(X, y, trials=trials, Cs=5, tol=1e-12), logistic_path(X[rows], labels, Cs=5, tol=1e-12)
    assert_allclose(path.Cs, long.Cs)
    assert_allclose(path.coefs, long.coefs, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("mixed", [False, True])
def test_one_trial_of_another_class_ends_a_separation(n_classes, mixed):
    X, y, trials, rows, labels = cells(n_classes)
    X = np.block([[X, np.zeros((len(X), 1))], [np.zeros((1, 4)), np.ones((1, 1))]])
    last = np.array([mixed, 1000, mixed][:n_classes])
    y, trials = np.append(y, [last[1] if n_classes == 2 else last], axis=0), np.append(trials, last.sum())
    rows, labels = np.append(rows, [-1] * last.sum()), np.append(labels, np.repeat(range(n_classes), last))
    for data in {"X": X, "y": y, "trials": trials}, {"X": X[rows], "y": labels}:
        if mixed:
            assert LogisticRegression(C=np.inf).fit(**data).converged_
        else:
            with pytest.warns(ConvergenceWarning, match="separated, in some rows or all, by x4,"):
                LogisticRegression(C=np.inf).fit(**data)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("formula", [None, "bs(a, df=4) + site"])
def test_tables_count_each_trial_and_name_the_classes(frame, formula):
    X, y, trials, rows, labels = cells(3)
    columns = {"a": X[:, 0], "site": np.where(trials == 0, "unused", np.where(X[:, 1] > 0, "p", "q"))}
    names = np.array(["walk", "bus", "car"])
    counts = frame(dict(zip(names.tolist(), y.T, strict=True)) | {"never": 0 * trials})
    model = LogisticRegression(formula=formula).fit(frame(columns | {"n": trials}), counts, trials="n")
    expanded = LogisticRegression(formula=formula).fit(frame({k: v[rows] for k, v in columns.items()}), names[labels])
    assert model.term_names_.tolist() == expanded.term_names_.tolist()
    assert_same(model, expanded)


@pytest.mark.parametrize(
    ("y", "trials", "message"),
    [
        ([1, -1, 0], 2, "y must be finite and not negative.*row 1"),
        ([1, None, 0], 2, "y must be finite.*row 1"),
        ([1, 0, 0], [2, 2, -2], "trials must be finite and not negative.*row 2"),
        ([1, 0, 3], 2, "more successes than trials, first at row 2"),
        ([[1, 1], [2, 0], [0, 1]], 2, "add up to trials.*row 2"),
        ([[1e9, 0], [1e9, 1], [0, 1e9]], 1e9, "add up to trials.*row 1"),
        ([1, 0], 2, "y must have shape"),
        ([1, 0, 1], [2, 2], "trials must be a number or have shape"),
        (np.array(["1", "0", "1"]), 2, "only numbers"),
        ([0, 0, 0], 2, "only one class"),
        ([0, 0, 0], 0, "has trials"),
        (pd.DataFrame(index=range(3)), 2, "y must have shape"),
        (np.eye(3), None, "1d array.*trials=1"),
        ([0.5, 0.2, 1], None, "Unknown label type.*trials=1"),
    ],
)
def test_bad_counts_are_refused(y, trials, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(np.eye(3), y, trials=trials)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", ["auto", "accuracy", "roc_auc_ovr"])
def test_a_splitter_holds_out_whole_rows_and_scores_their_trials(n_classes, scoring):
    X, y, trials, rows, labels = cells(n_classes)
    weight, folds = np.random.default_rng(0).random(len(X)), list(KFold(3).split(X))
    long = [[np.flatnonzero(np.isin(rows, side)) for side in fold] for fold in folds]
    options = {"Cs": [0.01, 1], "scoring": scoring, "class_weight": "balanced", "tol": 1e-12}
    model = LogisticRegressionCV(cv=folds, **options).fit(X, y, weight, trials=trials)
    expanded = LogisticRegressionCV(cv=long, **options).fit(X[rows], labels, weight[rows])
    assert_allclose(model.scores_, expanded.scores_, atol=1e-6)
    assert_allclose(model.score(X, y, trials=trials), expanded.score(X[rows], labels))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_cross_validation_splits_the_trials_within_rows(n_classes):
    """Each cell has a column of its own, so one that is held out whole cannot be predicted."""
    _, y, trials, rows, labels = cells(n_classes, n=60, most=40)
    X, Cs = sp.eye_array(60, format="csr"), np.geomspace(1e-3, 1e3, 7)
    model = LogisticRegressionCV(Cs=Cs).fit(X, y, trials=trials)
    expanded = LogisticRegressionCV(Cs=Cs, cv=StratifiedKFold(5, shuffle=True, random_state=0)).fit(X[rows], labels)
    assert model.C_ == expanded.C_
    assert_allclose(model.scores_.mean(axis=0)[:, :4], expanded.scores_.mean(axis=0)[:, :4], atol=0.015)
    assert Cs[-1] == LogisticRegressionCV(Cs=Cs).fit(X, y * 10**8, trials=trials * 10**8).C_


def test_a_scorer_that_takes_no_weights_gets_a_row_for_each_trial():
    X, y, trials, *_ = cells(3)
    plain, weighted = (LogisticRegressionCV(Cs=2, scoring=own) for own in (lambda m, X, y: m.score(X, y), "accuracy"))
    assert_allclose(plain.fit(X, y, trials=trials).scores_, weighted.fit(X, y, trials=trials).scores_)
    with pytest.raises(ValueError, match="must take sample_weight"):
        plain.fit(X, y / 2, trials=trials / 2)
    with pytest.warns(UserWarning, match="groups is ignored"):
        weighted.fit(X, y, groups=trials, trials=trials)


def test_cross_validation_holds_out_whole_rows_of_fractions():
    X, y, trials, *_ = cells(3)
    models = (LogisticRegressionCV(Cs=3, cv=cv) for cv in (4, KFold(4, shuffle=True, random_state=0)))
    assert_allclose(*(model.fit(X, y / 2, trials=trials / 2).scores_ for model in models))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sp.csr_array])
def test_sgd_takes_its_mean_over_trials(n_classes, storage):
    X, y, trials, rows, labels = cells(n_classes, n=2000)
    exact = LogisticRegression(C=1 / (0.05 * len(rows))).fit(X[rows], labels)
    model = SGDLogisticRegression(alpha=0.05, tol=None, max_iter=20, random_state=0).fit(storage(X), y, trials=trials)
    assert_same(model, exact, 0.02)
    assert_allclose(model.history_["loss"][-1], -exact.predict_log_proba(X)[rows, labels].mean(), rtol=0.01)
    stream = SGDLogisticRegression(alpha=0.05, random_state=0)
    for _ in range(10):
        stream.partial_fit(storage(X), y, trials=trials)
    assert_same(stream, exact, 0.02)
    assert_same(SGDLogisticRegression(alpha=0.05, tol=1e-9).fit(storage(X), y, trials=trials), exact, 1e-3)


def test_sgd_steps_alike_on_labels_and_on_their_indicators():
    X, _, _, rows, labels = cells(3)
    hard, soft = (SGDLogisticRegression(random_state=0, class_weight={1: 2}) for _ in range(2))
    hard.partial_fit(X[rows], labels + 1, classes=range(5))
    soft.partial_fit(X[rows], pd.get_dummies(labels + 1), classes=range(5), trials=1)
    assert_same(hard, soft, 1e-10)
    assert_allclose(hard.history_["loss"], soft.history_["loss"])


def table_of_counts(n_classes):
    """A table that holds everything, and the arguments that name its columns."""
    X, y, trials, *_ = cells(n_classes, n=600)
    names = ["won"] if n_classes == 2 else ["walk", "bus", "car"]
    table = pd.DataFrame({"a": X[:, 0], "site": np.where(X[:, 1] > 0, "p", "q"), "n": trials, "w": 1 + X[:, 2] ** 2})
    table[names] = y.reshape(len(X), -1)
    return table, {"y": "won" if n_classes == 2 else names, "trials": "n", "sample_weight": "w"}


@pytest.fixture
def small_samples(monkeypatch):
    for module in census, chunks, dask:
        monkeypatch.setattr(module, "SAMPLE_VALUES", 600)
    monkeypatch.setattr(cached.Cached, "suits_random_access", lambda self, budget: not self.mapped)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("cache_size", "formula"), [(None, None), (0, None), (256, "bs(a, df=4) + site")])
def test_chunks_queries_and_dask_equal_memory(n_classes, cache_size, formula):
    table, named = table_of_counts(n_classes)
    options = {"class_weight": "balanced", "tol": 1e-12, "formula": formula}
    whole = LogisticRegression(**options).fit(table, **named)
    model = LogisticRegression(cache_size=cache_size, **options)
    assert_same(model.fit_chunks([{"X": table[k::3]} | named for k in range(3)]), whole, 1e-4)
    sources = {None: duckdb.from_df(table), 0: pl.from_pandas(table).lazy(), 256: dd.from_pandas(table, 2)}
    assert_same(model.fit(sources[cache_size], **named), whole, 1e-4)
    assert_allclose(model.score(sources[cache_size], **named), whole.score(table, **named))


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_arrays_in_partitions(n_classes):
    X, y, trials, *_ = cells(n_classes, n=600)
    whole, model = LogisticRegression(tol=1e-12).fit(X, y, trials=trials), LogisticRegression(tol=1e-12)
    assert_same(model.fit(da.from_array(X, 300), y, trials=trials), whole, 1e-5)
    parts = [{"X": X[k::3], "y": y[k::3], "trials": trials[k::3]} for k in range(3)]
    sgd = SGDLogisticRegression(alpha=1 / trials.sum(), tol=1e-9, cache_size=None)
    assert_same(sgd.fit_chunks(parts), whole, 1e-3)
    with pytest.raises(ValueError, match="every chunk must have trials"):
        model.fit_chunks([*parts, (X, trials > 3)])


@pytest.mark.parametrize("cache_size", [None, 256])
def test_chunks_may_lack_classes_and_name_their_labels(cache_size):
    X, _, _, rows, labels = cells(3)
    table = pd.DataFrame(X[rows], columns=list("abcd")).assign(label=labels)
    parts, whole = (
        [table[labels < 2], table[labels > 0]],
        table.iloc[np.r_[np.where(labels < 2)[0], np.where(labels)[0]]],
    )
    whole, model = LogisticRegression().fit(whole, "label"), LogisticRegression(cache_size=cache_size)
    assert_same(model.fit_chunks([(part, "label") for part in parts]), whole, 1e-4)
    dummies = [{"X": part[list("abcd")], "y": pd.get_dummies(part.label), "trials": 1} for part in parts]
    assert_same(model.fit_chunks(dummies), whole, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_successes_may_pass_their_trials_only_by_rounding(dtype):
    X, y, trials, _, _ = cells(2)
    rounded = (y * 0.1).astype(dtype)
    assert (rounded > trials / 10).any()
    model = LogisticRegression().fit(X, rounded, trials=trials / 10)
    assert_same(model, LogisticRegression().fit(X, y / 10, trials=trials / 10))
    with pytest.raises(ValueError, match="more successes than trials"):
        model.fit(X, rounded * 1.001, trials=trials / 10)
