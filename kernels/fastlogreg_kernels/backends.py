"""Choose the compiler whose build of the loops runs: Numba if it imports, and otherwise Cython."""

import contextlib
import importlib
import os
import pkgutil
from types import SimpleNamespace
from typing import Any


def _numba() -> Any:
    from numba import config

    from . import loops
    from .loops.compiler import entry_point, kernels

    if vars(config)["DISABLE_JIT"]:
        raise ImportError("NUMBA_DISABLE_JIT is set, and the kernels cannot run uncompiled")
    for module in pkgutil.iter_modules(loops.__path__):
        importlib.import_module(f"{loops.__name__}.{module.name}")
    return SimpleNamespace(**{kernel.__name__: entry_point(kernel) for kernel in kernels})


def _cython() -> Any:
    build = importlib.import_module("._cython", __package__)
    for level in range(build.cpu_level, 2, -1):
        with contextlib.suppress(ModuleNotFoundError):  # this compiler or platform has no such build
            build = importlib.import_module(f"._cython_v{level}", __package__)
            break
    return SimpleNamespace(**{name: value for name, value in vars(build).items() if not name.startswith("_")})


LOADERS = {"numba": _numba, "cython": _cython}
REMEDIES = {
    "numba": "install Numba (pip install numba)",
    "cython": "install a C compiler and then reinstall fastlogreg",
}


def _choose() -> tuple[str, Any]:
    forced = os.environ.get("FASTLOGREG_BACKEND", "").strip().lower()
    if forced and forced not in LOADERS:
        raise ImportError(f"FASTLOGREG_BACKEND must be 'numba' or 'cython', not {forced!r}.")
    failures = []
    for name in [forced] if forced else LOADERS:
        try:
            return name, LOADERS[name]()
        except Exception as error:  # a broken Numba or LLVM raises all sorts
            failures.append(f"\n- For the {name} backend, {REMEDIES[name]}. It failed with {error!r}.")
    raise ImportError("fastlogreg has no working backend." + "".join(failures))


_name, compiled = _choose()  # `compiled` holds the kernels, by name. They check nothing.


def backend() -> str:
    """The active backend: "numba" or "cython". Set FASTLOGREG_BACKEND before the import to force one."""
    return _name
