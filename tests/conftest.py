import inspect
import os
from unittest import mock

import pytest

from each_backend import backend  # noqa: F401
from fastlogreg.solvers import small

OF_BOTH_SOLVERS = {
    "test_certificate",
    "test_hard_inputs",
    "test_l1",
    "test_optimum",
    "test_path",
    "test_resources",
    "test_sampling",
    "test_separation",
}


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """The solvers' tests use small data to be quick. So one that the compiled fit has served runs again without it."""
    if pyfuncitem.path.stem not in OF_BOTH_SOLVERS:
        return (yield)
    served, small_fit = [], small.SmallFit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(small, "SmallFit", lambda *parts: served.append(True) or small_fit(*parts))
        result = yield
        if served:
            patch.setattr(small, "MOST_UNKNOWNS", 0)
            test = pyfuncitem.obj
            test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    return result


@pytest.fixture(scope="module", autouse=True)
def _restore_environment():
    """Dask's LocalCluster leaves OMP_NUM_THREADS=1 behind, which would put all later fits on one thread."""
    with mock.patch.dict(os.environ):
        yield
