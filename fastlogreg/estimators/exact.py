"""What the estimators that solve to the optimum share."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import parameters as rules
from .. import plots
from ..data import Array, Dataset
from ..data.inputs import refuse_non_finite
from ..data.tables.schema import column_name
from ..data.tables.table import Name
from ..solvers import Fit, Settings, Status
from .base import LinearClassifier
from .outcome import history_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SOLVERS = ("auto", "newton", "lbfgs", "sdca", "gd")
SKLEARN_SOLVERS = ("liblinear", "newton-cg", "newton-cholesky", "sag", "saga")  # these all mean "auto"


class ExactClassifier(LinearClassifier):
    _rules: ClassVar = {
        "formula": rules.NONE | rules.TEXT,
        "fit_intercept": rules.FLAG,
        "class_weight": rules.CLASS_WEIGHT,
        "standardize": rules.FLAG,
        "missing": rules.MISSING,
        "solver": rules.one_of([*SOLVERS, *SKLEARN_SOLVERS]),
        "tol": rules.NOT_NEGATIVE,
        "max_iter": rules.COUNT,
        "cache_size": rules.NOT_NEGATIVE | rules.NONE,
        "verbose": rules.FLAG | rules.NOT_NEGATIVE,
        "n_jobs": rules.NONE | rules.INTEGER,
        "dual": rules.FLAG,
        "intercept_scaling": rules.POSITIVE,
    }
    _reads_blocks: ClassVar = True
    penalty_factor: Any
    bounds: Any
    standardize: bool
    solver: str
    tol: float
    max_iter: int
    verbose: int

    def plot_convergence(self, ax: "Axes | None" = None) -> "Axes":
        """Draw `history_`: the gap to the optimum at each iteration."""
        check_is_fitted(self, "history_")
        if not len(self.history_.get("gap", ())):
            raise ValueError("There is nothing to plot: no solver ran on all the rows.")
        return plots.convergence(self.history_, self.tol, ax)

    def _settings(self, data: Dataset, C: float, l1_ratio: float) -> Settings:
        terms = data.features.shape[1], data.features.schema
        factor, bounds = rules.penalty_factors(self.penalty_factor, *terms), rules.lower_and_upper(self.bounds, *terms)
        model = 1 / float(C), float(l1_ratio), self.fit_intercept, self.standardize, factor, bounds
        return Settings(*model, self.solver if self.solver in SOLVERS else "auto", self.tol, self.max_iter)

    def _is_unpenalised(self, column: Name) -> bool:
        factor = self.penalty_factor
        factor = factor.get(column_name(column)) if isinstance(factor, dict) else factor
        return np.isscalar(factor) and factor == 0

    def _n_iterations(self, fit: Fit) -> int:
        return min(len(fit.history), self.max_iter)

    def _keep(self, data: Dataset, classes: Array, fit: Fit, C: float) -> None:
        if fit.status is Status.NOT_FINITE:
            refuse_non_finite(data.features)
        self._store(data, classes, fit.params)
        self.converged_ = fit.status is Status.CONVERGED
        self.gap_ = float(fit.gap)
        self.n_iter_ = np.array([self._n_iterations(fit)], np.int32)
        self.n_passes_ = data.n_passes
        self.history_ = history_of(fit, C)
