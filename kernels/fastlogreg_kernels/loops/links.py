"""From the scores of a tile of rows to their loss, residuals and curvature."""

from math import nan

from .compiler import helper, kernel
from .primitives import at, row, stack
from .scalar import exp_neg, log_above_one, row_loss, row_residual, slope
from .types import Index, Pointer, PointerOut, Table, TableOut, Vector, VectorOut
from .vectors import add_up

TILE = 256  # the most rows that a link takes at once


@helper
def start_scores(z: PointerOut, rows: Index, intercept: float, offset: Vector, first: Index) -> None:
    for i in range(rows):
        z[i] = intercept + offset[first + i] if offset.shape[0] else intercept


@helper
def logistic_link(z: PointerOut, rows: Index, first: Index, y: Vector, weight: Vector, curvature: VectorOut) -> float:
    """Overwrite the scores of the rows from `first` on with weighted residuals, and return their loss.

    The loss is NaN if a score is not finite or a label lies outside [0, 1].
    """
    losses: PointerOut = stack(TILE)
    exponentials: PointerOut = stack(TILE)
    labels: Pointer = at(y, first)
    for i in range(rows):  # short loops let the processor overlap more rows
        exponentials[i] = exp_neg(abs(z[i]))
    for i in range(rows):
        label: float = labels[i]
        loss: float = row_loss(z[i], exponentials[i], label)
        losses[i] = loss if label * (1.0 - label) >= 0.0 else nan
        z[i] = row_residual(z[i], exponentials[i], label)
    if weight.shape[0]:
        weights: Pointer = at(weight, first)
        for i in range(rows):
            losses[i] *= weights[i]
            z[i] *= weights[i]
    if curvature.shape[0]:
        out: PointerOut = at(curvature, first)
        for i in range(rows):
            out[i] = slope(exponentials[i])
    return add_up(losses, rows)


@kernel
def logistic_residuals(z: VectorOut, y: Vector, weight: Vector, offset: Vector, curvature: VectorOut) -> float:
    """`logistic_link` over all of `z`, for scores that BLAS has computed."""
    loss: float = 0.0
    for i in range(offset.shape[0]):
        z[i] += offset[i]
    for first in range(0, z.shape[0], TILE):
        loss += logistic_link(at(z, first), min(TILE, z.shape[0] - first), first, y, weight, curvature)
    return loss


@helper
def softmax_link(
    z: TableOut,
    column: Index,
    rows: Index,
    first: Index,
    n: Index,
    y: Vector,
    weight: Vector,
    offset: Table,
    proba: TableOut,
) -> float:
    """As `logistic_link`, for the scores `z[class, column:]`.

    `y` holds a class number for each of the `n` rows, or else each row's shares in all the classes, row after row.
    With shares, the classes of the highest score take the place of a row's own.
    `proba[class, row]` receives the probabilities, unless it is empty.
    """
    classes = z.shape[0]
    tops: PointerOut = stack(TILE)
    own: PointerOut = stack(TILE)
    others: PointerOut = stack(TILE)  # summed apart from the row's own class, so that a small loss keeps its digits
    sums: PointerOut = stack(TILE)
    losses: PointerOut = stack(TILE)
    weights: PointerOut = stack(TILE)
    labels: Pointer = at(y, first if y.shape[0] == n else first * classes)
    for i in range(rows):
        tops[i], own[i], others[i], losses[i] = -1.7e308, 0.0, 0.0, 0.0
        weights[i] = weight[first + i] if weight.shape[0] else 1.0
    for k in range(classes):
        scores: PointerOut = at(row(z, k), column)
        for i in range(rows if offset.shape[0] else 0):
            scores[i] += offset[first + i, k]
        for i in range(rows):
            tops[i] = scores[i] if scores[i] > tops[i] else tops[i]
    for k in range(classes):
        scores = at(row(z, k), column)
        label: float = 1.0 * k
        for i in range(rows if y.shape[0] == n else 0):
            behind: float = tops[i] - scores[i]
            is_own: float = 1.0 if labels[i] == label else 0.0
            losses[i] += is_own * behind
            scores[i] = exp_neg(behind)
            own[i] += is_own * scores[i]
            others[i] += (1.0 - is_own) * scores[i]
        if y.shape[0] != n:
            for i in range(rows):
                losses[i] += labels[i * classes + k] * (tops[i] - scores[i])
            for i in range(rows):
                is_top: float = 1.0 if scores[i] == tops[i] else 0.0
                scores[i] = exp_neg(tops[i] - scores[i])
                own[i] += is_top
                others[i] += (1.0 - is_top) * scores[i]
    for i in range(rows):
        both: float = own[i] + others[i]
        sums[i] = 1.0 / both
        rounded_off: float = (own[i] - both) + others[i]
        losses[i] = (losses[i] + log_above_one(both) + rounded_off * sums[i]) * weights[i]
    for k in range(classes):
        scores = at(row(z, k), column)
        label = 1.0 * k
        if proba.shape[0]:
            out: PointerOut = at(row(proba, k), first)
            for i in range(rows):
                out[i] = scores[i] * sums[i]
        if y.shape[0] == n:
            for i in range(rows):
                scores[i] = (-others[i] if labels[i] == label else scores[i]) * sums[i] * weights[i]
        else:
            for i in range(rows):
                share: float = labels[i * classes + k]
                rest: float = (own[i] - scores[i]) + others[i]
                scores[i] = ((1.0 - share) * scores[i] - share * rest) * sums[i] * weights[i]
    return add_up(losses, rows)


@kernel
def softmax_residuals(z: TableOut, y: Vector, weight: Vector, offset: Table, proba: TableOut) -> float:
    """`softmax_link` over all of `z[class, row]`, for scores that BLAS has computed."""
    loss: float = 0.0
    for first in range(0, z.shape[1], TILE):
        loss += softmax_link(z, first, min(TILE, z.shape[1] - first), first, z.shape[1], y, weight, offset, proba)
    return loss
