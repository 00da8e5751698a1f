"""What the kernels need of their arguments, and the errors for arguments that fall short."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .backends import compiled

Array = NDArray[Any]

NO_VECTOR = np.empty(0)  # stands for an optional argument that is left out
NO_TABLE = np.empty((0, 0))
FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def real_array(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def vector(values: ArrayLike, name: str, length: int) -> Array:
    array = real_array(values, name)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {array.shape}.")
    return array


def optional_vector(values: ArrayLike | None, name: str, length: int) -> Array:
    return NO_VECTOR if values is None else vector(values, name, length)


def packed(values: Array, dtype: type) -> Array:
    """`values` as the kernels take a vector: contiguous, aligned and of this type, copied only if need be."""
    ready = values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned
    return values if ready else np.array(values, dtype, order="C")


def doubles(values: Array) -> Array:
    return packed(values, np.float64)


def is_readable(X: Array) -> bool:
    """Whether the dense kernels can read this matrix where it lies. It need not be aligned, as Dask's often are not."""
    (down, across), size = X.strides, X.itemsize
    return X.dtype in FLOATS and ((size in X.strides and not (down | across) % size) or not X.size)


def float_type(dtype: np.dtype[Any]) -> type:
    """The smaller float type that holds these values exactly."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def readable(X: Array) -> Array:
    """`X` as the dense kernels can read it, copied only if need be."""
    return X if is_readable(X) else np.array(X, float_type(X.dtype))


def copy_rows(values: Array, rows: Array) -> Array:
    """`values[rows]`. `take` is the faster, but would copy any but a plain array whole."""
    return values.take(rows, axis=0) if values.flags.c_contiguous and values.flags.aligned else values[rows]


def row_major(X: Array, rows: Array | None = None) -> Array:
    """As `readable`, with contiguous rows; or a copy of just these `rows`."""
    if X.strides[0] == X.itemsize != X.strides[1] and is_readable(X):
        rows = np.arange(len(X)) if rows is None else packed(rows, np.int64)
        compiled.take_rows(X, rows, out := np.empty((len(rows), X.shape[1]), X.dtype))
        return out
    X = X if rows is None else copy_rows(X, rows)
    return X if is_readable(X) and X.strides[1] == X.itemsize else np.array(X, float_type(X.dtype), order="C")


def csr_parts(X: Any) -> tuple[Array, Array, Array]:
    """The arrays of a SciPy CSR matrix, as the kernels take them. Their values are not checked."""
    data, indices, indptr = real_array(X.data, "X"), np.asarray(X.indices), np.asarray(X.indptr)
    if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
        raise TypeError("The index arrays of X must hold integers.")
    if data.ndim != 1 or indices.shape != data.shape or indptr.shape != (X.shape[0] + 1,):
        raise ValueError("X is corrupt: the lengths of its data, indices and indptr do not fit its shape.")
    integer = np.int32 if indices.dtype == indptr.dtype == np.int32 else np.int64
    real = float_type(data.dtype)
    return packed(data, real), packed(indices, integer), packed(indptr, integer)


def check_indices(indices: Array, indptr: Array, n_columns: int) -> None:
    if not compiled.is_valid_csr(indices, indptr, n_columns):
        raise ValueError("X is corrupt: a column index is out of range, or indptr does not rise within its data.")
