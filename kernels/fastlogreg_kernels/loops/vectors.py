"""Operations on runs of numbers. Each takes whole vectors first, and then what is left in one more."""

from .compiler import helper
from .primitives import LANES, load, splat, store, total
from .types import Index, Lanes, Pointer, PointerOut, RealPointer


@helper
def add_up(values: Pointer, n: Index) -> float:
    sums: Lanes = splat(0.0)
    for j in range(0, n, LANES):
        sums += load(values, j, n - j)
    return total(sums)


@helper
def dot(x: RealPointer, w: Pointer, n: Index) -> float:
    even: Lanes = splat(0.0)
    odd: Lanes = splat(0.0)
    paired = n & -(2 * LANES)
    for j in range(0, paired, 2 * LANES):
        even += load(x, j, LANES) * load(w, j, LANES)
        odd += load(x, j + LANES, LANES) * load(w, j + LANES, LANES)
    for j in range(paired, n, LANES):
        even += load(x, j, n - j) * load(w, j, n - j)
    return total(even + odd)


@helper
def add_multiple(factor: float, x: RealPointer, out: PointerOut, n: Index) -> None:
    """out += factor * x."""
    factors: Lanes = splat(factor)
    whole = n & -LANES
    for j in range(0, whole, LANES):
        store(out, j, LANES, load(out, j, LANES) + factors * load(x, j, LANES))
    if whole < n:
        store(out, whole, n - whole, load(out, whole, n - whole) + factors * load(x, whole, n - whole))
