"""Saved files: one JSON document with a kind, a format version and a checksum. Loading runs no code."""

import base64
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from planner.support.errors import PlannerError
from planner.support.files import PathLike, replacing

Loaded = TypeVar("Loaded")

VERSION = 2  # of every kind of file
LARGEST_EXACT = 2**53  # of the whole numbers that a float holds
_PREFIX = "label-planner "
_DTYPES = {"f": "<f8", "i": "<i8"}


def write(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    text = dumps(kind, content)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def dumps(kind: str, content: dict[str, Any]) -> str:
    """Plain data and NumPy arrays, which keep every bit, as a document."""
    plain = json.loads(json.dumps(content, default=_packed, allow_nan=False))
    document = {"format": _PREFIX + kind, "version": VERSION, "checksum": _checksum(plain), **plain}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read(path: PathLike, kind: str, build: Callable[[dict[str, Any], int], Loaded]) -> Loaded:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise PlannerError(f"Cannot read the {kind} file {path}: {error.strerror}.") from None
    return loads(data, kind, build, path)


def loads(data: bytes, kind: str, build: Callable[[dict[str, Any], int], Loaded], path: PathLike) -> Loaded:
    """Check a document from the file at `path`, and pass its content, arrays restored, and its version to `build`."""
    remake = f"Save the {kind} again."
    try:
        document = json.loads(data, parse_float=_number)
    except (ValueError, RecursionError):
        raise PlannerError(
            f"{path} is not a {kind} file, or was cut short: it is not valid JSON. {remake}"
        ) from None
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found != _PREFIX + kind:
        ours = isinstance(found, str) and found.startswith(_PREFIX)
        raise PlannerError(f"{path} is not a {kind} file" + (f"; it is a {found} file." if ours else "."))
    version = document.pop("version", None)
    if version not in range(1, VERSION + 1):
        raise PlannerError(
            f"{path} has format version {version!r}, and this release reads up to version {VERSION}. "
            "Upgrade label-planner to open a newer file."
        )
    try:
        if document.pop("checksum", None) != _checksum(document):
            raise PlannerError(f"It was edited or damaged after it was saved. {remake}")
        return build(_unpacked(document), int(version))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = error if isinstance(error, PlannerError) else f"Its content is damaged ({error!r}). {remake}"
        raise PlannerError(f"Cannot load {path}. {cause}") from None


def _packed(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    dtype = _DTYPES[value.dtype.kind]
    return {
        "array": dtype,
        "shape": value.shape,
        "base64": base64.b64encode(value.astype(dtype).tobytes()).decode(),
    }


def _number(text: str) -> float:
    """Other programs write 1 for 1.0, and the reverse."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < LARGEST_EXACT else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpacked(part) if isinstance(part, (list, dict)) else part for part in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"array", "shape", "base64"}:
        return {key: _unpacked(part) for key, part in value.items()}
    dtype = _DTYPES[value["array"][1]]
    return np.frombuffer(base64.b64decode(value["base64"]), dtype).reshape(value["shape"]).copy()


def _checksum(content: Any) -> str:
    """A digest of the values alone, so that another indent, key order, line ending or 1 for 1.0 keeps it."""
    return hashlib.sha256(_canonical(content).encode(errors="surrogatepass")).hexdigest()


def _canonical(value: Any) -> str:
    if isinstance(value, str):
        return f"{len(value)}:{value}"
    if isinstance(value, float) and value.is_integer():
        return f"{int(value)},"
    if isinstance(value, dict):
        value = [part for pair in sorted(value.items()) for part in pair]
    if isinstance(value, list):
        return f"[{''.join(map(_canonical, value))}]"
    return f"{value!r},"
