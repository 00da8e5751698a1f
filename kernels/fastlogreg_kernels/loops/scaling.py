"""Between the data's own units and scaled columns, x * inv_scale - shift.

Scaled tables are `[class, column]`, and those in the data's units `[column, class]`. The intercept comes last.
"""

from .compiler import kernel
from .primitives import LANES, at, load, row, splat, store, total
from .types import Lanes, Table, TableOut, Vector


@kernel
def unscale_coefficients(theta: Table, inv_scale: Vector, shift: Vector, params: TableOut) -> None:
    d = inv_scale.shape[0] - 1
    for k in range(theta.shape[0]):
        params[d, k] = theta[k, d] * inv_scale[d]
    for j in range(d):
        for k in range(theta.shape[0]):
            params[j, k] = theta[k, j] * inv_scale[j]
            if shift[j] != 0.0:
                params[d, k] -= theta[k, j] * shift[j]


@kernel
def scale_gradient(raw: Table, inv_scale: Vector, shift: Vector, noise: float, grad: TableOut) -> None:
    """For a gradient. On a constant column, whose shift is 1, centring leaves only `noise`, which is dropped."""
    d = inv_scale.shape[0] - 1
    for j in range(d + 1):
        for k in range(grad.shape[0]):
            value: float = raw[j, k] * inv_scale[j] - raw[d, k] * shift[j]
            grad[k, j] = 0.0 if abs(abs(shift[j]) - 1.0) < 1e-15 and abs(value) < noise else value


@kernel
def add_ridge(theta: Table, l2: Vector, grad: TableOut) -> float:
    """Add the gradient of the L2 penalty, and return its value."""
    size = l2.shape[0]
    sums: Lanes = splat(0.0)
    for k in range(theta.shape[0]):
        for j in range(0, size, LANES):
            values: Lanes = load(row(theta, k), j, size - j)
            pull: Lanes = values * load(at(l2, 0), j, size - j)
            store(row(grad, k), j, size - j, load(row(grad, k), j, size - j) + pull)
            sums += pull * values
    return 0.5 * total(sums)
