"""Minimise a quadratic plus l1 * |x| within bounds. Matrices are square, with their lines `size` apart."""

from math import inf, sqrt

from .compiler import helper, kernel
from .primitives import at, row
from .scalar import soft_threshold
from .types import Index, Pointer, PointerOut, Table, Vector, VectorOut
from .vectors import add_multiple, dot

LOST_PIVOT = 1e-13  # of the diagonal: about the rounding of a Gram matrix
WEAK_PIVOT = 1e-8  # a pivot under this part of its diagonal entry has lost half its digits
SOLVE_ROUNDING = 1e-14  # of the terms of a gradient
FLAT_DERIVATIVE = 1e-6  # of the L1 terms in a directional derivative: under this its sign may be rounding
SWEEP_TOLERANCE = 1e-6  # loose, since coordinate descent need only find the active set
MIN_SWEEP_BUDGET = 10  # and one more for every four coefficients, as the solve that follows costs more too
MAX_SUBSPACE_SOLVES = 30  # rounding can make an active-set method cycle

# The outcomes of `cholesky_solve`.
STRONG_FACTOR = 0
WEAK_FACTOR = 1
SINGULAR_FACTOR = 2


@helper
def sweep_coordinates(
    hessian: Pointer,
    size: Index,
    grad: PointerOut,
    x: PointerOut,
    l1: Pointer,
    lower: Pointer,
    upper: Pointer,
    sweeps: Index,
    tolerance: float,
) -> bool:
    total_gain: float = 0.0
    for _ in range(sweeps):
        gain: float = 0.0
        for j in range(size):
            diagonal: float = hessian[j * size + j]
            best: float = min(max(soft_threshold(diagonal * x[j] - grad[j], l1[j]) / diagonal, lower[j]), upper[j])
            if best != x[j]:
                add_multiple(best - x[j], at(hessian, j * size), grad, size)
                gain += diagonal * (best - x[j]) * (best - x[j])
                x[j] = best
        total_gain += gain
        if gain <= tolerance * total_gain:
            return True
    return False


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
    """Lower the function, updating `x` and the quadratic's gradient there.

    Returns whether a sweep gained less than `tolerance` times all the gain so far.
    """
    return sweep_coordinates(
        row(hessian, 0), x.shape[0], at(grad, 0), at(x, 0), at(l1, 0), at(lower, 0), at(upper, 0), sweeps, tolerance
    )


@helper
def cholesky_solve(factor: PointerOut, size: Index, least_pivot: float) -> Index:
    """Factor a lower triangle in place, and overwrite the right-hand side in the line after it with the solution.

    Returns WEAK_FACTOR if a pivot is under `least_pivot` or has lost half its digits. If one has lost them all, it
    returns SINGULAR_FACTOR, and the solution is a null vector.
    """
    solution: PointerOut = at(factor, size * size)
    outcome, rank = STRONG_FACTOR, size
    for j in range(size):
        line: PointerOut = at(factor, j * size)
        diagonal: float = line[j]
        for i in range(j, size + 1):
            factor[i * size + j] -= dot(at(factor, i * size), line, j)
        if not line[j] > LOST_PIVOT * diagonal:
            line[j] = 1.0
            for i in range(size):
                solution[i] = 1.0 if i == j else 0.0
            outcome, rank = SINGULAR_FACTOR, j + 1
            break
        outcome = outcome if line[j] > max(WEAK_PIVOT * diagonal, least_pivot) else WEAK_FACTOR
        line[j] = 1.0 / sqrt(line[j])
        for i in range(j + 1, size + 1):
            factor[i * size + j] *= line[j]
    for back in range(rank):
        j = rank - 1 - back
        solution[j] *= factor[j * size + j]
        add_multiple(-solution[j], at(factor, j * size), solution, j)
    return outcome


@helper
def find_free(x: Pointer, l1: Pointer, lower: Pointer, upper: Pointer, size: Index, free: PointerOut) -> Index:
    """List the coefficients that are neither on a bound nor at zero under L1, and return how many."""
    count = 0
    for j in range(size):
        if lower[j] < x[j] < upper[j] and (x[j] != 0.0 or l1[j] == 0.0):
            free[count] = j
            count += 1
    return count


@helper
def orient_null_vector(null: PointerOut, count: Index, free: Pointer, grad: Pointer, x: Pointer, l1: Pointer) -> None:
    """Make it a descent direction; or if the function is flat along it, point it at the nearest zero under L1."""
    derivative: float = 0.0
    scale: float = 0.0
    nearest: float = 0.0
    for a in range(count):
        j = int(free[a])
        derivative += null[a] * (grad[j] + (l1[j] if x[j] > 0.0 else -l1[j]))
        scale += abs(null[a]) * l1[j]
        if l1[j] > 0.0 and abs(null[a] / x[j]) > abs(nearest):
            nearest = null[a] / x[j]
    if (nearest if abs(derivative) < FLAT_DERIVATIVE * scale else derivative) > 0.0:
        for a in range(count):
            null[a] = -null[a]


@helper
def minimize_quadratic(
    hessian: Pointer,
    size: Index,
    grad: PointerOut,
    x: PointerOut,
    l1: Pointer,
    lower: Pointer,
    upper: Pointer,
    nonsmooth: bool,
    least_pivot: float,
    scratch: PointerOut,
) -> bool:
    """Update `x` and `grad`. Returns whether the KKT conditions hold to rounding, by a well-conditioned solve.

    Coordinate descent finds which coefficients are free. It is slow on correlated columns, so it alternates with
    exact solves on those, each cut short at the first breakpoint: a bound, or zero under L1.
    `nonsmooth` says whether any coefficient has L1 or a bound. `scratch` holds `size` * (`size` + 3) values.
    """
    free: PointerOut = scratch
    breakpoints: PointerOut = at(scratch, size)
    factor: PointerOut = at(scratch, 2 * size)
    blocked: bool = False
    magnitude: float = 0.0  # times sqrt(H[j, j]), this bounds the terms summed in grad[j], and so its rounding
    for j in range(size):
        magnitude += sqrt(hessian[j * size + j]) * abs(x[j])
    for _ in range(MAX_SUBSPACE_SOLVES):
        if nonsmooth and not blocked:
            sweep_coordinates(hessian, size, grad, x, l1, lower, upper, MIN_SWEEP_BUDGET + size // 4, SWEEP_TOLERANCE)
        count = find_free(x, l1, lower, upper, size, free)
        step: PointerOut = at(factor, count * count)
        for a in range(count):
            j = int(free[a])
            step[a] = -grad[j] - (l1[j] if x[j] > 0.0 else -l1[j])
            for b in range(a + 1):
                factor[a * count + b] = hessian[j * size + int(free[b])]
        outcome = cholesky_solve(factor, count, least_pivot)
        length: float = 1.0
        if outcome == SINGULAR_FACTOR:
            orient_null_vector(step, count, free, grad, x, l1)
            length = inf
        for a in range(count):
            j = int(free[a])
            if step[a] > 0.0:
                breakpoints[a] = min(upper[j], 0.0 if l1[j] > 0.0 and x[j] < 0.0 else inf)
            else:
                breakpoints[a] = max(lower[j], 0.0 if l1[j] > 0.0 and x[j] > 0.0 else -inf)
            length = min(length, abs((breakpoints[a] - x[j]) / step[a]))
        if length == inf:
            return False
        for a in range(count):
            j = int(free[a])
            moved: float = (
                breakpoints[a] if abs((breakpoints[a] - x[j]) / step[a]) <= length else x[j] + length * step[a]
            )
            add_multiple(moved - x[j], at(hessian, j * size), grad, size)
            magnitude += sqrt(hessian[j * size + j]) * abs(moved - x[j])
            x[j] = moved
        blocked = length < 1.0 or outcome == SINGULAR_FACTOR
        optimal: bool = not blocked
        for j in range(size):
            noise: float = SOLVE_ROUNDING * (l1[j] + sqrt(hessian[j * size + j]) * magnitude)
            optimal = optimal and (x[j] == upper[j] or -grad[j] - (l1[j] if x[j] >= 0.0 else -l1[j]) <= noise)
            optimal = optimal and (x[j] == lower[j] or grad[j] - (l1[j] if x[j] <= 0.0 else -l1[j]) <= noise)
        if optimal or not nonsmooth:
            return optimal and outcome == STRONG_FACTOR
    return False
