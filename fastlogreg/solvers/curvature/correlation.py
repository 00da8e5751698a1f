"""How columns move together, estimated from a sample of rows, in a form that is cheap to invert.

Both forms solve with R = correlation * share + diag(1 - share), where `share` is the part of each column's
curvature that comes from the data rather than from the penalty.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

import numpy as np
from scipy.linalg import solve_triangular

from fastlogreg_kernels.machine import DENSE_PRODUCT_WORK, FACTOR_WORK, SINGLE_SHARE

from ...data import Array, Block, MemoryDataset
from ...data.dataset import combine
from ...model import Scaling
from ..costs import pass_work
from ..floats import SINGLE_RIDGE
from ..objective import Objective
from .cholesky import Cholesky

Solve = Callable[[Array], None]  # replaces v[class, column] by R^-1 v

HEAD_COLUMNS = 1000  # a full matrix of more columns must be small next to the data
HEAD_ROWS = 8  # for each column: the fewest that leave a well-conditioned error
FIRST_PASSES = 12  # what the full matrix may cost at the start. It saves about twice that on embeddings.
CHEAP_PASSES = 3  # and in float64
SLOW_STEPS = 40  # after which L-BFGS is taken to need better curvature
MATCHED = 1.5  # the most by which a spread is moved
DOUBLE_COST = 4  # of the float64 form over the float32 one: twice the rows, at twice the price
COPY_SHARE, SMALL_COPY = 8, 500_000  # a copy holds at most one row in so many, or else so many values
VARIED = 1e-9  # a smaller part of a sum of squares is lost in centring it
LEAST_SLACK = 1e-3  # of 1 - share, and of a column's unexplained variance: a sample cannot tell less from none
LEAST_SHARE = 0.01  # under this, the penalty swamps a column's correlations
SKETCH_RANK, SKETCH_ROWS = 96, 2500  # the most factors that are sought, and the rows that usually find them
SPARSE_ROWS, FREQUENT = 30_000, 16  # a sparse sample, and the values that a column needs in it


class Head:
    """The full correlation matrix of the most frequent columns. It knows their exact collinearities."""

    def __init__(self, gram: Array, columns: Array, ridge: float = 1e-7, fits: int = 1) -> None:
        """`gram` is that of these columns and the intercept. So many `fits` will ask for solvers."""
        self.ridge = ridge
        self.recent: deque[tuple[Array, Solve]] = deque(maxlen=fits)
        matrix = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1] / (gram[-1, -1] or 1))
        varied = matrix.diagonal() > VARIED * gram.diagonal()[:-1]
        scale = varied / np.sqrt(np.where(varied, matrix.diagonal(), 1))
        self.spread = matrix.diagonal() * varied
        self.columns, self.matrix = columns, matrix * scale * scale[:, None]

    def solver(self, share: Array) -> Solve:
        slack = np.log(1 + LEAST_SLACK - share[self.columns])
        for known_slack, known in self.recent:
            if np.abs(slack - known_slack).max(initial=0) < 1:  # too alike to repay a factorisation
                return known
        kept = np.flatnonzero(share[self.columns] > LEAST_SHARE)
        columns = self.columns[kept]
        root = np.sqrt(share[columns])
        matrix = self.matrix if len(kept) == len(self.matrix) else self.matrix[np.ix_(kept, kept)]
        matrix = matrix * root * root[:, None]
        np.fill_diagonal(matrix, 1 + self.ridge)
        cholesky = Cholesky(matrix) if len(kept) else None

        def solve(v: Array) -> None:
            if cholesky:
                v[:, columns] = cholesky.solve(v[:, columns].T).T

        self.recent.append((slack, solve))
        return solve


class Factors:
    """A few common factors plus independent noise, from a Nystrom sketch of the standardised rows."""

    def __init__(self, sample: MemoryDataset, standard: Scaling, variance: Array) -> None:
        size = len(standard.inv_scale)

        # Rows lean towards the leading factors already, which saves a round of power iteration.
        seeds = sample.sample(min(SKETCH_RANK, 24 + size // 20, len(sample.y) // 4 + 1))
        probes = np.vstack(list(_single_rows(seeds.block(slice(0, len(seeds.y))), standard)))

        def collect(blocks: Iterator[Block]) -> tuple[Array, Array, Array]:
            inner, cross, squares = np.zeros((len(probes),) * 2), np.zeros(probes.shape, np.float32), np.zeros(size - 1)
            for block in blocks:
                for rows in _single_rows(block, standard):
                    image = rows @ probes.T
                    cross += image.T @ rows
                    inner += np.dot(image.T, image.astype(np.float64))
                    squares += np.einsum("ij,ij->j", rows, rows)
            return inner, cross, squares

        inner, cross, squares = sample.sum(collect, 10, 512)
        self.columns, self.spread = np.arange(size - 1), squares * variance
        values, vectors = np.linalg.eigh(inner)
        kept = values > VARIED * values[-1]
        loadings = (vectors[:, kept] / np.sqrt(values[kept])).T.astype(np.float32) @ cross
        loadings /= np.sqrt(np.maximum(squares, 0.2 * sample.total_weight)).astype(np.float32)
        # A sample this small shows noise as factors too, up to the Marchenko-Pastur edge.
        values, vectors = np.linalg.eigh(loadings @ loadings.T)
        noise = max(size - values.sum(), 0) / size
        real = values > noise * (1 + np.sqrt(size / len(sample.y))) ** 2
        self.loadings = np.nan_to_num(vectors[:, real].T @ loadings).astype(np.float64)

    def solver(self, share: Array) -> Solve:
        explained = np.einsum("kj,kj->j", self.loadings, self.loadings) * share
        scale = np.maximum(1 - explained, LEAST_SLACK) ** -0.5
        loadings = self.loadings * (np.sqrt(share) * scale)
        root = np.linalg.cholesky(np.eye(len(loadings)) + loadings @ loadings.T)
        correction = solve_triangular(root, loadings, lower=True, check_finite=False) if len(root) else loadings

        def solve(v: Array) -> None:  # the Woodbury identity
            v *= scale
            v -= (v @ correction.T) @ correction
            v *= scale

        return solve


def matched_spread(correlation: Head | Factors, spread: Array) -> Array:
    """The columns' spreads, moved into proportion with the sample's where they differ little.

    Nearly collinear columns cancel only at their sizes in the sample, and sizes that are off by 1% would spoil that.
    """
    own, matched = spread[correlation.columns], spread.copy()
    seen = (correlation.spread > 0) & (own > 0)
    if seen.any():
        ratios = own[seen] / correlation.spread[seen]
        matched[correlation.columns[seen]] /= np.clip(ratios / np.median(ratios), 1 / MATCHED, MATCHED)
    return matched


def _single_rows(block: Block, standard: Scaling) -> Iterator[Array]:
    """The block's standardised rows in float32, each times the root of its weight, a few at a time."""
    for start in range(0, len(block.y), 512):
        part = slice(start, start + 512)
        rows = block.features.scaled_rows(part, standard, np.float32)[:, :-1]
        if len(block.weight):
            rows *= np.sqrt(block.weight[part, None], dtype=np.float32)
        yield rows if np.isfinite(rows.sum()) else np.nan_to_num(rows, copy=False, posinf=0, neginf=0)


class Form(IntEnum):
    """For dense columns, from the cheapest to the best."""

    FACTORS = 0
    SINGLE = 1  # the full matrix in float32, from few rows
    DOUBLE = 2  # in float64, which tells near copies apart, from more


def affordable_form(objective: Objective, n_steps: int, fits: int = 1) -> Form:
    """After so many steps of L-BFGS, each of which adds a pass to the budget.

    Several `fits` that share it buy a full matrix sooner. Their steps are cheap, so one in float64 comes later.
    """
    n, d = objective.data.resident.features.shape
    if objective.data.features.skips_zeros or d > max(n / COPY_SHARE, min(n, HEAD_COLUMNS)):
        return Form.FACTORS
    single = (
        d * d * (min(n, HEAD_ROWS * d) * DENSE_PRODUCT_WORK * SINGLE_SHARE + 2 * d * FACTOR_WORK) / pass_work(objective)
    )
    if DOUBLE_COST * single * fits <= (n_steps if n_steps > SLOW_STEPS else CHEAP_PASSES):
        return Form.DOUBLE
    return Form.SINGLE if single <= fits * (FIRST_PASSES + n_steps) else Form.FACTORS


def estimate_correlation(
    objective: Objective, mean: Array, variance: Array, form: Form, fits: int = 1
) -> Head | Factors:
    """`mean` and `variance` are of the scaled columns. A sparse matrix gets that of its frequent columns.

    Several `fits` that share it can pay for more rows.
    """
    data, scaling = objective.data.resident, objective.scaling
    budget = CHEAP_PASSES * objective.shape[0] * objective.data.features.work
    n, d = data.features.shape

    def sample(wanted: int) -> MemoryDataset:
        room = max(n // COPY_SHARE, int(SMALL_COPY / (1 + data.features.row_size)))
        return data if n <= 2 * wanted and n < 8000 else data.sample(min(wanted, room))

    if data.features.skips_zeros:
        rows = sample(SPARSE_ROWS)
        counts = rows.features.column_counts()
        size = min(
            HEAD_COLUMNS, len(rows.y) // HEAD_ROWS, int((budget / 50) ** 0.5), int(np.count_nonzero(counts >= FREQUENT))
        )
        columns = np.sort(np.argpartition(-counts, size - 1)[:size])
        return Head(rows.take_columns(columns).gram(scaling.take(columns)), columns)
    if form is Form.DOUBLE:
        wanted = int(np.clip(budget / (d * d * data.features.product_cost), 2 * HEAD_ROWS * d, 100 * d))
        return Head((sample(wanted) if n >= COPY_SHARE * wanted else data).gram(scaling), np.arange(d), fits=fits)
    inv_scale = scaling.inv_scale[:-1] * np.divide(1, np.sqrt(variance), out=np.zeros(d), where=variance > 0)
    standard = Scaling(np.append(scaling.centre[:-1] + mean / scaling.inv_scale[:-1], 0), np.append(inv_scale, 0))
    if form is Form.SINGLE:
        centred = Scaling(standard.centre, scaling.inv_scale)  # or centring afterwards would lose digits
        parts: Iterable[MemoryDataset] = [data]
        if n > 2 * HEAD_ROWS * d:  # copied a part at a time
            drawn = [np.array_split(each, min(fits, len(each))) for each in data.draw(HEAD_ROWS * d * fits)]
            parts = map(data.take, *drawn)
        return Head(combine([part.gram(centred, single=True) for part in parts]), np.arange(d), SINGLE_RIDGE, fits)
    return Factors(sample(max(min(SKETCH_ROWS, 3 * d), d)), standard, variance)
