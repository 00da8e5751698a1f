"""Figures for each row: predictions with their errors, residuals and influence."""

import warnings
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, xlogy

from fastlogreg_kernels.elementwise import log_sigmoid

from ..data import Array, Block, Features
from ..data.inputs import refuse_non_finite
from ..data.memory import MemoryDataset
from ..model import Loss, Shares
from .estimate import Coefficients
from .limit import in_limit, offsets_for, ruled_out, scores_of

BLOCK_VALUES = 1 << 18  # in the widest table of a block, which should stay in cache
OFF_ALIAS = 1e-3  # of a scaled column: more than is left of one that counts as collinear


class Rows(NamedTuple):
    """Any rows in memory, encoded as those of the fit were."""

    features: Features
    weight: Array  # empty if every row counts once
    offset: Array
    n_threads: int
    X: Any  # as it was given
    encode: Callable[[Any], Features]


def jacobian(loss: Loss, proba: Array) -> Array:
    """The derivatives of the probabilities in the scores, by row, class and score. Two classes give the second's."""
    if not loss.shift_invariant:
        return (proba[:, 0] * proba[:, 1])[:, None, None]
    return proba[:, :, None] * (np.eye(loss.n_classes) - proba[:, None])


def _by_blocks(features: Features, n_threads: int, width: int, fill: Callable[[slice], float]) -> float:
    """The sum of what `fill` returns. `width` is the number of values that it holds for each row."""

    def task(blocks: Iterator[slice]) -> float:
        with np.errstate(all="ignore"):
            return sum(map(fill, blocks))

    rows = 16 + BLOCK_VALUES // width
    return sum(features.map_blocks(task, n_threads, width, rows, rows))


def _score_covariances(features: Features, root: Array) -> Array:
    """By row, score and score."""
    changes = scores_of(features, root)
    if changes.shape[2] == 1:
        return np.einsum("ij,ij->i", changes[..., 0], changes[..., 0])[:, None, None]
    return changes.transpose(0, 2, 1) @ changes


def predictions(
    fitted: Coefficients, features: Features, offset: Array, alpha: float, n_threads: int
) -> dict[str, Array]:
    """Errors come from the delta method, and intervals from that on the log odds, so that they stay within 0 and 1."""
    loss, n, params, root = fitted.loss, features.shape[0], fitted.to_params(fitted.theta), fitted.root(fitted.cov)
    probability, std_err = np.empty((n, loss.n_scores)), np.empty((n, loss.n_scores))
    conf_int, quantile = np.empty((n, loss.n_scores, 2)), -ndtri(alpha / 2)
    probe, alias = _probe(fitted, fitted.undetermined), _probe(fitted, fitted.terms.aliases)

    def fill(rows: slice) -> float:
        block = features.block(rows)
        z = scores_of(block, params)
        if not isfinite(z.sum()):
            refuse_non_finite(features)
        if len(offset):
            z += offset[rows].reshape(z.shape)
        if len(fitted.directions):
            z += offsets_for(loss, out := ruled_out(loss, scores_of(block, fitted.directions)))
        odds_against, variance, slopes = _log_odds(loss, z, _score_covariances(block, root))
        spread = np.sqrt(variance, out=variance)
        if len(fitted.directions):
            drifts = probe.size > 0 and np.abs(slopes @ scores_of(block, probe)[..., None])[..., 0] > 1e-7
            spread[drifts | out[:, -loss.n_scores :] | ((~out).sum(axis=1, keepdims=True) == 1)] = np.nan
        np.reciprocal(1 + np.exp(odds_against), out=probability[rows])
        np.divide(spread, 2 + 2 * np.cosh(odds_against), out=std_err[rows])
        spread *= quantile
        conf_int[rows, :, 0] = 1 / (1 + np.exp(odds_against + spread))
        conf_int[rows, :, 1] = 1 / (1 + np.exp(odds_against - spread))
        return int(np.count_nonzero(np.abs(scores_of(block, alias)) > OFF_ALIAS)) if alias.size else 0

    if n_off := _by_blocks(features, n_threads, (len(root) + loss.n_scores + 8) * loss.n_scores, fill):
        warnings.warn(
            f"In {n_off:,} row(s), terms that were collinear in the fit are not. The data say nothing of such rows:"
            " their figures ignore the dropped terms, and their intervals are too narrow.",
            stacklevel=4,
        )
    return _squeezed(loss, probability=probability, std_err=std_err, conf_int=conf_int)


def _probe(fitted: Coefficients, moves: Array) -> Array:
    """A random sum of these moves of theta, or of one of its rows. It changes whatever any of them changes."""
    size = fitted.theta.shape[1]
    if not len(moves):
        return np.empty((0, size))
    moves = moves / np.abs(moves).max(axis=1, keepdims=True)
    return fitted.to_params((np.random.default_rng(0).uniform(1, 2, len(moves)) @ moves).reshape(-1, size))


def _log_odds(loss: Loss, z: Array, covariances: Array) -> tuple[Array, Array, Array]:
    """Against each class: the log odds, their variance, and their derivatives in the scores but for the sign."""
    if not loss.shift_invariant:
        return -z, covariances[:, 0], np.ones((1, 1, 1))
    logs, own = loss.log_probabilities(z), np.eye(loss.n_classes, dtype=bool)
    rest = np.log(-np.expm1(logs))
    slopes = np.where(own, 1, -np.exp(logs[:, None] - rest[..., None]))
    return rest - logs, np.maximum((slopes @ covariances * slopes).sum(axis=2), 0), slopes


def _squeezed(loss: Loss, **arrays: Array) -> dict[str, Array]:
    """Two classes need no axis for the class."""
    return {name: values if loss.shift_invariant else values[:, 0] for name, values in arrays.items()}


def residuals(fitted: Coefficients, data: MemoryDataset, kind: str) -> tuple[Array, float]:
    """Also returns the loss."""
    loss, params = fitted.loss, np.asfortranarray(fitted.to_params(fitted.theta))
    out = np.empty((len(data.y), 1 if kind == "deviance" else loss.n_scores))

    def fill(rows: slice) -> float:
        block = in_limit(data.block(rows), fitted.directions)
        z = block.scores(params)
        if kind == "deviance" and not loss.shift_invariant and not isinstance(block.y, Shares):
            signs = 2.0 * block.y.values - 1
            losses = block.weighted(-log_sigmoid(signs * z[:, 0]))
            out[rows, 0] = signs * np.sqrt(2 * losses)
            return losses.sum()
        proba = loss.probabilities(z)
        own = -block.y.residuals(proba)
        if kind == "pearson":
            variance = proba * (1 - proba) if loss.shift_invariant else proba[:, :1] * proba[:, 1:]
            own *= np.sqrt(np.where(variance > 0, block.weights()[:, None] / variance, 0))
        elif kind == "deviance":
            deviances = 2 * block.weighted(divergences(block, z))
            own = np.copysign(np.sqrt(deviances)[:, None], 1 if loss.shift_invariant else own)
        elif isinstance(block.y, Shares):  # in the units of y
            own *= block.y.trials[:, None]
        out[rows] = own
        return block.add_loss_grad(params, np.zeros(params.shape, order="F"))

    value = _by_blocks(data.features, data.n_threads, 16 * loss.n_scores, fill)
    return out[:, 0] if out.shape[1] == 1 else out, value


def divergences(block: Block, z: Array) -> Array:
    """Of each row's probabilities from its shares."""
    shares = block.y.shares(block.loss.n_classes)
    losses = -np.einsum("ik,ik->i", shares, block.loss.log_probabilities(z))
    return np.maximum(losses if shares.dtype == bool else losses + xlogy(shares, shares).sum(axis=1), 0)


def influence(fitted: Coefficients, data: MemoryDataset) -> tuple[dict[str, Array], float]:
    """From the one-step change when a row is deleted (Pregibon, 1981). Also returns the loss."""
    loss, params, root = fitted.loss, np.asfortranarray(fitted.to_params(fitted.theta)), fitted.root(fitted.bread)
    leverage, distance = np.empty(len(data.y)), np.empty(len(data.y))

    def fill(rows: slice) -> float:
        block = in_limit(data.block(rows), fitted.directions)
        proba, covariances = block.probabilities(params), _score_covariances(block.features, root)
        errors, curvature = block.residuals(proba), block.weighted(jacobian(loss, proba).T).T
        if loss.shift_invariant:
            hat = curvature @ covariances
            pull = np.linalg.solve(np.eye(loss.n_scores) - hat, errors[..., None])
            leverage[rows], distance[rows] = hat.trace(axis1=1, axis2=2), (pull * (covariances @ pull)).sum(axis=(1, 2))
        else:
            leverage[rows] = hat = (curvature * covariances).ravel()
            distance[rows] = (errors.ravel() / (1 - hat)) ** 2 * covariances.ravel()
        distance[rows] /= len(root)
        return block.add_loss_grad(params, np.zeros(params.shape, order="F"))

    value = _by_blocks(data.features, data.n_threads, (len(root) + 4 * loss.n_scores + 8) * loss.n_scores, fill)
    return {"leverage": leverage, "cooks_distance": distance}, value
