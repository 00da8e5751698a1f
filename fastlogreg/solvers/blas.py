"""Hold BLAS to one thread during a fit, since the fit's own threads already use the cores."""

import os
import threading
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _SingleThreadedBlas:
    """The limit is process-wide, so concurrent fits share it: the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.limits: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limits = [(library, library.num_threads) for library in _libraries()]
                for library, _ in self.limits:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self._restore()

    def _restore(self) -> None:
        while self.limits:
            library, limit = self.limits.pop()
            library.set_num_threads(limit)

    def after_fork(self) -> None:
        """The fits that were running did not come along."""
        self.lock, self.users = threading.Lock(), 0
        self._restore()


single_threaded_blas = _SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.after_fork)
