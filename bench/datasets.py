"""Seeded data shaped like public benchmarks. Each gives X and y."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

ROOT = Path(__file__).parents[1]


def _labels(rng, score, spread, shift=0.0):
    z = (score - score.mean()) * (spread / score.std()) + shift
    return (rng.random(len(z)) < expit(z)).astype(np.int64)


def class_labels(rng, X, k, spread=3):
    """Drawn from a random softmax model, whose scores have this standard deviation."""
    z = X @ rng.standard_normal((X.shape[1], k))
    return (z * (spread / z.std()) + rng.gumbel(size=z.shape)).argmax(axis=1)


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
    return X, np.unique(class_labels(rng, X, k), return_inverse=True)[1]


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


def topics(rng, n, d, k):
    """Text with many classes."""
    X, _ = text(rng, n, d)
    return X, class_labels(rng, X, k)


def clicks(rng, n, d, fields):
    """Hashed one-hot fields with 3 to 300,000 levels each."""
    sizes = np.geomspace(3, 3e5, fields).astype(int)
    index = np.column_stack([rng.integers(d, size=size)[_zipf(rng, n, size, 1)] for size in sizes])
    X = sp.csr_matrix((np.ones(index.size), index.ravel(), np.arange(n + 1) * fields), (n, d))
    X.sum_duplicates()
    return X, _labels(rng, X @ rng.standard_normal(d), 1.3, -2.0)
