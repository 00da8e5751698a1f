"""An estimator's state as a JSON file. docs/deploy.md describes the format."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from .values import decode, encode

FORMAT = "fastlogreg"
VERSION = 1  # of the layout and the types of values; the state has its own, which it shares with pickles
FIELDS = {"estimator": str, "parameters": dict, "attributes": dict, "checksum": str}
ROUTING = "_metadata_request"  # where scikit-learn keeps what set_fit_request and its like were told

FilePath = str | os.PathLike[str]


class Saved(NamedTuple):
    estimator: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]


def write(path: FilePath, estimator: str, state: dict[str, Any], parameter_names: Collection[str]) -> None:
    parameters, attributes = {}, {}
    for name, value in state.items():
        if name in parameter_names:
            parameters[name] = _parameter(name, value)
        elif name == ROUTING:
            warnings.warn("Metadata requests are not saved. Set them again after loading.", stacklevel=3)
        else:
            try:
                attributes[name] = encode(value)
            except TypeError as error:
                raise TypeError(f"The model cannot be saved, because of its {name}: {error}.") from None
    head = {"format": FORMAT, "version": VERSION, "estimator": estimator, "checksum": _checksum(estimator, attributes)}
    fields = _lines(head, " ")
    for name, values in ("parameters", parameters), ("attributes", attributes):
        fields.append(f' "{name}": {{\n' + ",\n".join(_lines(values, "  ")) + "\n }")
    _replace(Path(path), ("{\n" + ",\n".join(fields) + "\n}\n").encode())


def read(path: FilePath) -> Saved:
    content, name = Path(path).read_bytes(), repr(os.fspath(path))
    try:
        file = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is truncated, damaged or not a saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(file, dict) or file.get("format") != FORMAT:
        raise ValueError(f'{name} is not a saved model: it lacks "format": "{FORMAT}".')
    if not isinstance(version := file.get("version"), int | float) or version is True or not version >= 1:
        raise ValueError(f'{name} is damaged: its "version" is {version!r}, and not a positive number.')
    if version > VERSION:
        raise ValueError(
            f"{name} was saved by a newer fastlogreg, in version {version} of the file format, and this one reads up"
            f" to version {VERSION}. Upgrade fastlogreg."
        )
    for field, kind in FIELDS.items():
        if not isinstance(file.get(field), kind):
            raise ValueError(f'{name} is damaged: its "{field}" is absent or of the wrong type.')
    try:
        if file["checksum"] == _checksum(file["estimator"], file["attributes"]):
            return Saved(file["estimator"], _decoded(file["parameters"]), _decoded(file["attributes"]))
    except (ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: {error}.") from None
    raise ValueError(
        f"{name} is damaged or was edited: its estimator and attributes do not match its checksum. To change a model,"
        " load the original, set its attributes and save it again."
    )


def _parameter(name: str, value: Any) -> Any:
    """No prediction needs a scorer or a splitter. Text in its place is refused by whatever does need it."""
    try:
        return encode(value)
    except TypeError as error:
        message = f"{name} is left out, since {error}. The loaded model predicts, but needs set_params({name}=...)"
        warnings.warn(f"{message} for whatever uses it.", stacklevel=4)
        return f"<{name} was not saved: set it again with set_params>"


def _lines(values: dict[str, Any], indent: str) -> list[str]:
    return [f"{indent}{json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in values.items()]


def _decoded(values: dict[str, Any]) -> dict[str, Any]:
    decoded = {}
    for name, value in values.items():
        try:
            decoded[name] = decode(value)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError) as error:
            raise ValueError(f"{name} cannot be read ({type(error).__name__}: {error})") from None
    return decoded


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is repeated")
        found[key] = value
    return found


def _checksum(estimator: str, attributes: dict[str, Any]) -> str:
    """The same after any change of spacing, key order or the spelling of numbers."""
    text = json.dumps([estimator, _with_floats(attributes)], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return value + 0.0 if type(value) in (int, float) else value  # which also drops the sign of a zero


def _replace(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, whatever fails."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{str(path)!r} is a folder or a device. Give the path of a file.")
    target = path.resolve()  # so that a link stays a link
    temporary = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()
