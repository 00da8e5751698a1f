"""What a model knows of a table's columns, and the terms that they give. A schema holds only built-in values.

`learn` it from a table, `merge` those of several tables, `settle` the result, and hand it to `encoding.encode`.

Under a formula, a schema has an entry for each of the formula's terms. One that is not simply a column of the table
has "factors", from which `encode` computes it. `formula_terms` lists those, and `input_names` the columns to be read.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from fastlogreg_kernels.checks import NO_VECTOR

from ..matrices.features import Array
from . import faults
from .table import Codes, Level, Name, Table


class Column(TypedDict):
    kind: str  # "number", "category", "text" or a formula's "product"; or, until it is refused, "other"
    count: float  # the rows seen; of a number or text, only those that are not blank; with a mean, their weight
    levels: list[Level]  # those seen, in order and with None last; a number has [None] if it has an indicator
    order: list[Level]  # the order that the column's type declares, if any
    as_text: bool  # whether levels that are not text, such as intervals, are known by their text
    reference: bool  # whether the first level has no term
    mean: float | None  # of a number, under missing="indicator"; 0 while its count is
    boolean: NotRequired[bool]  # of a number: whether it holds True and False, so that its effect is a difference
    fault: NotRequired[str]  # why it is to be refused, once the faults of all columns are known
    value_fault: NotRequired[str]  # likewise of a part's numbers, unless other parts show that the column is text
    factors: NotRequired[list["Factor"]]  # of a formula's term; one, unless it is a product
    cells: NotRequired[list[list[int]]]  # of a product: for each term, which level or field of each factor it takes
    omitted: NotRequired[list[list[int]]]  # the cells that were seen, but have no term since earlier ones span them


class Factor(TypedDict):
    """A column, or an expression, in a formula. A product's `levels` are the whole names of its terms."""

    name: str
    code: str  # Python, which calls the inputs _0, _1 and so on; "" for a column as it stands
    inputs: dict[str, str]  # the columns that it reads, each as "number", "flag", "text" or "other"
    state: dict[str, Any]  # what its transforms learnt, such as knots
    fields: list[str]  # the names of its columns, if it gives several as a spline does
    columns: list[Column]  # one for each field, or else just one
    sums_to_one: bool  # whether its fields add up to a constant, as the indicators of levels do


Schema = dict[Name, Column]


def number_column(count: int = 0) -> Column:
    return Column(kind="number", count=count, levels=[], order=[], as_text=False, reference=False, mean=None)


def learn(table: Table, missing: str = "error", weight: Array = NO_VECTOR) -> Schema:
    """Only rows with weight give levels, so that the others act as if they were dropped."""
    schema = _describe(table, missing, weight if weight.any() else NO_VECTOR, range(table.shape[1]))
    found = _faults(schema)
    # The first pass finds NaN for free, so search here only to complete an error, or to spare a dense copy.
    if any(found.values()) or not all(map(table.omits_zeros, table.sparse)):
        for j, (name, column) in enumerate(schema.items()):
            if column["kind"] == "number":
                found[name] = faults.value_fault(table.stored(j)[1], missing)
        faults.refuse(found)
    return schema


def learn_part(table: Table, missing: str, weight: Array, columns: Iterable[int] | None = None) -> Schema:
    """As `learn`, for a schema to `merge`. In one part of a table, a column may be blank and so of the wrong type."""
    columns = range(table.shape[1]) if columns is None else list(columns)
    schema = _describe(table, missing, weight, columns)
    for j, column in zip(columns, schema.values(), strict=True):
        if column["kind"] == "number":
            if table.is_blank(j):
                column["count"] = 0
            if fault := faults.value_fault(table.stored(j)[1], missing):
                column["value_fault"] = fault
    return schema


def _describe(table: Table, missing: str, weight: Array, columns: Iterable[int]) -> Schema:
    schema, counted = {}, weight > 0 if len(weight) else slice(None)
    for j in columns:
        column = schema[table.names[j]] = number_column(table.shape[0])
        column["kind"] = table.kind(j)
        if column["kind"] == "other":
            column["fault"] = faults.type_fault(table, j)
        elif column["kind"] != "number":
            _describe_levels(column, table.codes(j), counted)
        else:
            if table.holds_flags(j):
                column["boolean"] = True
            if missing == "indicator":
                column["mean"], column["count"], has_gaps = known_mean(table, j, weight)
                column["levels"] = [None] * has_gaps
    return schema


def known_mean(table: Table, j: int, weight: Array) -> tuple[float, float, bool]:
    """Among the rows with weight: the mean of column j's known numbers, their weight, and whether it has gaps."""
    rows, numbers = table.stored(j)
    zeros = float(table.shape[0] - len(numbers))  # the weight of the rows that a sparse column omits
    if weighted := bool(len(weight)):
        if rows is not None:
            zeros, weight = float(np.delete(weight, rows).sum()), weight[rows]
        numbers, weight = numbers[weight > 0], weight[weight > 0]
    if has_gaps := bool((gaps := np.isnan(numbers)).any()):
        numbers, weight = numbers[~gaps], weight[~gaps] if weighted else weight
    with np.errstate(all="ignore"):
        total = zeros + float(weight.sum() if weighted else len(numbers))
        pivot = 0.0 if zeros or not len(numbers) else float(numbers[0])  # so that a constant's mean is exact
        deviations = np.subtract(numbers, pivot, dtype=np.float64)
        mean = pivot + float((deviations * weight if weighted else deviations).sum()) / (total or 1)
    return mean if np.isfinite(mean) else 0.0, total, has_gaps  # infinity is refused later, by its row


def _describe_levels(column: Column, factorised: Codes, counted: Array | slice) -> None:
    codes, values, declared = factorised
    types = set(map(type, values[:-1]))
    column["as_text"] = not (types <= {str} or types <= {int, float, bool})
    values, seen = list(map(level_name, values)) if column["as_text"] else values, np.zeros(len(values), bool)
    seen[codes := codes[counted]] = True
    column["order"] = [value for value in values if value is not None] if declared else []
    column["levels"] = _in_order((values[k] for k in np.flatnonzero(seen).tolist()), column["order"])
    if column["kind"] == "text":
        blank = seen & list(map(faults.is_blank, values))
        column["count"] = len(codes) - (int(np.count_nonzero(blank.take(codes))) if blank.any() else 0)
        if np.count_nonzero(seen & ~blank) > faults.MANY_LEVELS:  # the commonest may be its own word for a blank
            column["count"] -= int(np.bincount(codes % len(seen), minlength=len(seen))[~blank].max()) - 1


def _faults(schema: Schema) -> dict[Name, str]:
    return {
        name: column.get("fault")
        or column.get("value_fault")
        or (faults.text_fault(column["levels"], column["count"]) if column["kind"] == "text" else "")
        for name, column in schema.items()
    }


def merge(first: Schema, second: Schema) -> Schema:
    """The schema of both tables' rows together, with the columns in the first's order."""
    if odd := first.keys() ^ second.keys():
        raise ValueError(f"Every chunk must have the same columns, but only some have {sorted(odd, key=str)}.")
    return {name: _merge_column(column, second[name]) for name, column in first.items()}


def _merge_column(a: Column, b: Column) -> Column:
    if "fault" in a or "fault" in b:
        return a if "fault" in a else b
    merged, count = a.copy(), a["count"] + b["count"]
    if (a["kind"] == "number") != (b["kind"] == "number"):
        number, other = (a, b) if a["kind"] == "number" else (b, a)
        if not number["count"]:  # a reader takes a stretch of blanks for numbers
            return other | {"levels": _in_order([*other["levels"], None], other["order"])}
        return other | {"fault": faults.mixed_fault(other["levels"])}
    order = list(dict.fromkeys(a["order"] + b["order"]))
    if all(part["order"] == _in_order(part["order"], []) for part in (a, b)):  # each chunk sorted what it saw
        order = _in_order(order, [])
    merged["count"], merged["order"], merged["levels"] = count, order, _in_order(a["levels"] + b["levels"], order)
    merged["as_text"] |= b["as_text"]
    if "boolean" in a or "boolean" in b:
        merged["boolean"] = all(part.get("boolean") or not part["count"] for part in (a, b))
    if "value_fault" in b:
        merged.setdefault("value_fault", b["value_fault"])
    if a["mean"] is not None and b["mean"] is not None:
        merged["mean"] = a["mean"] + (b["mean"] - a["mean"]) * (b["count"] / (count or 1))
    return merged


def settle(schema: Schema, unpenalised: Callable[[Name], bool] = lambda name: False, intercept: bool = True) -> Schema:
    """Refuse the columns that have a fault, and give each unpenalised categorical column a reference level.

    Without an intercept, the first such column keeps all its levels and so stands in for one.
    """
    faults.refuse(_faults(schema))
    settled = {}
    for name, column in schema.items():
        settled[name] = column.copy()
        if column["kind"] != "number" and unpenalised(name):
            settled[name]["reference"], intercept = intercept, True
    return settled


def level_name(value: Any) -> str | None:
    """Levels match by this, so that 3, 3.0 and "3" are one level."""
    if value is None or type(value) is str:
        return value
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _in_order(levels: Iterable[Level], order: list[Level]) -> list[Level]:
    """Without repeats: in the declared order, then sorted, and then None."""
    rank = {level: k for k, level in enumerate(order)}
    distinct = {level_name(level): level for level in levels}.values()
    return sorted(distinct, key=lambda v: (v is None, rank.get(v, len(rank)), isinstance(v, str), v))


def is_plain(schema: Schema) -> bool:
    """Whether each column is one term, as it stands."""
    return all(c["kind"] == "number" and c["mean"] is None and "factors" not in c for c in schema.values())


def is_intercept_only(schema: Schema) -> bool:
    """Whether it is that of the formula "1"."""
    return list(schema) == ["1"] and schema["1"]["kind"] == "product"


def formula_terms(schema: Schema | None) -> list[Name]:
    """The entries that a formula computes. Encoding them runs the Python code that the schema holds."""
    return [name for name, column in (schema or {}).items() if "factors" in column]


def refuse_formula(schema: Schema | None, form: str) -> None:
    """For an export that takes each entry of a schema for a column of the table."""
    if terms := formula_terms(schema):
        raise ValueError(f"{form} cannot express these terms of the formula: {listed(terms)}.")


def input_names(schema: Schema) -> list[Name]:
    """The columns of a table that the schema reads."""
    if not formula_terms(schema):
        return list(schema)
    names: list[Name] = []
    for name, column in schema.items():
        names += [own for factor in column["factors"] for own in factor["inputs"]] if "factors" in column else [name]
    return list(dict.fromkeys(names))


def term_ranges(schema: Schema) -> dict[Name, range]:
    """The positions in `coef_` of each column's terms."""
    ranges, start = {}, 0
    for name, column in schema.items():
        stop = start + len(column["levels"]) + (column["kind"] == "number") - column["reference"]
        ranges[name], start = range(start, stop), stop
    return ranges


def categorical_terms(schema: Schema | None) -> dict[str, range]:
    """`term_ranges` of the categorical columns, and of a formula's splines and interactions."""
    ranges = term_ranges(schema or {})
    return {column_name(name): ranges[name] for name, column in (schema or {}).items() if column["kind"] != "number"}


def listed(names: Sequence[Name], show: Callable[[Any], str] = repr) -> str:
    """For a message."""
    return ", ".join(map(show, names[:10])) + f" and {len(names) - 10} more" * (len(names) > 10)


def column_name(name: Name) -> str:
    return name if isinstance(name, str) else f"x{name}"


def term_names(schema: Schema | None, n_terms: int) -> Array:
    """The name of each coefficient. An array has no schema, and its terms are x0, x1 and so on."""
    if schema is None:
        return np.array([f"x{j}" for j in range(n_terms)], object)
    names: list[Any] = []
    for name, column in schema.items():
        if column["kind"] == "product":
            names += column["levels"]
            continue
        prefix, blank = column_name(name), "<missing>" if "missing" in column["levels"] else "missing"
        names += [prefix] * (column["kind"] == "number")
        levels = column["levels"][column["reference"] :]
        names += [f"{prefix}[{blank if level is None else level_name(level)}]" for level in levels]
    return np.array(names, object)
