"""Share a range of rows among threads.

The kernels release the GIL, so a plain pool runs them in parallel. Unlike Numba's own threading layers
it serves concurrent callers and survives `fork`.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

Result = TypeVar("Result")

MAX_THREADS = 1024


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, "fastlogreg")  # starts threads only as work needs them


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def thread_count(n_threads: int | None) -> int:
    """`n_threads`, or for None the cores that this process may use, capped by OMP_NUM_THREADS."""
    if n_threads is not None:
        if not isinstance(n_threads, Integral) or not 1 <= n_threads <= MAX_THREADS:
            raise ValueError(f"n_threads must be None or an integer from 1 to {MAX_THREADS}, not {n_threads!r}.")
        return int(n_threads)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def map_shares(task: Callable[[Iterator[slice]], Result], n: int, step: int, n_threads: int) -> list[Result]:
    """Give each thread an equal share of range(n), as slices of at most `step`, and list the results.

    The shares depend only on the arguments, so sums over them repeat bit for bit. An error or Ctrl-C
    in the calling thread stops the others at their next slice.
    """
    abandoned = False

    def share(index: int) -> Iterator[slice]:
        start, size = n * index // n_threads, n * (index + 1) // n_threads - n * index // n_threads
        pieces = -(-size // step)
        for piece in range(pieces):
            if abandoned:
                return
            yield slice(start + size * piece // pieces, start + size * (piece + 1) // pieces)

    try:
        others = [_pool.submit(task, share(index)) for index in range(1, n_threads)]
        return [task(share(0)), *(other.result() for other in others)]
    finally:
        abandoned = True
