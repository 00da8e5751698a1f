import os
from unittest import mock

import pytest

from each_backend import backend  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def _restore_environment():
    """Dask's LocalCluster leaves OMP_NUM_THREADS=1 behind, which would put all later fits on one thread."""
    with mock.patch.dict(os.environ):
        yield
