"""The solvers' own loops, against their definitions. In a whole fit, the certificate makes up for most faults here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from fastlogreg_kernels.backends import compiled
from kernel_cases import csr, problem


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def soft_threshold(x, threshold):
    return np.sign(x) * np.maximum(abs(x) - threshold, 0)


def test_scaling_and_the_ridge(rng):
    theta, raw = rng.normal(size=(3, 12)), rng.normal(size=(12, 3))
    inv_scale, shift = rng.uniform(0.5, 2, 12), np.append(rng.normal(size=11), 0)
    to_units = np.diag(inv_scale)
    to_units[-1] -= shift
    compiled.unscale_coefficients(theta, inv_scale, shift, params := np.zeros((12, 3)))
    assert_allclose(params, to_units @ theta.T, 1e-12)
    compiled.scale_gradient(raw, inv_scale, shift, 0.0, grad := np.zeros((3, 12)))
    assert_allclose(grad, raw.T @ to_units, 1e-12)
    l2 = rng.random(12)
    assert_allclose(compiled.add_ridge(theta, l2, grad), (l2 * theta**2).sum() / 2, 1e-12)
    assert_allclose(grad, raw.T @ to_units + l2 * theta, 1e-12)


@pytest.mark.parametrize("uniform", [0.0, 0.3])
def test_thinning_draws_rows_at_their_probability_and_weights_them_by_its_inverse(rng, uniform):
    n, size = 2000, 300
    weight, norms = rng.random(n), rng.exponential(size=n) ** 2
    chance = np.minimum(size * ((1 - uniform) * weight * norms / (weight @ norms) + uniform / n), 1)
    rows, out, drawn = np.zeros(n + 1, np.int64), np.zeros(n), np.zeros(n)
    for phase in np.arange(100) / 100:
        count = compiled.thin(weight, norms, size, uniform, phase, rows, out)
        assert_allclose(out[:count], (weight / chance)[rows[:count]], 1e-12)
        drawn[rows[:count]] += 1
    assert_allclose(drawn / 100, chance, atol=0.0101)


def test_runs_are_spelt_out_in_their_order():
    compiled.spell_out_runs(np.array([1, 2, 0]), 3, order := np.zeros(8, np.int64))
    assert_array_equal(order, [3, 4, 5, 6, 7, 0, 1, 2])


def test_coordinate_descent_meets_the_kkt_conditions(rng):
    A, linear = rng.normal(size=(40, 13)), 20 * rng.normal(size=13)
    hessian, l1, bound = A.T @ A, np.full(13, 8.0), np.full(13, 0.4)
    x, grad = np.zeros(13), linear.copy()
    assert compiled.coordinate_descent(hessian, grad, x, l1, -bound, bound, 1000, 1e-26)
    assert_allclose(grad, linear + hessian @ x, atol=1e-11)
    assert_allclose(x, soft_threshold(x - grad, l1).clip(-bound, bound), atol=1e-9)
    assert {0, 0.4} < set(abs(x))


def test_penalty_gaps_are_what_each_coefficient_could_gain(rng):
    theta, grad = rng.uniform(-1, 1, (2, 30)) * (rng.random((2, 30)) < 0.7), 2 * rng.normal(size=(2, 30))
    l2, l1 = rng.uniform(0, 2, (2, 30)) * (rng.random((2, 30)) < 0.7)
    bound, gaps = np.full(30, 2.0), np.zeros((2, 30))
    total = compiled.penalty_gaps(theta, grad, l2, l1, -bound, bound, 1e9, gaps)
    x = np.linspace(-2, 2, 4001)[:, None, None]
    change = grad * (x - theta) + l2 * (x - theta) ** 2 / 2 + l1 * (abs(x) - abs(theta))
    assert_allclose(gaps, -change.min(axis=0), atol=1e-6)
    assert_allclose(total, gaps.sum(), 1e-12)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_small_tilt_is_the_derivative_of_the_probabilities(rng, classes):
    z, moves, weight = rng.normal(size=(9, classes)), 1e-5 * rng.normal(size=(9, classes)), rng.random(9)
    moves[:, 0] = 0
    proba, change = softmax(z, axis=1), (softmax(z + moves, axis=1) - softmax(z - moves, axis=1)) / 2
    scored = slice(classes == 2, None)
    compiled.tilt(proba, weight, 0.45, found := moves[:, scored].copy(), totals := np.zeros(2))
    assert_allclose(found, weight[:, None] * change[:, scored], 1e-6)
    assert_allclose(totals, [weight @ (change**2 / proba).sum(axis=1) / 2, 0], 1e-4)


def test_pooled_sums(rng):
    before, copies = rng.normal(size=19), rng.normal(size=(3, 19))
    compiled.pool_sums(sums := before.copy(), copies, 0.4)
    assert_allclose(sums, before + 0.4 * (copies - before).sum(axis=0), 1e-12)


@pytest.mark.parametrize("penalty", ["l2", "l1", "by column"])
@pytest.mark.parametrize("classes", [2, 3])
def test_dual_epochs_keep_their_sums_and_end_at_the_model_probabilities(rng, classes, penalty):
    """Together, these are the conditions for an optimum."""
    X, _, _, weight = problem(40, 9)
    n_scores, sparse, intercept_rate = 1 if classes == 2 else classes, csr(X), 0.05
    labels, offset = np.eye(classes)[np.arange(40) % classes, -n_scores:], rng.normal(size=(40, n_scores))
    steps = np.array([[0.1, penalty == "l1", -np.inf, np.inf]])
    if penalty == "by column":
        steps = rng.uniform(0.3, 1, (9, 4)) * [0.1, 1, -0.1, 0.2]
    length, threshold, lower, upper = steps.T[:, :, None]
    state = np.column_stack([weight, weight * ((X**2 * length.T).sum(axis=1) + intercept_rate), 0 * weight, labels])
    sums, mismatches = np.zeros((10, 1 if classes == 2 else 8)), []
    for _ in range(150):
        rows, rule = (sparse.data, sparse.indices, sparse.indptr, rng.permutation(40)), (steps, intercept_rate, 1.0)
        if classes == 2:
            mismatches.append(compiled.dual_epoch(*rows, offset.ravel(), state, sums.ravel(), *rule))
        else:
            mismatches.append(compiled.softmax_dual_epoch(*rows, offset, state, sums, *rule, np.zeros(8)))
    compiled.dual_coefficients(sums, steps, coef := np.empty((9, n_scores)))
    sums, dual = sums[:, :n_scores], state[:, 3:]
    A = np.column_stack([X, np.full(40, intercept_rate)])
    assert_allclose(sums, A.T * weight @ (labels - dual), atol=1e-11)
    assert_allclose(coef, np.clip(soft_threshold(sums[:-1], threshold) * length, lower, upper), atol=1e-15)
    z = X @ coef + sums[-1] + offset
    assert_allclose(dual, expit(z) if classes == 2 else softmax(z, axis=1), atol=1e-9)
    assert mismatches[-1] < 1e-15 < 1 < mismatches[0]


def test_column_powers(rng):
    X, _, _, weight = problem(40, 9)
    sparse, out = csr(X), np.zeros((9, 3))
    compiled.column_powers(sparse.data, sparse.indices, sparse.indptr, weight, out)
    assert_allclose(out.T, [weight @ (X != 0), weight @ X, weight @ X**2], atol=1e-12)


def test_resampling_shuffles_each_row_in_as_often_as_it_is_due(rng):
    visits, out = rng.exponential(3, 200), np.empty(1000, np.int64)
    order = out[: compiled.resample(visits, 7, out)]
    assert (np.abs(np.bincount(order, minlength=200) - visits) < 1).all()
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.2
    assert compiled.resample(visits, 7, out[:10]) == 10


@pytest.mark.parametrize("order", ["C", "F"])
def test_single_rows(rng, order):
    X, rows, factor = rng.normal(size=(30, 21)).copy(order), rng.permutation(30)[:11], rng.random(11)
    centre, inv_scale = np.append(rng.normal(size=21), 0), np.append(rng.random(21), 1)
    out, max_squares = np.empty((11, 22), np.float32), np.zeros(22)
    compiled.single_rows(X, rows, factor, centre, inv_scale, out, max_squares)
    scaled = (np.column_stack([X[rows], np.ones(11)]) - centre) * inv_scale
    assert_allclose(out, scaled * factor[:, None], 1e-6)
    assert_allclose(max_squares[:-1], (scaled**2).max(axis=0)[:-1])
