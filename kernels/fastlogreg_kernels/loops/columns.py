"""Work by column: counting, renumbering and selecting those of a CSR matrix, and coordinate descent."""

from .compiler import kernel
from .primitives import at, row
from .scalar import soft_threshold
from .types import Index, Integers, IntegersOut, Reals, RealsOut, Table, Vector, VectorOut
from .vectors import add_multiple


@kernel
def count_columns(indices: Integers, counts: IntegersOut) -> None:
    for k in range(indices.shape[0]):
        counts[indices[k]] += 1


@kernel
def renumber_columns(indices: Integers, position: Integers, out: IntegersOut) -> None:
    for k in range(indices.shape[0]):
        out[k] = position[indices[k]]


@kernel
def select_columns(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    position: Integers,
    out_data: RealsOut,
    out_indices: IntegersOut,
    out_indptr: IntegersOut,
) -> Index:
    """Copy the entries whose column has a position that is not negative. Needs room for one more."""
    size = 0
    out_indptr[0] = 0
    for i in range(indptr.shape[0] - 1):
        for k in range(indptr[i], indptr[i + 1]):
            j = position[indices[k]]
            out_data[size], out_indices[size] = data[k], j  # writing always is faster than a branch
            size += j >= 0
        out_indptr[i + 1] = size
    return size


@kernel
def coordinate_descent(
    hessian: Table,
    grad: VectorOut,
    x: VectorOut,
    l1: Vector,
    lower: Vector,
    upper: Vector,
    sweeps: Index,
    tolerance: float,
) -> bool:
    """Lower a quadratic plus l1 * |x| within bounds, updating `x` and the quadratic's gradient there.

    Returns whether a sweep gained less than `tolerance` times all the gain so far.
    """
    size = x.shape[0]
    gained: float = 0.0
    for _ in range(sweeps):
        gain: float = 0.0
        for j in range(size):
            bend: float = hessian[j, j]
            best: float = min(max(soft_threshold(bend * x[j] - grad[j], l1[j]) / bend, lower[j]), upper[j])
            if best != x[j]:
                add_multiple(best - x[j], row(hessian, j), at(grad, 0), size)
                gain += bend * (best - x[j]) * (best - x[j])
                x[j] = best
        gained += gain
        if gain <= tolerance * gained:
            return True
    return False
