"""One pass for several fits on the same dense features: their coefficients are stacked into one matrix product."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastlogreg_kernels.checks import NO_TABLE

from ..data import Array, Moments
from ..data.dataset import combine, most_rows
from ..model import Scaling
from .curvature.preconditioner import MomentAccumulator, Statistics
from .objective import Accumulator, Objective

FEWEST_SCORES = 4  # with fewer, a fused pass for each fit beats BLAS
FEWEST_ROWS = 512  # in a block, to repay each fit's calls and the packing of the coefficients
CENTRED_SHIFT = (
    100  # a centre over a range, from which float32 would lose too many digits unless blocks are centred first
)
SQUARED_VALUES = 65_000  # scaled and squared at once, so that they stay in cache


class Request(NamedTuple):
    """The arguments of `Objective.loss_grad`."""

    objective: Objective
    params: Array
    accumulator: Accumulator | None

    def alone(self) -> tuple[float, Array, Any]:
        return self.objective.loss_grad(self.params, self.accumulator)


def can_stack(request: Request) -> bool:
    """Of all statistics, only the moments under a single score are a matrix product too."""
    accumulator = request.accumulator
    return accumulator is None or (isinstance(accumulator, MomentAccumulator) and len(request.params) == 1)


def stacked_pass(requests: list[Request]) -> list[tuple[float, Array, Any]]:
    """What `Objective.loss_grad` gives for each. They share features in memory, a scaling and a precision."""
    if sum(len(request.params) for request in requests) < FEWEST_SCORES:
        return [request.alone() for request in requests]
    datasets, scaling = [request.objective.data.resident for request in requests], requests[0].objective.scaling
    features, params = datasets[0].features, np.vstack([request.params for request in requests])
    values = features.array()
    coef: Array = np.ascontiguousarray(params[:, :-1], requests[0].objective.dtype)
    centred = coef.dtype == np.float32 and np.abs(scaling.shift).max() > CENTRED_SHIFT
    centre = (scaling.centre[:-1] * centred).astype(np.result_type(values.dtype, np.float32))
    # The intercepts make up for the centring, and for the rounding of the coefficients at the columns' centres.
    intercepts = params[:, -1] + params[:, :-1] @ scaling.centre[:-1] - coef @ (scaling.centre[:-1] - centre)
    intercepts = params[:, -1:] if coef.dtype == np.float64 else intercepts[:, None]
    rest = Scaling(scaling.centre - np.append(centre, 0), scaling.inv_scale)
    lines = [slice(*ends) for ends in pairwise(accumulate((len(each.params) for each in requests), initial=0))]
    measured = {k: line for line, k in enumerate(k for k, request in enumerate(requests) if request.accumulator)}

    @np.errstate(all="ignore")
    def collect(blocks: Iterator[slice]) -> tuple[Array, Array, Moments | None]:
        losses, grad, moments = np.zeros(len(requests)), np.zeros(params.shape), None
        for rows in blocks:
            X = (values[rows] - centre if centred else values[rows]).astype(coef.dtype, copy=False)
            z, curvature = np.add(coef @ X.T, intercepts, dtype=np.float64), np.empty((len(measured), len(X)))
            for k, data in enumerate(datasets):
                own = curvature[measured[k]][None] if k in measured else NO_TABLE
                y, weight = data.y.values[rows], data.weight[rows]
                losses[k] += data.loss.to_residuals(z[lines[k]], y, weight, data.offset[rows], own)
                if len(own) and len(weight):
                    own *= weight
            grad[:, :-1] += z.astype(X.dtype, copy=False) @ X
            grad[:, -1] += z.sum(axis=1)
            if measured:
                found = _moments(X, curvature, rest)
                moments = moments.combined(found) if moments else found
        return losses, grad, moments

    shares = features.map_blocks(collect, datasets[0].n_threads, len(params) / 2, FEWEST_ROWS, most_rows(len(params)))
    losses, grad, moments = combine(shares)
    grad[:, :-1] += grad[:, -1:] * centre
    for data in datasets:
        data.meter.work += features.work
    return [
        (float(losses[k]), grad[line], _statistics(moments, measured[k], scaling) if k in measured else None)
        for k, line in enumerate(lines)
    ]


def _moments(X: Array, curvature: Array, scaling: Scaling) -> Moments:
    """Under each line of `curvature`. They share the largest squares, of the rows that count for any."""
    centre, inv_scale = (part[:-1].astype(X.dtype) for part in scaling)
    weights, counted = curvature.astype(X.dtype, copy=False), curvature.sum(axis=0) > 0
    (sums, squares), largest = np.zeros((2, len(weights), X.shape[1]), X.dtype), np.zeros(X.shape[1])
    step = 32 + SQUARED_VALUES // X.shape[1]
    for rows in (slice(start, start + step) for start in range(0, len(X), step)):
        values = X[rows] - centre
        values *= inv_scale
        values[~counted[rows]] = 0
        sums += weights[:, rows] @ values
        values *= values
        squares += weights[:, rows] @ values
        np.maximum(largest, values.max(axis=0), out=largest)
    return Moments(curvature.sum(axis=1), sums.astype(np.float64), squares.astype(np.float64), largest)


def _statistics(moments: Any, line: int, scaling: Scaling) -> Statistics:
    total, varied = moments.total[line], ~scaling.is_constant(moments.squares[line], moments.total[line])
    own = Moments(total, moments.sums[line] * varied, moments.squares[line] * varied, moments.max_squares * varied)
    return Statistics(own, np.array([total]), None, None)
