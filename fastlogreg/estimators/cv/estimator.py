"""Choose the penalty by cross-validation."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from fastlogreg_kernels.threads import thread_count

from ... import parameters as rules
from ... import plots, progress, solvers
from ...data import Array, Dataset
from ...data.arguments import split_named
from ...data.formula import formula_columns
from ...data.inputs import as_observed
from ...data.partitions.chunks import Chunks
from ...data.partitions.dask import is_dask
from ...data.partitions.partitioned import CACHE_SIZE, Source
from ...data.partitions.queries import is_query, source_of
from ...data.tables.gaps import to_zero_filled
from ...model import Shares
from ...solvers import DEFAULT_TOL, Fit, Status
from ..absent import has_one_class
from ..exact import ExactClassifier
from ..outcome import warn_about
from ..path import grid_of
from .folds import Folds, check_scores, choose, scored_folds
from .hashed import HashedFolds, fold_count
from .legacy import legacy_attributes, score_table
from .scoring import LOG_LOSS, SCORING, StandIn, as_scorer, by_class, rows_of
from .search import Plan, Search

PATH_VALUES = 1_000_000  # the most in `coefs_paths_`, unless it is asked for


class LogisticRegressionCV(ExactClassifier):
    """`LogisticRegression` with C and l1_ratio chosen by cross-validation, and then refitted on all rows.

    Parameters
    ----------
    Cs : int, list or None
        The values of C to try, or their number. Unless given, they span the range over which the model changes.
    l1_ratios : list or None
        The values of l1_ratio to try. None is the one that `penalty` names, by default 0.
    cv : int, splitter, iterable of (train, test) or None
        As in scikit-learn; by default five stratified folds. On whole-number counts, None or an int splits the trials
        within each row. A splitter always holds out whole rows. Chunks, queries and Dask take only None or an int,
        and their folds hold out whole rows, by a hash that `random_state` seeds.
    scoring : "auto", str, scorer or None
        What the search and `score` measure, as in scikit-learn, where None is the accuracy. "auto" searches by the log
        loss, and leaves `score` the accuracy. Held-out rows count by their `sample_weight`.
    selection : "best" or "one_se"
        The best mean score, or the smallest C whose mean score is within one standard error of that.
    refit : bool
        If false, the model, `C_` and `l1_ratio_` are the means of each fold's best.
    keep_paths : bool or None
        Whether to store `coefs_paths_`. None does so up to a million values.
    use_legacy_attributes : bool
        Give the results the shapes that scikit-learn gives under this name, with dicts by class.

    The other parameters are those of `LogisticRegression`.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The choice.
    Cs_, l1_ratios_ : array
        The grid.
    scores_ : array of shape (folds, l1_ratios, Cs)
        NaN for a fold whose score is undefined, which takes no part in the choice.
    coefs_paths_ : array of shape (folds, l1_ratios, Cs, rows of coef_, terms)
        With `fit_intercept`, the intercept is one more term, the last.

    The other attributes are those of `LogisticRegression`, for the refit; `n_passes_` counts the search too.
    """

    _rules: ClassVar = ExactClassifier._rules | {
        "penalty": rules.PENALTY,
        "scoring": SCORING,
        "selection": rules.one_of(["best", "one_se"]),
        "refit": rules.FLAG,
        "keep_paths": rules.FLAG | rules.NONE,
        "use_legacy_attributes": rules.FLAG,
    }
    C_: Any
    l1_ratio_: Any
    Cs_: Array
    l1_ratios_: Array
    scores_: Any

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] | Array | None = None,
        l1_ratios: Sequence[float] | Array | None = None,
        penalty: str = "auto",
        cv: Any = None,
        scoring: Any = "auto",
        selection: str = "best",
        refit: bool = True,
        keep_paths: bool | None = None,
        use_legacy_attributes: bool = False,
        formula: str | None = None,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        standardize: bool = False,
        missing: str = "error",
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
        max_iter: int = 10_000,
        cache_size: float | None = CACHE_SIZE,
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        dual: bool = False,
        intercept_scaling: float = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.penalty = penalty
        self.cv = cv
        self.scoring = scoring
        self.selection = selection
        self.refit = refit
        self.keep_paths = keep_paths
        self.use_legacy_attributes = use_legacy_attributes
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.standardize = standardize
        self.missing = missing
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        trials: Any = None,
    ) -> Self:
        """As `LogisticRegression.fit`. `groups` goes to the splitter, and may be the name of a column too.

        The rows of a query or of Dask get their folds from a hash of their values in X, or else of their `groups`.
        """
        self._check_parameters()
        per_row = self._per_row(y, sample_weight, offset, trials)
        if is_query(X) or is_dask(X):
            per_row["groups"] = groups
            source = source_of(X, formula_columns(self.formula, X, per_row), thread_count(self.n_threads), **per_row)
            return self._fit(*self._read(source, lambda: groups is not None))
        X, y, sample_weight, offset, trials, groups = split_named(X, **per_row, groups=groups)
        data, classes = self._dataset(X, y, sample_weight, offset, allow_one_class=True, trials=trials)
        self._l1_ratios()
        if has_one_class(data):
            return self._fit_one_class(data, classes)
        observed = as_observed(y, sample_weight, trials, data.features.shape[0])
        folds = Folds(X, observed, self.class_weight, data.resident, classes)
        plan = folds.plan(*folds.split(self.cv, groups, sample_weight), self._search_scoring())
        return self._fit(data, classes, plan, data)

    def fit_chunks(self, chunks: Any) -> Self:
        """As `LogisticRegression.fit_chunks`. Folds come from a hash of each row, or of a chunk's `groups`."""
        self._check_parameters()
        source = Chunks(chunks, thread_count(self.n_threads))
        return self._fit(*self._read(source, lambda: bool(source.reader.has_groups)))

    def _read(self, source: Source, grouped: Callable[[], bool]) -> tuple[Dataset, Array, Plan, Dataset]:
        """The arguments of `_fit`. Whether chunks are `grouped` is known only once they have been read."""
        n_folds, scoring, _ = fold_count(self.cv), self._search_scoring(), self._l1_ratios()
        if not hasattr(get_scorer(scoring), "_score_func"):
            raise ValueError(f"scoring={scoring!r} may look at X, so it needs the data in memory. Use make_scorer.")
        seed = 0 if self.random_state is None else check_random_state(self.random_state).randint(2**31 - 1)
        read, labels = self._partitioned(source, seed)
        folds = HashedFolds(read.held_whole(), labels, self.class_weight, n_folds)
        return folds.data, folds.classes, folds.plan(scoring, grouped()), read

    def _fit(self, data: Dataset, classes: Array, plan: Plan, metered: Dataset) -> Self:
        """`metered` counts the passes. It differs from `data` if the sample of the partitions holds every row."""
        ratios = self._l1_ratios()
        settings = [self._settings(data, 1.0, ratio) for ratio in ratios]
        grid = grid_of(self.Cs, data, settings, allow_inf=True)
        n_values = plan.n_folds * len(ratios) * len(grid) * data.n_scores * (data.features.shape[1] + 1)
        search = Search(data, plan, settings, grid, not self.refit or self._keeps_paths(n_values))
        with progress.steps(self.verbose, search.scores.size, "folds") as advance:
            search.run(advance)
        scores, paths, failure = search.scores, search.paths, search.failure
        check_scores(scores)

        if self.refit:
            i, j = choose(scores, grid, self.selection == "one_se")
            ratio, C = float(ratios[i]), float(grid[j])
            fit = solvers.fit(data, settings[i]._replace(strength=1 / C))
        else:
            used = np.flatnonzero(scored_folds(scores))
            best_ratios, best_Cs = np.transpose([choose(scores[[k]], grid) for k in used])
            ratio, C = float(ratios[best_ratios].mean()), float(grid[best_Cs].mean())
            fit = Fit(paths[used, best_ratios, best_Cs].mean(axis=0), Status.CONVERGED, [])
        self._keep(data, classes, fit, C)
        self.converged_ &= bool(self.refit or not failure)
        self.n_passes_ = metered.n_passes

        results = {"C_": C, "l1_ratio_": ratio, "Cs_": grid, "l1_ratios_": ratios, "scores_": scores}
        if paths.size and self._keeps_paths(paths.size):
            paths = to_zero_filled(paths, self._schema)
            results["coefs_paths_"] = paths if self.fit_intercept else paths[..., :-1]
        if self.use_legacy_attributes:
            results = legacy_attributes(results, search.n_iter, classes, self.l1_ratios is not None)
        self.__dict__.pop("coefs_paths_", None)
        self.__dict__.update(results)
        if failure and fit.status is Status.CONVERGED:
            warn_about(failure, self._schema, where="In a training fold: ")
        warn_about(fit, self._schema)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None) -> float:
        """The measure that `scoring` names; by default the accuracy."""
        SCORING.check("scoring", self.scoring)
        if self.scoring in ("auto", "accuracy", None):
            return super().score(X, y, sample_weight, offset, trials)
        if is_query(X) or is_dask(X):
            raise ValueError(f"scoring={self.scoring!r} needs the data in memory.")
        X, y, sample_weight, offset, trials = split_named(X, **self._per_row(y, sample_weight, offset, trials))
        scorer, model = as_scorer(self.scoring, self._classes()), StandIn()
        model.__dict__.update(self.__dict__)
        labels, actual, weight, _ = self._observed(y, sample_weight, trials, np.shape(y)[0])
        predict_X = partial(self._predict, X, offset)
        if not isinstance(actual, Shares):
            return model.scored(scorer, X, labels[actual.likeliest()], sample_weight, predict_X)
        check_consistent_length(X, actual.values)
        rows, own, parts = by_class(scorer, actual, weight if len(weight) else None)
        return model.scored(scorer, rows_of(X, rows), labels[own.likeliest()], parts, lambda out: predict_X(out)[rows])

    @cached_property
    def coefs_paths_(self) -> Any:
        """Reached only if the fit stored none."""
        check_is_fitted(self, "coef_")
        raise AttributeError("This model did not store coefs_paths_. Fit it with keep_paths=True.")

    def plot_scores(self, ax: Any = None) -> Any:
        """Draw the mean held-out score against C, with its standard error and the choice, and return the axes."""
        check_is_fitted(self, "scores_")
        name, scores = self._search_scoring(), score_table(self.scores_)
        name = name if isinstance(name, str) else "score"
        C, ratio = self._penalty()
        return plots.cross_validation(self.Cs_, self.l1_ratios_, scores[scored_folds(scores)], C, ratio, name, ax)

    def get_metadata_routing(self) -> Any:
        """Unless `set_fit_request` says otherwise, ask for `groups` if the splitter does."""
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("groups") is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups")
            routing.fit.add_request(param="groups", alias=wanted or False)
        return routing

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.selection == "one_se" and not self.refit:
            raise ValueError('selection="one_se" makes one choice for all folds, so it needs refit=True.')

    def _penalty(self) -> tuple[float, float]:
        C, ratio = (float(np.ravel(value)[0]) for value in (getattr(self, "C_", 1), getattr(self, "l1_ratio_", 0)))
        return C, ratio

    def _l1_ratios(self) -> Array:
        ratios = np.atleast_1d(np.array(0 if self.l1_ratios is None else self.l1_ratios, object))
        if ratios.ndim != 1 or not len(ratios) or not all(map(rules.FRACTION.accepts, ratios)):
            raise ValueError(f"l1_ratios must be a list of numbers from 0 to 1, not {self.l1_ratios!r}.")
        rules.check_l1_ratios(self.penalty, "l1_ratios", None if self.l1_ratios is None else ratios)
        return np.array([rules.l1_ratio_under(self.penalty, ratio) for ratio in ratios])

    def _search_scoring(self) -> Any:
        return LOG_LOSS if self.scoring == "auto" else self.scoring or "accuracy"

    def _keeps_paths(self, n_values: int) -> bool:
        return n_values <= PATH_VALUES if self.keep_paths is None else self.keep_paths
