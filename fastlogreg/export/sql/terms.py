"""What each entry of a schema adds to a score, in SQL. These are the rules of `data.tables.entries`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from sqlglot import exp

from ...data import Array
from ...data.tables.schema import Column
from ...data.tables.table import Name
from ..factors import plain_column
from ..levels import is_text, spellings
from .arithmetic import arithmetic
from .nodes import Sql, case, indicator, is_finite, is_infinite, number, product, total

Reader = Callable[[Name, str | None], Sql]  # gives a column, cast to a type


class Numbers:
    def __init__(self, column: Column, value: Sql, inputs: list[Sql]) -> None:
        self.column, self.value, self.inputs = column, value, inputs
        self.size = inputs[0] if len(inputs) == 1 else exp.Paren(this=total([exp.Abs(this=x) for x in inputs]))
        self.known = is_finite(self.size)

    def filled(self, fill: float | None) -> Sql:
        """Without a fill, a gap gives no finite number. Infinity is no gap."""
        if fill is not None:
            return case([(self.known, self.value), (is_infinite(self.size), exp.Null())], number(fill))
        return self.value if self.value is self.size else case([(self.known, self.value)])

    def choice(self, k: int) -> Sql:
        """As a factor of a product: the number, or its indicator."""
        return case([(self.known, number(0))], number(1)) if k else self.filled(self.column["mean"])

    def terms(self, weights: Array) -> Iterator[Sql]:
        if weights[0]:
            yield product(number(weights[0]), self.filled(0 if self.column["levels"] else self.column["mean"]))
        if weights[1:].any():
            yield case([(self.known, number(0))], number(weights[1]))


class Categories:
    def __init__(self, column: Column, name: Name, read: Reader) -> None:
        levels = self.levels = column["levels"]
        for level in levels:
            if (isinstance(level, str) and "\0" in level) or (isinstance(level, float) and math.isinf(level)):
                raise ValueError(f"SQL cannot express the level {level!r} of column {name!r}. Rename it and fit again.")
        self.column, self.as_text = column, is_text(column)
        if self.as_text:
            self.value = read(name, "text")
            self.known = exp.Not(this=exp.Is(this=read(name, None), expression=exp.Null()))
        else:
            self.value, self.known = read(name, None), is_finite(read(name, "double"))

    def choice(self, k: int) -> Sql:
        """As a factor of a product: the indicator of a level."""
        if self.levels[k] is None:
            return case([(self.known, number(0))], number(1))
        return indicator(exp.In(this=self.value, expressions=self._literals(self.levels[k])))

    def terms(self, weights: Array) -> Iterator[Sql]:
        by_level = dict(zip(self.levels[self.column["reference"] :], weights, strict=True))
        gap = by_level.pop(None, 0)
        if cases := [
            (x, number(weight)) for level, weight in by_level.items() if weight for x in self._literals(level)
        ]:
            yield case(cases, number(0), self.value)
        if gap:
            yield case([(self.known, number(0))], number(gap))

    def _literals(self, level: Any) -> list[Sql]:
        if self.as_text:
            return list(map(exp.Literal.string, spellings(level, self.column)))
        return [number(level) if isinstance(level, float) else exp.convert(level)]


def factors_of(name: Name, column: Column, read: Reader) -> list[Numbers | Categories]:
    """One, unless the entry is a product. Raises NotImplementedError for what SQL cannot compute."""

    def plain(name: Name, column: Column) -> Numbers | Categories:
        if column["kind"] != "number":
            return Categories(column, name, read)
        return Numbers(column, x := read(name, "double"), [x])

    if "factors" not in column:
        return [plain(name, column)]
    found: list[Numbers | Categories] = []
    for factor in column["factors"]:
        own = factor["columns"][0] if column["kind"] == "product" else column
        if (source := plain_column(factor)) is None:
            inputs = [read(each, "double") for each in factor["inputs"]]
            found.append(Numbers(own, arithmetic(factor, inputs), inputs))
        else:
            found.append(plain(source, own))
    return found


def terms(column: Column, factors: list[Numbers | Categories], weights: Array) -> Iterator[Sql]:
    if column["kind"] != "product":
        yield from factors[0].terms(weights)
        return
    for cell, weight in zip(column["cells"], weights, strict=True):
        if weight:
            yield product(number(weight), *(factor.choice(k) for factor, k in zip(factors, cell, strict=True)))
