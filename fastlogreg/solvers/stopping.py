"""When a solver may stop, and the record of getting there. Values and gaps are in units of the summed loss."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

DEFAULT_TOL = 1e-6
ROUNDING = 1e-22  # the relative gap at which float64 gradients have no more to say
PRECISION = 1e-16  # the relative gap that a float64 value can show

Watcher = Callable[[float, float], None]  # is told each value and estimated gap


class History(list[tuple[float, float]]):
    """The value and the estimated gap at each iteration of one fit."""

    def __init__(self, watch: Watcher | None = None) -> None:
        self.watch = watch

    def record(self, value: float, gap: float) -> None:
        self.append((value, gap))
        if self.watch:
            self.watch(value, gap)


class StoppingCriterion(NamedTuple):
    relative: float
    absolute: float = inf
    polish: bool = False  # go on to full precision, since steps are cheap
    max_iter: int = 10_000
    rough: bool = False  # settle for one trusted step, or else for a tenth of the first gap
    ceiling: float = inf  # on the estimate, once the certificate has refused a higher one
    refusals: int = 0
    spent: int = 0  # the iterations made before the method was last resumed

    def allowed(self, value: float) -> float:
        """The gap that counts as converged: `relative` times the optimum."""
        return value / (1 + 1 / self.relative) if self.relative else 0.0

    def required(self, value: float) -> float:
        """The estimate that is low enough."""
        return max(min(self.relative * value, self.absolute, self.ceiling), ROUNDING * value)

    def wanted(self, value: float) -> float:
        """The gap to stop at."""
        return min(PRECISION * value, self.required(value)) if self.polish else self.required(value)

    @property
    def effort(self) -> float:
        """A factor on the rows and the work that go into curvature. Refusals suggest that they were too few."""
        return 4.0 ** min(max(self.refusals - 1, 0), 20)

    def exhausted(self, history: History) -> bool:
        return len(history) > self.max_iter
