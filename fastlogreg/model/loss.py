"""The losses: how a row's scores give its probabilities, and how sharply the loss curves in them.

Scores are laid out as z[row, score], and probabilities as proba[row, class]. A pass can also fill
`row_curvature[score, row]`, in a form that only its loss interprets.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from fastlogreg_kernels import softmax
from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import Array

from .scaling import Scaling
from .target import Labels

if TYPE_CHECKING:
    from ..data.matrices.features import Features, Pass

SIGNS = np.array([-1.0, 1.0])


class Loss(ABC):
    n_classes: int
    n_scores: int
    shift_invariant: bool  # whether a shift common to all scores changes nothing
    max_curvature: float  # of a row's loss, in any direction of its scores

    @property
    def n_pairs(self) -> int:
        """Of classes. The Hessian is a sum of one weighted Gram matrix for each."""
        return self.n_classes * (self.n_classes - 1) // 2

    @abstractmethod
    def pass_over(self, features: "Features") -> "Pass":
        """The matrix's fused pass for this loss."""

    @abstractmethod
    def to_residuals(self, z: Array, y: Array, weight: Array, offset: Array, row_curvature: Array) -> float:
        """The middle of a pass: overwrite z[score, row] with the weighted residuals, and return the loss."""

    @abstractmethod
    def probabilities(self, z: Array) -> Array: ...

    @abstractmethod
    def log_probabilities(self, z: Array) -> Array:
        """They stay finite where the probabilities underflow. `z` may be overwritten."""

    @abstractmethod
    def likeliest(self, z: Array) -> Array:
        """The number of each row's most probable class."""

    @abstractmethod
    def class_scores(self, z: Array) -> Array:
        """A score for every class, whose softmax is the probabilities."""

    @abstractmethod
    def class_probabilities(self, proba: Array) -> Array:
        """Of every class, from those of the classes that have scores."""

    @abstractmethod
    def class_changes(self, changes: Array) -> Array:
        """The change in every class's probability, from that in the classes that have scores."""

    @abstractmethod
    def null_intercepts(self, class_totals: Array) -> Array:
        """Those that give each class its share."""

    @abstractmethod
    def score_curvature(self, row_curvature: Array) -> Array:
        """The loss's second derivative in each score, by score and row."""

    @abstractmethod
    def pair_weights(self, row_curvature: Array) -> Iterator[Array]:
        """The rows' weights in the Gram matrix of each pair of classes."""

    @abstractmethod
    def hessian_from_pairs(self, grams: Array) -> tuple[Array, Array]:
        """The Hessian over the flat coefficients, and its diagonal by column, summed over the scores."""

    @abstractmethod
    def exact_hessian(
        self, features: "Features", proba: Array, weight: Array, scaling: Scaling, mask: Array | None
    ) -> Any:
        """Of a block of rows: the Hessian on the coefficients in `mask`, if any, and the diagonal on them all."""


class Binomial(Loss):
    """Two classes share one score, the second's log odds. `row_curvature` is p * (1 - p)."""

    n_classes, n_scores, shift_invariant, max_curvature = 2, 1, False, 0.25

    def pass_over(self, features: "Features") -> "Pass":
        return features.add_binomial

    def to_residuals(self, z: Array, y: Array, weight: Array, offset: Array, row_curvature: Array) -> float:
        return compiled.logistic_residuals(z[0], y, weight, offset, row_curvature.reshape(-1))

    def probabilities(self, z: Array) -> Array:
        out = np.empty((len(z), 2))
        compiled.both_probabilities(z, out)
        return out

    def log_probabilities(self, z: Array) -> Array:
        out = np.empty((len(z), 2))
        compiled.map_log_sigmoid((z * SIGNS).ravel(), out.ravel())
        return out

    def likeliest(self, z: Array) -> Array:
        return (z[:, 0] > 0).view(np.uint8)

    def class_scores(self, z: Array) -> Array:
        return z * [0, 1]

    def class_probabilities(self, proba: Array) -> Array:
        return np.hstack((1 - proba, proba))

    def class_changes(self, changes: Array) -> Array:
        return changes * SIGNS

    def null_intercepts(self, class_totals: Array) -> Array:
        logs = np.log(class_totals)
        return logs[1:] - logs[0]

    def score_curvature(self, row_curvature: Array) -> Array:
        return row_curvature

    def pair_weights(self, row_curvature: Array) -> Iterator[Array]:
        yield row_curvature[0]

    def hessian_from_pairs(self, grams: Array) -> tuple[Array, Array]:
        return grams[0], grams[0].diagonal().copy()

    def exact_hessian(
        self, features: "Features", proba: Array, weight: Array, scaling: Scaling, mask: Array | None
    ) -> Any:
        weight = weight * proba[:, 0] * proba[:, 1]
        if mask is None:
            return None, features.squares(weight, scaling)[None]
        gram = features.gram(weight, scaling)
        return gram if mask.all() else gram[np.ix_(mask[0], mask[0])], gram.diagonal()[None].copy()


class Softmax(Loss):
    """Three classes or more, with a score each. `row_curvature` is the probabilities.

    The Hessian is the sum over pairs k < l of (e_k - e_l)(e_k - e_l)' (x) X' diag(p_k p_l) X.
    """

    shift_invariant, max_curvature = True, 0.5

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_scores = n_classes

    def pass_over(self, features: "Features") -> "Pass":
        return features.add_softmax

    def to_residuals(self, z: Array, y: Array, weight: Array, offset: Array, row_curvature: Array) -> float:
        return compiled.softmax_residuals(z, y.reshape(-1), weight, offset, row_curvature)

    def probabilities(self, z: Array) -> Array:
        return softmax(z)

    def log_probabilities(self, z: Array) -> Array:
        top = np.arange(len(z)), z.argmax(axis=1)
        z -= z[top][:, None]
        others = np.exp(z)
        others[top] = 0  # so that a near-certain class keeps the digits of its small logarithm
        return z - np.log1p(others.sum(axis=1, keepdims=True))

    def likeliest(self, z: Array) -> Array:
        return z.argmax(axis=1)

    def class_scores(self, z: Array) -> Array:
        return z

    def class_probabilities(self, proba: Array) -> Array:
        return proba / proba.sum(axis=1, keepdims=True)

    def class_changes(self, changes: Array) -> Array:
        return changes

    def null_intercepts(self, class_totals: Array) -> Array:
        logs = np.log(class_totals)
        return logs - logs.mean()

    def score_curvature(self, row_curvature: Array) -> Array:
        return row_curvature * (1 - row_curvature)

    def pair_weights(self, row_curvature: Array) -> Iterator[Array]:
        return (first * second for first, second in combinations(row_curvature, 2))

    def hessian_from_pairs(self, grams: Array) -> tuple[Array, Array]:
        n, size = self.n_scores, grams.shape[1]
        blocks, own = np.empty((n, size, n, size)), np.zeros((n, size, size))
        for (a, b), gram in zip(combinations(range(n), 2), grams, strict=True):
            blocks[a, :, b] = blocks[b, :, a] = -gram
            own[a] += gram
            own[b] += gram
        blocks[range(n), :, range(n)] = own
        return blocks.reshape(n * size, -1), own.sum(axis=0).diagonal().copy()

    def exact_hessian(
        self, features: "Features", proba: Array, weight: Array, scaling: Scaling, mask: Array | None
    ) -> Any:
        """Classes k and l share -X' diag(p_k p_l) X. A class's own block is formed apart, to keep its digits."""
        X = features.scaled_rows(slice(None), scaling)
        own_weights = (proba * _complement(proba)).T * weight
        diagonal = own_weights @ (X * X)
        if mask is None:
            return None, diagonal
        sparse = sp.issparse(X)
        parts = [X if own.all() else X[:, np.flatnonzero(own)] for own in mask]
        scaled = [part * root[:, None] for part, root in zip(parts, np.sqrt(weight) * proba.T, strict=True)]
        Z = sp.hstack(scaled, "csr") if sparse else np.hstack(scaled)
        matrix, start = -(Z.T @ Z).toarray() if sparse else -(Z.T @ Z), 0
        for part, own_weight in zip(parts, own_weights, strict=True):
            own, place = part.T @ (part * own_weight[:, None]), slice(start, start + part.shape[1])
            matrix[place, place], start = own.toarray() if sparse else own, place.stop
        return matrix, diagonal


def _complement(proba: Array) -> Array:
    """1 - proba, without cancellation."""
    rest, top = 1 - proba, (np.arange(len(proba)), proba.argmax(axis=1))
    rest[top] = -Labels(top[1]).residuals(proba)[top]
    return rest


@cache
def loss_for(n_classes: int) -> Loss:
    return Binomial() if n_classes == 2 else Softmax(n_classes)
