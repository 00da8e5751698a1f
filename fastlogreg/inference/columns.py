"""How a model's terms belong to the columns of its input."""

from ..data.tables.schema import Schema, column_name, term_names, term_ranges


def column_terms(schema: Schema | None, n_terms: int) -> dict[str, range]:
    """The positions in `coef_` of each column's terms."""
    if schema is None:
        return {column_name(j): range(j, j + 1) for j in range(n_terms)}
    return {column_name(name): terms for name, terms in term_ranges(schema).items()}


def reference_levels(schema: Schema | None) -> dict[str, str]:
    """For each column that has a reference level, the name that its term would have."""
    return {
        column_name(name): term_names({name: column | {"reference": False}}, 0)[0]
        for name, column in (schema or {}).items()
        if column["reference"]
    }
