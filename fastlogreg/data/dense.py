"""A NumPy matrix of any real dtype and layout. It is never copied whole; odd ones are converted by blocks."""

from collections.abc import Iterator

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import is_readable, readable
from fastlogreg_kernels.passes import COPY_WORK

from .features import Array, Features, Frame, Moments, middle

FUSED_CLASSES = 12  # with more, matrix products beat the fused kernel
GATHERED_VALUES = 65_536


class Dense(Features):
    product_cost = 0.09

    def __init__(self, X: Array) -> None:
        self.X = X
        self.shape = X.shape
        self.row_size = X.shape[1]
        self.work = X.shape[0] * (X.shape[1] + 10)

    def block_rows(self, min_rows: int) -> int:
        if is_readable(self.X):
            by_columns = self.X.strides[1] != self.X.itemsize
            return super().block_rows(max(min_rows, 1024) if by_columns else min_rows)
        return max(2 * COPY_WORK // (self.shape[1] + 1), min(min_rows, self.shape[0] // 128), 1)

    def block(self, rows: slice) -> "Dense":
        return Dense(readable(self.X[rows]))

    def take(self, rows: Array) -> "Dense":
        return Dense(self.X.take(rows, axis=0) if self.X.flags.c_contiguous else self.X[rows])

    def take_columns(self, columns: Array, n_threads: int = 1) -> "Dense":
        out = np.empty((self.shape[0], len(columns)), self.X.dtype)

        def copy(blocks: Iterator[slice]) -> None:
            for rows in blocks:
                block = self.X[rows]
                out[rows] = block.take(columns, axis=1) if block.flags.c_contiguous else block[:, columns]

        self.map_blocks(copy, n_threads, 8 * len(columns) / self.shape[1])
        return Dense(out)

    def landmarks(self, rows: Array) -> tuple[Array, Array]:
        values = readable(self.X[rows])
        centre = middle(values)
        return centre, np.maximum(values.max(axis=0) - centre, centre - values.min(axis=0))

    def first_non_finite(self) -> tuple[int, int, float] | None:
        step = self.block_rows(1)
        for start in range(0, self.shape[0], step):
            for i, j in np.argwhere(~np.isfinite(self.block(slice(start, start + step)).X))[:1]:
                return start + i, j, self.X[start + i, j]
        return None

    def scores(self, params: Array, out: Array) -> float:
        if len(params) <= FUSED_CLASSES:
            return compiled.scores_dense(self.X, params, out)
        with np.errstate(all="ignore"):
            return np.add(self.X @ params[:, :-1].T, params[:, -1], out=out).sum()

    def add_loss_grad(
        self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, bends: Array
    ) -> float:
        if len(params) == 1:
            return compiled.loss_grad_dense(self.X, y, weight, offset, params[0], grad[0], bends.reshape(-1))
        if len(params) <= FUSED_CLASSES:
            scratch = np.empty((len(params), 136))
            return compiled.softmax_loss_grad_dense(self.X, y, weight, offset, params, grad, bends, scratch)
        X = self.X.astype(params.dtype, copy=False)
        residuals = np.add(params[:, :-1] @ X.T, params[:, -1:], dtype=np.float64)
        loss = compiled.softmax_residuals(residuals, y, weight, offset, bends)
        grad[:, :-1] += residuals.astype(X.dtype, copy=False) @ X
        grad[:, -1] += residuals.sum(axis=1)
        return loss

    def moments(self, weighted_blocks: Iterator[tuple["Dense", Array]], frame: Frame) -> Moments:
        total, out = 0.0, np.zeros((3, self.shape[1]))
        for block, weight in weighted_blocks:
            compiled.moments_dense(block.X, weight, *frame, out)
            total += weight.sum()
        return Moments(total, *out)

    def reach(self, frame: Frame) -> Array:
        out = np.full(self.shape[0], frame.unit[-1] ** 2)
        compiled.reach_dense(self.X, *frame, out)
        return out

    def gather(self, rows: Array, weight: Array, frame: Frame, span: Array) -> Iterator[Array]:
        """These rows in the frame, times the roots of their weights, a cacheful at a time."""
        step = max(512, GATHERED_VALUES // len(frame.unit))
        buffer = np.empty((min(step, len(rows)), len(frame.unit)))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            compiled.gather_dense(self.X, some, weight[start : start + step], *frame, buffer, span)
            yield buffer[: len(some)]

    def add_gram(self, rows: Array, weight: Array, frame: Frame, half: Array, span: Array) -> None:
        for scaled in self.gather(rows, 0.5 * weight, frame, span):
            half += scaled.T @ scaled
