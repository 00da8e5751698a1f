"""Fits in lockstep get what their own passes would give, and end together."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogreg.data.inputs import as_dataset, as_features
from fastlogreg.solvers import lockstep
from fastlogreg.solvers.curvature.preconditioner import MomentAccumulator
from fastlogreg.solvers.objective import Objective
from fastlogreg.solvers.problem import Problem, Settings
from fastlogreg.solvers.stacked import Request, stacked_pass
from reference import make_dense


def make_requests(dtype=np.float64, shift=0.0):
    """They differ in classes, weights, offsets and whether they ask for moments."""
    rng, features, requests = np.random.default_rng(0), as_features(make_dense(3000, 400)[0] + shift), []
    base = Problem(as_dataset(features, np.arange(3000) % 2, None, None, None, 1)[0], Settings(1.0)).base
    for k, classes in enumerate((2, 2, 3, 2, 2)):
        weight = rng.integers(3, size=3000) if k % 2 else None
        offset = rng.standard_normal(3000 if classes == 2 else (3000, 3)) if k > 1 else None
        data = as_dataset(features, rng.integers(classes, size=3000), weight, offset, None, 2)[0]
        objective = Objective(data, base.scaling, base.penalty, dtype)
        params = objective.to_params(0.1 * rng.standard_normal(objective.shape))
        requests.append(Request(objective, params, MomentAccumulator(objective) if k < 2 else None))
    return requests


@pytest.mark.parametrize(
    ("dtype", "shift", "tol"), [(np.float64, 0, 1e-12), (np.float32, 0, 1e-5), (np.float32, 1e5, 1e-5)]
)
def test_a_stacked_pass_equals_separate_ones(dtype, shift, tol):
    requests = make_requests(dtype, shift)
    for request, (loss, grad, statistics) in zip(requests, stacked_pass(requests), strict=True):
        own_loss, own_grad, own = request.alone()
        assert loss == pytest.approx(own_loss, rel=tol)
        pairs = [tuple(map(request.objective.scaled_gradient, (grad, own_grad)))]
        if own:
            pairs += zip(statistics.moments[:3], own.moments[:3], strict=True)
            assert (statistics.moments.max_squares >= own.moments.max_squares * (1 - tol)).all()
        for actual, expected in pairs:
            assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


def fits_of(group, requests, steps, at_step=lambda k, step: None):
    def fit(k):
        for step in range(steps[k]):
            at_step(k, step)
            group.loss_grad(*requests[k])

    return [lambda k=k: fit(k) for k in range(len(requests))]


def test_passes_are_shared_and_finished_fits_drop_out(monkeypatch):
    requests, widths, order = make_requests(), [], []
    monkeypatch.setattr(lockstep, "stacked_pass", lambda served: widths.append(len(served)) or stacked_pass(served))
    group = lockstep.Lockstep(requests[0].objective, 5)
    group.run(fits_of(group, requests, [3, 1, 2, 0, 2], lambda k, step: order.append(k)))
    assert [width for width in widths if width] == [4, 3, 1]
    assert order == [0, 1, 2, 4, 0, 2, 4, 0]


@pytest.mark.parametrize("where", ["fit", "pass"])
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_ends_every_fit(monkeypatch, where, error):
    def fail(*place):
        if where == "pass" or place == (2, 1):
            raise error

    requests = make_requests()
    group = lockstep.Lockstep(requests[0].objective, 5)
    if where == "pass":
        monkeypatch.setattr(lockstep, "stacked_pass", fail)
    with pytest.raises(error):
        group.run(fits_of(group, requests, [10**9] * 5, fail if where == "fit" else lambda *place: None))
    assert not [thread for thread in threading.enumerate() if thread.name == "fastlogreg fit"]
