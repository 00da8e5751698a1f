"""The stopwatch of the comparisons with peers."""

import time


def timed(call, repeat=1, fill=0.0):
    """The least time over `repeat` calls, and as many more as fill `fill` seconds; and the result."""
    seconds = []
    while len(seconds) < repeat or sum(seconds) < fill:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result
