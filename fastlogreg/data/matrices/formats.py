"""From any of SciPy's sparse formats to CSR. Its conversions trust the arrays, and so can crash on corrupt ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp


def as_csr(X: Any) -> Any:
    """The indices of the result are still to be checked, as are those of a CSC matrix beforehand."""
    if X.format == "csr":
        return X
    with _named_faults(X):
        return CHECKS.get(X.format, lambda X: X)(X).tocsr()


def transposed(X: Any) -> Any:
    """The CSR matrix that shares the arrays of a CSC matrix."""
    with _named_faults(X):
        return X.T


@contextmanager
def _named_faults(X: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"X is a corrupt {X.format.upper()} matrix: {str(error).rstrip('.')}.") from None


def _checked_bsr(X: Any) -> Any:
    if np.ndim(X.data) != 3 or not all(X.blocksize) or np.remainder(X.shape, X.blocksize).any():
        raise ValueError("its blocks do not tile its shape")
    X = sp.bsr_array((X.data, X.indices, X.indptr), X.shape)
    if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy skips this if the last entry is not positive
        raise ValueError("indptr must not fall")
    X.check_format(full_check=True)
    return X


def _checked_dia(X: Any) -> Any:
    data, offsets = np.asarray(X.data), np.asarray(X.offsets)
    if data.ndim != 2 or offsets.shape != data.shape[:1] or offsets.dtype.kind not in "iu":
        raise ValueError("it needs one whole offset for each row of its data")
    inside = (offsets > -X.shape[0]) & (offsets < X.shape[1])  # the others hold nothing, and may overflow an index
    return sp.dia_array((data[inside], offsets[inside]), X.shape)


def _checked_lil(X: Any) -> Any:
    if len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data)):
        raise ValueError("the lengths of its rows and data do not fit each other and its shape")
    return X


def _checked_coo(X: Any) -> Any:
    return sp.coo_array((X.data, X.coords), X.shape)


CHECKS = {"bsr": _checked_bsr, "dia": _checked_dia, "lil": _checked_lil, "coo": _checked_coo}  # DOK goes by way of COO
