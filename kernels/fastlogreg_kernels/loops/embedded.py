"""The passes as other packages call them: few arguments, and NaN for a call that would overrun a buffer.

`coef` and `grad` hold the intercept last. These names and signatures are stable.
"""

from math import nan

from .compiler import helper, inline
from .csr import loss_grad_csr
from .dense import loss_grad_dense
from .sgd import sgd_epoch_csr, sgd_epoch_dense
from .types import Integers, Matrix, Positions, Reals, Rows, Vector, VectorOut


@helper
def csr_sizes_agree(data: Reals, indices: Integers, indptr: Integers, y: Vector) -> bool:
    return data.shape[0] == indices.shape[0] and indptr.shape[0] == y.shape[0] + 1


@helper
def steps_are_valid(y: Vector, order: Positions, eta: float, l1: float, l2: float) -> bool:
    """Whether the rates shrink the weights, and `order` names only rows with a label in [0, 1]."""
    for step in range(order.shape[0]):
        if not (0 <= order[step] < y.shape[0] and 0.0 <= y[order[step]] <= 1.0):
            return False
    return eta >= 0.0 and l1 >= 0.0 and l2 >= 0.0 and eta * l2 < 1.0 and 0.0 * l1 == 0.0


@helper
def zero_fill(values: VectorOut) -> None:
    for j in range(values.shape[0]):
        values[j] = 0.0


@inline
def loss_grad(X: Rows, y: Vector, coef: Vector, grad: VectorOut) -> float:
    """Return the summed log loss, and write its gradient to `grad`."""
    if y.shape[0] != X.shape[0] or not grad.shape[0] == coef.shape[0] == X.shape[1] + 1:
        return nan
    zero_fill(grad)
    matrix: Matrix = X
    return loss_grad_dense(matrix, y, y[:0], y[:0], coef, grad, grad[:0])


@inline
def sparse_loss_grad(
    data: Reals, indices: Integers, indptr: Integers, y: Vector, coef: Vector, grad: VectorOut
) -> float:
    """`loss_grad` for the three arrays of a CSR matrix."""
    if not csr_sizes_agree(data, indices, indptr, y) or not grad.shape[0] == coef.shape[0] > 0:
        return nan
    zero_fill(grad)
    return loss_grad_csr(data, indices, indptr, y, y[:0], y[:0], coef, grad, grad[:0])


@inline
def sgd_epoch(X: Rows, y: Vector, order: Positions, coef: VectorOut, eta: float, l1: float, l2: float) -> float:
    """Step through the rows named in `order`, updating `coef`. Returns their summed loss, each before its step."""
    if y.shape[0] != X.shape[0] or coef.shape[0] != X.shape[1] + 1 or not steps_are_valid(y, order, eta, l1, l2):
        return nan
    matrix: Matrix = X
    return sgd_epoch_dense(matrix, y, y[:0], order, coef, eta, l1, l2)


@inline
def sparse_sgd_epoch(
    data: Reals,
    indices: Integers,
    indptr: Integers,
    y: Vector,
    order: Positions,
    coef: VectorOut,
    eta: float,
    l1: float,
    l2: float,
    scratch: VectorOut,
) -> float:
    """`sgd_epoch` for the three arrays of a CSR matrix. `scratch` holds at least 3 values a column."""
    if not csr_sizes_agree(data, indices, indptr, y) or not 0 <= 3 * (coef.shape[0] - 1) <= scratch.shape[0]:
        return nan
    if not steps_are_valid(y, order, eta, l1, l2):
        return nan
    return sgd_epoch_csr(data, indices, indptr, y, y[:0], order, coef, eta, l1, l2, scratch)
