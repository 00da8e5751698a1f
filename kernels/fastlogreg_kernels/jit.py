"""The kernels for another package's `@njit` code. They allocate nothing; see docs/embedding.md."""

from .loops.csr import loss_grad_csr
from .loops.dense import loss_grad_dense
from .loops.embedded import loss_grad, sgd_epoch, sparse_loss_grad, sparse_sgd_epoch
from .loops.scalar import log_sigmoid, sigmoid, sigmoid_derivative, soft_threshold
from .loops.sgd import sgd_epoch_csr, sgd_epoch_dense

__all__ = [
    "log_sigmoid",
    "loss_grad",
    "loss_grad_csr",
    "loss_grad_dense",
    "sgd_epoch",
    "sgd_epoch_csr",
    "sgd_epoch_dense",
    "sigmoid",
    "sigmoid_derivative",
    "soft_threshold",
    "sparse_loss_grad",
    "sparse_sgd_epoch",
]
