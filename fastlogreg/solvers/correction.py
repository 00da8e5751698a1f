"""The certificate's Newton step, which moves the probabilities of a sample's rows until the dual's constraints hold."""

import numpy as np

from ..data import Array, Dataset
from .costs import pass_work
from .curvature.system import NewtonSystem, Probabilities, tilted
from .objective import EPSILON, Objective, Point

TILT_LIMIT = 0.45  # keeps a tenth of each probability. Separated rows ask to lose all of theirs.
LARGE_SHIFT = 1e7  # a column's centre over its range, beyond which the rounding of its gradient can matter
OFF_CENTRE = 2  # and beyond which that rounding could hide a column that the sample never saw vary
TERM_ROUNDINGS = 32  # in working out one row's term, beside the one in adding it
WEAK_PIVOT = 1e3  # times the gradient's rounding: with less curvature, that rounding would move a score by 1e-3
SOLVE_ACCURACY = 0.1  # of the gradient's rounding
DEVIATIONS = 4  # of the gradient's rounding, taken as a random walk over the rows


class Correction:
    def __init__(
        self, whole: Objective, sample: Dataset, point: Point, model: Probabilities, unknowns: Array, budget: float
    ) -> None:
        """Solve once. `point` is evaluated on all rows, where `model` gives the probabilities."""
        self.whole, self.objective, self.point, self.model = whole, whole.with_data(sample), point, model
        system = self.system = NewtonSystem(self.objective, model, unknowns)
        penalty, n = whole.penalty, whole.n_rows
        # What is left of a constraint within the rounding of the gradient's own sum counts as zero.
        self.noise = EPSILON * (n + TERM_ROUNDINGS) * (n / self.objective.n_rows) ** 0.5 * system.residual_norms
        self.best = system.proximal_point(point.theta, point.grad)
        self.moving = unknowns & penalty.is_interior(self.best)
        self.weak = system.factor(self.moving, budget / pass_work(whole)) <= WEAK_PIVOT * self.noise
        step = (self.best - point.theta) * ~self.moving
        right = -point.grad - system.gram_product(step) - penalty.nonsmooth_gradient(self.best)
        self.step = step + system.solve(right, SOLVE_ACCURACY * self.noise)
        self.parts = [self.step]
        self.seen = unknowns & (
            (system.curvature > 0) | (np.abs(whole.scaling.shift) < OFF_CENTRE) | (sample is whole.data)
        )

    def measure(self) -> tuple[Array, Array]:
        """Apply the step to the rows. Returns the gradient there, and the unknowns whose constraints are not met."""
        penalty = self.whole.penalty
        change, self.divergence, self.cut = tilted(self.objective, self.model, np.array([self.parts]), TILT_LIMIT)
        grad = self.point.grad + change[0]
        self.residual = penalty.subgradient(self.best, grad + penalty.curvature * self.step)
        met = self.seen & (np.abs(self.residual) <= self.noise)
        return grad - self.residual * met, self.moving & ~met

    def refine(self) -> None:
        """Add a step against the residual that was last measured."""
        self.parts.append(self.system.solve(-self.residual, SOLVE_ACCURACY * self.noise, measured=len(self.parts) == 1))
        self.step = self.step + self.parts[-1]

    def restrict(self, columns: Array) -> None:
        self.moving = self.moving & columns
        self.system.factor(self.moving)

    def hidden_gain(self) -> float:
        """What the gradient's rounding could hide, in columns far from zero."""
        if not (far := self.system.unknowns & (np.abs(self.whole.scaling.shift) > LARGE_SHIFT)).any():
            return 0.0
        return float(((DEVIATIONS * self.noise) ** 2 / (2 * self.whole.n_rows * self.system.diagonal))[far].sum())
