"""How a model's terms belong to the columns of its input."""

from typing import Any

import numpy as np

from ..data import Array, Features
from ..data.inputs import refuse_non_finite
from ..data.matrices.dense import Dense
from ..data.tables.schema import Schema, column_name, input_names, term_names, term_ranges


def entries(schema: Schema | None, n_terms: int) -> dict[str, tuple[list[str], range]]:
    """For each column, or each of a formula's terms: the columns that it reads, and its positions in `coef_`."""
    if schema is None:
        return {column_name(j): ([column_name(j)], range(j, j + 1)) for j in range(n_terms)}
    return {
        column_name(name): (list(map(column_name, input_names({name: schema[name]}))), terms)
        for name, terms in term_ranges(schema).items()
    }


def owners(schema: Schema | None, n_terms: int) -> tuple[list[str], Array]:
    """The columns, with an interaction as one more such as "age:plan"; and the number of each term's."""
    found: dict[frozenset[str], tuple[int, str]] = {}
    numbers = np.empty(n_terms, np.intp)
    for name, (inputs, terms) in entries(schema, n_terms).items():
        number, _ = found.setdefault(frozenset(inputs), (len(found), ":".join(inputs) or name))
        numbers[terms.start : terms.stop] = number
    return [name for _, name in found.values()], numbers


def droppable(schema: Schema | None, n_terms: int) -> dict[str, list[int]]:
    """All the terms that read each column, and then those of each interaction with any that contain it."""
    parts, sets = entries(schema, n_terms), dict[str, list[int]]()
    for inputs, terms in parts.values():
        for name in inputs:
            sets.setdefault(name, []).extend(terms)
    factors = {name: {own["name"] for own in column.get("factors", ())} for name, column in (schema or {}).items()}
    for term, own in factors.items():
        if len(own) > 1:
            sets[str(term)] = [j for other, theirs in factors.items() if own <= theirs for j in parts[str(other)][1]]
    return sets


def basis_terms(schema: Schema | None) -> list[int]:
    """Those of splines and polynomials, and of their interactions."""
    ranges = term_ranges(schema := schema or {})
    return [j for name in schema if any(own["fields"] for own in schema[name].get("factors", ())) for j in ranges[name]]


def reference_levels(schema: Schema | None) -> dict[str, str]:
    """For each column that has a reference level, the name that its term would have."""
    return {
        column_name(name): term_names({name: column | {"reference": False}}, 0)[0]
        for name, column in (schema or {}).items()
        if column["reference"]
    }


def as_matrix(features: Features) -> Any:
    """A NumPy or SciPy one, of finite numbers."""
    if features.first_non_finite():
        refuse_non_finite(features)
    return features.X if isinstance(features, Dense) else features.csr().to_scipy().astype(np.float64, copy=False)
