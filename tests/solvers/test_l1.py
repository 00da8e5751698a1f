"""L1, the elastic net, penalty factors and bounds, against the KKT conditions and against peers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression as Peer

from fastlogreg import LogisticRegression
from fastlogreg.model.penalty import Penalty
from reference import kkt_violation, make_dense, make_labels, make_sparse, objective, real_data


def named(penalty):
    """Before scikit-learn 1.8, l1_ratio alone has no effect."""
    return {"penalty": penalty} if getattr(Peer(), "penalty", None) == "l2" else {}


def violation(model, X, y, **more):
    return kkt_violation(X, y, model.coef_, model.intercept_, model.C, model.l1_ratio, **more)


def value(model, X, y):
    return objective(X, y, model.coef_, model.intercept_, model.C, model.l1_ratio)


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "sdca", "gd"])
def test_kkt_conditions_with_weights_and_offsets(solver, l1_ratio, classes):
    X, y = make_sparse(700, 20, 6, classes, support=0.4)
    rng = np.random.default_rng(1)
    rows = {"weight": rng.exponential(size=700), "offset": rng.normal(size=(700, classes) if classes > 2 else 700)}
    for data in [X] if solver == "sdca" else [X.tocsc(), X.toarray()]:
        model = LogisticRegression(C=0.2, l1_ratio=l1_ratio, solver=solver).fit(data, y, *rows.values())
        assert violation(model, X, y, **rows) < 1e-4
        assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.parametrize("classes", [2, 3])
def test_zeros_and_values_match_saga(classes):
    X, y = make_dense(300, 12, classes, support=0.3)
    options = {"C": 0.05, "l1_ratio": 0.8}
    ours = LogisticRegression(**options).fit(X, y)
    theirs = Peer(**named("elasticnet"), solver="saga", tol=1e-11, max_iter=100_000, random_state=0, **options).fit(
        X, y
    )
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_random_raw_problems_with_factors_and_bounds(seed):
    rng = np.random.default_rng(seed)
    n, d, classes = int(10 ** rng.uniform(2.3, 4)), int(10 ** rng.uniform(0.3, 2.5)), rng.choice([2, 2, 3])
    X, y = make_dense(n, d, classes, seed, support=0.3)
    X = (X + 100 * (rng.random(d) < 0.2)) * 10 ** rng.uniform(-2, 2, d)
    factor = rng.uniform(0.5, 2, d) * (np.arange(d) != 1)
    bounds = rng.choice([-np.inf, -0.01, 0, 0.001], d), rng.choice([np.inf, 0.1, 0.001], d, p=[0.7, 0.2, 0.1])
    bounds = bounds if seed % 2 else (-np.inf, np.inf)
    options = {"C": 10 ** rng.uniform(-2, 0.5), "l1_ratio": rng.choice([0, 0.5, 1, 1]), "penalty_factor": factor}
    model = LogisticRegression(bounds=bounds, **options).fit(sp.csr_array(X) if seed % 3 == 0 else X, y)
    tight = LogisticRegression(bounds=bounds, tol=1e-14, **options).fit(X, y)
    assert violation(tight, X, y, factor=factor, bounds=bounds) < 2e-3  # raw columns reach 1e4
    assert violation(tight, X, y, factor=factor, bounds=bounds, scale=np.linalg.norm(X, axis=0)) < 1e-6
    assert (bounds[0] <= model.coef_).all()
    assert (model.coef_ <= bounds[1]).all()
    ours, best = (objective(X, y, m.coef_, m.intercept_, m.C, m.l1_ratio, factor=factor) for m in (model, tight))
    assert ours < (1 + 1e-6) * best


@pytest.mark.parametrize("C", [0.05, 1, 1e4])
def test_more_columns_than_rows_with_duplicates(C):
    X, y = make_dense(60, 900, support=0.01)
    X = np.hstack([X, X[:, :300]])
    model = LogisticRegression(C=C, l1_ratio=1).fit(X, y)
    assert violation(model, X, y) < 1e-3
    once = LogisticRegression(C=C, l1_ratio=1).fit(X[:, :900], y)
    assert value(model, X, y) == pytest.approx(value(once, X[:, :900], y), rel=1e-6)


@pytest.mark.parametrize("C", [0.1, 10, 1e5])
def test_gene_expression(C):
    frame = pd.read_csv(real_data("golub.csv.gz"))
    y = frame.pop("aml").to_numpy(int)
    X = frame.to_numpy()
    model = LogisticRegression(C=C, l1_ratio=1).fit(X, y)
    assert violation(model, X, y) < 1e-3
    assert np.count_nonzero(model.coef_) < len(y)


@pytest.mark.parametrize("C", [1e2, 1e6])
def test_nearly_separable_data(C):
    X, y = make_dense(2000, 30, spread=300)
    assert violation(LogisticRegression(C=C, l1_ratio=1).fit(X, y), X, y) < 1e-3


@pytest.mark.parametrize(("C", "solver"), [(0.3, "auto"), (3, "auto"), (100, "auto"), (1, "lbfgs")])
@pytest.mark.filterwarnings("ignore:l1_ratio parameter is only used")
def test_large_sparse_data_match_liblinear(C, solver):
    X, y = make_sparse(8000, 7000, 25, support=0.1, spread=4)
    options = {"C": C, "l1_ratio": 1, "fit_intercept": False}
    ours = LogisticRegression(solver=solver, **options).fit(X, y)
    theirs = Peer(**named("l1"), solver="liblinear", tol=1e-7, max_iter=300, random_state=0, **options).fit(X, y)
    assert value(ours, X, y) < (1 + 1e-6) * value(theirs, X, y)
    assert np.count_nonzero(ours.coef_) <= 1.02 * np.count_nonzero(theirs.coef_)


def test_a_strong_penalty_leaves_only_the_intercept():
    for X, y in make_dense(300, 400), make_sparse(3000, 6000, 10):
        model = LogisticRegression(C=1e-5, l1_ratio=1).fit(X, y)
        assert not model.coef_.any()
        assert model.intercept_[0] == pytest.approx(np.log(y.mean() / (1 - y.mean())), abs=1e-3)


def test_a_coefficient_at_its_bound_is_exactly_there():
    X, y = make_dense(500, 8)
    model = LogisticRegression(C=np.inf, bounds=(0.013, 0.07)).fit(X * np.pi, y)
    assert (
        violation(LogisticRegression(C=1, bounds=(0.013, 0.07)).fit(X * np.pi, y), X * np.pi, y, bounds=(0.013, 0.07))
        < 1e-6
    )
    assert {0.013, 0.07} <= set(model.coef_[0])


def test_collinear_one_hot_columns_do_not_stall_lbfgs():
    rng = np.random.default_rng(0)
    X = sp.hstack([sp.eye_array(levels, format="csr")[rng.integers(levels, size=2000)] for levels in (5, 5, 5, 700)])
    model = LogisticRegression(l1_ratio=1, solver="lbfgs").fit(X, make_labels(rng, X, 7))
    assert model.n_passes_ < 500


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("n_large", [1, 4])
def test_a_timestamp_beside_many_levels_does_not_freeze_the_fit(l1_ratio, n_large):
    rng = np.random.default_rng(0)
    level, x = rng.integers(1500, size=6000), rng.normal(size=6000)
    y = 3 * rng.normal(size=1500)[level] + 4 * x + rng.logistic(size=6000) > 0
    clean = sp.hstack([sp.eye_array(1500, format="csr")[level], x[:, None]], "csr")
    X = sp.hstack([clean, 1.7e9 + rng.uniform(0, 86400, (6000, n_large))], "csr")
    with_times, without = (LogisticRegression(l1_ratio=l1_ratio).fit(data, y) for data in (X, clean))
    assert with_times.converged_
    assert with_times.history_["objective"][-1] <= without.history_["objective"][-1] * (1 + 1e-6)
    assert with_times.score(X, y) > 0.8


@pytest.mark.parametrize("classes", [3, 4, 7])
def test_the_common_shift_costs_least(classes):
    rng = np.random.default_rng(classes)
    x, lower = rng.normal(1, 1, (classes, 200)), rng.choice([-np.inf, -3.0], 200)
    l2, l1 = rng.choice([0, 0.3, 5], 200), rng.choice([0.1, 2], 200)
    penalty = Penalty(l2, l1, lower, np.full(200, np.inf))

    def cost(shift):
        moved = x - shift
        value = (l1 * np.abs(moved) + l2 * moved**2 / 2).sum(axis=0)
        return np.where((moved >= lower - 1e-12).all(axis=0), value, np.inf)

    assert (cost(penalty.best_shift(x)) <= np.min([cost(c) for c in np.linspace(-4, 4, 801)], axis=0) + 1e-9).all()


@pytest.mark.parametrize("options", [{"l1_ratio": 1}, {"l1_ratio": 0.5, "C": 100}, {"bounds": (0, None)}])
def test_multinomial_lbfgs_does_not_crawl_along_the_common_shift(options):
    X, y = make_dense(2000, 8, 5)
    X *= 10.0 ** np.arange(-2, 6)
    model, exact = (LogisticRegression(solver=solver, **options).fit(X, y) for solver in ("lbfgs", "newton"))
    assert model.n_passes_ < 150
    assert model.history_["objective"][-1] == pytest.approx(exact.history_["objective"][-1], rel=1e-6)
