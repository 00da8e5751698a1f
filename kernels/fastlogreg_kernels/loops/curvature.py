"""What solvers need in order to estimate curvature: column moments, row samples and Gram matrices.

Dense values are read as (x - centre) * inv_scale. `max_squares` gathers the largest square of each
scaled column, over the rows that carry weight.
"""

from math import sqrt

from .compiler import helper, kernel
from .dense import by_rows
from .primitives import LANES, at, larger, load, prefetch, row, smaller, splat, stack, store, total
from .products import PANEL, add_panel
from .types import (
    Index,
    Integers,
    Lanes,
    Matrix,
    Pointer,
    PointerOut,
    Positions,
    PositionsOut,
    RealPointer,
    Reals,
    SinglesOut,
    TableOut,
    Vector,
    VectorOut,
)
from .vectors import add_up, dot

GOLDEN = 0.6180339887498949
STRETCH = 61
WHOLE_ROW = 1073741824  # a probability of 1, in fixed point
GATHERED_ROWS = 64  # the most that a tile may hold


@kernel
def thin(
    weight: Vector, norms: Vector, size: float, uniform: float, phase: float, rows: PositionsOut, out: VectorOut
) -> Index:
    """Draw about `size` rows, and return how many. `out` receives the weight that each stands for.

    A share `uniform` is drawn regardless of the rows, and the rest in proportion to `weight`, times `norms`
    unless that is empty. A row is drawn whenever the accumulated probability passes a whole number. That
    count restarts every few rows from a point that never repeats, so periodic rows cannot line up with it.
    """
    n = weight.shape[0]
    mass: float = dot(at(weight, 0), at(norms, 0), n) if norms.shape[0] else add_up(at(weight, 0), n)
    rate: float = (1.0 - uniform) * size / (mass + 1e-300)
    floor: float = uniform * size / n
    for i in range(n):
        out[i] = min(1.0, rate * (weight[i] * norms[i] if norms.shape[0] else weight[i]) + floor)
    count = 0
    for first in range(0, n, STRETCH):
        phase = phase + GOLDEN - (1.0 if phase + GOLDEN >= 1.0 else 0.0)
        reached = int(phase * WHOLE_ROW)
        for i in range(first, min(n, first + STRETCH)):  # no branch, which would be mispredicted at each draw
            reached = (reached & (WHOLE_ROW - 1)) + (int(out[i] * WHOLE_ROW) if out[i] > 0.0 else 0)
            rows[count] = i
            count += reached >= WHOLE_ROW
    for k in range(count):
        out[k] = weight[rows[k]] / out[rows[k]]
    return count


@kernel
def row_norms_dense(X: Matrix, centre: Vector, inv_scale: Vector, out: VectorOut) -> None:
    """Add each row's squared length to `out`."""
    n, d = X.shape[0], X.shape[1]
    centres: Pointer = at(centre, 0)
    inv_scales: Pointer = at(inv_scale, 0)
    if by_rows(X):
        for i in range(0, n, 2):
            even: Lanes = splat(0.0)
            odd: Lanes = splat(0.0)
            for j in range(0, d, LANES):
                middle: Lanes = load(centres, j, d - j)
                scale: Lanes = load(inv_scales, j, d - j)
                values: Lanes = (load(row(X, i), j, d - j) - middle) * scale
                even += values * values
                values = (load(row(X, min(i + 1, n - 1)), j, d - j) - middle) * scale
                odd += values * values
                prefetch(row(X, i), 2 * j + 512)
                prefetch(row(X, i), 2 * j + 512 + LANES)
            out[i] += total(even)
            if i + 1 < n:
                out[i + 1] += total(odd)
    else:
        for j in range(d):
            column: RealPointer = at(row(X, 0), j * (X.strides[1] // X.itemsize))
            for i in range(0, n, LANES):
                values = (load(column, i, n - i) - splat(centre[j])) * splat(inv_scale[j])
                store(at(out, 0), i, n - i, load(at(out, 0), i, n - i) + values * values)


@kernel
def row_norms_csr(data: Reals, indices: Integers, indptr: Integers, inv_scale: Vector, out: VectorOut) -> None:
    for i in range(indptr.shape[0] - 1):
        length: float = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            value: float = data[k] * inv_scale[indices[k]]
            length += value * value
        out[i] += length


@helper
def gather_rows(
    X: Matrix,
    rows: Positions,
    weight: Vector,
    first: Index,
    count: Index,
    centre: Vector,
    inv_scale: Vector,
    tile: TableOut,
    max_squares: VectorOut,
) -> None:
    """Fill `tile` with `count` of the rows, each followed by the intercept's column and times its weight's root."""
    d = X.shape[1]
    roots: PointerOut = stack(GATHERED_ROWS)
    for k in range(count):
        roots[k] = sqrt(weight[first + k])
    for j in range(0, d, LANES):
        middle: Lanes = load(at(centre, 0), j, d - j)
        scale: Lanes = load(at(inv_scale, 0), j, d - j)
        largest: Lanes = load(at(max_squares, 0), j, d - j)
        if not by_rows(X):
            for lane in range(j, min(j + LANES, d)):
                for k in range(count):
                    tile[k, lane] = X[rows[first + k], lane]
        for k in range(count):
            prefetch(row(X, rows[min(first + count + k, rows.shape[0] - 1)]), j + LANES - 1)
            values: Lanes = load(row(X, rows[first + k]), j, d - j) if by_rows(X) else load(row(tile, k), j, d - j)
            values = (values - middle) * scale
            if roots[k] > 0.0:
                largest = larger(largest, values * values)
            store(row(tile, k), j, LANES, splat(roots[k]) * values)
        store(at(max_squares, 0), j, d - j, largest)
    for k in range(count):
        tile[k, d] = roots[k] * inv_scale[d]


@kernel
def single_rows(
    X: Matrix,
    rows: Positions,
    factor: Vector,
    centre: Vector,
    inv_scale: Vector,
    out: SinglesOut,
    max_squares: VectorOut,
) -> None:
    """Fill `out` with the scaled rows, each followed by the intercept's column and times its factor."""
    d = X.shape[1]
    step = X.strides[1] // X.itemsize
    for k in range(rows.shape[0]):
        x: RealPointer = row(X, rows[k])
        coming: RealPointer = row(X, rows[min(k + 1, rows.shape[0] - 1)])
        size: float = factor[k]
        for j in range(0, min(d, 128), 8):
            prefetch(coming, j * step)
        for j in range(d if step == 1 else 0):  # apart, so that it is vectorised
            value: float = (x[j] - centre[j]) * inv_scale[j]
            out[k, j] = size * value
            max_squares[j] = value * value if value * value > max_squares[j] else max_squares[j]
        for j in range(0 if step == 1 else d):
            value = (x[j * step] - centre[j]) * inv_scale[j]
            out[k, j] = size * value
            max_squares[j] = value * value if value * value > max_squares[j] else max_squares[j]
        out[k, d] = size * inv_scale[d]


@kernel
def gram_dense(
    X: Matrix,
    rows: Positions,
    weight: Vector,
    centre: Vector,
    inv_scale: Vector,
    gram: TableOut,
    max_squares: VectorOut,
    tile: TableOut,
) -> None:
    """Add to the upper triangle of the rows' Gram matrix, which has the intercept last.

    `gram` and the scratch `tile`, which starts at zero, are padded to whole panels.
    """
    width = tile.shape[1]
    for first in range(0, rows.shape[0], tile.shape[0]):
        count = min(tile.shape[0], rows.shape[0] - first)
        gather_rows(X, rows, weight, first, count, centre, inv_scale, tile, max_squares)
        for a in range(0, width, PANEL):
            for b in range(a, width, LANES):
                add_panel(at(row(tile, 0), a), 1, width, at(row(tile, 0), b), width, count, at(row(gram, a), b), width)


@kernel
def gram_csr(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    rows: Positions,
    weight: Vector,
    inv_scale: Vector,
    gram: TableOut,
    max_squares: VectorOut,
) -> None:
    """As `gram_dense`, without centring."""
    d = inv_scale.shape[0] - 1
    for k in range(rows.shape[0]):
        prefetch(at(indptr, 0), rows[min(k + 8, rows.shape[0] - 1)])
        coming = indptr[rows[min(k + 4, rows.shape[0] - 1)]]
        prefetch(at(data, 0), coming)
        prefetch(at(indices, 0), coming)
        if weight[k] == 0.0:
            continue
        stop = indptr[rows[k] + 1]
        for a in range(indptr[rows[k]], stop):
            j = indices[a]
            value: float = data[a] * inv_scale[j]
            max_squares[j] = max(max_squares[j], value * value)
            line: PointerOut = row(gram, j)
            scaled: float = weight[k] * value
            line[j] += scaled * value
            line[d] += scaled * inv_scale[d]
            for b in range(a + 1, stop):
                other = indices[b]
                term: float = scaled * (data[b] * inv_scale[other])
                if other > j:
                    line[other] += term
                else:  # unsorted or repeated
                    gram[other, j] += term + term if other == j else term
        gram[d, d] += weight[k] * inv_scale[d] * inv_scale[d]


@kernel
def moments_dense(X: Matrix, weight: Vector, centre: Vector, inv_scale: Vector, out: TableOut) -> None:
    """Gather each column's weighted sum, weighted sum of squares and largest square in the lines of `out`."""
    n, d = X.shape[0], X.shape[1]
    sums: PointerOut = row(out, 0)
    squares: PointerOut = row(out, 1)
    spans: PointerOut = row(out, 2)
    if by_rows(X):
        step = 32 if d < 64 else 8
        for start in range(0, n, step):  # a few rows at a time, so that the sums stay in registers
            for j in range(0, d, LANES):
                middle: Lanes = load(at(centre, 0), j, d - j)
                scale: Lanes = load(at(inv_scale, 0), j, d - j)
                first: Lanes = splat(0.0)
                second: Lanes = first
                largest: Lanes = first
                for i in range(start, min(n, start + step)):
                    prefetch(row(X, i + step), j)
                    if weight[i] > 0.0:
                        values: Lanes = (load(row(X, i), j, d - j) - middle) * scale
                        weighted: Lanes = splat(weight[i]) * values
                        first += weighted
                        second += weighted * values
                        largest = larger(largest, values * values)
                store(sums, j, d - j, load(sums, j, d - j) + first)
                store(squares, j, d - j, load(squares, j, d - j) + second)
                store(spans, j, d - j, larger(load(spans, j, d - j), largest))
    else:
        weights: Pointer = at(weight, 0)
        lanes: PointerOut = stack(8)
        for j in range(d):
            column: RealPointer = at(row(X, 0), j * (X.strides[1] // X.itemsize))
            first, second, largest = splat(0.0), splat(0.0), splat(0.0)
            for i in range(0, n, LANES):
                values = (load(column, i, n - i) - splat(centre[j])) * splat(inv_scale[j])
                weighted = load(weights, i, n - i) * values
                first += weighted
                second += weighted * values
                largest = larger(largest, smaller(values * values, weighted * values * splat(1e300)))  # 0 if unweighted
            sums[j] += total(first)
            squares[j] += total(second)
            store(lanes, 0, LANES, largest)
            for i in range(LANES):
                spans[j] = max(spans[j], lanes[i])


@kernel
def moments_csr(data: Reals, indices: Integers, indptr: Integers, weight: Vector, out: TableOut) -> None:
    """`moments_dense` without centring, and transposed: `out[column]` holds the three figures, then `inv_scale`."""
    for i in range(indptr.shape[0] - 1):
        share: float = weight[i]
        for k in range(indptr[i], indptr[i + 1] if share > 0.0 else 0):
            line: PointerOut = row(out, indices[k])
            value: float = data[k] * line[3]
            line[0] += share * value
            line[1] += share * value * value
            line[2] = max(line[2], value * value)
