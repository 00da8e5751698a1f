"""The meat of the clustered sandwich: the summed outer products of the clusters' gradients."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..data import Array, Block
from ..data.memory import MemoryDataset
from ..model import Scaling
from ..solvers.objective import Objective
from .limit import in_limit

CLUSTER_VALUES = 1_000_000  # gradients of single rows that are held at once


def cluster_numbers(groups: Any) -> tuple[Array, list[Any]]:
    """Each row's cluster, counted from 0, and each cluster's label."""
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if labels.ndim != 1:
        raise ValueError(f"groups must have one value a row, not shape {labels.shape}.")
    try:
        if (labels != labels).any() or (labels.dtype == object and np.equal(labels, np.array(None)).any()):
            raise TypeError
        if labels.dtype != object:
            distinct, codes = np.unique(labels, return_inverse=True)
            return codes, distinct.tolist()
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.intp), list(numbers)
    except TypeError:
        raise ValueError("groups has missing values, or values that are not labels.") from None


def cluster_meat(objective: Objective, theta: Array, directions: Array, groups: Array) -> tuple[Array, int]:
    """Also returns the number of clusters that have weight.

    Rows are read cluster by cluster, so that only the unfinished cluster's sum is kept.
    """
    data, params = objective.data.resident, objective.to_params(theta)
    order = np.argsort(groups, kind="stable")
    meat, unfinished, last, n_groups = np.zeros((theta.size, theta.size)), np.zeros(theta.size), -1, 0
    for rows in np.array_split(order, 1 + len(order) * theta.size // CLUSTER_VALUES):
        numbers, sums = _cluster_sums(_block(data, rows, directions), params, objective.scaling, groups[rows])
        if not len(numbers):
            continue
        if numbers[0] == last:
            sums[0] += unfinished
        else:
            meat += np.outer(unfinished, unfinished)
        meat += sums[:-1].T @ sums[:-1]
        n_groups += int(np.count_nonzero(numbers != last))
        unfinished, last = sums[-1], numbers[-1]
    return meat + np.outer(unfinished, unfinished), n_groups


def _block(data: MemoryDataset, rows: Array, directions: Array) -> Block:
    return in_limit(data.own_rows(rows).block(slice(0, len(rows))), directions)


def _cluster_sums(block: Block, params: Array, scaling: Scaling, groups: Array) -> tuple[Array, Array]:
    """The clusters that have weight in a block, sorted, and their gradients over theta.ravel()."""
    rows = np.flatnonzero(block.weights())
    numbers, codes = np.unique(groups[rows], return_inverse=True)
    X, sums = block.features.scaled_rows(slice(None), scaling), []
    for residuals in block.residuals(block.probabilities(params)).T:
        part = sp.csr_array((residuals[rows], (codes, rows)), (len(numbers), len(groups))) @ X
        sums.append(part.toarray() if sp.issparse(part) else part)
    return numbers, np.hstack(sums)
