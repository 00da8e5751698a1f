"""Ways to pick rows."""

import numpy as np

from fastlogreg_kernels.backends import compiled

from .matrices.features import Array

GOLDEN = (5**0.5 - 1) / 2


def spread_out(n: int, size: int) -> Array:
    """One row from each of `size` equal stretches."""
    strata = np.arange(size)
    jitter = strata * GOLDEN
    jitter -= np.floor(jitter)  # never repeats, so periodic rows cannot line up with it
    return ((strata + jitter) * (n / size)).astype(np.int64) if size < n else strata


def thin(weight: Array, norms: Array, size: float, uniform: float, seed: int) -> tuple[Array, Array]:
    """About `size` rows, drawn mostly in proportion to weight * norms, and the weight that each stands for."""
    rows, weights = np.empty(len(weight), np.int64), np.empty(len(weight))
    count = compiled.thin(weight, norms, size, uniform, seed * 2**0.5 % 1, rows, weights)
    return rows[:count], weights[:count]


def shuffled(rng: np.random.Generator, n: int, longest_run: int) -> Array:
    """All rows in random order, but for short runs of neighbours, which memory serves faster."""
    run = min(longest_run, 1 + n // 12_000)
    runs, order = rng.permutation(-(-n // run)), np.empty(n, np.int64)
    compiled.spell_out_runs(runs, run, order)
    return order
