"""Coordinate descent on a quadratic."""

from .compiler import kernel
from .primitives import at, row
from .scalar import soft_threshold
from .types import Index, Table, Vector, VectorOut
from .vectors import add_multiple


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
