"""Standard errors, tests and intervals for an unpenalised fit.

Given a checked `request`, `likelihood` finds the optimum and the covariance from the `sums` over the data (or `profile`
does, for Firth's method). `rank` says which terms are left out, and `limit` what becomes of separated rows. `summary`
turns the `estimate` into figures that `report` prints, and asks `hypotheses`, `effects` and `rows` for more.
"""

from .summary import Summary

__all__ = ["Summary"]
