"""Run on either backend in one process, by swapping the kernels that all callers share."""

import contextlib
import functools
import os

import pytest

from fastlogreg_kernels import backends

FORCED = os.environ.get("FASTLOGREG_BACKEND")
BACKENDS = [FORCED] if FORCED else list(backends.LOADERS)


@functools.cache
def _kernels(name):
    try:
        return backends.LOADERS[name]()
    except ImportError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the {name} backend is not installed: {error}")


@contextlib.contextmanager
def using(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_name", name)
        for kernel_name, kernel in vars(_kernels(name)).items():
            patch.setattr(backends.compiled, kernel_name, kernel, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True, params=BACKENDS)
def backend(request):
    """Importing this fixture runs every test in scope on each backend in turn."""
    with using(request.param):
        yield request.param
