"""The compiled small fit and the solver agree on the size of its workspace."""

import numpy as np
import pytest

from fastlogreg.solvers.small import workspace_for
from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import NO_TABLE, NO_VECTOR


def newton_fit(X, y, params, fit_intercept, workspace):
    penalty = 1.0, 0.5, NO_VECTOR, NO_VECTOR, NO_VECTOR
    history = np.empty((50, 3))
    return compiled.newton_fit(X, y, NO_VECTOR, NO_TABLE, *penalty, fit_intercept, 0, 0, params, history, workspace)


@pytest.mark.parametrize("fit_intercept", [0, 1])
@pytest.mark.parametrize("classes", [2, 3, 5])
def test_the_kernel_accepts_exactly_the_solvers_workspace_and_stays_inside_it(classes, fit_intercept):
    rng = np.random.default_rng(0)
    for n in 5, 7, 8, 9, 64, 65, 500:
        for d in 1, 6, 7, 8, 15, 16, 39:
            X, y = rng.normal(size=(n, d)), np.arange(n) % classes * 1.0
            params = np.empty((1 if classes == 2 else classes, d + 1))
            lines, length = workspace_for(n, params).shape
            room = np.full((lines + 20, length), np.nan)
            assert newton_fit(X, y, params, fit_intercept, room[10:-11]) == -1
            assert newton_fit(X, y, params, fit_intercept, np.empty((10 * lines, n - 1))) == -1
            assert newton_fit(X, y, params, fit_intercept, room[10:-10]) > 0
            assert np.isnan([room[:10], room[-10:]]).all()
