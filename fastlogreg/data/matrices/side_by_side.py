"""A table of many numbers and some categories: a dense block beside a CSR block, read by their own kernels."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.checks import NO_TABLE, csr_parts
from fastlogreg_kernels.machine import COMPACT_COLUMNS

from ...model import Loss, Scaling, loss_for
from .dense import Dense
from .features import Array, Features, Moments, finish_grams, new_grams
from .sparse import Sparse


class SideBySide(Features):
    skips_zeros = True

    def __init__(self, dense: Dense, columns: Array, rest: Sparse) -> None:
        """`dense` holds these `columns`. `rest` has the full width, and stores nothing in them."""
        self.dense, self.columns, self.rest = dense, columns, rest
        self.shape, self.row_size = rest.shape, rest.row_size + dense.row_size
        self.work = 2 * (rest.work + dense.work)
        self.product_cost = dense.product_cost + (6 + 2 * rest.row_size) / self.row_size

    def csr(self) -> Sparse:
        return self._csr

    @cached_property
    def _csr(self) -> Sparse:
        both = sp.hstack((self.rest.to_scipy(), self.dense.csr().to_scipy()), "csr")
        both.indices = np.append(np.arange(self.shape[1]), self.columns).astype(both.indices.dtype)[both.indices]
        return Sparse(*csr_parts(both), self.shape[1])

    def compacted(self, n_threads: int) -> tuple[Features, Array] | None:
        return self.csr().compacted(n_threads) if self.shape[1] > COMPACT_COLUMNS else None

    def scaled_rows(self, rows: Array | slice, scaling: Scaling, dtype: type = np.float64) -> sp.csr_array:
        return self.csr().scaled_rows(rows, scaling, dtype)

    def block_rows(self, min_rows: int) -> int:
        return self.dense.block_rows(min_rows)

    def block(self, rows: slice) -> "SideBySide":
        return SideBySide(self.dense.block(rows), self.columns, self.rest.block(rows))

    def take(self, rows: Array, n_threads: int = 1) -> "SideBySide":
        return SideBySide(self.dense.take(rows, n_threads), self.columns, self.rest.take(rows, n_threads))

    def take_columns(self, columns: Array, n_threads: int = 1) -> Features:
        _, old, new = np.intersect1d(self.columns, columns, return_indices=True)
        rest = self.rest.take_columns(columns, n_threads)
        return SideBySide(self.dense.take_columns(old, n_threads), new, rest) if len(new) else rest

    def column_counts(self, n_threads: int = 1) -> Array:
        return self._joined(self.rest.column_counts(n_threads), self.shape[0])

    def centre_and_range(self, rows: Array) -> tuple[Array, Array]:
        centre, spread = map(self._joined, self.rest.centre_and_range(rows), self.dense.centre_and_range(rows))
        return centre, spread

    def first_non_finite(self) -> tuple[int, int, float] | None:
        found = self.dense.first_non_finite()
        return (found[0], self.columns[found[1]], found[2]) if found else self.rest.first_non_finite()

    def scores(self, params: Array, out: Array) -> float:
        own, other = np.zeros((len(params), len(self.columns) + 1), order="F"), np.empty(out.shape)
        own[:, :-1] = params[:, self.columns]
        total = self.dense.scores(own, out) + self.rest.scores(params, other)
        with np.errstate(all="ignore"):
            out += other
        return total

    def add_binomial(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        return self._add(loss_for(2), y, weight, offset, params, grad, curv)

    def add_softmax(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        return self._add(loss_for(len(params)), y, weight, offset, params, grad, curv)

    def _add(
        self, loss: Loss, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array
    ) -> float:
        # Both blocks get the finished scores as their offset, so that their residuals agree to the last bit.
        z = np.empty((len(y), len(params)))
        self.scores(params, z)
        z = z[:, 0] if len(params) == 1 else z
        if len(offset):
            z += offset
        loss.pass_over(self.rest)(y, weight, z, np.zeros_like(params), grad, curv)
        zeros, own = (np.zeros((len(params), len(self.columns) + 1), order="F") for _ in range(2))
        value = loss.pass_over(self.dense)(y, weight, z, zeros, own, NO_TABLE)
        grad[:, self.columns] += own[:, :-1]
        return value

    def add_transposed(self, residuals: Array, out: Array | None) -> Array:
        out = self.rest.add_transposed(residuals, out)
        out[:, self.columns] += self.dense.add_transposed(residuals, None)
        return out

    def moments(self, weighted_blocks: Iterator[tuple["SideBySide", Array]], scaling: Scaling) -> Moments:
        own_scaling, rest_scaling = self._scalings(scaling)
        total = Moments(0.0, *np.zeros((3, self.shape[1])))
        for block, weight in weighted_blocks:
            own = block.dense.moments(iter([(block.dense, weight)]), own_scaling)
            rest = block.rest.moments(iter([(block.rest, weight)]), rest_scaling)
            total = total.combined(Moments(own.total, *map(self._joined, rest[1:], own[1:])))
        return total

    def squared_row_norms(self, scaling: Scaling) -> Array:
        own_scaling, rest_scaling = self._scalings(scaling)
        return (
            self.dense.squared_row_norms(own_scaling)
            + self.rest.squared_row_norms(rest_scaling)
            - scaling.inv_scale[-1] ** 2
        )

    def add_gram(self, rows: Array, weight: Array, scaling: Scaling, gram: Array, max_squares: Array) -> None:
        (own_scaling, rest_scaling), d = self._scalings(scaling), self.shape[1]
        self.rest.add_gram(rows, weight, rest_scaling, gram, max_squares)
        kept = np.append(self.columns, d)
        own, own_max_squares = new_grams(1, own_scaling), max_squares[kept]
        self.dense.add_gram(rows, weight, own_scaling, own[0], own_max_squares)
        own = finish_grams(own, own_scaling)[0]
        own[-1, -1] = 0  # the rest has added the intercept's
        gram[np.ix_(kept, kept)] += own
        max_squares[self.columns] = own_max_squares[:-1]
        levels = self.rest.take(rows)._centred(rest_scaling).to_scipy()
        levels.data = levels.data * weight.repeat(np.diff(levels.indptr))
        cross = (levels.T @ self.dense.scaled_rows(rows, own_scaling))[:, :-1] * scaling.inv_scale[:-1, None]
        gram[:d, self.columns] += cross
        gram[self.columns, :d] += cross.T

    def _scalings(self, scaling: Scaling) -> tuple[Scaling, Scaling]:
        """The dense block's, and the rest's."""
        return scaling.take(self.columns), Scaling(self._joined(scaling.centre.copy(), 0), scaling.inv_scale)

    def _joined(self, by_column: Array, own: Array | float) -> Array:
        by_column[self.columns] = own
        return by_column
