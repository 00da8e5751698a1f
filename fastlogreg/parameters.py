"""The values that each parameter may take."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .data import Array


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}.")

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.description} or {other.description}", lambda v: self.accepts(v) or other.accepts(v))


def number(description: str, test: Callable[[Any], bool]) -> Rule:
    return Rule(description, lambda value: isinstance(value, float | int | Real) and test(value))


def one_of(choices: Collection[str]) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices)


NONE = Rule("None", lambda value: value is None)
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
COUNT = Rule("a positive integer", lambda value: isinstance(value, int | Integral) and int(value) >= 1)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
NOT_NEGATIVE = number("a finite number that is not negative", lambda value: 0 <= value < math.inf)
POSITIVE = number("a finite positive number", lambda value: 0 < value < math.inf)
INVERSE_STRENGTH = number("a positive number, or np.inf for no penalty", lambda value: value > 1e-150)
CLASS_WEIGHT = NONE | one_of(["balanced"]) | Rule("a dict", lambda value: isinstance(value, dict))


def penalty_factors(penalty_factor: Any, n_columns: int) -> Array | None:
    if penalty_factor is None:
        return None
    factor = _per_column(penalty_factor, "penalty_factor", n_columns, 1.0)
    if not (np.isfinite(factor) & (factor >= 0)).all():
        raise ValueError("penalty_factor must be finite and not negative.")
    return factor


def lower_and_upper(bounds: Any, n_columns: int) -> tuple[Array, Array] | None:
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ValueError("bounds must be a pair (lower, upper), each None, a number, or one value a feature.")
    lower = _per_column(bounds[0], "The lower bound", n_columns, -np.inf)
    upper = _per_column(bounds[1], "The upper bound", n_columns, np.inf)
    for j in np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
        raise ValueError(f"No coefficient fits the bounds ({lower[j]}, {upper[j]}) of feature {j}.")
    return lower, upper


def _per_column(values: Any, name: str, n_columns: int, default: float) -> Array:
    array = np.asarray(values)
    if array.dtype == object:
        array = np.where(np.equal(array, np.array(None)), default, array)
    if array.shape not in ((), (n_columns,)):
        raise ValueError(f"{name} must be a number or have one value for each of the {n_columns} features.")
    return np.broadcast_to(array.astype(np.float64), n_columns)
