"""Average marginal effects, as sums over rows of the effects and of their gradients in the coefficients."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data import Array, Features
from ..data.dataset import combine, transposed_product
from ..data.inputs import refuse_non_finite
from ..data.tables.schema import column_name, number_column
from .columns import column_terms
from .estimate import Coefficients
from .limit import offsets_for, ruled_out, scores_of
from .rows import BLOCK_VALUES, jacobian


class Switch(NamedTuple):
    """Settings that some terms take in every row. Each but the first is compared with the first."""

    terms: Array
    values: Array  # by setting and term
    named: Array  # the term that stands for each comparison


class Plan(NamedTuple):
    slopes: Array  # the terms whose effect is a derivative
    switches: list[Switch]

    @property
    def terms(self) -> Array:
        """Of the effects, in the order in which they are summed."""
        return np.concatenate([self.slopes, *(switch.named for switch in self.switches)])


class Sums(NamedTuple):
    effects: Array  # by effect and class
    gradients: Array  # by effect and class, and then laid out like `params`


class Rows(NamedTuple):
    features: Features
    weight: Array  # empty if every row counts once
    offset: Array
    n_threads: int


def plan_for(fitted: Coefficients, discrete: Collection[str]) -> Plan:
    n_terms, slopes, switches = fitted.theta.shape[1] - 1, [], []
    schema = fitted.schema or dict.fromkeys(range(n_terms), number_column())
    numbers = [column_name(name) for name, column in schema.items() if column["kind"] == "number"]
    if unknown := [name for name in discrete if name not in numbers]:
        raise ValueError(f"discrete names {unknown[0]!r}, which is not one of the model's columns of numbers.")
    for column, (name, own) in zip(schema.values(), column_terms(schema, n_terms).items(), strict=True):
        terms = np.array(own, np.intp)
        if column["kind"] != "number":
            values = np.eye(len(column["levels"]))[:, column["reference"] :]
            switches += [Switch(terms, values, terms[not column["reference"] :])] * (len(values) > 1)
            continue
        if name in discrete:
            switches.append(Switch(terms, np.eye(2, len(terms), -1), terms[:1]))
        else:
            slopes.append(terms[0])
        if column["levels"]:
            switches.append(Switch(terms, np.array([[column["mean"], 0], [column["mean"], 1]]), terms[1:]))
    return Plan(np.array(slopes, np.intp), switches)


def summed_effects(fitted: Coefficients, plan: Plan, rows: Rows) -> tuple[float, Sums]:
    """Also returns the total weight."""
    parts = [_slopes(fitted, plan.slopes, rows)]
    for switch in plan.switches:
        parts.append(Sums(*(sums[1:] - sums[0] for sums in _at_settings(fitted, switch.terms, switch.values, rows))))
    total = float(rows.weight.sum()) if len(rows.weight) else rows.features.shape[0]
    return total, Sums(*map(np.concatenate, zip(*parts, strict=True)))


def _slopes(fitted: Coefficients, terms: Array, rows: Rows) -> Sums:
    loss, n_scores = fitted.loss, len(fitted.theta)

    def derivatives(proba: Array) -> tuple[Array, Array]:
        first, p = jacobian(loss, proba[:, 0]), proba[:, 0, -n_scores:]
        second = first[:, :, None] * (np.eye(n_scores) - p[:, None])[..., None] - p[..., None, None] * first[:, None]
        return first, second

    first, second = _sum(fitted, np.empty(0, np.intp), np.empty((1, 0)), rows, derivatives, n_scores**3)
    coef = fitted.to_params(fitted.theta)[:, terms]
    gradients = np.tensordot(coef, second, (0, 1))
    gradients[range(len(terms)), :, :, terms] += first
    return Sums((first @ coef).T, gradients)


def _at_settings(fitted: Coefficients, terms: Array, values: Array, rows: Rows) -> Sums:
    """Of the probabilities, when these terms take each line of `values` in every row."""
    loss, n_scores = fitted.loss, len(fitted.theta)

    def derivatives(proba: Array) -> tuple[Array, Array]:
        first = jacobian(loss, proba.reshape(-1, loss.n_classes))
        return proba[..., -n_scores:], first.reshape(*proba.shape[:2], n_scores, n_scores)

    totals, gradients = _sum(fitted, terms, values, rows, derivatives, len(values) * n_scores**2)
    gradients[..., terms] = gradients[..., -1:] * values[:, None, None]
    return Sums(totals, gradients)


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


def average_effects(fitted: Coefficients, total: float, sums: Sums) -> tuple[Array, Array]:
    """The effects and their standard errors by the delta method, each by class and effect."""
    root = fitted.root(fitted.cov)
    changes = sums.gradients.reshape(*sums.effects.shape, -1) @ root.reshape(len(root), -1).T
    return sums.effects.T / total, np.linalg.norm(changes, axis=-1).T / total
