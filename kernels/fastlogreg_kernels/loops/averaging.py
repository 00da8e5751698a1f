"""SGD by dual averaging (Xiao, 2010), with a step for each column, over the rows named in `order`.

A step only adds to sums of gradients. A coefficient is worked out from its sum when it is needed, under all the
penalty owed so far. So a sparse row costs its non-zeros, and L1 gives real zeros.

`state` has a row for each column and then the intercept's: its inertia (the inverse of its step), the scale of its
penalty, a sum for each class, and then a lag for each class. The average of a sum over time, with weights that
rise in a line, is the sum less its lag over the squared number of rows averaged.
"""

from math import sqrt

from .compiler import helper, kernel
from .primitives import at, prefetch, row, stack
from .scalar import exp_neg, log_above_one, row_loss, row_residual, soft_threshold
from .sgd import prefetch_row, usual_length
from .types import (
    Index,
    IntegerPointer,
    Integers,
    Matrix,
    Pointer,
    PointerOut,
    Positions,
    RealPointer,
    Reals,
    Table,
    TableOut,
    Vector,
    VectorOut,
)
from .vectors import add_multiple, dot

ROW_INERTIA = 0
ROW_SCALE = 1
ROW_SUMS = 2
BATCH = 8  # the most rows in one step
CACHED_LINES = 100_000  # beyond this, a sparse row's part of the state is prefetched

# `dials` holds what the kernels advance, and then what they only read.
D_ROWS = 0
D_CLOCK = 1  # the summed rates of all rows, which times l1 and l2 is the penalty owed
D_AVERAGED = 2
D_CLOCK_LAG = 3
D_RATE = 4  # the rate is this over sqrt(1 + fade * rows)
D_FADE = 5
D_L1 = 6
D_L2 = 7
D_INTERCEPT = 8  # 1 to fit it, or 0
D_BATCH = 9


@helper
def coefficient(line: Pointer, sums: float, l1: float, l2: float) -> float:
    scale: float = line[ROW_SCALE]
    return soft_threshold(sums, l1 * scale) / (line[ROW_INERTIA] + l2 * scale * scale)


@helper
def add_step(line: PointerOut, k: Index, classes: Index, move: float, age: float) -> None:
    sums: float = line[ROW_SUMS + k] + move
    lag: float = line[ROW_SUMS + classes + k] + age * move
    line[ROW_SUMS + k], line[ROW_SUMS + classes + k] = sums, lag


@helper
def begin_batch(
    z: PointerOut, classes: Index, state: TableOut, centred: Positions, centres: Vector, l1: float, l2: float
) -> None:
    """Start the scores `z[class * BATCH + row]` at the intercept, less the effect of the centres."""
    last: PointerOut = row(state, state.shape[0] - 1)
    for k in range(classes):
        start: float = last[ROW_SUMS + k] / last[ROW_INERTIA]
        for c in range(centred.shape[0]):
            line: PointerOut = row(state, centred[c])
            start -= centres[c] * coefficient(line, line[ROW_SUMS + k], l1, l2)
        for i in range(BATCH):
            z[k * BATCH + i] = start


@helper
def batch_residuals(z: PointerOut, classes: Index, labels: PointerOut, weights: PointerOut) -> float:
    """Overwrite the scores with weighted residuals, and return the loss."""
    losses: PointerOut = stack(BATCH)
    tops: PointerOut = stack(BATCH)
    sums: PointerOut = stack(BATCH)
    if classes == 1:
        for i in range(BATCH):
            e: float = exp_neg(abs(z[i]))
            losses[i] = row_loss(z[i], e, labels[i])
            z[i] = weights[i] * row_residual(z[i], e, labels[i])
    else:
        for i in range(BATCH):
            tops[i], sums[i] = z[i], 0.0
            for k in range(1, classes):
                tops[i] = max(tops[i], z[k * BATCH + i])
            losses[i] = tops[i] - z[int(labels[i]) * BATCH + i]
        for k in range(classes):
            for i in range(BATCH):
                z[k * BATCH + i] = exp_neg(tops[i] - z[k * BATCH + i])
                sums[i] += z[k * BATCH + i]
        for i in range(BATCH):
            losses[i] += log_above_one(sums[i])
            z[int(labels[i]) * BATCH + i] -= sums[i]
            sums[i] = weights[i] / sums[i]
        for k in range(classes):
            for i in range(BATCH):
                z[k * BATCH + i] *= sums[i]
    loss: float = 0.0
    for i in range(BATCH):
        loss += weights[i] * losses[i]
    return loss


@helper
def batch_loss(
    z: PointerOut, classes: Index, y: Vector, weight: Vector, offset: Vector, order: Positions, first: Index, n: Index
) -> float:
    """`batch_residuals` for the `n` rows from `order[first]` on. `offset` is flat, with a value for each class."""
    labels: PointerOut = stack(BATCH)
    weights: PointerOut = stack(BATCH)
    for i in range(BATCH):
        labels[i], weights[i] = 0.0, 0.0
    for i in range(n):
        r, later = order[first + i], order[min(first + i + 2 * BATCH, order.shape[0] - 1)]
        prefetch(at(y, 0), later)
        labels[i], weights[i] = y[r], 1.0
        if weight.shape[0]:
            prefetch(at(weight, 0), later)
            weights[i] = weight[r]
        for k in range(classes if offset.shape[0] else 0):
            z[k * BATCH + i] += offset[r * classes + k]
    return batch_residuals(z, classes, labels, weights)


@helper
def end_batch(
    z: PointerOut, classes: Index, n: Index, state: TableOut, centred: Positions, centres: Vector, dials: VectorOut
) -> float:
    """Turn residuals into moves, step the intercept and the centres, and advance the dials. Returns the step's age."""
    rate: float = dials[D_RATE] / sqrt(1.0 + dials[D_FADE] * dials[D_ROWS])
    age: float = dials[D_AVERAGED] * dials[D_AVERAGED]
    for k in range(classes):
        move: float = 0.0
        for i in range(BATCH):
            z[k * BATCH + i] *= -rate
            move += z[k * BATCH + i]
        add_step(row(state, state.shape[0] - 1), k, classes, dials[D_INTERCEPT] * move, age)
        for c in range(centred.shape[0]):
            add_step(row(state, centred[c]), k, classes, -centres[c] * move, age)
    dials[D_ROWS] += n
    dials[D_AVERAGED] += n
    dials[D_CLOCK] += n * rate
    dials[D_CLOCK_LAG] += age * n * rate
    return age


@kernel
def averaging_steps_dense(
    X: Matrix,
    y: Vector,
    weight: Vector,
    offset: Vector,
    order: Positions,
    state: TableOut,
    centred: Positions,
    centres: Vector,
    dials: VectorOut,
    scratch: VectorOut,
) -> float:
    """Return the summed loss of the rows, each as it was met. `scratch` holds BATCH a class, and one a column."""
    steps, d, classes = order.shape[0], X.shape[1], (state.shape[1] - ROW_SUMS) // 2
    z: PointerOut = at(scratch, 0)
    w: PointerOut = at(scratch, classes * BATCH)
    loss: float = 0.0
    batch = int(dials[D_BATCH])
    for first in range(0, steps, batch):
        n = min(batch, steps - first)
        l1: float = dials[D_L1] * dials[D_CLOCK]
        l2: float = dials[D_L2] * dials[D_CLOCK]
        begin_batch(z, classes, state, centred, centres, l1, l2)
        for k in range(classes):
            for j in range(d):
                w[j] = coefficient(row(state, j), state[j, ROW_SUMS + k], l1, l2)
            for i in range(n):
                coming: RealPointer = row(X, order[min(first + i + 2 * BATCH, steps - 1)])
                for j in range(0, min(d, 256) + 7 if k == 0 else 0, 8):
                    prefetch(coming, j)
                z[k * BATCH + i] += dot(row(X, order[first + i]), w, d)
        loss += batch_loss(z, classes, y, weight, offset, order, first, n)
        age: float = end_batch(z, classes, n, state, centred, centres, dials)
        for k in range(classes):
            for j in range(d):
                w[j] = 0.0
            for i in range(n):
                add_multiple(z[k * BATCH + i], row(X, order[first + i]), w, d)
            for j in range(d):
                add_step(row(state, j), k, classes, w[j], age)
    return loss


@helper
def row_score(
    values: RealPointer,
    columns: IntegerPointer,
    size: Index,
    lines: Pointer,
    k: Index,
    classes: Index,
    l1: float,
    l2: float,
) -> float:
    score: float = 0.0
    if l1 == 0.0:
        for e in range(size):
            line: Pointer = at(lines, int(columns[e]) * (ROW_SUMS + 2 * classes))
            score += values[e] * line[ROW_SUMS + k] / (line[ROW_INERTIA] + l2 * line[ROW_SCALE] * line[ROW_SCALE])
    else:
        for e in range(size):
            line = at(lines, int(columns[e]) * (ROW_SUMS + 2 * classes))
            score += values[e] * coefficient(line, line[ROW_SUMS + k], l1, l2)
    return score


@helper
def row_step(
    values: RealPointer,
    columns: IntegerPointer,
    size: Index,
    lines: PointerOut,
    k: Index,
    classes: Index,
    move: float,
    age: float,
) -> None:
    for e in range(size):
        add_step(at(lines, int(columns[e]) * (ROW_SUMS + 2 * classes)), k, classes, move * values[e], age)


@kernel
def averaging_steps_csr(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    y: Vector,
    weight: Vector,
    offset: Vector,
    order: Positions,
    state: TableOut,
    centred: Positions,
    centres: Vector,
    dials: VectorOut,
    scratch: VectorOut,
) -> float:
    """As `averaging_steps_dense`. `scratch` holds BATCH values a class."""
    steps, classes = order.shape[0], (state.shape[1] - ROW_SUMS) // 2
    lines: PointerOut = row(state, 0)
    usual = usual_length(indptr)
    z: PointerOut = at(scratch, 0)
    loss: float = 0.0
    batch = int(dials[D_BATCH])
    for first in range(0, steps, batch):
        n = min(batch, steps - first)
        l1: float = dials[D_L1] * dials[D_CLOCK]
        l2: float = dials[D_L2] * dials[D_CLOCK]
        begin_batch(z, classes, state, centred, centres, l1, l2)
        for i in range(n):
            prefetch_row(data, indices, indptr, order, first + i, usual)
            r, following = order[first + i], order[min(first + i + 2, steps - 1)]
            if state.shape[0] * classes > CACHED_LINES:
                for e in range(indptr[following], indptr[following + 1]):
                    prefetch(lines, indices[e] * state.shape[1] + ROW_SUMS)
            values: RealPointer = at(data, indptr[r])
            columns: IntegerPointer = at(indices, indptr[r])
            size = indptr[r + 1] - indptr[r]
            if classes == 1:  # constant arguments give tighter loops
                z[i] += row_score(values, columns, size, lines, 0, 1, l1, l2)
            else:
                for k in range(classes):
                    z[k * BATCH + i] += row_score(values, columns, size, lines, k, classes, l1, l2)
        loss += batch_loss(z, classes, y, weight, offset, order, first, n)
        age: float = end_batch(z, classes, n, state, centred, centres, dials)
        for i in range(n):
            r = order[first + i]
            values, columns, size = at(data, indptr[r]), at(indices, indptr[r]), indptr[r + 1] - indptr[r]
            if classes == 1:
                row_step(values, columns, size, lines, 0, 1, z[i], age)
            else:
                for k in range(classes):
                    row_step(values, columns, size, lines, k, classes, z[k * BATCH + i], age)
    return loss


@kernel
def averaged_coefficients(state: Table, dials: Vector, lags: Vector, out: TableOut) -> None:
    """out[column, class] = the coefficient, from its sum less `lags[column]` times its lag."""
    classes = out.shape[1]
    for j in range(state.shape[0]):
        line: Pointer = row(state, j)
        clock: float = dials[D_CLOCK] - lags[j] * dials[D_CLOCK_LAG]
        for k in range(classes):
            sums: float = line[ROW_SUMS + k] - lags[j] * line[ROW_SUMS + classes + k]
            out[j, k] = coefficient(line, sums, dials[D_L1] * clock, dials[D_L2] * clock)


@kernel
def forget_past(state: TableOut, dials: VectorOut, kept: float) -> None:
    """Scale the clock, and the part of each sum that pays the penalty, by `kept`, and restart the average.

    No coefficient changes, but later gradients count for more.
    """
    classes = (state.shape[1] - ROW_SUMS) // 2
    l1: float = dials[D_L1] * dials[D_CLOCK]
    l2: float = dials[D_L2] * dials[D_CLOCK]
    for j in range(state.shape[0]):
        line: PointerOut = row(state, j)
        for k in range(classes):
            free: float = line[ROW_INERTIA] * coefficient(line, line[ROW_SUMS + k], l1, l2)
            line[ROW_SUMS + k] = free + kept * (line[ROW_SUMS + k] - free)
            line[ROW_SUMS + classes + k] = 0.0
    dials[D_CLOCK] *= kept
    dials[D_AVERAGED], dials[D_CLOCK_LAG] = 0.0, 0.0
