"""How well a model fits counts: its deviance and dispersion, and the quasi-likelihood errors that follow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import gammaln

from ..data import Array, Block, Dataset
from ..data.dataset import most_rows
from ..model import Shares
from .estimate import Counts, Estimate
from .limit import in_limit
from .request import Request
from .rows import divergences
from .sums import sample_weights


def with_dispersion(estimate: Estimate, data: Dataset, request: Request) -> Estimate:
    """One more pass, if the rows are counts or the errors need it."""
    if request.cov_type != "quasi" and not isinstance(data.resident.y, Shares):
        return estimate
    fitted = estimate.coefficients
    task = partial(_add_up, np.asfortranarray(fitted.to_params(fitted.theta)), fitted.directions)
    n_obs, orderings, n_informative, deviance, pearson = data.sum(task, 20 * data.n_scores, 1, most_rows(data.n_scores))
    df = n_informative * (fitted.n_classes - 1) - (estimate.n_free - len(fitted.undetermined))
    dispersion = pearson / df if df > 0 and request.weight_type != "sampling" else np.nan
    if request.cov_type == "quasi":
        if not dispersion > 0:
            raise ValueError('cov_type="quasi" needs more rows than terms, and a model that does not fit them exactly.')
        fitted = replace(fitted, cov=dispersion * fitted.cov)
    return estimate._replace(coefficients=fitted, counts=Counts(*map(float, (n_obs, orderings, deviance, dispersion))))


def _add_up(params: Array, directions: Array, blocks: Iterator[Block]) -> Array:
    totals = np.zeros(5)
    for whole in blocks:
        repeats, block = sample_weights(whole), in_limit(whole, directions)
        z = block.scores(params)
        proba = block.loss.probabilities(z)
        squares = block.loss.class_changes(block.y.residuals(proba)) ** 2
        pearson = np.divide(squares, proba, out=np.zeros(proba.shape), where=proba > 0).sum(axis=1)
        totals[:3] += repeats.sum(), _log_orderings(block, repeats), sample_weights(block).sum()
        totals[3:] += 2 * block.weighted(divergences(block, z)).sum(), block.weighted(pearson).sum()
    return totals


def _log_orderings(block: Block, repeats: Array) -> float:
    """The summed logarithm of the rows' binomial or multinomial coefficients."""
    if not isinstance(block.y, Shares):
        return 0.0
    return repeats @ (gammaln(block.y.trials + 1) - gammaln(block.y.counts() + 1).sum(axis=1))
