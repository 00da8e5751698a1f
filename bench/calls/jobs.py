"""Four plain jobs, and the ways to vary one."""

import tempfile
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
from scipy.special import logsumexp

from .. import problems

DATA = {
    "small-dense": partial(problems.dense, n=3500, d=17, rank=3, support=0.6),
    "large-dense": partial(problems.dense, n=350_000, d=60, rank=8, support=0.6),
    "small-sparse": partial(problems.text, n=4000, d=6000, words=30, topics=10),
    "large-sparse": partial(problems.text, n=120_000, d=40_000, words=45, topics=25),
}


class Job(NamedTuple):
    X: Any
    y: Any  # class numbers
    options: dict  # of the estimator
    rows: dict  # the other arguments of `fit`
    names: Any = None  # of the classes

    @property
    def labels(self):
        return self.y if self.names is None else self.names[self.y]

    @property
    def scale(self):
        """The penalty acts on the coefficients times this."""
        if not self.options.get("standardize"):
            return 1.0
        deviation = np.sqrt((self.X * self.X).mean(axis=0) - self.X.mean(axis=0) ** 2)
        return np.where(deviation > 0, deviation, 1)

    def objective(self, coef, intercept):
        """Without any code of fastlogreg's."""
        coef, ratio = np.atleast_2d(coef).astype(float), self.options.get("l1_ratio", 0)
        z = self.X @ coef.T + np.ravel(intercept) + np.reshape(self.rows.get("offset", 0), (-1, 1))
        z = np.column_stack((0 * z, z)) if len(coef) == 1 else z
        loss = (logsumexp(z, axis=1) - z[np.arange(len(z)), self.y]) * self.rows.get("sample_weight", 1)
        coef = coef * self.scale
        return self.options["C"] * loss.sum() + ratio * np.abs(coef).sum() + (1 - ratio) * (coef**2).sum() / 2


def plain(name, seed):
    """Dense values are whole numbers, so that every type holds the same data."""
    X, y = DATA[name](np.random.default_rng(seed))
    return Job(sp.csr_array(X), y, {"C": 4.0}, {}) if sp.issparse(X) else Job(np.rint(4 * X), y, {"C": 1.0}, {})


def _with(job, **options):
    return job._replace(options=job.options | options)


def _per_row(job, name, draw):
    return job._replace(rows={name: draw(np.random.default_rng(0), len(job.y))})


def _multinomial(job):
    rng = np.random.default_rng(0)
    z = job.X @ rng.standard_normal((job.X.shape[1], 5))
    return job._replace(y=(z * (3 / z.std()) + rng.gumbel(size=z.shape)).argmax(axis=1))


OPTIONS = {
    "weights": partial(_per_row, name="sample_weight", draw=lambda rng, n: rng.exponential(size=n)),
    "offset": partial(_per_row, name="offset", draw=lambda rng, n: rng.normal(0, 0.5, n)),
    "string labels": lambda job: job._replace(names=np.array(["no", "yes"], object)),
    "bounds": partial(_with, bounds=(0, None)),
    "standardize": lambda job: _with(job, standardize=True, C=0.002 if sp.issparse(job.X) else 1.0),
    "L1": lambda job: _with(job, l1_ratio=1.0, C=1.0 if sp.issparse(job.X) else 0.005),
    "5 classes": _multinomial,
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
