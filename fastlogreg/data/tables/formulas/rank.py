"""Which cells of an unpenalised term to leave out, so that the design is of full rank.

The indicators of a term's cells span every function of its levels, and earlier terms already span some of those. Leave
out as many cells as those functions have dimensions, chosen so that they are independent there. With every cell seen,
these are the cells with a reference level, as under R's treatment contrasts. With empty cells, the last ones go too.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from ..schema import Factor

Cell = list[int]
PRIME = 2**61 - 1


class Span:
    """What the unpenalised terms so far span: for each product of numbers, the sets of factors that it is split by."""

    def __init__(self, intercept: bool) -> None:
        self.splits: dict[frozenset[Any], set[frozenset[str]]] = defaultdict(set)
        if intercept:
            self.splits[frozenset()].add(frozenset())

    def add(self, factors: list[Factor], cells: list[Cell]) -> list[Cell]:
        """Take in a term, and return its redundant cells."""
        parts = [_parts(factors, cell) for cell in cells]

        def is_reference(k: int) -> bool:
            numbers, levels = parts[k]
            return any({name for name, level in levels.items() if level} <= split for split in self.splits[numbers])

        basis, redundant = _Basis(), []
        for k in sorted(range(len(cells)), key=lambda k: (is_reference(k), k), reverse=True):
            numbers, levels = parts[k]
            margins = {tuple(item for item in levels.items() if item[0] in split) for split in self.splits[numbers]}
            if basis.extend((numbers, margin) for margin in sorted(margins)):
                redundant.append(cells[k])
        for numbers, levels in parts:
            self.splits[numbers].add(frozenset(levels))
        return redundant


def _parts(factors: list[Factor], cell: Cell) -> tuple[frozenset[Any], dict[str, int]]:
    """A cell's numbers, and its level of each factor whose levels add up to one."""
    numbers, levels = set[Any](), {}
    for factor, k in zip(factors, cell, strict=True):
        if factor["columns"][0]["kind"] == "number" and k == len(factor["columns"]):
            numbers.add(frozenset(factor["inputs"]))  # x and log(x) have the same indicator
        elif factor["sums_to_one"]:
            levels[factor["name"]] = k
        else:
            numbers.add((factor["name"], k))
    return frozenset(numbers), levels


class _Basis:
    """Gaussian elimination on sparse vectors, exactly: modulo a large prime."""

    def __init__(self) -> None:
        self.index: dict[Hashable, int] = {}
        self.pivots: dict[int, dict[int, int]] = {}  # by their last entry, which is 1

    def extend(self, ones: Iterable[Hashable]) -> bool:
        """Add the vector that has ones at these keys, and say whether it was independent of those before."""
        vector = {self.index.setdefault(key, len(self.index)): 1 for key in ones}
        while vector and (pivot := self.pivots.get(last := max(vector))):
            ratio = vector[last]
            vector = {k: own for k in vector | pivot if (own := (vector.get(k, 0) - ratio * pivot.get(k, 0)) % PRIME)}
        if vector:
            inverse = pow(vector[last], -1, PRIME)
            self.pivots[last] = {k: own * inverse % PRIME for k, own in vector.items()}
        return bool(vector)
