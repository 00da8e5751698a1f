"""The race's problems: seeded data shaped like public benchmarks, a few real sets, and their objective."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logsumexp
from sklearn.feature_extraction.text import TfidfTransformer

GAP = 1e-6  # a fit counts once its objective is this close to the optimum, relatively
TOLERANCES = [float(f"{digit}e-{power}") for power in range(2, 13) for digit in (3, 1)][1:]


class Problem(NamedTuple):
    make: Callable  # to (X, y), from a generator, or from the path of `file` if there is one
    leaders: dict[str, float]  # the fastest peers, each with the tolerance at which the search for its best starts
    C: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    file: str | None = None

    @property
    def parameters(self):
        return {"C": self.C, "l1_ratio": self.l1_ratio, "fit_intercept": self.fit_intercept}

    def objective(self, X, y, coef, intercept):
        """scikit-learn's objective, in float64 and without any code of fastlogreg's."""
        coef = np.atleast_2d(np.asarray(coef, np.float64))
        blocks = [X] if sp.issparse(X) else np.array_split(X, 1 + X.size // 500_000)
        z = np.vstack([block @ coef.T for block in blocks]) + np.ravel(intercept)
        if len(coef) == 1:
            loss = np.logaddexp(0, (1 - 2 * y) * z[:, 0]).sum()
        else:
            loss = (logsumexp(z, axis=1) - z[np.arange(len(y)), y]).sum()
        value = self.C * loss + self.l1_ratio * np.abs(coef).sum() + (1 - self.l1_ratio) * (coef**2).sum() / 2
        return float(value) if np.isfinite(value) else np.inf


def _labels(rng, score, spread, shift=0.0):
    z = (score - score.mean()) * (spread / score.std()) + shift
    return (rng.random(len(z)) < expit(z)).astype(np.int64)


def _correlated(rng, n, d, rank):
    """Unit-variance columns that share a few factors."""
    loadings = rng.standard_normal((rank, d)) / np.sqrt(np.arange(1, rank + 1))[:, None]
    X = rng.standard_normal((n, rank)) @ loadings
    for block in np.array_split(X, 1 + X.size // 500_000):
        block += rng.standard_normal(block.shape)
    X /= np.sqrt(np.einsum("ij,ij->j", X, X) / n - X.mean(axis=0) ** 2)
    return X


def _zipf(rng, size, levels, offset):
    share = np.cumsum(1.0 / (np.arange(levels) + offset))
    return np.searchsorted(share, rng.random(size) * share[-1]).astype(np.int32)


def dense(rng, n, d, rank=20, spread=2.0, support=1.0, dtype=np.float64):
    X = _correlated(rng, n, d, rank)
    w = rng.standard_normal(d) * (rng.random(d) < support)
    return X.astype(dtype, copy=False), _labels(rng, X @ w, spread, -0.5)


def classes(rng, n, d, k):
    X = _correlated(rng, n, d, 20)
    z = X @ rng.standard_normal((d, k))
    return X, np.unique((z * (3 / z.std()) + rng.gumbel(size=z.shape)).argmax(axis=1), return_inverse=True)[1]


def table(rng, n):
    """A business table as it comes: raw units, skew, rare one-hot levels and 5% positives."""
    Z = _correlated(rng, n, 14, 3)
    Z[:, :5] = np.exp(Z[:, :5])
    columns = [Z * 10.0 ** rng.uniform(-1, 3.5, 14) + 10.0 ** rng.uniform(0, 3, 14)]
    score = Z @ rng.standard_normal(14) / 3
    for levels in (4, 12, 40):
        share = 1.0 / np.arange(1, levels + 1) ** 2
        code = rng.choice(levels, n, p=share / share.sum())
        columns.append(np.eye(levels)[code])
        score += rng.standard_normal(levels)[code]
    return np.hstack(columns), _labels(rng, score, 1.5, -3.8)


def text(rng, n, d, words=70, topics=40):
    """Unit-length tf-idf rows over Zipf columns. A third of each row's words come from its topic."""
    lengths = np.maximum(3, rng.lognormal(np.log(words), 0.6, n).astype(np.int64))
    rows, topic = np.repeat(np.arange(n, dtype=np.int32), lengths), rng.integers(topics, size=n)
    word = _zipf(rng, len(rows), d, 8)
    topical = rng.random(len(rows)) < 0.33
    vocabulary = rng.integers(100, d // 4, size=(topics, 2000))
    word[topical] = vocabulary[topic[rows[topical]], _zipf(rng, topical.sum(), 2000, 5)]
    X = sp.csr_matrix((np.ones(len(rows)), (rows, rng.permutation(d).astype(np.int32)[word])), (n, d))
    X.data = (1 + np.log(X.data)) * np.log((n + 1) / (X.getnnz(axis=0) + 1))[X.indices]
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X, _labels(rng, X @ (rng.standard_normal(d) * (rng.random(d) < 0.1)), 5.0)


def clicks(rng, n, d, fields):
    """Hashed one-hot fields with 3 to 300,000 levels each."""
    sizes = np.geomspace(3, 3e5, fields).astype(int)
    index = np.column_stack([rng.integers(d, size=size)[_zipf(rng, n, size, 1)] for size in sizes])
    X = sp.csr_matrix((np.ones(index.size), index.ravel(), np.arange(n + 1) * fields), (n, d))
    X.sum_duplicates()
    return X, _labels(rng, X @ rng.standard_normal(d), 1.3, -2.0)


def _csv(path, label):
    import pandas as pd

    frame = pd.read_csv(path)
    y = np.unique(frame.pop(label), return_inverse=True)[1]
    return np.ascontiguousarray(pd.get_dummies(frame), np.float64), y


def _word_counts(path):
    with np.load(path) as file:
        counts = sp.csr_matrix((file["data"].astype(float), file["indices"], file["indptr"]), file["shape"])
        return TfidfTransformer(sublinear_tf=True).fit_transform(counts), file["y"].astype(np.int64)


PROBLEMS = {
    "tall": Problem(partial(dense, n=3_000_000, d=28, rank=4), {"intelex-lbfgs": 3e-3}),
    "tall-f32": Problem(partial(dense, n=1_000_000, d=200, dtype=np.float32), {"intelex-lbfgs": 1e-3}),
    "table": Problem(partial(table, n=600_000), {"glum": 3e-4}),
    "wide": Problem(partial(dense, n=40_000, d=2000, rank=50, spread=4.0), {"intelex-lbfgs": 1e-5}, C=0.01),
    "small": Problem(
        partial(dense, n=2000, d=30, rank=4), {"glum": 1e-2, "intelex-lbfgs": 1e-6, "sklearn-newton-cholesky": 1e-3}
    ),
    "adult": Problem(partial(_csv, label="income"), {"glum": 3e-3}, file="adult.csv.gz"),
    "text": Problem(partial(text, n=200_000, d=100_000), {"snapml": 1e-5, "snapml-dual": 1e-5}, 10.0, 0.0, False),
    "clicks": Problem(partial(clicks, n=600_000, d=2**20, fields=24), {"sklearn-newton-cg": 3e-5}, C=0.1),
    "classes": Problem(partial(classes, n=150_000, d=100, k=10), {"intelex-lbfgs": 3e-5}),
    "covertype": Problem(
        partial(_csv, label="Cover_Type"), {"intelex-lbfgs": 3e-6, "sklearn-saga": 3e-4}, file="covertype.csv.gz"
    ),
    "newsgroups": Problem(_word_counts, {"sklearn-newton-cg": 3e-6}, C=10.0, file="newsgroups.npz"),
    "tall-l1": Problem(partial(dense, n=400_000, d=200, support=0.2), {"glum": 1e-3, "adelie-path": 1e-4}, 0.002, 1.0),
    "genes-l1": Problem(
        partial(dense, n=1000, d=20_000, spread=4.0, support=0.002), {"skglm": 3e-5, "adelie-path": 1e-6}, 0.1, 1.0
    ),
    "text-l1": Problem(partial(text, n=200_000, d=100_000), {"snapml": 1e-5, "liblinear": 1e-4}, 1.0, 1.0, False),
    "text-enet": Problem(partial(text, n=100_000, d=50_000), {"adelie": 1e-2}, 1.0, 0.5),
}


def problem_named(name):
    """One of `PROBLEMS`, or dense:ROWSxCOLUMNS with perhaps xCLASSES."""
    if name in PROBLEMS:
        return PROBLEMS[name]
    if shape := re.fullmatch(r"dense:([1-9]\d+)x([1-9]\d*)(?:x([2-9]|[1-9]\d+))?", name):
        n, d, k = map(int, shape.groups("2"))
        make = partial(dense, n=n, d=d) if k == 2 else partial(classes, n=n, d=d, k=k)
        leaders = {"intelex-lbfgs": 1e-4, "sklearn-lbfgs": 1e-4, "sklearn-newton-cg": 1e-4}
        return Problem(make, leaders | ({"sklearn-newton-cholesky": 1e-3} if d * k <= 400 else {}))
    raise ValueError(f"There is no problem {name!r}. Give a shape like dense:20000x500x30, or: {', '.join(PROBLEMS)}.")
