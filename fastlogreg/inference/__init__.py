"""Standard errors, tests and intervals for an unpenalised fit.

`estimator` holds the `summary` method. It checks the `request`, then `likelihood` finds the optimum and the covariance
from the `sums` over the data (or `profile` does, for Firth's method), and `summary` turns them into figures that
`report` prints.
"""

from .estimator import InferenceMixin
from .summary import Summary

__all__ = ["InferenceMixin", "Summary"]
