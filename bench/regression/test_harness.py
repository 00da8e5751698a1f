"""The suite's own verdicts, on made-up figures."""

import pytest

import reference
from fastlogreg import LogisticRegression

from .baseline import judge
from .checks import scipy_gain

SAVED = {"ratio": 2.0, "passes": 5.0, "workload": ""}


def verdict(ratios, **changes):
    ratios = iter(ratios)
    return judge(SAVED | {"ratio": next(ratios)} | changes, SAVED, 1.25, lambda: next(ratios), pauses=(0, 0))


def test_a_busy_spell_is_forgiven():
    assert verdict([5.0, 4.0, 2.1]) is None


def test_a_lasting_slowdown_fails():
    assert verdict([3.2, 3.0, 3.1]).startswith("1.50x slower")


def test_more_passes_fail_however_fast():
    assert verdict([1.0], passes=6.0).startswith("6.0 passes")


def test_another_workload_is_not_compared():
    assert verdict([9.0], workload="float64[7]") is None


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_the_check_notices_a_fit_that_is_slightly_off(l1_ratio):
    X, y = reference.make_sparse(1000, 500, 20)
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    solution = X, y, 1.01 * model.coef_, model.intercept_, 1.0, l1_ratio
    assert scipy_gain(*solution) > 1e-6 * reference.objective(*solution)
