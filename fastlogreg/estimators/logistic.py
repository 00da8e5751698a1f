"""Logistic regression, solved to its optimum."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np

from .. import parameters as rules
from .. import progress, solvers
from ..data import Array, Dataset
from ..data.partitions.partitioned import CACHE_SIZE
from ..data.tables.gaps import to_mean_filled
from ..data.tables.schema import term_names
from ..data.tables.table import Name
from ..inference.request import record_of
from ..solvers import DEFAULT_TOL, firth
from .absent import has_one_class
from .exact import ExactClassifier
from .inference import InferenceMixin
from .outcome import warn_about


class LogisticRegression(ExactClassifier, InferenceMixin):
    """Logistic regression, for two classes or more, on raw columns.

    Minimises `C * sum(weight * loss) + l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2`. The intercept is
    not penalised.

    Parameters
    ----------
    penalty : "auto", "l2", "l1", "elasticnet" or None
        scikit-learn's way to name the penalty. "l2" and "l1" override `l1_ratio`, and None overrides `C`.
    C : float
        The inverse strength of the penalty; `np.inf` for none.
    l1_ratio : float
        0 for L2, 1 for L1, and between them the elastic net.
    formula : str or None
        The terms to build from a table's columns, such as `"bs(age, df=5) + np.log(income) * region"`. It may name
        the label too, as in `"default ~ ."`. It is run as Python, and needs formulaic.
    fit_intercept : bool
    class_weight : dict, "balanced" or None
        A factor on each class's rows. "balanced" gives every class the same total weight.
    penalty_factor : array, dict or None
        A factor on each term's penalty; 0 leaves it unpenalised. A dict goes by column or term name.
    bounds : (lower, upper), dict or None
        Limits on the coefficients: each None, a number, or one value a term. A dict gives a pair by column or
        term name, such as `{"debt": (0, None)}`.
    standardize : bool
        Penalise as if every feature had unit variance. `coef_` stays in the original units.
    firth : bool
        For two classes: Firth's penalty in place of C's, which gives finite estimates under separation.
    missing : "error" or "indicator"
        With "indicator", a missing number counts as 0 and gets a term of its own, such as `income[missing]`.
        That term's penalty and bounds act on its difference from a row at the column's mean.
    solver : "auto", "newton", "lbfgs", "sdca" or "gd"
        All reach the same optimum. "auto" picks by the shape of the data and by the progress that it sees.
        scikit-learn's other solver names mean "auto".
    tol : float
        The limit on the proved gap between the objective and its optimum, relative to the objective.
    max_iter : int
    warm_start : bool
        Start from `coef_` and `intercept_`, fitted or set by hand, if they are for the same classes and columns.
    cache_size : float or None
        For chunks and queries: the megabytes of memory in which to keep encoded rows between passes. The rest go to
        temporary files. None keeps nothing, and reads the source again on each pass.
    n_threads : int or None
        None uses the cores that the process may use, capped by OMP_NUM_THREADS.
    random_state, dual, intercept_scaling, n_jobs : ignored
        Accepted as in scikit-learn. The same input and thread count always give the same result.
    verbose : int
        1 shows a progress bar with the objective and the estimated gap.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    term_names_ : array of str
        The name of each column of `coef_`, such as `carrier[UA]`.
    gap_ : float
        A proved bound on the objective's distance from its optimum, relative to that. It is NaN for Firth's method.
    converged_ : bool
        Whether `gap_ <= tol`. If not, a ConvergenceWarning gave the cause. Under L1 alone with over 1000 nonzero
        coefficients, it may rest on the KKT residuals instead.
    n_passes_ : float
        How often the data were read; a sample or a subset of the columns counts by its size.
    history_ : dict of arrays
        The "objective" and the relative "gap" at each iteration, which is an estimate until the last.
    """

    _rules: ClassVar = ExactClassifier._rules | {
        "C": rules.INVERSE_STRENGTH,
        "penalty": rules.PENALTY | rules.NONE,
        "l1_ratio": rules.FRACTION | rules.NONE,
        "firth": rules.FLAG,
        "warm_start": rules.FLAG,
    }
    _private_results: ClassVar = ("_record",)

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        formula: str | None = None,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        standardize: bool = False,
        firth: bool = False,
        missing: str = "error",
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
        max_iter: int = 10_000,
        warm_start: bool = False,
        cache_size: float | None = CACHE_SIZE,
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        dual: bool = False,
        intercept_scaling: float = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.standardize = standardize
        self.firth = firth
        self.missing = missing
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.cache_size = cache_size
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None) -> Self:
        """Fit to an array, sparse matrix, table, query or Dask collection. `offset` is added to the scores.

        With `trials`, `y` holds successes, or a count for each class. Fractions are allowed, so `trials=1` takes
        probabilities. `y`, `sample_weight`, `offset` and `trials` may each be the name of a column of `X`, which is
        then not a feature.
        """
        data, classes = self._dataset(X, y, sample_weight, offset, allow_one_class=True, trials=trials)
        return self._fit_one_class(data, classes) if has_one_class(data) else self._fit(data, classes)

    def fit_chunks(self, chunks: Any) -> Self:
        """Fit to data that need not fit in memory, and reach the same optimum as `fit`.

        `chunks` is a list, or a function that returns a fresh iterator. Each chunk is (X, y), or a dict with the
        names of `fit`'s arguments.
        """
        return self._fit(*self._chunked(chunks))

    def _fit(self, data: Dataset, classes: Array) -> Self:
        C, l1_ratio = self._penalty()
        settings = self._settings(data, C, l1_ratio)
        with progress.watcher(self.verbose, "fit", C if np.inf > C else 1) as watch:
            if self.firth:
                fit = firth.fit(data, settings, watch)
            else:
                fit = solvers.fit(data, settings, self._start(data, classes), watch)
        self._keep(data, classes, fit, C)
        self._record = record_of(data, settings, fit, self.class_weight is not None, self.firth)
        warn_about(fit, self._schema, data.features.shape[0])
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        rules.check_l1_ratios(self.penalty, "l1_ratio", None if self.l1_ratio is None else [self.l1_ratio])
        own_penalty = self.C not in (1, np.inf)
        if self.firth and (
            own_penalty or self._penalty()[1] or self.penalty_factor is not None or self.bounds is not None
        ):
            raise ValueError(
                "firth=True brings its own penalty, so leave out penalty, C, l1_ratio, penalty_factor and bounds."
            )
        if self.penalty is None and own_penalty:
            warnings.warn("penalty=None overrides C. Leave out one of the two.", stacklevel=2)

    def _penalty(self) -> tuple[float, float]:
        C = np.inf if self.firth or self.penalty is None else self.C
        return C, rules.l1_ratio_under(self.penalty, self.l1_ratio)

    def _is_unpenalised(self, column: Name) -> bool:
        return self._penalty()[0] == np.inf or super()._is_unpenalised(column)

    def _start(self, data: Dataset, classes: Array) -> Array | None:
        if not self.warm_start or not hasattr(self, "coef_"):
            return None
        params, n_terms = self._params(), data.features.shape[1]
        known = getattr(self, "classes_", classes)
        same = params.shape == (data.n_scores, n_terms + 1) and np.array_equal(known, classes)
        if same and self._schema and (schema := data.features.schema):
            same = np.array_equal(term_names(schema, n_terms), self.term_names_)
        return to_mean_filled(params, data.features.schema) if same else None
