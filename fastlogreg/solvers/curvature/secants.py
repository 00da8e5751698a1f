"""Correct an approximate inverse Hessian by the steps already taken: the two-loop recursion of L-BFGS."""

from collections.abc import Callable

import numpy as np

from fastlogreg_kernels.machine import MANY_UNKNOWNS

from ...data import Array
from ..floats import TINY
from ..objective import Point


class Secants:
    """The last few steps and the changes of gradient over them. The two loops run as matrix products."""

    def __init__(self, size: int) -> None:
        length, dtype = (8, np.float32) if size > MANY_UNKNOWNS else (24, np.float64)
        self.steps, self.changes = np.empty((2, length, size), dtype)
        self.products = np.zeros((length, length))  # [i, j] is steps[i] @ changes[j], for i no newer than j
        self.order: list[int] = []  # oldest first

    def add(self, before: Point, after: Point) -> None:
        slot = len(self.order) if len(self.order) < len(self.steps) else self.order.pop(0)
        self.order.append(slot)
        np.subtract(after.theta.ravel(), before.theta.ravel(), out=self.steps[slot], casting="same_kind")
        np.subtract(after.grad.ravel(), before.grad.ravel(), out=self.changes[slot], casting="same_kind")
        self.products[: len(self.order), slot] = self.steps[: len(self.order)] @ self.changes[slot]
        if not 0 < self.products[slot, slot] < np.inf:  # rounding has swamped the curvature
            self.order.clear()

    def scale(self, precondition: Callable[[Array], Array], shape: tuple[int, ...]) -> float:
        """The factor that makes the preconditioner agree with the curvature met in the last step."""
        if not self.order:
            return 1.0
        last = self.order[-1]
        change = self.changes[last].reshape(shape).astype(np.float64, copy=False)
        return min(self.products[last, last] / (np.vdot(change, precondition(change)) + TINY), 1e3)

    def apply(self, grad: Array, precondition: Callable[[Array], Array]) -> Array:
        """The inverse Hessian times `grad`."""
        if not self.order:
            return precondition(grad)
        order, dtype = np.array(self.order), self.steps.dtype
        steps, changes = self.steps[: len(order)], self.changes[: len(order)]
        upper = np.triu(self.products[order[:, None], order])
        inverse, first, second = np.linalg.inv(upper), np.empty(len(order), dtype), np.empty(len(order), dtype)
        first[order] = inverse @ (steps @ grad.ravel().astype(dtype, copy=False))[order]
        result = precondition(grad - (first @ changes).reshape(grad.shape))
        back = (changes @ result.ravel().astype(dtype, copy=False))[order]
        second[order] = (upper.diagonal() * first[order] - back) @ inverse
        result += (second @ steps).reshape(grad.shape)
        return result
