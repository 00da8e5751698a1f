"""The kernels inside somebody else's Numba code."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlogreg_kernels as k
from kernel_cases import check_embedded_passes, only_on, problem, python

numba = pytest.importorskip("numba")
jit = pytest.importorskip("fastlogreg_kernels.jit")


@pytest.fixture(autouse=True)
def _once(backend):
    only_on("numba", backend)


def test_scalars_inline_vectorise_and_withstand_fastmath():
    @numba.njit(fastmath=True)
    def consumer(z, a, b):
        for i in range(len(z)):
            a[i] = jit.sigmoid(z[i]) + jit.sigmoid_derivative(z[i])
            b[i] = jit.log_sigmoid(jit.soft_threshold(z[i], 1.0))

    z = np.linspace(-700, 700, 10_001)
    a, b = np.empty((2, len(z)))
    consumer(z, a, b)
    assert_allclose([a, b], [k.sigmoid(z) + k.sigmoid_derivative(z), k.log_sigmoid(k.soft_threshold(z, 1))], rtol=2e-15)
    assert " x double>" in consumer.inspect_llvm(consumer.signatures[0])


def test_passes_need_no_allocator():
    """Without its runtime, Numba refuses to compile code that allocates."""

    def consumer(kernel):
        return numba.njit(_nrt=False)(lambda *args: kernel(*args))

    names = "loss_grad", "sparse_loss_grad", "sgd_epoch", "sparse_sgd_epoch"
    check_embedded_passes(SimpleNamespace(**{name: consumer(getattr(jit, name)) for name in names}))


def test_wrong_types_do_not_compile_and_wrong_layouts_give_nan():
    X, y, coef, _ = problem(9, 4)
    coef, grad = np.append(coef, 0), np.zeros(5)
    for message, arguments in {
        "float32 or float64": (X.astype(int), y, coef, grad),
        "must be float64": (X, y, coef, grad.astype(np.float32)),
        "contiguous": (X, y.repeat(2)[::2], coef, grad),
    }.items():
        with pytest.raises(numba.TypingError, match=message):
            jit.loss_grad(*arguments)
    assert np.isnan(jit.loss_grad(X.repeat(2, axis=1)[:, ::2], y, coef, grad))


def test_the_example_finds_the_mode_and_caches(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples" / "cauchy_prior.py", tmp_path)
    code = """
import numpy as np, cauchy_prior as example
from scipy.special import expit
X = np.random.default_rng(0).standard_normal((1001, 3))
y = X[:, 0] > 0  # separable, so only the prior keeps the mode finite
*w, b = example.posterior_mode(X, y)
w, residuals = np.array(w), expit(X @ w + b) - y
assert abs(np.r_[residuals @ X + 2 * w / (2.5**2 + w**2), residuals.sum()]).max() < 1e-4 < w[0]
assert np.allclose(example.probabilities(w), expit(w))
print(len(example.negative_log_posterior.stats.cache_hits))
"""
    assert [python("-c", code, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["0", "1"]
