"""Grow one dimension tenfold, and show how a default fit's time and working memory follow: python -m bench.growth."""

import tracemalloc
from functools import partial

import numpy as np

from fastlogreg import LogisticRegression

from .clock import timed
from .problems import classes, dense, text


def topics(rng, n, d, k):
    """Text with many classes."""
    X, _ = text(rng, n, d)
    z = X @ rng.standard_normal((d, k))
    return X, (z * (3 / z.std()) + rng.gumbel(size=z.shape)).argmax(axis=1)


L1 = {"l1_ratio": 1.0}
STEPS = {  # how to make the data, the argument that grows and its first value, and the model
    "dense rows": (partial(dense, d=40), "n", 30_000, {}),
    "dense columns": (partial(dense, n=30_000), "d", 30, {}),
    "dense columns, L1": (partial(dense, n=5000, support=0.05), "d", 100, L1 | {"C": 0.02}),
    "dense classes": (partial(classes, n=50_000, d=40), "k", 3, {}),
    "sparse rows": (partial(text, d=30_000, words=30), "n", 10_000, {}),
    "sparse rows, L1": (partial(text, d=30_000, words=30), "n", 10_000, L1),
    "sparse columns": (partial(text, n=60_000), "d", 20_000, {}),
    "sparse non-zeros": (partial(text, n=30_000, d=100_000), "words", 8, {}),
    "sparse classes": (partial(topics, n=20_000, d=10_000), "k", 3, {}),
}


def measure(X, y, options):
    fit = partial(LogisticRegression(**options).fit, X, y)
    seconds, model = timed(fit, 2)
    tracemalloc.start()  # NumPy reports to it, and the kernels allocate nothing
    fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds * 1e3:,.0f} ms, {model.n_passes_:.0f} passes, {peak / 1e6:.3g} MB"


if __name__ == "__main__":
    for name, (make, argument, first, options) in STEPS.items():
        sizes = first, 10 * first, 100 * first
        cells = (f"{size:,}: {measure(*make(np.random.default_rng(0), **{argument: size}), options)}" for size in sizes)
        print(name, *cells, sep=" | ", flush=True)
