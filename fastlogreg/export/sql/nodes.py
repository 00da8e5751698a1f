"""Small pieces of SQL that mean the same in every dialect."""

from functools import reduce
from typing import Any

from sqlglot import exp

Sql = Any  # a node of sqlglot's, whose base class differs between its versions

LARGEST = 1e308
CHAIN = 32  # the most operands in a row, since databases limit the depth of an expression


def number(value: float) -> Sql:
    """With an exponent, or else a database may read it as an integer, or as a decimal of few digits."""
    text = repr(float(value)).removesuffix(".0")
    return exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)


def product(*parts: Sql) -> Sql:
    return reduce(lambda left, right: exp.Mul(this=left, expression=right), parts)


def quotient(top: Sql, bottom: Sql) -> Sql:
    return exp.Div(this=top, expression=bottom, typed=True)


def total(parts: list[Sql]) -> Sql:
    if len(parts) > CHAIN:
        return total([exp.Paren(this=total(parts[k : k + CHAIN])) for k in range(0, len(parts), CHAIN)])
    return reduce(lambda left, right: exp.Add(this=left, expression=right), parts)


def case(cases: list[tuple[Sql, Sql]], default: Sql = None, subject: Sql = None) -> Sql:
    return exp.Case(this=subject, ifs=[exp.If(this=test, true=value) for test, value in cases], default=default)


def indicator(test: Sql) -> Sql:
    return case([(test, number(1))], number(0))


def is_finite(x: Sql) -> Sql:
    """Not true of NULL, nor of NaN, whether the database holds it unordered or above every number."""
    return exp.LTE(this=exp.Abs(this=x), expression=number(LARGEST))


def is_infinite(x: Sql) -> Sql:
    """For an x that is not finite. Dialects have no common way to write infinity."""
    return exp.EQ(this=quotient(number(1), x), expression=number(0))
