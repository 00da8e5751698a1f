"""Fixed operations to measure against. Each suffers from a busy or different machine as its kind of case does.

They use nothing of fastlogreg. Changing one voids every saved baseline.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import scipy.sparse as sp


@cache
def python():
    """The interpreter, and NumPy's overhead on tiny arrays."""
    x = np.ones(8)
    return lambda: [float(np.append(np.asarray(x) * i, 1.0).sum()) for i in range(60)]


@cache
def compute():
    """Vector arithmetic within a core's own cache."""
    z, out, square = np.linspace(-5, 5, 8192), np.empty(8192), np.ones((64, 64))
    return lambda: [(np.exp(z, out=out), np.multiply(z, out, out=out), square @ square) for _ in range(8)]


@cache
def gather():
    """Scattered reads and writes."""
    X, w = sp.random_array((2000, 20_000), density=0.002, format="csr", random_state=0), np.ones(20_000)
    transposed = X.T
    return lambda: transposed @ (X @ w)


@cache
def memory():
    """Streaming 80 MB, which outgrows most caches."""
    X, w = np.ones((100_000, 100)), np.ones(100)
    return lambda: X @ w


@cache
def two_threads():
    pool = ThreadPoolExecutor(2)
    halves = np.ones((2, 10_000_000 // 2))
    return lambda: list(pool.map(np.dot, halves, halves))


@cache
def mixed():
    """A little of each, as in a fit."""
    parts = python(), compute(), gather()
    return lambda: [part() for part in parts * 3]
