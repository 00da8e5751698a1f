"""Missing numbers. A fit reads a gap as its column's mean, and `coef_` reads it as 0.

Both give the same scores, since the `[missing]` term makes up the difference. But only about the mean does the penalty
on that term not depend on where the column's zero lies.
"""

import numpy as np

from ..matrices.features import Array
from .schema import Schema, term_ranges


def means_of(schema: Schema | None) -> tuple[Array, Array]:
    """The terms of the numbers that have an indicator, which is the next term, and their means."""
    columns = zip((schema or {}).values(), term_ranges(schema or {}).values(), strict=True)
    means = {terms.start: column["mean"] for column, terms in columns if column["mean"] and column["levels"]}
    return np.array(list(means), np.intp), np.array(list(means.values()))


def to_zero_filled(params: Array, schema: Schema | None) -> Array:
    """A fit's parameters as `coef_` has them. The terms are the last axis."""
    return _shifted(params, schema, 1)


def to_mean_filled(params: Array, schema: Schema | None) -> Array:
    """The inverse of `to_zero_filled`."""
    return _shifted(params, schema, -1)


def _shifted(params: Array, schema: Schema | None, sign: int) -> Array:
    if schema is None:
        return params
    terms, means = means_of(schema)
    if len(terms):
        params = params.copy()
        params[..., terms + 1] += sign * means * params[..., terms]
    return params
