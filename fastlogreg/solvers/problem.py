"""From the user's settings to an objective: choose the frame, and express the penalty in it."""

from typing import NamedTuple

import numpy as np

from ..data import Array, Dataset, Frame
from .objective import Objective
from .penalty import Penalty

PILOT_VALUES = 100_000


class Settings(NamedTuple):
    """The model, in the data's own units. Arrays have one entry a column."""

    strength: float  # 1 / C
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    standardize: bool = False
    factor: Array | None = None
    bounds: tuple[Array, Array] | None = None

    def take(self, columns: Array) -> "Settings":
        factor = None if self.factor is None else self.factor[columns]
        bounds = self.bounds and (self.bounds[0][columns], self.bounds[1][columns])
        return self._replace(factor=factor, bounds=bounds)


def pilot_frame(data: Dataset, centred: bool = True) -> Frame:
    """A frame in which a few rows from all over the data lie within -1 and 1."""
    n, d = data.features.shape
    size = max(16, min(256, n // 50, int(PILOT_VALUES / (1 + data.features.row_size))))
    centre, spread = np.zeros(d + 1), np.ones(d + 1)
    centre[:d], spread[:d] = data.features.landmarks(data.draw(size)[0])
    if not centred:
        centre, spread = np.zeros(d + 1), spread + np.abs(centre)
    if not spread.all():
        spread = np.where(spread > 0, spread, np.where(centre == 0, 1.0, np.abs(centre)))
    unit = 1 / np.maximum(spread, 1e-300)
    unit[d] = centred
    return Frame(centre, unit)


def mean_and_deviation(data: Dataset) -> tuple[Array, Array]:
    """Of each column, under the row weights. A constant column has a deviation of exactly zero."""
    frame = pilot_frame(data)
    moments = data.moments(frame)
    mean, square = moments.sums / moments.total, moments.squares / moments.total
    variance = square - mean * mean
    variance[variance <= 1e-14 * square] = 0
    return frame.centre[:-1] + mean / frame.unit[:-1], np.sqrt(variance) / frame.unit[:-1]


class Problem:
    """A dataset in its frame, from which objectives of any strength are cheap to make."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.settings = data, settings
        self.frame = pilot_frame(data, settings.fit_intercept)
        self.scale = np.ones(len(self.frame.unit))  # the penalty acts on coefficient * scale
        self.scale[-1] = 0
        if settings.standardize:
            deviation = mean_and_deviation(data)[1]
            self.scale[:-1] = np.where(deviation > 0, deviation, 1)
        if settings.strength:  # keep the penalty on a vanishingly small column from overflowing
            np.minimum(self.frame.unit[:-1], 1e50 / self.scale[:-1], out=self.frame.unit[:-1])

    def objective(self, strength: float, l1_ratio: float, dtype: type = np.float64) -> Objective:
        unit, (*_, factor, bounds) = self.frame.unit, self.settings
        size = self.scale * unit
        weight = strength * size if factor is None else strength * size * np.append(factor, 0)
        lower, upper = np.full(len(unit), -np.inf), np.full(len(unit), np.inf)
        if bounds:
            lower[:-1], upper[:-1] = bounds[0] / unit[:-1], bounds[1] / unit[:-1]
        penalty = Penalty((1 - l1_ratio) * weight * size, l1_ratio * weight, lower, upper)
        return Objective(self.data, self.frame, penalty, dtype)
