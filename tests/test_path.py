import numpy as np
import pytest

from fastlogreg import LogisticRegression, logistic_path
from reference import least_objective, make_dense, make_sparse, objective

PROBLEMS = {
    "small": lambda: make_dense(300, 8),
    "tall": lambda: make_dense(20_000, 70, support=0.2),
    "wide": lambda: make_dense(120, 2500, support=0.005),
    "classes": lambda: make_dense(2000, 90, 3, support=0.2),
    "sparse": lambda: make_sparse(6000, 5000, 15, support=0.2),
    "sparse classes": lambda: make_sparse(3000, 2000, 15, 3, support=0.2),
}


def assert_optimal(path, X, y, l1_ratio, weight=None, offset=None, **options):
    assert path.converged.all()
    factor, bounds = options.get("penalty_factor", 1.0), options.get("bounds", (-np.inf, np.inf))
    for i in np.linspace(0, len(path.Cs) - 1, 5).astype(int):
        best = LogisticRegression(C=path.Cs[i], l1_ratio=l1_ratio, tol=1e-9, **options).fit(X, y, weight, offset)
        found, known = (
            objective(X, y, *model, path.Cs[i], l1_ratio, weight, offset, factor)
            for model in [(path.coefs[i], path.intercepts[i]), (best.coef_, best.intercept_)]
        )
        assert found == pytest.approx(known, rel=1e-6)
        point = path.coefs[i], path.intercepts[i], path.Cs[i], l1_ratio
        assert found == pytest.approx(least_objective(X, y, *point, weight, offset, factor, bounds), rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_point_is_the_optimum(name, l1_ratio):
    X, y = PROBLEMS[name]()
    assert_optimal(logistic_path(X, y, Cs=np.geomspace(0.003, 1, 24), l1_ratio=l1_ratio), X, y, l1_ratio)


@pytest.mark.parametrize("name", ["small", "wide", "sparse classes"])
def test_the_oracle_finds_the_optimum_from_a_wrong_point(name):
    X, y = PROBLEMS[name]()
    path = logistic_path(X, y, Cs=[0.8, 1], l1_ratio=0.5)
    wrong, right = ((X, y, path.coefs[i], path.intercepts[i], 1, 0.5) for i in (0, 1))
    assert least_objective(*wrong) == pytest.approx(objective(*right), rel=1e-6)
    assert objective(*wrong) > objective(*right) * (1 + 1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_grid_starts_where_the_first_coefficient_leaves_zero(classes):
    X, y = make_dense(3000, 60, classes, support=0.2)
    X *= np.geomspace(0.1, 10, 60)
    rng = np.random.default_rng(0)
    rows = rng.exponential(size=3000), rng.normal(size=(3000, classes) if classes > 2 else 3000)
    options = {"penalty_factor": np.r_[0, rng.uniform(1, 2, 59)], "bounds": (np.r_[-9, 0, [-9] * 58], 0.5)}
    path = logistic_path(X, y, Cs=20, l1_ratio=0.7, sample_weight=rows[0], offset=rows[1], **options)
    assert np.flatnonzero(path.coefs[0].any(axis=0)).tolist() == [0]
    assert LogisticRegression(C=path.Cs[0] * 1.01, l1_ratio=0.7, **options).fit(X, y, *rows).coef_[:, 1:].any()
    assert_optimal(path, X, y, 0.7, *rows, **options)


def test_an_l2_path_runs_from_near_zero_to_near_unpenalised():
    X, y = make_dense(2000, 5)
    X *= [1e-3, 1, 1, 10, 1e4]
    path, free = logistic_path(X, y, l1_ratio=0), LogisticRegression(C=np.inf).fit(X, y)
    assert path.coefs.shape == (100, 1, 5)
    assert np.abs(path.coefs[0] * X.std(axis=0)).max() < 0.02
    np.testing.assert_allclose(path.coefs[-1], free.coef_, rtol=0.01)


def test_a_path_reads_the_data_less_than_separate_fits():
    X, y = PROBLEMS["wide"]()
    path = logistic_path(X, y, Cs=np.geomspace(0.01, 0.5, 50))
    assert path.n_passes < 50


@pytest.mark.parametrize("Cs", [0, [], [1, -1], [1, np.inf], [[1, 2]], 0.5])
def test_bad_grids_are_refused(Cs):
    with pytest.raises(ValueError, match="Cs must be"):
        logistic_path(*make_dense(50, 2), Cs=Cs)


@pytest.mark.parametrize("Cs", [5, [0.1, 1]])
def test_missing_values_are_refused(Cs):
    X, y = make_dense(3000, 60)
    X[1234, 5] = np.nan
    with pytest.raises(ValueError, match="row 1234, column 5"):
        logistic_path(X, y, Cs=Cs)
