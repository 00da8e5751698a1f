"""Stochastic gradient descent. A `learner` holds the state; `fit` walks it through `epochs`, and `stream` a batch."""

from .epochs import Outcome, Run, Stopping
from .fit import fit
from .learner import Learner, Plan
from .stream import learn_batch

__all__ = ["Learner", "Outcome", "Plan", "Run", "Stopping", "fit", "learn_batch"]
