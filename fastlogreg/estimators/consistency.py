"""Whether the parts of a loaded model fit together. The kernels trust the sizes and indices that these parts give."""

from typing import Any

import numpy as np

from ..data.tables.schema import Schema, term_ranges
from ..solvers.stochastic.learner import Learner


def check_consistent(model: Any) -> None:
    """Raises a ValueError, or whichever error a value of the wrong type causes."""
    n_scores, n_terms = (1, *np.shape(model.coef_))[-2:]
    _require(n_scores > 0 and n_terms > 0, "coef_ is empty")
    _require(np.ndim(getattr(model, "classes_", ())) == 1, "classes_ is not a vector")
    if hasattr(model, "classes_") and not model.__sklearn_tags__().classifier_tags.multi_label:
        n_classes = len(model.classes_)
        _require(n_classes > 1 and n_scores == (1 if n_classes == 2 else n_classes), "coef_ does not match classes_")
    record = getattr(model, "_record", None) or {}
    _require(record.get("fit_intercept", True) in (False, True), "the fit's record of its intercept is not a flag")
    if (direction := record.get("separation")) is not None:
        _require(direction.shape == (n_scores, n_terms + 1), "the direction of separation does not match coef_")
    if model._schema is not None:
        _check_schema(model._schema, n_terms)
    if "_learner" in vars(model):
        _check_learner(model, n_scores, n_terms)


def _check_schema(schema: Schema, n_terms: int) -> None:
    for name, column in schema.items():
        levels, reference = column["levels"], column["reference"]
        if column["kind"] == "number":
            sound = levels in ([], [None]) and not reference
        else:
            sound = isinstance(levels, list) and reference in (False, True) and len(levels) >= reference
        _require(sound, f"the levels of column {name!r} do not suit its kind")
    _require(sum(map(len, term_ranges(schema).values())) == n_terms, "coef_ does not have a column for each term")


def _check_learner(model: Any, n_scores: int, n_terms: int) -> None:
    _require(model._schema is not None or model.n_features_in_ == n_terms, "coef_ does not match n_features_in_")
    learner, expected = Learner(**model._learner), Learner.new(n_terms, n_scores, seed=0)
    expected.centred, expected.centres = np.zeros(len(learner.centred), np.int64), np.zeros(len(learner.centred))
    for name, like in vars(expected).items():
        found = getattr(learner, name)
        if isinstance(like, np.ndarray):
            sound = isinstance(found, np.ndarray) and found.flags.c_contiguous
            sound = sound and (found.shape, found.dtype) == (like.shape, like.dtype)
        else:
            sound = isinstance(found, int | float | np.number | np.bool_)
        _require(sound, f"the {name} of its SGD learner does not match coef_")
    _require(((learner.centred >= 0) & (learner.centred < n_terms)).all(), "its SGD learner centres unknown columns")


def _require(sound: Any, fault: str) -> None:
    if not sound:
        raise ValueError(fault)
