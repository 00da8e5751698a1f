"""From scores to what the predict methods return, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from fastlogreg_kernels import log_sigmoid, sigmoid
from fastlogreg_kernels.machine import THREAD_WORK
from fastlogreg_kernels.threads import thread_count

from ..data import Array
from ..data.inputs import refuse_non_finite
from ..data.matrices.features import Scorable
from ..model import Loss, loss_for
from ..solvers.blas import single_threaded_blas

Output = Callable[[Loss, Array], Array]  # of scores[row, class], which it may overwrite


def scores(loss: Loss, z: Array) -> Array:
    return z[:, 0] if loss.n_scores == 1 else z


def labels(classes: Array, loss: Loss, z: Array) -> Array:
    return classes.take(loss.likeliest(z))


def probabilities(loss: Loss, z: Array) -> Array:
    return loss.probabilities(z)


def log_probabilities(loss: Loss, z: Array) -> Array:
    return loss.log_probabilities(z)


def target_scores(loss: Loss, z: Array) -> Array:
    """This and the next three read each score as a binary model of its own."""
    return z


def target_labels(dtype: type, loss: Loss, z: Array) -> Array:
    return (z > 0).astype(dtype, copy=False)


def target_probabilities(loss: Loss, z: Array) -> Array:
    return sigmoid(z)


def target_log_probabilities(loss: Loss, z: Array) -> Array:
    return log_sigmoid(z)


def one_vs_rest_probabilities(loss: Loss, z: Array) -> Array:
    """Each class's probability against the rest, scaled so that they sum to 1."""
    return loss.probabilities(z if loss.n_scores == 1 else log_sigmoid(z))


def one_vs_rest_log_probabilities(loss: Loss, z: Array) -> Array:
    return loss.log_probabilities(z if loss.n_scores == 1 else log_sigmoid(z))


def predict(features: Scorable, params: Array, offset: Array | None, output: Output, n_threads: int | None) -> Array:
    n, n_scores, loss = features.shape[0], len(params), loss_for(max(len(params), 2))
    small = features.work * n_scores < THREAD_WORK
    n_threads = 1 if small else thread_count(n_threads)
    scores_of = features.scorer(np.asfortranarray(params), n_threads)

    def compute(rows: slice) -> Array:
        if (z := scores_of(rows)) is None:
            refuse_non_finite(features)
        if offset is not None:
            z += offset[rows].reshape(z.shape)
        return output(loss, z)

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
