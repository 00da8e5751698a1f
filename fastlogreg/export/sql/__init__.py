"""A fitted model as SQL. It is built as a tree, so that sqlglot quotes every name and level for the dialect."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import ClassVar

import numpy as np
from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.dialects import SQLite

from ...data import Array
from ...data.tables.schema import Schema, column_name, input_names, listed, refuse_formula, term_ranges
from ...data.tables.table import Name
from .nodes import Sql, case, is_finite, number, product, quotient, total
from .terms import Numbers, factors_of, terms

MAX_COEFFICIENTS = 100_000  # in the text, which is then many megabytes long
MAX_SCORE = 700.0  # beyond this EXP nears overflow or underflow, which some databases take for an error


class BacktickSQLite(SQLite):
    """SQLite reads a double-quoted name that is no column as text, which would silently score as 0."""

    LEAST_GREATEST_IGNORES_NULLS = False  # as its MIN and MAX do not

    class Tokenizer(SQLite.Tokenizer):
        IDENTIFIERS: ClassVar = ["`"]


def to_sql(
    params: Array,
    schema: Schema,
    wanted: dict[int, str | None],
    offsets: Sequence[str],
    table: str | None,
    dialect: str,
) -> str:
    """The probabilities of the classes at the `wanted` positions, each with its alias if it has one."""
    writer = BacktickSQLite() if type(found := Dialect.get_or_raise(dialect)) is SQLite else found
    _check_coefficients(params, len(wanted))
    ranges, nonzero = term_ranges(schema), set(np.flatnonzero(params.any(axis=0)).tolist())
    schema = {name: column for name, column in schema.items() if not nonzero.isdisjoint(ranges[name])}
    _check_names(map(column_name, input_names(schema)))

    def written(node: Sql) -> str:
        return node.sql(writer, copy=False, unsupported_level=ErrorLevel.RAISE)

    @cache
    def read(name: Name, kind: str | None) -> Sql:
        """Written once, since a cast costs sqlglot more than all the rest of a term."""
        x = exp.column(column_name(name), table, quoted=True)
        return exp.Var(this=written(exp.Cast(this=x, to=exp.DataType.build(kind)) if kind else x))

    factors, refused = {}, {}
    for name, column in schema.items():
        try:
            factors[name] = factors_of(name, column, read)
        except NotImplementedError:
            refused[name] = column
    refuse_formula(refused, "to_sql")
    shifts = [read(name, "double") for name in offsets]
    # LEAST and GREATEST hide a NULL or a NaN, so the numbers are checked on their own.
    numbers = [each.choice(0) for own in factors.values() for each in own if isinstance(each, Numbers)] + shifts
    if len(params) == 1:
        params, shifts = np.vstack((np.zeros_like(params), params)), [None, *shifts] if shifts else []

    def odds(j: int, k: int) -> Sql:
        """Of class j against class k."""
        row = params[k] - params[j]  # so that two classes show the signs of `coef_`
        parts = [part for name in schema for part in terms(schema[name], factors[name], row[ranges[name]])]
        parts += [product(number(sign), shifts[i]) for i, sign in ((k, 1), (j, -1)) if shifts and shifts[i]]
        native = writer.LEAST_GREATEST_IGNORES_NULLS  # to imitate the other rule, sqlglot would repeat the score
        score = exp.Greatest(
            this=total([number(row[-1]), *parts]), expressions=[number(-MAX_SCORE)], ignore_nulls=native
        )
        return exp.Exp(this=exp.Neg(this=exp.Least(this=score, expressions=[number(MAX_SCORE)], ignore_nulls=native)))

    def probability(k: int, alias: str | None) -> Sql:
        others = (odds(j, k) for j in range(len(params)) if j != k)
        result = quotient(number(1), exp.Paren(this=total([number(1), *others])))
        result = case([(is_finite(total(numbers)), result)]) if numbers else exp.Paren(this=result)
        return result if alias is None else exp.alias_(result, alias, quoted=True, copy=False)

    return ", ".join(written(probability(k, alias)) for k, alias in wanted.items())


def _check_coefficients(params: Array, n_wanted: int) -> None:
    if not np.isfinite(params).all():
        raise ValueError("SQL cannot express coefficients that are not finite.")
    if (size := np.count_nonzero(params[:, :-1].any(axis=0)) * max(len(params) - 1, 1) * n_wanted) > MAX_COEFFICIENTS:
        raise ValueError(
            f"to_sql writes up to {MAX_COEFFICIENTS:,} coefficients, but this model needs {size:,}. Fit it with an L1"
            " penalty, since zeros are left out, or ask for one class with label=."
        )


def _check_names(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not name or "\0" in name:
            raise ValueError(f"SQL cannot express the column name {name!r}. Rename it and fit again.")
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise ValueError(f"The columns {listed([first, name])} differ only in case, which SQL ignores. Rename one.")
