"""The loops of `SGDLogisticRegression`, against plain NumPy. In a whole fit, the exact finish hides their faults."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlogreg.data.matrices.dense import Dense
from fastlogreg.data.matrices.sparse import Sparse
from fastlogreg.data.streams.stepping import Rows
from fastlogreg.solvers.stochastic import Learner, Plan
from fastlogreg_kernels.loops import sgd_layout as layout
from kernel_cases import csr, problem
from reference import loss_and_residuals

N, D = 150, 11
X, _, _, WEIGHT = problem(N, D)
X[:, 0] += 5  # so that it is centred
WEIGHT[::7] = 0
L1, L2 = 0.01, 0.03
PLAN = Plan(L1 + L2, L1 / (L1 + L2), True, False, "invscaling", None, False)


@pytest.fixture(params=["dense", "sparse"])
def matrix(request):
    return Dense(X) if request.param == "dense" else Sparse.of(csr(X))


def started(matrix, classes=2):
    """A learner that has the columns' statistics and has taken no step, and its rows."""
    n_scores = 1 if classes == 2 else classes
    rows = Rows(matrix, np.arange(N, dtype=float) % classes, WEIGHT, np.sin(np.arange(N * n_scores)))
    learner = Learner.new(D, n_scores, 0)
    learner.observe(rows, N)
    learner.adapt(PLAN)
    return learner, rows


def centred():
    return X - np.eye(D)[0] * np.average(X[:, 0], weights=WEIGHT)


def test_column_statistics(matrix):
    stats = started(matrix)[0].column_stats
    for column, record in zip(X.T, stats, strict=True):
        counted = (column != 0) & (WEIGHT > 0)
        origin, weight = column[counted][0], WEIGHT[counted]
        values = column[counted] - origin
        expected = {
            layout.STATS_ORIGIN: origin,
            layout.STATS_WEIGHT: weight.sum(),
            layout.STATS_SUM: weight @ values,
            layout.STATS_SQUARES: weight @ values**2,
            layout.STATS_MIN: values.min(),
            layout.STATS_MAX: values.max(),
        }
        assert_allclose(record[list(expected)], list(expected.values()), 1e-12)


def test_only_new_extremes_and_much_new_weight_make_a_step_stale(matrix):
    learner, rows = started(matrix)
    row = X[1:2].copy()
    row[0, 4] = 100
    one = Dense(row).csr() if matrix.skips_zeros else Dense(row)
    assert set(learner.observe(Rows(one, np.zeros(1), np.array([1e-6]), np.empty(0)), 1)) == {4}
    assert set(learner.observe(rows, N)) == set(range(D))


def test_inverse_steps(matrix):
    learner, _ = started(matrix)
    squares, largest = WEIGHT @ centred() ** 2, abs(centred()[WEIGHT > 0]).max(axis=0)
    expected = np.append(np.sqrt(squares) * largest, np.sqrt(WEIGHT.sum()))
    assert_allclose(learner.state[:, layout.STATE_INV_STEP], expected, 1e-12)
    assert_allclose(learner.scaled_squares, (squares / expected[:-1]).sum(), 1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_steps_are_dual_averaging(matrix, classes):
    learner, rows = started(matrix, classes)
    inv_step = learner.state[:, layout.STATE_INV_STEP].copy()
    first_rate, annealing = learner.schedule[[layout.SCHEDULE_RATE, layout.SCHEDULE_ANNEALING]]
    A, penalised = np.column_stack([centred(), np.ones(N)]), np.arange(D + 1) < D
    order, y, offset = np.random.default_rng(0).permutation(N), rows.y.astype(int), rows.offset.reshape(N, -1)
    sums, rate_sum, loss = np.zeros((learner.n_scores, D + 1)), 0.0, 0.0
    w = sums.copy()
    for first in range(0, N, layout.MAX_BATCH):
        batch, rate = order[first : first + layout.MAX_BATCH], first_rate / np.sqrt(1 + annealing * first)
        added, residuals, _ = loss_and_residuals(A[batch], y[batch], w, 0, WEIGHT[batch], offset[batch])
        sums, rate_sum, loss = sums - rate * residuals.T @ A[batch], rate_sum + rate * len(batch), loss + added
        w = np.sign(sums) * np.maximum(abs(sums) - rate_sum * L1 * penalised, 0)
        w /= inv_step + rate_sum * L2 * penalised
    assert_allclose(learner.step_through(rows, order), loss, 1e-12)
    params = learner.params()
    assert_allclose(X @ params[:, :-1].T + params[:, -1], A @ w.T, atol=1e-11)
    assert_array_equal(params[:, :-1] == 0, w[:, :-1] == 0)
    assert 0 < np.count_nonzero(w == 0) < w.size / 2


def test_a_restart_keeps_the_coefficients_and_drops_the_average(matrix):
    learner, rows = started(matrix, 3)
    learner.step_through(rows, np.arange(N))
    last, rate_sum = learner.params(), learner.schedule[layout.SCHEDULE_RATE_SUM]
    learner.average = True
    assert not np.allclose(learner.params(), last)
    learner.restart_average()
    assert_allclose(learner.params(), last, 1e-12)
    assert 0 < learner.schedule[layout.SCHEDULE_RATE_SUM] < rate_sum


def test_new_steps_and_centres_leave_the_model_as_it_was(matrix):
    learner, rows = started(matrix, 3)
    learner.step_through(rows, np.arange(N))
    before = learner.params()
    learner.observe(rows._replace(features=Dense(X + 1)), N)
    learner.adapt(PLAN)
    assert len(learner.centred) == D
    assert_allclose(learner.params(), before, 1e-11)
