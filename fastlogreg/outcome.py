"""What a finished fit tells the user: its record, and why it stopped short if it did."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .data import Array
from .data.tables.schema import listed
from .solvers import Fit, Status


def history_of(fit: Fit, C: float) -> dict[str, Array]:
    """The objective, on the documented scale, and the estimated relative gap, at each iteration."""
    values, gaps = np.array(fit.history).reshape(-1, 2).T
    return {"objective": values * (C if np.inf > C else 1), "gap": gaps / (values + 1e-300)}


def warn_about(fit: Fit, names: Sequence[str] | Array | None, n_rows: int | None = None, where: str = "") -> None:
    """`names` are the terms', if they have any."""
    wide = " There are more terms than rows." * (n_rows is not None and fit.params.shape[1] - 1 > n_rows)
    if fit.status is Status.SEPARATED:
        message = (
            f"The classes are perfectly separated, in some rows or all, by {_listed(fit.culprits, names)}, so no finite"
            f" optimum exists. Use a penalty (a finite C) or firth=True, or drop or merge those columns.{wide}"
        )
    elif fit.status is Status.OUT_OF_ITERATIONS:
        message = f"The fit reached max_iter with an estimated relative gap of {_last_gap(fit)}. Raise max_iter."
    elif fit.status is Status.STALLED:
        message = (
            f"Rounding stopped the fit at an estimated relative gap of {_last_gap(fit)}. Raise tol, use a stronger"
            " penalty (a smaller C), or look for columns that are nearly copies of others."
        )
    else:
        if len(fit.collinear):
            message = (
                f"Without a penalty the optimum is not unique, because {_listed(fit.collinear, names)} can be made,"
                " exactly or almost, from the other columns and the intercept. Drop or re-express them, or use a"
                f" finite C.{wide}"
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        return
    warnings.warn(where + message, ConvergenceWarning, stacklevel=4)


def _last_gap(fit: Fit) -> str:
    value, gap = fit.history[-1]
    return f"{gap / (value + 1e-300):.0e}"


def _listed(columns: Array, names: Sequence[str] | Array | None) -> str:
    return listed(columns.tolist(), lambda j: f"x{j}" if names is None else repr(str(names[j])))
