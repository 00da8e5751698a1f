"""What every kind of feature matrix offers.

`params` has shape (classes, columns + 1), with the intercepts last; a binary model has one row. It is in
Fortran order, as is its gradient, so that the classes of one column lie side by side.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from fastlogreg_kernels.checks import Array
from fastlogreg_kernels.machine import BLOCK_WORK, COLUMN_SCRATCH, THREAD_WORK
from fastlogreg_kernels.threads import map_shares

from ...model import Scaling

if TYPE_CHECKING:
    from ..tables.schema import Schema
    from .sparse import Sparse

Result = TypeVar("Result")

# Takes (y, weight, offset, params, grad, row_curvature), adds the gradient to `grad` and returns the loss.
Pass = Callable[[Array, Array, Array, Array, Array, Array], float]


class Moments(NamedTuple):
    """Weighted sums of the columns and of their squares, and their largest squares, all in a scaling."""

    total: float
    sums: Array
    squares: Array
    max_squares: Array

    def combined(self, other: "Moments") -> "Moments":
        sums = self.total + other.total, self.sums + other.sums, self.squares + other.squares
        return Moments(*sums, np.maximum(self.max_squares, other.max_squares))


class Outline:
    """What is known of a matrix without reading it: its size, its costs and what it can do."""

    shape: tuple[int, int]
    work: int  # the cost of a pass, in dense values read
    row_size: float  # values stored in an average row
    product_cost: float  # of one term of a Gram matrix, in dense values read
    skips_zeros: bool  # so centring a column would make it dearer
    fits_float32 = False  # whether passes can run in float32, given float32 `params`
    schema: "Schema | None" = None  # of the table that it encodes

    def first_non_finite(self) -> tuple[int, int, float] | None:
        """The row, column and value of the first NaN or infinity, if one is known."""
        return None


class Scorable(Outline, ABC):
    """A matrix that can be predicted from."""

    def map_blocks(
        self,
        task: Callable[[Iterator[slice]], Result],
        n_threads: int,
        effort: float = 1,
        min_rows: int = 1,
        max_rows: int = 1 << 18,
    ) -> list[Result]:
        """Run `task` once in each thread, on that thread's blocks of rows. `effort` counts in passes."""
        n = self.shape[0]
        worthwhile = 1 + int(effort * self.work // (THREAD_WORK + 4 * effort * self.shape[1]))
        n_threads = min(n_threads, worthwhile, n, max(2, self.work // (COLUMN_SCRATCH * self.shape[1] + 1)))
        return map_shares(task, n, min(self.block_rows(min_rows), max_rows), n_threads, self.even_cuts(n_threads))

    def even_cuts(self, count: int) -> list[int] | None:
        """Where to cut the rows into so many runs of equal work, unless runs of equal length will do."""
        return None

    def block_rows(self, min_rows: int) -> int:
        return max(min_rows, BLOCK_WORK * self.shape[0] // self.work)

    @abstractmethod
    def scorer(self, params: Array, n_threads: int) -> Callable[[slice], Array | None]:
        """A function from some rows to their scores[row, class], or to None if any is not finite."""


class Features(Scorable):
    """A matrix that can be fitted to."""

    def compacted(self, n_threads: int) -> "tuple[Features, Array] | None":
        """The columns in use, in an order that is faster to read, and their old numbers; if that pays."""
        return None

    def column_range(self, columns: slice) -> "Features":
        """These neighbouring columns, uncopied if they can be."""
        return self.take_columns(np.arange(columns.start, columns.stop))

    def add_single_gram(self, rows: Array, weight: Array, scaling: Scaling, gram: Array, max_squares: Array) -> None:
        """As `add_gram`, but in float32 if that is faster."""
        self.add_gram(rows, weight, scaling, gram, max_squares)

    def array(self) -> Array:
        """The same matrix as a NumPy array. It is a copy if this one skips zeros."""
        return self.csr().to_scipy().toarray()

    def squares(self, weight: Array, scaling: Scaling) -> Array:
        """The diagonal of `gram`."""
        moments = self.moments(iter([(self, weight)]), scaling)
        return np.append(moments.squares, moments.total * scaling.inv_scale[-1])

    def gram(self, weight: Array, scaling: Scaling) -> Array:
        """Of a block's scaled columns and the intercept."""
        grams = new_grams(1, scaling)
        self.add_gram(np.arange(len(weight)), weight, scaling, grams[0], np.zeros(len(scaling.inv_scale)))
        return finish_grams(grams, scaling)[0]

    def canonical(self) -> Self:
        """With one entry for each cell, which exact sums of squares need."""
        return self

    def every(self, stride: int) -> Self | None:
        """Every `stride`th row, if they can be read quickly where they lie."""
        return None

    def scorer(self, params: Array, n_threads: int) -> Callable[[slice], Array | None]:
        def scores_of(rows: slice) -> Array | None:
            out = np.empty((rows.stop - rows.start, len(params)))
            return out if isfinite(self.block(rows).scores(params, out)) else None

        return scores_of

    @abstractmethod
    def block(self, rows: slice) -> Self:
        """These rows, ready for the methods below `take_columns`."""

    @abstractmethod
    def take(self, rows: Array, n_threads: int = 1) -> Self:
        """A copy of these rows."""

    @abstractmethod
    def take_columns(self, columns: Array, n_threads: int = 1) -> "Features":
        """A copy of these columns."""

    @abstractmethod
    def centre_and_range(self, rows: Array) -> tuple[Array, Array]:
        """A typical value of each column in these rows, and the furthest that any lies from it."""

    @abstractmethod
    def csr(self) -> "Sparse":
        """The same matrix as CSR rows, for a method that takes one row at a time. It may be a copy."""

    @abstractmethod
    def column_counts(self, n_threads: int = 1) -> Array:
        """How many values each column stores."""

    @abstractmethod
    def scores(self, params: Array, out: Array) -> float:
        """out[row, class] = the row's score. Returns a number that is finite only if they all are."""

    @abstractmethod
    def add_binomial(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        """The `Pass` of the binomial loss. `curv` is its `row_curvature`, or empty."""

    @abstractmethod
    def add_softmax(self, y: Array, weight: Array, offset: Array, params: Array, grad: Array, curv: Array) -> float:
        """The `Pass` of the softmax loss."""

    @abstractmethod
    def add_transposed(self, residuals: Array, out: Array | None) -> Array:
        """`out + residuals.T @ X`, in place unless `out` is None. `residuals` has one column, or whole panels."""

    @abstractmethod
    def scaled_rows(self, rows: Array | slice, scaling: Scaling, dtype: type = np.float64) -> Any:
        """These rows after scaling, with the intercept's column: a NumPy array, or a SciPy CSR array."""

    @abstractmethod
    def moments(self, weighted_blocks: Iterator[tuple[Self, Array]], scaling: Scaling) -> Moments:
        """The moments over blocks of this kind and width, each with its row weights."""

    @abstractmethod
    def squared_row_norms(self, scaling: Scaling) -> Array:
        """Each row's squared length after scaling."""

    @abstractmethod
    def add_gram(self, rows: Array, weight: Array, scaling: Scaling, gram: Array, max_squares: Array) -> None:
        """Add the weighted Gram matrix of these rows to the upper triangle of `gram`, which comes from `new_grams`."""


def padded(size: int) -> int:
    """Rounded up to the whole panels that the dense kernels work in."""
    return (size + 7) & -8


def aligned_zeros(rows: int, columns: int) -> Array:
    """A table that starts on a cache line, so that a row of it spans no more of them than it must."""
    room = np.zeros(rows * columns + 8)
    return np.ndarray((rows, columns), buffer=room, offset=-room.ctypes.data % 64)


def new_grams(count: int, scaling: Scaling) -> Array:
    size = padded(len(scaling.inv_scale))
    return aligned_zeros(count * size, size).reshape(count, size, size)


def finish_grams(grams: Array, scaling: Scaling) -> Array:
    """The symmetric matrices, from their padded upper triangles."""
    size = len(scaling.inv_scale)
    upper = grams[:, :size, :size]
    grams = np.where(_upper_triangle(size), upper, upper.transpose(0, 2, 1))
    which, columns = scaling.is_constant(grams.diagonal(0, 1, 2)[:, :-1], grams[:, -1, -1:]).nonzero()
    if len(which):
        grams[which, columns] = grams[which, :, columns] = 0
    return grams


@lru_cache(1)
def _upper_triangle(size: int) -> Array:
    return ~np.tri(size, k=-1, dtype=bool)


def middle(rows: Array) -> Array:
    """Roughly each column's median, and always one of its values: medians of three, taken twice."""
    rows = rows[np.arange(9) * len(rows) // 9]
    for third in (3, 1):
        a, b, c = rows[:third], rows[third : 2 * third], rows[2 * third :]
        rows = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return rows[0].astype(np.float64)
