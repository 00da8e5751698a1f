"""Why a column cannot be used, and what to do about it. A fault reads on from "Column 'x'", and is "" for none."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..matrices.features import Array
from .table import NUMBER, Name, Table

BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "missing", "unknown"}
FEW_ROWS = 20  # in fewer, even a true category may never repeat
MANY_LEVELS = 100  # with more, each of which occurs once but for a single common one, a column is an ID
MOST = 0.9

NUMERAL = re.compile(r"[-+(]?[$€£]?\s?(\d[\d,.'\s]*|\.\d+)([eE][-+]?\d+)?\s?[%)$€£]?")

_YEAR, _MONTH, _DAY = r"[12]\d{3}", r"(0?[1-9]|1[0-2])", r"[0-3]?\d"
_NAMED = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATES = (
    rf"{_YEAR}[-/._]{_MONTH}[-/._]{_DAY}([-_t ]\d\d[-._]?\d\d[-._\d]*)?",
    rf"{_YEAR}[01]\d[0-3]\d[t_ -]\d{{4,6}}z?",
    rf"{_DAY}[-/]{_DAY}[-/]({_YEAR}|\d\d)",
    rf"{_DAY}\. ?{_DAY}\. ?{_YEAR}|[0-3]\d\.[01]\d\.\d\d",
    rf"{_DAY}(st|nd|rd|th|\.)?[-/ ]?{_NAMED}[-/, ]*({_YEAR}|\d\d)",
    rf"{_NAMED}[-/ ]+{_DAY}(st|nd|rd|th)?[-/, ]+({_YEAR}|\d\d)",
    rf"{_YEAR}[-/ ]{_NAMED}[-/ ]{_DAY}",
    rf"{_YEAR}年{_MONTH}月{_DAY}日",
    rf"{_YEAR}-(0[1-9]|1[0-2])|{_MONTH}/{_YEAR}|{_NAMED}[-/ ]{_YEAR}",  # a month of a year
)
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_TIME = r"\d{1,2}:[0-5]\d(:[0-6]\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|gmt|[a-z]{1,3}t))?( ?[-+]\d\d(:?\d\d)?)?"
DATE = (  # compiled on first use, which spares the import
    rf"(?i)({_WEEKDAY})?(({'|'.join(_DATES)})([t,: ]+{_TIME})?|{_NAMED} +{_DAY} {_TIME} {_YEAR})"
    rf"|(-?\d+ days?,? )?{_TIME}"
)

DERIVE = "Drop it, or derive columns from it, such as a date's month or the days since a start."


def refuse(faults: Mapping[Name, str]) -> None:
    """Raise one error that names every column with a fault. Columns with the same fault share a line."""
    columns = defaultdict(list)
    for name, fault in faults.items():
        if fault:
            columns[fault].append(repr(name))
    lines = [
        f"{'Column' if len(names) == 1 else 'Each of the columns'} {', '.join(names)} {fault}"
        for fault, names in columns.items()
    ]
    if (count := sum(map(len, columns.values()))) > 1:
        lines.insert(0, f"X has {count} columns that cannot be used.")
    if lines:
        raise ValueError("\n".join(lines))


def is_blank(value: Any) -> bool:
    return value is None or str(value).strip().lower() in BLANKS


def type_fault(table: Table, j: int) -> str:
    """Of a column whose kind is "other"."""
    dtype, value = table.odd_value(j)
    return f"holds {dtype} values, such as {value!s:.40}, which are neither numbers nor categories. {DERIVE}"


def text_fault(levels: list[Any], count: float) -> str:
    """`count` is the number of rows that are not blank."""
    texts = [str(level).strip() for level in levels if not is_blank(level)]
    if date := _typical(DATE, texts):
        return f"is text, but holds dates or times such as {date!r}. {DERIVE} To fit it by level, make it categorical."
    if numeral := _typical(NUMERAL, texts):
        found = _obstacle(levels)
        evidence = f"numbers such as {numeral!r}" if found is None else f"numbers, and {found!r}"
        remedy = _remedy(found, "Convert it to numbers, or to a categorical type if they are codes.")
        return f"is text, but holds {evidence}. {remedy}"
    if count >= FEW_ROWS and len(texts) >= MOST * count:
        return (
            f"has a different value in nearly every row that is not blank ({len(texts)} in {count}), such as"
            f" {texts[0][:40]!r}, like an ID or free text. Drop it, or make it categorical to fit it anyway."
        )
    return ""


def mixed_fault(levels: list[Any]) -> str:
    """Of a column that has these levels in one chunk, and numbers in another."""
    remedy = _remedy(found := _example(levels), "Give it one type.")
    return f"holds numbers in one chunk and categories in another, such as {found!r}. {remedy}"


def number_fault(table: Table, j: int) -> str:
    """Of a column that was fitted as numbers."""
    if (kind := table.kind(j)) in ("number", "other"):
        return type_fault(table, j) if kind == "other" else ""
    odd = [value for value in table.codes(j).values[:-1] if not isinstance(value, NUMBER)]
    found = _example(odd)
    return f"must hold numbers, but has {found!r}. {_remedy(found, 'Convert it.')}" if odd else ""


def value_fault(numbers: Array, missing: str) -> str:
    if np.isfinite(numbers).all():
        return ""
    if np.isinf(numbers).any():
        return "contains infinity. Drop or fill in such values."
    if missing != "indicator":
        return 'contains NaN. Drop or fill in such values, or fit with missing="indicator".'
    return ""


def _typical(pattern: str | re.Pattern[str], texts: list[str]) -> str:
    """The longest of the texts that match, if most do."""
    found, spare = "", len(texts) - MOST * len(texts)
    for text in texts:
        if re.fullmatch(pattern, text):
            found = max(found, text, key=len)
        elif (spare := spare - 1) < 0:
            return ""
    return found


def _obstacle(values: Iterable[Any]) -> Any:
    """The value that most likely made a reader take a column of numbers for text, or None."""
    odd = [value for value in values if value is not None and not NUMERAL.fullmatch(str(value).strip())]
    return max(odd, key=is_blank, default=None)


def _example(values: list[Any]) -> Any:
    return next(iter(values), None) if (found := _obstacle(values)) is None else found


def _remedy(obstacle: Any, otherwise: str) -> str:
    if obstacle is None or not is_blank(obstacle):
        return otherwise
    return (
        f"Convert it to numbers: read {obstacle!r} as missing, as pandas does with na_values=[{obstacle!r}], and fit"
        ' with missing="indicator".'
    )
