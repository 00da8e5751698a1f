"""One epoch of stochastic gradient descent, over the rows named in `order`.

Each step is w <- soft_threshold((1 - eta * l2) * w - eta * s * (p - y) * x, eta * l1), and the
intercept, which is last in `coef`, moves by -eta * s * (p - y).
"""

from math import nan

from .compiler import helper, kernel
from .primitives import LANES, at, larger, load, prefetch, row, smaller, splat, store
from .scalar import exp_neg, row_loss, row_residual, soft_threshold
from .types import (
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
    Vector,
    VectorOut,
)
from .vectors import dot

AHEAD = 8  # how many steps early a shuffled row is prefetched
CACHED_COLUMNS = 200_000  # beyond this, the weights are prefetched too
SMALLEST_SCALE = 1e-120  # leaves room for weights of 1e180 to be stored divided by the scale


@kernel
def sgd_epoch_dense(
    X: Matrix, y: Vector, weight: Vector, order: Positions, coef: VectorOut, eta: float, l1: float, l2: float
) -> float:
    """Update `coef`, and return the summed loss of the rows, each as it was met. Rows must be contiguous."""
    steps, d = order.shape[0], X.shape[1]
    if d > 1 and X.strides[1] != X.itemsize:
        return nan
    w: PointerOut = at(coef, 0)
    keep: Lanes = splat(1.0 - eta * l2)
    high: Lanes = splat(eta * l1)
    low: Lanes = splat(-eta * l1)
    intercept: float = w[d]
    loss: float = 0.0
    whole = d & -LANES
    for step in range(steps):
        i, later = order[step], order[min(step + AHEAD, steps - 1)]
        coming: RealPointer = row(X, later)
        prefetch(at(y, 0), later)
        prefetch(at(weight, 0), later)
        x: RealPointer = row(X, i)
        z: float = intercept + dot(x, w, d)
        s: float = weight[i] if weight.shape[0] else 1.0
        e: float = exp_neg(abs(z))
        move: float = eta * s * row_residual(z, e, y[i])
        for j in range(0, whole, LANES):
            prefetch(coming, j)
            moved: Lanes = keep * load(w, j, LANES) - splat(move) * load(x, j, LANES)
            store(w, j, LANES, moved - larger(smaller(moved, high), low))
        prefetch(coming, whole)
        prefetch(coming, d - 1)
        if whole < d:
            moved = keep * load(w, whole, d - whole) - splat(move) * load(x, whole, d - whole)
            store(w, whole, d - whole, moved - larger(smaller(moved, high), low))
        intercept -= move
        loss += s * row_loss(z, e, y[i])
    w[d] = intercept
    return loss


@kernel
def spell_out_runs(runs: Positions, length: Index, order: PositionsOut) -> None:
    """Fill `order` with the rows of each run in turn. The highest run may be short."""
    size = 0
    for k in range(runs.shape[0]):
        for i in range(runs[k] * length, min(runs[k] * length + length, order.shape[0])):
            order[size] = i
            size += 1


@helper
def usual_length(indptr: Integers) -> Index:
    """How much of a row to prefetch. Its own length would be mispredicted."""
    n = indptr.shape[0]
    return min(int(1.3 * (indptr[n - 1] - indptr[0]) / n) + 16, 512)


@helper
def prefetch_row(
    data: Reals, indices: Integers, indptr: Integers, order: Positions, step: Index, length: Index
) -> None:
    """Ask for the row that comes `AHEAD` steps later, and for the place of one that comes later still."""
    last = order.shape[0] - 1
    prefetch(at(indptr, 0), order[min(step + 2 * AHEAD, last)])
    start = indptr[order[min(step + AHEAD, last)]]
    for k in range(0, length, 16):
        prefetch(at(data, start), k)
        prefetch(at(data, start), k + 8)
        prefetch(at(indices, start), k)


@helper
def apply_penalty(state: PointerOut, active: PointerOut, count: Index, scale: float, threshold: float) -> Index:
    """Apply the pending penalty to the `count` active weights. Returns how many are not yet zero."""
    kept = 0
    for k in range(count):
        j = int(active[k])
        state[2 * j] = scale * soft_threshold(state[2 * j], threshold - state[2 * j + 1])
        state[2 * j + 1] = -1.0 if state[2 * j] == 0.0 else 0.0
        active[kept] = active[k]
        kept += state[2 * j] != 0.0
    return kept


@kernel
def sgd_epoch_csr(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    y: Vector,
    weight: Vector,
    order: Positions,
    coef: VectorOut,
    eta: float,
    l1: float,
    l2: float,
    scratch: VectorOut,
) -> float:
    """As `sgd_epoch_dense`, at the cost of each row's non-zeros. `scratch` holds 3 values a column.

    The penalty is applied lazily. All weights share one scale factor, and beside each stands the part of the cumulative
    L1 threshold that has been applied to it. Before the scale underflows, the weights that are not zero are brought up
    to date; they are listed in `active`, and the others are marked by a threshold of -1.
    An index out of range returns NaN and leaves `coef` as it was.
    """
    steps, d = order.shape[0], coef.shape[0] - 1
    state: PointerOut = at(scratch, 0)
    active: PointerOut = at(scratch, 2 * d)
    for j in range(d):
        state[2 * j], state[2 * j + 1], active[j] = coef[j], 0.0, j
    count = apply_penalty(state, active, d, 1.0, 0.0)
    intercept: float = coef[d]
    scale: float = 1.0
    threshold: float = 0.0
    loss: float = 0.0
    usual = usual_length(indptr)
    for step in range(steps):
        prefetch_row(data, indices, indptr, order, step, usual)
        later = order[min(step + AHEAD, steps - 1)]
        prefetch(at(y, 0), later)
        prefetch(at(weight, 0), later)
        following = order[min(step + 2, steps - 1)]
        if d > CACHED_COLUMNS and 0 <= indptr[following] <= indptr[following + 1] <= indices.shape[0]:
            for k in range(indptr[following], indptr[following + 1]):
                prefetch(state, 2 * indices[k])
        i = order[step]
        if not 0 <= indptr[i] <= indptr[i + 1] <= indices.shape[0]:
            return nan
        values: RealPointer = at(data, indptr[i])
        columns: IntegerPointer = at(indices, indptr[i])
        size = indptr[i + 1] - indptr[i]
        z: float = 0.0
        for k in range(size):
            if not 0 <= columns[k] < d:
                return nan
            pair: PointerOut = at(state, 2 * columns[k])
            if pair[1] < 0.0:
                active[count] = columns[k]
                count += 1
            current: float = soft_threshold(pair[0], threshold - pair[1])
            pair[0], pair[1] = current, threshold
            z += current * values[k]
        z = intercept + scale * z
        s: float = weight[i] if weight.shape[0] else 1.0
        e: float = exp_neg(abs(z))
        move: float = eta * s * row_residual(z, e, y[i])
        intercept -= move
        loss += s * row_loss(z, e, y[i])
        scale *= 1.0 - eta * l2
        threshold += eta * l1 / scale
        move /= scale
        for k in range(size):
            state[2 * columns[k]] -= move * values[k]
        if scale < SMALLEST_SCALE:
            count = apply_penalty(state, active, count, scale, threshold)
            scale, threshold = 1.0, 0.0
    apply_penalty(state, active, count, scale, threshold)
    for j in range(d):
        coef[j] = state[2 * j]
    coef[d] = intercept
    return loss
