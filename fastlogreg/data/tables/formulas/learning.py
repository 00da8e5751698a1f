"""Learn a formula's schema in two passes: first what its transforms need, such as knots, and then its levels."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...matrices.features import Array
from ..schema import Column, Factor, Schema, learn_part, level_name, merge, number_column, settle
from ..table import Name, Table
from .factors import Values, comparable, evaluate, input_series, input_type
from .parsing import Expression, Parsed, parse
from .rank import Span
from .terms import cell_order, choices, combinations, is_categorical

SAMPLE_ROWS = 1_000_000  # of partitions, the most that transforms learn from
PROBE_ROWS = 1000  # on which an expression is tried out

# Runs a task on each part of the data, as a table and its weights, and returns the results combined.
Scan = Callable[[Callable[[Table, Array], Any]], Any]


class Sample(NamedTuple):
    """The inputs of a formula's expressions. The index of each frame holds a random key for each row."""

    parsed: Parsed
    frames: list[pd.DataFrame]
    rate: float = 1.0

    def combined(self, other: "Sample") -> "Sample":
        rate, frames = min(self.rate, other.rate), self.frames + other.frames
        if (size := sum(np.count_nonzero(frame.index < rate) for frame in frames)) > SAMPLE_ROWS:
            rate *= 0.7 * SAMPLE_ROWS / size
            return Sample(self.parsed, [_thinned(pd.concat(frames), rate)], rate)
        return Sample(self.parsed, self.frames + [_thinned(frame, rate) for frame in other.frames], rate)

    def table(self) -> Table:
        if not self.frames:
            raise ValueError("Every sample weight is zero: at least one weight must be non-zero.")
        return Table(_thinned(pd.concat(self.frames), self.rate).reset_index(drop=True))


class Levels(NamedTuple):
    """What some rows hold: the columns of each factor, and the combinations of levels in each term."""

    factors: dict[str, Schema]
    cells: dict[str, set[tuple[str | None, ...]]]

    def combined(self, other: "Levels") -> "Levels":
        factors = {name: merge(own, other.factors[name]) for name, own in self.factors.items()}
        return Levels(factors, {name: own | other.cells[name] for name, own in self.cells.items()})


def learn_formula(
    formula: str,
    data: tuple[Table, Array] | Scan,
    missing: str,
    unpenalised: Callable[[Name], bool],
    intercept: bool,
    n_threads: int,
) -> Schema:
    """A settled schema, with an entry for each of the formula's terms. `data` is a table and its weights, or parts."""
    scan: Scan = data if callable(data) else lambda task: task(*data)
    if not callable(data) and data[1].all():  # the table itself then keeps the values, for the steps that follow
        parsed, table = parse(formula, tuple(data[0].names)), data[0]
    elif (sample := scan(partial(_sample, formula))) is None:
        raise ValueError("X has no rows.")
    else:
        parsed, table = sample.parsed, sample.table()
    terms, expressions, has_intercept = parsed
    if intercept and not has_intercept:
        raise ValueError("The formula removes the intercept, so it needs fit_intercept=False too.")
    if not terms:
        return _intercept_only(next(iter(expressions)), intercept)
    factors, firsts = {}, {}
    for name, expression in expressions.items():
        factors[name], firsts[name] = _learnt(name, expression, table, n_threads)
    levels = scan(partial(_levels, terms, factors, missing))
    settle({name: own[0] for name, own in levels.factors.items()})
    for name, factor in factors.items():
        factor["columns"] = [_reordered(column, firsts[name], name) for column in levels.factors[name].values()]
        factor["sums_to_one"] |= is_categorical(factor)

    schema, span = {}, Span(intercept)
    # A column's indicator always has a term, so it must come before any that it would make redundant.
    for term in sorted(terms, key=lambda term: not (terms[term] == [term] and _is_column(factors[term]))):
        own = [factors[name] for name in terms[term]]
        cells = _cells(own, levels.cells[term])
        schema[term] = _entry(own, cells, span.add(own, cells) if unpenalised(term) else [])
    return {term: schema[term] for term in terms}


def _intercept_only(name: str, intercept: bool) -> Schema:
    """One entry without terms. It names a column, since every reader of tables needs one, but ignores its values."""
    if not intercept:
        raise ValueError("The formula has only the intercept, so it needs fit_intercept=True.")
    factor = _unlearnt(name, Expression("", (name,))) | {"columns": [number_column()]}
    return {"1": number_column() | {"kind": "product", "factors": [factor], "cells": [], "omitted": []}}


def _unlearnt(name: str, expression: Expression) -> Factor:
    inputs = dict.fromkeys(expression.inputs, "other")
    return Factor(name=name, code=expression.code, inputs=inputs, state={}, fields=[], columns=[], sums_to_one=False)


def _is_column(factor: Factor) -> bool:
    return not factor["code"] and not is_categorical(factor)


def _sample(formula: str, table: Table, weight: Array) -> Sample:
    parsed = parse(formula, tuple(table.names))
    names = [name for own in parsed.factors.values() if own.code for name in own.inputs]
    frame = _inputs(table, names or next(iter(parsed.factors.values())).inputs)  # a table needs a column
    frame = frame[weight > 0] if len(weight) else frame
    return Sample(parsed, [frame.set_axis(np.random.default_rng(len(frame)).random(len(frame)))] * bool(len(frame)))


def _inputs(table: Table, names: Iterable[str]) -> pd.DataFrame:
    positions = {name: table.names.index(name) for name in names}
    return pd.DataFrame(
        {name: input_series(table, j, input_type(table, j)) for name, j in positions.items()}, copy=False
    )


def _thinned(frame: pd.DataFrame, rate: float) -> pd.DataFrame:
    """With each number's least and greatest, so that a spline's bounds are exact."""
    if rate == 1:
        return frame
    kept = np.array(frame.index < rate)
    for _, column in frame.select_dtypes(float).dropna(axis=1, how="all").items():
        kept[[column.argmin(), column.argmax()]] = True
    return frame[kept]


def _learnt(name: str, expression: Expression, sample: Table, n_threads: int) -> tuple[Factor, list[Any]]:
    """A factor that lacks only its columns, and the levels that it puts first."""
    factor = _unlearnt(name, expression)
    if not expression.code:
        return factor, []
    inputs = factor["inputs"] = {name: input_type(sample, sample.names.index(name)) for name in expression.inputs}
    if expression.learns:
        evaluate(factor, sample, n_threads, learn=True)
        factor["state"] = _built_in(factor["state"])
    probe = _inputs(sample, inputs).iloc[:: 1 + sample.shape[0] // PROBE_ROWS]
    values = evaluate(factor, Table(probe))
    _check_rowwise(factor, probe, values)
    if values.fields:
        sums = values.table.matrix(values.columns).sum(axis=1)
        factor["fields"], factor["sums_to_one"] = values.fields, bool(np.allclose(sums[~np.isnan(sums)], 1, 0, 1e-10))
    return factor, values.first


def _built_in(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _built_in(value) for key, value in state.items()}
    if isinstance(state, np.ndarray) and state.ndim:
        return state
    return state.item() if isinstance(state, np.generic | np.ndarray) else state


def _check_rowwise(factor: Factor, probe: pd.DataFrame, values: Values) -> None:
    """An expression such as `x - x.mean()` would mean something else on each chunk, and on each row to predict."""
    together = comparable(values)
    ranks = pd.factorize(together[:, 0], sort=True)[0]
    for row in {0, len(probe) - 1, int(ranks.argmin()), int(ranks.argmax()), int(probe.isna().any(axis=1).argmax())}:
        try:
            alone = comparable(evaluate(factor, Table(probe.iloc[[row]])))[0]
            same = alone.shape == together[row].shape and (
                np.allclose(alone, together[row], 1e-9, 1e-12, equal_nan=True)
                if alone.dtype == together.dtype == float
                else list(map(str, alone)) == list(map(str, together[row]))
            )
        except ValueError:
            same = False
        if not same:
            raise ValueError(
                f"The formula's {factor['name']} gives a row a value that depends on the other rows, so predictions"
                " would too. Use center, scale, poly or bs, which remember the fit, or write the numbers out."
            )


def _levels(
    terms: dict[str, list[str]], factors: dict[str, Factor], missing: str, table: Table, weight: Array
) -> Levels:
    values = {name: evaluate(factor, table) for name, factor in factors.items()}
    found = {name: learn_part(own.table, missing, weight, own.columns) for name, own in values.items()}
    described: dict[str, Schema] = {name: dict(enumerate(own.values())) for name, own in found.items()}
    cells = {}
    for term, names in terms.items():
        # In one part, a column of text may be blank and so be read as numbers. It stands as a missing level.
        codes = {
            name: values[name].table.codes(values[name].columns[0])
            for name in names
            if described[name][0]["kind"] in ("category", "text")
        }
        cells[term] = {(None,) * len(names)} if not len(weight) or weight.any() else set[Any]()
        if codes and len(names) > 1:
            rows = [own.codes[weight > 0] if len(weight) else own.codes for own in codes.values()]
            distinct = combinations(rows, [len(own.values) for own in codes.values()])[0]
            levels = {
                name: [level_name(own.values[code]) for code in column]
                for (name, own), column in zip(codes.items(), distinct.T.tolist(), strict=True)
            }
            cells[term] = set(zip(*(levels.get(name, [None] * len(distinct)) for name in names), strict=True))
    return Levels(described, cells)


def _reordered(column: Column, first: list[Any], name: str) -> Column:
    rank = {level: k for k, level in enumerate(dict.fromkeys(map(level_name, first)))}
    if first and level_name(first[0]) not in map(level_name, column["levels"]):
        raise ValueError(f"The formula's {name} has the reference level {first[0]!r}, which is in no row.")
    return column | {"levels": sorted(column["levels"], key=lambda level: rank.get(level_name(level), len(rank)))}


def _cells(factors: list[Factor], seen: set[tuple[str | None, ...]]) -> list[list[int]]:
    """Those that occur."""
    if len(factors) == 1:
        return [[k] for k in range(len(choices(factors[0])))]
    options: list[dict[str | None, Any]] = [
        {level_name(level): [k] for k, level in enumerate(factor["columns"][0]["levels"])}
        if is_categorical(factor)
        else {None: range(len(choices(factor)))}
        for factor in factors
    ]
    cells = (cell for levels in seen for cell in product(*map(dict.__getitem__, options, levels)))
    return sorted(map(list, cells), key=cell_order)


def _entry(factors: list[Factor], cells: list[list[int]], redundant: list[list[int]]) -> Column:
    """An ordinary column wherever one will do, so that whatever reads a schema can name its levels."""
    factor = factors[0]
    if len(factors) == 1 and not factor["fields"] and redundant in ([], [[0]] * is_categorical(factor)):
        column = factor["columns"][0] | {"reference": bool(redundant)}
        return column | {"factors": factors} if factor["code"] else column
    omitted, names = set(map(tuple, redundant)), list(map(choices, factors))
    cells = [cell for cell in cells if tuple(cell) not in omitted]
    levels: list[Any] = [":".join(own[k] for own, k in zip(names, cell, strict=True)) for cell in cells]
    return number_column() | {
        "kind": "product",
        "levels": levels,
        "factors": factors,
        "cells": cells,
        "omitted": sorted(redundant, key=cell_order),
    }
