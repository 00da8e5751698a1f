"""What an interaction's contribution owes to its columns singly: the functional ANOVA of a product.

Left in the product, that share depends on the zero of each number and on each reference level. Under `income * region`,
a large part for `region` would cancel one for `income:region`, and both would pass for reasons.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ..data import Array, Features
from ..data.tables.encoding import encode
from ..data.tables.schema import Column
from ..data.tables.table import Table
from .columns import as_matrix
from .limit import scores_of


def lower_orders(column: Column, coef: Array, table: Table, baseline: Table) -> Iterator[tuple[frozenset[str], Array]]:
    """For each smaller set of a product's factors: the inputs, and its part by row and score, less the baseline's."""
    cells, factors = np.array(column["cells"]), range(len(column["factors"]))
    means = np.empty(cells.shape)
    for k in factors:
        features, terms = _product(column, (k,), baseline)
        means[:, k] = as_matrix(features).mean(axis=0, dtype=np.float64)[terms]
    parts: dict[tuple[int, ...], Array] = {}
    for subset in (subset for size in factors[1:] for subset in combinations(factors, size)):
        weights = coef * np.delete(means, subset, axis=1).prod(axis=1)
        own, usual = (_scores(*_product(column, subset, rows), weights) for rows in (table, baseline))
        parts[subset] = own - usual.mean(axis=0) - sum(parts[key] for key in parts if set(key) < set(subset))
        yield frozenset(name for k in subset for name in column["factors"][k]["inputs"]), parts[subset]


def _product(column: Column, subset: tuple[int, ...], table: Table) -> tuple[Features, Array]:
    """Of only these factors, and which of its terms each of the whole product's has."""
    backwards, terms = np.unique(np.array(column["cells"])[:, subset[::-1]], axis=0, return_inverse=True)
    factors, cells = [column["factors"][k] for k in subset], backwards[:, ::-1].tolist()  # in the schema's order
    smaller = column | {"factors": factors, "cells": cells, "levels": [""] * len(cells), "omitted": []}
    return encode(table, {"product": smaller}, warn=False), terms.ravel()


def _scores(features: Features, terms: Array, weights: Array) -> Array:
    return scores_of(features, np.array([np.bincount(terms, own, features.shape[1] + 1) for own in weights]))
