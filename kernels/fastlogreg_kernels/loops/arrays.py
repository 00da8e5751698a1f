"""The scalar functions over whole arrays. `out` may be the input itself."""

from .compiler import kernel
from .primitives import LANES, at, load, row, splat, total
from .scalar import exp_neg, log_sigmoid, sigmoid, sigmoid_derivative, soft_threshold
from .types import Index, Lanes, Pointer, PointerOut, Reals, RealsOut, Table, TableOut, VectorOut

COARSE = 67108864.0  # adding 2**26 rounds to multiples of 2**-26, whose sums are exact


@kernel
def map_sigmoid(z: Reals, out: RealsOut) -> None:
    for i in range(z.shape[0]):
        out[i] = sigmoid(z[i])


@kernel
def map_log_sigmoid(z: Reals, out: RealsOut) -> None:
    for i in range(z.shape[0]):
        out[i] = log_sigmoid(z[i])


@kernel
def map_sigmoid_derivative(z: Reals, out: RealsOut) -> None:
    for i in range(z.shape[0]):
        out[i] = sigmoid_derivative(z[i])


@kernel
def map_soft_threshold(w: Reals, t: Reals, out: RealsOut) -> None:
    """`t` holds one threshold, or one for each weight."""
    if t.shape[0] == 1:
        shared: float = t[0]
        for i in range(w.shape[0]):
            out[i] = soft_threshold(w[i], shared)
    else:
        for i in range(w.shape[0]):
            out[i] = soft_threshold(w[i], t[i])


@kernel
def both_probabilities(z: Table, out: TableOut) -> None:
    """out[row] = (sigmoid(-z), sigmoid(z)), for a single column of scores."""
    scores: Pointer = row(z, 0)
    pairs: PointerOut = row(out, 0)
    for i in range(z.shape[0]):
        score: float = scores[i]
        pairs[2 * i], pairs[2 * i + 1] = sigmoid(-score), sigmoid(score)


@kernel
def map_softmax(z: Reals, width: Index, out: RealsOut, scratch: VectorOut) -> None:
    """The softmax of each run of `width` scores. `scratch` holds a whole number of runs."""
    for start in range(0, z.shape[0], scratch.shape[0]):
        size = min(scratch.shape[0], z.shape[0] - start)
        for first in range(0, size, width):
            top: float = z[start + first]
            for k in range(first + 1, first + width):
                top = z[start + k] if z[start + k] > top else top
            for k in range(first, first + width):
                scratch[k] = 0.0 if z[start + k] == top else top - z[start + k]  # an infinite top wins
        for k in range(size):
            scratch[k] = exp_neg(scratch[k])
        for first in range(0, size, width):
            # Summing the coarse and the fine parts apart keeps the error of a long row to one rounding.
            coarse: Lanes = splat(0.0)
            fine: Lanes = splat(0.0)
            for k in range(0, width, LANES):
                terms: Lanes = load(at(scratch, first), k, width - k)
                rounded: Lanes = (terms + splat(COARSE)) - splat(COARSE)
                coarse += rounded
                fine += terms - rounded
            share: float = 1.0 / (total(coarse) + total(fine))
            for k in range(first, first + width):
                out[start + k] = scratch[k] * share
