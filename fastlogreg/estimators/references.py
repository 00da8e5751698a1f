"""A separated reference level would make all its column's terms infinite, so another level takes its place."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from ..data import Array
from ..data.tables.schema import Column, Schema, term_ranges
from ..data.tables.table import Name
from ..inference.estimate import Coefficients
from ..inference.summary import Summary

Method = TypeVar("Method", bound=Callable[..., Summary])


def avoiding_separated_references(summary: Method) -> Method:
    """If a summary shows that a reference is separated, give that of the same model under other references."""

    @wraps(summary)
    def wrapped(model: Any, /, *args: Any, **options: Any) -> Summary:
        first, record = summary(model, *args, **options), model._record
        if record.get("separation") is None or record["bounds"] is not None:
            return first
        if not (found := _rebased(first._estimate.coefficients, np.array([model._params(), record["separation"]]))):
            return first
        other = copy(model)
        other._schema, (params, direction) = found
        other.coef_, other.intercept_, other._record = params[:, :-1], params[:, -1], record | {"separation": direction}
        return summary(other, *args, **options)

    return cast(Method, wrapped)


def _rebased(fitted: Coefficients, lines: Array) -> tuple[Schema, Array] | None:
    """The schema with the first level that is not separated as each reference, and these lines of `params` under it.

    None if nothing changes. A column that is in an interaction keeps its reference, on which other terms depend.
    """
    if not fitted.schema or not len(fitted.undetermined) or not fitted.scaling.inv_scale[-1]:
        return None
    moves = fitted.to_params(fitted.undetermined.reshape(-1, *fitted.theta.shape))
    basis = np.linalg.qr(moves.reshape(len(moves), -1).T)[0].T.reshape(moves.shape)
    products = (column for column in fitted.schema.values() if column["kind"] == "product")
    interacting = {name for column in products for factor in column["factors"] for name in factor["inputs"]}
    changed, lines = dict[Name, Column](), lines.copy()
    for name, terms in term_ranges(fitted.schema).items():
        column, own = fitted.schema[name], slice(terms.start, terms.stop)
        inputs = column["factors"][0]["inputs"] if "factors" in column else [name]
        if not column["reference"] or interacting.intersection(inputs):
            continue
        if not _is_undetermined((basis[..., -1] - basis[..., own].sum(axis=-1)) / np.sqrt(len(terms) + 1)):
            continue
        for k, (level, term) in enumerate(zip(column["levels"][1:], terms, strict=True), 1):
            if level is not None and not _is_undetermined(basis[..., term]):
                changed[name] = _with_first(column, k)
                shift = lines[..., term].copy()
                lines[..., own] = np.insert(np.delete(lines[..., own], k - 1, -1), 0, 0, -1) - shift[..., None]
                lines[..., -1] += shift
                break
    return (fitted.schema | changed, lines) if changed else None


def _is_undetermined(projections: Array) -> bool:
    """Given a unit move of one level's score, projected by basis vector and class: whether some class can make it."""
    return bool(np.linalg.norm(projections, 2) > 1 - 1e-9)


def _with_first(column: Column, k: int) -> Column:
    levels = column["levels"]
    result = column | {"levels": [levels[k], *levels[:k], *levels[k + 1 :]]}
    if "factors" in column:
        result["factors"] = [own | {"columns": [_with_first(own["columns"][0], k)]} for own in column["factors"]]
    return result
