"""Encode a formula's term. A product has a term for each cell: a choice of one level or field from every factor."""

from bisect import bisect_left
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from ...matrices.features import Array
from ..entries import Entries, column_entries, level_numbers, number_entries
from ..faults import number_fault, refuse
from ..schema import Column, Factor, listed, term_names
from ..table import Table
from .factors import evaluate


def is_categorical(factor: Factor) -> bool:
    return factor["columns"][0]["kind"] != "number"


def choices(factor: Factor) -> list[str]:
    """The names of a factor's levels; or of its fields, and then of its indicator if it has one."""
    name, column = factor["name"], factor["columns"][0]
    if not factor["fields"]:
        return list(term_names({name: column}, 0))
    return [f"{name}[{field}]" for field in factor["fields"] + ["missing"] * len(column["levels"])]


def combinations(codes: list[Array], sizes: list[int]) -> tuple[Array, Array]:
    """The distinct rows of these columns of codes, and which of them each row is. Codes start at -1."""
    if prod(sizes) >= 2**63:
        raise ValueError("An interaction in the formula has too many combinations of levels.")
    cells = np.add(codes[0], 1, dtype=np.intp)
    for own, size in zip(codes[1:], sizes[1:], strict=True):
        cells *= size
        cells += own
        cells += 1
    if prod(sizes) > len(cells):
        numbers, distinct = pd.factorize(cells)
    else:
        seen = np.zeros(prod(sizes), bool)
        seen[cells] = True
        distinct, numbers = np.flatnonzero(seen), (seen.cumsum() - 1).take(cells)
    return np.transpose(np.unravel_index(distinct, sizes)) - 1, numbers


def term_entries(
    table: Table, column: Column, start: int, zero_fill: bool, n_threads: int
) -> tuple[list[Entries], str]:
    """As `column_entries`, for a column that has factors."""
    factors = column["factors"]
    if column["kind"] != "product":
        values = evaluate(factors[0], table, n_threads)
        return column_entries(values.table, values.columns[0], column, start, zero_fill)
    levels, fields, complaints = {}, {}, []
    for k, factor in enumerate(factors):
        values = evaluate(factor, table, n_threads)
        if is_categorical(factor):
            codes, numbers, complaint = level_numbers(values.table, values.columns[0], factor["columns"][0])
            levels[k] = codes, np.array(numbers)
        else:
            fields[k], complaint = _fields(values.table, values.columns, factor)
        complaints.append(complaint)
    if not levels:
        return [Entries(_product(fields, cell), start + k) for k, cell in enumerate(column["cells"])], max(complaints)

    distinct, rows = combinations([codes for codes, _ in levels.values()], [len(own) for _, own in levels.values()])
    cells: Any = np.zeros((len(distinct), len(factors)), np.intp)
    for own, (k, (_, places)) in zip(distinct.T, levels.items(), strict=True):
        cells[:, k] = places[own]
    entries = []
    for choice in product(*(range(len(own)) for own in fields.values())):
        cells[:, list(fields)] = choice
        terms = _search(column["cells"], cells)
        scale = _product(fields, cells[0]) if fields else None
        entries.append(Entries(terms >= 0, start + np.maximum(terms, 0), rows, scale=scale))
    if not any(complaints) and (unseen := (terms < 0) & (_search(column["omitted"], cells) < 0)).any():
        names = {k: choices(factors[k]) for k in levels}
        found = [":".join(own[cell[k]] for k, own in names.items()) for cell in cells[unseen]]
        complaints.append(f"combinations unseen in the fit, which contribute nothing: {listed(found)}")
    return entries, max(complaints)


def cell_order(cell: list[int]) -> list[int]:
    """The key by which a schema's cells are sorted: the first factor varies fastest, as in R."""
    return cell[::-1]


def _search(known: list[list[int]], cells: Array) -> Array:
    """Where each of the cells is among those known, or -1. A few are found without reading all."""
    if 20 * len(cells) > len(known):
        place = {tuple(cell): k for k, cell in enumerate(known)}
        return np.array([place.get(cell, -1) for cell in map(tuple, cells.tolist())])
    found = ((bisect_left(known, cell_order(cell), key=cell_order), cell) for cell in cells.tolist())
    return np.array([k if known[k : k + 1] == [cell] else -1 for k, cell in found])


def _fields(table: Table, columns: list[int], factor: Factor) -> tuple[list[Array], str]:
    """The values for each of a numeric factor's `choices`, and what to warn of."""
    refuse({factor["name"]: number_fault(table, columns[0])})
    fields = []
    for j, column in zip(columns, factor["columns"], strict=True):
        entries, complaint = number_entries(None, table.numbers(j).astype(np.float64, copy=False), column)
        fields.append(entries[0].values)
    return fields + [entry.values.astype(np.float64) for entry in entries[1:]], complaint


def _product(fields: dict[int, list[Array]], cell: Any) -> Array:
    first, *others = (own[cell[k]] for k, own in fields.items())
    with np.errstate(all="ignore"):
        return prod(others, start=first)
