"""The methods that take a fitted model out of this package."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from ..data.tables.schema import Schema


class DeployMixin:
    _schema: Schema | None
    _has_offset: bool

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn model with the same predictions: a Pipeline if the columns need encoding."""
        from ..export import to_sklearn  # here, since few need scikit-learn's encoders loaded

        check_is_fitted(self, "coef_")
        if self._has_offset:
            raise ValueError("This model was fitted with an offset, which scikit-learn's models cannot take.")
        return to_sklearn(self, self._schema)
