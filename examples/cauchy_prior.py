"""Embedding from Numba: the posterior mode under Cauchy priors, by SciPy's `minimize`.

A heavy-tailed prior leaves large effects almost alone, yet keeps them finite where the classes separate.
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray
from scipy.optimize import minimize

from fastlogreg_kernels.jit import loss_grad, sigmoid

Array = NDArray[np.float64]
BLOCKS = 8


@njit(cache=True, parallel=True)
def negative_log_posterior(coef: Array, X: Array, y: Array, scale: float) -> tuple[float, Array]:
    """The value and the gradient. `coef` holds the intercept last, and its prior is flat."""
    n = len(y)
    grads = np.empty((BLOCKS, len(coef)))
    value = 0.0
    for block in prange(BLOCKS):
        start, stop = n * block // BLOCKS, n * (block + 1) // BLOCKS
        value += loss_grad(X[start:stop], y[start:stop], coef, grads[block])
    grad = grads.sum(axis=0)
    for j in range(len(coef) - 1):
        value += np.log1p((coef[j] / scale) ** 2)
        grad[j] += 2 * coef[j] / (scale**2 + coef[j] ** 2)
    return value, grad


@njit(cache=True)
def probabilities(scores: Array) -> Array:
    out = np.empty(len(scores))
    for i in range(len(scores)):
        out[i] = sigmoid(scores[i])  # inlined, so this loop vectorises
    return out


def posterior_mode(X: Array, y: Array, scale: float = 2.5) -> Array:
    data = np.ascontiguousarray(X, float), np.ascontiguousarray(y, float), scale
    start = np.zeros(X.shape[1] + 1)
    return minimize(negative_log_posterior, start, data, "L-BFGS-B", jac=True, tol=1e-13).x


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = np.array([4.0, -1.0, 0.0, 0.0, 0.5])
    X = rng.standard_normal((100_000, 4))
    y = rng.random(len(X)) < probabilities(X @ truth[:-1] + truth[-1])
    print("true coefficients:", truth)
    print("posterior mode:   ", posterior_mode(X, y).round(2))
