"""Builds the Cython fallback from the Numba source. The metadata is in pyproject.toml."""

import os
import runpy
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = Path("kernels/fastlogreg_kernels")
GENERATED = Path("build/generated")
PLATFORM = os.environ.get("_PYTHON_HOST_PLATFORM", sysconfig.get_platform())

# Never -ffast-math: the kernels rely on NaN, and on sums in the order written.
GCC = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
AVX2 = ["-mavx2", "-mfma", "-mbmi2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mprefer-vector-width=512"]

# One build for each instruction set; the import picks the best that the processor runs.
# ARM needs no flag for its vectors, and a macOS build for two architectures can take none.
if PLATFORM.startswith("win"):
    BUILDS = {"_cython": ["/O2", "/fp:precise"]}
elif PLATFORM.endswith("x86_64") and "arm64" not in os.environ.get("ARCHFLAGS", ""):
    BUILDS = {"_cython": GCC, "_cython_v3": GCC + AVX2, "_cython_v4": GCC + AVX512}
else:
    BUILDS = {"_cython": GCC}


def write(path: Path, text: str) -> str:
    """Leave an unchanged file alone, so that it is not compiled again."""
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return path.as_posix()


declarations, module = runpy.run_path("kernels/translate.py")["translate"]()
write(PACKAGE / "c.pxd", declarations)
extensions = cythonize(
    [
        Extension(
            f"fastlogreg_kernels.{name}",
            [write(GENERATED / f"{name}.pyx", module)],
            extra_compile_args=flags,
        )
        for name, flags in BUILDS.items()
    ],
    include_path=["kernels"],
)
for extension in extensions:
    extension.optional = True  # without a C compiler the install goes on, and Numba does the work

setup(ext_modules=extensions, options={"build_ext": {"parallel": len(extensions)}})
