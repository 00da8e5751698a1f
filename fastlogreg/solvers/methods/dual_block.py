"""A step of dual ascent on a few rows at once.

Near copies with different labels must move together, and one at a time they take as many visits as their squared norm.
Their joint step is a small logistic regression, whose features are a square root of their Gram matrix.
"""

import numpy as np
import scipy.sparse as sp

from ...data import Array, Dense, MemoryDataset, Sparse
from ...model import Penalty, Scaling
from ..certificate import entropies
from ..objective import Objective
from ..solution import Start
from ..stopping import History, StoppingCriterion
from .descent import descend
from .newton import Newton

EXACT = StoppingCriterion(1e-14, polish=True, max_iter=60)  # an error in the result is multiplied by the rows' norms


def gram_of_rows(rows: Sparse, lengths: Array, intercept_rate: float) -> Array:
    """With each column's products times its step length."""
    X = rows.to_scipy().astype(np.float64)
    scaled = sp.csr_array((X.data * lengths.take(X.indices, mode="clip"), X.indices, X.indptr), X.shape)
    return (scaled @ X.T).toarray() + intercept_rate


def block_step(rows: MemoryDataset, gram: Array, scores: Array, alpha: Array) -> Array:
    """The probabilities that maximise the dual over these rows, given their scores; or `alpha` if the search fails."""
    whole = rows.block(slice(0, len(gram)))
    residuals = whole.residuals(alpha)
    values, vectors = np.linalg.eigh(gram)
    root = vectors * np.sqrt(np.maximum(values, 0))
    theta = np.column_stack((-residuals.T @ root, np.zeros(rows.n_scores)))
    offset = scores - root @ theta[:, :-1].T
    offset = offset[:, 0] if rows.n_scores == 1 else offset
    data = MemoryDataset(Dense(root), rows.y, rows.weight, offset, rows.class_totals, 1)
    ones, zeros = np.append(np.ones(len(root)), 0), np.zeros(len(root) + 1)
    objective = Objective(data, Scaling(zeros, ones), Penalty(ones, zeros, zeros - np.inf, zeros + np.inf))
    start = Start(theta)
    best = descend(objective, Newton(objective, start), start, EXACT, History()).theta
    proba = data.block(slice(0, len(root))).probabilities(objective.to_params(best))
    move = whole.residuals(proba) - residuals
    gain = whole.weighted(entropies(proba) - entropies(alpha)).sum() + np.vdot(move, scores - gram @ move / 2)
    return proba if gain > 0 else alpha
