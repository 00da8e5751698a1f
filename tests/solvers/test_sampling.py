"""Row sampling may only ever speed a fit up: each case here is built to mislead a sample."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastlogreg import LogisticRegression
from reference import gap, make_dense

N = 150_000
RARE = np.array([11, 40_003, 77_777, 101_010, 149_998])


def with_column(X, column):
    return np.column_stack([X, column])


def sorted_by_label(X, y, rng):
    return X[np.argsort(y)], np.sort(y), None


def drifting_in_time(X, y, rng):
    order = np.argsort(X[:, 0])
    return X[order], np.where(np.arange(N) > 0.9 * N, 1 - y[order], y[order]), None


def periodic_labels(X, y, rng):
    return X, np.where(np.arange(N) % 17 == 0, 1, y), None


def periodic_columns(X, y, rng):
    in_step = np.arange(N) % 17 == 0
    return X * np.where(in_step, 30, 1)[:, None] * np.where(in_step[:, None], [1, -1] * 8, 1), y, None


def rare_level(X, y, rng):
    y[RARE] = [1, 1, 1, 1, 0]
    return with_column(X, np.isin(np.arange(N), RARE)), y, None


def rare_reference_level(X, y, rng):
    levels = rng.integers(1, 4, N)
    levels[RARE - RARE % 17], y[RARE - RARE % 17] = 0, [1, 1, 1, 1, 0]
    return with_column(X, np.eye(4)[levels][:, 1:]), y, None


def heavy_tails(X, y, rng):
    return with_column(X, np.column_stack([rng.standard_cauchy(N), np.exp(3 * rng.normal(size=N))])), y, None


def one_typing_error(X, y, rng):
    X[RARE[1], 3] = 3000
    return X, y, None


def one_huge_weight(X, y, rng):
    return X, y, np.where(np.arange(N) == RARE[1], 1e6, 1)


def mostly_zero_weights(X, y, rng):
    return X, y, 1.0 * (rng.random(N) < 0.01)


def timestamps(X, y, rng):
    return with_column(X, 1.7e9 + np.sort(rng.random(N)) * 1e5 + 300 * y), y, None


def duplicate_and_constant(X, y, rng):
    return with_column(X, np.column_stack([X[:, 0], np.full(N, 2013.0), np.zeros(N)])), y, None


TRAPS = [sorted_by_label, drifting_in_time, periodic_labels, periodic_columns, rare_level, rare_reference_level]
TRAPS += [heavy_tails, one_typing_error, one_huge_weight, mostly_zero_weights, timestamps, duplicate_and_constant]


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.filterwarnings("ignore:Without a penalty the optimum is not unique")
def test_traps(trap, C):
    X, y, weight = trap(*make_dense(N, 16, shift=-1), np.random.default_rng(0))
    model = LogisticRegression(C=C).fit(X, y, weight)
    assert model.converged_
    assert gap(model, X, y, weight) < (0.02 if C == 1 else 1e-6)
    assert model.n_passes_ < 25


@pytest.mark.parametrize("trap", [rare_level, timestamps, duplicate_and_constant])
def test_traps_in_sparse_and_multinomial_fits(trap):
    X, y, _ = trap(*make_dense(N, 4, 3), np.random.default_rng(0))
    assert gap(LogisticRegression().fit(sp.csr_array(X), y), X, y) < 0.02


@pytest.mark.parametrize("C", [1e-6, 1e-2, 1e6])
def test_twenty_positives_in_a_million(C):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1_000_000, 4)), np.zeros(1_000_000, int)
    positives = rng.choice(len(y), 20, replace=False)
    X[positives, 0] += 2.5
    y[positives] = 1
    assert gap(LogisticRegression(C=C).fit(X, y), X, y) < 1e-4


@pytest.mark.parametrize("C", [1e-6, 1e3, 1e6])
def test_a_rare_level_with_one_label(C):
    X, y = make_dense(N, 8)
    X, y[RARE] = with_column(X, np.isin(np.arange(N), RARE)), 0
    assert gap(LogisticRegression(C=C).fit(X, y), X, y) < 0.02


def test_tall_data_take_few_passes():
    assert LogisticRegression().fit(*make_dense(600_000, 20)).n_passes_ < 3.5


@pytest.mark.parametrize("seed", range(3))
def test_rare_columns_in_raw_units_cost_few_passes(seed):
    rng = np.random.default_rng(seed)
    X, present = rng.normal(size=(600_000, 10)), rng.random((600_000, 4)) < 1e-4
    y = X[:, 4:].sum(axis=1) / 3 + 3 * present.sum(axis=1) + rng.logistic(size=len(X)) > 2
    X[:, :4] = present * rng.lognormal(6, 1, present.shape)
    model = LogisticRegression().fit(X, y)
    assert model.n_passes_ < 11
    assert gap(model, X, 1 * y) < 0.02


def test_many_classes_with_heavy_tailed_columns():
    rng = np.random.default_rng(0)
    X, y = make_dense(3000, 12, 10)
    X[:, :2] = np.where((rng.random((3000, 2)) < 0.08) & (y[:, None] < 7), rng.lognormal(8, 1.5, (3000, 2)), 0)
    model = LogisticRegression(solver="lbfgs").fit(X, y)
    assert model.converged_
    assert model.n_passes_ < 400
