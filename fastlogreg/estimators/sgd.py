"""Logistic regression by stochastic gradient descent, for streams and for data that are best read only a few times."""

import copy
import warnings
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state

from fastlogreg_kernels.machine import PIECE_WORK

from .. import parameters as rules
from ..data import Array, Dataset, Dense, Features
from ..data.arguments import split_named
from ..data.counts import encode_counts
from ..data.inputs import Classes, as_features, class_factors
from ..data.labels import encode_labels
from ..data.partitions.dask import is_dask
from ..data.partitions.partitioned import CACHE_SIZE
from ..data.streams.batches import as_rows, with_declared_levels, with_first_means
from ..data.streams.stepping import Rows
from ..data.tables.gaps import means_of, to_mean_filled, to_zero_filled
from ..data.tables.schema import Schema
from ..data.tables.table import Name
from ..progress import watcher
from ..solvers import stochastic
from ..solvers.stochastic import EpochLimits, Learner, Outcome, Plan
from .absent import has_one_class
from .base import LinearClassifier

AUTO = rules.one_of(["auto"])
WARNINGS = {
    Outcome.DIVERGED: 'SGD did worse than a model that ignores X. Use eta0="auto" or a smaller eta0, and shuffle.',
    Outcome.SORTED: "The chunks seem to be sorted by label, which misleads SGD. Mix them, or use LogisticRegression.",
    Outcome.SEPARATED: "The classes are perfectly separated, in some rows or all, so alpha must be above 0.",
    Outcome.NOT_CONVERGED: "SGD ended short of the optimum. Raise max_iter or tol, or use LogisticRegression.",
}


class SGDLogisticRegression(LinearClassifier):
    """Logistic regression by SGD, for two classes or more, on raw columns.

    Minimises `mean(weight * loss) + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)`. The intercept is not
    penalised.

    Parameters
    ----------
    alpha : float or "auto"
        The strength of the penalty. "auto" is one over the rows seen, which matches `C=1`.
    l1_ratio, fit_intercept, class_weight, standardize, missing, cache_size
        As in `LogisticRegression`.
    learning_rate : "auto", "invscaling" or "constant"
        "invscaling" falls with the root of the rows stepped through. "auto" also adapts to what each epoch gains.
    eta0 : float or "auto"
        The first step. "auto" gives each column its own, from the data. A number is shared by all, in raw units.
    average : bool
        Return an average of the iterates of the last epoch, or of a stream, in which late ones count most.
    max_iter : int
        The most epochs.
    tol : float or None
        An epoch gains if it beats the best score by this fraction. If the epochs end over ten times this far from
        the optimum, full-batch steps finish the fit. None runs all the epochs, and neither scores nor finishes them.
    n_iter_no_change : int
        Stop after this many epochs in a row without gain.
    early_stopping : bool
        Score epochs by the loss on held-out rows, instead of by the objective.
    validation_fraction : float
        The part of each class that `early_stopping` holds out.
    shuffle : bool
    random_state : int, RandomState or None
    n_threads : int or None
        For scoring and predicting. The steps run on one thread.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, n_features_in_, feature_names_in_, term_names_, n_passes_
        As in `LogisticRegression`.
    gap_ : float
        A proved bound on the objective's distance from its optimum, relative to that; infinite if the fit did not look.
    converged_ : bool
        Whether the fit is within ten times `tol` of the optimum; under `early_stopping`, whether the gains ceased.
        It is False with `tol=None` and after `partial_fit`, which do not look.
    history_ : dict of arrays
        For each epoch: the "objective", the score's relative change ("gap"), the mean "loss" of the rows as they were
        met, and under `early_stopping` the "held_out_loss". `partial_fit` gives only its batch's "loss".
    """

    _rules: ClassVar = {
        "alpha": AUTO | rules.number("a number from 0 to 1e50", lambda value: 0 <= value <= 1e50),
        "l1_ratio": rules.FRACTION,
        "fit_intercept": rules.FLAG,
        "class_weight": rules.CLASS_WEIGHT,
        "standardize": rules.FLAG,
        "missing": rules.MISSING,
        "learning_rate": rules.one_of(["auto", "invscaling", "constant"]),
        "eta0": AUTO | rules.number("a positive number up to 1e6", lambda value: 0 < value <= 1e6),
        "average": rules.FLAG,
        "max_iter": rules.COUNT,
        "tol": rules.NOT_NEGATIVE | rules.NONE,
        "n_iter_no_change": rules.COUNT,
        "early_stopping": rules.FLAG,
        "validation_fraction": rules.number("a number between 0 and 1", lambda value: 0 < value < 1),
        "shuffle": rules.FLAG,
        "cache_size": rules.NOT_NEGATIVE | rules.NONE,
    }
    _private_results: ClassVar = ("_learner", "_started_with")
    _learner: dict[str, Any]
    _started_with: tuple[bool, bool, bool]

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        standardize: bool = False,
        missing: str = "error",
        learning_rate: str = "auto",
        eta0: float | str = "auto",
        average: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        n_iter_no_change: int = 3,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        random_state: Any = None,
        cache_size: float | None = CACHE_SIZE,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.standardize = standardize
        self.missing = missing
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.average = average
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.shuffle = shuffle
        self.random_state = random_state
        self.cache_size = cache_size
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, trials: Any = None) -> Self:
        """Fit from the start. `offset` is added to the scores: shape (n,), or (n, classes) if multinomial.

        Here and in `partial_fit`, `trials` is as in `LogisticRegression.fit`, and the mean in the objective is then
        over trials. `y`, `sample_weight`, `offset` and `trials` may each be the name of a column of `X`.
        """
        _refuse_dask(X)
        data, classes = self._dataset(X, y, sample_weight, offset, allow_one_class=True, trials=trials)
        return self._fit_one_class(data, classes) if has_one_class(data) else self._fit(data, classes)

    def fit_chunks(self, chunks: Any) -> Self:
        """Fit from the start. The chunks keep their order, and each is shuffled within itself.

        `chunks` is a list, or a function that returns a fresh iterator, of (X, y) or of dicts with `fit`'s names.
        """
        return self._fit(*self._chunked(chunks))

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None
    ) -> Self:
        """One pass over new rows. The first call needs `classes` or `trials`. A refused batch changes nothing."""
        _refuse_dask(X)
        X, y, sample_weight, offset, trials = split_named(X, **self._per_row(y, sample_weight, offset, trials))
        plan, first = self._stream_plan(), "_learner" not in self.__dict__
        if first:
            features = self._features(X, sample_weight, lambda own: self._settled(with_declared_levels(own)), trials)
            if classes is None and trials is not None:
                classes = encode_counts(y, trials, features.shape[0])[0]
            known = self._first_classes(classes)
            learner = Learner.new(features.shape[1], 1 if len(known) == 2 else len(known), self._seed())
        else:
            self._check_offset(offset)
            known, learner = self.classes_, Learner(**self._learner)
            features = self._next_features(X, sample_weight, trials)
            if (
                classes is not None
                and classes is not known
                and set(np.asarray(classes).tolist()) != set(known.tolist())
            ):
                raise ValueError(f"classes must stay {known.tolist()}, as in the first call, not {classes!r}.")
            if features.work > PIECE_WORK or not learner.state.flags.writeable:
                learner = copy.deepcopy(learner)  # a long batch can be refused or interrupted half way
        tidy = features if getattr(X, "has_canonical_format", False) else features.canonical()
        rows = as_rows(tidy, y, sample_weight, offset, Classes(known, self._factors(known)), trials)
        start, schema = self._set_by_hand(learner), features.schema
        if new_means := not first and self._schema is not None and schema is not self._schema:
            learner, start = _with_new_means(learner, self._schema, schema), self._params()
        if start is not None:
            learner = _moved(learner, to_mean_filled(start, schema), rows, plan)
        loss, diverged = stochastic.learn_batch(learner, rows, plan, self.shuffle)
        if first:
            self._store(rows._replace(features=features), known, learner.params())
            self._started_with = self._kind()
        elif new_means:
            self._schema = schema
        self._has_offset |= offset is not None
        for name in "coef_", "intercept_", "_learnt":
            self.__dict__.pop(name, None)
        self._learner, self.converged_, self.gap_, self.n_passes_ = vars(learner), False, np.inf, 1.0
        self.n_iter_, self.history_ = np.array([1], np.int32), {"loss": np.array([loss])}
        if diverged:
            warnings.warn(WARNINGS[Outcome.DIVERGED], ConvergenceWarning, stacklevel=2)
        return self

    # A stream's coefficients are worked out when they are read, so that a sparse batch costs only its non-zeros.
    @cached_property
    def coef_(self) -> Array:  # type: ignore[override]
        return self._learnt[:, :-1].copy()

    @cached_property
    def intercept_(self) -> Array:  # type: ignore[override]
        return self._learnt[:, -1].copy()

    @cached_property
    def _learnt(self) -> Array:
        """The parameters as training left them, whatever has been done to `coef_` since."""
        if "_learner" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first.")
        return to_zero_filled(Learner(**self._learner).params(), self._schema)

    def _store(self, data: Dataset | Rows, classes: Array, params: Array) -> None:
        super()._store(data, classes, params)
        self._learnt = to_zero_filled(params, self._schema)

    def _set_by_hand(self, learner: Learner) -> Array | None:
        """The parameters, if the user has put in others than those learnt."""
        state = self.__dict__
        if "coef_" not in state and not ("intercept_" in state and "_learner" in state):
            return None
        params, shape = self._params(), (learner.n_scores, len(learner.state) - 1)
        if np.array_equal(params, state.get("_learnt", ())):
            return None
        if params[:, :-1].shape != shape or not np.isfinite(params).all():
            raise ValueError(f"coef_ and intercept_ must be finite, and coef_ must have shape {shape}.")
        return params

    def _penalty(self) -> tuple[float, float]:
        if self.alpha == "auto" or "_learner" not in self.__dict__:
            return 1.0, self.l1_ratio
        learner = Learner(**self._learner)
        return 1 / (learner.alpha(self._plan()) * learner.n_rows) if self.alpha else np.inf, self.l1_ratio

    def _is_unpenalised(self, column: Name) -> bool:
        return self.alpha == 0

    def _plan(self) -> Plan:
        alpha, eta0 = (None if value == "auto" else float(value) for value in (self.alpha, self.eta0))
        model = float(self.l1_ratio), bool(self.fit_intercept), bool(self.standardize)
        return Plan(alpha, *model, self.learning_rate, eta0, bool(self.average))

    def _kind(self) -> tuple[bool, bool, bool]:
        """The settings that a learner's state depends on."""
        return bool(self.fit_intercept), bool(self.standardize), self.eta0 == "auto"

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _held_out(self) -> float:
        if self.early_stopping and self.tol is None:
            raise ValueError("early_stopping needs a number as tol, not None.")
        return self.validation_fraction if self.early_stopping else 0.0

    def _factors(self, classes: Array) -> Array | None:
        return None if self.class_weight is None else class_factors(self.class_weight, classes, np.ones(len(classes)))

    def _fit(self, data: Dataset, classes: Array) -> Self:
        limits = EpochLimits(self.max_iter, self.tol, self.n_iter_no_change, self._held_out())
        with watcher(self.verbose, "epochs") as watch:
            run, outcome = stochastic.fit(data, self._plan(), limits, self.shuffle, self._seed(), watch)
        self._store(data, classes, run.params)
        self._learner, self._started_with = vars(run.learner), self._kind()
        self.converged_, self.gap_, self.n_passes_ = outcome is Outcome.CONVERGED, float(run.gap), data.n_passes
        self.n_iter_, self.history_ = np.array([len(run.history["loss"])], np.int32), run.history
        if not self.converged_ and (self.tol is not None or outcome is not Outcome.NOT_CONVERGED):
            warnings.warn(WARNINGS[outcome], ConvergenceWarning, stacklevel=3)
        return self

    def _stream_plan(self) -> Plan:
        self._check_parameters()
        if self.early_stopping or self.class_weight == "balanced":
            raise ValueError('partial_fit sees one batch, so cannot use early_stopping or class_weight="balanced".')
        if "_learner" in self.__dict__ and self._started_with != self._kind():
            raise ValueError('fit_intercept, standardize and whether eta0 is "auto" cannot change during a stream.')
        return self._plan()

    @staticmethod
    def _first_classes(classes: Any) -> Array:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if len(classes) < 2 or len(known := encode_labels(classes, len(classes))[0]) < 2:
            raise ValueError(f"A fit needs two classes or more, but classes is {classes!r}.")
        return known

    def _next_features(self, X: Any, sample_weight: Any, trials: Any) -> Features:
        """`_known_features` reads `coef_`, which plain batches can do without."""
        if self._schema is None and (isinstance(X, np.ndarray) or sp.issparse(X)):
            return self._of_known_width(as_features(X), self.n_features_in_)
        return self._known_features(
            X, lambda table, schema: self._encoded(table, with_first_means(schema, table, sample_weight, trials))
        )


def _with_new_means(learner: Learner, old: Schema | None, new: Schema | None) -> Learner:
    """A copy whose statistics have the past gaps of a column that was blank at its first mean, and no longer at 0."""
    learner, row = copy.deepcopy(learner), np.zeros((1, len(learner.column_stats)))
    terms, means = means_of(new)
    row[0, terms] = means
    row[0, means_of(old)[0]] = 0
    Rows(Dense(row), np.zeros(1), np.array([learner.weight]), np.empty(0)).add_to(learner.column_stats)
    learner.refreshed_at = 0.0
    return learner


def _moved(learner: Learner, params: Array, rows: Rows, plan: Plan) -> Learner:
    """A copy that is at `params`. A new one must first take its centres from the rows that it is about to see."""
    learner = copy.deepcopy(learner)
    if not learner.weight:
        ahead = copy.deepcopy(learner)
        ahead.observe(rows, len(rows.y))
        if ahead.weight:
            ahead.adapt(plan)
        learner.centred, learner.centres = ahead.centred, ahead.centres
    learner.move_to(params)
    return learner


def _refuse_dask(X: Any) -> None:
    if is_dask(X):
        raise ValueError("SGD takes its steps one after another, so fit Dask collections with LogisticRegression.")
