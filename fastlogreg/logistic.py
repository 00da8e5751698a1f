"""Logistic regression, solved to its optimum."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogreg_kernels.threads import thread_count

from . import parameters as rules
from . import solvers
from .base import LinearClassifier
from .data import Array
from .data.inputs import as_dataset, as_features, refuse_non_finite
from .solvers import DEFAULT_TOL, Settings, Status


class LogisticRegression(LinearClassifier):
    """Minimises C * sum(weight * loss) + l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2, as scikit-learn does.
    """

    _rules: ClassVar = {
        "C": rules.INVERSE_STRENGTH,
        "l1_ratio": rules.FRACTION,
        "fit_intercept": rules.FLAG,
        "class_weight": rules.CLASS_WEIGHT,
        "standardize": rules.FLAG,
        "solver": rules.one_of(["auto", "newton", "lbfgs", "gd"]),
        "tol": rules.NOT_NEGATIVE,
        "max_iter": rules.COUNT,
        "warm_start": rules.FLAG,
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        standardize: bool = False,
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
        max_iter: int = 10_000,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.standardize = standardize
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        self._check_parameters()
        features = as_features(X)
        data, classes = as_dataset(features, y, sample_weight, offset, self.class_weight, thread_count(self.n_threads))
        d = features.shape[1]
        settings = Settings(
            1 / self.C, self.l1_ratio, self.fit_intercept, self.standardize,
            rules.penalty_factors(self.penalty_factor, d), rules.lower_and_upper(self.bounds, d),
        )
        result = solvers.fit(data, settings, self.solver, self.tol, self.max_iter, None)
        if result.status is Status.NOT_FINITE:
            refuse_non_finite(features)
        self._store(X, classes, result.params)
        self.converged_ = result.status is Status.CONVERGED
        self.status = result.status
        self.n_iter_ = np.array([len(result.history)], np.int32)
        self.n_passes_ = data.tally.work / features.work
        self.history_ = result.history
        return self
