"""Hold BLAS to one thread during a fit, since the fit's own threads already use the cores."""

import os
import threading
from contextvars import Token
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import LibController, ThreadpoolController

from fastlogreg_kernels.threads import shared_context

Limits = list[tuple[LibController, int]]


class _Libraries(NamedTuple):
    per_thread: list[LibController]
    per_process: list[LibController]
    none: ThreadpoolController


@cache
def _libraries() -> _Libraries:
    blas = ThreadpoolController().select(user_api="blas")
    per_thread = blas.select(internal_api="mkl", threading_layer="openmp").lib_controllers  # either, not both
    per_process = [library for library in blas.lib_controllers if library not in per_thread]
    return _Libraries(per_thread, per_process, blas.select(user_api=[]))


def _set(limits: Limits) -> None:
    if limits:
        # threadpoolctl lets only one thread set OpenBLAS's limit, until that thread leaves a `limit` block.
        with _libraries().none.limit():
            for library, limit in limits:
                library.set_num_threads(limit)


def _limit(libraries: list[LibController]) -> Limits:
    """Set each to one thread. Returns the limits to restore."""
    before = [(library, limit) for library in libraries if (limit := library.get_num_threads()) != 1]
    _set([(library, 1) for library, _ in before])
    return before


class _Entries(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[Limits, Token[Any]]] = []


class _SingleThreadedBlas:
    """Concurrent fits share a process-wide limit: the first sets it and the last lifts it.

    A limit that holds for one thread, as MKL's does, is set and lifted in each thread that works for the fit.
    """

    def __init__(self) -> None:
        self.lock, self.users, self.entries = threading.Lock(), 0, _Entries()
        self.limits: Limits = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limits = _limit(_libraries().per_process)
            self.users += 1
        self.entries.stack.append((_limit(_libraries().per_thread), shared_context.set(self)))

    def __exit__(self, *_: object) -> None:
        limits, token = self.entries.stack.pop()
        shared_context.reset(token)
        _set(limits)
        with self.lock:
            self.users -= 1
            if not self.users:
                _set(self.limits)

    def after_fork(self) -> None:
        """The fits of other threads did not come along."""
        others = self.users > 0
        self.lock, self.users = threading.Lock(), len(self.entries.stack)
        if others and not self.users:
            _set(self.limits)


single_threaded_blas = _SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.after_fork)
