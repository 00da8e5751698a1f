"""Where a solver starts, when it may stop, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple

from ..data import Array, Block
from .curvature.hessian import Hessian
from .objective import Point

DEFAULT_TOL = 1e-6
ROUNDING = 1e-22  # the relative gap at which float64 gradients have no more to say

Watcher = Callable[[float, float], None]  # is told each value and estimated gap


class Status(Enum):
    CONVERGED = auto()
    OUT_OF_ITERATIONS = auto()
    STALLED = auto()
    SEPARATED = auto()
    NOT_FINITE = auto()


class Start(NamedTuple):
    theta: Array
    hessian: Hessian | None = None  # from nearby, if one is at hand
    method: Any = None  # likewise, L-BFGS or dual ascent with what it has learnt
    point: Point | None = None  # the objective at `theta`, if that is known without a pass


class Solution(NamedTuple):
    """From a method, CONVERGED means only that its estimate has met the stopping criterion."""

    theta: Array
    status: Status
    hessian: Hessian | None = None
    method: Any = None
    point: Point | None = None  # the last that was evaluated
    dual: Callable[[Block], Array] | None = None  # the probabilities of a method that works on the dual


@dataclass
class StoppingCriterion:
    """When to stop, and the record of getting there. Values and gaps are in units of the summed loss."""

    relative: float
    absolute: float = inf
    polish: bool = False
    max_iter: int = 10_000
    rough: bool = False  # settle for one trusted step, or else for a tenth of the first gap
    ceiling: float = inf  # on the estimate, once the certificate has refused a higher one
    refusals: int = 0
    spent: int = 0  # the iterations made before the method was last resumed
    watch: Watcher | None = None
    history: list[tuple[float, float]] = field(default_factory=list)

    def allowed(self, value: float) -> float:
        """The gap that counts as converged: `relative` times the optimum."""
        return value / (1 + 1 / self.relative) if self.relative else 0.0

    def required(self, value: float) -> float:
        """The estimate that is low enough."""
        return max(min(self.relative * value, self.absolute, self.ceiling), ROUNDING * value)

    def wanted(self, value: float) -> float:
        """The gap to stop at."""
        return min(1e-16 * value, self.required(value)) if self.polish else self.required(value)

    def record(self, value: float, gap: float) -> None:
        self.history.append((value, gap))
        if self.watch:
            self.watch(value, gap)

    @property
    def effort(self) -> float:
        """A factor on the rows and the work that go into curvature. Refusals suggest that they were too few."""
        return 4.0 ** min(max(self.refusals - 1, 0), 20)

    @property
    def exhausted(self) -> bool:
        return len(self.history) > self.max_iter
