"""What the exports need to know of a formula's factors. Their code is parsed, and never run."""

import ast

from ..data.tables.schema import Factor


def plain_column(factor: Factor) -> str | None:
    """The column whose values the factor has, as they stand or marked as categories."""
    match ast.parse(factor["code"] or "_0", mode="eval").body:
        case ast.Name("_0") | ast.Call(ast.Name("C"), [ast.Name("_0"), *_]):
            return next(iter(factor["inputs"]))
    return None
