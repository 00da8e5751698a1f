"""The cases' data, by name, each with the reference that suits a kernel on it."""

from functools import cache, partial

import numpy as np

from reference import make_dense, make_sparse

from . import references


def _streamed(dtype, columns, order="C"):
    X, y = make_dense(5000, columns)
    copies = 80_000_000 // X.astype(dtype).nbytes
    return np.asarray(np.tile(X.astype(dtype), (copies, 1)), order=order), np.tile(y, copies)


def _word_counts():
    X, y = make_sparse(2000, 6000, 30, spread=8.0)
    X.data = np.ceil(30 * X.data / (X.indices + 1) ** 0.5)
    return X, y


DATA = {
    "csr-counts": (_word_counts, references.gather),
    "row": (lambda: tuple(part[:1] for part in load("small")), references.python),
    "small": (partial(make_dense, 200, 10), references.python),
    "small-csr": (partial(make_sparse, 200, 30, 5), references.python),
    "small-classes": (partial(make_dense, 200, 10, 3), references.python),
    "medium": (partial(make_dense, 2000, 50), references.compute),
    "large": (partial(make_dense, 60_000, 40), references.mixed),
    "wide": (partial(make_dense, 500, 2000, support=0.01), references.mixed),
    "classes": (partial(make_dense, 15_000, 20, 5), references.mixed),
    "many-classes": (partial(make_dense, 2000, 10, 40), references.mixed),
    "csr": (partial(make_sparse, 10_000, 10_000, 40), references.gather),
    "csr-medium": (partial(make_sparse, 4000, 3000, 20), references.gather),
    "csr-narrow": (partial(make_sparse, 30_000, 60, 8), references.gather),
    "csr-hashed": (partial(make_sparse, 10_000, 250_000, 20), references.gather),
    "csc": (lambda: (load("csr-medium")[0].tocsc(), load("csr-medium")[1]), references.gather),
    "csr-long": (partial(make_sparse, 40_000, 5000, 40), references.gather),
    "fortran": (lambda: (np.asfortranarray(load("large")[0]), load("large")[1]), references.mixed),
    "csr-classes": (partial(make_sparse, 3000, 3000, 30, 5), references.gather),
    "streamed": (partial(_streamed, np.float64, 100), references.memory),
    "streamed-float32": (partial(_streamed, np.float32, 200), references.memory),
    "streamed-fortran": (partial(_streamed, np.float64, 100, "F"), references.memory),
}


@cache
def load(name):
    return DATA[name][0]()


def kernel_reference(name):
    return DATA[name][1]


def estimator_reference(name):
    return references.mixed if kernel_reference(name) in (references.compute, references.gather) else DATA[name][1]
