"""Average marginal effects, as sums over rows of the effects and of their gradients in the coefficients.

A column that is a term, or a set of levels, of its own only shifts the scores. One that a formula computes with is
changed in the table, which is then encoded again.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ..data import Array, Features
from ..data.dataset import combine, transposed_product
from ..data.inputs import refuse_non_finite
from ..data.tables.schema import Column, Factor, Schema, column_name, input_names, number_column, term_names
from ..data.tables.table import Table, as_frame, is_table
from .columns import entries
from .estimate import Coefficients
from .limit import offsets_for, ruled_out, scores_of
from .rank import COLLINEAR, CONSTANT, NO_TERMS, SEPARATED
from .rows import BLOCK_VALUES, Rows, jacobian

AS_GIVEN = np.empty((1, 0))  # one setting, of no terms
NOT_SMOOTH = "not smooth"
STEP = 1e-5  # of a number's size: near the cube root of float64's precision, as suits a difference of second order


class Sums(NamedTuple):
    effects: Array  # by effect and class
    gradients: Array  # by effect and class, and then laid out like `params`
    jumps: Array  # like `effects`: the second differences of a numerical derivative, which a smooth one hardly has


class Part(NamedTuple):
    """Some effects, and how to sum them."""

    names: list[str]
    terms: list[str]  # for each, the term whose mark it shares, if the model has that
    is_slope: bool
    sums: Callable[[Coefficients, Rows], Sums]


def plan_for(fitted: Coefficients, discrete: Collection[str]) -> tuple[list[Part], Array]:
    """Also returns the order that puts the effects in that of the columns."""
    n_terms = fitted.theta.shape[1] - 1
    schema = fitted.schema or dict.fromkeys(range(n_terms), number_column())
    names, inputs = term_names(schema, n_terms), list(map(column_name, input_names(schema)))
    if unknown := [name for name in discrete if name not in inputs]:
        raise ValueError(f"discrete names {unknown[0]!r}, which is not one of the model's columns.")
    computed = input_names({name: column for name, column in schema.items() if "factors" in column and n_terms})
    parts = [(str(name), _computed_part(schema, str(name), name in discrete)) for name in computed]
    slopes = {}
    for column, (name, (_, own)) in zip(schema.values(), entries(schema, n_terms).items(), strict=True):
        if "factors" in column or name in computed:
            continue
        terms, switches = np.array(own, np.intp), []
        if column["kind"] != "number":
            switches.append((np.eye(len(column["levels"]))[:, column["reference"] :], terms[not column["reference"] :]))
        elif name in discrete or column.get("boolean"):
            switches.append((np.eye(2, len(terms), -1), terms[:1]))
        else:
            slopes[name] = terms[0]
        if column["kind"] == "number" and column["levels"]:
            switches.append((np.array([[column["mean"], 0], [column["mean"], 1]]), terms[1:]))
        for values, named in switches:
            parts.append((name, Part(list(names[named]), list(names[named]), False, partial(_switch, terms, values))))
    plan = [Part(list(slopes), list(slopes), True, partial(_slopes, np.array(list(slopes.values()), np.intp)))]
    position = {name: j for j, name in enumerate(inputs)}
    columns = [*slopes, *(name for name, part in parts for _ in part.names)]
    plan += [part for _, part in parts]
    return [part for part in plan if part.names], np.argsort([position[name] for name in columns], kind="stable")


def _computed_part(schema: Schema, name: str, discrete: bool) -> Part:
    factors = [own for column in schema.values() for own in column.get("factors", ()) if name in own["inputs"]]
    # Those whose values are the column's own, as they stand or under C().
    direct = [(own["name"], own["columns"][0]) for own in factors if re.match(r"$|C\(_0[,)]", own["code"])]
    kinds = {own["inputs"][name] for own in factors}
    for label, column in [(name, schema.get(name, number_column())), *direct]:
        if column["kind"] in ("category", "text"):
            levels = [np.nan if level is None and "number" in kinds else level for level in column["levels"]]
            return Part(_level_names(name, column), _level_names(label, column), False, partial(_levels, name, levels))
    if discrete or "flag" in kinds or any(column.get("boolean") for _, column in direct):
        return Part([name], [name], False, partial(_levels, name, [0, 1]))
    if "text" in kinds or any(own["code"] and own["inputs"][name] == "other" for own in factors):
        return Part([], [], False, partial(_levels, name, []))  # such as a date, of which the fit knows no levels
    return Part([name], [name], True, partial(_derivative, name, factors))


def _level_names(name: str, column: Column) -> list[str]:
    return list(term_names({name: column | {"reference": True}}, 0))


def summed_effects(fitted: Coefficients, plan: list[Part], rows: Rows) -> tuple[float, Sums]:
    """Also returns the total weight."""
    total = float(rows.weight.sum()) if len(rows.weight) else rows.features.shape[0]
    return total, _stacked([part.sums(fitted, rows) for part in plan])


def _stacked(parts: list[Sums]) -> Sums:
    return Sums(*map(np.concatenate, zip(*parts, strict=True)))


def _against_first(sums: Sums) -> Sums:
    return Sums(*(own[1:] - own[0] for own in sums))


def _switch(terms: Array, values: Array, fitted: Coefficients, rows: Rows) -> Sums:
    return _against_first(_probabilities(fitted, rows, terms, values))


def _levels(name: str, levels: list[Any], fitted: Coefficients, rows: Rows) -> Sums:
    values = (nw.lit(level, nw.String() if level is None else None) for level in levels)
    return _against_first(_stacked([_probabilities(fitted, _changed(rows, name, value)) for value in values]))


def _derivative(name: str, factors: list[Factor], fitted: Coefficients, rows: Rows) -> Sums:
    """From three points on one side, which stay within the range of the column, as a root or a logarithm needs."""
    from ..data.tables.formulas.factors import has_steps  # here, since formulaic is optional

    table = Table(_frame(rows).to_native())
    x = table.numbers(table.names.index(name)).astype(np.float64)
    bottom, top = np.fmin.reduce(x), np.fmax.reduce(x)
    spread = np.nan_to_num(top - bottom) or 1.0
    size = np.clip(np.where(x == 0, 1, np.abs(x)), STEP * spread, spread)
    step = np.maximum(STEP * size, 4 * np.spacing(np.abs(x)))
    step[(x + 2 * step > top) & (x - 2 * step >= bottom)] *= -1
    step = np.nan_to_num(x + step - x, nan=1.0)  # as it is rounded
    rows = rows._replace(weight=rows.weight / step if len(rows.weight) else 1 / step)
    moved = [nw.new_series(name, x + k * step, backend=_frame(rows).implementation) for k in (1, 2)]
    points = _stacked([_probabilities(fitted, own) for own in (rows, *(_changed(rows, name, to) for to in moved))])
    effects, gradients, _ = (2 * own[:1] - own[1:] / 2 for own in _against_first(points))
    jumps = np.diff(points.effects, 2, axis=0)
    nudged = [Table(_frame(rows).with_columns(to).to_native()) for to in moved]
    if any(has_steps(factor, *nudged) for factor in factors if factor["code"] and not factor["fields"]):
        jumps[:] = np.inf  # no row need lie on a step for the derivative to miss it
    return Sums(effects, gradients, jumps)


def _frame(rows: Rows) -> Any:
    if not is_table(rows.X):
        raise ValueError("Marginal effects under a formula need X to be a table, such as a pandas DataFrame.")
    return as_frame(rows.X)


def _changed(rows: Rows, name: str, values: Any) -> Rows:
    return rows._replace(features=rows.encode(_frame(rows).with_columns(values.alias(name)).to_native()))


def _slopes(terms: Array, fitted: Coefficients, rows: Rows) -> Sums:
    loss, n_scores = fitted.loss, len(fitted.theta)

    def derivatives(proba: Array) -> tuple[Array, Array]:
        first, p = jacobian(loss, proba[:, 0]), proba[:, 0, -n_scores:]
        second = first[:, :, None] * (np.eye(n_scores) - p[:, None])[..., None] - p[..., None, None] * first[:, None]
        return first, second

    first, second = _sum(fitted, NO_TERMS, AS_GIVEN, rows, derivatives, n_scores**3)
    coef = fitted.to_params(fitted.theta)[:, terms]
    gradients = np.tensordot(coef, second, (0, 1))
    gradients[range(len(terms)), :, :, terms] += first
    return Sums((first @ coef).T, gradients, np.zeros((len(terms), n_scores)))


def _probabilities(fitted: Coefficients, rows: Rows, terms: Array = NO_TERMS, values: Array = AS_GIVEN) -> Sums:
    """Of the probabilities, when these terms take each line of `values` in every row."""
    loss, n_scores = fitted.loss, len(fitted.theta)

    def derivatives(proba: Array) -> tuple[Array, Array]:
        first = jacobian(loss, proba.reshape(-1, loss.n_classes))
        return proba[..., -n_scores:], first.reshape(*proba.shape[:2], n_scores, n_scores)

    totals, gradients = _sum(fitted, terms, values, rows, derivatives, len(values) * n_scores**2)
    gradients[..., terms] = gradients[..., -1:] * values[:, None, None]
    return Sums(totals, gradients, np.zeros(totals.shape))


def _sum(
    fitted: Coefficients, terms: Array, values: Array, rows: Rows, derivatives: Callable[[Array], Any], width: int
) -> tuple[Array, Array]:
    """`derivatives` turns proba[row, setting, class] into two arrays. Sum the first, and the second times [X, 1]."""
    lines = np.concatenate((fitted.to_params(fitted.theta)[None], fitted.directions))
    shifts = np.moveaxis(lines[..., terms] @ values.T, -1, 0)
    lines[..., terms] = 0
    task = partial(_sum_blocks, fitted, lines, shifts, rows, derivatives)
    size = 16 + BLOCK_VALUES // (width + 8)
    return combine(rows.features.map_blocks(task, rows.n_threads, 4 * width, size, size))


def _sum_blocks(
    fitted: Coefficients, lines: Array, shifts: Array, rows: Rows, derivatives: Any, blocks: Iterator[slice]
) -> tuple[Array, Array]:
    loss, total, shape = fitted.loss, np.zeros(()), (0,)
    usual = offsets_for(loss, ruled_out(loss, shifts[:, 1:]))  # for a row that no direction moves

    def visit(part: slice) -> tuple[Features, Array]:
        nonlocal total, shape
        features = rows.features.block(part)
        scores = scores_of(features, lines)
        if not np.isfinite(scores.sum()):
            refuse_non_finite(rows.features)
        own = scores[:, 0] + rows.offset[part].reshape(len(scores), -1) if len(rows.offset) else scores[:, 0]
        z = own[:, None] + (shifts[:, 0] + usual)
        if len(moved := np.flatnonzero((np.abs(scores[:, 1:]) > 0.5).any(axis=(1, 2)))):
            moves = (scores[moved, None, 1:] + shifts[:, 1:]).reshape(-1, len(lines) - 1, loss.n_scores)
            z[moved] = (
                own[moved, None] + shifts[:, 0] + offsets_for(loss, ruled_out(loss, moves)).reshape(-1, *usual.shape)
            )
        first, second = derivatives(loss.probabilities(z.reshape(-1, loss.n_scores)).reshape(*z.shape[:2], -1))
        weight = rows.weight[part] if len(rows.weight) else np.ones(len(z))
        total = total + np.einsum("i,i...->...", weight, first)
        shape, second = second.shape[1:], second.reshape(len(z), -1)
        return features, second * weight[:, None] if len(rows.weight) else np.ascontiguousarray(second)

    products = transposed_product(map(visit, blocks))
    return total, products.reshape(*shape, -1)


def average_effects(
    fitted: Coefficients, plan: list[Part], total: float, sums: Sums, term_marks: dict[str, str]
) -> tuple[Array, Array, Array]:
    """By effect and class: the effects, and their standard errors by the delta method. Then each effect's mark."""
    root = fitted.root(fitted.cov)
    changes = sums.gradients.reshape(*sums.effects.shape, -1) @ root.reshape(len(root), -1).T
    effect, std_err = sums.effects / total, np.linalg.norm(changes, axis=-1) / total
    marks = np.array([term_marks.get(term, "") for part in plan for term in part.terms], object)
    is_slope = np.array([part.is_slope for part in plan for _ in part.names])
    # A column that is cut into bands has no derivative at their edges, and a meaningless zero elsewhere.
    jumps = (np.abs(sums.jumps) / total > 1e-3 * (np.abs(effect) + std_err)).any(axis=1) | ~std_err.any(axis=1)
    marks[is_slope & jumps & (marks == "")] = NOT_SMOOTH
    effect[np.isin(marks, [COLLINEAR, CONSTANT, NOT_SMOOTH]) | (is_slope & (marks == SEPARATED))] = np.nan
    std_err[marks != ""] = np.nan
    return effect, std_err, marks
