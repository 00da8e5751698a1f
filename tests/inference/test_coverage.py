"""95% intervals cover the truth 95% of the time, each kind on the data that it is meant for."""

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr

from fastlogreg import LogisticRegression

TRUTH = np.array([-1.0, 0.8, -0.5, 0.0, 0.3])


def draw(rng, n, truth=TRUTH):
    X = rng.standard_normal((n, len(truth) - 1))
    return X, rng.random(n) < expit(truth[0] + X @ truth[1:])


def classical(rng):
    X, y = draw(rng, 500)
    return LogisticRegression(C=np.inf).fit(X, y).summary(X, y), TRUTH


def multinomial(rng):
    X, truth = rng.standard_normal((600, 4)), np.array([TRUTH, -TRUTH / 2])
    y = (np.column_stack((np.zeros(600), truth[:, 0] + X @ truth[:, 1:].T)) + rng.gumbel(size=(600, 3))).argmax(axis=1)
    return LogisticRegression(C=np.inf).fit(X, y).summary(X, y), truth


def undersampled(rng, weight_type="sampling"):
    truth = np.append(-3, TRUTH[1:])
    X, y = draw(rng, 6000, truth)
    kept = y | (rng.random(6000) < 0.1)
    data = X[kept], y[kept], np.where(y[kept], 1, 10)
    return LogisticRegression(C=np.inf).fit(*data).summary(*data, weight_type=weight_type), truth


def clustered(rng, told=True):
    groups = np.arange(3000) // 5
    X, noise = (0.8 * rng.standard_normal((600, k))[groups] + 0.6 * rng.standard_normal((3000, k)) for k in (4, 1))
    y = TRUTH[0] + X @ TRUTH[1:] > logit(ndtr(noise[:, 0]))
    return LogisticRegression(C=np.inf).fit(X, y).summary(X, y, groups=groups if told else None), TRUTH


def firth(rng):
    truth = np.array([-2.5, 1.0])
    X, y = draw(rng, 80, truth)
    return LogisticRegression(firth=True).fit(X, y).summary(X, y), truth


def coverage(experiment, repeats, *options):
    """The share of intervals that cover, and their number."""
    rng = np.random.default_rng(0)
    results = (experiment(rng, *options) for _ in range(repeats))
    hits = np.array([(s.conf_int[..., 0] < truth) & (truth < s.conf_int[..., 1]) for s, truth in results])
    return hits.mean(), hits.size


@pytest.mark.parametrize("experiment", [classical, multinomial, undersampled, clustered, firth])
def test_intervals_cover(experiment):
    share, count = coverage(experiment, 200 if experiment is firth else 400)
    assert abs(share - 0.95) < 3 * np.sqrt(0.95 * 0.05 / count)


@pytest.mark.parametrize(("experiment", "mistake"), [(undersampled, "frequency"), (clustered, False)])
def test_the_wrong_kind_does_not(experiment, mistake):
    assert coverage(experiment, 100, mistake)[0] < 0.9
