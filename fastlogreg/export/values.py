"""Python and NumPy values as strict JSON, and back. Each JSON object is one value, with a "type".

Decoding builds only the types that are listed here, so no file can name a function to call.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from inspect import signature
from typing import Any
from uuid import UUID

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection

EXACT_INTEGERS = 2**53  # larger ones are written as text, since many readers hold every number as a double
DTYPES = re.compile(r"bool|u?int\d+|float\d+|object|StringDType\(\)|[US]\d{1,6}|(datetime|timedelta)64(\[\w+\])?")
SPLITTERS = re.compile(r"\w*KFold|\w+Split|Leave\w+Out")  # among the names in sklearn.model_selection


def _pandas() -> Any:
    import pandas as pd  # optional, and needed only by a model whose labels are of its types

    return pd


def _random_state(key: Any, position: int, has_gauss: int, gauss: float) -> np.random.RandomState:
    if not 0 <= position <= len(key) == 624:
        raise ValueError("a random state is out of range")
    state = np.random.RandomState()
    state.set_state(("MT19937", key, position, has_gauss, gauss))
    return state


def _sparse(shape: tuple[int, int], rows: Any, columns: Any, values: Any) -> sp.csr_array:
    return sp.csr_array((values, (rows, columns)), shape)


def _splitter(name: str, parameters: dict[str, Any]) -> Any:
    if not SPLITTERS.fullmatch(name):
        raise ValueError(f"{name!r} is no splitter")
    return getattr(model_selection, name)(**parameters)


def _splitter_parts(splitter: Any) -> list[Any]:
    held = vars(splitter) | getattr(splitter, "cvargs", {})
    return [type(splitter).__name__, {name: held[name] for name in signature(type(splitter)).parameters}]


def _text(value: Any) -> list[str]:
    return [str(value)]


# For each type: the parts of a value, and how to build it from them.
TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (_text, float),
    "int": (_text, int),
    "tuple": (list, lambda *items: items),
    "dict": (lambda value: map(list, value.items()), lambda *pairs: dict(pairs)),  # JSON's objects have no order
    "range": (lambda value: [value.start, value.stop, value.step], range),
    "bytes": (lambda value: [value.hex()], bytes.fromhex),
    "decimal.Decimal": (_text, Decimal),
    "fractions.Fraction": (Fraction.as_integer_ratio, lambda top, bottom: Fraction(top, bottom)),
    "uuid.UUID": (_text, UUID),
    "datetime.date": (_text, datetime.date.fromisoformat),
    "datetime.time": (_text, datetime.time.fromisoformat),
    "datetime.datetime": (_text, datetime.datetime.fromisoformat),
    "datetime.timedelta": (lambda value: [value.days, value.seconds, value.microseconds], datetime.timedelta),
    "pandas.Timestamp": (_text, lambda text: _pandas().Timestamp(text)),
    "pandas.Timedelta": (_text, lambda text: _pandas().Timedelta(text)),
    "pandas.Period": (lambda v: [v.ordinal, v.freqstr], lambda k, freq: _pandas().Period(ordinal=k, freq=freq)),
    "pandas.Interval": (lambda v: [v.left, v.right, v.closed], lambda *parts: _pandas().Interval(*parts)),
    "numpy.scalar": (lambda value: [np.array(value)], lambda array: array[()]),
    "numpy.RandomState": (lambda value: value.get_state()[1:], _random_state),
    "sparse": (lambda value: [value.shape, (held := value.tocoo()).row, held.col, held.data], _sparse),
    "splitter": (_splitter_parts, _splitter),
}


def encode(value: Any) -> Any:
    """Raises a TypeError for a value that has no such form."""
    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        name = "numpy.scalar"
    elif value is None or isinstance(value, bool):
        return value
    elif isinstance(value, str):
        return str.__str__(value)  # of an enumeration's member, its value
    elif isinstance(value, int | float):
        if not isinstance(value := _number(int(value) if isinstance(value, int) else float(value)), str):
            return value
        name = "int" if value[-1].isdigit() else "float"
    elif isinstance(value, list):
        return list(map(encode, value))
    elif hasattr(value, "__array__") and not (isinstance(value, bytes) or sp.issparse(value)):
        return _encode_array(np.asarray(value))
    else:
        name = _type_name(value)
    return {"type": name, "parts": list(map(encode, TYPES[name][0](value)))}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decode, value))
    if not isinstance(value, dict):
        return value
    if (name := value.get("type")) == "array":
        return _decode_array(value["dtype"], value["shape"], value["order"], value["values"])
    if name not in TYPES:
        raise ValueError(f'an object has the unknown "type" {name!r}')
    return TYPES[name][1](*decode(value["parts"]))


def _type_name(value: Any) -> str:
    kind = type(value)
    for base in tuple, range, bytes, Mapping:
        if isinstance(value, base):
            return "dict" if base is Mapping else base.__name__
    if sp.issparse(value):
        return "sparse"
    if SPLITTERS.fullmatch(kind.__name__) and getattr(model_selection, kind.__name__, None) is kind:
        return "splitter"
    if (name := f"{kind.__module__.partition('.')[0]}.{kind.__name__}") not in TYPES:
        raise TypeError(f"a value of type {kind.__name__} cannot be saved")
    return name


def _number(value: float) -> float | str:
    exact = abs(value) <= EXACT_INTEGERS if isinstance(value, int) else math.isfinite(value)
    return value if exact else str(value)


def _encode_array(array: Any) -> dict[str, Any]:
    flat, kind = array.ravel(), array.dtype.kind
    dtype = array.dtype.str[1:] if kind in "US" else str(array.dtype.newbyteorder("=") if kind != "T" else array.dtype)
    if not DTYPES.fullmatch(dtype):
        raise TypeError(f"an array of {array.dtype} cannot be saved")
    if kind in "OS":
        values = list(map(encode, flat.tolist()))
    elif kind == "f" and array.itemsize > 8:
        values = flat.astype(str).tolist()
    else:
        values = (flat.astype(np.int64) if kind in "mM" else flat).tolist()
        if kind in "iumM" or (kind == "f" and not np.isfinite(flat).all()):
            values = list(map(_number, values))
    order = "F" if np.isfortran(array) else "C"
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), "order": order, "values": values}


def _decode_array(dtype: str, shape: list[int], order: Any, values: list[Any]) -> Any:
    if not DTYPES.fullmatch(dtype):
        raise ValueError(f"an array has the unknown dtype {dtype!r}")
    kind = (held := np.dtype("T" if dtype == "StringDType()" else dtype)).kind
    if kind in "iumM":
        values = [int(value) if isinstance(value, str) else value for value in values]
    flat = np.fromiter(decode(values), held) if kind in "OS" else np.array(values, held)
    return np.asarray(flat.reshape(shape), order=order)
