"""From a formula to its terms and their factors. formulaic parses it; here its names are matched to columns."""

import ast
import builtins
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from keyword import iskeyword
from typing import Any, NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.utils.code import sanitize_variable_names

from ..table import Name
from .transforms import FUNCTIONS, MODULES

ONE = "1 (the column)"  # formulaic takes a column called "1" for the intercept, so it is given this name


class Expression(NamedTuple):
    code: str  # as in `schema.Factor`
    inputs: tuple[str, ...]
    learns: bool = False  # whether it calls a transform that has a state


class Parsed(NamedTuple):
    terms: dict[str, list[str]]  # the names of each term's factors
    factors: dict[str, Expression]
    has_intercept: bool


def label_of(formula: str) -> str | None:
    """The column on the left of the ~, if there is one."""
    return _sides(formula, ())[0]


@lru_cache(16)  # every chunk asks
def parse(formula: str, columns: tuple[Name, ...]) -> Parsed:
    """`columns` are those of the table, without the ones that hold labels, weights or offsets."""
    terms, factors, has_intercept = {}, {}, False
    for term in _sides(formula, columns)[1]:
        names = [_name(factor) for factor in term.factors]
        if any(factor.eval_method.value == "literal" for factor in term.factors):
            if names != ["1"]:
                raise ValueError(f"The formula's term {term} has a constant. Put arithmetic in I(), as in I(2 * x).")
            has_intercept = True
            continue
        if (name := ":".join(names)) in terms:
            raise ValueError(f"The formula has two terms called {name!r}. Rename the column.")
        terms[name] = names
        for factor in term.factors:
            is_column = factor.eval_method.value == "lookup"
            factors[_name(factor)] = (_column if is_column else _expression)(_name(factor), columns)
    if not terms:
        if not has_intercept or not columns or not formula.rpartition("~")[2].strip():
            raise ValueError(f"The formula {formula!r} has no terms to fit.")
        factors = {str(columns[0]): _column(str(columns[0]), columns)}  # to count the rows by
    return Parsed(terms, factors, has_intercept)


@lru_cache(16)
def _sides(formula: str, columns: tuple[Name, ...]) -> tuple[str | None, Any]:
    context = {"__formulaic_variables_available__": [ONE if name == "1" else name for name in columns]}
    try:
        parsed: Any = Formula(formula.replace("`1`", f"`{ONE}`"), _context=context)
    except (FormulaicError, SyntaxError) as error:
        plain = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # formulaic colours its messages
        for word in filter(iskeyword, re.findall(r"`(\w+)`", formula)):
            plain += f'. Within an expression, write Q("{word}") for `{word}`'
        raise ValueError(f"The formula {formula!r} cannot be read: {plain}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not isinstance(right, SimpleFormula) or not isinstance(left, SimpleFormula | None):
        raise ValueError(f"The formula {formula!r} has several parts, but must have one. Put a logical or in I().")
    labels = [factor for term in left or () for factor in term.factors]
    if len(labels) > 1 or any(label.eval_method.value != "lookup" for label in labels):
        raise ValueError(f"The left side of a formula must be the name of one column, not {left}.")
    return _name(labels[0]) if labels else None, right


def _name(factor: Any) -> str:
    return factor.expr.replace(ONE, "1")


def _column(name: str, columns: Sequence[Name]) -> Expression:
    if name not in columns:
        close = get_close_matches(name, [*map(str, columns)])
        raise ValueError(
            f"The formula names {name!r}, which is not among the features of X."
            + (f" Did you mean {close[0]!r}?" if close else " It cannot see the variables of your program.")
        )
    return Expression("", (name,))


def _expression(text: str, columns: Sequence[Name]) -> Expression:
    quoted: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(text, {}, quoted, template="_quoted_{}"), mode="eval")
    renamer = _Renamer(columns, quoted)
    code = ast.unparse(renamer.visit(tree))
    if not renamer.inputs:
        raise ValueError(f"The formula's {text} reads no column of X.")
    return Expression(code, tuple(renamer.inputs), renamer.learns)


class _Renamer(ast.NodeTransformer):
    """Calls the columns _0, _1 and so on, so that no column's name is run as code, or hides a function."""

    def __init__(self, columns: Sequence[Name], quoted: dict[str, str]) -> None:
        self.columns, self.quoted, self.learns = columns, quoted, False
        self.inputs: dict[str, int] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = self.quoted.get(node.id, node.id)
        return node if name not in self.columns and _is_known(name) else self._input(name)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return node if isinstance(node.value, ast.Name) and node.value.id in MODULES else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if (name := node.func.id) == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._input(str(node.args[0].value))
        if not _is_known(name):
            remedy = 'Pass offset="name" to fit.' if name == "offset" else "Use np, pd or formulaic's transforms."
            raise ValueError(f"The formula calls {name}(), which it does not know. {remedy}")
        self.learns |= hasattr(FUNCTIONS.get(name), "__is_stateful_transform__")
        return ast.Call(node.func, [*map(self.visit, node.args)], [*map(self.visit, node.keywords)])

    def _input(self, name: str) -> ast.Name:
        _column(name, self.columns)
        return ast.Name(f"_{self.inputs.setdefault(name, len(self.inputs))}", ast.Load())


def _is_known(name: str) -> bool:
    return name in FUNCTIONS or hasattr(builtins, name)
