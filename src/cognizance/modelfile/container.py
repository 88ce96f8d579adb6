"""The safetensors file around a document: its format version, its checksum and its refusals."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cognizance.arrays import Array
from cognizance.errors import CognizanceError
from cognizance.files import PathLike, atomic
from cognizance.modelfile.document import Reader, Writer
from cognizance.modelfile.version1 import Version1Reader

FORMAT_VERSION = 2
_READERS = {1: Version1Reader, 2: Reader}

T = TypeVar("T")


def write(path: PathLike, kind: str, content: Any) -> None:
    """Save `content` atomically. `kind` says what the file is, such as "model"."""
    writer = Writer()
    document, tensors = json.dumps(writer.encode(content, kind)), writer.tensors
    metadata = {
        "format": f"cognizance {kind}",
        "format_version": str(FORMAT_VERSION),
        "document": document,
        "checksum": _checksum(document, tensors),
    }
    with atomic(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:
            raise CognizanceError(f"Cannot write {path}: {error}") from error


def read(path: PathLike, kind: str, expected: type[T], custom: Iterable[Any] = ()) -> T:
    """Load what `write` saved. `custom` holds the user's own functions and classes in it."""
    if not Path(path).is_file():
        raise CognizanceError(f"There is no {kind} file at {path}.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            _check_format(path, kind, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["document"], tensors):
            raise ValueError("its checksum does not match")
        reader = _READERS[int(metadata["format_version"])](tensors, custom)
        content = reader.decode(json.loads(metadata["document"]))
        if not isinstance(content, expected):
            raise TypeError(f"it holds no {kind}")
    except CognizanceError:
        raise
    except (
        SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise CognizanceError(_unreadable(path, kind, error)) from error
    return content


def _check_format(path: PathLike, kind: str, metadata: dict[str, str]) -> None:
    if metadata.get("format") != f"cognizance {kind}":
        found = metadata.get("format", "")
        what = found if found.startswith("cognizance") else "foreign safetensors"
        raise CognizanceError(f"{path} is not a cognizance {kind} file, but a {what} file.")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise CognizanceError(
            f"{path} has format version {metadata['format_version']}, newer than this release "
            f"reads ({FORMAT_VERSION}). Upgrade cognizance."
        )


def _unreadable(path: PathLike, kind: str, error: Exception) -> str:
    with Path(path).open("rb") as file:
        opening = file.read(10)[8:]
    if not b'{"'.startswith(opening):
        return f"{path} is not a cognizance {kind} file: it is not in the safetensors format."
    return f"{path} is truncated or damaged ({error}). Copy or save it again."


def _checksum(document: str, tensors: dict[str, Array]) -> str:
    total = zlib.crc32(document.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"
