import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from scipy.stats import norm

from fastlogreg import naive_bayes_weights


@pytest.fixture
def gaussians():
    rng = np.random.default_rng(0)
    y = rng.random(500) < 0.3
    return (rng.normal(size=(500, 4)) + np.outer(y, [1, -0.5, 0, 2])) * [1, 10, 0.01, 1] + [0, 5, 0, 1e6], y


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
def test_weights_give_the_posterior_of_bayes_rule(gaussians, form):
    X, y = gaussians
    means = np.array([X[~y].mean(axis=0), X[y].mean(axis=0)])
    deviation = (X - means[y.astype(int)]).std(axis=0)
    joint = [
        prior * norm.pdf(X, mean, deviation).prod(axis=1)
        for prior, mean in zip([1 - y.mean(), y.mean()], means, strict=True)
    ]
    coef, intercept = naive_bayes_weights(form(X), np.where(y, "yes", "no"))
    np.testing.assert_allclose(expit(X @ coef + intercept), joint[1] / sum(joint), rtol=1e-7)


def test_a_constant_column_gets_no_weight(gaussians):
    X, y = gaussians
    coef, intercept = naive_bayes_weights(np.column_stack([X, np.full(500, 0.1)]), y)
    assert coef[-1] == 0
    assert intercept == pytest.approx(naive_bayes_weights(X, y)[1])


def test_what_has_no_answer_is_refused(gaussians):
    X, y = gaussians
    with pytest.raises(ValueError, match="infinite"):
        naive_bayes_weights(np.column_stack([X, y]), y)
    with pytest.raises(ValueError, match="two classes"):
        naive_bayes_weights(X, np.arange(500) % 3)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        naive_bayes_weights(X, y)
