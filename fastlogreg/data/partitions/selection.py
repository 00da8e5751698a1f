"""Which columns of a lazy table are read, and what each is for."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..tables.schema import listed
from ..tables.table import as_frame, to_numpy

SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # how pandas and Dask name theirs in Parquet


def names_in(value: Any) -> list[str]:
    """The columns that an argument such as `y` names, if any."""
    if isinstance(value, str):
        return [value]
    return value if isinstance(value, list) and all(isinstance(name, str) for name in value) else []


class Selection(NamedTuple):
    features: list[Any]
    per_row: dict[str, Any]  # arguments such as y: names of columns, or values that are handed on
    needed: list[Any]  # all the columns to read

    @classmethod
    def of(cls, available: Sequence[Any], columns: Sequence[Any] | None, per_row: dict[str, Any]) -> Self:
        """Without `columns`, the features are all those that no argument names."""
        counts, named = Counter(map(str, available)), []
        for argument, value in per_row.items():
            named += names_in(value)
            if absent := [name for name in names_in(value) if name not in counts]:
                raise ValueError(f"{argument} names {listed(absent)}, but the columns of X are {listed(available)}.")
        if columns is None:
            features = [name for name in available if name not in named and not SAVED_INDEX.fullmatch(str(name))]
        elif absent := [name for name in columns if str(name) not in counts]:
            raise ValueError(f"X is missing columns of the fit: {listed(absent)}. Add them, or refit without them.")
        else:
            label = {str(name): name for name in available}
            features = [label[str(name)] for name in columns]
        if not features:
            raise ValueError(f"X has no columns besides {listed(available)}.")
        needed = list(dict.fromkeys(features + named))
        if repeated := [name for name in needed if counts[str(name)] > 1]:
            raise ValueError(f"X has two columns of the same name, {repeated[0]!r}. Rename one.")
        return cls(features, per_row, needed)

    def split(self, table: Any) -> dict[str, Any]:
        """Some rows of the needed columns, in that order, as the arguments of `fit`."""
        frame = as_frame(table)

        def values(argument: str, value: Any) -> Any:
            found = [frame.get_column(name).to_native() for name in names_in(value)]
            if not found or isinstance(value, str):
                return found[0] if found else value
            if argument == "y":  # the names of the columns are the classes
                return frame[:, [frame.columns.index(name) for name in value]].to_native()
            return np.column_stack([to_numpy(column) for column in found])

        X = frame[:, : len(self.features)].to_native()
        return {"X": X} | {argument: values(argument, value) for argument, value in self.per_row.items()}
