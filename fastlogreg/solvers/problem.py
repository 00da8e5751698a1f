"""From the user's settings to an objective: choose the scaling, and express the penalty in it."""

from typing import NamedTuple

import numpy as np

from fastlogreg_kernels.machine import SINGLE_CLASSES

from ..data import Array, Dataset
from ..model import Loss, Scaling
from ..model.penalty import Penalty
from ..model.scaling import CONSTANT
from .floats import TINY
from .objective import Objective
from .stopping import DEFAULT_TOL

FLOAT32_SHIFT = 300  # a centre of more than this many ranges would cost float32 scores half their digits
PILOT_VALUES = 100_000
LARGE_CONSTANT = 1e3  # a smaller one hides no deviation above 1e-10, and is not worth a pass


class Settings(NamedTuple):
    """The model, in the data's own units, and how to solve it. Arrays have one entry a column."""

    strength: float  # 1 / C
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    standardize: bool = False
    factor: Array | None = None
    bounds: tuple[Array, Array] | None = None
    solver: str = "auto"
    tol: float = DEFAULT_TOL
    max_iter: int = 10_000
    template: Objective | None = None  # `Problem.base` for another target, which lends all but its data
    own_weights: bool = False  # other than the template's, so that `standardize` gives another penalty

    def tidied(self, params: Array, loss: Loss) -> Array:
        """Exactly on any bound that a change of units has rounded off, and with intercepts that sum to zero."""
        if self.bounds:
            coef = np.clip(params[..., :-1], *self.bounds, out=params[..., :-1])
            for bound in self.bounds:
                np.copyto(coef, bound, where=np.abs(coef - bound) <= 1e-15 * np.abs(coef))
        if loss.shift_invariant:
            params[..., -1] -= params[..., -1].mean(axis=-1, keepdims=True)
        return params

    def take(self, columns: Array) -> "Settings":
        factor = None if self.factor is None else self.factor[columns]
        bounds = self.bounds and (self.bounds[0][columns], self.bounds[1][columns])
        return self._replace(factor=factor, bounds=bounds, template=None)


def pilot_scaling(data: Dataset, centred: bool = True) -> Scaling:
    """A scaling in which a few rows from all over the data lie within -1 and 1."""
    n, d = data.features.shape
    size = max(16, min(256, n // 50, int(PILOT_VALUES / (1 + data.features.row_size))))
    centre, spread = np.zeros(d + 1), np.ones(d + 1)
    centre[:d], spread[:d] = data.resident.features.centre_and_range(data.resident.draw(size)[0])
    # Where the rows drawn show a large constant, rare small deviations would be lost in its rounding.
    if centred and len(
        unsure := np.flatnonzero((spread <= CONSTANT * np.abs(centre)) & (np.abs(centre) > LARGE_CONSTANT))
    ):
        scaling = Scaling(centre, 2 / np.maximum(np.abs(centre), 1)).take(unsure)
        spread[unsure] = (
            np.sqrt(data.take_columns(unsure).canonical().moments(scaling).max_squares) / scaling.inv_scale[:-1]
        )
    spread[spread <= CONSTANT * np.abs(centre)] = 0
    if not centred:
        centre, spread = np.zeros(d + 1), spread + np.abs(centre)
    if not spread.all():
        spread = np.where(spread > 0, spread, np.where(centre == 0, 1.0, np.abs(centre)))
    inv_scale = 1 / np.maximum(spread, TINY)
    inv_scale[d] = centred
    return Scaling(centre, inv_scale)


def mean_and_deviation(data: Dataset) -> tuple[Array, Array]:
    """Of each column, under the row weights. A constant column has a deviation of exactly zero."""
    data = data.canonical()
    scaling = pilot_scaling(data)
    moments = data.moments(scaling)
    mean, square = moments.sums / moments.total, moments.squares / moments.total
    variance = square - mean * mean
    variance[variance <= 1e-14 * square] = 0
    return scaling.centre[:-1] + mean / scaling.inv_scale[:-1], np.sqrt(variance) / scaling.inv_scale[:-1]


class Problem:
    """A dataset in its scaling, from which objectives of any strength are cheap to make."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.settings = data, settings
        if (like := settings.template) and not (settings.own_weights and settings.standardize):
            self.scaling, self.base = like.scaling, Objective(data, like.scaling, like.penalty, like.dtype, like.group)
            return
        self.scaling = like.scaling if like else pilot_scaling(data, settings.fit_intercept)
        self.scale = np.ones(len(self.scaling.inv_scale))  # the penalty acts on coefficient * scale
        self.scale[-1] = 0
        if settings.standardize:
            deviation = mean_and_deviation(data)[1]
            self.scale[:-1] = np.where(deviation > 0, deviation, 1)
        if settings.strength and not like:  # keep the penalty on a vanishingly small column from overflowing
            np.minimum(self.scaling.inv_scale[:-1], 1e50 / self.scale[:-1], out=self.scaling.inv_scale[:-1])
        self.base = self._objective_of_unit_strength()
        if like:
            self.base.dtype, self.base.group = like.dtype, like.group

    def objective(self, strength: float) -> Objective:
        return self.base.times(strength)

    def _objective_of_unit_strength(self) -> Objective:
        inv_scale, settings = self.scaling.inv_scale, self.settings
        size = self.scale * inv_scale * bool(settings.strength)
        weight = size if settings.factor is None else size * np.append(settings.factor, 0)
        lower, upper = np.full(len(inv_scale), -np.inf), np.full(len(inv_scale), np.inf)
        if settings.bounds:
            lower[:-1], upper[:-1] = settings.bounds[0] / inv_scale[:-1], settings.bounds[1] / inv_scale[:-1]
        penalty = Penalty((1 - settings.l1_ratio) * weight * size, settings.l1_ratio * weight, lower, upper)
        return Objective(self.data, self.scaling, penalty, self.precision(self.data.n_scores))

    def precision(self, n_scores: int, centred: bool = False) -> type:
        """float32 matrix products are twice as fast, and serve unless `tol` is tight or uncentred means are large."""
        features, (centre, inv_scale) = self.data.features, self.scaling
        if n_scores < SINGLE_CLASSES or n_scores * features.shape[1] <= 1000 or not features.fits_float32:
            return np.float64
        held = self.settings.strength > 0 and self.settings.l1_ratio < 1  # or rounding would keep the gap open
        near_zero = centred or np.abs(centre * inv_scale).max() < FLOAT32_SHIFT
        tame = near_zero and 1e-15 < inv_scale[:-1].min() <= inv_scale.max() < 1e15
        return np.float32 if tame and self.settings.tol >= DEFAULT_TOL and held else np.float64
