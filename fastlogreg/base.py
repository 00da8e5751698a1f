"""What all the estimators share: checking parameters and columns, and predicting."""

import warnings
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_array, check_is_fitted

from fastlogreg_kernels.checks import NO_VECTOR
from fastlogreg_kernels.threads import thread_count

from .data import Array, Dataset, Features
from .data.inputs import as_array, as_dataset, as_features, as_offsets, as_table, as_weights
from .data.partitions.chunks import Chunks
from .data.partitions.dask import DaskPartitions, accuracy, is_dask, predict_lazily
from .data.partitions.partitioned import Source, as_partitioned
from .data.tables.encoding import encode, schema_of
from .data.tables.schema import Schema, categorical_terms, is_plain, learn, number_column, settle, term_names
from .data.tables.table import Name, Table, is_table
from .parameters import Rule
from .prediction import Output, labels, log_probabilities, predict, probabilities, scores

Columns = TypeVar("Columns", Features, Table)


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A fitted model holds only arrays and built-in values, so that its pickle outlives this code."""

    _rules: ClassVar[dict[str, Rule]]
    _reads_blocks: ClassVar = False  # rather than single rows, so that a table may be stored as a `Split`
    coef_: Array
    intercept_: Array
    classes_: Array
    n_features_in_: int
    class_weight: Any
    fit_intercept: bool
    n_threads: int | None
    missing: str = "error"
    _schema: Schema | None = None  # of the table that was fitted
    _has_offset = False

    @property
    def term_names_(self) -> Array:
        """The name of each column of `coef_`, such as "age", "carrier[UA]" or "x0"."""
        check_is_fitted(self, "coef_")
        return term_names(self._schema, self.coef_.shape[1])

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The scores: shape (n,) for two classes, where positive favours `classes_[1]`, and otherwise (n, classes)."""
        return self._predict(X, offset, scores)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The most probable class of each row."""
        return self._predict(X, offset, partial(labels, getattr(self, "classes_", NO_VECTOR)))

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """The probability of each class in `classes_`, with shape (n, classes)."""
        return self._predict(X, offset, probabilities)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`. It stays finite where the probabilities underflow."""
        return self._predict(X, offset, log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of `predict`."""
        if is_dask(X):
            return accuracy(self._for_workers().predict, X, y, sample_weight, offset)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn model with the same predictions: a Pipeline if the columns need encoding."""
        from .export import to_sklearn  # here, since few need scikit-learn's encoders loaded

        check_is_fitted(self, "coef_")
        if self._has_offset:
            raise ValueError("This model was fitted with an offset, which scikit-learn's models cannot take.")
        return to_sklearn(self, self._schema)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "indicator"
        return tags

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            rule.check(name, getattr(self, name))

    def _is_unpenalised(self, column: Name) -> bool:
        """Whether no penalty acts on this column, so that its levels need a reference."""
        return False

    def _settled(self, schema: Schema) -> Schema:
        return settle(schema, self._is_unpenalised, self.fit_intercept)

    def _features(self, X: Any, sample_weight: Any = None) -> Features:
        """`X` for a new fit. If it is a table, the features carry its schema."""
        if (table := as_table(X, self.missing)) is None:
            return as_features(X)
        counted = as_weights(sample_weight, table.shape[0]) > 0
        schema = self._settled(learn(table, self.missing, counted if counted.any() else slice(None)))
        return encode(table, schema, thread_count(self.n_threads), warn=False, split=self._reads_blocks)

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Dataset, Array]:
        """Check the parameters and the input. Returns the data and its classes."""
        self._check_parameters()
        if is_dask(X):
            return self._partitioned(DaskPartitions(X, y, sample_weight, offset))
        features = self._features(X, sample_weight)
        return as_dataset(features, y, sample_weight, offset, self.class_weight, thread_count(self.n_threads))

    def _chunked(self, chunks: Any) -> tuple[Dataset, Array]:
        self._check_parameters()
        return self._partitioned(Chunks(chunks, thread_count(self.n_threads)))

    def _partitioned(self, source: Source) -> tuple[Dataset, Array]:
        return as_partitioned(source, self.class_weight, self.missing, self._settled, thread_count(self.n_threads))

    def _params(self) -> Array:
        return np.concatenate((self.coef_, self.intercept_[:, None]), axis=1, dtype=np.float64)

    def _store(self, data: Dataset, classes: Array, params: Array) -> None:
        """Keep a finished fit. Nothing is stored earlier, so that an error leaves the model as it was."""
        schema = self._schema = schema_of(data.features)
        self._has_offset = bool(len(data.offset))
        self.n_features_in_ = params.shape[1] - 1 if schema is None else len(schema)
        self.__dict__.pop("feature_names_in_", None)
        if schema and isinstance(next(iter(schema)), str):
            self.feature_names_in_ = np.array(list(schema), object)
        self.classes_, self.coef_, self.intercept_ = classes, params[:, :-1].copy(), params[:, -1].copy()

    def _known_features(self, X: Any) -> Features:
        """`X`, matched to the columns of the fit."""
        if "coef_" not in self.__dict__:
            check_is_fitted(self, "coef_")
        if self._schema is not None or is_table(X):
            return self._matched(X)
        return self._of_known_width(as_features(X))

    def _matched(self, X: Any) -> Features:
        schema = self._schema or dict.fromkeys(range(self.coef_.shape[1]), number_column())
        table = Table(X) if is_table(X) else None
        if hasattr(self, "feature_names_in_") != bool(table and isinstance(table.names[0], str)):
            has, fitted = ("does not have valid", "with") if hasattr(self, "feature_names_in_") else ("has", "without")
            name = type(self).__name__
            warnings.warn(f"X {has} feature names, but {name} was fitted {fitted} feature names", stacklevel=5)
        if table is None:
            categorical = categorical_terms(schema)
            if is_plain(schema) or (sp.issparse(X) and self.coef_.shape[1] == len(schema) and not categorical):
                return self._of_known_width(as_features(X))
            table = Table(check_array(X, dtype=object, ensure_all_finite=False) if categorical else as_array(X))
            self._of_known_width(table, len(schema))
        return encode(table, schema, thread_count(self.n_threads), split=self._reads_blocks)

    def _of_known_width(self, X: Columns, expected: int = 0) -> Columns:
        if X.shape[1] != (expected := expected or self.coef_.shape[1]):
            name = type(self).__name__
            raise ValueError(f"X has {X.shape[1]} features, but {name} is expecting {expected} features as input.")
        return X

    def _for_workers(self) -> Self:
        """A copy, since a later fit must not change what Dask has yet to compute."""
        check_is_fitted(self, "coef_")
        return copy(self).set_params(n_threads=1)

    def _predict(self, X: Any, offset: Any, output: Output) -> Array:
        if type(X) is not np.ndarray and is_dask(X):
            model = self._for_workers()
            example = output(np.zeros((1, len(self.coef_))))
            return predict_lazily(partial(model._predict, output=output), X, offset, example)
        features = self._known_features(X)
        offsets = None if offset is None else as_offsets(offset, features.shape[0], len(self.classes_))
        return predict(features, self._params(), offsets, output, self.n_threads)
