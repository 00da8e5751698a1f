"""Classes that have no weight in a fit, as happens to a rare one in a fold or a bootstrap sample.

The loss falls without end as their probability goes to zero. So the others are fitted alone, and these are put back
with a probability that is lost in rounding.
"""

from dataclasses import replace

import numpy as np

from ..data import Array, Dataset, MemoryDataset

NEGLIGIBLE = float(np.log(np.finfo(np.float64).eps))  # as a score


def without_absent(data: MemoryDataset, present: Array) -> MemoryDataset:
    """The data of the classes that are `present`, which must be two or more. The others must have no weight."""
    if present.all():
        return data
    y, offset = data.y.among(present), data.offset
    if len(offset):
        offset = np.ascontiguousarray(offset[:, present])
    if np.count_nonzero(present) == 2:
        offset = offset[:, 1] - offset[:, 0] if len(offset) else np.empty(0)
    return replace(data, y=y, offset=offset, class_totals=data.class_totals[present])


def with_absent(params: Array, present: Array) -> Array:
    """The model of all classes, from that of those `present`."""
    if present.all():
        return params
    if np.count_nonzero(present) == 2:
        params = np.vstack((-params, params)) / 2
    whole = np.tile(params.mean(axis=0), (len(present), 1))  # the mean score is never above the highest
    whole[:, -1] += NEGLIGIBLE
    whole[present] = params
    return whole[1:] - whole[:1] if len(present) == 2 else whole


def has_one_class(data: Dataset) -> bool:
    return bool(np.count_nonzero(data.class_totals) == 1)


def certain_params(data: Dataset) -> Array:
    """The model that always predicts the one class that has weight."""
    return with_absent(np.zeros((1, data.features.shape[1] + 1)), data.class_totals > 0)
