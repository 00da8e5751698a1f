import os

import pytest

from fastlogreg_kernels import backends

FORCED = os.environ.get("FASTLOGREG_BACKEND")


@pytest.fixture(scope="session", autouse=True, params=[FORCED] if FORCED else list(backends.LOADERS))
def backend(request):
    """Run every test on each backend in turn, by swapping the kernels that all callers share."""
    try:
        kernels = backends.LOADERS[request.param]()
    except ImportError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the {request.param} backend is not installed: {error}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_name", request.param)
        for name, kernel in vars(kernels).items():
            patch.setattr(backends.compiled, name, kernel, raising=False)
        yield request.param
