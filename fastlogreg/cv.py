"""Choose the penalty by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.model_selection import check_cv

from . import parameters as rules
from . import plots, progress, solvers
from .data import Array, Dataset
from .data.inputs import as_weights, class_factors
from .exact import ExactClassifier
from .outcome import warn_about
from .path import fits_along, grid_of
from .scoring import HeldOut, as_scorer
from .solvers import DEFAULT_TOL, Fit
from .solvers.blas import single_threaded_blas


class LogisticRegressionCV(ExactClassifier):
    """`LogisticRegression` with C and l1_ratio chosen by cross-validation, and then refitted on all rows.

    Parameters
    ----------
    Cs : int, list or None
        The values of C to try, or their number. Unless given, they span the range over which the model changes.
    l1_ratios : list
        The values of l1_ratio to try.
    cv : int, splitter, iterable of (train, test) or None
        As in scikit-learn; by default five stratified folds.
    scoring : str or scorer
        As in scikit-learn. Held-out rows count by their `sample_weight`.
    selection : "best" or "one_se"
        The best mean score, or the smallest C whose mean score is within one standard error of that.

    The other parameters are those of `LogisticRegression`.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The choice.
    Cs_, l1_ratios_ : array
        The grid.
    scores_ : array of shape (folds, l1_ratios, Cs)

    The other attributes are those of `LogisticRegression`, for the refit; `n_passes_` counts the search too.
    """

    _rules: ClassVar = ExactClassifier._rules | {"selection": rules.one_of(["best", "one_se"])}

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] | Array | None = None,
        l1_ratios: Sequence[float] = (0.0,),
        cv: Any = None,
        scoring: Any = "neg_log_loss",
        selection: str = "best",
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        standardize: bool = False,
        missing: str = "error",
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
        max_iter: int = 10_000,
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.selection = selection
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.standardize = standardize
        self.missing = missing
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None) -> Self:
        """As `LogisticRegression.fit`. `groups` goes to the splitter."""
        ratios, scorer = self._l1_ratios(), as_scorer(self.scoring)
        data, classes = self._dataset(X, y, sample_weight, offset)
        if not data.in_memory:
            raise ValueError("Cross-validation needs the data in memory.")
        weight = as_weights(sample_weight, len(data.y))
        settings = [self._settings(data, 1.0, ratio) for ratio in ratios]
        grid = grid_of(self.Cs, data, settings)
        numbers = data.y.astype(np.min_scalar_type(len(classes)))
        splitter = check_cv(self.cv, numbers, classifier=True)
        total = splitter.get_n_splits(X, numbers, groups) * len(ratios) * len(grid)

        scores: list[float] = []
        failures: list[Fit] = []
        with single_threaded_blas, np.errstate(all="ignore"), progress.steps(self.verbose, total, "folds") as advance:
            for train, test in splitter.split(X if hasattr(X, "shape") else numbers, numbers, groups):
                fold, held_out = self._fold(data, classes, weight, train), HeldOut(X, data, classes, weight, test)
                for each in settings:
                    scores += held_out.scores(
                        scorer, (fit.params for fit in fits_along(fold, each, grid, advance, failures))
                    )
        table = np.reshape(scores, (-1, len(ratios), len(grid)))
        best_ratio, best_C = self._choose(table)

        C = float(grid[best_C])
        fit = solvers.fit(data, settings[best_ratio]._replace(strength=1 / C))
        self._keep(data, classes, fit, C)
        self.C_, self.l1_ratio_, self.Cs_, self.l1_ratios_, self.scores_ = (
            C,
            float(ratios[best_ratio]),
            grid,
            ratios,
            table,
        )
        if failures and self.converged_:
            warn_about(failures[0], self._schema, where="In a training fold: ")
        warn_about(fit, self._schema)
        return self

    def plot_scores(self, ax: Any = None) -> Any:
        """Draw the mean held-out score against C, with its standard error and the choice, and return the axes."""
        name = self.scoring if isinstance(self.scoring, str) else "score"
        return plots.cross_validation(self.Cs_, self.l1_ratios_, self.scores_, self.C_, self.l1_ratio_, name, ax)

    def _l1_ratios(self) -> Array:
        ratios = np.atleast_1d(np.array(self.l1_ratios, object))
        if ratios.ndim != 1 or not len(ratios) or not all(map(rules.FRACTION.accepts, ratios)):
            raise ValueError(f"l1_ratios must be a list of numbers from 0 to 1, not {self.l1_ratios!r}.")
        return ratios.astype(np.float64)

    def _fold(self, data: Dataset, classes: Array, weight: Array, train: Array) -> Dataset:
        """The same rows, uncopied, with no weight on those held out."""
        numbers = data.y.astype(np.intp)
        times = np.bincount(np.arange(len(numbers))[train], minlength=len(numbers)).astype(np.float64)
        weight = times * weight if len(weight) else times
        totals = np.bincount(numbers, weight, len(classes))
        if self.class_weight is not None and totals.all():
            factors = class_factors(self.class_weight, classes, totals)
            weight, totals = weight * factors[numbers], totals * factors
        if not totals.all():
            raise ValueError(
                f"A training fold has no rows of the classes {classes[totals == 0].tolist()}."
                " Use a stratified splitter or fewer folds, or merge the rare classes."
            )
        return replace(data, weight=weight, class_totals=totals)

    def _choose(self, scores: Array) -> tuple[int, int]:
        """The positions of the chosen l1_ratio and C. Ties go to the smaller C."""
        if not len(scores) or np.isnan(means := scores.mean(axis=0)).all():
            raise ValueError(
                "Cross-validation gave no scores: the splitter made no folds, or the scorer gave only NaN."
            )
        C, ratio = np.unravel_index(np.nanargmax(means.T), means.T.shape)
        if self.selection == "one_se" and len(scores) > 1:
            error = scores[:, ratio, C].std(ddof=1) / np.sqrt(len(scores))
            C = np.argmax(means[ratio] >= means[ratio, C] - error)
        return int(ratio), int(C)
