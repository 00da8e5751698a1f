"""Targets other than one label a row.

counts: fits to counts and to probabilities, against the fit to hard labels on the same X. All three are drawn from one
model.
"""

from functools import partial

import numpy as np

from fastlogreg import LogisticRegression

from .. import datasets
from ..measure import timed

COUNTS_JOBS = {  # the generator, its rows and the rest of its shape
    "small": (datasets.dense, 200, {"d": 10, "rank": 2}),
    "dense": (datasets.dense, 400_000, {"d": 50}),
    "text": (datasets.text, 50_000, {"d": 50_000}),
    "10 classes": (datasets.classes, 60_000, {"d": 50, "k": 10}),
    "text, 5 classes": (datasets.topics, 20_000, {"d": 20_000, "k": 5}),
}


def counts(source):
    rng = np.random.default_rng(source.seed)
    for name, (generate, n, shape) in COUNTS_JOBS.items():
        X, y = generate(rng, max(int(n * source.scale), 200), **shape)
        proba = LogisticRegression().fit(X, y).predict_proba(X)
        labels, trials = rng.multinomial(1, proba).argmax(axis=1), rng.integers(1, 10, len(y))
        drawn = rng.multinomial(trials, proba)
        if proba.shape[1] == 2:
            proba, drawn = proba[:, 1].copy(), drawn[:, 1].copy()

        def seconds(y, C=1.0, X=X, **more):
            return timed(partial(LogisticRegression(C=C).fit, X, y, **more), 3, 0.3)[0]

        # More trials weaken the penalty, and so make a harder problem, unless C falls in step.
        hard, soft = seconds(labels), seconds(proba, trials=1)
        counted, at_same_C = (seconds(drawn, C, trials=trials) for C in (1 / trials.mean(), 1.0))
        print(f"{name}: labels {1e3 * hard:.2f} ms; probabilities take {soft / hard:.2f}x and counts", end=" ")
        print(f"{counted / hard:.2f}x (at most 1.3x); counts with C unchanged {at_same_C / hard:.2f}x")


PARTS = [counts]
