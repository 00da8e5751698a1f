"""Grow one dimension tenfold, and show how a default fit's time and working memory follow."""

from functools import partial

from fastlogreg import LogisticRegression

from ..datasets import classes, dense, text, topics
from ..measure import peak_megabytes, timed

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
    return f"{seconds * 1e3:,.0f} ms, {model.n_passes_:.0f} passes, {peak_megabytes(fit):.3g} MB"


def main(source):
    for name, (make, argument, first, options) in STEPS.items():
        sizes = first, 10 * first, 100 * first
        cells = (f"{size:,}: {measure(*source.draw(make, **{argument: size}), options)}" for size in sizes)
        print(name, *cells, sep=" | ")


PARTS = [main]
