"""What every source of rows offers: sums over blocks of them, and samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fastlogreg_kernels.checks import NO_TABLE
from fastlogreg_kernels.machine import GATHER_WORK, SCORES_PER_BLOCK, WIDE

from ..model import Loss, Scaling, Target, loss_for
from .matrices.features import Array, Features, Moments, Outline, Result, finish_grams, new_grams, padded

if TYPE_CHECKING:
    from .memory import MemoryDataset


class Block(NamedTuple):
    """Some rows of a dataset, ready for the kernels."""

    features: Features
    loss: Loss
    y: Target
    weight: Array
    offset: Array
    start: int

    def weighted(self, values: Array) -> Array:
        """Of values that have the rows last."""
        return values * self.weight if len(self.weight) else values

    def weights(self) -> Array:
        return self.weight if len(self.weight) else np.ones(len(self.y))

    def add_loss_grad(self, params: Array, grad: Array, row_curvature: Array = NO_TABLE) -> float:
        return self.loss.pass_over(self.features)(self.y.values, self.weight, self.offset, params, grad, row_curvature)

    def moves(self, params: Array) -> Array:
        """How far a step of `params` moves the scores, by row and by line."""
        z, features = np.empty((len(self.y), len(params))), self.features
        if not features.skips_zeros and features.shape[1] >= WIDE:
            used = np.flatnonzero(params[:, :-1].any(axis=0))
            if 0 < len(used) * GATHER_WORK < features.shape[1]:
                features, params = features.take_columns(used), np.asfortranarray(params[:, np.append(used, -1)])
        features.scores(params, z)
        return z

    def scores(self, params: Array) -> Array:
        z = self.moves(params)
        if len(self.offset):
            z += self.offset.reshape(z.shape)
        return z

    def probabilities(self, params: Array) -> Array:
        return self.loss.probabilities(self.scores(params))

    def residuals(self, proba: Array) -> Array:
        """The weighted loss's gradient in the scores at these probabilities, by row and score."""
        residuals = self.y.residuals(proba)
        return residuals * self.weight[:, None] if len(self.weight) else residuals


@dataclass
class Meter:
    """The work done on a dataset and on all that are derived from it."""

    work: int = 0


class Dataset(ABC):
    features: Outline
    class_totals: Array  # the weight of each class
    n_threads: int
    meter: Meter
    costly_passes: bool  # whether a pass costs far more than its arithmetic, so that each should learn all it can

    @abstractmethod
    def map(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> list[Result]:
        """One pass: each worker runs `task` on its own blocks. The results come in a fixed order."""

    @abstractmethod
    def partitions(self) -> Iterator["MemoryDataset"]:
        """One pass, for a method that must take the rows in turn."""

    @property
    @abstractmethod
    def resident(self) -> "MemoryDataset":
        """The rows that can be read without a pass, weighted to stand for all."""

    @property
    @abstractmethod
    def random_access(self) -> "MemoryDataset | None":
        """All the rows, if each keeps its position and can be read by itself."""

    @abstractmethod
    def sample(self, size: int) -> "MemoryDataset":
        """About `size` rows, weighted to stand for all."""

    @abstractmethod
    def some_rows(self, size: int) -> "MemoryDataset":
        """About `size` rows, none at more than its own weight. If that is a large part, perhaps all of them."""

    @abstractmethod
    def take_columns(self, columns: Array) -> Self: ...

    @abstractmethod
    def canonical(self) -> Self:
        """With one entry for each cell, which exact sums of squares need."""

    def with_room_for(self, scratch: int) -> "Dataset":
        """On few enough threads that so many values for each take no more memory than the data do."""
        return self

    def held_whole(self) -> "Dataset":
        """The same rows in memory, if they are at hand there."""
        return self

    @cached_property
    def loss(self) -> Loss:
        return loss_for(len(self.class_totals))

    @property
    def n_scores(self) -> int:
        return self.loss.n_scores

    @cached_property
    def total_weight(self) -> float:
        return float(self.class_totals.sum())

    @property
    def has_offset(self) -> bool:
        return bool(len(self.resident.offset))

    @property
    def n_passes(self) -> float:
        return round(self.meter.work / self.features.work, 2)

    def sum(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> Result:
        return combine(self.map(task, effort, *row_limits))

    def summed_loss(self, params: Array) -> float:
        """Of a model, which need not be laid out as the kernels take it."""
        params = np.asfortranarray(params)

        def add_up(blocks: Iterator[Block]) -> float:
            unused = np.zeros(params.shape, order="F")
            return sum(block.add_loss_grad(params, unused) for block in blocks)

        return self.sum(add_up, len(params), 1, most_rows(len(params)))

    def transposed_product(self, residuals: Callable[[Block], Array], width: int) -> Array:
        """The sum of `residuals(block).T @ [X, 1]`, where the residuals have `width` columns. One pass."""

        def collect(blocks: Iterator[Block]) -> Array:
            return transposed_product((block.features, residuals(block)) for block in blocks)

        return self.with_room_for(padded(width) * self.features.shape[1]).sum(collect, 1 + width, 128, most_rows(width))

    def moments(self, scaling: Scaling, weigh: Callable[[Block], Array] | None = None) -> Moments:
        """The columns' moments under the row weights, times `weigh(block)` if that is given."""

        def weighted(block: Block) -> tuple[Features, Array]:
            return block.features, block.weighted(weigh(block)) if weigh else block.weights()

        return self.sum(lambda blocks: moments_of(map(weighted, blocks), scaling), 2)

    def gram(self, scaling: Scaling, single: bool = False) -> Array:
        """The Gram matrix of the columns and the intercept, under the row weights. `single` allows float32."""
        size = len(scaling.inv_scale)

        def collect(blocks: Iterator[Block]) -> Array:
            grams = new_grams(1, scaling)
            for block in blocks:
                add = block.features.add_single_gram if single else block.features.add_gram
                add(np.arange(len(block.y)), block.weights(), scaling, grams[0], np.zeros(size))
            return grams

        return finish_grams(self.with_room_for(2 * size**2).sum(collect, 4 + size / 20, 4 * size), scaling)[0]


def transposed_product(blocks: Iterator[tuple[Features, Array]]) -> Array:
    """The sum of `residuals.T @ [X, 1]` over blocks that each come with their residuals[row, line]."""
    products: Any = None
    totals: Any = 0.0
    for features, residuals in blocks:
        totals += np.ones(len(residuals)) @ residuals
        if (width := residuals.shape[1]) not in (1, padded(width)):
            residuals = np.hstack((residuals, np.zeros((len(residuals), padded(width) - width))))
        products = features.add_transposed(residuals, products)
    return np.column_stack((products[: len(totals)], totals))


def most_rows(n_scores: int) -> int:
    """In a block, so that a table of their scores stays small."""
    return SCORES_PER_BLOCK // n_scores + 256


def moments_of(weighted_blocks: Iterator[tuple[Features, Array]], scaling: Scaling) -> Moments:
    first = next(weighted_blocks)
    moments = first[0].moments(chain([first], weighted_blocks), scaling)
    if (constant := scaling.is_constant(moments.squares, moments.total)).any():
        moments.sums[constant] = moments.squares[constant] = moments.max_squares[constant] = 0
    return moments


def combine(results: list[Any]) -> Any:
    """The sum of the results of tasks: numbers, arrays, tuples of them, or whatever has a method `combined`."""
    total = results[0]
    for result in results[1:]:
        if hasattr(total, "combined"):
            total = total.combined(result)
        elif isinstance(total, tuple):
            total = getattr(total, "_make", tuple)(combine([*pair]) for pair in zip(total, result, strict=True))
        elif total is not None:
            total += result
    return total
