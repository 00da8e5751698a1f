"""A binary logistic regression for each of many targets, on the same features."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastlogreg_kernels.checks import NO_VECTOR
from fastlogreg_kernels.threads import thread_count

from .. import parameters as rules
from .. import progress
from ..data import Array, Features
from ..data.arguments import label_for, split_named
from ..data.inputs import as_offsets, as_scorable, refuse_non_finite
from ..data.partitions.dask import is_dask
from ..data.partitions.queries import is_query
from ..data.partitions.selection import names_in
from ..data.tables.gaps import to_zero_filled
from ..data.tables.schema import listed
from ..data.tables.table import Name, as_frame, is_table
from ..data.targets import Targets, as_indicators, usable_weights
from ..solvers import DEFAULT_TOL, Fit, Status
from ..solvers.targets import fit_targets
from . import prediction
from .absent import NEGLIGIBLE
from .exact import ExactClassifier
from .logistic import LogisticRegression
from .outcome import history_of, warn_about

MOST_WARNINGS = 10  # targets that get a warning each; the rest share one
BY_TARGET = rules.Rule("one of those for each target", lambda value: np.ndim(value) == 1 or isinstance(value, dict))


class MultiLabelLogisticRegression(ExactClassifier):
    """A binary logistic regression for each column of `y`, each solved to its own optimum.

    The models are those of `OneVsRestClassifier(LogisticRegression())`, but the targets share their work.

    Parameters
    ----------
    C : float, array or dict
        The inverse strength of the penalty: one for all, one a target, or a dict by target, where the rest get 1.
    class_weight : dict, "balanced" or None
        A factor on the rows where a target is 0 and on those where it is 1, such as `{1: 5}`. "balanced" gives both
        the same total weight in each target. If `y` is a vector of classes, it weighs those.
    verbose : int
        1 shows a progress bar over the targets.
    penalty, l1_ratio, formula, fit_intercept, penalty_factor, bounds, standardize, missing, solver, tol, max_iter
    n_threads, random_state
        As in `LogisticRegression`. They hold for every target.

    Attributes
    ----------
    coef_, intercept_ : arrays of shape (targets, terms) and (targets,)
    classes_ : array
        The targets' names: a table's column names, or else the column numbers. If `y` is a vector, its classes.
    multilabel_ : bool
        False if `y` is a vector. Each class is then fitted against the rest, and a row is given one class.
    C_, gap_, converged_, n_iter_, n_passes_ : arrays of shape (targets,)
        As in `LogisticRegression`. A pass that targets share counts for each of them.
    constant_ : array of bool
        The targets that have one value in all rows of non-zero weight. The model always predicts that value.
    estimators_ : list of LogisticRegression
        A copy of each target's model.
    term_names_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    """

    _rules: ClassVar = {
        name: rule
        for name, rule in LogisticRegression._rules.items()
        if name not in ("firth", "warm_start", "cache_size", "n_jobs", "dual", "intercept_scaling")
    } | {"C": rules.INVERSE_STRENGTH | BY_TARGET}
    converged_: Any
    gap_: Any
    n_passes_: Any

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: Any = 1.0,
        l1_ratio: float | None = 0.0,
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
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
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
        self.missing = missing
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to rows in memory. `y` is a matrix of 0 and 1, dense or sparse, a table, or a list of columns of `X`.

        `sample_weight` and `offset` have one value a row, which holds for every target.
        """
        self._check_parameters()
        X, y, sample_weight, offset = self._split(X, y, sample_weight, offset)
        features = self._features(X, sample_weight, self._settled)
        targets = Targets(features, y, sample_weight, offset, self.class_weight, thread_count(self.n_threads))
        Cs, varied, schema = self._Cs(targets.names), np.flatnonzero(~targets.constant), features.schema
        results = _Results(targets, features.shape[1])
        with progress.steps(self.verbose, len(varied), "targets") as advance:

            def keep(position: int, fit: Fit, n_passes: float) -> None:
                if fit.status is Status.NOT_FINITE:
                    refuse_non_finite(features)
                k = varied[position]
                results.add(k, fit._replace(params=to_zero_filled(fit.params, schema)), Cs[k], n_passes)
                if advance:
                    advance(results.histories[k]["objective"][-1], np.nan)

            if len(varied):
                settings, strengths = self._settings(targets.shared, 1, self._l1_ratio()), 1 / Cs[varied]
                fit_targets(
                    targets.shared, settings, strengths, lambda k: targets.data(varied[k]), keep, targets.own_weights
                )
            elif features.first_non_finite():
                refuse_non_finite(features)

        self._store(targets.shared, targets.classes, np.zeros((1, features.shape[1] + 1)))
        self.coef_, self.intercept_, self.gap_ = results.coef, results.intercept, results.gap
        self.converged_, self.n_passes_, self._histories = results.converged, results.n_passes, results.histories
        self.n_iter_ = np.array([min(len(own["gap"]), self.max_iter) for own in results.histories], np.int32)
        self.C_, self.constant_, self.multilabel_ = Cs, targets.constant, targets.matrix is not None
        self._sparse_labels = targets.matrix is not None and targets.matrix.is_sparse
        results.warn(targets, features)
        return self

    @property
    def estimators_(self) -> list[LogisticRegression]:
        """A copy of each target's model, which has `to_sql`, `to_sklearn` and `plot_convergence`."""
        check_is_fitted(self, "coef_")
        shared = "_schema", "_has_offset", "n_features_in_", "feature_names_in_"
        options = self.get_params() | ({} if self.multilabel_ else {"class_weight": None})
        models = []
        for k, params in enumerate(self._params()):
            model = LogisticRegression(**options | {"C": float(self.C_[k])})
            for name in filter(vars(self).__contains__, shared):
                setattr(model, name, getattr(self, name))
            model.classes_, model.coef_, model.intercept_ = np.arange(2), params[None, :-1].copy(), params[-1:].copy()
            model.converged_, model.gap_ = bool(self.converged_[k]), float(self.gap_[k])
            model.n_iter_, model.n_passes_ = self.n_iter_[[k]], float(self.n_passes_[k])
            model.history_ = self._histories[k]
            models.append(model)
        return models

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Each target's log odds, with shape (n, targets)."""
        return self._predict(X, offset, prediction.target_scores if self._is_multilabel() else prediction.scores)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """1 for each target whose probability is over a half, and otherwise 0. It is sparse if `y` was."""
        if not self._is_multilabel():
            return super().predict(X, offset)
        if self._sparse_labels and not is_dask(X):
            flags = self._predict(X, offset, partial(prediction.target_labels, bool))
            return sp.csr_array(flags, dtype=np.int64)
        return self._predict(X, offset, partial(prediction.target_labels, np.int64))

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """The probability that each target is 1, with shape (n, targets). Those of classes are scaled to sum to 1."""
        output = prediction.target_probabilities if self._is_multilabel() else prediction.one_vs_rest_probabilities
        return self._predict(X, offset, output)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`. It stays finite where the probabilities underflow."""
        if self._is_multilabel():
            return self._predict(X, offset, prediction.target_log_probabilities)
        return self._predict(X, offset, prediction.one_vs_rest_log_probabilities)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None) -> float:
        """The share of rows whose targets are all predicted rightly. A table's targets are matched by name."""
        if not self._is_multilabel():
            return super().score(X, y, sample_weight, offset, trials)
        if trials is not None:
            raise ValueError("trials is for a model of classes, but this one has several targets. Use sample_weight.")
        X, y, sample_weight, offset = self._split(X, y, sample_weight, offset)
        predicted = self._predict(X, offset, partial(prediction.target_labels, bool))
        actual, names = as_indicators(y, len(predicted)), self.classes_.tolist()
        if actual is None or len(actual) != len(names):
            raise ValueError(f"y must be a matrix of 0 and 1 with a column for each of the {len(names)} targets.")
        both_text = actual.names.dtype == object and isinstance(names[0], str)
        by_name = both_text or (is_table(y) and set(actual.names.tolist()) == set(names))
        places = {name: k for k, name in enumerate(actual.names if by_name else names)}
        if absent := [name for name in names if name not in places]:
            raise ValueError(f"y lacks the targets {listed(absent)}.")
        right, weight = np.ones(len(predicted), bool), usable_weights(sample_weight, len(predicted))
        for name, own in zip(names, predicted.T, strict=True):
            right &= own == actual[places[name]]
        return float(np.average(right, weights=weight if len(weight) else None))

    def coef_table(self) -> Any:
        """As in `LogisticRegression`, but indexed by target and term."""
        import pandas as pd

        tables = [model.coef_table() for model in self.estimators_]
        return pd.concat(tables, keys=self.classes_[-len(tables) :].tolist(), names=["target"])

    def contributions(self, X: Any, baseline: Any = None) -> dict[Any, Any]:
        """As in `LogisticRegression`, in a dict by target."""
        parts = super().contributions(X, baseline)
        return parts if len(self.intercept_) > 1 else {self.classes_.tolist()[-1]: parts}

    def plot_convergence(self, ax: Any = None) -> Any:
        """Draw each target's gap to its optimum at each iteration."""
        for model in self.estimators_:
            if len(model.history_["gap"]):
                ax = model.plot_convergence(ax)
        return ax

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        rules.check_l1_ratios(self.penalty, "l1_ratio", None if self.l1_ratio is None else [self.l1_ratio])
        for C in self._given_Cs():
            rules.INVERSE_STRENGTH.check("C", C)
        if self.penalty is None and not set(self._given_Cs()) <= {1, np.inf}:
            warnings.warn("penalty=None overrides C. Leave out one of the two.", stacklevel=3)

    def _given_Cs(self) -> list[Any]:
        if isinstance(self.C, dict):
            return [*self.C.values(), 1.0]
        return list(self.C) if np.ndim(self.C) else [self.C]

    def _Cs(self, names: list[Any]) -> Array:
        given = self.C
        if hasattr(given, "keys"):  # a dict, or a pandas series
            given, known = dict(given), set(names)
            if unknown := [name for name in given if name not in known]:
                raise ValueError(f"C names {listed(unknown)}, but the targets are {listed(names)}.")
            given = [given.get(name, 1.0) for name in names]
        if np.ndim(given) and len(given) != len(names):
            raise ValueError(f"C has {len(given)} values, but y has {len(names)} targets.")
        return np.full(len(names), np.inf if self.penalty is None else given, np.float64)

    def _l1_ratio(self) -> float:
        return rules.l1_ratio_under(self.penalty, self.l1_ratio)

    def _is_unpenalised(self, column: Name) -> bool:
        return self.penalty is None or set(self._given_Cs()) == {np.inf} or super()._is_unpenalised(column)

    def _is_multilabel(self) -> bool:
        check_is_fitted(self, "multilabel_")
        return self.multilabel_

    def _split(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, ...]:
        """As `split_named`, where `y` may also be a list of columns."""
        if is_query(X) or is_dask(X):
            raise ValueError(f"{type(self).__name__} needs rows in memory. Collect them, or fit one target at a time.")
        if isinstance(y, list) and names_in(y) and is_table(X):
            frame = as_frame(X)
            if not (absent := [name for name in y if name not in frame.columns]):
                X, y = frame.drop(y).to_native(), frame.select(y).to_native()
            elif len(y) != len(frame):  # or else it holds labels
                raise ValueError(f"y names {listed(absent)}, but the columns of X are {listed(frame.columns)}.")
        return split_named(X, y=label_for(self.formula, y), sample_weight=sample_weight, offset=offset)

    def _predict(self, X: Any, offset: Any, output: prediction.Output) -> Array:
        if is_dask(X) or is_query(X):  # each partition comes back here
            return super()._predict(X, offset, output)
        self._check_offset(offset)
        X, offset = split_named(X, offset=offset)
        as_it_lies = sp.issparse(X) and self._schema is None
        features = self._of_known_width(as_scorable(X)) if as_it_lies else self._known_features(X)
        params, n = self._params(), features.shape[0]
        offsets = None if offset is None else np.broadcast_to(as_offsets(offset, n, 2)[:, None], (n, len(params)))
        return prediction.predict(features, params, offsets, output, self.n_threads)


class _Results:
    """By target. A constant one is left at a certain prediction."""

    def __init__(self, targets: Targets, n_terms: int) -> None:
        count = len(targets.names)
        self.coef, self.intercept = np.zeros((count, n_terms)), np.where(targets.totals[:, 1], -NEGLIGIBLE, NEGLIGIBLE)
        self.gap, self.converged, self.n_passes = np.full(count, np.inf), np.zeros(count, bool), np.zeros(count)
        self.histories = [{"objective": NO_VECTOR, "gap": NO_VECTOR}] * count
        self.faults: dict[int, Fit] = {}

    def add(self, k: int, fit: Fit, C: float, n_passes: float) -> None:
        self.coef[k], self.intercept[k] = fit.params[0, :-1], fit.params[0, -1]
        self.gap[k], self.converged[k], self.n_passes[k] = fit.gap, fit.status is Status.CONVERGED, n_passes
        self.histories[k] = history_of(fit, C)
        if not self.converged[k] or len(fit.collinear):
            self.faults[k] = fit._replace(params=np.broadcast_to(0.0, fit.params.shape))

    def warn(self, targets: Targets, features: Features) -> None:
        if constant := [targets.names[k] for k in np.flatnonzero(targets.constant)]:
            message = f"These targets have only one value in rows of non-zero weight: {listed(constant)}."
            warnings.warn(f"{message} The model always predicts it.", ConvergenceWarning, stacklevel=3)
        failed = [k for k in sorted(self.faults) if not self.converged[k]]
        collinear = [k for k in sorted(self.faults) if self.converged[k]]  # which is a fault of X, so said once
        for k in failed[:MOST_WARNINGS] + collinear[:1]:
            warn_about(self.faults[k], features.schema, features.shape[0], f"Target {targets.names[k]!r}: ")
        if others := [targets.names[k] for k in failed[MOST_WARNINGS:]]:
            message = f"The targets {listed(others)} did not converge either. See converged_ and gap_."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
