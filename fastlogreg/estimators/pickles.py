"""The format of a pickled estimator, and the steps that bring an older one up to date.

A new parameter takes its default in an older pickle. If that would change the model, it needs a line in the last step,
or a new step if that one has been released. So does a new fitted attribute.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]

FORMAT_1_MODULES = "logistic", "cv", "sgd", "path"  # where its pickles look for their classes
FORMAT_2_LEARNER_KEYS = {
    "tally": "column_stats",
    "dials": "schedule",
    "shares": "scaled_squares",
    "surveyed": "refreshed_at",
    "damping": "step_factor",
    "excess": "excess_loss",
}


def publish(package: str, *classes: type) -> None:
    """Have pickles find these classes in `package` itself, so that the files that define them are free to move."""
    for kind in classes:
        kind.__module__ = package
    for name in FORMAT_1_MODULES:
        sys.modules[f"{package}.{name}"] = sys.modules[package]


def _from_format_1(state: State, kinds: set[str]) -> State:
    if "converged_" in state:
        state["gap_"] = np.nan
    if "ExactClassifier" in kinds:
        state = {"penalty": "auto", "n_jobs": None} | state
    if "LogisticRegressionCV" in kinds:
        added = {"refit": True, "keep_paths": None, "use_legacy_attributes": False}
        state = added | {"dual": False, "intercept_scaling": 1} | state
        if state["scoring"] == "neg_log_loss":  # the old default, under which `score` was the accuracy
            state["scoring"] = "auto"
        if isinstance(state["l1_ratios"], tuple) and state["l1_ratios"] == (0,):
            state["l1_ratios"] = None
    if "SGDLogisticRegression" in kinds and state.keys() >= {"coef_", "intercept_"}:
        state["_learnt"] = np.column_stack((state["coef_"], state["intercept_"]))
    if state.get("_schema"):  # gaps were fitted as zeros, which a stream and a summary must keep to
        state["_schema"] = {
            name: column | {"mean": 0.0, "count": 1} if column["mean"] is not None and column["levels"] else column
            for name, column in state["_schema"].items()
        }
    return state


def _from_format_2(state: State, kinds: set[str]) -> State:
    if "_learner" in state:
        state["_learner"] = {FORMAT_2_LEARNER_KEYS.get(key, key): value for key, value in state["_learner"].items()}
    return state


def _from_format_3(state: State, kinds: set[str]) -> State:
    if "_learner" in state:
        state["_learner"] = {"extra_trials": 0.0} | state["_learner"]
    return state


# Each takes the state, and the names of the estimator's class and of its bases.
STEPS: list[Callable[[State, set[str]], State]] = [_from_format_1, _from_format_2, _from_format_3]
FORMAT = len(STEPS) + 1


def marked(state: State) -> State:
    return state | {"_format": FORMAT}


def upgraded(state: State, kind: type) -> State:
    """The attributes of an estimator of this class, from a state of any format. Format 1 has no mark."""
    state = dict(state)
    if (found := state.pop("_format", 1)) > FORMAT:
        raise ValueError(
            f"This {kind.__name__} was stored by a newer fastlogreg, in format {found}, and this version reads formats"
            f" up to {FORMAT}. Upgrade fastlogreg."
        )
    for step in STEPS[found - 1 :]:
        state = step(state, {base.__name__ for base in kind.__mro__})
    return state
