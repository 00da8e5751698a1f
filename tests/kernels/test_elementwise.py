import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastlogreg_kernels as k

INF, NAN, TINY = np.inf, np.nan, np.finfo(float).tiny
EXACT = {
    k.sigmoid: lambda z: 1 / (1 + mpmath.exp(-z)),
    k.log_sigmoid: lambda z: -mpmath.log1p(mpmath.exp(-z)),
    k.sigmoid_derivative: lambda z: mpmath.exp(-abs(z)) / (1 + mpmath.exp(-abs(z))) ** 2,
}
PLAIN = {
    k.sigmoid: special.expit,
    k.log_sigmoid: special.log_expit,
    k.sigmoid_derivative: lambda z: special.expit(z) * special.expit(-z),
    k.softmax: lambda z: special.softmax(z, axis=-1),
    lambda w, **out: k.soft_threshold(w, 0.5, **out): lambda w: np.sign(w) * np.maximum(abs(w) - 0.5, 0),
}
each_function = pytest.mark.parametrize("function", PLAIN, ids=lambda function: function.__name__)


def scores():
    """The centre, both tails, every magnitude, and the places where the range reduction changes step."""
    rng = np.random.default_rng(0)
    steps = (np.arange(0, 1022, 3) + 0.5) * np.log(2)
    z = np.r_[rng.uniform(0, 4, 800), rng.uniform(0, 745, 500), 10 ** rng.uniform(-320, 3, 200), steps, 0, 708.39]
    return np.r_[z, -z]


def relative_errors(values, exact):
    return [float(abs(mpmath.mpf(value) / true - 1)) for value, true in zip(values, exact, strict=True)]


@pytest.mark.parametrize("function", EXACT)
def test_accuracy_against_mpmath(function):
    z = scores()
    with mpmath.workdps(40):
        exact = np.array([EXACT[function](mpmath.mpf(value)) for value in z])
        normal = abs(exact) >= TINY
        assert max(relative_errors(function(z)[normal], exact[normal])) <= 1e-15
    assert_allclose(function(z)[~normal], exact[~normal].astype(float), rtol=1e-15, atol=1e-323)


@pytest.mark.parametrize(("width", "spread"), [(2, 1), (3, 200), (7, 0.1), (10, 5), (33, 1), (1500, 1e-3), (1500, 3)])
def test_softmax_accuracy_against_mpmath(width, spread):
    Z = np.random.default_rng(width).normal(40, spread, (1 + 600 // width, width))
    with mpmath.workdps(40):
        for z, p in zip(Z, k.softmax(Z), strict=True):
            powers = np.array([mpmath.exp(value) for value in z])
            exact = powers / mpmath.fsum(powers)
            normal = exact >= TINY
            assert (relative_errors(p[normal], exact[normal]) <= 1e-15 * (1 + z.max() - z[normal])).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_limits_and_nan(dtype):
    top = np.finfo(dtype).max
    z = np.tile(np.array([-INF, -top, -800, 0, 800, top, INF, NAN, -NAN], dtype), 9)  # in vector loops and tails
    for function, expected in [
        (k.sigmoid, [0, 0, 0, 0.5, 1, 1, 1, NAN, NAN]),
        (k.log_sigmoid, [-INF, -top, -800, -np.log(2), 0, 0, 0, NAN, NAN]),
        (k.sigmoid_derivative, [0, 0, 0, 0.25, 0, 0, 0, NAN, NAN]),
        (lambda w: k.soft_threshold(w, 1), [-INF, -top, -799, 0, 799, top, INF, NAN, NAN]),
        (lambda w: k.soft_threshold(w, INF), [-INF, 0, 0, 0, 0, 0, INF, NAN, NAN]),
        (lambda w: k.soft_threshold(w, NAN), [NAN] * 9),
    ]:
        assert_allclose(function(z), np.tile(np.array(expected, dtype), 9), rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_softmax_limits_and_nan(dtype):
    top = np.finfo(dtype).max
    cases = {
        (INF, 0, -INF): (1, 0, 0),
        (INF, 1, INF): (0.5, 0, 0.5),
        (3, -INF, 3): (0.5, 0, 0.5),
        (-INF, -INF, -INF): (1 / 3, 1 / 3, 1 / 3),
        (-top, top, 0): (0, 1, 0),
        (NAN, 0, 1): (NAN, NAN, NAN),
        (0, INF, NAN): (NAN, NAN, NAN),
    }
    assert_array_equal(k.softmax(np.array(list(cases), dtype)), np.array(list(cases.values()), dtype))


@each_function
def test_float32_stays_float32(function):
    z = np.random.default_rng(0).normal(0, 4, (300, 5)).astype(np.float32)
    assert function(z).dtype == np.float32
    assert_allclose(function(z), PLAIN[function](z.astype(float)), rtol=2e-6 if function is k.softmax else 1.2e-7)


@each_function
def test_any_shape_layout_and_type(function):
    cube = np.random.default_rng(0).normal(0, 3, (4, 5, 6))
    unaligned = np.frombuffer(b"." + cube.tobytes(), float, offset=1)
    views = cube, cube.T, cube[::-1, 1:, ::2], cube[0, :, 0], np.broadcast_to(cube[0, 0], (3, 6)), unaligned
    types = cube.astype(">f8"), cube.astype(np.longdouble), cube.astype(int), cube.astype(np.int8), cube > 0
    for z in (*views, *types, cube.tolist(), *(cube.ravel()[:n] for n in range(1, 41))):
        before = np.array(z, float)
        assert_allclose(function(z), PLAIN[function](before), rtol=1e-13, strict=True)
        assert_array_equal(z, before)
    for shape in [(0,), (0, 3), (3, 0)]:
        assert function(np.empty(shape)).shape == shape


@each_function
def test_a_scalar_gives_a_scalar(function):
    for z, kind in [(2, np.float64), (2.0, np.float64), (np.array(2.0), np.float64), (np.float32(2), np.float32)]:
        assert type(function(z)) is kind
        assert function(z) == pytest.approx(PLAIN[function](np.array([2.0]))[0])


@each_function
def test_out_may_be_strided_or_overlap_the_input(function):
    memory = np.random.default_rng(0).standard_normal((41, 6))
    for out in np.empty((40, 6)), np.empty((6, 40)).T, np.empty((40, 12))[:, ::2], memory[1:], memory[:-1]:
        expected = function(memory[:-1])
        assert function(memory[:-1], out=out) is out
        assert_array_equal(out, expected)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_out_may_be_a_subclass():
    assert_array_equal(k.sigmoid(np.zeros((2, 2)), out=np.asmatrix(np.empty((2, 2)))), 0.5)


@each_function
def test_wrong_calls(function):
    for z in "1", [1j], None, np.array([1.0], object):
        with pytest.raises(TypeError, match="real numbers"):
            function(z)
    for out in [0.0] * 3, np.empty(3, np.float32):
        with pytest.raises(TypeError, match="dtype float64"):
            function(np.ones(3), out=out)
    for out in np.empty(2), np.empty((3, 1)), np.frombuffer(bytes(24)):
        with pytest.raises(ValueError, match="writable and have shape"):
            function(np.ones(3), out=out)


def test_thresholds_broadcast():
    w = np.array([-3.0, 0.5, 2.0])
    assert_array_equal(k.soft_threshold(w, [1, 1, 0]), [-2, 0, 2])
    assert_array_equal(k.soft_threshold(w, [[1]]), [[-2, 0, 1]], strict=False)
    assert_array_equal(k.soft_threshold(w, [[0], [2]]), [w, [-1, 0, 0]])
    assert_array_equal(k.soft_threshold(2.0, [1, 3]), [1, 0])
    with pytest.raises(ValueError, match="negative"):
        k.soft_threshold(w, -1)
    with pytest.raises(ValueError, match="negative"):
        k.soft_threshold(w.astype(np.float32), -1e300)
    with pytest.raises(ValueError, match="broadcast"):
        k.soft_threshold(w, [1, 2])
