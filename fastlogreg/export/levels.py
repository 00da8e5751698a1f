"""How a level reaches a form that knows it only by its text."""

import re

from ..data.tables.schema import Column, level_name
from ..data.tables.table import Level

WHOLE_INTERVAL = re.compile(r"([(\[]-?\d+)(, -?\d+)([)\]])")


def is_text(column: Column) -> bool:
    """Whether the levels match as text, rather than as numbers."""
    return column["as_text"] or any(isinstance(level, str) for level in column["levels"]) or column["levels"] == [None]


def spellings(level: Level, column: Column) -> list[str]:
    """pandas writes the interval (10, 15] as (10.0, 15.0] if its column has a missing value."""
    text = str(level_name(level))
    found = WHOLE_INTERVAL.fullmatch(text) if column["as_text"] else None
    return [text, found.expand(r"\1.0\2.0\3")] if found else [text]
