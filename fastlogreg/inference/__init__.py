"""Standard errors, tests and intervals for an unpenalised fit.

Given a checked `request`, `likelihood` finds the optimum and the covariance from the `sums` over the data (or `profile`
does, for Firth's method), and `summary` turns them into figures that `report` prints.
"""

from .summary import Summary

__all__ = ["Summary"]
