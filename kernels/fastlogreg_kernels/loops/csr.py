"""Passes over a CSR matrix, given as `data`, `indices` and `indptr`.

`indptr` may be a slice of a larger matrix's. Columns may be unsorted or repeated within a row.
"""

from math import nan

from .compiler import helper, kernel
from .links import TILE, logistic_link, softmax_link, start_scores
from .primitives import LANES, at, load, prefetch, row, splat, stack, store
from .types import (
    Index, IntegerPointer, Integers, Lanes, Pointer, PointerOut, RealPointer, Reals, Table, TableOut, Vector, VectorOut,
)
from .vectors import add_multiple, add_up

SPARSE_TILE = 64


@helper
def rows_are_valid(indices: Integers, indptr: Integers, first: Index, rows: Index, d: Index) -> bool:
    """Whether these rows lie within `indices`, and name only columns below `d`."""
    starts: IntegerPointer = at(indptr, first)
    negative = starts[0] | (indices.shape[0] - starts[rows])  # the sign bit gathers every fault
    for i in range(rows):
        negative |= starts[i + 1] | (starts[i + 1] - starts[i])
    if negative < 0:
        return False
    columns: IntegerPointer = at(indices, starts[0])
    for k in range(starts[rows] - starts[0]):
        negative |= columns[k] | (d - 1 - columns[k])
    return negative >= 0


@helper
def sparse_dot(values: RealPointer, columns: IntegerPointer, size: Index, w: Pointer) -> float:
    s0: float = 0.0
    s1: float = 0.0
    s2: float = 0.0
    s3: float = 0.0
    for k in range(0, size & -4, 4):
        s0 += values[k] * w[columns[k]]
        s1 += values[k + 1] * w[columns[k + 1]]
        s2 += values[k + 2] * w[columns[k + 2]]
        s3 += values[k + 3] * w[columns[k + 3]]
    for k in range(size & -4, size):
        s0 += values[k] * w[columns[k]]
    return (s0 + s1) + (s2 + s3)


@helper
def sparse_add(
    factor: float, values: RealPointer, columns: IntegerPointer, size: Index, out: PointerOut, ahead: Index
) -> None:
    """out += factor * row, prefetching the entries `ahead` of it."""
    for k in range(0, size & -4, 4):
        prefetch(values, ahead + k)
        prefetch(columns, ahead + k)
        # Read all four first: a load that follows a store may have to wait for that store's address.
        j0, j1, j2, j3 = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        out[j0] += factor * values[k]
        out[j1] += factor * values[k + 1]
        out[j2] += factor * values[k + 2]
        out[j3] += factor * values[k + 3]
    for k in range(size & -4, size):
        out[columns[k]] += factor * values[k]


@helper
def class_scores(values: RealPointer, columns: IntegerPointer, size: Index, coef: Table, out: PointerOut) -> None:
    """out = the row's score for each class, under `coef[column, class]` with the intercepts last."""
    classes = coef.shape[1]
    for c in range(0, classes, LANES):
        even: Lanes = load(row(coef, coef.shape[0] - 1), c, classes - c)
        odd: Lanes = splat(0.0)
        for k in range(0, size - 1, 2):
            even += splat(values[k]) * load(row(coef, columns[k]), c, classes - c)
            odd += splat(values[k + 1]) * load(row(coef, columns[k + 1]), c, classes - c)
        if size & 1:
            even += splat(values[size - 1]) * load(row(coef, columns[size - 1]), c, classes - c)
        store(out, c, classes - c, even + odd)


@kernel
def is_valid_csr(indices: Integers, indptr: Integers, d: Index) -> bool:
    return rows_are_valid(indices, indptr, 0, indptr.shape[0] - 1, d)


@kernel
def loss_grad_csr(
    data: Reals, indices: Integers, indptr: Integers, y: Vector, weight: Vector, offset: Vector,
    coef: Vector, grad: VectorOut, curvature: VectorOut,
) -> float:
    """As `loss_grad_dense`. Stops and returns NaN at an index that is out of range."""
    n, d = indptr.shape[0] - 1, coef.shape[0] - 1
    z: PointerOut = stack(TILE)
    out: PointerOut = at(grad, 0)
    loss: float = 0.0
    for first in range(0, n, SPARSE_TILE):
        rows = min(SPARSE_TILE, n - first)
        if not rows_are_valid(indices, indptr, first, rows, d):
            return nan
        starts: IntegerPointer = at(indptr, first)
        start_scores(z, rows, coef[d], offset, first)
        for i in range(rows):
            z[i] += sparse_dot(at(data, starts[i]), at(indices, starts[i]), starts[i + 1] - starts[i], at(coef, 0))
        loss += logistic_link(z, rows, first, y, weight, curvature)
        ahead = starts[rows] - starts[0]
        for i in range(rows):
            size = starts[i + 1] - starts[i]
            sparse_add(z[i], at(data, starts[i]), at(indices, starts[i]), size, out, ahead)
        out[d] += add_up(z, rows)
    return loss


@kernel
def softmax_loss_grad_csr(
    data: Reals, indices: Integers, indptr: Integers, y: Vector, weight: Vector, offset: Table,
    coef: Table, grad: TableOut, proba: TableOut, z: TableOut, line: VectorOut,
) -> float:
    """The softmax pass for `coef[column, class]`. The scratch `z` and `line` have an entry for each class."""
    n, d, classes = indptr.shape[0] - 1, coef.shape[0] - 1, coef.shape[1]
    loss: float = 0.0
    step = min(SPARSE_TILE, z.shape[1])
    for first in range(0, n, step):
        rows = min(step, n - first)
        starts: IntegerPointer = at(indptr, first)
        for i in range(rows):
            size = starts[i + 1] - starts[i]
            class_scores(at(data, starts[i]), at(indices, starts[i]), size, coef, at(line, 0))
            for c in range(classes):
                z[c, i] = line[c]
        loss += softmax_link(z, 0, rows, first, y, weight, offset, proba)
        for i in range(rows):
            for c in range(classes):
                line[c] = z[c, i]
            for k in range(starts[i], starts[i + 1]):
                add_multiple(data[k], at(line, 0), row(grad, indices[k]), classes)
            add_multiple(1.0, at(line, 0), row(grad, d), classes)
    return loss


@kernel
def scores_csr(data: Reals, indices: Integers, indptr: Integers, coef: Table, out: TableOut) -> float:
    """out[row, class] = the row's score under `coef[column, class]`. Returns their sum."""
    for i in range(indptr.shape[0] - 1):
        start, size = indptr[i], indptr[i + 1] - indptr[i]
        if coef.shape[1] == 1:
            out[i, 0] = coef[coef.shape[0] - 1, 0] + sparse_dot(at(data, start), at(indices, start), size, row(coef, 0))
        else:
            class_scores(at(data, start), at(indices, start), size, coef, row(out, i))
    return add_up(row(out, 0), out.shape[0] * out.shape[1])
