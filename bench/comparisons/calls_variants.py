"""Four plain problems, called jobs, and the ways to vary one."""

import tempfile
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from ..datasets import class_labels, dense, text
from ..problems import Problem

JOBS = {
    "small-dense": partial(dense, n=3500, d=17, rank=3, support=0.6),
    "large-dense": partial(dense, n=350_000, d=60, rank=8, support=0.6),
    "small-sparse": partial(text, n=4000, d=6000, words=30, topics=10),
    "large-sparse": partial(text, n=120_000, d=40_000, words=45, topics=25),
}


def plain(name, source):
    """Dense values are whole numbers, so that every type holds the same data."""
    X, y = source.draw(JOBS[name])
    return Problem(sp.csr_array(X), y, {"C": 4.0}) if sp.issparse(X) else Problem(np.rint(4 * X), y, {"C": 1.0})


def _per_row(job, name, draw):
    return job._replace(rows={name: draw(np.random.default_rng(0), len(job.y))})


OPTIONS = {
    "weights": partial(_per_row, name="sample_weight", draw=lambda rng, n: rng.exponential(size=n)),
    "offset": partial(_per_row, name="offset", draw=lambda rng, n: rng.normal(0, 0.5, n)),
    "string labels": lambda job: job._replace(names=np.array(["no", "yes"], object)),
    "bounds": lambda job: job.with_options(bounds=(0, None)),
    "standardize": lambda job: job.with_options(standardize=True, C=0.002 if sp.issparse(job.X) else 1.0),
    "L1": lambda job: job.with_options(l1_ratio=1.0, C=1.0 if sp.issparse(job.X) else 0.005),
    "5 classes": lambda job: job._replace(y=class_labels(np.random.default_rng(0), job.X, 5)),
}


def _memmap(X):
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, X.dtype, shape=X.shape)
    mapped[:] = X
    return mapped


def _columns(X):
    return {f"x{j}": X[:, j].copy() for j in range(X.shape[1])}


def _dask(X):
    return da.from_array(X, (X.shape[0] // 4, -1), asarray=False, name=False).persist()


DENSE_KINDS = {
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "int64": lambda X: X.astype(np.int64),
    "int8": lambda X: X.astype(np.int8),
    "memmap": _memmap,
    "pandas": lambda X: pd.DataFrame(_columns(X)),
    "Polars": lambda X: pl.DataFrame(_columns(X)),
    "Dask": _dask,
}
SPARSE_KINDS = {"CSC": sp.csc_array, "float32": lambda X: X.astype(np.float32), "Dask": _dask}


def variants(job):
    """Each variant's name, the job, and the function that gives X as the user holds it."""
    yield "plain", job, lambda X: X
    for name, convert in (SPARSE_KINDS if sp.issparse(job.X) else DENSE_KINDS).items():
        yield name, job, convert
    for name, vary in OPTIONS.items():
        yield name, vary(job), lambda X: X
