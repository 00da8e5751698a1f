"""The meat of the clustered sandwich: the summed outer products of the clusters' gradients."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..data import Array, Block
from ..data.groups import group_numbers
from ..data.memory import MemoryDataset
from ..model import Scaling
from ..solvers.objective import Objective
from .limit import in_limit

CLUSTER_VALUES = 1_000_000  # gradients of single rows that are held at once
MAX_VALUES = 100_000_000  # in the gradients of all clusters, which partitions need at once: 800 MB

# Adds up a task's results over partitions. The task takes one in memory, and its rows' clusters.
Scan = Callable[[Callable[[MemoryDataset, Any], Any]], Any]


class Gradients(dict[Any, Array]):
    """Of clusters, by their labels."""

    def combined(self, other: "Gradients") -> "Gradients":
        for label, gradient in other.items():
            self[label] = self[label] + gradient if label in self else gradient.copy()
        if len(self) * len(next(iter(self.values()), ())) > MAX_VALUES:
            raise ValueError(f"Clusters times terms may be up to {MAX_VALUES:,}, unless the data are in memory.")
        return self


def cluster_meat(objective: Objective, theta: Array, directions: Array, groups: Array | Scan) -> tuple[Array, int]:
    """Also returns the number of clusters that have weight."""
    model = objective.to_params(theta), objective.scaling, directions
    if callable(groups):
        gradients = np.reshape(list(groups(partial(_gradients, *model)).values()), (-1, theta.size))
        return gradients.T @ gradients, len(gradients)
    meat, count = np.zeros((theta.size, theta.size)), 0
    for _, sums in _clusters(*model, objective.data.resident, groups):
        meat += sums.T @ sums
        count += len(sums)
    return meat, count


def _gradients(params: Array, scaling: Scaling, directions: Array, data: MemoryDataset, groups: Any) -> Gradients:
    codes, labels = group_numbers(groups)
    found = Gradients()
    for numbers, sums in _clusters(params, scaling, directions, data, codes):
        found.update(zip((labels[k] for k in numbers.tolist()), sums, strict=True))
    return found


def _clusters(
    params: Array, scaling: Scaling, directions: Array, data: MemoryDataset, groups: Array
) -> Iterator[tuple[Array, Array]]:
    """Some clusters' numbers and gradients at a time. Rows are read in their order, so only one is ever unfinished."""
    order, last, unfinished = np.argsort(groups, kind="stable"), groups[:0], np.empty((0, params.size))
    for rows in np.array_split(order, min(1 + len(order) * params.size // CLUSTER_VALUES, len(order))):
        block = in_limit(data.own_rows(rows).block(slice(0, len(rows))), directions)
        numbers, sums = _cluster_sums(block, params, scaling, groups[rows])
        if not len(numbers):
            continue
        if numbers[0] in last:
            sums[0] += unfinished[0]
        else:
            yield last, unfinished
        yield numbers[:-1], sums[:-1]
        last, unfinished = numbers[-1:], sums[-1:]
    yield last, unfinished


def _cluster_sums(block: Block, params: Array, scaling: Scaling, groups: Array) -> tuple[Array, Array]:
    """The clusters that have weight in a block, sorted, and their gradients over theta.ravel()."""
    rows = np.flatnonzero(block.weights())
    numbers, codes = np.unique(groups[rows], return_inverse=True)
    X, sums = block.features.scaled_rows(slice(None), scaling), []
    for residuals in block.residuals(block.probabilities(params)).T:
        part = sp.csr_array((residuals[rows], (codes, rows)), (len(numbers), len(groups))) @ X
        sums.append(part.toarray() if sp.issparse(part) else part)
    return numbers, np.hstack(sums)
