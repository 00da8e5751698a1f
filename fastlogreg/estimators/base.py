"""What all the estimators share: checking parameters and columns, and predicting."""

import warnings
from collections.abc import Callable
from copy import copy
from functools import partial
from inspect import signature
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import is_pandas_dataframe
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted

from fastlogreg_kernels.threads import thread_count

from ..data import Array, Dataset, Features
from ..data.arguments import label_for, split_named
from ..data.formula import formula_columns, formula_schema, formula_table
from ..data.inputs import (
    NO_WEIGHT,
    Observed,
    as_array,
    as_dataset,
    as_features,
    as_observed,
    as_offsets,
    as_scorable,
    as_table,
    as_weights,
    refuse_non_finite,
)
from ..data.matrices.features import Scorable
from ..data.partitions.chunks import Chunks
from ..data.partitions.dask import is_dask, predict_lazily
from ..data.partitions.partitioned import Source, as_partitioned
from ..data.partitions.queries import accuracy, is_query, predict_query, source_of
from ..data.streams.stepping import Rows
from ..data.tables.encoding import encode
from ..data.tables.gaps import to_zero_filled
from ..data.tables.records import as_records, is_records, quickest_table
from ..data.tables.schema import (
    Schema,
    categorical_terms,
    formula_terms,
    input_names,
    is_plain,
    learn,
    number_column,
    settle,
    term_names,
)
from ..data.tables.table import Name, Table, is_table
from ..model import loss_for
from ..parameters import Rule
from . import pickles
from .absent import certain_params
from .deploy import DeployMixin
from .explain import ExplainMixin
from .prediction import Output, labels, log_probabilities, predict, probabilities, scores

Columns = TypeVar("Columns", Features, Scorable, Table)
Encoder = Callable[[Table, Schema], Features]


class LinearClassifier(ExplainMixin, DeployMixin, ClassifierMixin, BaseEstimator):
    """A fitted model holds only arrays and built-in values, so that its pickle outlives this code."""

    _rules: ClassVar[dict[str, Rule]]
    _reads_blocks: ClassVar = False  # rather than single rows, so that a table may be stored as a `SideBySide`
    _private_results: ClassVar[tuple[str, ...]] = ()  # what a fit stores besides its public attributes
    coef_: Array
    intercept_: Array
    classes_: Array
    n_features_in_: int
    n_iter_: Array
    converged_: bool
    gap_: float
    n_passes_: float
    history_: dict[str, Array]
    class_weight: Any
    fit_intercept: bool
    n_threads: int | None
    missing: str = "error"
    formula: str | None = None
    cache_size: float | None
    _schema: Schema | None = None  # of the table that was fitted
    _has_offset = False

    @property
    def term_names_(self) -> Array:
        """The name of each column of `coef_`, such as "age", "carrier[UA]" or "x0"."""
        check_is_fitted(self, "coef_")
        return term_names(self._schema, self._n_terms)

    @property
    def _n_terms(self) -> int:
        return np.shape(self.coef_)[-1]

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The scores: shape (n,) for two classes, where positive favours `classes_[1]`, and otherwise (n, classes)."""
        return self._predict(X, offset, scores)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The most probable class of each row."""
        return self._predict(X, offset, partial(labels, self._classes()))

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """The probability of each class in `classes_`, with shape (n, classes)."""
        return self._predict(X, offset, probabilities)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`. It stays finite where the probabilities underflow."""
        return self._predict(X, offset, log_probabilities)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, trials: Any = None) -> float:
        """The accuracy of `predict`. With `trials`, it is the part of all trials whose class was predicted."""
        per_row = self._per_row(y, sample_weight, offset, trials)
        if is_query(X) or is_dask(X):
            self._check_offset(offset)
            score = partial(LinearClassifier.score, self._for_workers())
            return accuracy(score, source_of(X, self._columns(), 1, **per_row))
        X, y, sample_weight, offset, trials = split_named(X, **per_row)
        predicted = self.predict(X, offset)
        found, actual, weight, _ = self._observed(y, sample_weight, trials, len(predicted))
        if trials is None:
            right = predicted == found[actual.likeliest()]
        else:
            right = (actual.shares(len(found)) * (predicted[:, None] == found)).sum(axis=1)
        return float(np.average(right, weights=weight if len(weight) else None))

    def sparsify(self) -> Self:
        """Hold `coef_` as a CSR array, which is smaller to store if most coefficients are zero."""
        check_is_fitted(self, "coef_")
        self.coef_ = sp.csr_array(self._params()[:, :-1])
        return self

    def densify(self) -> Self:
        """Hold `coef_` as a NumPy array again."""
        check_is_fitted(self, "coef_")
        self.coef_ = self._params()[:, :-1].copy()
        return self

    def __getstate__(self) -> pickles.State:
        return pickles.marked(super().__getstate__())

    def __setstate__(self, state: pickles.State) -> None:
        """A parameter that is newer than the pickle takes its default."""
        parameters = signature(type(self)).parameters.values()
        defaults = {own.name: own.default for own in parameters if own.default is not own.empty}
        super().__setstate__(defaults | pickles.upgraded(state, type(self)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "indicator"
        return tags

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            if not rule.accepts(value := getattr(self, name)):
                rule.check(name, value)

    def _penalty(self) -> tuple[float, float]:
        """The C and the l1_ratio of the model."""
        raise NotImplementedError

    def _is_unpenalised(self, column: Name) -> bool:
        """Whether no penalty acts on this column, so that its levels need a reference."""
        return False

    def _settled(self, schema: Schema) -> Schema:
        return settle(schema, self._is_unpenalised, self.fit_intercept)

    def _formula_schema(self, formula: str, data: tuple[Table, Array] | Source) -> Schema:
        n_threads = thread_count(self.n_threads)
        return formula_schema(formula, data, self.missing, self._is_unpenalised, self.fit_intercept, n_threads)

    def _per_row(self, y: Any, sample_weight: Any, offset: Any, trials: Any) -> dict[str, Any]:
        """The arguments that may name columns of X."""
        return {"y": label_for(self.formula, y), "sample_weight": sample_weight, "offset": offset, "trials": trials}

    def _features(
        self, X: Any, sample_weight: Any, settled: Callable[[Schema], Schema], trials: Any = None
    ) -> Features:
        """`X` for a new fit. If it is a table, the features carry its schema."""
        if (table := as_table(X, self.missing) if self.formula is None else formula_table(X)) is None:
            return as_features(X)
        weight = as_weights(sample_weight, table.shape[0], trials)
        if self.formula is None:
            schema = settled(learn(table, self.missing, weight))
        else:
            schema = self._formula_schema(self.formula, (table, weight))
        return encode(table, schema, thread_count(self.n_threads), warn=False, split=self._reads_blocks)

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, allow_one_class: bool = False, trials: Any = None
    ) -> tuple[Dataset, Array]:
        """Check the parameters and the input. Returns the data and its classes."""
        self._check_parameters()
        per_row = self._per_row(y, sample_weight, offset, trials)
        n_threads = thread_count(self.n_threads)
        if is_query(X) or is_dask(X):
            return self._partitioned(source_of(X, formula_columns(self.formula, X, per_row), n_threads, **per_row))
        X, y, sample_weight, offset, trials = split_named(X, **per_row)
        features = self._features(X, sample_weight, self._settled, trials)
        return as_dataset(features, y, sample_weight, offset, self.class_weight, n_threads, allow_one_class, trials)

    def _fit_one_class(self, data: Dataset, classes: Array) -> Self:
        """An ensemble's bootstrap sample may miss a rare class, and must still give a model."""
        if data.features.first_non_finite():
            refuse_non_finite(data.features)
        label = classes[data.class_totals.argmax()]
        message = f"y has only one class with non-zero weight ({label}), so the model always predicts it."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
        for name in [name for name in vars(self) if name.endswith("_") or name in self._private_results]:
            delattr(self, name)
        self._store(data, classes, certain_params(data))
        self.converged_, self.gap_ = False, np.inf
        self.n_iter_, self.n_passes_, self.history_ = np.zeros(1, np.int32), 0.0, {}
        return self

    def _chunked(self, chunks: Any) -> tuple[Dataset, Array]:
        self._check_parameters()
        return self._partitioned(Chunks(chunks, thread_count(self.n_threads)))

    def _partitioned(self, source: Source, seed: int | None = None) -> tuple[Dataset, Array]:
        """With a `seed` it is for folds: the rows have hashes, and no class weights yet."""
        schema = None if self.formula is None else self._formula_schema(self.formula, source)
        settled = self._settled if schema is None else lambda found: schema
        n_threads = thread_count(self.n_threads)
        class_weight = self.class_weight if seed is None else None
        return as_partitioned(source, class_weight, self.missing, settled, n_threads, self.cache_size, seed)

    def _columns(self) -> list[Name] | None:
        """Those that prediction reads, if they have names."""
        return list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _params(self) -> Array:
        """The coefficients, and then the intercepts. Either may have been set by hand, in any form of array."""
        coef: Any = self.coef_
        if type(coef) is not np.ndarray or coef.ndim != 2:
            coef = np.atleast_2d(coef.toarray() if sp.issparse(coef) else coef)
        params = np.empty((len(coef), coef.shape[1] + 1), order="F")
        params[:, :-1], params[:, -1] = coef, getattr(self, "intercept_", 0.0)
        return params

    def _classes(self) -> Array:
        if "classes_" not in self.__dict__:
            check_is_fitted(self, "coef_")
            raise AttributeError("A model whose coef_ is set by hand also needs classes_, the sorted labels.")
        return np.asarray(self.classes_)

    def _observed(self, y: Any, sample_weight: Any, trials: Any, n: int) -> Observed:
        """What to score against. The labels have the type that a fit to them would give `classes_`."""
        found, _, _, totals = observed = as_observed(y, sample_weight, trials, n)
        if isinstance(found[0], str) != isinstance(self.classes_[0], str):
            raise ValueError(f"y has labels such as {found[0]!r}, not of the same type as {self.classes_[0]!r}.")
        if not totals.any():
            raise ValueError(NO_WEIGHT)
        return observed

    def _store(self, data: Dataset | Rows, classes: Array, params: Array) -> None:
        """Keep a finished fit. Nothing is stored earlier, so that an error leaves the model as it was."""
        schema = self._schema = data.features.schema
        params = to_zero_filled(params, schema)
        self._has_offset = data.has_offset
        names = input_names(schema or {})
        self.n_features_in_ = len(names) or params.shape[1] - 1
        self.__dict__.pop("feature_names_in_", None)
        if names and isinstance(names[0], str):
            self.feature_names_in_ = np.array(names, object)
        self.classes_, self.coef_, self.intercept_ = classes, params[:, :-1].copy(), params[:, -1].copy()

    def _encoded(self, table: Table, schema: Schema, zero_fill: bool = False) -> Features:
        n_threads = 1 if table.shape[0] == 1 else thread_count(self.n_threads)  # counting the cores takes time
        return encode(table, schema, n_threads, split=self._reads_blocks, zero_fill=zero_fill)

    def _known_features(self, X: Any, encoder: Encoder | None = None) -> Features:
        """`X`, matched to the columns of the fit. Without an `encoder`, gaps are zeros, as `coef_` needs."""
        if "coef_" not in self.__dict__:
            check_is_fitted(self, "coef_")
        if self._schema is not None or (type(X) is not np.ndarray and (is_records(X) or is_table(X))):
            return self._matched(X, encoder or partial(self._encoded, zero_fill=True))
        return self._of_known_width(as_features(X))

    def _matched(self, X: Any, encoder: Encoder) -> Features:
        schema = self._schema or dict.fromkeys(self._columns() or range(self._n_terms), number_column())
        table = self._table(X, schema)
        if hasattr(self, "feature_names_in_") != bool(table and isinstance(table.names[0], str)):
            has, fitted = ("does not have valid", "with") if hasattr(self, "feature_names_in_") else ("has", "without")
            name = type(self).__name__
            warnings.warn(f"X {has} feature names, but {name} was fitted {fitted} feature names", stacklevel=5)
        if table is None:
            categorical = categorical_terms(schema)
            if is_plain(schema) or (sp.issparse(X) and self._n_terms == len(schema) and not categorical):
                return self._of_known_width(as_features(X))
            table = Table(check_array(X, dtype=object, ensure_all_finite=False) if categorical else as_array(X))
            self._of_known_width(table, len(schema))
        return self._of_known_width(encoder(table, schema))

    def _table(self, X: Any, schema: Schema) -> Table | None:
        if is_records(X):
            records = as_records(X)
            if isinstance(records.names[0], str) and not hasattr(self, "feature_names_in_"):
                raise ValueError("X holds values by name, but the model was fitted without names. Pass an array.")
            return records
        if self.formula is not None or formula_terms(schema):
            return formula_table(X)
        if not is_table(X):
            return None
        return Table(X) if is_plain(schema) else quickest_table(X)

    def _of_known_width(self, X: Columns, expected: int = 0) -> Columns:
        if X.shape[1] != (expected := expected or self._n_terms):
            name = type(self).__name__
            raise ValueError(f"X has {X.shape[1]} features, but {name} is expecting {expected} features as input.")
        return X

    def _for_workers(self) -> Self:
        """A copy, since a later fit must not change what Dask has yet to compute."""
        check_is_fitted(self, "coef_")
        return copy(self).set_params(n_threads=1)

    def _check_offset(self, offset: Any) -> None:
        if offset is None and self._has_offset:
            raise ValueError(
                "This model was fitted with an offset, so it needs one for these rows too. Pass offset=..., or offset=0"
                " for none."
            )

    def _predict(self, X: Any, offset: Any, output: Output) -> Array:
        self._check_offset(offset)
        in_memory = type(X) in (np.ndarray, dict, list) or is_pandas_dataframe(X)  # a quick test, for single rows
        if not in_memory and is_dask(X):
            model = self._for_workers()
            n_scores = len(self._params())
            example = output(loss_for(max(n_scores, 2)), np.zeros((1, n_scores)))
            return predict_lazily(partial(model._predict, output=output), X, offset, example, self._columns())
        if not in_memory and is_query(X):
            return predict_query(partial(self._predict, output=output), X, self._columns(), offset)
        if offset is not None:
            X, offset = split_named(X, offset=offset)
        as_it_lies = sp.issparse(X) and self._schema is None and "coef_" in self.__dict__
        features = self._of_known_width(as_scorable(X)) if as_it_lies else self._known_features(X)
        params = self._params()
        n_classes = max(len(params), 2)
        if len(params) == 2 or ("classes_" in self.__dict__ and len(self.classes_) != n_classes):
            raise ValueError(
                f"coef_ has {len(params)} row(s), but must have one for two classes, and otherwise one for each class."
            )
        offsets = None if offset is None else as_offsets(offset, features.shape[0], n_classes)
        return predict(features, params, offsets, output, self.n_threads)
