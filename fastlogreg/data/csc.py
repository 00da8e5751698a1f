"""A CSC matrix. It gives scores where it lies, and is converted to CSR, once, for whatever needs rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import check_indices, csr_parts
from fastlogreg_kernels.passes import THREAD_WORK
from fastlogreg_kernels.threads import map_shares

from .features import Array
from .formats import transposed
from .sparse import Sparse


class Csc(Sparse):
    def __init__(self, X: Any) -> None:
        self.X, self.by_column = X, csr_parts(transposed(X))
        check_indices(*self.by_column[1:], X.shape[0])  # SciPy's conversion trusts them
        self._measure(X.shape, slice(0, int(X.indptr[-1] - X.indptr[0])))

    @cached_property
    def parts(self) -> tuple[Array, Array, Array]:  # type: ignore[override]
        return csr_parts(self.X.tocsr())

    def scorer(self, params: Array, n_threads: int) -> Callable[[slice], Array | None]:
        (data, indices, indptr), (n, d) = self.by_column, self.shape

        def add_up(shares: Iterator[slice]) -> Array:
            out = np.zeros((len(params), n))
            for columns in shares:
                ends = indptr[columns.start : columns.stop + 1]
                for coef, scores in zip(params, out, strict=True):
                    compiled.add_scores_csc(data, indices, ends, coef[columns].copy(), scores)
            return out

        shares = map_shares(add_up, d, 1 + d * THREAD_WORK // self.work, min(n_threads, 1 + self.work // THREAD_WORK))
        with np.errstate(all="ignore"):
            known = sum(shares, params[:, -1:]).T
        return lambda rows: known[rows].copy() if np.isfinite(known[rows]).all() else None
