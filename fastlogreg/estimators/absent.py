"""Classes that have no weight in a fit, as happens to a rare one in a fold or a bootstrap sample.

The loss falls without end as their probability goes to zero. So the others are fitted alone, and these are put back
with a probability that is lost in rounding.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Array, Dataset, Features
from ..data.inputs import as_dataset, as_weights, class_factors, refuse_non_finite

NEGLIGIBLE = float(np.log(np.finfo(np.float64).eps))  # as a score


def without_absent(data: Dataset) -> Dataset:
    """The data of the classes that have weight, which must be two or more."""
    present = data.class_totals > 0
    if present.all():
        return data
    y, offset = np.maximum(np.cumsum(present) - 1.0, 0)[data.y.astype(np.intp)], data.offset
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


def one_class_dataset(
    features: Features, y: Any, sample_weight: Any, offset: Any, class_weight: Any
) -> tuple[Dataset, Array] | None:
    """The data and its classes, if y has several and `sample_weight` leaves just one."""
    if (weight := as_weights(sample_weight, features.shape[0])).all():
        return None
    data, classes = as_dataset(features, y, None, offset, None, 1)
    data = replace(data, weight=weight).recounted()
    if not has_one_class(data):
        return None
    totals = data.class_totals
    if class_weight is not None and not class_factors(class_weight, classes, totals) @ totals:
        return None
    if features.first_non_finite():
        refuse_non_finite(features)
    return data, classes
