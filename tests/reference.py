"""Seeded data, and the objective and its optimum in plain NumPy, independent of the package."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logsumexp, softmax

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


def real_data(name):
    """The path of a public data set that is not shipped with the project."""
    if not (REAL_DATA / name).exists():
        pytest.skip(f"{name} is not at hand")
    return REAL_DATA / name


def make_labels(rng, X, classes=2, spread=2.0, shift=0.0, support=1.0):
    scale = np.ones(X.shape[1]) if sp.issparse(X) else X.std(axis=0)
    w = rng.standard_normal((X.shape[1], classes)) * (rng.random((X.shape[1], 1)) < support)
    Z = X @ (w / np.where(scale > 0, scale, 1)[:, None])
    Z = (Z - Z.mean(axis=0)) * (spread / np.sqrt(2) / (Z.std(axis=0).mean() or 1))
    Z[:, -1] += shift
    return (Z + rng.gumbel(size=Z.shape)).argmax(axis=1)


def make_dense(n, d, classes=2, seed=0, **labels):
    """Correlated columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 2)) @ rng.standard_normal((2, d))
    return X, make_labels(rng, X, classes, **labels)


def make_sparse(n, d, per_row, classes=2, seed=0, **labels):
    """Rows of about unit length, over columns of very different frequency."""
    rng = np.random.default_rng(seed)
    columns = (d ** rng.random(n * per_row) - 1).astype(np.int32)
    X = sp.csr_array(
        (rng.random(n * per_row) * 1.7 / per_row**0.5, columns, np.arange(n + 1, dtype=np.int32) * per_row), (n, d)
    )
    X.sum_duplicates()
    return X, make_labels(rng, X, classes, **labels)


def loss_and_residuals(X, y, coef, intercept, weight=None, offset=None):
    """`y` holds class numbers. Returns the summed loss, the weighted residuals and the probabilities."""
    Z = X @ np.atleast_2d(coef).T + intercept
    Z = Z if offset is None else Z + np.reshape(offset, Z.shape)
    weight = np.ones(len(y)) if weight is None else weight
    if Z.shape[1] == 1:
        P, target, losses = expit(Z), y[:, None], np.logaddexp(0, np.where(y == 1, -Z[:, 0], Z[:, 0]))
    else:
        P, target = softmax(Z, axis=1), y[:, None] == np.arange(Z.shape[1])
        losses = logsumexp(Z, axis=1) - Z[np.arange(len(y)), y]
    return weight @ losses, (P - target) * weight[:, None], P


def objective(X, y, coef, intercept, C=1.0, l1_ratio=0.0, weight=None, offset=None, factor=1.0):
    """The summed loss plus the penalty over C."""
    penalty = (factor * (l1_ratio * np.abs(coef) + (1 - l1_ratio) * coef**2 / 2)).sum()
    return loss_and_residuals(X, y, coef, intercept, weight, offset)[0] + penalty / C


def gap(model, X, y, weight=None, offset=None):
    """How far an L2 or unpenalised model's `objective` is above the optimum, by exact Newton steps from it."""
    X = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    centre = np.median(X, axis=0) * model.fit_intercept
    scale = np.abs(X - centre).max(axis=0)
    scale[scale == 0] = 1
    A = np.column_stack([(X - centre) / scale, np.full(len(X), float(model.fit_intercept))])
    ridge = np.append(1 / model.C / scale / scale, 0)
    theta = np.column_stack([model.coef_ * scale, model.intercept_ + model.coef_ @ centre])
    weights = np.ones(len(y)) if weight is None else weight

    def value(theta):
        return loss_and_residuals(A, y, theta, 0, weight, offset)[0] + (ridge * theta**2).sum() / 2

    first = value(theta)
    for _ in range(60):
        _, R, P = loss_and_residuals(A, y, theta, 0, weight, offset)
        grad, classes = (R.T @ A + ridge * theta).ravel(), range(len(theta))
        H = np.block([[(A.T * (weights * P[:, a] * ((a == b) - P[:, b]))) @ A for b in classes] for a in classes])
        H += np.diag(np.tile(ridge, len(theta)))
        root = np.sqrt(np.maximum(H.diagonal(), 1e-300))
        step = np.linalg.solve(H / root / root[:, None] + 1e-12 * np.eye(len(H)), -grad / root) / root
        if -grad @ step < 1e-10 and np.abs(step).max() < 0.1:
            break
        now, step = value(theta), step.reshape(theta.shape)
        theta = next((theta + step / 2**k for k in range(30) if value(theta + step / 2**k) <= now), theta)
    return first - value(theta)


def least_objective(
    X, y, coef, intercept, C, l1_ratio, weight=None, offset=None, factor=1.0, bounds=(-np.inf, np.inf), steps=300
):
    """The `objective` that SciPy's L-BFGS-B reaches from this model. It splits w into two parts, w+ and w-, so that
    the L1 penalty is linear."""
    l1, l2 = factor * l1_ratio / C, factor * (1 - l1_ratio) / C
    lower, upper = (np.broadcast_to(bound, coef.shape) for bound in bounds)

    def packed(plus, minus, last):
        return np.concatenate([np.ravel(plus), np.ravel(minus), np.broadcast_to(last, len(coef))])

    def value_and_gradient(x):
        plus, minus = x[: 2 * coef.size].reshape(2, *coef.shape)
        w = plus - minus
        loss, R, _ = loss_and_residuals(X, y, w, x[2 * coef.size :], weight, offset)
        grad = (X.T @ R).T + l2 * w
        return loss + (l1 * (plus + minus) + l2 * w**2 / 2).sum(), packed(l1 + grad, l1 - grad, R.sum(axis=0))

    def parts(positive, negative, last):
        return packed(np.maximum(positive, 0), np.maximum(-negative, 0), last)

    box = Bounds(parts(lower, upper, -np.inf), parts(upper, lower, np.inf))
    options = {"ftol": 1e-13, "gtol": 0, "maxiter": steps}
    return minimize(value_and_gradient, parts(coef, coef, intercept), jac=True, bounds=box, options=options).fun


def kkt_violation(
    X, y, coef, intercept, C, l1_ratio, weight=None, offset=None, factor=1.0, bounds=(-np.inf, np.inf), scale=1.0
):
    """The largest breach of the optimality conditions by any coefficient, in units of its column's `scale` / C."""
    R = loss_and_residuals(X, y, coef, intercept, weight, offset)[1]
    grad, l1 = C * (X.T @ R).T + factor * (1 - l1_ratio) * coef, factor * l1_ratio
    gain_up = -(grad + np.where(coef >= 0, l1, -l1)) * (coef < bounds[1])
    gain_down = (grad + np.where(coef > 0, l1, -l1)) * (coef > bounds[0])
    return max((np.maximum(gain_up, gain_down) / scale).max(), 0)
