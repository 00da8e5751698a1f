"""SGD's running statistics of each column, which set its centre and its step. `sgd_layout` describes the arrays."""

from math import sqrt

from .averaging import coefficient
from .compiler import helper, kernel
from .primitives import LANES, at, larger, load, prefetch, row, smaller, splat, stack, store, to_bits, total
from .sgd_layout import (
    STATE_INV_STEP,
    STATE_PENALTY_SCALE,
    STATE_SUMS,
    STATS_CENTRE,
    STATS_MAX,
    STATS_MIN,
    STATS_ORIGIN,
    STATS_SCALED_SQUARES,
    STATS_SQUARES,
    STATS_SUM,
    STATS_TILE,
    STATS_WEIGHT,
    STATS_WIDTH,
    WEIGHT_ROUNDING,
)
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

MAX_SQUARES = 1e200  # of one call's values, which leaves room for row weights and for adding up calls
MIN_INV_STEP = 1e-200  # keeps the step of an empty column finite
CONSTANT_SPREAD = 1e-13  # a column that varies by less than this part of its centre varies only by rounding
MAX_GROWTH = 4.0  # if a column's values grow by more than this factor, its coefficients shrink by the rest
VALUES_AHEAD = 24  # how many values early a column's statistics are prefetched


@helper
def weight_bucket(weight: float) -> Bits:
    """Rises twice for each doubling of the weight. The factor is odd, so that counts never tie."""
    return to_bits(1.2345 * weight) >> 51


@helper
def add_to_stats(record: PointerOut, weight: float, sums: float, squares: float, low: float, high: float) -> bool:
    """Returns whether the column's step is now out of date."""
    is_stale = (low < record[STATS_MIN]) | (high > record[STATS_MAX])
    is_stale |= weight_bucket(record[STATS_WEIGHT] + weight) != weight_bucket(record[STATS_WEIGHT])
    record[STATS_WEIGHT] += weight
    record[STATS_SUM] += sums
    record[STATS_SQUARES] += squares
    record[STATS_MIN] = min(record[STATS_MIN], low)
    record[STATS_MAX] = max(record[STATS_MAX], high)
    return is_stale != 0


@kernel
def column_stats_dense(X: Matrix, weight: Vector, stats: TableOut, stale: PositionsOut) -> Index:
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
    if not total(size) < MAX_SQUARES:
        return -1
    out: PointerOut = stack(40)  # five vectors
    for first in range(0, n, STATS_TILE):
        last = min(n, first + STATS_TILE)
        for j in range(0, d, LANES):
            width = min(LANES, d - j)
            for c in range(width):
                i = first
                while stats[j + c, STATS_ORIGIN] == 0.0 and i < last:
                    stats[j + c, STATS_ORIGIN] = X[i, j + c] if weight.shape[0] == 0 or weight[i] > 0.0 else 0.0
                    i += 1
                out[c] = stats[j + c, STATS_ORIGIN]
            origin: Lanes = load(out, 0, width)
            count: Lanes = zero
            sums: Lanes = zero
            squares: Lanes = zero
            low: Lanes = zero
            high: Lanes = zero
            for i in range(first, last):
                s: float = weight[i] if weight.shape[0] else 1.0
                if s > 0.0:
                    x = load(row(X, i), j, width)
                    present: Lanes = smaller(larger(x, zero - x) * splat(1e200), splat(1.0))  # x != 0, as 0 or 1
                    x = (x - origin) * present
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
                n_stale += add_to_stats(row(stats, j + c), out[c], out[8 + c], out[16 + c], out[24 + c], out[32 + c])
    return n_stale


@kernel
def column_stats_csr(
    data: Reals, indices: Integers, indptr: Integers, weight: Vector, stats: TableOut, stale: PositionsOut
) -> Index:
    """As `column_stats_dense`, with room for each value. A row must name each column at most once."""
    n, n_stale = indptr.shape[0] - 1, 0
    records: PointerOut = row(stats, 0)
    size: float = 0.0
    for k in range(indptr[0], indptr[n], LANES):
        values: Lanes = load(at(data, 0), k, indptr[n] - k)
        size += total(values * values)
    if not size < MAX_SQUARES:
        return -1
    for i in range(n):
        s: float = weight[i] if weight.shape[0] else 1.0
        entries: RealPointer = at(data, indptr[i])
        columns: IntegerPointer = at(indices, indptr[i])
        ahead = min(VALUES_AHEAD, indptr[n] - indptr[i + 1])
        for k in range(indptr[i + 1] - indptr[i] if s > 0.0 else 0):
            prefetch(records, STATS_WIDTH * int(columns[k + ahead]))
            value: float = entries[k]
            if value != 0.0:
                record: PointerOut = at(records, STATS_WIDTH * int(columns[k]))
                if record[STATS_ORIGIN] == 0.0:
                    record[STATS_ORIGIN] = value
                x: float = value - record[STATS_ORIGIN]
                stale[n_stale] = columns[k]
                n_stale += add_to_stats(record, s, s * x, s * x * x, x, x)
    return n_stale


@helper
def set_inv_step(entry: PointerOut, classes: Index, inv_step: float, kept: float, l1: float, l2: float) -> None:
    """Change a column's inverse step, and multiply its coefficients by `kept`."""
    ridge: float = l2 * entry[STATE_PENALTY_SCALE] * entry[STATE_PENALTY_SCALE]
    gain: float = kept * (inv_step + ridge) - (entry[STATE_INV_STEP] + ridge)
    for k in range(classes):
        entry[STATE_SUMS + k] += gain * coefficient(entry, entry[STATE_SUMS + k], l1, l2)
        entry[STATE_SUMS + classes + k] *= kept
    entry[STATE_INV_STEP] = inv_step


@kernel
def rescale_columns(columns: Positions, stats: TableOut, state: TableOut, weight: float, l1: float, l2: float) -> float:
    """Set the inverse steps of these columns and of the intercept. Returns the change in their summed scaled squares.

    An inverse step is the root of the summed squares times the largest absolute value, both about the centre. So steps
    follow a column's units, and a rare column's are larger, as in AdaGrad. `weight` is that of all the rows in `stats`.
    """
    classes = (state.shape[1] - STATE_SUMS) // 2
    change: float = 0.0
    for position in range(columns.shape[0]):
        record: PointerOut = row(stats, columns[position])
        entry: PointerOut = row(state, columns[position])
        centre: float = record[STATS_CENTRE]
        shift: float = record[STATS_ORIGIN] - centre
        squares: float = record[STATS_SQUARES] + shift * (2.0 * record[STATS_SUM] + shift * record[STATS_WEIGHT])
        largest: float = max(record[STATS_MAX] + shift, -(record[STATS_MIN] + shift))
        if record[STATS_WEIGHT] < weight * (1.0 - WEIGHT_ROUNDING):
            squares += (weight - record[STATS_WEIGHT]) * centre * centre
            largest = max(largest, abs(centre))
        inv_step: float = sqrt(max(squares, 0.0)) * largest
        scaled: float = squares / inv_step if inv_step > MIN_INV_STEP else 0.0
        if scaled == 0.0 or largest <= CONSTANT_SPREAD * abs(centre):  # centring leaves only rounding
            inv_step, scaled = sqrt(weight) * centre * centre + MIN_INV_STEP, 0.0
        kept: float = 1.0
        if 0.0 < MAX_GROWTH * MAX_GROWTH * entry[STATE_INV_STEP] < largest * largest * record[STATS_SCALED_SQUARES]:
            kept = MAX_GROWTH * sqrt(entry[STATE_INV_STEP] / record[STATS_SCALED_SQUARES]) / largest
        set_inv_step(entry, classes, inv_step, kept, l1, l2)
        change += scaled - record[STATS_SCALED_SQUARES]
        record[STATS_SCALED_SQUARES] = scaled
    set_inv_step(row(state, stats.shape[0]), classes, sqrt(weight), 1.0, 0.0, 0.0)
    return change
