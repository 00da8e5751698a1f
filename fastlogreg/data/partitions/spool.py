"""Arrays that grow at the end: in memory while a budget lasts, and then in memory-mapped temporary files.

The files have no name from the start, so the system frees them however the process ends.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from fastlogreg_kernels.machine import COPY_WORK, THREAD_WORK
from fastlogreg_kernels.threads import map_shares

from ..limits import memory_limit
from ..matrices.features import Array

GROWTH = 64  # memory that is reserved but not yet written costs nothing
SLICE = 1 << 21  # values that are converted at a time


class SpillError(Exception):
    """A temporary file could not be written. Unlike an OSError, it cannot come from the user's reader."""


class Budget(ExitStack):
    """The bytes of memory that some spools share. On exit it closes their files; finished arrays stay valid."""

    def __init__(self, size: float, n_threads: int = 1) -> None:
        super().__init__()
        self.size = self.left = int(size if size <= 1e8 else min(size, memory_limit() / 2))
        self.spilled, self.n_threads = False, n_threads


class Spool:
    """A vector, whose type widens to hold whatever is appended."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.size = budget, 0
        self.buffer: Array = np.empty(0, bool)
        self.file: IO[bytes] | None = None

    def append(self, values: Array) -> slice:
        """Returns where the values lie, in C order."""
        self.widen(values.dtype)
        where = slice(self.size, self.size + values.size)
        if self.file is None and (n_bytes := values.size * self.buffer.itemsize) <= self.budget.left:
            self._reserve(where.stop)
            _copy(values, self.buffer[where].reshape(values.shape), self.budget.n_threads)
            self.budget.left -= n_bytes
        else:
            self._write(values)
        self.size = where.stop
        return where

    def widen(self, dtype: Any) -> None:
        if (wider := np.result_type(self.buffer.dtype, dtype)) != self.buffer.dtype:
            old = self.release()
            self.buffer = np.empty(0, wider)
            for start in range(0, len(old), SLICE):
                self.append(old[start : start + SLICE])

    def array(self) -> Array:
        """All the values so far, uncopied."""
        if self.file is not None and len(self.buffer) != self.size:
            try:
                self.buffer = np.asarray(np.memmap(self.file, self.buffer.dtype, "r+", shape=self.size))
            except OSError as error:
                raise SpillError(error) from error
        return self.buffer[: self.size]

    def release(self) -> Array:
        """Hand over the values, and their share of the budget, and start again."""
        values = self.array()
        if self.file is None:
            self.budget.left += values.nbytes
        else:
            self.file.close()
        self.buffer, self.size, self.file = np.empty(0, values.dtype), 0, None
        return values

    def _reserve(self, size: int) -> None:
        if size > len(self.buffer):
            room = self.budget.size // self.buffer.itemsize
            while room // GROWTH >= size:  # so that the last move is of a small part of the budget
                room //= GROWTH
            old, self.buffer = self.array(), np.empty(room, self.buffer.dtype)
            self.buffer[: self.size] = old

    def _write(self, values: Array) -> None:
        """By calls rather than through a map, where a full disk would kill the process."""
        try:
            parts = [values]
            if self.file is None:
                parts.insert(0, self.release())
                self.file, self.budget.spilled = self.budget.enter_context(TemporaryFile(buffering=0)), True  # noqa: SIM115
            self.file.seek(0, 2)
            for part in parts:
                unwritten = np.ascontiguousarray(part, self.buffer.dtype).reshape(-1).view(np.uint8)
                while len(unwritten):
                    unwritten = unwritten[self.file.write(unwritten.data) :]
        except OSError as error:
            raise SpillError(error) from error


def _copy(values: Array, out: Array, n_threads: int) -> None:
    """In blocks that stay in the processor's cache, since the values may lie by columns."""

    def copy(blocks: Iterator[slice]) -> None:
        for rows in blocks:
            out[rows] = values[rows]

    step = 1 + COPY_WORK * len(values) // (1 + values.size)
    map_shares(copy, len(values), step, min(n_threads, 1 + values.size // THREAD_WORK))
