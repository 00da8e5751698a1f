"""A CSC matrix, which gives scores where it lies. A fit needs rows, and converts it to CSR."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import check_indices, csr_parts
from fastlogreg_kernels.machine import ROW_WORK, SPARSE_VALUE_WORK, THREAD_WORK
from fastlogreg_kernels.threads import map_shares

from .features import Array, Scorable
from .formats import transposed
from .sparse import Sparse


class Csc(Scorable):
    def __init__(self, X: Any) -> None:
        self.X, self.by_column = X, csr_parts(transposed(X))
        check_indices(*self.by_column[1:], X.shape[0])  # SciPy's conversion trusts them
        self.shape, self.work = X.shape, SPARSE_VALUE_WORK * int(X.indptr[-1] - X.indptr[0]) + ROW_WORK * X.shape[0]

    def csr(self) -> Sparse:
        return Sparse(*csr_parts(self.X.tocsr()), self.shape[1])

    def first_non_finite(self) -> tuple[int, int, float] | None:
        return self.csr().first_non_finite()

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
