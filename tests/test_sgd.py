import pickle
import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogreg import LogisticRegression, SGDLogisticRegression
from reference import gap, make_dense, make_sparse, objective, real_data

INEXACT = "a row of weight 2 is one long step, and a repeated row is two short ones"
FAILING = {f"check_sample_weight_equivalence_on_{kind}_data": INEXACT for kind in ("dense", "sparse")}


def sgd(**settings):
    return SGDLogisticRegression(random_state=0, **settings)


@pytest.fixture
def steps_alone(monkeypatch):
    """Leave out the exact solver that finishes a fit, since it reaches the optimum whatever the steps have done."""
    module = import_module("fastlogreg.solvers.stochastic.fit")
    monkeypatch.setattr(module, "_finish", lambda run, *_: (run, module.Outcome.CONVERGED))


@pytest.fixture(params=["finished", "steps alone"])
def with_and_without_finish(request):
    if request.param == "steps alone":
        request.getfixturevalue("steps_alone")


def excess(model, X, y, C=1.0, l1_ratio=0.0, weight=None, offset=None):
    """How far the objective is above its optimum, relative to it."""
    exact = LogisticRegression(C=C, l1_ratio=l1_ratio, fit_intercept=model.fit_intercept).fit(X, y, weight, offset)
    found, best = (objective(X, y, m.coef_, m.intercept_, C, l1_ratio, weight, offset) for m in (model, exact))
    return found / best - 1


def raw(n, classes=2):
    """Columns in odd units, a timestamp, a constant, an empty one and some that are mostly zero."""
    X, y = make_dense(n, 11, classes)
    X[:, 5:9] *= X[:, 5:9] > 1.5
    return X * [1e4, 1e-2, 1e3, 5, 1, 1, 300, 1, 1, 0, 0] + [0, 0, 1.7e9, 2000, 0, 0, 0, 0, 0, 7, 0], y


def same(a, b, rtol=1e-6):
    assert a.coef_.any()
    np.testing.assert_allclose(a.coef_, b.coef_, rtol=rtol, atol=1e-9)
    np.testing.assert_allclose(a.intercept_, b.intercept_, rtol=rtol, atol=1e-9)


def stream(model, X, y, size, classes=2):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], classes=range(classes))
    return model


@pytest.mark.filterwarnings("ignore:y has only one class with non-zero weight")  # which one check sets up
@parametrize_with_checks([SGDLogisticRegression()], expected_failed_checks=lambda _: FAILING)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("data", [raw, lambda n, classes: make_sparse(n, 300, 10, classes)], ids=["raw", "sparse"])
def test_defaults_come_near_the_optimum(data, l1_ratio, classes):
    X, y = data(4000, classes)
    model = sgd(l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_
    assert excess(model, X, y, 1, l1_ratio) < 1e-3
    value = objective(X, y, model.coef_, model.intercept_, 1, l1_ratio) / len(y)
    assert value * (1 - 1e-9) < model.history_["objective"].min() < value * 1.003
    assert model.n_passes_ > 1 + 2 * model.n_iter_[0] == 1 + 2 * len(model.history_["gap"])


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_wine])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_fit_that_settles_in_a_flat_valley_is_finished(load, l1_ratio):
    X, y = load(return_X_y=True)
    model = sgd(l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_
    assert excess(model, X, y, 1, l1_ratio) < 1e-3
    np.testing.assert_allclose(
        sgd(l1_ratio=l1_ratio).fit(sp.csr_array(X), y).predict_proba(X), model.predict_proba(X), atol=1e-4
    )
    fitted = model.predict_proba(X)
    np.testing.assert_allclose(model.partial_fit(X[:1], y[:1], sample_weight=[0]).predict_proba(X), fitted, atol=1e-3)


@pytest.mark.usefixtures("steps_alone")
def test_an_adaptive_step_comes_closer_than_a_fixed_schedule():
    X, y = make_dense(1000, 20)
    adaptive, fixed = (excess(sgd(learning_rate=rate).fit(X, y), X, y) for rate in ("auto", "invscaling"))
    assert adaptive < fixed / 3


def test_rare_columns_are_not_averaged_twice():
    X, y = make_sparse(10_000, 10_000, 20)
    X = normalize(X)
    averaged, last = (excess(sgd(max_iter=2, tol=None, average=flag).fit(X, y), X, y) for flag in (True, False))
    assert averaged < min(last, 3e-3)


@pytest.mark.usefixtures("with_and_without_finish")
def test_raw_adult():
    frame = pd.read_csv(real_data("adult.csv.gz"))
    y = np.unique(frame.pop("income"), return_inverse=True)[1]
    X = np.ascontiguousarray(pd.get_dummies(frame), float)
    assert excess(sgd().fit(X, y), X, y) < 0.01


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.usefixtures("with_and_without_finish")
def test_weights_and_offsets(classes, fit_intercept):
    X, y = make_dense(3000, 6, classes)
    rng = np.random.default_rng(1)
    weight, offset = 50.0 * rng.integers(4, size=3000), X[:, :3] + 1 if classes == 3 else X[:, 0] + 1
    model = sgd(class_weight={1: 3}, fit_intercept=fit_intercept).fit(X, y, weight, offset)
    assert excess(model, X, y, weight=weight * np.where(y == 1, 3, 1), offset=offset) < 2e-3
    assert fit_intercept or not model.intercept_.any()


@pytest.mark.usefixtures("with_and_without_finish")
def test_against_an_independent_optimum():
    X, y = make_dense(5000, 8)
    model = sgd().fit(X, y)
    model.C = 1.0
    assert gap(model, X, y) < 1e-3 * objective(X, y, model.coef_, model.intercept_)


@pytest.mark.parametrize("learning_rate", ["constant", "invscaling"])
@pytest.mark.parametrize("average", [False, True])
def test_a_given_step_is_the_textbook_update(learning_rate, average):
    X, y = make_dense(200, 5)
    A, path = np.column_stack([X, np.ones(200)]), [np.zeros(6)]
    for t in range(200):
        step = 0.03 if learning_rate == "constant" else 0.03 / np.sqrt(t + 1)
        path.append(path[-1] - step * (expit(A[t] @ path[-1]) - y[t]) * A[t])
    expected = np.average(path[1:], axis=0, weights=2 * np.arange(200) + 1) if average else path[-1]
    settings = {"alpha": 0, "eta0": 0.03, "learning_rate": learning_rate, "average": average, "shuffle": False}
    for model in (sgd(max_iter=1, tol=None, **settings).fit(X, y), stream(sgd(**settings), X, y, 7)):
        np.testing.assert_allclose(np.append(model.coef_, model.intercept_), expected, rtol=1e-10)


@pytest.mark.usefixtures("with_and_without_finish")
def test_l1_gives_real_zeros():
    X, y = make_dense(5000, 200, support=0.1)
    model = sgd(alpha=0.01, l1_ratio=1).fit(X, y)
    peer = SGDClassifier(loss="log_loss", penalty="l1", alpha=0.01, random_state=0).fit(X, y)
    assert (
        np.count_nonzero(model.coef_) <= np.count_nonzero(LogisticRegression(C=0.02, l1_ratio=1).fit(X, y).coef_) < 50
    )
    assert excess(model, X, y, 0.02, 1) <= min(excess(peer, X, y, 0.02, 1), 1e-3)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.usefixtures("with_and_without_finish")
def test_standardize_is_scaling_the_columns(convert):
    X, y = raw(2000)
    X, settings = X[:, :9], {"alpha": 0.02, "l1_ratio": 0.5}
    scaled = sgd(**settings).fit(X / X.std(axis=0), y)
    model = sgd(standardize=True, **settings).fit(convert(X), y)
    assert scaled.coef_.any()
    np.testing.assert_allclose(model.coef_ * X.std(axis=0), scaled.coef_, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 0.5, "alpha": 0.01, "standardize": True}])
@pytest.mark.usefixtures("with_and_without_finish")
def test_dense_and_sparse_agree(classes, settings):
    X, y = raw(1000, classes)
    X[:, 2] -= 1.699e9
    halves = sp.csr_array(X / 2)
    repeated = sp.csr_array((halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr), X.shape)
    for other in (sp.csr_array(X), sp.csc_matrix(X), repeated):
        same(sgd(**settings).fit(X, y), sgd(**settings).fit(other, y))
    for other in (sp.csr_array(X), repeated):
        same(stream(sgd(**settings), X, y, 30, classes), stream(sgd(**settings), other, y, 30, classes))


@pytest.mark.parametrize("convert", [np.asfortranarray, lambda X: X.astype(np.int16), lambda X: X.astype(np.float32)])
def test_any_layout_gives_the_same_model_without_a_copy(convert):
    X, y = make_dense(20_000, 200)
    X, weight = np.rint(10 * X), 1.0 + y
    clean, odd = sgd(max_iter=1, tol=None).fit(X, y, weight, X[:, 0] / 99), convert(X)
    sgd(max_iter=1, tol=None).fit(odd[:99], y[:99])
    tracemalloc.start()
    model = sgd(max_iter=1, tol=None).fit(odd, y, weight, X[:, 0] / 99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    same(model, clean)
    assert peak < odd.nbytes * 0.7


def test_early_stopping_keeps_the_best_held_out_epoch():
    X, y = make_dense(600, 150)
    model = sgd(alpha=0, early_stopping=True, validation_fraction=0.3).fit(X, y)
    assert model.converged_
    assert model.n_iter_[0] <= model.history_["held_out_loss"].argmin() + 4 < 30
    assert model.history_["held_out_loss"].min() < 0.95 * np.log(2)


def test_failure_is_never_silent():
    X, y = raw(1000)
    with pytest.warns(ConvergenceWarning, match="worse than"):
        model = sgd(eta0=1.0, learning_rate="constant", max_iter=5, tol=None).fit(X, y)
    assert not model.converged_
    assert np.isfinite(model.coef_).all()
    with pytest.warns(ConvergenceWarning, match="worse than"):
        stream(sgd(eta0=1.0), X, y, 1)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        sgd(max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match="too large"):
        sgd().fit(X * 1e200, y)


def test_a_wild_step_or_outlier_still_ends_at_the_optimum():
    X, y = raw(1000)
    assert excess(sgd(eta0=1.0, learning_rate="constant").fit(X, y), X, y) < 1e-3
    X[0, 0] += 1e10
    assert excess(sgd().fit(X, y), X, y) < 1e-3


@pytest.mark.parametrize("size", [1, 10, 1000])
@pytest.mark.parametrize("classes", [2, 3])
def test_one_pass_of_a_raw_stream(size, classes):
    X, y = raw(10_000, classes)
    assert excess(stream(sgd(), X, y, size, classes), X, y) < 0.01


def test_a_stream_survives_a_column_that_grows():
    X, y = make_dense(10_000, 5)
    X[500:, 0] *= 1e6
    assert excess(stream(sgd(), X, y, 50), X, y) < 0.05


def test_a_constant_step_follows_a_change():
    X, y = make_dense(20_000, 5)
    y[15_000:] = 1 - y[15_000:]
    model = stream(sgd(learning_rate="constant", eta0=0.01, alpha=0.01, average=False), X, y, 100)
    assert model.score(X[15_000:], y[15_000:]) > 0.7


@pytest.mark.parametrize("size", [3, 300])
def test_pickling_between_batches_changes_nothing(size):
    X, y = raw(900)
    straight, model = stream(sgd(l1_ratio=0.3), X, y, size), sgd(l1_ratio=0.3)
    for start in range(0, 900, size):
        model.partial_fit(X[start : start + size], y[start : start + size], [0, 1]).predict(X[:1])
        model = pickle.loads(pickle.dumps(model))
    assert straight.coef_.any()
    assert np.array_equal(model._params(), straight._params())
    assert b"Learner" not in pickle.dumps(model)


@pytest.mark.parametrize("n", [20, 60_000])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_refused_batch_changes_nothing(n, convert):
    X, y = make_dense(n, 4)
    model = sgd().fit(X[:20], y[:20])
    before, spoilt = pickle.dumps(model), X.copy()
    spoilt[-1, -1] = np.nan
    for message, bad in [
        ("NaN", {"X": convert(spoilt)}),
        ("too large", {"X": convert(X * 1e150)}),
        ("features", {"X": convert(X[:, :3])}),
        ("not among", {"y": y + 1}),
        ("not among", {"y": y.astype(str).astype(object)}),
        ("inconsistent", {"y": y[1:]}),
        ("Negative", {"sample_weight": -np.ones(n)}),
        ("offset", {"offset": np.full(n, np.inf)}),
        ("classes must stay", {"classes": [0, 1, 2]}),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(**{"X": convert(X), "y": y} | bad)
        assert pickle.dumps(model) == before


def test_partial_fit_goes_on_from_fit():
    X, y = raw(6000)
    model = sgd().fit(X[:300], y[:300])
    before = excess(model, X, y)
    assert excess(stream(model, X[300:], y[300:], 100), X, y) < before / 2


def test_a_first_batch_without_weight():
    X, y = make_dense(3000, 4)
    model = sgd().partial_fit(X[:5], y[:5], [0, 1], sample_weight=np.zeros(5))
    assert not model.coef_.any()
    assert excess(stream(model, X, y, 100), X, y) < 0.01


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.usefixtures("with_and_without_finish")
def test_chunks(classes):
    X, y = raw(5000, classes)
    weight, cuts = 1.0 + np.arange(5000) % 3, [0, 1, 1, 700, 2000, 5000]
    parts = list(map(slice, cuts, cuts[1:]))
    model = sgd().fit_chunks(lambda: ({"X": X[p], "y": y[p], "sample_weight": weight[p]} for p in parts))
    assert excess(model, X, y, weight=weight) < 3e-3
    for settings in ({"class_weight": "balanced"}, {"early_stopping": True}):
        same(sgd(shuffle=False, **settings).fit_chunks([(X, y)]), sgd(shuffle=False, **settings).fit(X, y))


def test_bad_chunks():
    X, y = make_dense(600, 4)
    for message, chunks in [
        ("only once", iter([(X, y)])),
        ("no rows", []),
        ("same columns", [(X, y), (X[:, :3], y)]),
        ("two classes", [(X, 0 * y)]),
    ]:
        with pytest.raises(ValueError, match=message):
            sgd().fit_chunks(chunks)
    sizes = iter(range(600, 0, -1))
    (uncached := sgd()).cache_size = None
    with pytest.raises(ValueError, match="changed between passes"):
        uncached.fit_chunks(lambda: [(X[: (n := next(sizes))], y[:n])])
    by_label = [(X[y == k], y[y == k]) for k in (0, 1)]
    assert excess(sgd().fit_chunks(by_label), X, y) < 1e-3
    with pytest.warns(ConvergenceWarning, match="sorted by label"):
        sgd(max_iter=3, tol=None).fit_chunks(by_label)


@pytest.mark.usefixtures("with_and_without_finish")
def test_tables_in_fits_chunks_and_streams():
    X, y = make_dense(4000, 2)
    town = pd.Categorical(np.where(X[:, 1] > 0, "b", "a"), ["a", "b", "c"])
    table = pd.DataFrame({"age": np.where(np.arange(4000) % 9, X[:, 0], np.nan), "town": town})
    table.loc[3000::7, "town"] = "c"
    labels = np.array(["no", "yes"])[y]
    exact = LogisticRegression(missing="indicator").fit(table, labels)
    chunks = [(table[i : i + 500], labels[i : i + 500]) for i in range(0, 4000, 500)]
    streamed = sgd(missing="indicator")
    for part, part_labels in chunks:
        streamed.partial_fit(part, part_labels, ["yes", "no"])
    fitted, chunked = sgd(missing="indicator").fit(table, labels), sgd(missing="indicator").fit_chunks(chunks)
    for model in (fitted, chunked, streamed):
        assert model.term_names_.tolist() == ["age", "age[missing]", "town[a]", "town[b]", "town[c]"]
        assert np.abs(model.predict_proba(table[["town", "age"]]) - exact.predict_proba(table)).mean() < 0.02


def test_a_fit_that_settles_on_its_last_epoch_is_checked():
    X, y = load_breast_cancer(return_X_y=True)
    model = sgd(max_iter=sgd().fit(X, y).n_iter_[0]).fit(X, y)
    assert model.converged_
    assert excess(model, X, y) < 1e-3


def test_divergence_on_sorted_rows_is_reported_without_scoring():
    X, y = make_dense(20_000, 5, spread=0.5)
    order = np.argsort(y)
    with pytest.warns(ConvergenceWarning, match="worse than"):
        sgd(shuffle=False, tol=None, max_iter=3, average=False).fit(X[order], y[order])


def test_partial_fit_goes_on_from_the_epoch_that_was_kept():
    X, y = make_dense(600, 150)
    model = sgd(alpha=0, early_stopping=True).fit(X, y)
    kept = model.predict_proba(X)
    assert model.score(X, y) > 0.7
    model.set_params(early_stopping=False).partial_fit(X[:1], y[:1], sample_weight=[0])
    np.testing.assert_allclose(model.predict_proba(X), kept, atol=1e-6)


def test_the_check_reads_small_chunks_no_more():
    X, y = load_breast_cancer(return_X_y=True)
    (model := sgd()).cache_size = None
    model.fit_chunks([(X[:300], y[:300]), (X[300:], y[300:])])
    assert excess(model, X, y) < 1e-3
    assert model.n_passes_ <= 2 * model.n_iter_[0] + 4
