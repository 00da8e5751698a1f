"""Threads, forks, interrupts and memory."""

import os
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_info, threadpool_limits

from fastlogreg import LogisticRegression
from fastlogreg.data import Sparse
from fastlogreg.solvers import blas
from fastlogreg_kernels.threads import map_shares, thread_count
from reference import gap, make_dense, make_sparse

PROBLEMS = [make_dense(60_000, 20), make_dense(3000, 500, 3), make_sparse(50_000, 4000, 30)]


def coefficients(problem, n_threads=2):
    return LogisticRegression(n_threads=n_threads).fit(*problem).coef_


def test_concurrent_fits_repeat_bit_for_bit_and_restore_blas():
    limits = [library["num_threads"] for library in threadpool_info()]
    expected = [coefficients(problem) for problem in PROBLEMS]
    with ThreadPoolExecutor(4) as pool:
        for found, known in zip(pool.map(coefficients, PROBLEMS * 2), expected * 2, strict=True):
            np.testing.assert_array_equal(found, known)
    assert [library["num_threads"] for library in threadpool_info()] == limits


@pytest.mark.parametrize("n_threads", [1, 7])
def test_any_thread_count_finds_the_optimum(n_threads):
    assert gap(LogisticRegression(n_threads=n_threads).fit(*PROBLEMS[0]), *PROBLEMS[0]) < 0.02


def test_thread_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)


def run(script, backend, **variables):
    environment = os.environ | {"FASTLOGREG_BACKEND": backend} | variables
    return subprocess.check_output([sys.executable, "-c", script], timeout=120, env=environment, text=True)


def test_thread_count_is_what_joblib_allows(backend):
    script = "from fastlogreg_kernels.threads import thread_count; print(thread_count(None))"
    assert run(script, backend, LOKY_MAX_CPU_COUNT="1") == "1\n"


def test_fits_work_after_the_main_thread_has_returned(backend):
    script = """
import threading, numpy as np
from fastlogreg import LogisticRegression
X = np.random.default_rng(0).normal(size=(100_000, 20))
y = X[:, 0] + X[::-1, 1] > 0
def fit():
    threading.main_thread().join()
    for model in LogisticRegression(n_threads=2).fit(X, y), LogisticRegression().fit_chunks(lambda: [(X, y)]):
        print(round(model.score(X, y), 2))
threading.Thread(target=fit).start()
"""
    assert run(script, backend).split() == ["0.75", "0.75"]


def test_an_unfinished_pass_does_not_block_the_exit(backend):
    script = """
from fastlogreg.data.partitions.reading import ChunkReader
unfinished = ChunkReader([([[1]], [0])] * 5).read(lambda chunk: chunk.y)
print(next(unfinished))
"""
    assert run(script, backend) == "[0]\n"


def test_idle_threads_keep_no_data_alive():
    gone, data = threading.Event(), np.ones(10)
    weakref.finalize(data, gone.set)
    map_shares(lambda blocks, data=data: data, 10, 5, 2)
    del data
    assert gone.wait(60)


class PerThreadLibrary(threading.local):
    """Stands in for MKL."""

    limit = 4

    def get_num_threads(self):
        return self.limit

    def set_num_threads(self, limit):
        self.limit = limit


@pytest.fixture
def blas_limits(monkeypatch):
    """Reads the limits, as the calling thread sees them, of the real libraries and of one like MKL."""
    real = blas._libraries()
    libraries = real._replace(per_thread=[*real.per_thread, PerThreadLibrary()])
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    return lambda *_: [library.get_num_threads() for library in libraries.per_process + libraries.per_thread]


def test_blas_is_limited_in_the_threads_of_the_pool_too(blas_limits):
    before = map_shares(blas_limits, 2, 1, 2)
    with blas.single_threaded_blas:
        assert np.all(np.equal(map_shares(blas_limits, 2, 1, 2), 1))
    assert map_shares(blas_limits, 2, 1, 2) == before


def test_overlapping_fits_restore_the_limits_of_each_thread(blas_limits):
    with ThreadPoolExecutor(1) as other:
        before = blas_limits(), other.submit(blas_limits).result()
        with blas.single_threaded_blas:
            other.submit(blas.single_threaded_blas.__enter__).result()
        during = other.submit(blas_limits).result()
        other.submit(blas.single_threaded_blas.__exit__).result()
        assert set(during) == {1}
        assert (blas_limits(), other.submit(blas_limits).result()) == before
        with threadpool_limits(1, "blas"):  # which a thread that still controlled OpenBLAS would block
            assert set(blas_limits()[:-1]) == {1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fits_work_after_fork(backend):
    script = """
import os, numpy as np
from fastlogreg import LogisticRegression
X = np.random.default_rng(0).normal(size=(100_000, 20))
fit = lambda: LogisticRegression(n_threads=2).fit(X, X[:, 0] + X[::-1, 1] > 0).coef_
before = fit()
if not os.fork():
    os._exit(int((fit() != before).any()))
print(os.wait()[1])
"""
    assert run(script, backend) == "0\n"


def test_an_interrupt_stops_the_other_threads_at_their_next_block():
    started, interrupted, finished, seen = threading.Event(), threading.Event(), threading.Event(), []

    def task(blocks):
        if threading.current_thread() is threading.main_thread():
            started.wait()
            raise KeyboardInterrupt
        for block in blocks:
            seen.append(block)
            started.set()
            interrupted.wait()
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        map_shares(task, 100, 1, 2)
    interrupted.set()
    finished.wait()
    assert len(seen) == 1


def peak_bytes(X, y, n_threads=2, **options):
    LogisticRegression(**options).fit(X[:5000], y[:5000])  # compile first
    tracemalloc.start()
    try:
        LogisticRegression(n_threads=n_threads, **options).fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["float64", "float32", "float16", "int16", "fortran", "memmap", "standardize"])
def test_dense_data_are_never_copied(form, tmp_path):
    X, y = make_dense(200_000, 100)
    if form == "memmap":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif form != "standardize":
        X = np.asfortranarray(X) if form == "fortran" else (10 * X).astype(form)
    assert peak_bytes(X, y, standardize=form == "standardize") < 0.15 * X.nbytes + 5 * 8 * len(y)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"l1_ratio": 1, "solver": "lbfgs"}])
def test_sparse_data_are_copied_at_most_once(options, monkeypatch):
    monkeypatch.setattr("fastlogreg.solvers.curvature.correlation.HEAD_COLUMNS", 100)  # or it would hide a copy
    X, y = make_sparse(40_000, 20_000, 100)
    assert peak_bytes(X, y, **options) < 1.1 * (X.data.nbytes + X.indices.nbytes) + 200 * X.shape[1] + 15e6


def test_many_classes_need_no_table_of_rows_by_classes():
    X, y = make_dense(60_000, 12, 100, spread=1)
    assert peak_bytes(X, y, tol=1e-3) < 0.5 * 8 * len(y) * 100


@pytest.mark.parametrize("make", [partial(make_dense, 8000, 600), partial(make_sparse, 20_000, 30_000, 50, 10)])
def test_many_threads_hold_little_more_memory_than_two(make):
    X, y = make()
    assert peak_bytes(X, y, 64, solver="auto" if sp.issparse(X) else "newton") < 150e6


def test_threads_share_sparse_rows_by_their_values():
    lengths = np.repeat([1000, 1], [100, 5000])
    ends = np.append(0, lengths.cumsum())
    X = Sparse(np.ones(ends[-1]), np.zeros(ends[-1], int), ends, 1)
    assert X.even_cuts(2) == [0, 59, 5100]
    assert X.block(slice(99, 102)).even_cuts(3) == [0, 1, 2, 3]
