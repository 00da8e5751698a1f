"""Passes over a CSR matrix, given as `data`, `indices` and `indptr`.

`indptr` may be a slice of a larger matrix's. Columns may be unsorted or repeated within a row.
"""

from math import nan

from .compiler import helper, kernel
from .links import TILE, logistic_link, start_scores
from .primitives import LANES, at, load, prefetch, splat, stack, store, total
from .types import (
    Index,
    IntegerPointer,
    Integers,
    Lanes,
    Pointer,
    PointerOut,
    RealPointer,
    Reals,
    Vector,
    VectorOut,
)
from .vectors import add_up

SPARSE_TILE = 64
SHORT_ROW = 16  # rows that average no more values than this are read as one flat run
FLAT_VALUES = 1056  # a tile of those, and room to run past its end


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
    if size < 4:
        for k in range(size):
            s0 += values[k] * w[columns[k]]
        return s0
    # A loop over the last few values would be mispredicted, so take three and count those that are due.
    s1: float = (size & 3 > 2) * values[size - 3] * w[columns[size - 3]]
    s2: float = (size & 3 > 1) * values[size - 2] * w[columns[size - 2]]
    s3: float = (size & 3 > 0) * values[size - 1] * w[columns[size - 1]]
    for k in range(0, size & -4, 4):
        s0 += values[k] * w[columns[k]]
        s1 += values[k + 1] * w[columns[k + 1]]
        s2 += values[k + 2] * w[columns[k + 2]]
        s3 += values[k + 3] * w[columns[k + 3]]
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
def flat_scores(
    values: RealPointer,
    columns: IntegerPointer,
    starts: IntegerPointer,
    rows: Index,
    w: Pointer,
    flat: PointerOut,
    z: PointerOut,
) -> None:
    """`sparse_dot` for a tile of short rows. A loop for each would end where no branch predictor can tell."""
    ones: PointerOut = stack(32)  # SHORT_ROW ones and then zeros, so that a window on it masks any length
    size = starts[rows] - starts[0]
    for k in range(SHORT_ROW):
        ones[k], ones[SHORT_ROW + k], flat[size + k] = 1.0, 0.0, 0.0
    for k in range(0, size & -4, 4):
        prefetch(columns, size + k)  # which also keeps LLVM from using gathers, as they are slower
        j0, j1, j2, j3 = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        flat[k], flat[k + 1] = values[k] * w[j0], values[k + 1] * w[j1]
        flat[k + 2], flat[k + 3] = values[k + 2] * w[j2], values[k + 3] * w[j3]
    for k in range(size & -4, size):
        flat[k] = values[k] * w[columns[k]]
    for i in range(rows):
        products: Pointer = at(flat, starts[i] - starts[0])
        length = starts[i + 1] - starts[i]
        sums: Lanes = splat(0.0)
        for k in range(0, SHORT_ROW, LANES):
            sums += load(products, k, LANES) * load(ones, k + max(SHORT_ROW - length, 0), LANES)
        for k in range(SHORT_ROW, length, LANES):
            sums += load(products, k, length - k)
        z[i] += total(sums)


@helper
def flat_gradient(
    values: RealPointer,
    columns: IntegerPointer,
    starts: IntegerPointer,
    rows: Index,
    z: Pointer,
    flat: PointerOut,
    out: PointerOut,
) -> None:
    """`sparse_add` likewise: each row's residual is spread over its values, and past them for the next to overwrite."""
    size = starts[rows] - starts[0]
    for i in range(rows):
        spread: PointerOut = at(flat, starts[i] - starts[0])
        for k in range(0, SHORT_ROW, LANES):
            store(spread, k, LANES, splat(z[i]))
        for k in range(SHORT_ROW, starts[i + 1] - starts[i], LANES):
            store(spread, k, LANES, splat(z[i]))
    for k in range(0, size, LANES):
        store(flat, k, LANES, load(flat, k, LANES) * load(values, k, size - k))
        prefetch(values, size + k)
    sparse_add(1.0, flat, columns, size, out, size)


@kernel
def is_valid_csr(indices: Integers, indptr: Integers, d: Index) -> bool:
    return rows_are_valid(indices, indptr, 0, indptr.shape[0] - 1, d)


@kernel
def loss_grad_csr(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    y: Vector,
    weight: Vector,
    offset: Vector,
    coef: Vector,
    grad: VectorOut,
    curvature: VectorOut,
) -> float:
    """As `loss_grad_dense`. Stops and returns NaN at an index that is out of range."""
    n, d = indptr.shape[0] - 1, coef.shape[0] - 1
    z: PointerOut = stack(TILE)
    flat: PointerOut = stack(FLAT_VALUES)
    out: PointerOut = at(grad, 0)
    loss: float = 0.0
    for first in range(0, n, SPARSE_TILE):
        rows = min(SPARSE_TILE, n - first)
        if not rows_are_valid(indices, indptr, first, rows, d):
            return nan
        starts: IntegerPointer = at(indptr, first)
        start_scores(z, rows, coef[d], offset, first)
        stored = starts[rows] - starts[0]
        if stored <= SHORT_ROW * rows:
            flat_scores(at(data, starts[0]), at(indices, starts[0]), starts, rows, at(coef, 0), flat, z)
        else:
            for i in range(rows):
                z[i] += sparse_dot(at(data, starts[i]), at(indices, starts[i]), starts[i + 1] - starts[i], at(coef, 0))
        loss += logistic_link(z, rows, first, y, weight, curvature)
        if stored <= SHORT_ROW * rows:
            flat_gradient(at(data, starts[0]), at(indices, starts[0]), starts, rows, z, flat, out)
        else:
            for i in range(rows):
                sparse_add(z[i], at(data, starts[i]), at(indices, starts[i]), starts[i + 1] - starts[i], out, stored)
        out[d] += add_up(z, rows)
    return loss


@kernel
def scores_csr(data: Reals, indices: Integers, indptr: Integers, coef: Vector, out: VectorOut) -> float:
    """Find each row's score, and return their sum."""
    for i in range(indptr.shape[0] - 1):
        size = indptr[i + 1] - indptr[i]
        out[i] = coef[coef.shape[0] - 1] + sparse_dot(at(data, indptr[i]), at(indices, indptr[i]), size, at(coef, 0))
    return add_up(at(out, 0), out.shape[0])


@kernel
def add_scores_csc(data: Reals, indices: Integers, indptr: Integers, coef: Vector, out: VectorOut) -> None:
    """out += X @ coef, for the arrays of a CSC matrix."""
    for j in range(indptr.shape[0] - 1):
        sparse_add(coef[j], at(data, indptr[j]), at(indices, indptr[j]), indptr[j + 1] - indptr[j], at(out, 0), 256)
