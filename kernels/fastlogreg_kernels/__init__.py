"""The hot loops of fastlogreg, as checked calls on whichever backend is active.

For use inside compiled code, see `fastlogreg_kernels.jit` (Numba) and `fastlogreg_kernels.c` (Cython).
"""

from pathlib import Path

from .backends import backend
from .elementwise import log_sigmoid, sigmoid, sigmoid_derivative, soft_threshold, softmax
from .passes import loss_grad, sgd_epoch

__all__ = [
    "backend",
    "get_include",
    "log_sigmoid",
    "loss_grad",
    "sgd_epoch",
    "sigmoid",
    "sigmoid_derivative",
    "soft_threshold",
    "softmax",
]


def get_include() -> str:
    """The folder for `cythonize(include_path=[...])`, under which Cython finds `fastlogreg_kernels.c`."""
    return str(Path(__file__).parents[1])
