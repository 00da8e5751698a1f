"""Share a range of rows among threads.

The kernels release the GIL, so a plain pool runs them in parallel. Unlike Numba's own threading layers it serves
concurrent callers and survives `fork`. Unlike `ThreadPoolExecutor` it still works once the main thread has returned.
"""

import atexit
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

MAX_THREADS = 1024
NO_CONTEXT = nullcontext()

# What other threads enter while they work for this one, since some settings hold for one thread only.
shared_context: ContextVar[AbstractContextManager[Any]] = ContextVar("shared_context", default=NO_CONTEXT)


class Worker:
    """A thread that makes the calls submitted to it, in turn."""

    def __init__(self, name: str) -> None:
        self.jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.thread = Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self.jobs.put((future, call))
        return future

    def close(self) -> None:
        self.jobs.put(None)
        if not sys.is_finalizing():  # when the thread can no longer run
            self.thread.join()

    def _serve(self) -> None:
        while job := self.jobs.get():
            _run(*job)
            del job  # or an idle thread would keep the data alive


def _run(future: Future[Result], call: Callable[[], Result]) -> None:
    _running.add(future)
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
    _running.discard(future)


@cache  # joblib reads files, which a small fit would notice
def _cpu_count() -> int:
    import joblib  # here, so that the kernels are light to import

    return joblib.cpu_count()


def _after_fork() -> None:
    _idle.clear()
    _running.clear()
    _cpu_count.cache_clear()


_idle: list[Worker] = []
_running: set[Future[Any]] = set()
atexit.register(lambda: wait(_running.copy()))  # after Ctrl-C, a kernel must not outlive its code and its arrays
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _in_pool(task: Callable[[Iterator[slice]], Result], share: Iterator[slice]) -> Future[Result]:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker("fastlogreg")
    context, errors = shared_context.get(), np.geterr()

    def call() -> Result:
        try:
            with context, np.errstate(**errors):
                return task(share)
        finally:
            _idle.append(worker)

    return worker.submit(call)


def thread_count(n_threads: int | None) -> int:
    """`n_threads`, or for None the cores that this process may use, capped by OMP_NUM_THREADS."""
    if n_threads is not None:
        if not isinstance(n_threads, Integral) or not 1 <= n_threads <= MAX_THREADS:
            raise ValueError(f"n_threads must be None or an integer from 1 to {MAX_THREADS}, not {n_threads!r}.")
        return int(n_threads)
    cores = _cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def map_shares(
    task: Callable[[Iterator[slice]], Result], n: int, step: int, n_threads: int, cuts: list[int] | None = None
) -> list[Result]:
    """Give each thread a share of range(n), equal or between `cuts`, as slices of at most `step`. List the results.

    The shares depend only on the arguments, so sums over them repeat bit for bit. An error or Ctrl-C
    in the calling thread stops the others at their next slice.
    """
    abandoned, ends = False, cuts or [n * index // n_threads for index in range(n_threads + 1)]

    def share(index: int) -> Iterator[slice]:
        start, size = ends[index], ends[index + 1] - ends[index]
        pieces = -(-size // step)
        for piece in range(pieces):
            if abandoned:
                return
            yield slice(start + size * piece // pieces, start + size * (piece + 1) // pieces)

    try:
        others = [_in_pool(task, share(index)) for index in range(1, n_threads)]
        return [task(share(0)), *(other.result() for other in others)]
    finally:
        abandoned = True
