"""Time and memory, as the comparisons measure them."""

import time
import tracemalloc


def timed(call, repeat=1, fill=0.0):
    """The least time over `repeat` calls, and as many more as fill `fill` seconds; and the result."""
    seconds = []
    while len(seconds) < repeat or sum(seconds) < fill:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def peak_megabytes(call):
    tracemalloc.start()  # NumPy reports to it, and the kernels allocate nothing
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
