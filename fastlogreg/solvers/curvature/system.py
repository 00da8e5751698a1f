"""Newton's equations on some of the unknowns, solved as exactly as the rows allow."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastlogreg_kernels.backends import compiled

from ...data import Array, Block, Features
from ...data.dataset import most_rows, transposed_product
from ...model import Scaling
from ..costs import NEWTON_UNKNOWNS
from ..objective import Objective
from .cholesky import Cholesky
from .quadratic import NonsmoothQuadratic

Probabilities = Callable[[Block], Array]  # gives the probabilities[row, class]

WEAK_BATCH = 32  # directions that one pass measures
CG_STEPS = 300  # in one solve


def probabilities_at(params: Array) -> Probabilities:
    return lambda block: block.probabilities(params)


def tilted(
    objective: Objective, model: Probabilities, steps: Array, limit: float = np.inf
) -> tuple[Array, float, bool]:
    """How the loss's gradient changes, to first order, along each line of `steps[line, part]`. One pass.

    A line's parts are added as scores, so that a later one can make up for the rounding of an earlier one. Also returns
    the KL divergence of the changed probabilities, and whether `limit` cut any change back.
    """
    params = [[objective.to_params(part) for part in line] for line in steps]
    n_scores = objective.shape[0]

    def collect(blocks: Iterator[Block]) -> tuple[Array, Array]:
        totals = np.zeros(2)

        def changes(block: Block) -> tuple[Features, Array]:
            proba, moves = model(block), np.empty((len(params), len(block.y), n_scores))
            for (first, *others), out in zip(params, moves, strict=True):
                block.features.scores(first, out)
                for part in others:
                    out += block.moves(part)
                _tilt(proba, block.weight, limit, out, totals)
            return block.features, moves[0] if len(moves) == 1 else np.hstack(list(moves))

        return transposed_product(map(changes, blocks)), totals

    width = len(steps) * n_scores
    raw, (divergence, cuts) = objective.data.with_room_for(width * objective.n_columns).sum(
        collect, 1 + width, 1, most_rows(width)
    )
    return objective.scaled_gradient(raw, 0.0).reshape(len(steps), n_scores, -1), float(divergence), bool(cuts)


def _tilt(*arguments: Any) -> None:
    """A nested task that named `compiled` would take it along to Dask's workers, and it cannot be pickled."""
    compiled.tilt(*arguments)


def hessian_product(objective: Objective, model: Probabilities, positions: Array | slice, vectors: Array) -> Array:
    """The Hessian over these positions of a flat `theta`, times each line of `vectors`. One pass."""
    if len(vectors) > WEAK_BATCH:
        batches = (vectors[start : start + WEAK_BATCH] for start in range(0, len(vectors), WEAK_BATCH))
        return np.vstack([hessian_product(objective, model, positions, batch) for batch in batches])
    steps = np.zeros((len(vectors), *objective.shape))
    steps.reshape(len(vectors), -1)[:, positions] = vectors
    products = tilted(objective, model, steps[:, None])[0] + objective.penalty.curvature * steps
    return products.reshape(len(vectors), -1)[:, positions]


def measure_weak_directions(
    cholesky: Cholesky,
    objective: Objective,
    model: Probabilities,
    positions: Array | slice,
    diagonal: Array,
    passes: float,
) -> None:
    """For the factor of a Hessian over these positions. `diagonal` is the loss's, laid out like `theta`.

    Many weak directions usually come from exact collinearity, and are measured only if `passes` can pay for them.
    """
    norms = np.sqrt(diagonal + (objective.scaling.shift) ** 2 * diagonal[:, -1:])
    product = partial(hessian_product, objective, model, positions)
    cholesky.measure_weak_directions(product, norms.reshape(-1)[positions], WEAK_BATCH + 8 * passes)


def without_shift(unknowns: Array, diagonal: Array, objective: Objective) -> Array:
    """If the loss ignores a shift common to all classes and L2 hardly resists it, leave out the most curved class."""
    kept = unknowns.copy()
    if objective.loss.shift_invariant:
        whole = np.flatnonzero(kept.all(axis=0) & (objective.penalty.curvature <= 1e-6 * diagonal.max(axis=0)))
        kept[diagonal[:, whole].argmax(axis=0), whole] = False
    return kept


class NewtonSystem:
    """The Hessian of an objective under `model`, on the `unknowns` (a mask over theta). Setting it up takes a pass."""

    def __init__(self, objective: Objective, model: Probabilities, unknowns: Array) -> None:
        self.objective, self.model, self.unknowns = objective, model, unknowns
        used = np.flatnonzero(unknowns[:, :-1].any(axis=0))
        columns = used if len(used) else np.arange(min(1, objective.n_columns))
        kept, scaling = np.append(columns, objective.n_columns), objective.scaling.take(columns)
        mask = unknowns[:, kept] if np.count_nonzero(unknowns) <= NEWTON_UNKNOWNS else None
        collect, n_scores = partial(_collect, model, columns, scaling, mask), len(unknowns)
        scratch = 4 * n_scores * len(kept) + (0 if mask is None else 3 * int(np.count_nonzero(mask)) ** 2)
        data = objective.data.with_room_for(scratch)
        self.matrix, curvature, squares = data.sum(collect, 4 * n_scores, 256, most_rows(4 * n_scores))

        shift = np.abs(scaling.shift)
        self.residual_norms = np.zeros(objective.shape[1])  # of each column's terms in the gradient, as it is summed
        self.residual_norms[kept] = np.sqrt(squares) + shift * np.sqrt(squares[-1])
        self.curvature = np.zeros(objective.shape)  # the loss's diagonal
        curvature[:, :-1] *= ~scaling.is_constant(curvature[:, :-1], curvature[:, -1:])
        self.curvature[:, kept] = curvature
        self.diagonal = self.curvature + objective.penalty.curvature
        self.curved = unknowns & (self.diagonal > 1e-290)
        if self.matrix is not None:
            np.fill_diagonal(self.matrix, self.diagonal[unknowns])

    def proximal_point(self, theta: Array, grad: Array) -> Array:
        """Where the quadratic model, with the L1 term and the bounds, is least. Without a matrix, `theta` itself."""
        moving, penalty, best = self.curved, self.objective.penalty, theta.copy()
        if self.matrix is not None and (moving & penalty.nonsmooth).any():
            own = penalty.at(moving)
            quadratic = NonsmoothQuadratic(self._block(moving), grad[moving], theta[moving][None], own)
            quadratic.minimize(exact=True)
            best[moving] = quadratic.x
        return best

    def gram_product(self, step: Array) -> Array:
        out = np.zeros(step.shape)
        if step.any():
            out[self.unknowns] = self.matrix @ step[self.unknowns]
        return out

    def factor(self, moving: Array, passes: float = 0) -> Array:
        """Get ready to solve for these unknowns. Returns the curvature that each has to itself, or zero if unknown."""
        solved = without_shift(moving & self.curved, self.diagonal, self.objective)
        self.positions, self.cholesky = np.flatnonzero(solved), None
        pivots = np.where(solved | (moving & ~self.curved), 0.0, np.inf)
        if self.matrix is not None and len(self.positions):
            self.cholesky = Cholesky(self._block(solved))
            measure_weak_directions(self.cholesky, self.objective, self.model, self.positions, self.curvature, passes)
            pivots[solved] = self.cholesky.pivots()
        return pivots

    def solve(self, right: Array, accuracy: Array | float, measured: bool = True) -> Array:
        """Both are laid out like `theta`. An iterative solve stops once the residual is about `accuracy`."""
        out, size = np.zeros(right.shape), len(self.positions)
        flat = right.take(self.positions)
        if self.cholesky:
            out.put(self.positions, self.cholesky.solve(flat, measured))
        elif size:
            scale = self.diagonal.take(self.positions) ** -0.5
            operator = LinearOperator((size, size), lambda v: scale * self._product(scale * v[None])[0], dtype=float)
            enough = np.median(np.broadcast_to(accuracy, right.shape).take(self.positions) * scale)
            out.put(self.positions, scale * cg(operator, scale * flat, rtol=1e-10, atol=enough, maxiter=CG_STEPS)[0])
        return out

    def _block(self, mask: Array) -> Array:
        assert self.matrix is not None
        inner = mask[self.unknowns]
        return np.ascontiguousarray(self.matrix if inner.all() else self.matrix[np.ix_(inner, inner)])

    def _product(self, vectors: Array) -> Array:
        return hessian_product(self.objective, self.model, self.positions, vectors)


def _collect(
    model: Probabilities, columns: Array, scaling: Scaling, mask: Array | None, blocks: Iterator[Block]
) -> tuple[Array | None, Array, Array]:
    """The Hessian on `mask`, but for its diagonal; the diagonal; and the columns' squares under squared residuals."""
    matrix: Any = None
    curvature: Any = 0.0
    squares: Any = 0.0
    for block in blocks:
        proba, whole = model(block), len(columns) == block.features.shape[1]
        features = block.features if whole else block.features.take_columns(columns).block(slice(0, len(proba)))
        residuals = block.residuals(proba)
        squares += features.squares(np.einsum("ik,ik->i", residuals, residuals), scaling)
        part, diagonal = block.loss.exact_hessian(features, proba, block.weights(), scaling, mask)
        matrix, curvature = part if matrix is None else np.add(matrix, part, out=matrix), curvature + diagonal
    return matrix, curvature, squares
