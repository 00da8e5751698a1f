"""A CSR matrix. Columns may be unsorted or repeated within a row; the arrays are never changed."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.machine import CALL_WORK, COMPACT_COLUMNS, ROW_WORK, SPARSE_PRODUCT_WORK, SPARSE_VALUE_WORK
from fastlogreg_kernels.threads import map_shares

from ...model import Scaling
from .features import Array, Features, Moments, aligned_zeros, middle

FAR_FROM_ZERO = 100  # a column is centred only if its values lie this many times their spread from zero


class Sparse(Features):
    product_cost, skips_zeros = SPARSE_PRODUCT_WORK, True

    def __init__(self, data: Array, indices: Array, indptr: Array, n_columns: int) -> None:
        self.parts = data, indices, indptr
        self.shape, self.stored = (len(indptr) - 1, n_columns), slice(int(indptr[0]), int(indptr[-1]))
        self.n_stored = self.stored.stop - self.stored.start
        self.row_size = self.n_stored / max(1, self.shape[0])
        self.work = SPARSE_VALUE_WORK * self.n_stored + ROW_WORK * self.shape[0]

    @classmethod
    def of(cls, X: sp.csr_array) -> "Sparse":
        return cls(X.data, X.indices, X.indptr, X.shape[1])

    def to_scipy(self) -> sp.csr_array:
        data, indices, indptr = self.parts
        return sp.csr_array((data[self.stored], indices[self.stored], indptr - indptr[0]), self.shape)

    def csr(self) -> "Sparse":
        return self

    def even_cuts(self, count: int) -> list[int]:
        n, indptr = self.shape[0], self.parts[2]

        def work_before(row: int) -> int:
            return SPARSE_VALUE_WORK * (int(indptr[row]) - self.stored.start) + ROW_WORK * row

        cuts = [0]
        for k in range(1, count):  # no run is empty
            cuts.append(bisect_left(range(n), self.work * k / count, cuts[-1] + 1, n - count + k, key=work_before))
        return [*cuts, n]

    def block_rows(self, min_rows: int) -> int:
        return max(min_rows, 4 * super().block_rows(1))

    def canonical(self) -> "Sparse":
        X = self.to_scipy()
        if X.has_canonical_format:
            return self
        X = X.astype(np.float64)
        X.sum_duplicates()
        return Sparse.of(X)

    def block(self, rows: slice) -> "Sparse":
        return Sparse(*self.parts[:2], self.parts[2][rows.start : rows.stop + 1], self.shape[1])

    def take(self, rows: Array, n_threads: int = 1) -> "Sparse":
        return Sparse.of(self.to_scipy()[rows])

    def take_columns(self, columns: Array, n_threads: int = 1) -> "Sparse":
        (data, indices, indptr), position = self.parts, self._positions(columns)
        n_threads = min(n_threads, 1 + self.work // CALL_WORK, self.shape[0])
        out = np.empty(self.n_stored + n_threads, data.dtype), np.empty(self.n_stored + n_threads, indices.dtype)

        def select(shares: Iterator[slice]) -> tuple[int, Array]:
            """Each thread writes from where its rows could start at the latest."""
            rows = next(shares, slice(0, 0))
            spare = -(-rows.start * n_threads // self.shape[0])  # one for each thread before, which the kernel needs
            start, ends = indptr[rows.start] - indptr[0] + spare, np.empty(rows.stop - rows.start + 1, indptr.dtype)
            compiled.select_columns(*self.block(rows).parts, position, out[0][start:], out[1][start:], ends)
            return start, ends

        size, pieces = 0, [np.zeros(1, indptr.dtype)]
        for start, ends in map_shares(select, self.shape[0], self.shape[0], n_threads):
            for array in out if start else ():
                array[size : size + ends[-1]] = array[start : start + ends[-1]]
            pieces.append(ends[1:] + size)
            size += int(ends[-1])
        for array in out:
            array.resize(size, refcheck=False)
        return Sparse(*out, np.concatenate(pieces), len(columns))

    def column_counts(self, n_threads: int = 1) -> Array:
        _, indices, indptr = self.parts

        def count(blocks: Iterator[slice]) -> Array:
            counts = np.zeros(self.shape[1], indices.dtype)
            for rows in blocks:
                compiled.count_columns(indices[indptr[rows.start] : indptr[rows.stop]], counts)
            return counts

        return np.sum(self.map_blocks(count, n_threads), axis=0)

    def compacted(self, n_threads: int) -> tuple["Sparse", Array] | None:
        """Frequent columns come first, so that they share cache lines."""
        if self.shape[1] <= COMPACT_COLUMNS or not self.n_stored:
            return None
        data, indices, indptr = self.parts
        counts = self.column_counts(n_threads)
        used = np.flatnonzero(counts)
        columns = used[np.argsort((-2 * np.log2(counts[used], dtype=np.float32)).astype(np.int8), kind="stable")]
        position, renumbered = self._positions(columns), np.zeros(len(indices), indices.dtype)

        def renumber(blocks: Iterator[slice]) -> None:
            for rows in blocks:
                stored = slice(indptr[rows.start], indptr[rows.stop])
                compiled.renumber_columns(indices[stored], position, renumbered[stored])

        self.map_blocks(renumber, n_threads)
        return Sparse(data, renumbered, indptr, len(columns)), columns

    def centre_and_range(self, rows: Array) -> tuple[Array, Array]:
        sample = self.take(rows)
        data, indices, _ = sample.parts
        centre, spread = np.zeros((2, self.shape[1]))
        np.maximum.at(spread, indices, np.abs(data, dtype=np.float64))
        full = np.flatnonzero(sample.column_counts() >= len(rows))
        if len(full):
            values = sample.take_columns(full).to_scipy().toarray()
            typical = middle(values)
            furthest = np.abs(values - typical).max(axis=0)
            far = np.abs(typical) > FAR_FROM_ZERO * furthest
            centre[full[far]], spread[full[far]] = typical[far], furthest[far]
        return centre, spread

    def first_non_finite(self) -> tuple[int, int, float] | None:
        data, indices, indptr = self.parts
        for k in self.stored.start + np.flatnonzero(~np.isfinite(data[self.stored]))[:1]:
            return int(np.searchsorted(indptr, k, side="right")) - 1, indices[k], data[k]
        return None

    def scores(self, params: Array, out: Array) -> float:
        if len(params) == 1:
            return compiled.scores_csr(*self.parts, params[0], out.reshape(-1))
        return compiled.class_scores_csr(*self.parts, params.T, out)

    def add_binomial(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        return compiled.loss_grad_csr(*self.parts, y, weight, offset, params[0], grad[0], curv.reshape(-1))

    def add_softmax(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        y = y.reshape(-1)
        scratch = np.empty((len(params), 40)), np.empty(len(params))
        return compiled.softmax_loss_grad_csr(*self.parts, y, weight, offset, params.T, grad.T, curv, *scratch)

    def add_transposed(self, residuals: Array, out: Array | None) -> Array:
        out = aligned_zeros(self.shape[1], residuals.shape[1]).T if out is None else out
        if len(out) == 1:
            compiled.add_scores_csc(*self.parts, residuals.reshape(-1), out[0])
        else:
            compiled.add_transposed_csr(*self.parts, residuals, out.T)
        return out

    def scaled_rows(self, rows: Array | slice, scaling: Scaling, dtype: type = np.float64) -> sp.csr_array:
        X = Sparse.of(self.to_scipy()[rows])._centred(scaling).to_scipy()
        ends, last = X.indptr[1:], self.shape[1]
        data, indices = np.insert(X.data.astype(np.float64), ends, 1), np.insert(X.indices, ends, last)
        indptr = X.indptr + np.arange(len(X.indptr))
        return sp.csr_array((data * scaling.inv_scale[indices], indices, indptr), (len(ends), last + 1), dtype)

    def squared_lengths(self, factors: Array, n_threads: int) -> Array:
        """Of the rows, with each column's square times its factor. One factor serves for all."""
        out, roots = np.zeros(self.shape[0]), np.sqrt(factors)

        def measure(blocks: Iterator[slice]) -> None:
            for rows in blocks:
                data, indices, indptr = self.block(rows).parts
                if len(factors) > 1:
                    compiled.row_norms_csr(data, indices, indptr, roots, out[rows])
                else:
                    compiled.squared_lengths(data, indptr, out[rows])

        self.map_blocks(measure, n_threads, 0.25)
        return out if len(factors) > 1 else out * factors

    def column_powers(self, weight: Array, n_threads: int) -> Array:
        """The weighted sums of each column's stored values to the powers 0, 1 and 2."""

        def add_up(blocks: Iterator[slice]) -> Array:
            out = np.zeros((self.shape[1], 3))
            for rows in blocks:
                compiled.column_powers(*self.block(rows).parts, weight[rows], out)
            return out

        return np.sum(self.map_blocks(add_up, n_threads), axis=0).T

    def median_square(self, factors: Array) -> float:
        """Of a few hundred of the values that are not zero, each times its column's factor."""
        values, columns = (part[self.stored][:: 1 + self.n_stored // 211] for part in self.parts[:2])
        squares = np.square(values, dtype=np.float64) * factors.take(columns, mode="clip")
        squares = np.sort(squares[squares > 0])
        return float(squares[len(squares) // 2]) if len(squares) else 1.0

    def dual_epoch(self, order: Array, offset: Array, state: Array, sums: Array, *rule: Any) -> float:
        """Visits of dual coordinate ascent, in pieces short enough for Ctrl-C. The arguments are the kernels'."""
        mismatch, line = 0.0, np.empty(sums.shape[1])
        step = 1 + 10 * CALL_WORK * self.shape[0] // (self.work * sums.shape[1])
        for rows in (order[start : start + step] for start in range(0, len(order), step)):
            if sums.shape[1] == 1:
                mismatch += compiled.dual_epoch(*self.parts, rows, offset, state, sums.reshape(-1), *rule)
            else:
                mismatch += compiled.softmax_dual_epoch(*self.parts, rows, offset, state, sums, *rule, line)
        return mismatch

    def moments(self, weighted_blocks: Iterator[tuple["Sparse", Array]], scaling: Scaling) -> Moments:
        total, out = 0.0, np.zeros((self.shape[1], 4))
        out[:, 3] = scaling.inv_scale[:-1]
        for block, weight in weighted_blocks:
            compiled.moments_csr(*block._centred(scaling).parts, weight, out)
            total += weight.sum()
        return Moments(total, *out[:, :3].T.copy())

    def squared_row_norms(self, scaling: Scaling) -> Array:
        out = np.full(self.shape[0], scaling.inv_scale[-1] ** 2)
        compiled.row_norms_csr(*self._centred(scaling).parts, scaling.inv_scale, out)
        return out

    def add_gram(self, rows: Array, weight: Array, scaling: Scaling, gram: Array, max_squares: Array) -> None:
        source = self
        if scaling.centre.any():
            source, rows = self.take(rows)._centred(scaling), np.arange(len(rows))
        compiled.gram_csr(*source.parts, rows, weight, scaling.inv_scale, gram, max_squares)

    def _centred(self, scaling: Scaling) -> "Sparse":
        """Minus the scaling's centre, which is zero but for the odd column such as a timestamp."""
        if not scaling.centre.any():
            return self
        centres = sp.csr_array(scaling.centre[None, :-1])[np.zeros(self.shape[0], int)]
        return Sparse.of(self.to_scipy() - centres)

    def _positions(self, columns: Array) -> Array:
        position = np.full(self.shape[1], -1, self.parts[1].dtype)
        position[columns] = np.arange(len(columns))
        return position
