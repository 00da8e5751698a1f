"""What solvers need in order to estimate curvature: column moments, row samples and Gram matrices.

Dense values are read in a frame, as (x - centre) * unit. `span` gathers the largest square of each
column in that frame, over the rows that carry weight.
"""

from math import sqrt

from .compiler import kernel
from .dense import by_rows
from .primitives import LANES, at, larger, load, prefetch, row, smaller, splat, stack, store, total
from .types import (
    Index, Integers, Lanes, Matrix, Pointer, PointerOut, Positions, PositionsOut, RealPointer, Reals, TableOut,
    Vector, VectorOut,
)

GOLDEN = 0.6180339887498949


@kernel
def thin(importance: Vector, rate: float, floor: float, phase: float, rows: PositionsOut, shares: VectorOut) -> Index:
    """Draw each row with probability min(1, rate * importance + floor), and return how many were drawn.

    `shares` receives the number of rows that each stands for. One is drawn from each unit of accumulated
    probability, at a point that never repeats, so neither sorted nor periodic rows can bias the draw.
    """
    count = 0
    until: float = phase
    for i in range(importance.shape[0]):
        chance: float = rate * importance[i] + floor
        if chance < 1.0:
            until -= chance
            if until >= 0.0:
                continue
            hits: float = 0.0
            while until < 0.0:
                hits += 1.0
                following: float = phase + GOLDEN - (1.0 if phase + GOLDEN >= 1.0 else 0.0)
                until += 1.0 + following - phase
                phase = following
            shares[count] = hits / chance
        else:
            shares[count] = 1.0
        rows[count] = i
        count += 1
    return count


@kernel
def reach_dense(X: Matrix, centre: Vector, unit: Vector, out: VectorOut) -> None:
    """Add each row's squared length to `out`."""
    n, d = X.shape[0], X.shape[1]
    centres: Pointer = at(centre, 0)
    units: Pointer = at(unit, 0)
    if by_rows(X):
        for i in range(n):
            sums: Lanes = splat(0.0)
            for j in range(0, d, LANES):
                values: Lanes = (load(row(X, i), j, d - j) - load(centres, j, d - j)) * load(units, j, d - j)
                sums += values * values
            out[i] += total(sums)
    else:
        for j in range(d):
            column: RealPointer = at(row(X, 0), j * (X.strides[1] // X.itemsize))
            for i in range(0, n, LANES):
                values = (load(column, i, n - i) - splat(centre[j])) * splat(unit[j])
                store(at(out, 0), i, n - i, load(at(out, 0), i, n - i) + values * values)


@kernel
def reach_csr(data: Reals, indices: Integers, indptr: Integers, unit: Vector, out: VectorOut) -> None:
    for i in range(indptr.shape[0] - 1):
        length: float = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            value: float = data[k] * unit[indices[k]]
            length += value * value
        out[i] += length


@kernel
def gather_dense(
    X: Matrix, rows: Positions, weight: Vector, centre: Vector, unit: Vector, out: TableOut, span: VectorOut
) -> None:
    """out[k] = sqrt(weight[k]) * (row `rows[k]`, then the intercept's unit), so that out.T @ out is the Gram."""
    d = X.shape[1]
    spans: PointerOut = at(span, 0)
    for k in range(rows.shape[0]):
        line: PointerOut = row(out, k)
        root: float = sqrt(weight[k])
        present: Lanes = splat(1.0 if root > 0.0 else 0.0)
        coming: RealPointer = row(X, rows[min(k + 8, rows.shape[0] - 1)])
        if not by_rows(X):
            for j in range(d):
                line[j] = X[rows[k], j]
        for j in range(0, d, LANES):
            prefetch(coming, j)
            values: Lanes = load(row(X, rows[k]), j, d - j) if by_rows(X) else load(line, j, d - j)
            values = present * (values - load(at(centre, 0), j, d - j)) * load(at(unit, 0), j, d - j)
            store(spans, j, d - j, larger(load(spans, j, d - j), values * values))
            store(line, j, d - j, splat(root) * values)
        line[d] = root * unit[d]


@kernel
def gram_csr(
    data: Reals, indices: Integers, indptr: Integers, rows: Positions, weight: Vector, unit: Vector,
    half: TableOut, span: VectorOut,
) -> None:
    """Add to `half`, such that half + half.T is the Gram matrix of these rows with the intercept last."""
    d = unit.shape[0] - 1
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
            value: float = data[a] * unit[j]
            span[j] = max(span[j], value * value)
            line: PointerOut = row(half, j)
            scaled: float = weight[k] * value
            line[j] += 0.5 * scaled * value
            line[d] += scaled * unit[d]
            for b in range(a + 1, stop):
                line[indices[b]] += scaled * (data[b] * unit[indices[b]])
        half[d, d] += 0.5 * weight[k] * unit[d] * unit[d]


@kernel
def moments_dense(X: Matrix, weight: Vector, centre: Vector, unit: Vector, out: TableOut) -> None:
    """Add each column's weighted sum to out[0] and its weighted sum of squares to out[1]; out[2] is the span."""
    n, d = X.shape[0], X.shape[1]
    centres: Pointer = at(centre, 0)
    units: Pointer = at(unit, 0)
    sums: PointerOut = row(out, 0)
    squares: PointerOut = row(out, 1)
    spans: PointerOut = row(out, 2)
    if by_rows(X):
        for i in range(n):
            for j in range(0, d if weight[i] > 0.0 else 0, LANES):
                values: Lanes = (load(row(X, i), j, d - j) - load(centres, j, d - j)) * load(units, j, d - j)
                weighted: Lanes = splat(weight[i]) * values
                store(sums, j, d - j, load(sums, j, d - j) + weighted)
                store(squares, j, d - j, load(squares, j, d - j) + weighted * values)
                store(spans, j, d - j, larger(load(spans, j, d - j), values * values))
    else:
        weights: Pointer = at(weight, 0)
        lanes: PointerOut = stack(8)
        for j in range(d):
            column: RealPointer = at(row(X, 0), j * (X.strides[1] // X.itemsize))
            first: Lanes = splat(0.0)
            second: Lanes = splat(0.0)
            largest: Lanes = splat(0.0)
            for i in range(0, n, LANES):
                values = (load(column, i, n - i) - splat(centre[j])) * splat(unit[j])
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
    """`moments_dense` of the raw values, transposed: `out[column]` holds the three figures side by side."""
    for i in range(indptr.shape[0] - 1):
        share: float = weight[i]
        for k in range(indptr[i], indptr[i + 1] if share > 0.0 else 0):
            value: float = data[k]
            line: PointerOut = row(out, indices[k])
            line[0] += share * value
            line[1] += share * value * value
            line[2] = max(line[2], value * value)
