"""Epochs of dual coordinate ascent on a CSR matrix, over the rows named in `order`.

A row's dual variables, `alpha`, are class probabilities. `sums[column]` is the total over rows of
`weight * (label - alpha) * x`, and the coefficient is the penalty's proximal step from it. `steps[column]` describes
that step; a single line serves for all columns, and has no bounds. The last of `sums` is the intercept itself, which
moves at `intercept_rate`. A visit moves one row's `alpha` towards the model's probabilities, as far as its squared norm
allows. Changes to `sums` are overstated by `aggregation`. Both kernels return twice the duality gaps that they met.
`dual_layout` describes the arrays.
"""

from math import sqrt

from .compiler import helper, kernel
from .csr import sparse_add, sparse_dot
from .dual_layout import (
    DUAL_ALPHA,
    DUAL_NORM,
    DUAL_PRIORITY,
    DUAL_WEIGHT,
    STEP_LENGTH,
    STEP_LOWER,
    STEP_THRESHOLD,
    STEP_UPPER,
    VISIT_VALUES,
)
from .primitives import LANES, at, larger, load, prefetch, row, smaller, splat, store, total
from .scalar import exp_neg, sigmoid, soft_threshold
from .sgd import AHEAD, CACHED_COLUMNS, prefetch_row, usual_length
from .types import (
    Index,
    IntegerPointer,
    Integers,
    Lanes,
    Pointer,
    PointerOut,
    Positions,
    PositionsOut,
    RealPointer,
    Reals,
    Table,
    TableOut,
    Vector,
    VectorOut,
)
from .vectors import add_multiple, add_up

TINY = 1e-200


@helper
def dual_coefficient(value: float, step: Pointer) -> float:
    return min(max(soft_threshold(value, step[STEP_THRESHOLD]) * step[STEP_LENGTH], step[STEP_LOWER]), step[STEP_UPPER])


@helper
def dual_score(values: RealPointer, columns: IntegerPointer, size: Index, sums: Pointer, steps: Table) -> float:
    even: float = 0.0
    odd: float = 0.0
    if steps.shape[0] > 1:
        for k in range(size):
            even += values[k] * dual_coefficient(sums[columns[k]], row(steps, columns[k]))
        return even
    threshold: float = steps[0, STEP_THRESHOLD]
    if threshold == 0.0:
        return sparse_dot(values, columns, size, sums) * steps[0, STEP_LENGTH]
    odd = values[size - 1] * soft_threshold(sums[columns[size - 1]], threshold) if size & 1 else 0.0
    for k in range(0, size - 1, 2):
        even += values[k] * soft_threshold(sums[columns[k]], threshold)
        odd += values[k + 1] * soft_threshold(sums[columns[k + 1]], threshold)
    return (even + odd) * steps[0, STEP_LENGTH]


@kernel
def dual_coefficients(sums: Table, steps: Table, out: TableOut) -> None:
    """out[column, class], for as many columns and classes as it has."""
    for j in range(out.shape[0]):
        step: Pointer = row(steps, j if steps.shape[0] > 1 else 0)
        for c in range(out.shape[1]):
            out[j, c] = dual_coefficient(sums[j, c], step)


@kernel
def column_powers(data: Reals, indices: Integers, indptr: Integers, weight: Vector, out: TableOut) -> None:
    """Add to `out[column]` the weighted sums of its stored values to the powers 0, 1 and 2."""
    for i in range(indptr.shape[0] - 1):
        share: float = weight[i]
        for k in range(indptr[i], indptr[i + 1]):
            line: PointerOut = row(out, indices[k])
            line[0] += share
            line[1] += share * data[k]
            line[2] += share * data[k] * data[k]


@kernel
def resample(visits: Vector, seed: Index, out: PositionsOut) -> Index:
    """Put each row into `out` about `visits[row]` times, at random places. Returns how many there are."""
    count = 0
    due: float = 0.5
    for i in range(visits.shape[0]):
        due += visits[i]
        while due >= 1.0 and count < out.shape[0]:
            seed = (seed * 1103515245 + 12345) & 2147483647
            place = (seed * (count + 1)) >> 31
            out[count] = out[place]
            out[place] = i
            count, due = count + 1, due - 1.0
    return count


@kernel
def squared_lengths(data: Reals, indptr: Integers, out: VectorOut) -> None:
    for i in range(out.shape[0]):
        squares: Lanes = splat(0.0)
        for k in range(indptr[i], indptr[i + 1], LANES):
            values: Lanes = load(at(data, 0), k, indptr[i + 1] - k)
            squares += values * values
            prefetch(at(data, k), 256)
        out[i] = total(squares)


@kernel
def pool_sums(sums: VectorOut, copies: Table, share: float) -> None:
    """Add to `sums` this share of the change in each thread's copy of them."""
    for j in range(0, sums.shape[0], LANES):
        count = sums.shape[0] - j
        before: Lanes = load(at(sums, 0), j, count)
        change: Lanes = splat(0.0)
        for thread in range(copies.shape[0]):
            change += load(row(copies, thread), j, count) - before
        store(at(sums, 0), j, count, before + splat(share) * change)


@kernel
def dual_epoch(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    order: Positions,
    offset: Vector,
    state: TableOut,
    sums: VectorOut,
    steps: Table,
    intercept_rate: float,
    aggregation: float,
) -> float:
    """Two classes. A row has only the second's `alpha`."""
    count, d = order.shape[0], sums.shape[0] - 1
    w: PointerOut = at(sums, 0)
    intercept: float = w[d]
    mismatch: float = 0.0
    usual = usual_length(indptr)
    for step in range(count):
        prefetch(row(state, order[min(step + AHEAD, count - 1)]), 1)
        prefetch_row(data, indices, indptr, order, step, usual)
        if d > CACHED_COLUMNS:
            following = order[min(step + 2, count - 1)]
            for k in range(indptr[following], indptr[following + 1]):
                prefetch(w, indices[k])
        i = order[step]
        values: RealPointer = at(data, indptr[i])
        columns: IntegerPointer = at(indices, indptr[i])
        size = indptr[i + 1] - indptr[i]
        z: float = dual_score(values, columns, size, w, steps)
        p: float = sigmoid(z + intercept + (offset[i] if offset.shape[0] else 0.0))
        alpha: float = state[i, DUAL_ALPHA]
        high: float = max(p, alpha)
        low: float = min(p, alpha)
        curvature: float = high * (1.0 - low) / (1.0 + high - low) + TINY  # the steepest slope between the two
        damping: float = 1.0 + aggregation * state[i, DUAL_NORM] * curvature
        move: float = (p - alpha) / damping
        change: float = -aggregation * state[i, DUAL_WEIGHT] * move
        sparse_add(change, values, columns, size, w, 0)
        intercept += intercept_rate * change
        gap: float = state[i, DUAL_WEIGHT] * (p - alpha) * (p - alpha) / curvature
        state[i, DUAL_ALPHA], state[i, DUAL_PRIORITY] = alpha + move, sqrt(gap * damping / (size + VISIT_VALUES))
        mismatch += gap
    w[d] = intercept
    return mismatch


@kernel
def softmax_dual_epoch(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    order: Positions,
    offset: Table,
    state: TableOut,
    sums: TableOut,
    steps: Table,
    intercept_rate: float,
    aggregation: float,
    line: VectorOut,
) -> float:
    """`state[row]` holds an `alpha` for each class. `sums[column, class]` and the scratch `line` are padded."""
    count, d, width, classes = order.shape[0], sums.shape[0] - 1, sums.shape[1], state.shape[1] - DUAL_ALPHA
    varied = 1 if steps.shape[0] > 1 else 0
    mismatch: float = 0.0
    usual = usual_length(indptr)
    for step in range(count):
        prefetch_row(data, indices, indptr, order, step, usual)
        i, following = order[step], order[min(step + 1, count - 1)]
        alpha: PointerOut = at(row(state, i), DUAL_ALPHA)
        for c in range(0, width, LANES):
            prefetch(row(state, following), c + DUAL_ALPHA)
            scores: Lanes = splat(0.0)
            for k in range(indptr[i], indptr[i + 1]):
                w: Lanes = load(row(sums, indices[k]), c, LANES)
                own: Pointer = row(steps, indices[k] * varied)
                w = (w - larger(smaller(w, splat(own[STEP_THRESHOLD])), splat(-own[STEP_THRESHOLD]))) * splat(
                    own[STEP_LENGTH]
                )
                scores += splat(data[k]) * smaller(larger(w, splat(own[STEP_LOWER])), splat(own[STEP_UPPER]))
            store(at(line, 0), c, LANES, scores + load(row(sums, d), c, LANES))
        for c in range(offset.shape[1]):
            line[c] += offset[i, c]
        top: float = line[0]
        for c in range(classes):
            top = max(top, line[c])
        for c in range(width):
            line[c] = exp_neg(top - line[c]) if c < classes else 0.0
        share: float = 1.0 / add_up(at(line, 0), width)
        gain: float = TINY
        length: float = 0.0
        for c in range(classes):
            p: float = line[c] * share
            line[c] = p - alpha[c]
            gain += line[c] * line[c] / (max(p, alpha[c]) + TINY)
            length += line[c] * line[c]
        fraction: float = gain / (gain + aggregation * state[i, DUAL_NORM] * length)
        change: float = -aggregation * state[i, DUAL_WEIGHT] * fraction
        add_multiple(fraction, at(line, 0), alpha, classes)
        ahead = indptr[following] - indptr[i]
        for k in range(indptr[i], indptr[i + 1]):
            coming: Pointer = row(sums, indices[min(k + ahead, indices.shape[0] - 1)])
            for c in range(0, width, 8):
                prefetch(coming, c)
            add_multiple(change * data[k], at(line, 0), row(sums, indices[k]), width)
        add_multiple(change * intercept_rate, at(line, 0), row(sums, d), width)
        gap: float = state[i, DUAL_WEIGHT] * gain
        state[i, DUAL_PRIORITY] = sqrt(gap / fraction / (indptr[i + 1] - indptr[i] + VISIT_VALUES))
        mismatch += gap
    return mismatch
