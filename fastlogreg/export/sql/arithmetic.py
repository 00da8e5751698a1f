"""A formula's arithmetic as SQL."""

import ast
import math
from collections.abc import Callable

from sqlglot import exp

from ...data.tables.schema import Factor
from .nodes import Sql, indicator, number, quotient, total

OPERATORS = {ast.Add: exp.Add, ast.Sub: exp.Sub, ast.Mult: exp.Mul, ast.Pow: exp.Pow}
COMPARISONS = {ast.Lt: exp.LT, ast.LtE: exp.LTE, ast.Gt: exp.GT, ast.GtE: exp.GTE, ast.Eq: exp.EQ, ast.NotEq: exp.NEQ}
FUNCTIONS: dict[str, Callable[[Sql], Sql]] = {
    "I": lambda x: x,
    "abs": lambda x: exp.Abs(this=x),
    "exp": lambda x: exp.Exp(this=x),
    "log": lambda x: exp.Ln(this=x),
    "log1p": lambda x: exp.Ln(this=total([number(1), x])),
    "log2": lambda x: exp.Paren(this=quotient(exp.Ln(this=x), number(math.log(2)))),
    "log10": lambda x: exp.Paren(this=quotient(exp.Ln(this=x), number(math.log(10)))),
    "sqrt": lambda x: exp.Sqrt(this=x),
}


def arithmetic(factor: Factor, inputs: list[Sql]) -> Sql:
    """The factor's value, from its inputs as doubles. Raises NotImplementedError if it is more than arithmetic."""
    if set(factor["inputs"].values()) != {"number"} or factor["columns"][0]["kind"] != "number":
        raise NotImplementedError
    names = {f"_{k}": x for k, x in enumerate(inputs)}

    def value(node: ast.AST) -> Sql:
        match node:
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Constant(int(constant) | float(constant)) if math.isfinite(constant):
                return number(constant)
            case ast.UnaryOp(ast.USub(), operand):
                return exp.Paren(this=exp.Neg(this=value(operand)))
            case ast.BinOp(left, ast.Div(), right):
                return exp.Paren(this=quotient(value(left), value(right)))
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return exp.Paren(this=OPERATORS[type(operator)](this=value(left), expression=value(right)))
            case ast.Call(ast.Name("center" | "scale"), [operand, *_]) if state := factor["state"].get(
                ast.unparse(node)
            ):
                centred = exp.Paren(this=total([value(operand), number(-(state["center"] or 0))]))
                return exp.Paren(this=quotient(centred, number(state["scale"]))) if state["scale"] else centred
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [operand], []) if name in FUNCTIONS:
                return FUNCTIONS[name](value(operand))
        raise NotImplementedError

    match whole := ast.parse(factor["code"], mode="eval").body:
        # Only as the whole factor, since pandas adds truth values by a logical or.
        case ast.Call(ast.Name("I"), [ast.Compare(left, [test], [right])]) | ast.Compare(left, [test], [right]):
            if type(test) in COMPARISONS:
                return indicator(COMPARISONS[type(test)](this=value(left), expression=value(right)))
    return value(whole)
