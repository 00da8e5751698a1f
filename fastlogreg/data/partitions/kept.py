"""Chunks of a table in compact form, until all have been seen and their levels are known."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...model import Labels, Shares, Target
from ..matrices.features import Array
from ..tables.schema import Schema, level_name
from ..tables.table import Codes, Name, Table
from .spool import Budget, Spool

Stored = Callable[[], Array]  # gives the array back


class KeptColumn(NamedTuple):
    kind: str
    values: Array  # numbers, or the codes of `levels`
    rows: Array | None = None  # of the numbers, if the others are zero
    levels: Any = None  # or, of a column of neither kind, its odd value


class KeptTable(Table):
    """What `encode` reads of a table."""

    def __init__(self, names: Sequence[Name], n_rows: int, columns: list[KeptColumn]) -> None:
        self.names, self.shape, self.columns, self.sparse = names, (n_rows, len(names)), columns, {}
        self.derived = {}
        self._codes = {j: Codes(own.values, own.levels) for j, own in enumerate(columns) if own.kind == "text"}

    def kind(self, j: int) -> str:
        return self.columns[j].kind

    def odd_value(self, j: int) -> tuple[Any, Any]:
        return self.columns[j].levels

    def omits_zeros(self, j: int) -> bool:
        return self.columns[j].rows is not None

    def stored(self, j: int) -> tuple[Array | None, Array]:
        return self.columns[j].rows, self.columns[j].values if self.omits_zeros(j) else self.numbers(j)

    def matrix(self, columns: list[int]) -> Array:
        return np.stack([self.numbers(j) for j in columns]).T

    def _array(self, j: int) -> Array:
        _, values, rows, _ = self.columns[j]
        return values if rows is None else np.bincount(rows, values, self.shape[0])

    _column = _array


def can_encode(schema: Schema) -> bool:
    """Whether kept tables hold all that the schema reads. A formula may read columns such as dates."""
    factors = (factor for column in schema.values() for factor in column.get("factors", ()))
    return all("other" not in factor["inputs"].values() for factor in factors)


class Store:
    """Copies of arrays and tables, all in one spool."""

    def __init__(self, budget: Budget) -> None:
        self.spool = Spool(budget)
        # Each level is held once, however many chunks have it.
        self.numbers: dict[Name, dict[str | None, int]] = defaultdict(dict)
        self.levels: dict[Name, list[Any]] = defaultdict(list)

    def keep(self, array: Array) -> Stored:
        spool, dtype, shape = self.spool, array.dtype, array.shape
        where = spool.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        spool.append(np.zeros(-spool.size % 8, np.uint8))  # to align the next
        return lambda: spool.array()[where].view(dtype).reshape(shape)

    def keep_codes(self, codes: Array, n_values: int) -> Stored:
        return self.keep(codes.astype(np.min_scalar_type(-n_values)))

    def keep_target(self, y: Target, n_classes: int) -> Callable[[], Target]:
        """Labels come back as small integers, and must be `placed` before a kernel sees them."""
        if isinstance(y, Shares):
            values, trials = self.keep(y.values), self.keep(y.trials)
            return lambda: Shares(values(), trials())
        codes = self.keep_codes(y.values, n_classes)
        return lambda: Labels(codes())

    def keep_columns(self, table: Table, positions: dict[Name, int]) -> Callable[[], dict[Name, KeptColumn]]:
        columns = {name: self._keep_column(table, j) for name, j in positions.items()}
        return lambda: {name: column() for name, column in columns.items()}

    def _keep_column(self, table: Table, j: int) -> Callable[[], KeptColumn]:
        if (kind := table.kind(j)) == "other":
            odd = KeptColumn(kind, np.empty(0), levels=table.odd_value(j))
            return lambda: odd
        if kind == "number":
            rows, numbers = (None if part is None else self.keep(part) for part in table.stored(j))
            assert numbers
            return lambda: KeptColumn(kind, numbers(), rows() if rows else None)
        found, known, levels = table.codes(j), self.numbers[table.names[j]], self.levels[table.names[j]]
        own = [known.setdefault(level_name(value), len(known)) for value in found.values]
        for number, value in zip(own, found.values, strict=True):
            if number == len(levels):
                levels.append(value)
        codes, places = self.keep_codes(found.codes, len(own)), self.keep_codes(np.array(own), len(known))
        return lambda: KeptColumn("text", codes(), levels=[levels[k] for k in places().tolist()])
