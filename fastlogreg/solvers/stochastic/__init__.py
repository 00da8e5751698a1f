"""Stochastic gradient descent. A `learner` holds the state; `fit` walks it through `epochs`, and `stream` a batch."""

from .epochs import EpochLimits
from .fit import Outcome, fit
from .learner import Learner, Plan
from .stream import learn_batch

__all__ = ["EpochLimits", "Learner", "Outcome", "Plan", "fit", "learn_batch"]
