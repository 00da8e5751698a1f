from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg_kernels as k
from kernel_cases import FLOATS, STORAGES, csr, frozen, plain_loss_grad, plain_sgd, problem

SHAPES = [(11, d) for d in range(41)] + [(n, 5) for n in (*range(18), 63, 65, 255, 257, 515)] + [(1, 1), (6, 1100)]
RATES = {"eta": 0.1, "l1": 0.02, "l2": 0.3}
both_kinds = pytest.mark.parametrize("store", [np.asarray, csr], ids=["dense", "csr"])


def loss_grad(*args, **options):
    return np.hstack(k.loss_grad(*args, **options))


def sgd(X, y, coef, *args, **options):
    coef = coef.copy()
    intercept, loss = k.sgd_epoch(X, y, coef, *args, **options)
    return np.r_[coef, intercept, loss]


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("storage", STORAGES)
def test_loss_grad_matches_numpy(storage, dtype):
    for n, d in SHAPES:
        X, y, coef, weight = map(frozen, problem(n, d, dtype))
        stored = STORAGES[storage](X)
        for options in {}, {"sample_weight": weight, "offset": weight[::-1]}:
            assert_close(loss_grad(stored, y, coef, 0.3, **options), plain_loss_grad(X, y, coef, 0.3, **options))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("storage", STORAGES)
def test_sgd_epoch_matches_numpy(storage, dtype):
    for n, d in SHAPES[:-5] + SHAPES[-2:]:
        X, y, coef, weight = map(frozen, problem(n, d, dtype))
        order = frozen(np.random.default_rng(d).permutation(np.arange(2 * n) // 2)[:20])
        for options in {"eta": 0.01}, {"order": order, "sample_weight": weight, **RATES}:
            assert_close(sgd(STORAGES[storage](X), y, coef, 0.3, **options), plain_sgd(X, y, coef, 0.3, **options))


@both_kinds
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float32, np.longdouble])
def test_other_types_in_every_argument(store, dtype):
    X, y, coef, weight = (abs(values * 1.9).astype(dtype) for values in problem(40, 6))
    y = y.astype(bool).astype(dtype)
    exact = [values.astype(float) for values in (X, y, coef)]
    expected = plain_loss_grad(*exact, 1, weight.astype(float), weight.astype(float))
    assert_close(loss_grad(store(X), y, coef, 1, sample_weight=weight, offset=weight.tolist()), expected)
    options = {"order": np.arange(40, dtype=np.uint8)[::-1], **RATES}
    expected = plain_sgd(*exact, sample_weight=weight.astype(float), **options)
    assert_close(sgd(store(X), y, exact[2], sample_weight=weight, **options), expected)


def test_rows_or_columns_that_repeat_by_broadcasting():
    X, y, coef, _ = problem(30, 30)
    for view in (np.broadcast_to(part, X.shape) for part in (X[0], X[0][:, None], 2.0)):
        assert_close(loss_grad(view, y, coef), plain_loss_grad(view, y, coef))
        assert_close(sgd(view, y, coef, eta=0.01), plain_sgd(view, y, coef, eta=0.01))


@pytest.mark.parametrize("storage", ["contiguous", "fortran", "strided", "csr32"])
def test_threads_and_blocks_add_up_in_float64(storage):
    X, y, coef, weight = problem(70_001, 20, np.float32)
    stored, options = STORAGES[storage](X), {"sample_weight": weight, "offset": weight[::-1]}
    counts = [1, 2, 3, 3, 3, None]
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda count: loss_grad(stored, y, coef, n_threads=count, **options), counts))
    assert_close(results, [plain_loss_grad(X, y, coef, **options)] * len(counts))
    assert_array_equal(results[2], results[4])
    options = {"sample_weight": weight, **RATES}
    assert_close(sgd(stored, y, coef, **options), sgd(csr(X, np.int64), y, coef, **options))


@both_kinds
def test_extreme_scores_keep_their_digits(store):
    for z, label, loss, residual in [(700, 1, np.exp(-700), -np.exp(-700)), (1e300, 0, 1e300, 1), (-800, 1, 800, -1)]:
        assert_allclose(loss_grad(store(np.ones((1, 1))), [label], [z]), [loss, residual, residual], rtol=1e-15)


@both_kinds
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_shows_in_the_loss(store, bad):
    for spoiled in range(4):
        X, y, coef, weight = problem(70, 9)
        offset = np.zeros(70)
        (X, coef, weight, offset)[spoiled].flat[-2] = bad
        assert not np.isfinite(k.loss_grad(store(X), y, coef, sample_weight=weight, offset=offset)[0])
        assert spoiled == 3 or not np.isfinite(k.sgd_epoch(store(X), y, coef, sample_weight=weight, **RATES)[1])


@pytest.mark.parametrize(("l1", "l2"), [(0, 9.0), (1e-3, 5.0), (1e-3, 10 - 1e-14), (1e-3, 1e-3), (1e-3, 0)])
def test_sparse_equals_dense_after_millions_of_steps(l1, l2):
    X, y, coef, weight = problem(200, 24, density=0.15)
    order = np.random.default_rng(0).integers(200, size=2_000_000)
    options = {"eta": 0.1, "l1": l1, "l2": l2, "order": order, "sample_weight": weight}
    assert_allclose(sgd(csr(X), y, coef, **options), sgd(X, y, coef, **options), rtol=1e-9, atol=1e-12)


def test_sparse_steps_on_a_million_columns():
    """Steps that cost all the columns would take hours here."""
    X, y, coef, _ = problem(200, 24, density=0.15)
    narrow, wide_coef = csr(X), np.full(24 * 50_000, 1.0)
    wide = sp.csr_array((narrow.data, narrow.indices * 50_000, narrow.indptr), (200, len(wide_coef)))
    wide_coef[::50_000] = coef
    options = {"eta": 0.1, "l1": 1e-3, "l2": 9.0, "order": np.arange(1_000_000) % 200}
    result = sgd(wide, y, wide_coef, **options)
    assert_close(np.r_[result[:-2:50_000], result[-2:]], sgd(X, y, coef, **options))
    assert np.count_nonzero(result) <= 26


def test_coef_is_updated_in_place_in_any_layout():
    X, y, coef, _ = problem(20, 5)
    for view in coef.repeat(2)[::2], coef.astype(np.float32):
        expected = plain_sgd(X, y, view.astype(float), **RATES)[:5]
        k.sgd_epoch(X, y, view, **RATES)
        assert_allclose(view, expected, rtol=1e-7)


def assert_refused(error, message, calls=(k.loss_grad, k.sgd_epoch), **wrong):
    X, y, coef, _ = problem(100, 4)
    for call in calls:
        arguments = {"X": X, "y": y, "coef": coef} | (RATES if call is k.sgd_epoch else {}) | wrong
        with pytest.raises(error, match=message):
            call(**arguments)
        assert_array_equal(coef, problem(100, 4)[2])


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_corrupt_indices_are_refused(index):
    limits = np.iinfo(index)
    for name, small in ("indices", 4), ("indptr", 401):
        for place in 0, 64, 77, -1:
            for value in -1, small, limits.max, limits.min:
                X = csr(problem(100, 4)[0], index)
                getattr(X, name)[place] = value
                assert_refused(ValueError, "corrupt", X=X)
    for name, change in [("data", slice(-1)), ("indices", slice(-1)), ("indptr", slice(-1)), ("indptr", np.s_[::-1])]:
        X = csr(problem(100, 4)[0], index)
        setattr(X, name, getattr(X, name)[change])
        assert_refused(ValueError, "corrupt", X=X)
    assert_refused(TypeError, "integers", X=csr(np.ones((100, 4)), float))


def test_wrong_calls_are_refused():
    assert_refused(ValueError, "two dimensions", X=np.ones(100))
    assert_refused(ValueError, "two dimensions", X=np.ones((100, 4, 1)))
    assert_refused(TypeError, "real numbers", X=np.ones((100, 4), complex))
    assert_refused(TypeError, "real numbers", X=csr(np.ones((100, 4), complex)))
    assert_refused(TypeError, "CSR", X=sp.csc_array(np.ones((100, 4))))
    assert_refused(TypeError, "y must hold real", y=["1"] * 100)
    for name in "y", "coef", "sample_weight":
        for shape in 0, 3, 101, (100, 1), ():
            assert_refused(ValueError, f"{name} must have shape", **{name: np.ones(shape)})
    for label in -1, 1.0001, -1e-300, np.nan, np.inf:
        assert_refused(ValueError, r"y must lie in \[0, 1\]", y=np.r_[np.ones(99), label])
        assert_refused(ValueError, r"y must lie in \[0, 1\]", y=np.r_[label, np.ones(99)], X=csr(np.ones((100, 4))))


def test_wrong_loss_grad_options_are_refused():
    assert_refused(ValueError, "offset must have shape", [k.loss_grad], offset=np.ones(99))
    for count in 0, -1, 1.5, 10**6:
        assert_refused(ValueError, "n_threads", [k.loss_grad], n_threads=count)


def test_wrong_sgd_options_are_refused():
    for error, message, name, values in [
        (ValueError, "row numbers from 0 to 99", "order", [[0, 100], [-1], np.array([2**63], np.uint64)]),
        (TypeError, "order must be", "order", [[0.0], [[0]], [True], 3]),
        (TypeError, "in place", "coef", [[0.0] * 4, np.zeros(4, int)]),
        (ValueError, "writable", "coef", [frozen(np.zeros(4))]),
        (ValueError, "not negative", "eta", [-1, np.nan, np.inf]),
        (ValueError, "not negative", "l1", [-1, np.nan, np.inf]),
        (ValueError, r"eta \* l2 < 1", "l2", [-1, 10]),
    ]:
        for value in values:
            assert_refused(error, message, [k.sgd_epoch], **{name: value})
