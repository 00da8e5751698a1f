"""Features with their labels, weights and offsets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastlogreg_kernels import softmax
from fastlogreg_kernels.backends import compiled
from fastlogreg_kernels.checks import NO_TABLE, NO_VECTOR
from fastlogreg_kernels.passes import THREAD_WORK

from .features import Array, Features, Moments, Result, Scaling, finish_grams, is_constant, new_grams, padded
from .sampling import spread_out, thin

SCORES_PER_BLOCK = 250_000
STRIDES = (11, 13, 17, 19, 23)  # primes, which few periods share


class Block(NamedTuple):
    """Some rows of a dataset, ready for the kernels."""

    features: Features
    y: Array
    weight: Array
    offset: Array
    start: int

    def weighted(self, values: Array) -> Array:
        return values * self.weight if len(self.weight) else values

    def add_loss_grad(self, params: Array, grad: Array, row_curvature: Array = NO_TABLE) -> float:
        return self.features.add_loss_grad(self.y, self.weight, self.offset, params, grad, row_curvature)

    def in_class(self, label: int) -> Array:
        return (self.y == label).astype(np.float64)

    def moves(self, params: Array) -> Array:
        """How far a step of `params` moves the scores, by row and by line."""
        z = np.empty((len(self.y), len(params)))
        self.features.scores(params, z)
        return z

    def scores(self, params: Array) -> Array:
        z = self.moves(params)
        if len(self.offset):
            z += self.offset.reshape(z.shape)
        return z


@dataclass
class Meter:
    """The work done on a dataset and on all that are derived from it."""

    work: int = 0


@dataclass
class Dataset:
    features: Features
    y: Array  # class numbers, as float64
    weight: Array  # empty if every row counts once
    offset: Array  # empty if there is none; one column a class if multinomial
    class_totals: Array  # the weight of each class
    n_threads: int
    meter: Meter = field(default_factory=Meter)
    in_memory = True

    @cached_property
    def total_weight(self) -> float:
        return float(self.class_totals.sum())

    @property
    def n_scores(self) -> int:
        """The scores that a model gives each row: one for two classes, and otherwise one a class."""
        return 1 if len(self.class_totals) == 2 else len(self.class_totals)

    def map(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> list[Result]:
        """One pass: each thread runs `task` on its own blocks. The results come in a fixed order."""
        self.meter.work += self.features.work
        if effort * self.features.work < THREAD_WORK and self._whole is not None:
            return [task(iter((self._whole,)))]
        return self.features.map_blocks(lambda rows: task(map(self.block, rows)), self.n_threads, effort, *row_limits)

    def block(self, rows: slice) -> Block:
        return Block(self.features.block(rows), self.y[rows], self.weight[rows], self.offset[rows], rows.start)

    @cached_property
    def _whole(self) -> Block | None:
        """Small data are cut into a block, and converted if need be, only once."""
        return self.block(slice(0, len(self.y))) if self.features.work < THREAD_WORK else None

    def sum(self, task: Callable[[Iterator[Block]], Result], effort: float = 1, *row_limits: int) -> Result:
        return combine(self.map(task, effort, *row_limits))

    def partitions(self) -> Iterator["Dataset"]:
        """One pass, for a method that must take the rows in turn."""
        yield self

    @property
    def n_passes(self) -> float:
        return round(self.meter.work / self.features.work, 2)

    def loss(self, params: Array) -> float:
        """The summed loss of a model, which need not be laid out as the kernels take it."""
        params = np.asfortranarray(params)

        def add_up(blocks: Iterator[Block]) -> float:
            unused = np.zeros(params.shape, order="F")
            return sum(block.add_loss_grad(params, unused) for block in blocks)

        return self.sum(add_up, len(params), 1, most_rows(len(params)))

    def moments(self, scaling: Scaling, weigh: Callable[[Block], Array] | None = None) -> Moments:
        """The columns' moments under the row weights, times `weigh(block)` if that is given."""

        def weighted(block: Block) -> tuple[Features, Array]:
            return block.features, block.weighted(weigh(block) if weigh else np.ones(len(block.y)))

        return self.sum(lambda blocks: moments_of(map(weighted, blocks), scaling), 2)

    def gram(self, scaling: Scaling) -> Array:
        """The Gram matrix of the columns and the intercept, under the row weights."""

        def collect(blocks: Iterator[Block]) -> Array:
            grams, max_squares = new_grams(1, scaling), np.zeros(len(scaling.inv_scale))
            for block in blocks:
                n = len(block.y)
                block.features.add_gram(np.arange(n), block.weighted(np.ones(n)), scaling, grams[0], max_squares)
            return grams

        return finish_grams(self.sum(collect, 4, len(scaling.inv_scale)), scaling)[0]

    def centre_and_range(self, size: int) -> tuple[Array, Array]:
        """`Features.centre_and_range` of about `size` rows."""
        return self.features.centre_and_range(self.draw(size)[0])

    def canonical(self) -> "Dataset":
        return replace(self, features=self.features.canonical())

    def draw(self, size: int) -> tuple[Array, Array]:
        """About `size` rows, spread over the data in proportion to weight, and the weight each stands for."""
        n = len(self.y)
        if len(self.weight):
            rows, weight = thin(self.weight, NO_VECTOR, size, 0.0, 0)
            return (
                (rows, weight) if len(rows) else (self.weight.argmax(0, keepdims=True), np.array([self.total_weight]))
            )
        return spread_out(n, size := min(size, n)), np.full(size, n / size)

    def sample(self, size: int) -> "Dataset":
        """About `size` rows, weighted to stand for all. They are copied, unless a stride through them will do."""
        n = len(self.y)
        stride = next((prime for prime in STRIDES if n <= prime * size <= 1.5 * n), 0)
        if stride and not len(self.weight) and (view := self.features.every(stride)):
            sample = self._subset(view, slice(None, None, stride), np.full(view.shape[0], n / view.shape[0]))
            if (np.abs(sample.class_totals - self.class_totals) < 5 * np.sqrt(stride * self.class_totals)).all():
                return sample  # or else the rows repeat in step with the stride
        return self.take(*self.draw(size))

    def held_whole(self) -> "Dataset":
        """The same rows in memory, if they are at hand there."""
        return self

    def some_rows(self, size: int) -> "Dataset":
        """About `size` rows, none at more than its own weight. If that is a large part, all of them, uncopied."""
        if 3 * size > len(self.y):
            return self
        if len(self.weight):
            return self.own_rows(self.draw(size)[0])
        return replace(self.sample(size), weight=self.weight).recounted()

    def own_rows(self, rows: Array) -> "Dataset":
        """A copy of these rows, at their own weights."""
        return self.take(rows, self.weight[rows] if len(self.weight) else self.weight)

    def take(self, rows: Array, weight: Array) -> "Dataset":
        """A copy of these rows, with new weights."""
        return self._subset(self.features.take(rows, self.n_threads), rows, weight)

    def _subset(self, features: Features, rows: Array | slice, weight: Array) -> "Dataset":
        y, offset = (
            np.ascontiguousarray(self.y[rows]),
            np.ascontiguousarray(self.offset[rows] if len(self.offset) else self.offset),
        )
        return replace(self, features=features, y=y, weight=weight, offset=offset).recounted()

    def recounted(self) -> "Dataset":
        """With the class totals of the rows and weights that it now has."""
        totals = np.bincount(self.y.astype(np.intp), self.weight if len(self.weight) else None, len(self.class_totals))
        return replace(self, class_totals=totals.astype(np.float64))

    def take_columns(self, columns: Array) -> "Dataset":
        return replace(self, features=self.features.take_columns(columns, self.n_threads))


def probabilities(z: Array) -> Array:
    """Of every class, from scores[row, class]. Two classes have a single score."""
    if z.shape[1] > 1:
        return softmax(z)
    out = np.empty((len(z), 2))
    compiled.both_probabilities(z, out)
    return out


def residuals_of(proba: Array, y: Array) -> Array:
    """Probability minus outcome, by row and score. A row that is predicted well keeps its digits."""
    if proba.shape[1] == 2:
        return np.where(y == 0, proba[:, 1], -proba[:, 0])[:, None]
    residuals, own = proba.copy(), (np.arange(len(y)), y.astype(np.intp))
    residuals[own] = 0
    residuals[own] = -residuals.sum(axis=1)
    return residuals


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
    if (constant := is_constant(moments.squares, moments.total, scaling)).any():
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
