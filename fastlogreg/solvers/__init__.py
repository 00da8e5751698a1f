"""Solvers. Each sees an objective, never a storage format.

`fit` is the way in. `problem` and `objective` define what is minimised, `strategy` picks a method, and
`descent` runs it: `newton`, `lbfgs` or `gd`, under L1 on a `working_set` of columns.
"""

from .descent import DEFAULT_TOL, Status
from .fit import Fit, fit
from .problem import Settings

__all__ = ["DEFAULT_TOL", "Fit", "Settings", "Status", "fit"]
