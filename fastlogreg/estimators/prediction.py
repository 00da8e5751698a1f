"""From scores to what the predict methods return, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.passes import THREAD_WORK
from fastlogreg_kernels.threads import thread_count

from ..data import Array, Features
from ..data.inputs import refuse_non_finite
from ..solvers.blas import single_threaded_blas

Output = Callable[[Array], Array]  # of scores[row, class], which it may overwrite

SIGNS = np.array([-1.0, 1.0])


def scores(z: Array) -> Array:
    return z[:, 0] if z.shape[1] == 1 else z


def labels(classes: Array, z: Array) -> Array:
    return classes.take((z[:, 0] > 0).view(np.uint8) if z.shape[1] == 1 else z.argmax(axis=1))


def log_probabilities(z: Array) -> Array:
    if z.shape[1] == 1:
        out = np.empty((len(z), 2))
        compiled.map_log_sigmoid((z * SIGNS).ravel(), out.ravel())
        return out
    top = np.arange(len(z)), z.argmax(axis=1)
    z -= z[top][:, None]
    others = np.exp(z)
    others[top] = 0  # so that a near-certain class keeps the digits of its small logarithm
    return z - np.log1p(others.sum(axis=1, keepdims=True))


def predict(features: Features, params: Array, offset: Array | None, output: Output, n_threads: int | None) -> Array:
    n, n_scores = features.shape[0], len(params)
    small = features.work * n_scores < THREAD_WORK
    n_threads = 1 if small else thread_count(n_threads)
    scores_of = features.scorer(np.asfortranarray(params), n_threads)

    def compute(rows: slice) -> Array:
        if (z := scores_of(rows)) is None:
            refuse_non_finite(features)
        if offset is not None:
            z += offset[rows].reshape(z.shape)
        return output(z)

    if small:
        return compute(slice(0, n))
    first = compute(slice(0, 1))
    result = np.empty((n, *first.shape[1:]), first.dtype)

    def fill(blocks: Iterator[slice]) -> None:
        for rows in blocks:
            result[rows] = compute(rows)

    with single_threaded_blas:
        features.map_blocks(fill, n_threads, n_scores, max_rows=256 + 32_768 // n_scores)
    return result
