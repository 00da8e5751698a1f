"""What any fitted model can say about its coefficients and scores."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from ..data import Array
from ..data.partitions.dask import is_dask
from ..data.partitions.queries import is_query
from ..data.tables.table import as_frame, is_table
from ..inference import figures
from ..inference.columns import as_matrix, entries, owners, reference_levels
from ..inference.interactions import lower_orders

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
        average score. Reason codes need that, since the parts themselves depend on each column's zero. An
        interaction then keeps only what its columns do not explain singly.
        """
        model = cast("LinearClassifier", self)
        if any(is_dask(rows) or is_query(rows) for rows in (X, baseline)):
            raise ValueError("contributions needs rows in memory. Pass one partition at a time.")
        features = model._known_features(X)
        (columns, numbers), coefs = owners(model._schema, model._n_terms), model._params()[:, :-1]
        matrix, results = as_matrix(features), []
        means = None if baseline is None else as_matrix(model._known_features(baseline)).mean(axis=0, dtype=np.float64)
        shares = [] if baseline is None else list(_handed_down(model, X, baseline, numbers))
        for k, coef in enumerate(coefs):
            if np.array_equal(numbers, np.arange(len(columns))):
                parts = matrix * coef
            else:
                parts = matrix @ sp.csr_array((coef, (np.arange(len(coef)), numbers)), (len(coef), len(columns)))
            if sp.issparse(parts):
                parts = parts.tocsr() if sp.issparse(X) and means is None else parts.toarray()
            if means is not None:
                parts -= np.bincount(numbers, means * coef, len(columns))
            for source, target, share in shares:
                parts[:, source] -= share[k]
                parts[:, target] += share[k]
            results.append(_like(X, parts, columns))
        return results[0] if len(coefs) == 1 else dict(zip(model._classes().tolist(), results, strict=True))


def _handed_down(model: "LinearClassifier", X: Any, baseline: Any, numbers: Array) -> Iterator[tuple[int, int, Array]]:
    """Each share of an interaction that belongs to fewer columns: the numbers of both, and the share by score."""
    schema, coefs = model._schema or {}, model._params()[:, :-1]
    used = {name: own for name, own in entries(schema, model._n_terms).items() if own[1]}
    owner = {frozenset(inputs): int(numbers[terms[0]]) for inputs, terms in used.values()}
    for name, (inputs, terms) in used.items():
        if len(inputs) > 1 and len(schema[name]["factors"]) > 1:
            tables: Any = (model._table(rows, schema) for rows in (X, baseline))
            shares = lower_orders(schema[name], coefs[:, terms], *tables)
            yield from ((owner[frozenset(inputs)], owner[fewer], own.T) for fewer, own in shares if fewer in owner)


def _like(X: Any, values: Array, names: list[str]) -> Any:
    """As a table, if X is one."""
    if not is_table(X):
        return values
    table = nw.from_numpy(values, names, backend=as_frame(X).implementation).to_native()
    return table.set_axis(X.index) if nw.dependencies.is_pandas_dataframe(X) else table
