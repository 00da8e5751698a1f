"""How a fit responds to more threads, to a weaker penalty and to options.

threads: each race problem's serial share, which is the CPU time that the calling thread has beyond the other's, over
the sum of the two; and its working memory on 1 and on 64 threads. penalties: sparse text over a range of C, and with
options. It needs --data.
"""

import time
from functools import partial

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer

from fastlogreg import LogisticRegression

from ..measure import peak_megabytes, timed
from ..problems import RECIPES, UNTUNED


def _fit(p, **options):
    return LogisticRegression(**p.options | options).fit(p.X, p.y)


def threads(source):
    for name, recipe in RECIPES.items():
        if name in UNTUNED or not (recipe.generated or source.folder):
            continue
        p = source.problem(name)
        one, many = (peak_megabytes(partial(_fit, p, n_threads=count)) for count in (1, 64))
        both, own = time.process_time(), time.thread_time()
        _fit(p, n_threads=2)
        both, own = time.process_time() - both, time.thread_time() - own
        size = sum(part.nbytes for part in ([p.X] if isinstance(p.X, np.ndarray) else [p.X.data, p.X.indices])) / 1e6
        print(f"{name:11} serial {2 * own / both - 1:4.0%} of {both:.2f} s; X {size:.0f} MB, beside it", end=" ")
        print(f"{one:.0f} MB on one thread and {many:.0f} MB on 64: {(size + many) / (size + one):.2f}x in all")


def penalties(source):
    counts = source.problem("counts")
    tf_idf = counts._replace(X=TfidfTransformer().fit_transform(counts.X))
    factors = 0.5 + np.arange(counts.X.shape[1]) % 4
    runs = [(name, p, {"C": 10.0**k}) for name, p in (("counts", counts), ("tf-idf", tf_idf)) for k in range(-3, 5)]
    options = (
        {"bounds": (0, None)},
        {"penalty_factor": factors},
        {"standardize": True, "C": 1e-3},
        {"standardize": True},
    )
    for name, p, chosen in runs + [("tf-idf", tf_idf, {"C": 10.0} | each) for each in options]:
        seconds, model = timed(partial(_fit, p, **chosen), 2)
        label = " ".join([name, f"C={model.C:g}", *chosen.keys() - {"C"}])
        print(f"{label}: {seconds * 1e3:.0f} ms, {model.n_passes_:.0f} passes")


PARTS = [threads, penalties]
