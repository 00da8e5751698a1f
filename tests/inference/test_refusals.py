"""No summary is better than a wrong one."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastlogreg import LogisticRegression
from reference import make_dense

X, y = make_dense(400, 3)
ONES = np.ones(400)


@pytest.mark.parametrize("model", [{}, {"C": 1e6}, {"l1_ratio": 1}, {"C": np.inf, "class_weight": "balanced"}])
def test_penalised_and_class_weighted_fits_show_the_call_to_use(model):
    fitted = LogisticRegression(**model).fit(X, y).set_params(C=np.inf, class_weight=None)
    with pytest.raises(ValueError, match=r"Use LogisticRegression\(C=np.inf\)"):
        fitted.summary(X, y)


def test_a_penalty_on_nothing_is_no_penalty():
    plain = LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    model = pickle.loads(pickle.dumps(LogisticRegression(C=3, penalty_factor=0).fit(X, y)))
    np.testing.assert_allclose(model.summary(X, y).p_value, plain.p_value, 1e-6)


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize(
    "other",
    [
        (X[:300], y[:300]),
        (X, 1 - y),
        (X, y + 1),
        (X, y[::-1]),
        (X[:, ::-1], y),
        (X * 1.01, y),
        (X + (np.arange(400) == 5)[:, None], y),
        (np.tile(X, (2, 1)), np.tile(y, 2)),
        (X, y, 2 * ONES),
        (X, y, None, 0.1 * ONES),
    ],
)
def test_other_data_are_noticed(other, firth):
    with pytest.raises(ValueError, match="not the data that were fitted"):
        LogisticRegression(C=np.inf, firth=firth).fit(X, y).summary(*other, weight_type="frequency")


@pytest.mark.parametrize("seed", range(12))
def test_the_fitted_data_are_accepted_in_any_order(seed):
    rng = np.random.default_rng(seed)
    n, classes = int(10 ** rng.uniform(3, 5)), rng.choice([2, 2, 4])
    X, y = make_dense(n, rng.integers(1, 20), classes, seed, spread=rng.uniform(0.1, 3), shift=-rng.uniform(0, 3))
    X, order = (X * 10.0 ** rng.integers(-3, 6, X.shape[1])).astype(rng.choice(["f4", "f8"])), rng.permutation(n)
    assert np.isfinite(LogisticRegression(C=np.inf).fit(X, y).summary(X[order], y[order]).p_value).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": ONES}, "Say what the weights mean"),
        ({"sample_weight": ONES, "weight_type": "sampling", "cov_type": "classical"}, "wrong under sampling"),
        ({"weight_type": "survey"}, "weight_type must be"),
        ({"cov_type": "HC3"}, "cov_type must be"),
        ({"cov_type": "cluster"}, "groups"),
        ({"cov_type": "HC0", "groups": y}, "groups"),
        ({"groups": ONES}, "two clusters"),
        ({"groups": y[:9]}, "400 values"),
        ({"groups": X}, "one value a row"),
        ({"groups": np.where(y, np.nan, 1)}, "missing"),
        ({"groups": [None, "a"] * 200}, "missing"),
        ({"alpha": 95}, "alpha must be"),
        ({"base_class": 7}, "base_class must be"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(C=np.inf).fit(X, y).summary(X, y, **options)


@pytest.mark.parametrize("firth", [False, True])
def test_values_that_are_not_finite(firth):
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression(C=np.inf, firth=firth).fit(X, y).summary(np.where(X > 3, np.nan, X), y)


def test_fits_without_an_optimum():
    with pytest.raises(NotFittedError):
        LogisticRegression().summary(X, y)
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(C=np.inf).fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="firth=True"):
        model.summary(X, X[:, 0] > 0)


def test_too_many_terms_are_refused_before_the_data_are_read():
    wide = sp.vstack([sp.eye_array(5000)] * 2, format="csr")
    model = LogisticRegression(C=np.inf, fit_intercept=False, solver="lbfgs").fit(wide, np.arange(10_000) // 5000)
    with pytest.raises(ValueError, match="up to 5000 terms"):
        model.summary(None, None)
