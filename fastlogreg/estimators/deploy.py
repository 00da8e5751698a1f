"""The methods that take a fitted model out of this package, and the function that brings a saved one back."""

import sys
from collections.abc import Sequence
from copy import copy
from os import fspath
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..data.tables.schema import Schema, formula_terms, listed, number_column
from ..export import saved
from ..export.saved import FilePath
from .consistency import check_consistent


class DeployMixin:
    """For a `LinearClassifier`. sqlglot and scikit-learn's encoders are imported only by the method that needs them."""

    _schema: Schema | None
    _has_offset: bool

    def save(self: Any, path: FilePath) -> None:
        """Write the model as JSON, for `fastlogreg.load`. The file is replaced whole or not at all.

        A parameter that JSON cannot hold, such as a function for `scoring`, is left out with a warning.
        """
        check_is_fitted(self, "coef_")
        if _estimators().get(name := type(self).__name__) is not type(self):
            raise TypeError(f"save takes only fastlogreg's own estimators, since load could not build a {name}.")
        model = copy(self)
        model.coef_, model.intercept_ = model.coef_, getattr(model, "intercept_", 0.0)  # a stream holds neither
        check_consistent(model)  # or else load would refuse the file
        saved.write(path, name, model.__getstate__(), self.get_params(deep=False))

    def to_sql(
        self: Any,
        dialect: str = "duckdb",
        *,
        label: Any = None,
        offset: str | Sequence[str] | int | None = None,
        table: str | None = None,
    ) -> str:
        """SQL for `predict_proba`, to follow SELECT. It is NULL where a number is missing or infinite and may not be.

        Parameters
        ----------
        dialect : str
            One of sqlglot's, such as "duckdb", "sqlite" or "postgres".
        label : a class or None
            Whose probability to give. None means `classes_[1]` of two classes. Of more it means all, as a list of
            expressions named p_<class>.
        offset : str, list of str, 0 or None
            The column that holds the offset, or of more than two classes one for each; 0 for none.
        table : str or None
            The table or alias to put before each column's name.
        """
        _check_one_label(self, "to_sql")
        self._check_offset(offset)
        params, classes = self._params(), self._classes()
        offsets = [] if offset is None or (np.isscalar(offset) and offset == 0) else np.ravel(offset).tolist()
        if offsets and (len(offsets) != len(params) or not all(isinstance(name, str) for name in offsets)):
            raise ValueError(f"offset must name {len(params)} column(s), or be 0 for none, not {offset!r}.")
        wanted: dict[int, str | None]
        if label is None:
            wanted = {1: None} if len(params) == 1 else {k: f"p_{each}" for k, each in enumerate(classes)}
        elif not (wanted := {k: None for k, each in enumerate(classes) if np.array_equal(each, label)}):
            raise ValueError(f"label must be one of the classes {listed(classes.tolist())}, not {label!r}.")
        try:
            from ..export.sql import to_sql
        except ModuleNotFoundError as error:
            raise ImportError('to_sql needs sqlglot: pip install "fastlogreg[sql]".') from error
        schema = self._schema or dict.fromkeys(
            getattr(self, "feature_names_in_", range(self._n_terms)), number_column()
        )
        return to_sql(params, schema, wanted, offsets, table, dialect)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn model with the same predictions: a Pipeline if the columns need encoding."""
        from ..export.scikit_learn import to_sklearn

        _check_one_label(self, "to_sklearn")
        if self._has_offset:
            raise ValueError("This model was fitted with an offset, which scikit-learn's models cannot take.")
        return to_sklearn(self, self._schema)


def load(path: FilePath, *, trust_formula: bool = False) -> Any:
    """The estimator that `save` wrote to `path`, in this version or an earlier one. No code in the file is run.

    A formula is Python code that predicting and refitting run, so a model that has one needs `trust_formula=True`.
    """
    file, name = saved.read(path), repr(fspath(path))
    if (kind := _estimators().get(file.estimator)) is None:
        raise ValueError(f"{name} holds a {file.estimator}, which this version does not have. Upgrade fastlogreg.")
    model = kind.__new__(kind)
    model.__setstate__(file.parameters | file.attributes)
    try:
        check_consistent(model)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{name} is damaged, since its fitted values do not fit together: {error}.") from error
    known = kind().get_params(deep=False)
    if unknown := [each for each in file.parameters if each not in known and each in vars(model)]:
        raise ValueError(f"{name} has the unknown parameters {listed(unknown)}. Remove them, or upgrade fastlogreg.")
    if trust_formula is not True and (model.formula is not None or formula_terms(model._schema)):
        raise ValueError(
            f"{name} holds a model with a formula, which is Python code that the model will run. If you trust the file"
            " as you would a script, pass trust_formula=True."
        )
    return model


def _check_one_label(model: Any, form: str) -> None:
    """These forms read several rows of `coef_` as a softmax."""
    check_is_fitted(model, "coef_")
    if model.__sklearn_tags__().classifier_tags.multi_label:
        raise ValueError(f"{form} cannot express a model that gives a row several labels.")


def _estimators() -> dict[str, Any]:
    """Those that the package exports, by name."""
    exported = vars(sys.modules[__name__.partition(".")[0]])
    return {name: kind for name, kind in exported.items() if isinstance(kind, type) and issubclass(kind, DeployMixin)}
