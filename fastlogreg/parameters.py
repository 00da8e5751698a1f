"""The values that each parameter may take."""

import math
import warnings
from collections.abc import Callable, Collection
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .data import Array
from .data.tables.schema import Schema, categorical_terms, term_names

# The built-in types come first, since they are far quicker to test for.
REALS, INTEGERS, BOOLEANS = (float, int, Real), (int, Integral), (bool, np.bool_)


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}.")

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.description} or {other.description}", lambda v: self.accepts(v) or other.accepts(v))


def number(description: str, test: Callable[[Any], bool]) -> Rule:
    return Rule(description, lambda value: isinstance(value, REALS) and test(value))


def one_of(choices: Collection[str]) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices)


NONE = Rule("None", lambda value: value is None)
FLAG = Rule("True or False", lambda value: isinstance(value, BOOLEANS))
COUNT = Rule("a positive integer", lambda value: isinstance(value, INTEGERS) and int(value) >= 1)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
NOT_NEGATIVE = number("a finite number that is not negative", lambda value: 0 <= value < math.inf)
POSITIVE = number("a finite positive number", lambda value: 0 < value < math.inf)
INVERSE_STRENGTH = number("a positive number, or np.inf for no penalty", lambda value: value > 1e-150)
CLASS_WEIGHT = NONE | one_of(["balanced"]) | Rule("a dict", lambda value: isinstance(value, dict))
MISSING = one_of(["error", "indicator"])
TEXT = Rule("a string", lambda value: isinstance(value, str))
INTEGER = Rule("an integer", lambda value: isinstance(value, INTEGERS))
# "deprecated" is scikit-learn's default, which its get_params() hands on.
PENALTY = one_of(["auto", "l2", "l1", "elasticnet", "deprecated"])

RATIO_OF_PENALTY = {"l2": 0.0, "l1": 1.0, None: 0.0}


def l1_ratio_under(penalty: str | None, l1_ratio: float | None) -> float:
    """The ratio that a fit uses: as in scikit-learn, a named penalty overrides it."""
    return float(RATIO_OF_PENALTY.get(penalty, l1_ratio or 0))


def check_l1_ratios(penalty: str | None, name: str, ratios: Collection[float] | None) -> None:
    """Whether the ratios that the parameter `name` gives agree with the penalty."""
    if ratios is None:
        if penalty == "elasticnet":
            raise ValueError(f'penalty="elasticnet" needs {name}, from 0 for L2 to 1 for L1.')
    elif penalty in RATIO_OF_PENALTY and not set(ratios) <= {0, RATIO_OF_PENALTY[penalty]}:
        warnings.warn(f"penalty={penalty!r} overrides {name}. Leave out one of the two.", stacklevel=2)


def penalty_factors(penalty_factor: Any, n_terms: int, schema: Schema | None = None) -> Array | None:
    if penalty_factor is None:
        return None
    if isinstance(penalty_factor, dict):
        penalty_factor = _by_name(penalty_factor, "penalty_factor", n_terms, schema)
    factor = _per_term(penalty_factor, "penalty_factor", n_terms, 1.0)
    if not (np.isfinite(factor) & (factor >= 0)).all():
        raise ValueError("penalty_factor must be finite and not negative.")
    return factor


def lower_and_upper(bounds: Any, n_terms: int, schema: Schema | None = None) -> tuple[Array, Array] | None:
    if bounds is None:
        return None
    for pair in bounds.values() if isinstance(bounds, dict) else [bounds]:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(f"bounds must be a pair (lower, upper), or a dict of pairs by name, not {pair!r}.")
    if isinstance(bounds, dict):
        bounds = [_by_name({key: pair[k] for key, pair in bounds.items()}, "bounds", n_terms, schema) for k in (0, 1)]
    lower = _per_term(bounds[0], "The lower bound", n_terms, -np.inf)
    upper = _per_term(bounds[1], "The upper bound", n_terms, np.inf)
    for j in np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
        name = term_names(schema, n_terms)[j]
        raise ValueError(f"No coefficient fits the bounds ({lower[j]}, {upper[j]}) of {name!r}.")
    return lower, upper


def _by_name(values: dict[Any, Any], parameter: str, n_terms: int, schema: Schema | None) -> Array:
    """One value a term, or None. A categorical column stands for all its levels, and a term overrides it."""
    columns, spread = categorical_terms(schema), np.full(n_terms, None)
    terms = {name: j for j, name in enumerate(term_names(schema, n_terms))}
    for key in sorted(values, key=lambda key: key not in columns):
        if key not in columns and key not in terms:
            hint = f" Did you mean {close[0]!r}?" if (close := get_close_matches(str(key), [*columns, *terms])) else ""
            raise ValueError(f"{parameter} names {key!r}, which is no column or term (nor is a reference level).{hint}")
        if not isinstance(values[key], Real | None):
            raise ValueError(f"{parameter} for {key!r} must be a number, not {values[key]!r}.")
        spread[list(columns[key]) if key in columns else terms[key]] = values[key]
    return spread


def _per_term(values: Any, name: str, n_terms: int, default: float) -> Array:
    array = np.asarray(values)
    if array.dtype == object:
        array = np.where(np.equal(array, np.array(None)), default, array)
    if array.shape not in ((), (n_terms,)) or array.dtype.kind not in "fiubO":
        raise ValueError(f"{name} must be a number or have one number for each of the {n_terms} terms.")
    return np.broadcast_to(array.astype(np.float64), n_terms)
