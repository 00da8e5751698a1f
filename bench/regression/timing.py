"""Time a call in turns with its reference, so that both meet the same machine."""

import timeit
from collections.abc import Callable
from resource import RUSAGE_SELF, getrusage
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np

BUDGET = 0.1  # seconds for one measurement
TURN = 3e-4  # quick calls are repeated for this long, to drown the timer and the cold start
MIN_ROUNDS = 5


class Case(NamedTuple):
    call: Callable
    check: Callable  # asserts that the call's result is right
    reference: Callable  # one of references.py
    values: int  # how many the call is given
    reset: Callable | None = None  # undoes what the call changed


class Clock:
    """Wall time, except that a stretch in which another process took the core counts only its CPU time."""

    def __init__(self):
        self.total = self.wall = self.cpu = self.preemptions = 0

    def read(self):
        elapsed, cpu, preemptions = perf_counter() - self.wall, process_time(), getrusage(RUSAGE_SELF).ru_nivcsw
        self.total += elapsed if preemptions == self.preemptions else min(elapsed, cpu - self.cpu)
        self.cpu, self.preemptions, self.wall = cpu, preemptions, perf_counter()
        return self.total


clock = Clock().read


def seconds_of(call, iterations=1):
    return timeit.timeit(call, timer=clock, number=iterations) / iterations


def measure(case, benchmark=None):
    """The call's seconds, and their ratio to the reference's. Only one measurement can go through `benchmark`."""
    reference, reset, theirs = case.reference(), case.reset or (lambda: None), []

    def between_rounds():
        theirs.append(seconds_of(reference))
        reset()

    between_rounds()
    once = seconds_of(case.call)
    iterations = 1 if case.reset else 1 + int(TURN / once)
    between_rounds()
    rounds = max(MIN_ROUNDS, int(BUDGET / (once * iterations + theirs[-1])))
    theirs.clear()
    if benchmark:
        benchmark.pedantic(case.call, teardown=between_rounds, rounds=rounds, iterations=iterations)
        ours = benchmark.stats.stats.data
    else:
        ours = []
        for _ in range(rounds):
            ours.append(seconds_of(case.call, iterations))
            between_rounds()
    seconds = float(np.quantile(ours, 0.2))  # noise only ever adds time
    return seconds, seconds / float(np.quantile(theirs, 0.2))


def slowed(kernel, factor):
    def slow(*args):
        start = perf_counter()
        result = kernel(*args)
        until = start + factor * (perf_counter() - start)
        while perf_counter() < until:
            pass
        return result

    return slow
