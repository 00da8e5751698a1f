"""What a finished fit tells the user: its record, and why it stopped short if it did."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..data import Array
from ..data.tables.schema import Schema, listed, term_names, term_ranges
from ..solvers import Fit, Status
from ..solvers.separation import Separation


def history_of(fit: Fit, C: float) -> dict[str, Array]:
    """The objective, on the documented scale, and the method's relative gap, at each iteration."""
    scale = float(C) if np.inf > C else 1.0
    return {
        "objective": np.array([value * scale for value, _ in fit.history]),
        "gap": np.array([gap / (value + 1e-300) for value, gap in fit.history]),
    }


def warn_about(fit: Fit, schema: Schema | None, n_rows: int | None = None, where: str = "") -> None:
    """`schema` is the table's, if the fit was to one."""
    n_terms = fit.params.shape[1] - 1
    wide = " There are more terms than rows." * (n_rows is not None and n_terms > n_rows)
    collinear = len(fit.collinear) and _listed(term_names(schema, n_terms)[fit.collinear], schema)
    if fit.separation:
        message = (
            f"The classes are perfectly separated, in some rows or all, by {_culprits(fit.separation, schema)}, so no"
            f" finite optimum exists. Use a penalty (a finite C) or firth=True, or drop or merge those columns.{wide}"
            " The summary of an unpenalised fit still has figures for the other terms."
        )
    elif fit.status is Status.OUT_OF_ITERATIONS:
        message = f"The fit reached max_iter with {_gap(fit)}. Raise max_iter."
    elif fit.status is Status.STALLED and collinear:
        message = (
            f"The problem is ill-conditioned, since {collinear} can almost be made from the other columns and the"
            f" intercept, and rounding stopped the fit at {_gap(fit)}. Centre, drop or re-express those columns, or"
            " use a stronger penalty (a smaller C)."
        )
    elif fit.status is Status.STALLED:
        message = (
            f"Rounding stopped the fit at {_gap(fit)}. Raise tol, use a stronger penalty (a smaller C), or look for"
            " extreme values and for columns that are nearly copies of others."
        )
    else:
        if collinear:
            message = (
                f"Without a penalty the optimum is not unique, because {collinear} can be made, exactly or almost,"
                f" from the other columns and the intercept. Drop or re-express them, or use a finite C.{wide}"
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        return
    warnings.warn(where + message, ConvergenceWarning, stacklevel=4)


def _gap(fit: Fit) -> str:
    if fit.gap < np.inf:
        return f"a relative gap of at most {fit.gap:.1e}"
    return "no bound on its gap"


def _culprits(separation: Separation, schema: Schema | None) -> str:
    """A direction that moves a reference level shows as one that moves all the others, so put it back."""
    direction, untouched = separation.direction, separation.untouched
    if schema is None:
        return _listed(term_names(None, len(separation.sizes))[separation.sizes > 0], None)
    names: list[str] = []
    for (name, column), terms in zip(schema.items(), term_ranges(schema).values(), strict=True):
        labels, moves, rows = (
            term_names({name: column | {"reference": False}}, 0),
            direction[:, terms],
            untouched[terms],
        )
        if column["reference"]:
            moves, rows = np.insert(moves, 0, 0, axis=1), np.insert(rows, 0, untouched[-1] - rows.sum())
        at_fault = moves.any(axis=0)
        if column["kind"] != "number" and not rows[~at_fault].sum() > 1e-9 * untouched[-1] and untouched[-1]:
            moves = moves - moves[:, [rows.argmax()]]
            at_fault = np.ptp(moves if len(moves) > 1 else moves * [[0], [1]], axis=0) > 1e-6 * np.abs(moves).max()
        names += list(labels[at_fault])
    return _listed(np.array(names), schema)


def _listed(names: Array, schema: Schema | None) -> str:
    return listed(names.tolist(), repr if schema else str)
