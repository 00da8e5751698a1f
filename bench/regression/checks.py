"""That a benchmarked fit is right, by means that are independent of the package."""

import numpy as np
import scipy.sparse as sp
from scipy import optimize

import reference
from fastlogreg import LogisticRegression


def assert_optimal(X, y, model, weight=None):
    assert model.converged_
    solution = X, y, model.coef_, model.intercept_, model.C, model.l1_ratio, weight
    dense_newton_fits = not model.l1_ratio and model.coef_.size <= 200
    gap = reference.gap(model, X, y, weight) if dense_newton_fits else scipy_gain(*solution)
    assert gap < 1e-6 * reference.objective(*solution)


def scipy_gain(X, y, coef, intercept, C, l1_ratio, weight=None):
    """How far SciPy can lower the objective from here. Coefficients are split by sign, to make L1 smooth."""
    used = np.unique(X.indices) if sp.issparse(X) else slice(None)
    X, coef = X[:, used], coef[:, used]
    start = np.concatenate([np.maximum(coef, 0), np.maximum(-coef, 0)], axis=None)

    def value_and_gradient(parts):
        w = np.subtract(*parts.reshape(2, *coef.shape))
        loss, residuals, _ = reference.loss_and_residuals(X, y, w, intercept, weight)
        grad = (X.T @ residuals).T + (1 - l1_ratio) * w / C
        penalty = l1_ratio * parts.sum() + (1 - l1_ratio) * (w**2).sum() / 2
        return loss + penalty / C, np.concatenate([grad, -grad], axis=None) + l1_ratio / C

    bounds, options = optimize.Bounds(0, np.inf), {"maxiter": 10, "maxcor": 3, "ftol": 0}
    end = optimize.minimize(value_and_gradient, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return value_and_gradient(start)[0] - end.fun


def assert_near_optimal(X, y, model, share=0.9):
    """A few epochs must get this share of the way from zero to the optimum."""
    exact = LogisticRegression(l1_ratio=model.l1_ratio).fit(X, y)
    solutions = (0 * exact.coef_, 0), (model.coef_, model.intercept_), (exact.coef_, exact.intercept_)
    zero, reached, best = (reference.objective(X, y, *solution, 1.0, model.l1_ratio) for solution in solutions)
    assert zero - reached > share * (zero - best)
