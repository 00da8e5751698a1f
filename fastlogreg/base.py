"""What all the estimators share: checking parameters and columns, and predicting."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlogreg_kernels.threads import thread_count

from .data import Array, Dataset, Features
from .data.inputs import as_dataset, as_features, as_offsets
from .parameters import Rule
from .prediction import Output, labels, log_probabilities, predict, probabilities, scores


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A fitted model holds only arrays and built-in values, so that its pickle outlives this code."""

    _rules: ClassVar[dict[str, Rule]]
    coef_: Array
    intercept_: Array
    classes_: Array
    n_features_in_: int
    class_weight: Any
    n_threads: int | None

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The scores: shape (n,) for two classes, where positive favours `classes_[1]`, and otherwise (n, classes)."""
        return self._predict(X, offset, scores)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The most probable class of each row."""
        numbers = self._predict(X, offset, labels)
        return self.classes_[numbers]

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """The probability of each class in `classes_`, with shape (n, classes)."""
        return self._predict(X, offset, probabilities)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`. It stays finite where the probabilities underflow."""
        return self._predict(X, offset, log_probabilities)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            rule.check(name, getattr(self, name))

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Dataset, Array]:
        """Check the parameters and the input. Returns the data and its classes."""
        self._check_parameters()
        return as_dataset(as_features(X), y, sample_weight, offset, self.class_weight, thread_count(self.n_threads))

    def _params(self) -> Array:
        return np.concatenate((self.coef_, self.intercept_[:, None]), axis=1, dtype=np.float64)

    def _store(self, X: Any, classes: Array, params: Array) -> None:
        """Keep a finished fit. Nothing is stored earlier, so that an error leaves the model as it was."""
        if type(X) is np.ndarray:
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, X, skip_check_array=True)
        self.classes_, self.coef_, self.intercept_ = classes, params[:, :-1].copy(), params[:, -1].copy()

    def _known_features(self, X: Any) -> Features:
        """`X`, checked against the columns of the fit."""
        if "coef_" not in self.__dict__:
            check_is_fitted(self, "coef_")
        named = hasattr(X, "columns") or "feature_names_in_" in self.__dict__
        if named and getattr(X, "ndim", 2) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
        features = as_features(X)
        if features.shape[1] != self.coef_.shape[1]:
            name, found, expected = type(self).__name__, features.shape[1], self.coef_.shape[1]
            raise ValueError(f"X has {found} features, but {name} is expecting {expected} features as input.")
        return features

    def _predict(self, X: Any, offset: Any, output: Output) -> Array:
        features = self._known_features(X)
        offsets = None if offset is None else as_offsets(offset, features.shape[0], len(self.classes_))
        return predict(features, self._params(), offsets, output, self.n_threads)
