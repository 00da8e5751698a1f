"""What any fitted model can say about its coefficients and scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from ..data import Array, Features
from ..data.inputs import refuse_non_finite
from ..data.matrices.dense import Dense
from ..data.partitions.dask import is_dask
from ..data.partitions.queries import is_query
from ..data.tables.table import as_frame, is_table
from ..inference import figures
from ..inference.columns import entries, owners, reference_levels

if TYPE_CHECKING:
    from .base import LinearClassifier


class ExplainMixin:
    """For a `LinearClassifier`."""

    def coef_table(self) -> Any:
        """`intercept_` and `coef_` as a pandas DataFrame, indexed by term, or by class and term if multinomial.

        Beside `coef` are each term's `column`, its `reference` level if it has one, and with two classes its
        `odds_ratio`. Standard errors need an unpenalised fit and its `summary`.
        """
        model = cast("LinearClassifier", self)
        check_is_fitted(model, "coef_")
        coef, references = np.roll(model._params(), 1, axis=1), reference_levels(model._schema)
        terms = ["intercept", *model.term_names_]
        columns = ["", *(name for name, (_, own) in entries(model._schema, model._n_terms).items() for _ in own)]
        if not model.fit_intercept and not coef[:, 0].any():
            coef, terms, columns = coef[:, 1:], terms[1:], columns[1:]
        axes: dict[str, Sequence[Any]] = {"class": model._classes().tolist()} if len(coef) > 1 else {}
        with np.errstate(over="ignore"):
            values = {"coef": coef.ravel()} | ({} if axes else {"odds_ratio": np.exp(coef[0])})
        names = {"column": columns, "reference": [references.get(column, "") for column in columns]}
        values |= {key: np.tile(np.array(own, object), len(coef)) for key, own in names.items()}
        return figures.as_frame(axes | {"term": terms}, values)

    def contributions(self, X: Any, baseline: Any = None) -> Any:
        """Each column's part in each row's score. With `intercept_` and any offset, they add up to the score.

        A table gives a table of its own library, and an array or a sparse matrix gives the like. If multinomial, the
        result is a dict of these by class. A formula's interaction has a column of its own, such as "age:plan".

        Given some `baseline` rows, the parts are measured from their averages there, and add up to the score less the
        average score. Reason codes need that, since the parts themselves depend on each column's zero.
        """
        model = cast("LinearClassifier", self)
        if any(is_dask(rows) or is_query(rows) for rows in (X, baseline)):
            raise ValueError("contributions needs rows in memory. Pass one partition at a time.")
        features = model._known_features(X)
        (columns, numbers), coefs = owners(model._schema, model._n_terms), model._params()[:, :-1]
        matrix, results = _matrix(features), []
        means = None if baseline is None else _matrix(model._known_features(baseline)).mean(axis=0, dtype=np.float64)
        for coef in coefs:
            if np.array_equal(numbers, np.arange(len(columns))):
                parts = matrix * coef
            else:
                parts = matrix @ sp.csr_array((coef, (np.arange(len(coef)), numbers)), (len(coef), len(columns)))
            if sp.issparse(parts):
                parts = parts.tocsr() if sp.issparse(X) and means is None else parts.toarray()
            if means is not None:
                parts -= np.bincount(numbers, means * coef, len(columns))
            results.append(_like(X, parts, columns))
        return results[0] if len(coefs) == 1 else dict(zip(model._classes().tolist(), results, strict=True))


def _matrix(features: Features) -> Any:
    if features.first_non_finite():
        refuse_non_finite(features)
    return features.X if isinstance(features, Dense) else features.csr().to_scipy().astype(np.float64, copy=False)


def _like(X: Any, values: Array, names: list[str]) -> Any:
    """As a table, if X is one."""
    if not is_table(X):
        return values
    table = nw.from_numpy(values, names, backend=as_frame(X).implementation).to_native()
    return table.set_axis(X.index) if nw.dependencies.is_pandas_dataframe(X) else table
