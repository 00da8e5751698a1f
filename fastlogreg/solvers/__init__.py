"""Solvers. They see an objective, and leave the reading of rows to the storage.

`fit` is the way in. `problem` and `objective` define what is minimised, and `strategy` picks the method: `sdca`,
or else `newton`, `lbfgs` or `gd` in the loop of `descent`, under L1 on a `working_set` of columns.
"""

from .fit import Fit, fit
from .goal import DEFAULT_TOL, Status
from .problem import Settings

__all__ = ["DEFAULT_TOL", "Fit", "Settings", "Status", "fit"]
