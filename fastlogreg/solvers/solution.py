"""Where a method starts, and what it returns."""

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from ..data import Array, Block
from .curvature.hessian import Hessian
from .objective import Point

if TYPE_CHECKING:
    from .methods.lbfgs import LBFGS
    from .methods.row_space import RowSpace
    from .methods.sdca import DualAscent


class Status(Enum):
    CONVERGED = auto()
    OUT_OF_ITERATIONS = auto()
    STALLED = auto()
    SEPARATED = auto()
    NOT_FINITE = auto()


class State(NamedTuple):
    """What a method has learnt, for the next solve of the same problem or of one nearby."""

    hessian: Hessian | None = None
    lbfgs: "LBFGS | None" = None
    ascent: "DualAscent | None" = None
    row_space: "tuple[RowSpace, Start | None] | None" = None  # with where the reduced problem was left


class Start(NamedTuple):
    theta: Array
    state: State = State()
    point: Point | None = None  # the objective at `theta`, if that is known without a pass


class Solution(NamedTuple):
    """From a method, CONVERGED means only that its estimate has met the stopping criterion."""

    theta: Array
    status: Status
    state: State = State()
    point: Point | None = None  # the last that was evaluated
    dual: Callable[[Block], Array] | None = None  # the probabilities of a method that works on the dual
