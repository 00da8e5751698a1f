"""Hold BLAS to one thread during a fit, since the fit's own threads already use the cores."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[tuple[Callable[[], int], Callable[[int], Any]]]:
    """How to read and to set each library's limit."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    # Since threadpoolctl 3.8, OpenBLAS's public setter ignores every thread but the one that called it first.
    return [(each.get_num_threads, getattr(each, "_real_set_num_threads", each.set_num_threads)) for each in libraries]


class _SingleThreadedBlas:
    """The limit is process-wide, so concurrent fits share it: the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.limits: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limits = [(set_limit, get_limit()) for get_limit, set_limit in _libraries()]
                for set_limit, _ in self.limits:
                    set_limit(1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self._restore()

    def _restore(self) -> None:
        while self.limits:
            set_limit, limit = self.limits.pop()
            set_limit(limit)

    def after_fork(self) -> None:
        """The fits that were running did not come along."""
        self.lock, self.users = threading.Lock(), 0
        self._restore()


single_threaded_blas = _SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.after_fork)
