"""The logistic model that Gaussian naive Bayes implies."""

from functools import partial
from typing import Any

import numpy as np

from fastlogreg_kernels.threads import thread_count

from ..data import Array, Block
from ..data.inputs import as_dataset, as_features, refuse_non_finite
from ..solvers.problem import pilot_scaling


def naive_bayes_weights(X: Any, y: Any) -> tuple[Array, float]:
    """The (coef, intercept) under which sigmoid(X @ coef + intercept) is the Gaussian naive Bayes posterior.

    Features are taken to be independent given the class, each with one variance for both classes: the pooled
    maximum-likelihood estimate. A constant column gets weight 0. The posterior is that of the greater label.
    """
    features = as_features(X).canonical()
    data, classes = as_dataset(features, y, None, None, None, thread_count(None))
    if len(classes) != 2:
        raise ValueError(f"naive_bayes_weights needs two classes, but y has {len(classes)}.")
    with np.errstate(all="ignore"):
        centre, inv_scale = scaling = pilot_scaling(data)
        first, second = (data.moments(scaling, partial(_in_class, label)) for label in (0, 1))
        mean0, mean1 = first.sums / first.total, second.sums / second.total
        squares = first.squares + second.squares
        variance = (squares - mean0 * first.sums - mean1 * second.sums) / data.total_weight
    if not np.isfinite(variance).all():
        refuse_non_finite(features)
    flat = variance * data.total_weight <= 1e-12 * squares
    for j in np.flatnonzero(flat & ~np.isclose(mean0, mean1, rtol=1e-9, atol=0))[:1]:
        raise ValueError(f"Column {j} varies only between the classes, so its weight would be infinite.")
    slope = np.divide(mean1 - mean0, variance, out=np.zeros(len(flat)), where=~flat)
    coef = slope * inv_scale[:-1]
    return coef, float(np.log(second.total / first.total) - slope @ (mean0 + mean1) / 2 - coef @ centre[:-1])


def _in_class(label: int, block: Block) -> Array:
    return 1.0 * block.y.shares(2)[:, label]
