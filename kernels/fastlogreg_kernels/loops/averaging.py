"""SGD by dual averaging (Xiao, 2010), with a step for each column, over the rows named in `order`.

A step only adds to sums of gradients. A coefficient is worked out from its sum when it is needed, under the
cumulative penalty. So a sparse row costs its non-zeros, and L1 gives real zeros. `sgd_layout` describes the arrays.
"""

from math import sqrt

from .compiler import helper, kernel
from .primitives import at, prefetch, row, stack
from .scalar import exp_neg, log_above_one, row_loss, row_residual, soft_threshold
from .sgd import prefetch_row, usual_length
from .sgd_layout import (
    MAX_BATCH,
    SCHEDULE_ANNEALING,
    SCHEDULE_AVERAGED,
    SCHEDULE_BATCH,
    SCHEDULE_INTERCEPT,
    SCHEDULE_L1,
    SCHEDULE_L2,
    SCHEDULE_RATE,
    SCHEDULE_RATE_CORRECTION,
    SCHEDULE_RATE_SUM,
    SCHEDULE_ROWS,
    STATE_INV_STEP,
    STATE_PENALTY_SCALE,
    STATE_SUMS,
)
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

CACHED_SUMS = 100_000  # more gradient sums outgrow a core's own cache, so a sparse row's are prefetched
PREFETCHED_COLUMNS = 256  # of a dense row; the processor's own prefetcher follows a longer one


@helper
def coefficient(entry: Pointer, sums: float, l1: float, l2: float) -> float:
    scale: float = entry[STATE_PENALTY_SCALE]
    return soft_threshold(sums, l1 * scale) / (entry[STATE_INV_STEP] + l2 * scale * scale)


@helper
def add_step(entry: PointerOut, k: Index, classes: Index, move: float, time_weight: float) -> None:
    sums: float = entry[STATE_SUMS + k] + move
    correction: float = entry[STATE_SUMS + classes + k] + time_weight * move
    entry[STATE_SUMS + k], entry[STATE_SUMS + classes + k] = sums, correction


@helper
def begin_batch(
    z: PointerOut, classes: Index, state: TableOut, centred: Positions, centres: Vector, l1: float, l2: float
) -> None:
    """Start the scores `z[class * MAX_BATCH + row]` at the intercept, less the effect of the centres."""
    last: PointerOut = row(state, state.shape[0] - 1)
    for k in range(classes):
        start: float = last[STATE_SUMS + k] / last[STATE_INV_STEP]
        for c in range(centred.shape[0]):
            entry: PointerOut = row(state, centred[c])
            start -= centres[c] * coefficient(entry, entry[STATE_SUMS + k], l1, l2)
        for i in range(MAX_BATCH):
            z[k * MAX_BATCH + i] = start


@helper
def batch_residuals(z: PointerOut, classes: Index, labels: PointerOut, weights: PointerOut) -> float:
    """Overwrite the scores with weighted residuals, and return the loss."""
    losses: PointerOut = stack(MAX_BATCH)
    maxima: PointerOut = stack(MAX_BATCH)
    sums: PointerOut = stack(MAX_BATCH)
    if classes == 1:
        for i in range(MAX_BATCH):
            e: float = exp_neg(abs(z[i]))
            losses[i] = row_loss(z[i], e, labels[i])
            z[i] = weights[i] * row_residual(z[i], e, labels[i])
    else:
        for i in range(MAX_BATCH):
            maxima[i], sums[i] = z[i], 0.0
            for k in range(1, classes):
                maxima[i] = max(maxima[i], z[k * MAX_BATCH + i])
            losses[i] = maxima[i] - z[int(labels[i]) * MAX_BATCH + i]
        for k in range(classes):
            for i in range(MAX_BATCH):
                z[k * MAX_BATCH + i] = exp_neg(maxima[i] - z[k * MAX_BATCH + i])
                sums[i] += z[k * MAX_BATCH + i]
        for i in range(MAX_BATCH):
            losses[i] += log_above_one(sums[i])
            z[int(labels[i]) * MAX_BATCH + i] -= sums[i]
            sums[i] = weights[i] / sums[i]
        for k in range(classes):
            for i in range(MAX_BATCH):
                z[k * MAX_BATCH + i] *= sums[i]
    loss: float = 0.0
    for i in range(MAX_BATCH):
        loss += weights[i] * losses[i]
    return loss


@helper
def batch_loss(
    z: PointerOut,
    classes: Index,
    n_rows: Index,
    y: Vector,
    weight: Vector,
    offset: Vector,
    order: Positions,
    first: Index,
    n: Index,
) -> float:
    """`batch_residuals` for the `n` rows from `order[first]` on. `offset` is flat, with a value for each class.

    So is `y` if it is longer than `n_rows`, and it then holds shares. Such a row is taken as one of the first class,
    and corrected by the difference, in which the loss and the residuals are linear.
    """
    width = 1 if y.shape[0] == n_rows else classes
    labels: PointerOut = stack(MAX_BATCH)
    weights: PointerOut = stack(MAX_BATCH)
    for i in range(MAX_BATCH):
        labels[i], weights[i] = 0.0, 0.0
    for i in range(n):
        r, later = order[first + i], order[min(first + i + 2 * MAX_BATCH, order.shape[0] - 1)]
        prefetch(at(y, 0), later * width)
        labels[i], weights[i] = y[r * width], 1.0
        if weight.shape[0]:
            prefetch(at(weight, 0), later)
            weights[i] = weight[r]
        for k in range(classes if offset.shape[0] else 0):
            z[k * MAX_BATCH + i] += offset[r * classes + k]
    if width == 1:
        return batch_residuals(z, classes, labels, weights)
    correction: float = 0.0
    for i in range(n):
        labels[i] = 0.0
        for k in range(1, width):
            correction += weights[i] * y[order[first + i] * width + k] * (z[i] - z[k * MAX_BATCH + i])
    loss: float = batch_residuals(z, classes, labels, weights)
    for k in range(1, width):
        for i in range(n):
            moved: float = weights[i] * y[order[first + i] * width + k]
            z[i] += moved
            z[k * MAX_BATCH + i] -= moved
    return loss + correction


@helper
def end_batch(
    z: PointerOut, classes: Index, n: Index, state: TableOut, centred: Positions, centres: Vector, schedule: VectorOut
) -> float:
    """Turn residuals into moves, step the intercept and the centres, and advance the schedule.

    Returns the step's weight in the averaging corrections.
    """
    rate: float = schedule[SCHEDULE_RATE] / sqrt(1.0 + schedule[SCHEDULE_ANNEALING] * schedule[SCHEDULE_ROWS])
    time_weight: float = schedule[SCHEDULE_AVERAGED] * schedule[SCHEDULE_AVERAGED]
    for k in range(classes):
        move: float = 0.0
        for i in range(MAX_BATCH):
            z[k * MAX_BATCH + i] *= -rate
            move += z[k * MAX_BATCH + i]
        add_step(row(state, state.shape[0] - 1), k, classes, schedule[SCHEDULE_INTERCEPT] * move, time_weight)
        for c in range(centred.shape[0]):
            add_step(row(state, centred[c]), k, classes, -centres[c] * move, time_weight)
    schedule[SCHEDULE_ROWS] += n
    schedule[SCHEDULE_AVERAGED] += n
    schedule[SCHEDULE_RATE_SUM] += n * rate
    schedule[SCHEDULE_RATE_CORRECTION] += time_weight * n * rate
    return time_weight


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
    schedule: VectorOut,
    scratch: VectorOut,
) -> float:
    """Return the summed loss of the rows, each as it was met. `scratch`: MAX_BATCH a class, and one a column."""
    steps, d, classes = order.shape[0], X.shape[1], (state.shape[1] - STATE_SUMS) // 2
    z: PointerOut = at(scratch, 0)
    w: PointerOut = at(scratch, classes * MAX_BATCH)
    loss: float = 0.0
    batch = int(schedule[SCHEDULE_BATCH])
    for first in range(0, steps, batch):
        n = min(batch, steps - first)
        l1: float = schedule[SCHEDULE_L1] * schedule[SCHEDULE_RATE_SUM]
        l2: float = schedule[SCHEDULE_L2] * schedule[SCHEDULE_RATE_SUM]
        begin_batch(z, classes, state, centred, centres, l1, l2)
        for k in range(classes):
            for j in range(d):
                w[j] = coefficient(row(state, j), state[j, STATE_SUMS + k], l1, l2)
            for i in range(n):
                coming: RealPointer = row(X, order[min(first + i + 2 * MAX_BATCH, steps - 1)])
                for j in range(0, min(d, PREFETCHED_COLUMNS) + 7 if k == 0 else 0, 8):
                    prefetch(coming, j)
                z[k * MAX_BATCH + i] += dot(row(X, order[first + i]), w, d)
        loss += batch_loss(z, classes, X.shape[0], y, weight, offset, order, first, n)
        time_weight: float = end_batch(z, classes, n, state, centred, centres, schedule)
        for k in range(classes):
            for j in range(d):
                w[j] = 0.0
            for i in range(n):
                add_multiple(z[k * MAX_BATCH + i], row(X, order[first + i]), w, d)
            for j in range(d):
                add_step(row(state, j), k, classes, w[j], time_weight)
    return loss


@helper
def row_score(
    values: RealPointer,
    columns: IntegerPointer,
    size: Index,
    entries: Pointer,
    k: Index,
    classes: Index,
    l1: float,
    l2: float,
) -> float:
    score: float = 0.0
    if l1 == 0.0:
        for e in range(size):
            entry: Pointer = at(entries, int(columns[e]) * (STATE_SUMS + 2 * classes))
            scale: float = entry[STATE_PENALTY_SCALE]
            score += values[e] * entry[STATE_SUMS + k] / (entry[STATE_INV_STEP] + l2 * scale * scale)
    else:
        for e in range(size):
            entry = at(entries, int(columns[e]) * (STATE_SUMS + 2 * classes))
            score += values[e] * coefficient(entry, entry[STATE_SUMS + k], l1, l2)
    return score


@helper
def row_step(
    values: RealPointer,
    columns: IntegerPointer,
    size: Index,
    entries: PointerOut,
    k: Index,
    classes: Index,
    move: float,
    time_weight: float,
) -> None:
    for e in range(size):
        add_step(at(entries, int(columns[e]) * (STATE_SUMS + 2 * classes)), k, classes, move * values[e], time_weight)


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
    schedule: VectorOut,
    scratch: VectorOut,
) -> float:
    """As `averaging_steps_dense`. `scratch` holds MAX_BATCH values a class."""
    steps, classes = order.shape[0], (state.shape[1] - STATE_SUMS) // 2
    entries: PointerOut = row(state, 0)
    usual = usual_length(indptr)
    z: PointerOut = at(scratch, 0)
    loss: float = 0.0
    batch = int(schedule[SCHEDULE_BATCH])
    for first in range(0, steps, batch):
        n = min(batch, steps - first)
        l1: float = schedule[SCHEDULE_L1] * schedule[SCHEDULE_RATE_SUM]
        l2: float = schedule[SCHEDULE_L2] * schedule[SCHEDULE_RATE_SUM]
        begin_batch(z, classes, state, centred, centres, l1, l2)
        for i in range(n):
            prefetch_row(data, indices, indptr, order, first + i, usual)
            r, following = order[first + i], order[min(first + i + 2, steps - 1)]
            if state.shape[0] * classes > CACHED_SUMS:
                for e in range(indptr[following], indptr[following + 1]):
                    prefetch(entries, indices[e] * state.shape[1] + STATE_SUMS)
            values: RealPointer = at(data, indptr[r])
            columns: IntegerPointer = at(indices, indptr[r])
            size = indptr[r + 1] - indptr[r]
            if classes == 1:  # constant arguments give tighter loops
                z[i] += row_score(values, columns, size, entries, 0, 1, l1, l2)
            else:
                for k in range(classes):
                    z[k * MAX_BATCH + i] += row_score(values, columns, size, entries, k, classes, l1, l2)
        loss += batch_loss(z, classes, indptr.shape[0] - 1, y, weight, offset, order, first, n)
        time_weight: float = end_batch(z, classes, n, state, centred, centres, schedule)
        for i in range(n):
            r = order[first + i]
            values, columns, size = at(data, indptr[r]), at(indices, indptr[r]), indptr[r + 1] - indptr[r]
            if classes == 1:
                row_step(values, columns, size, entries, 0, 1, z[i], time_weight)
            else:
                for k in range(classes):
                    row_step(values, columns, size, entries, k, classes, z[k * MAX_BATCH + i], time_weight)
    return loss


@kernel
def averaged_coefficients(state: Table, schedule: Vector, factors: Vector, out: TableOut) -> None:
    """out[column, class] = the coefficient, from its sum less `factors[column]` times its correction."""
    classes = out.shape[1]
    for j in range(state.shape[0]):
        entry: Pointer = row(state, j)
        rate_sum: float = schedule[SCHEDULE_RATE_SUM] - factors[j] * schedule[SCHEDULE_RATE_CORRECTION]
        for k in range(classes):
            sums: float = entry[STATE_SUMS + k] - factors[j] * entry[STATE_SUMS + classes + k]
            out[j, k] = coefficient(entry, sums, schedule[SCHEDULE_L1] * rate_sum, schedule[SCHEDULE_L2] * rate_sum)


@kernel
def restart_average(state: TableOut, schedule: VectorOut, kept: float) -> None:
    """Scale the rate sum, and the part of each sum that pays the penalty, by `kept`, and restart the average.

    No coefficient changes, but later gradients count for more.
    """
    classes = (state.shape[1] - STATE_SUMS) // 2
    l1: float = schedule[SCHEDULE_L1] * schedule[SCHEDULE_RATE_SUM]
    l2: float = schedule[SCHEDULE_L2] * schedule[SCHEDULE_RATE_SUM]
    for j in range(state.shape[0]):
        entry: PointerOut = row(state, j)
        for k in range(classes):
            unpenalised: float = entry[STATE_INV_STEP] * coefficient(entry, entry[STATE_SUMS + k], l1, l2)
            entry[STATE_SUMS + k] = unpenalised + kept * (entry[STATE_SUMS + k] - unpenalised)
            entry[STATE_SUMS + classes + k] = 0.0
    schedule[SCHEDULE_RATE_SUM] *= kept
    schedule[SCHEDULE_AVERAGED], schedule[SCHEDULE_RATE_CORRECTION] = 0.0, 0.0
