"""How Numba compiles the loops: the decorators, the signatures and the disk cache."""

import functools
import hashlib
import inspect
import pickle
import types as python_types
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Loops never allocate, so they need no reference counts. `contract` allows fused multiply-adds and
# nothing else: NaN checks and the order of sums stay as written.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
ELEMENTS = {"double": np.float64, "float": np.float32, "int64_t": np.int64}

kernels: list[Callable[..., Any]] = []


def helper(function: Function) -> Function:
    """A piece of a loop, inlined into its callers and never called from Python."""
    wrappers: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **wrappers, **OPTIONS)(function))


def inline(function: Function) -> Function:
    """A function that other packages inline into their own loops."""
    return cast(Function, numba.njit(forceinline=True, **OPTIONS)(function))


def kernel(function: Function) -> Function:
    """A whole loop. Both backends offer it to Python under its own name."""
    kernels.append(function)
    return cast(Function, numba.njit(**OPTIONS)(function))


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Call a kernel from Python, compiled once for each precision and index width.

    Left to itself Numba would also compile for each layout and for read-only arrays.
    """
    spellings = [_spelling(p.annotation) for p in inspect.signature(function).parameters.values()]
    elements = [_element(spelling) for spelling in spellings]
    generic = [name for name in ("real", "integer") if name in elements]
    deciders = [itemgetter(elements.index(name)) for name in generic]

    @functools.cache
    def compiled(*dtypes: np.dtype[Any]) -> Any:
        known = ELEMENTS | dict(zip(generic, dtypes, strict=True))
        signature = tuple(_numba_type(spelling, known) for spelling in spellings)
        return _compile(function, signature, "_".join(dtype.name for dtype in dtypes))

    return lambda *args: compiled(*[decider(args).dtype for decider in deciders])(*args)


def _spelling(annotation: Any) -> str:
    return "double" if annotation is float else str(annotation.__metadata__[0])


def _element(spelling: str) -> str:
    return spelling.removeprefix("const ").partition("[")[0]


def _numba_type(spelling: str, elements: dict[str, Any]) -> Any:
    element = numba.from_dtype(np.dtype(elements.get(_element(spelling), np.intp)))
    if "[" not in spelling:
        return element
    layout: Any = "C" if "::1" in spelling else "A"
    return numba.types.Array(element, spelling.count(",") + 1, layout, readonly=spelling.startswith("const"))


def _compile(function: Any, signature: tuple[Any, ...], variant: str) -> Any:
    # The name gives each variant cache files of its own, so processes that compile different variants
    # at once cannot mix them up. The digest catches edits to helpers in other files, which Numba misses.
    twin = python_types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{variant}_{_source_digest()}"
    build = functools.partial(numba.njit, signature, no_cfunc_wrapper=True, **OPTIONS)
    try:
        return build(cache=True)(twin)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # the cache is not writable, or is damaged
        return build()(twin)


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
