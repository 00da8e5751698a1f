"""The results of a cross-validation in the shapes that scikit-learn gives under `use_legacy_attributes=True`."""

from typing import Any

import numpy as np

from ...data import Array


def legacy_attributes(results: dict[str, Any], n_iter: Array, classes: Array, has_ratios: bool) -> dict[str, Any]:
    """Each result is repeated by class, with C ahead of l1_ratio, whose axis is left out unless the user gave some."""
    labels = classes.tolist()[len(classes) == 2 :]

    def turned(table: Array) -> Array:
        return table.swapaxes(1, 2) if has_ratios else table[:, 0]

    legacy = {name: np.full(len(labels), results[name]) for name in ("C_", "l1_ratio_")}
    tables = {"scores_": dict.fromkeys(labels, turned(results["scores_"]))}
    if (paths := results.get("coefs_paths_")) is not None:
        tables["coefs_paths_"] = {label: turned(paths[..., k, :]) for k, label in enumerate(labels)}
    return results | legacy | tables | {"n_iter_": turned(n_iter)[None]}


def score_table(scores: Array | dict[Any, Array]) -> Array:
    """`scores_`, in either form, with shape (folds, l1_ratios, Cs)."""
    return np.atleast_3d(next(iter(scores.values()))).swapaxes(1, 2) if isinstance(scores, dict) else scores
