"""Run ordinary fits side by side, so that they share passes: over the same dense features, or the same partitions.

Each fit has a thread, but only one runs at a time and always in the same order, so results repeat bit for bit. A fit
that needs a pass waits. Once all are waiting, one pass serves them, and they go on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from fastlogreg_kernels.threads import Worker

from ..data import Array, MemoryDataset
from .curvature.correlation import Factors, Form, Head, estimate_correlation
from .objective import Accumulator, Objective
from .stacked import Request, can_stack, stacked_pass

RICHER = 4  # the most by which sharing multiplies the work spent on the correlation

Compute = Callable[[MemoryDataset], Any]


class Turns(ABC):
    """Fits that run one at a time, each until it needs a pass."""

    def __init__(self) -> None:
        self.paused: SimpleQueue[Any] = SimpleQueue()  # what the running fit needs, or None at its end
        self.inbox: SimpleQueue[Any] = SimpleQueue()  # of the running fit
        self.cancelled = False

    def run(self, fits: Sequence[Callable[[], None]]) -> None:
        """Until all have ended. An error in one, or Ctrl-C, ends the others at their next pass or `check`."""
        self.cancelled = False
        inboxes = [SimpleQueue[Any]() for _ in fits]
        with ExitStack() as threads:
            try:
                ends = [
                    threads.enter_context(closing(Worker("fastlogreg fit"))).submit(self._task(fit, inbox))
                    for fit, inbox in zip(fits, inboxes, strict=True)
                ]
                answers: dict[int, Any] = dict.fromkeys(range(len(fits)))
                waiting: dict[int, Any] = {}
                while answers:
                    for k, answer in answers.items():
                        self.inbox = inboxes[k]
                        self.inbox.put(answer)
                        if request := self.paused.get():
                            waiting[k] = request
                        else:
                            ends[k].result()
                    answers = self._serve(waiting)
            finally:
                self.cancelled = True
                for inbox in inboxes:
                    inbox.put(None)

    def check(self) -> None:
        """For a fit to call during long work of its own."""
        if self.cancelled:
            raise CancelledError

    def _wait_for(self, request: Any) -> Any:
        self.check()
        inbox = self.inbox
        self.paused.put(request)
        answer = inbox.get()
        self.check()
        return answer

    def _task(self, fit: Callable[[], None], inbox: SimpleQueue[Any]) -> Callable[[], None]:
        def task() -> None:
            try:
                inbox.get()
                self.check()
                fit()
            finally:
                self.paused.put(None)

        return task

    @abstractmethod
    def _serve(self, waiting: dict[int, Any]) -> dict[int, Any]:
        """Answer and remove some of the requests, or none if there are none."""


class SharedPasses(Turns):
    """The `Parts` of fits on the same partitions. Whatever each needs of them, one read serves all."""

    def __init__(self, read: Callable[[Compute], Any]) -> None:
        super().__init__()
        self.read = read

    def sum(self, compute: Compute) -> Any:
        return self._wait_for(compute)

    def __iter__(self) -> Iterator[MemoryDataset]:
        raise TypeError("Fits that share their passes can take only sums.")

    def _serve(self, waiting: dict[int, Compute]) -> dict[int, Any]:
        served = {k: waiting.pop(k) for k in sorted(waiting)}
        return dict(zip(served, self.read(partial(_each, list(served.values()))), strict=True)) if served else {}


def _each(computes: list[Compute], data: MemoryDataset) -> tuple[Any, ...]:
    return tuple(compute(data) for compute in computes)


class Lockstep(Turns):
    """The `Group` of the objectives that carry it. They may differ in target, weights, offsets and penalty."""

    def __init__(self, objective: Objective, n_fits: int) -> None:
        """`objective` has the fits' features and scaling, and weights that are typical of theirs."""
        super().__init__()
        self.objective, self.sharing = objective, min(n_fits, RICHER)
        self.known: Head | Factors | None = None
        self.form = Form.FACTORS

    def loss_grad(self, objective: Objective, params: Array, accumulator: Accumulator | None) -> Any:
        self.check()
        if not can_stack(request := Request(objective, params, accumulator)):
            return request.alone()
        return self._wait_for(request)

    def correlation(self, form: Form) -> Head | Factors:
        objective, known = self.objective, self.known
        if known is None or form > self.form:
            self.form = form
            total, sums, squares, _ = objective.data.moments(objective.scaling)
            mean = sums * (objective.scaling.inv_scale[-1] / total)
            variance = np.maximum(squares - mean * sums, 1e-13 * squares) / total
            known = self.known = estimate_correlation(objective, mean, variance, form, self.sharing)
        return known

    def _serve(self, waiting: dict[int, Request]) -> dict[int, Any]:
        """Answer and remove the requests in float32, if any. The others are mostly final checks, which can gather."""
        single = [k for k, request in waiting.items() if request.objective.dtype == np.float32]
        served = {k: waiting.pop(k) for k in sorted(single or waiting)}
        return dict(zip(served, stacked_pass(list(served.values())), strict=True))
