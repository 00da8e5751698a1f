"""How a backend is chosen, and what an import costs. Each case needs a fresh interpreter."""

import importlib
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastlogreg_kernels as k
from kernel_cases import only_on, python

HERE = Path(__file__).parent
NO_CYTHON = "import sys; sys.modules['fastlogreg_kernels._cython'] = None\n"
REPORT = """
try:
    import fastlogreg_kernels as k
    print(k.backend(), k.sigmoid(0))
except ImportError as error:
    print(error)
"""
COUNT_COMPILATIONS = """
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    import fastlogreg_kernels as k
    assert not compilations.buffer
    assert k.sigmoid(0) == 0.5
print("compiled" if compilations.buffer else "cached")
"""


@pytest.fixture
def broken_numba(tmp_path):
    """A working folder whose `numba` shadows the real one, and fails as a missing LLVM does."""
    (tmp_path / "numba.py").write_text("raise OSError('no LLVM')")
    return tmp_path


def test_numba_is_the_default_and_needs_no_extension(backend):
    only_on("numba", backend)
    assert python("-c", REPORT) == python("-c", NO_CYTHON + REPORT) == "numba 0.5"


def test_either_can_be_forced(backend):
    assert python("-c", REPORT, FASTLOGREG_BACKEND=f" {backend.title()}") == f"{backend} 0.5"


def test_cython_takes_over(backend, broken_numba):
    only_on("cython", backend)
    assert python("-c", REPORT, cwd=broken_numba) == "cython 0.5"
    assert python("-c", REPORT, NUMBA_DISABLE_JIT="1") == "cython 0.5"


def test_errors_say_what_to_install(broken_numba):
    neither = python("-c", NO_CYTHON + REPORT, cwd=broken_numba)
    assert all(advice in neither for advice in ("pip install numba", "no LLVM", "C compiler"))
    assert "pip install numba" in python("-c", REPORT, cwd=broken_numba, FASTLOGREG_BACKEND="numba")
    assert "C compiler" in python("-c", NO_CYTHON + REPORT, FASTLOGREG_BACKEND="cython")
    assert "must be 'numba' or 'cython'" in python("-c", REPORT, FASTLOGREG_BACKEND="c")


def test_the_import_is_light_and_changes_nothing(backend):
    code = f"""
import logging, os, signal, sys, threading, warnings, numpy as np{", numba" if backend == "numba" else ""}
def settings():
    native_threads = os.listdir("/proc/self/task") if sys.platform == "linux" else []
    subnormals_live = np.float64(5e-324) * 2 > 0
    state = os.environ, np.geterr(), warnings.filters, logging.root.handlers, signal.getsignal(signal.SIGINT)
    return repr(state), threading.active_count(), native_threads, subnormals_live
before, modules = settings(), set(sys.modules)
import fastlogreg_kernels{".jit" if backend == "numba" else ""}
assert settings() == before
assert not {{"scipy.linalg", "scipy.sparse", "scipy.special"}} & set(sys.modules)
print(*{{name.partition(".")[0] for name in set(sys.modules) - modules}} - sys.stdlib_module_names)
"""
    loaded = {name for name in python("-c", code, FASTLOGREG_BACKEND=backend).split() if "cython" not in name}
    assert loaded - {"numpy", backend} == {"fastlogreg_kernels"}


def test_processes_share_the_cache_and_survive_damage_to_it(backend, tmp_path):
    only_on("numba", backend)

    def start(_=None):
        return python("-c", COUNT_COMPILATIONS, NUMBA_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(4) as pool:
        assert "compiled" in list(pool.map(start, range(4)))
    assert start() == "cached"
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert start() == "compiled"


def test_no_cache_folder_is_writable(backend, tmp_path):
    """Files stand where the folders would go, since permissions do not stop root."""
    only_on("numba", backend)
    package = Path(k.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__", "_cython*"))
    blocked = tmp_path / package.name / "loops" / "__pycache__"
    blocked.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python("-c", COUNT_COMPILATIONS, cwd=tmp_path, **folders) == "compiled"
    assert not list(tmp_path.rglob("*.nbi"))


def check_answers(prelude, selection, **variables):
    arguments = [str(HERE / "test_elementwise.py"), str(HERE / "test_passes.py"), "-k", selection]
    python("-c", f"{prelude}\nimport pytest\nraise SystemExit(pytest.main({arguments}))", **variables)


@pytest.mark.parametrize(("level", "build"), [(1, "_cython"), (3, "_cython_v3")])
def test_cython_builds_for_older_processors(backend, level, build):
    only_on("cython", backend)
    if importlib.import_module("fastlogreg_kernels._cython").cpu_level <= level:
        pytest.skip("this processor cannot run that build, or runs it in the other tests")
    prelude = f"""
from fastlogreg_kernels import _cython, backends, {build} as wanted
_cython.cpu_level = {level}
assert backends.LOADERS["cython"]().map_sigmoid is wanted.map_sigmoid
"""
    check_answers(prelude, "not million and not threads", FASTLOGREG_BACKEND="cython")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
@pytest.mark.parametrize(("name", "features"), [("generic", "+sse2"), ("haswell", "+avx2,+fma")])
def test_numba_for_older_processors(backend, name, features):
    only_on("numba", backend)
    host = importlib.import_module("llvmlite.binding").get_host_cpu_features()
    if not all(host[feature[1:]] for feature in features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    prelude = "from fastlogreg_kernels.loops.primitives import LANES; assert LANES == 4"
    selection = "mpmath or limits or (matches_numpy and (rows or columns))"
    check_answers(prelude, selection, FASTLOGREG_BACKEND="numba", NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
