"""The kernels inside somebody else's Cython code."""

import shutil
from pathlib import Path

import pytest

from kernel_cases import only_on, python

TESTS = Path(__file__).parents[1]

# Appended to the example, so that one build serves both. No argument is const, as in most callers.
EVERY_NAME = """
from libc.stdint cimport int32_t
from fastlogreg_kernels cimport c

def scalars(double z):
    with nogil:
        z = c.sigmoid(z) + c.log_sigmoid(z) + c.sigmoid_derivative(z) + c.soft_threshold(z, 0.5)
    return z

def loss_grad(double[:, ::1] X, double[::1] y, double[::1] coef, double[::1] grad):
    return c.loss_grad(X, y, coef, grad)

def weighted(float[:, ::1] X, double[::1] y, double[::1] weight, double[::1] coef, double[::1] grad):
    return c.loss_grad_dense[float](X, y, weight, y[:0], coef, grad, grad[:0])

def sparse_loss_grad(double[::1] data, int32_t[::1] indices, int32_t[::1] indptr, double[::1] y, double[::1] coef,
                     double[::1] grad):
    return c.sparse_loss_grad(data, indices, indptr, y, coef, grad)

def sgd(double[:, ::1] X, double[::1] y, int64_t[::1] order, double[::1] coef, double eta, double l1, double l2):
    return c.sgd_epoch(X, y, order, coef, eta, l1, l2)

def sparse_sgd_epoch(double[::1] data, int32_t[::1] indices, int32_t[::1] indptr, double[::1] y, int64_t[::1] order,
                     double[::1] coef, double eta, double l1, double l2, double[::1] scratch):
    return c.sparse_sgd_epoch(data, indices, indptr, y, order, coef, eta, l1, l2, scratch)
"""

USE = """
import sys
sys.modules["numba"] = sys.modules["fastlogreg_kernels"] = None  # it runs without either
sys.path.append(sys.argv[1])
import numpy as np, pytest, online_learner as built
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit
from kernel_cases import check_embedded_passes, plain_loss_grad, plain_sgd, problem

X, y, _, weight = problem(50, 7)
learner, coef = built.OnlineLearner(7, l1=0.01, l2=0.1), np.zeros(8)
for batch in 1, 2, 3:
    *coef, loss = plain_sgd(X, y, np.array(coef[:7]), coef[7], eta=0.1 / batch**0.5, l1=0.01, l2=0.1)
    assert_allclose(np.r_[learner.learn(X, y), learner.coef], [loss, *coef])
assert_allclose(learner.predict_proba(X), expit(X @ coef[:7] + coef[7]))
with pytest.raises(ValueError, match="shapes"):
    learner.learn(X, y[:3])

assert_allclose(built.scalars(2), expit(2) + log_expit(2) + expit(2) * expit(-2) + 1.5)
X, grad = X.astype(np.float32), np.zeros(8)
loss = built.weighted(X, y, weight, learner.coef, grad)
assert_allclose([loss, *grad], plain_loss_grad(X, y, learner.coef[:7], coef[7], weight))
built.sgd_epoch = built.sgd
check_embedded_passes(built)
"""


def test_the_example_builds_and_every_name_works(backend, tmp_path):
    only_on("cython", backend)
    pytest.importorskip("Cython")
    project = shutil.copytree(TESTS.parent / "examples" / "online_learner", tmp_path / "project")
    with (project / "online_learner.pyx").open("a") as source:
        source.write(EVERY_NAME)
    (project / "numba.py").write_text("raise ImportError")
    python("setup.py", "build_ext", "--inplace", cwd=project)
    python("-c", USE, TESTS, cwd=project)
