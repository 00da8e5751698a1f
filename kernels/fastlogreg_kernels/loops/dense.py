"""Passes over a dense matrix whose rows, or else whose columns, are contiguous.

A pass takes a tile of rows that fits the cache, and finds their scores, then their residuals, then
their gradient, so that memory is read once. Coefficients and gradients hold the intercept last.
"""

from math import nan

from .compiler import helper, kernel
from .links import TILE, logistic_link, start_scores
from .primitives import LANES, at, load, prefetch, row, splat, stack, store, total
from .types import Index, Lanes, Matrix, Pointer, PointerOut, Positions, RealPointer, RowsOut, Vector, VectorOut
from .vectors import add_up

TILE_BYTES = 8192


@helper
def add_dots(a: RealPointer, stride: Index, lines: Index, n: Index, v: Pointer, out: PointerOut, ahead: Index) -> None:
    """out += A @ v, where A has `lines` lines of `n` values. Prefetches `ahead` of what it reads."""
    whole = n & -LANES
    for i in range(0, lines, 4):
        last = lines - 1 - i  # a short last group repeats its last line
        a0: RealPointer = at(a, i * stride)
        a1: RealPointer = at(a0, min(1, last) * stride)
        a2: RealPointer = at(a0, min(2, last) * stride)
        a3: RealPointer = at(a0, min(3, last) * stride)
        part: Lanes = load(v, whole, n - whole)
        s0: Lanes = part * load(a0, whole, n - whole)
        s1: Lanes = part * load(a1, whole, n - whole)
        s2: Lanes = part * load(a2, whole, n - whole)
        s3: Lanes = part * load(a3, whole, n - whole)
        for j in range(0, whole, LANES):
            part = load(v, j, LANES)
            s0 += part * load(a0, j, LANES)
            s1 += part * load(a1, j, LANES)
            s2 += part * load(a2, j, LANES)
            s3 += part * load(a3, j, LANES)
            prefetch(a0, ahead + j)
            prefetch(a1, ahead + j)
        prefetch(a0, ahead + whole)
        prefetch(a1, ahead + whole)
        out[i] += total(s0)
        if last >= 1:
            out[i + 1] += total(s1)
        if last >= 2:
            out[i + 2] += total(s2)
        if last >= 3:
            out[i + 3] += total(s3)


@helper
def add_lines(a: RealPointer, stride: Index, lines: Index, n: Index, v: Pointer, out: PointerOut, ahead: Index) -> None:
    """out += v @ A, with A as in `add_dots`. Prefetches the lines that `add_dots` leaves out."""
    whole = n & -LANES
    rest: Lanes = load(out, whole, n - whole)  # held here, since a load stalls on a partial store before it
    for i in range(0, lines, 4):
        last = lines - 1 - i
        a0: RealPointer = at(a, i * stride)
        a1: RealPointer = at(a0, min(1, last) * stride)
        a2: RealPointer = at(a0, min(2, last) * stride)
        a3: RealPointer = at(a0, min(3, last) * stride)
        v0: Lanes = splat(v[i])
        v1: Lanes = splat(v[i + 1] if last >= 1 else 0.0)
        v2: Lanes = splat(v[i + 2] if last >= 2 else 0.0)
        v3: Lanes = splat(v[i + 3] if last >= 3 else 0.0)
        for j in range(0, whole, LANES):
            part: Lanes = v0 * load(a0, j, LANES) + v1 * load(a1, j, LANES)
            part = part + v2 * load(a2, j, LANES) + v3 * load(a3, j, LANES)
            store(out, j, LANES, load(out, j, LANES) + part)
            prefetch(a2, ahead + j)
            prefetch(a3, ahead + j)
        if whole < n:
            part = v0 * load(a0, whole, n - whole) + v1 * load(a1, whole, n - whole)
            rest += part + v2 * load(a2, whole, n - whole) + v3 * load(a3, whole, n - whole)
            prefetch(a2, ahead + whole)
            prefetch(a3, ahead + whole)
    store(out, whole, n - whole, rest)


@helper
def by_rows(X: Matrix) -> bool:
    """Whether each row is contiguous."""
    return X.strides[1] == X.itemsize or X.shape[1] == 1


@helper
def tile_rows(X: Matrix) -> Index:
    if not by_rows(X):
        return TILE
    row_bytes = X.itemsize * X.shape[1] + 1
    fewest = 32 if row_bytes < 4096 else 4  # a vectorised link is worth leaving the first cache for
    return min(TILE, max(fewest, (TILE_BYTES // row_bytes) & -32))


@helper
def add_product(X: Matrix, first: Index, rows: Index, transposed: bool, v: Pointer, out: PointerOut) -> None:
    """out += tile @ v, or out += v @ tile. A column-major tile swaps the roles of the two loops."""
    if by_rows(X):
        stride, lines, n = X.strides[0] // X.itemsize, rows, X.shape[1]
        ahead = rows * stride if n * X.itemsize < 65536 else 0  # two tiles of such rows would overflow the cache
    else:
        stride, lines, n = X.strides[1] // X.itemsize, X.shape[1], rows
        ahead = rows
    if by_rows(X) == transposed:
        add_lines(row(X, first), stride, lines, n, v, out, ahead)
    else:
        add_dots(row(X, first), stride, lines, n, v, out, ahead)


@kernel
def loss_grad_dense(
    X: Matrix, y: Vector, weight: Vector, offset: Vector, coef: Vector, grad: VectorOut, curvature: VectorOut
) -> float:
    """Add the gradient of the summed log loss to `grad`, and return that loss."""
    n, d = X.shape[0], X.shape[1]
    if n > 1 and d > 0 and not by_rows(X) and X.strides[0] != X.itemsize:
        return nan
    z: PointerOut = stack(TILE)
    loss: float = 0.0
    step = tile_rows(X)
    for first in range(0, n, step):
        rows = min(step, n - first)
        start_scores(z, rows, coef[d], offset, first)
        add_product(X, first, rows, False, at(coef, 0), z)
        loss += logistic_link(z, rows, first, y, weight, curvature)
        add_product(X, first, rows, True, z, at(grad, 0))
        grad[d] += add_up(z, rows)
    return loss


@kernel
def scores_dense(X: Matrix, coef: Vector, out: VectorOut) -> float:
    """Find each row's score, and return their sum."""
    n, d = X.shape[0], X.shape[1]
    for i in range(n):
        out[i] = coef[d]
    step = tile_rows(X)
    for first in range(0, n, step):
        add_product(X, first, min(step, n - first), False, at(coef, 0), at(out, first))
    return add_up(at(out, 0), n)


@kernel
def take_rows(X: Matrix, rows: Positions, out: RowsOut) -> None:
    """out = X[rows], for a matrix whose columns are contiguous. NumPy would wait for each value in turn."""
    last = rows.shape[0] - 1
    for first in range(0, rows.shape[0], 32):
        for j in range(X.shape[1]):
            column: RealPointer = at(row(X, 0), j * (X.strides[1] // X.itemsize))
            for k in range(first, min(first + 32, last + 1)):
                prefetch(column, rows[min(k + 32, last)])
                out[k, j] = column[rows[k]]
