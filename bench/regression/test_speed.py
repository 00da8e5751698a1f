import time

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from each_backend import backend  # noqa: F401
from fastlogreg_kernels.backends import compiled

from . import baseline
from .estimator_cases import ESTIMATOR_CASES
from .kernel_cases import KERNEL_CASES
from .loops import LOOPS, record, replay
from .timing import clock, measure, slowed

pytestmark = pytest.mark.benchmark(timer=clock)

CASES = KERNEL_CASES | ESTIMATOR_CASES


@pytest.fixture(scope="module", autouse=True)
def steady_machine():
    np.empty(30_000_000, np.uint8)  # once glibc has freed a block this big, it stops unmapping the smaller ones
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1):
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def slow_down(pytestconfig, monkeypatch):
    if name := pytestconfig.getoption("slow_down"):
        monkeypatch.setattr(compiled, name, slowed(getattr(compiled, name), 1.5))


@pytest.fixture(scope="module")
def recordings(backend):  # noqa: F811
    return record(build() for name, build in CASES.items() if "streamed" not in name and "threads" not in name)


@pytest.fixture
def run(benchmark, request, pytestconfig):
    """Check a case, time it, and hold it to the baseline if there is one."""

    def run(build, workload=""):
        case, start = build(), time.perf_counter()
        result = benchmark(case.call) if benchmark.disabled else case.call()
        first_call = time.perf_counter() - start
        case.check(result)
        if benchmark.disabled:
            return
        seconds, ratio = measure(case, benchmark)
        row, passes = benchmark.extra_info, getattr(result, "n_passes_", getattr(result, "n_passes", None))
        row.update(seconds=seconds, ratio=ratio, reference=case.reference.__name__, workload=workload)
        row.update(throughput=case.values / seconds, passes=passes, first_call=first_call)
        request.node.user_properties.append(("speed", row))
        if fault := baseline.settle(pytestconfig, request.node.name, row, lambda: measure(build())[1]):
            pytest.fail(fault, pytrace=False)

    return run


@pytest.mark.parametrize("name", CASES)
def test_call(name, run):
    run(CASES[name])


@pytest.mark.parametrize("name", LOOPS)
def test_loop(name, run, recordings):
    assert name in recordings, f"No case reaches {name}; add one to estimator_cases.py."
    run(lambda: replay(name, recordings[name]), recordings[name].workload)
