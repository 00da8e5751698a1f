"""Epochs of dual coordinate ascent on a CSR matrix, over the rows named in `order`.

A row's dual variables, `alpha`, are class probabilities. `sums` is the total over rows of
`pull[row] * (label - alpha) * x`, and the coefficients are those sums after a soft threshold. The intercept,
last in `sums`, moves `intercept_rate` times as fast as a column of ones would. A step moves one row's `alpha`
towards the model's probabilities, as far as its `stiffness` allows. Both kernels return the summed mismatch.
"""

from .compiler import helper, kernel
from .csr import sparse_add, sparse_dot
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
def thresholded_dot(values: RealPointer, columns: IntegerPointer, size: Index, w: Pointer, threshold: float) -> float:
    if threshold == 0.0:
        return sparse_dot(values, columns, size, w)
    even: float = 0.0
    odd: float = values[size - 1] * soft_threshold(w[columns[size - 1]], threshold) if size & 1 else 0.0
    for k in range(0, size - 1, 2):
        even += values[k] * soft_threshold(w[columns[k]], threshold)
        odd += values[k + 1] * soft_threshold(w[columns[k + 1]], threshold)
    return even + odd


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
    threshold: float,
    intercept_rate: float,
) -> float:
    """Two classes. `state[row]` holds its pull, its stiffness and the second class's `alpha`."""
    steps, d = order.shape[0], sums.shape[0] - 1
    w: PointerOut = at(sums, 0)
    intercept: float = w[d]
    mismatch: float = 0.0
    usual = usual_length(indptr)
    for step in range(steps):
        prefetch(row(state, order[min(step + AHEAD, steps - 1)]), 1)
        prefetch_row(data, indices, indptr, order, step, usual)
        if d > CACHED_COLUMNS:
            following = order[min(step + 2, steps - 1)]
            for k in range(indptr[following], indptr[following + 1]):
                prefetch(w, indices[k])
        i = order[step]
        values: RealPointer = at(data, indptr[i])
        columns: IntegerPointer = at(indices, indptr[i])
        size = indptr[i + 1] - indptr[i]
        z: float = thresholded_dot(values, columns, size, w, threshold)
        p: float = sigmoid(z + intercept + (offset[i] if offset.shape[0] else 0.0))
        alpha: float = state[i, 2]
        high: float = max(p, alpha)
        low: float = min(p, alpha)
        curvature: float = high * (1.0 - low) / (1.0 + high - low) + TINY  # the steepest slope between the two
        move: float = (p - alpha) / (1.0 + state[i, 1] * curvature)
        state[i, 2] = alpha + move
        sparse_add(-state[i, 0] * move, values, columns, size, w, 0)
        intercept -= intercept_rate * state[i, 0] * move
        mismatch += state[i, 0] * (p - alpha) * (p - alpha) / curvature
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
    threshold: float,
    intercept_rate: float,
    line: VectorOut,
) -> float:
    """`state[row]` holds an `alpha` for each class. `sums[column, class]` and the scratch `line` are padded."""
    steps, d, width, classes = order.shape[0], sums.shape[0] - 1, sums.shape[1], state.shape[1] - 2
    mismatch: float = 0.0
    usual = usual_length(indptr)
    for step in range(steps):
        prefetch_row(data, indices, indptr, order, step, usual)
        i, following = order[step], order[min(step + 1, steps - 1)]
        alpha: PointerOut = at(row(state, i), 2)
        for c in range(0, width, LANES):
            prefetch(row(state, following), c + 2)
            scores: Lanes = load(row(sums, d), c, LANES)
            for k in range(indptr[i], indptr[i + 1]):
                w: Lanes = load(row(sums, indices[k]), c, LANES)
                scores += splat(data[k]) * (w - larger(smaller(w, splat(threshold)), splat(-threshold)))
            store(at(line, 0), c, LANES, scores)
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
        fraction: float = gain / (gain + state[i, 1] * length)
        add_multiple(fraction, at(line, 0), alpha, classes)
        ahead = indptr[following] - indptr[i]
        for k in range(indptr[i], indptr[i + 1]):
            coming: Pointer = row(sums, indices[min(k + ahead, indices.shape[0] - 1)])
            for c in range(0, width, 8):
                prefetch(coming, c)
            add_multiple(-state[i, 0] * fraction * data[k], at(line, 0), row(sums, indices[k]), width)
        add_multiple(-state[i, 0] * fraction * intercept_rate, at(line, 0), row(sums, d), width)
        mismatch += state[i, 0] * gain
    return mismatch
