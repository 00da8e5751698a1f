"""SGD's running tally of each column, from which its centre and its step are set.

A row of `tally` describes a column's non-zero values, so dense and sparse rows leave the same record. The sums are
taken about the first such value, which keeps the digits of a column like a timestamp.
"""

from math import sqrt

from .averaging import ROW_INERTIA, ROW_SCALE, ROW_SUMS, coefficient
from .compiler import helper, kernel
from .primitives import LANES, at, larger, load, prefetch, row, smaller, splat, stack, store, to_bits, total
from .types import (
    Bits,
    Index,
    IntegerPointer,
    Integers,
    Lanes,
    Matrix,
    PointerOut,
    Positions,
    PositionsOut,
    RealPointer,
    Reals,
    TableOut,
    Vector,
)

T_PIVOT = 0
T_WEIGHT = 1
T_SUM = 2
T_SQUARES = 3
T_LOW = 4  # the lowest and highest values, less the pivot
T_HIGH = 5
T_CENTRE = 6
T_SHARE = 7  # the column's part of the rows' summed squared length, as the steps see it
TALLY_TILE = 64
CONSTANT = 1e-13  # a column is constant if it varies by no more than this part of its centre
TALLY_LIMIT = 1e200  # on the summed squares of one call's values


@helper
def stage(weight: float) -> Bits:
    """Rises twice for each doubling of the weight. The factor is odd, so that counts never tie."""
    return to_bits(1.2345 * weight) >> 51


@helper
def add_to_tally(record: PointerOut, weight: float, sums: float, squares: float, low: float, high: float) -> bool:
    """Returns whether the column's step is now out of date."""
    outgrown = (low < record[T_LOW]) | (high > record[T_HIGH])
    outgrown |= stage(record[T_WEIGHT] + weight) != stage(record[T_WEIGHT])
    record[T_WEIGHT] += weight
    record[T_SUM] += sums
    record[T_SQUARES] += squares
    record[T_LOW] = min(record[T_LOW], low)
    record[T_HIGH] = max(record[T_HIGH], high)
    return outgrown != 0


@kernel
def tally_dense(X: Matrix, weight: Vector, tally: TableOut, stale: PositionsOut) -> Index:
    """Add these contiguous rows. List in `stale` the columns that need a new step, and return how many.

    The list has repeats, and needs room for each column of each tile. If a value is huge or not finite, change nothing
    and return -1.
    """
    n, d, n_stale = X.shape[0], X.shape[1], 0
    zero: Lanes = splat(0.0)
    size: Lanes = zero
    for i in range(n):
        length: Lanes = zero
        for j in range(0, d, LANES):
            x: Lanes = load(row(X, i), j, d - j)
            length += x * x
        size += length
    if not total(size) < TALLY_LIMIT:
        return -1
    out: PointerOut = stack(40)
    for first in range(0, n, TALLY_TILE):
        last = min(n, first + TALLY_TILE)
        for j in range(0, d, LANES):
            width = min(LANES, d - j)
            for c in range(width):
                i = first
                while tally[j + c, T_PIVOT] == 0.0 and i < last:
                    tally[j + c, T_PIVOT] = X[i, j + c] if weight.shape[0] == 0 or weight[i] > 0.0 else 0.0
                    i += 1
                out[c] = tally[j + c, T_PIVOT]
            pivot: Lanes = load(out, 0, width)
            count: Lanes = zero
            sums: Lanes = zero
            squares: Lanes = zero
            low: Lanes = zero
            high: Lanes = zero
            for i in range(first, last):
                s: float = weight[i] if weight.shape[0] else 1.0
                if s > 0.0:
                    x = load(row(X, i), j, width)
                    present: Lanes = smaller(larger(x, zero - x) * splat(1e200), splat(1.0))
                    x = (x - pivot) * present
                    count += splat(s) * present
                    sums += splat(s) * x
                    squares += splat(s) * x * x
                    low, high = smaller(low, x), larger(high, x)
            store(out, 0, LANES, count)
            store(out, 8, LANES, sums)
            store(out, 16, LANES, squares)
            store(out, 24, LANES, low)
            store(out, 32, LANES, high)
            for c in range(width):
                stale[n_stale] = j + c
                n_stale += add_to_tally(row(tally, j + c), out[c], out[8 + c], out[16 + c], out[24 + c], out[32 + c])
    return n_stale


@kernel
def tally_csr(
    data: Reals, indices: Integers, indptr: Integers, weight: Vector, tally: TableOut, stale: PositionsOut
) -> Index:
    """As `tally_dense`, with room for each value. A row must name each column at most once."""
    n, n_stale = indptr.shape[0] - 1, 0
    records: PointerOut = row(tally, 0)
    size: float = 0.0
    for k in range(indptr[0], indptr[n], LANES):
        values: Lanes = load(at(data, 0), k, indptr[n] - k)
        size += total(values * values)
    if not size < TALLY_LIMIT:
        return -1
    for i in range(n):
        s: float = weight[i] if weight.shape[0] else 1.0
        entries: RealPointer = at(data, indptr[i])
        columns: IntegerPointer = at(indices, indptr[i])
        ahead = min(24, indptr[n] - indptr[i + 1])
        for k in range(indptr[i + 1] - indptr[i] if s > 0.0 else 0):
            prefetch(records, 8 * int(columns[k + ahead]))
            value: float = entries[k]
            if value != 0.0:
                record: PointerOut = at(records, 8 * int(columns[k]))
                if record[T_PIVOT] == 0.0:
                    record[T_PIVOT] = value
                x: float = value - record[T_PIVOT]
                stale[n_stale] = columns[k]
                n_stale += add_to_tally(record, s, s * x, s * x * x, x, x)
    return n_stale


@helper
def set_inertia(line: PointerOut, classes: Index, inertia: float, kept: float, l1: float, l2: float) -> None:
    """Change a column's inertia, and multiply its coefficients by `kept`."""
    pull: float = l2 * line[ROW_SCALE] * line[ROW_SCALE]
    gain: float = kept * (inertia + pull) - (line[ROW_INERTIA] + pull)
    for k in range(classes):
        line[ROW_SUMS + k] += gain * coefficient(line, line[ROW_SUMS + k], l1, l2)
        line[ROW_SUMS + classes + k] *= kept
    line[ROW_INERTIA] = inertia


@kernel
def rescale_columns(columns: Positions, tally: TableOut, state: TableOut, weight: float, l1: float, l2: float) -> float:
    """Set the inertia of these columns and of the intercept, and return the change in their summed shares.

    The inertia is the root of the summed squares times the largest value, both about the centre. So steps follow
    a column's units, and a rare column's are larger, as in AdaGrad. `weight` is that of all the rows in the tally.
    """
    classes = (state.shape[1] - ROW_SUMS) // 2
    change: float = 0.0
    for position in range(columns.shape[0]):
        record: PointerOut = row(tally, columns[position])
        line: PointerOut = row(state, columns[position])
        centre: float = record[T_CENTRE]
        shift: float = record[T_PIVOT] - centre
        squares: float = record[T_SQUARES] + shift * (2.0 * record[T_SUM] + shift * record[T_WEIGHT])
        reach: float = max(record[T_HIGH] + shift, -(record[T_LOW] + shift))
        if record[T_WEIGHT] < weight * (1.0 - 1e-10):
            squares += (weight - record[T_WEIGHT]) * centre * centre
            reach = max(reach, abs(centre))
        inertia: float = sqrt(max(squares, 0.0)) * reach
        share: float = squares / inertia if inertia > 1e-200 else 0.0
        if share == 0.0 or reach <= CONSTANT * abs(centre):  # centring leaves only rounding
            inertia, share = sqrt(weight) * centre * centre + 1e-200, 0.0
        kept: float = 1.0
        if 0.0 < 16.0 * line[ROW_INERTIA] < reach * reach * record[T_SHARE]:  # learnt on far smaller values
            kept = 4.0 * sqrt(line[ROW_INERTIA] / record[T_SHARE]) / reach
        set_inertia(line, classes, inertia, kept, l1, l2)
        change += share - record[T_SHARE]
        record[T_SHARE] = share
    set_inertia(row(state, tally.shape[0]), classes, sqrt(weight), 1.0, 0.0, 0.0)
    return change
