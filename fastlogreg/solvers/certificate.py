"""A proved bound on how far a point is from the optimum: the duality gap. docs/certificate.md derives it.

The dual point is the rows' probabilities, corrected on a sample by one Newton step in the unknowns that the penalty
does not bound. The corrected gradient is then summed from the rows, so a poor sample or a poor solve can only loosen
the bound.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from fastlogreg_kernels.backends import compiled

from ..data import Array, Block, Dataset, Features, MemoryDataset
from ..data.dataset import most_rows, transposed_product
from ..data.sampling import thin
from ..model import Scaling
from ..model.penalty import MANY_ACTIVE
from .correction import LARGE_SHIFT, TILT_LIMIT, Correction
from .costs import NEWTON_UNKNOWNS, system_work
from .curvature.hessian import UNIFORM_SHARE
from .curvature.system import NewtonSystem, Probabilities, probabilities_at
from .floats import TINY
from .objective import EPSILON, Objective, Point

SAMPLE_SHARE = 1 / 20  # of the rows; the bound is looser than the truth by about its inverse
ROWS_PER_UNKNOWN = 8  # the fewest that make a sampled Hessian well conditioned
FEWEST_ROWS = 256  # a smaller sample saves nothing
ATTEMPTS = 8  # at a bound, each with more unknowns or more rows
LARGE_SAMPLE = 8  # a sample of over one row in this many gives way to all the rows
NEGLIGIBLE = 0.1  # of the limit
DROPPED = 0.01  # of the limit: the most probability that is set to zero. It adds at most twice that to the gap.
SUM_ROUNDING = 1e-13  # of the objective, for a difference of two sums over the rows
COUNTS = 4, 16, 64, 256, 1024  # of further unknowns, tried in turn. The first is always affordable.
REFINEMENTS = 5  # of a solve, against the residual that the rows give


class Certificate(NamedTuple):
    gap: float  # a bound on the objective minus its infimum, in units of the summed loss
    optimality: float  # what the stop rests on: `gap`, except under L1 with too many active columns for a Hessian
    divergence: float = inf  # the rows' part of the gap
    attained: bool = False  # whether it also shows that no direction lowers the loss without end
    step: Array | None = None  # Newton's, scaled to all the rows, if it promises a gain
    weak: Array | None = None  # the columns that could hardly be told from others

    @property
    def radius(self) -> float:
        """A bound on how far the dual point moves the gradient of a column of unit norm, by Pinsker's inequality."""
        return (self.divergence / 2) ** 0.5 if self.gap < inf else 0.0


def relative_gap(gap: float, value: float) -> float:
    """Relative to the optimum, which is at least `value - gap`."""
    return gap / (value - gap) if gap < value else inf


def certify(
    objective: Objective, point: Point, limit: float, budget: float, dual: Probabilities | None = None
) -> Certificate:
    """The tightest bound found, trying until one is within `limit` or the next would cost more than `budget`.

    `point` must be evaluated in float64. `dual` offers probabilities to try first, for data in memory.
    """
    search = _Search(objective, point, limit, budget)
    if dual is not None:
        search.try_dual(dual)
    if not search.best.optimality <= limit and (dual is None or budget == inf or search.required[:, :-1].any()):
        search.run()
    if not search.best.optimality <= limit and budget == inf:
        search.run_without_settled_pairs()
    floor = objective.resolution(point)
    return search.best._replace(gap=max(search.best.gap, floor), optimality=max(search.best.optimality, floor))


class _Search:
    """Chooses the unknowns to correct and the rows to correct them on. That only loosens or tightens a bound."""

    def __init__(self, objective: Objective, point: Point, limit: float, budget: float) -> None:
        self.objective, self.point, self.limit, self.budget = objective, point, limit, budget
        self.model, self.best = probabilities_at(objective.to_params(point.theta)), Certificate(inf, inf)
        penalty = objective.penalty
        self.interior = penalty.is_interior(point.theta) & (objective.scaling.inv_scale > 0)
        self.required = self.interior & (penalty.curvature == 0)  # whose gaps are of the first order, or endless
        self.shift = np.abs(objective.scaling.shift)
        many = np.count_nonzero(self.required & ~penalty.free) > MANY_ACTIVE
        self.by_kkt = many and not self._affordable(self.required)
        if self.by_kkt:
            self.required &= penalty.free
        self.required |= self.shift > LARGE_SHIFT

    def run(self) -> None:
        data, n = self.objective.data, self.objective.n_rows
        gaps = self._gaps(self.point.grad)[0]
        unknowns = self._widened(self.required, gaps)
        size = self._sample_size(unknowns)
        sample: Dataset = data.some_rows(size)
        by_leverage = False
        for _ in range(ATTEMPTS):
            found, gaps, system = self._correct(sample, unknowns)
            if found.optimality <= self.limit:
                return
            settled = found.divergence + gaps[unknowns].sum()
            if settled <= self.limit / 2 and ((wider := self._widened(unknowns, gaps)) != unknowns).any():
                unknowns = wider
                if (size := self._sample_size(unknowns)) > 2 * sample.features.shape[0] and sample is not data:
                    sample, by_leverage = data.some_rows(size), False
            elif sample is data or (settled <= self.limit / 2 and found.optimality > 2 * self.limit):
                return  # more rows cannot help the unknowns that are left out
            elif self._affordable(unknowns, n) and (by_leverage or not data.random_access or LARGE_SAMPLE * size > n):
                sample = data
            elif data.random_access and not by_leverage:
                while self._affordable(unknowns, LARGE_SAMPLE * size) and LARGE_SAMPLE * size < n:
                    size *= 2
                sample, by_leverage = self._leverage_sample(2 * size, system), True
            else:
                return

    def run_without_settled_pairs(self) -> None:
        """Start from probabilities whose smallest are zero. A column that lies only in such rows needs no step."""
        data, full, (theta, value) = self.objective.data, self.model, (self.point.theta, self.point.value)
        level = DROPPED * min(self.limit / data.total_weight, 1) / len(data.class_totals)

        def model(block: Block) -> Array:
            proba = full(block)
            proba[proba < level] = 0
            return proba / proba.sum(axis=1, keepdims=True)

        raw = data.transposed_product(lambda block: block.residuals(model(block)), len(theta))
        grad = self.objective.scaled_gradient(raw) + self.objective.penalty.curvature * theta
        dropped = 2 * DROPPED * self.limit
        search = _Search(self.objective, Point(theta, value, grad), self.limit - dropped, inf)
        search.model = model
        search.run()
        if (found := search.best).optimality + dropped < self.best.optimality:
            self.best = Certificate(found.gap + dropped, found.optimality + dropped, found.divergence + dropped)

    def try_dual(self, dual: Probabilities) -> None:
        """Bound the gap at given probabilities, once they are tilted to meet the intercepts' constraints. One pass."""
        objective, data, (theta, value) = self.objective, self.objective.data, (self.point.theta, self.point.value)
        step = _intercept_step(data.resident, dual) * objective.scaling.inv_scale[-1]

        def collect(blocks: Iterator[Block]) -> tuple[Array, Array]:
            totals = np.zeros(2)  # the entropy with the offsets' term, and the squared residuals

            def with_residuals(block: Block) -> tuple[Features, Array]:
                proba, moves = dual(block), np.tile(step, (len(block.y), 1))
                compiled.tilt(proba, block.weight[:0], TILT_LIMIT, moves, np.zeros(2))
                proba += block.loss.class_changes(moves)
                residuals = block.residuals(proba)
                offsets = np.vdot(residuals, block.offset) if len(block.offset) else 0
                totals[:] += block.weighted(entropies(proba)).sum() + offsets, np.vdot(residuals, residuals)
                return block.features, residuals

            return transposed_product(map(with_residuals, blocks)), totals

        raw, (entropy, squares) = data.with_room_for(2 * objective.size).sum(
            collect, len(theta), 1, most_rows(len(theta))
        )
        grad = objective.scaled_gradient(raw)
        if (np.abs(grad[:, -1]) <= EPSILON * objective.n_rows * squares**0.5).all():
            grad[:, -1] = 0
        loss = value - objective.penalty.value(theta)
        divergence = loss - entropy - np.vdot(grad, theta)
        divergence = max(float(divergence), 0) + SUM_ROUNDING * value
        _, gap, optimality = self._gaps(grad + objective.penalty.curvature * theta)
        self._keep(Certificate(divergence + gap, divergence + optimality, divergence, True))

    def _correct(self, sample: Dataset, unknowns: Array) -> tuple[Certificate, Array, NewtonSystem]:
        """The bound from a Newton step in `unknowns` on these rows, with each unknown's gap there."""
        correction = Correction(self.objective, sample, self.point, self.model, unknowns, self.budget)
        gaps, gap, optimality = self._refine(correction)
        hidden, divergence = correction.hidden_gain(), correction.divergence
        attained = (
            gap + hidden < inf and not correction.cut and not (correction.weak & self.objective.penalty.free).any()
        )
        share = sample.total_weight / self.objective.data.total_weight
        newton = (
            share * correction.step if gap + hidden == inf or share * divergence > self.limit or share == 1 else None
        )
        columns = correction.weak.any(axis=0) & (correction.system.matrix is not None)
        found = Certificate(
            divergence + hidden + gap, divergence + hidden + optimality, divergence, attained, newton, columns
        )
        self._keep(found)
        return found, gaps, correction.system

    def _refine(self, correction: Correction) -> tuple[Array, float, float]:
        """Iterative refinement, until the residual no longer matters. Returns the `_gaps` at the end."""
        free = self.objective.penalty.free
        for attempt in range(REFINEMENTS + 1):
            grad, unmet = correction.measure()
            gaps, gap, optimality = self._gaps(grad)
            if attempt == REFINEMENTS or not gaps[unmet].sum() > NEGLIGIBLE * max(self.limit, correction.divergence):
                break
            if correction.cut and attempt == 1:  # that cannot be made up, so solve for those with no other bound
                if gap < inf or not (correction.moving & ~free).any():
                    break
                correction.restrict(free)
            correction.refine()
        return gaps, gap, optimality

    def _keep(self, found: Certificate) -> None:
        best = found if found.optimality < self.best.optimality else self.best
        self.best = best._replace(step=found.step, weak=found.weak)

    def _gaps(self, grad: Array) -> tuple[Array, float, float]:
        """At a dual point with this gradient: each unknown's part of the optimality, then the gap and that."""
        theta, penalty, out = self.point.theta, self.objective.penalty, np.empty(grad.shape)
        gap = penalty.duality_gaps(theta, grad, self.point.value, out) if np.isfinite(grad.sum()) else inf
        if not self.by_kkt or gap == inf:
            return out, gap, gap
        kkt = penalty.kkt_gaps(theta, penalty.subgradient(theta, grad))
        np.minimum(out, kkt, out=out, where=(penalty.curvature == 0) & penalty.sparsifying)
        return out, gap, min(gap, float(out.sum()))

    def _widened(self, unknowns: Array, gaps: Array) -> Array:
        """With the unknowns added whose own gaps would pass the limit, as far as the budget allows."""
        rest = np.where(unknowns, 0, gaps)
        if rest.sum() <= (1 - NEGLIGIBLE) * self.limit:
            return unknowns
        if self._affordable(everything := unknowns | self.interior | (rest > NEGLIGIBLE * self.limit / rest.size)):
            return everything
        room = min(NEWTON_UNKNOWNS, rest.size - 1)
        largest = np.argpartition(-rest, room, axis=None)[:room]
        largest, wider = largest[np.argsort(-rest.take(largest))], unknowns
        for count in (*COUNTS, room):
            more = unknowns.copy()
            more.put(largest[:count], True)
            if rest[~wider].sum() <= self.limit / 4 or (count > COUNTS[0] and not self._affordable(more)):
                break
            wider = more
        return unknowns | (wider & (rest > 0)) if rest[~wider].sum() <= self.limit else unknowns

    def _sample_size(self, unknowns: Array) -> int:
        """A share of the rows, or fewer if those would cost much."""
        fewest = FEWEST_ROWS + ROWS_PER_UNKNOWN * int(np.count_nonzero(unknowns))
        size = max(fewest, int(SAMPLE_SHARE * self.objective.n_rows))
        while size > 2 * fewest and not self._affordable(unknowns, 4 * size):
            size //= 2
        return size

    def _affordable(self, unknowns: Array, rows: int | None = None) -> bool:
        count, width = int(np.count_nonzero(unknowns)), int(np.count_nonzero(unknowns.any(axis=0)))
        rows = min(rows or ROWS_PER_UNKNOWN * count, self.objective.n_rows)
        return system_work(self.objective, count, width, rows) <= self.budget

    def _leverage_sample(self, size: int, system: NewtonSystem) -> Dataset:
        """About `size` rows, with all those that hold a column or a class which the last sample hardly saw."""
        data, model, (centre, inv_scale) = self.objective.data.resident, self.model, self.objective.scaling
        diagonal = system.curvature.mean(axis=0) + self.objective.penalty.curvature
        scaling = Scaling(centre, inv_scale * system.unknowns.any(axis=0) * (diagonal + 1e-200) ** -0.5)
        share, rarity = size / len(data.y), data.total_weight / data.class_totals / len(data.class_totals)

        def draw(blocks: Iterator[Block]) -> list[Array]:
            rows = []
            for block in blocks:
                proba = model(block)
                curvature = block.weighted((proba * (1 - proba) + EPSILON * proba) @ rarity)
                leverage = np.fmin(curvature * block.features.squared_row_norms(scaling), 1)
                drawn = thin(leverage, leverage[:0], share * len(proba), UNIFORM_SHARE, block.start)[0]
                rows.append(block.start + np.union1d(drawn, np.flatnonzero(leverage == 1)))
            return rows

        rows = np.concatenate(data.sum(draw, 2, 1, most_rows(data.n_scores)))
        return (
            data.own_rows(rows)
            if 3 * len(rows) < len(data.y) or not self._affordable(self.required, len(data.y))
            else data
        )


def _intercept_step(data: MemoryDataset, dual: Probabilities) -> Array:
    """The move of the scores after which these probabilities add up to each class's total, to first order."""
    n_classes, size = len(data.class_totals), most_rows(data.n_scores)
    hessian, excess = np.zeros((n_classes, n_classes)), np.zeros(data.n_scores)
    for start in range(0, len(data.y), size):
        block = data.block(slice(start, min(start + size, len(data.y))))
        proba = dual(block)
        scaled = block.weighted(proba.T)
        hessian += np.diag(scaled.sum(axis=1)) - scaled @ proba
        excess += block.residuals(proba).sum(axis=0)
    return np.append(0, np.linalg.lstsq(hessian[1:, 1:], -excess[1 - n_classes :])[0])[-data.n_scores :]


def entropies(proba: Array) -> Array:
    """Of each row. SciPy's `entr` is not vectorised."""
    logs = np.maximum(proba, TINY)
    return -np.einsum("ik,ik->i", np.log(logs, out=logs), proba)
