"""A NumPy matrix of any real dtype and layout. It is never copied whole; odd ones are converted by blocks."""

from collections.abc import Iterator

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import float_type, is_readable, readable, row_major
from fastlogreg_kernels.machine import (
    COPY_WORK,
    DENSE_PRODUCT_WORK,
    FEW_CLASSES,
    FUSED_CLASSES,
    FUSED_COLUMNS,
    GRAM_ROWS,
    ROW_WORK,
)

from ...model import Scaling
from .features import Array, Features, Moments, aligned_zeros, middle, padded
from .sparse import Sparse


class Dense(Features):
    product_cost, skips_zeros, fits_float32 = DENSE_PRODUCT_WORK, False, True

    def __init__(self, X: Array) -> None:
        self.X = X
        self.shape = X.shape
        self.row_size = X.shape[1]
        self.work = X.shape[0] * (X.shape[1] + ROW_WORK)

    def block_rows(self, min_rows: int) -> int:
        if is_readable(self.X):
            by_columns = self.X.strides[1] != self.X.itemsize
            return super().block_rows(max(min_rows, 1024) if by_columns else min_rows)
        return max(2 * COPY_WORK // (self.shape[1] + 1), min(min_rows, self.shape[0] // 128), 1)

    def block(self, rows: slice) -> "Dense":
        return Dense(readable(self.X[rows]))

    def csr(self) -> Sparse:
        """With its zeros stored too."""
        n, d = self.shape
        index = np.int32 if n * d < 2**31 else np.int64
        return Sparse(
            row_major(self.X).ravel(), np.tile(np.arange(d, dtype=index), n), np.arange(n + 1, dtype=index) * d, d
        )

    def column_counts(self, n_threads: int = 1) -> Array:
        return np.full(self.shape[1], self.shape[0])

    def array(self) -> Array:
        return self.X

    def column_range(self, columns: slice) -> "Dense":
        return Dense(self.X[:, columns])

    def every(self, stride: int) -> "Dense | None":
        long_rows = self.X.strides[1] == self.X.itemsize and self.X.strides[0] >= 128
        return Dense(self.X[::stride]) if long_rows else None

    def take(self, rows: Array, n_threads: int = 1) -> "Dense":
        taken = Dense(np.empty((len(rows), self.shape[1]), float_type(self.X.dtype)))

        def copy(blocks: Iterator[slice]) -> None:
            for part in blocks:
                taken.X[part] = row_major(self.X, rows[part])

        taken.map_blocks(copy, n_threads, 4, max_rows=1 + COPY_WORK // self.shape[1])
        return taken

    def take_columns(self, columns: Array, n_threads: int = 1) -> "Dense":
        out = np.empty((self.shape[0], len(columns)), self.X.dtype)

        def copy(blocks: Iterator[slice]) -> None:
            for rows in blocks:
                block = self.X[rows]
                out[rows] = block.take(columns, axis=1) if block.flags.c_contiguous else block[:, columns]

        self.map_blocks(copy, n_threads, 8 * len(columns) / self.shape[1])
        return Dense(out)

    def centre_and_range(self, rows: Array) -> tuple[Array, Array]:
        values = row_major(self.X, rows)
        centre = middle(values)
        return centre, np.maximum(values.max(axis=0) - centre, centre - values.min(axis=0))

    def first_non_finite(self) -> tuple[int, int, float] | None:
        step = self.block_rows(1)
        for start in range(0, self.shape[0], step):
            for i, j in np.argwhere(~np.isfinite(self.block(slice(start, start + step)).X))[:1]:
                return start + i, j, self.X[start + i, j]
        return None

    def scores(self, params: Array, out: Array) -> float:
        if len(params) == 1:
            return compiled.scores_dense(self.X, params[0], out.reshape(-1))
        if len(params) <= FUSED_CLASSES and len(out) > 8:
            coef, *scratch = self._panels(params)
            return compiled.class_scores_dense(self.X, coef, out, *scratch)
        with np.errstate(all="ignore"):
            return np.add(self.X @ params[:, :-1].T, params[:, -1], out=out).sum()

    def add_binomial(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        return compiled.loss_grad_dense(self.X, y, weight, offset, params[0], grad[0], curv.reshape(-1))

    def add_softmax(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        y = y.reshape(-1)
        if len(params) <= FEW_CLASSES:
            coef, sums, z = np.ascontiguousarray(params), np.zeros(grad.shape), np.empty((len(params), 256))
            loss = compiled.softmax_loss_grad_few(self.X, y, weight, offset, coef, sums, curv, z)
            grad += sums
            return loss
        if len(params) <= FUSED_CLASSES and params.dtype == np.float64:
            coef, tile, scores = self._panels(params)
            sums, z = aligned_zeros(*coef.shape), aligned_zeros(len(params), len(tile))
            loss = compiled.softmax_loss_grad_dense(self.X, y, weight, offset, coef, sums, curv, tile, scores, z)
            grad += sums[: grad.shape[1], : len(grad)].T
            return loss
        with np.errstate(all="ignore"):  # the caller sees any overflow in the result
            X = self.X.astype(params.dtype, copy=False)
            residuals = np.add(params[:, :-1] @ X.T, params[:, -1:], dtype=np.float64)
            loss = compiled.softmax_residuals(residuals, y, weight, offset, curv)
            grad.T[:-1] += X.T @ residuals.astype(X.dtype, copy=False).T
            grad[:, -1] += residuals.sum(axis=1)
        return loss

    @staticmethod
    def _panels(params: Array) -> tuple[Array, Array, Array]:
        """The padded coefficients and the scratch of the fused multinomial kernels."""
        n_classes, size = params.shape
        coef = aligned_zeros(padded(size), padded(n_classes))
        coef[:size, :n_classes] = params.T
        rows = 64 if size <= 64 else 32
        return coef, aligned_zeros(rows, len(coef)), aligned_zeros(rows, coef.shape[1])

    def add_transposed(self, residuals: Array, out: Array | None) -> Array:
        out = np.zeros((residuals.shape[1], self.shape[1])) if out is None else out
        done = self.shape[1] & -8 if self.X.strides[1] == self.X.itemsize and len(out) > 1 else 0
        if done:
            compiled.add_transposed_dense(self.X[:, :done], residuals, out)
        out[:, done:] += residuals.T @ self.X[:, done:]
        return out

    def moments(self, weighted_blocks: Iterator[tuple["Dense", Array]], scaling: Scaling) -> Moments:
        total, out = 0.0, np.zeros((3, self.shape[1]))
        for block, weight in weighted_blocks:
            compiled.moments_dense(block.X, weight, *scaling, out)
            total += weight.sum()
        return Moments(total, *out)

    def squared_row_norms(self, scaling: Scaling) -> Array:
        out = np.full(self.shape[0], scaling.inv_scale[-1] ** 2)
        compiled.row_norms_dense(self.X, *scaling, out)
        return out

    def add_gram(self, rows: Array, weight: Array, scaling: Scaling, gram: Array, max_squares: Array) -> None:
        if len(gram) <= FUSED_COLUMNS:
            tile = aligned_zeros(64 if len(gram) <= 64 else 32, len(gram))
            compiled.gram_dense(self.X, rows, weight, *scaling, gram, max_squares, tile)
            return
        size, rows, weight = len(scaling.inv_scale), rows[weight > 0], weight[weight > 0]
        for start in range(0, len(rows), GRAM_ROWS):
            scaled = self.scaled_rows(rows[start : start + GRAM_ROWS], scaling)
            np.maximum(max_squares, np.maximum(scaled.max(axis=0), -scaled.min(axis=0)) ** 2, out=max_squares)
            scaled *= np.sqrt(weight[start : start + GRAM_ROWS, None])
            gram[:size, :size] += scaled.T @ scaled

    def add_single_gram(self, rows: Array, weight: Array, scaling: Scaling, gram: Array, max_squares: Array) -> None:
        size, rows, roots = len(scaling.inv_scale), rows[weight > 0], np.sqrt(weight[weight > 0])
        top = roots.max(initial=0)  # kept out of the products, so that they stay within the range of float32
        total = np.zeros((size, size), np.float32)
        for start in range(0, len(rows), GRAM_ROWS):
            part = slice(start, start + GRAM_ROWS)
            scaled = np.empty((len(rows[part]), size), np.float32)
            compiled.single_rows(self.X, rows[part], roots[part] / top, *scaling, scaled, max_squares)
            total += scaled.T @ scaled
        if np.isfinite(total.trace()):
            gram[:size, :size] += top * top * total
        else:
            self.add_gram(rows, roots * roots, scaling, gram, max_squares)

    def scaled_rows(self, rows: Array | slice, scaling: Scaling, dtype: type = np.float64) -> Array:
        size = len(scaling.inv_scale)
        if dtype == np.float32:
            rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
            singles = np.empty((len(rows), size), np.float32)
            compiled.single_rows(self.X, rows, np.ones(len(rows)), *scaling, singles, np.zeros(size))
            return singles
        X = self.X[rows]
        out = np.ones((len(X), size))
        np.subtract(X, scaling.centre[:-1], out=out[:, :-1])
        out *= scaling.inv_scale
        return out
