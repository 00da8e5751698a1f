"""Safeguards that ordinary fits seldom reach, each on an input that is built to need it."""

import numpy as np
import pytest

from fastlogreg import LogisticRegression
from fastlogreg.solvers import separation, solve
from fastlogreg.solvers.curvature.cholesky import Cholesky


def objective_of(X, y, **options):
    """The objective that an unpenalised fit hands to the certificate."""

    def intercept(objective, *_):
        raise LookupError(objective)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solve, "certify", intercept)
        with pytest.raises(LookupError) as caught:
            LogisticRegression(C=np.inf, **options).fit(X, y)
    return caught.value.args[0]


def with_pure_flag(n=400):
    """A normal column, and a flag that only five positive rows have."""
    rng = np.random.default_rng(0)
    x, flag = rng.normal(size=n), np.arange(n) < 5
    return x, 1.0 * flag, 1 * ((x + rng.logistic(size=n) > 0) | flag)


def test_a_pivot_that_consists_of_other_columns_ridge_is_weak():
    start, duration = np.random.default_rng(0).normal(size=(2, 500))
    X = np.column_stack([start, start + 1e-4 * duration, duration])
    assert (Cholesky(X.T @ X).pivots() > 0).tolist() == [True, True, False]


def test_a_matrix_that_rounding_has_made_indefinite_is_factored():
    matrix = np.array([[1, 1 + 1e-10, 0], [1 + 1e-10, 1, 0], [0, 0, 4]])
    np.testing.assert_allclose(Cholesky(matrix).solve(np.array([2.0, 2, 2])), [1, 1, 0.5], rtol=1e-4)


def test_a_direction_that_moves_only_the_intercept_yields_constraints():
    """A linear program's early solution may be one. If it passed as feasible, the search would end with no finding."""
    _, flag, y = with_pure_flag()
    objective = objective_of(flag[:, None], y)
    found, constraints = separation._check_margins(objective, np.array([[0, 1.0]]), np.ones((1, 2), bool), 10)
    assert found is None
    assert constraints


def test_separation_is_found_where_rounding_may_have_stopped_the_fit_early():
    x, flag, y = with_pure_flag()
    objective = objective_of(np.column_stack([x, 1e9 + flag]), y)
    theta = objective.to_theta(np.array([[1, 6, -6e9]]))
    assert separation.find_separation(objective, theta, at_infimum=True).separation.n_pairs == 5


def test_an_error_in_a_null_direction_is_not_separation():
    x, flag, y = with_pure_flag()
    x[:5], y[0] = [30, 0, 0, 0, 0], 0  # the row that rules out separation has terms that hide the error
    objective = objective_of(np.column_stack([x, x, flag]), y, fit_intercept=False)
    direction = objective.to_theta(np.array([[1, -1, 1e-8, 0]]))
    assert not separation._check_margins(objective, direction, direction != 0, 0)[0].n_pairs


def test_separation_is_found_among_too_many_columns_for_a_linear_program():
    x, flag, y = with_pure_flag(3000)
    others = np.random.default_rng(1).normal(size=(len(x), 330))
    X = np.column_stack([others[:, :1] + 1e-4 * others, others[:, 0] + 1e-4 * x, others[:, 0]])
    X = np.column_stack([X, X[:, 1] + 1e-4 * flag])
    objective = objective_of(X, y, max_iter=1)
    params = np.zeros(objective.shape)
    params[0, [1, -2]] = -2e5, 2e5
    params[0, [-4, -3]] = 1e4, -1e4  # the coefficient of x, which one projection does not remove exactly
    assert separation.find_separation(objective, objective.to_theta(params), at_infimum=False).separation.n_pairs == 5


def test_firth_reaches_a_large_coefficient_in_few_steps():
    rng = np.random.default_rng(0)
    x = np.exp(4 * rng.normal(size=300))
    y = 1 * (x + 0.1 * rng.logistic(size=len(x)) > 1)
    fit = LogisticRegression(C=np.inf, firth=True).fit(x[:, None], y)
    assert fit.converged_
    assert fit.n_iter_ < 40
