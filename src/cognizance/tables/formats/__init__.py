"""One module for each file format. Its `read(path, decoder)` yields at least one chunk."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from cognizance.encoders.folders import is_image
from cognizance.errors import CognizanceError, OptionError
from cognizance.files import PathLike
from cognizance.tables.chunks import Chunk, Decoder
from cognizance.tables.formats import images
from cognizance.tables.suffixes import READ, format_of

_MODULES = {"csv": "delimited", "tsv": "delimited", "jsonl": "jsonlines"}
"""The formats whose module has another name."""
# zipfile raises RuntimeError for an encrypted member or an unknown compression.
_UNREADABLE = pa.ArrowException, BadZipFile, EOFError, OSError, RuntimeError, zlib.error


def read_chunks(
    path: PathLike, decoder: Decoder, row_groups: Sequence[int] | None = None
) -> Iterator[Chunk]:
    """A table or a folder of images in order, a few megabytes at a time.

    Bad rows are kept. `row_groups` chooses parts of a Parquet file.
    """
    path, form = Path(path), format_of(path)
    with blaming(path):
        if not path.exists():
            raise CognizanceError("There is no such file.")
        if path.is_dir() or is_image(path):
            yield from images.read(path, decoder)
        elif not path.is_file():
            raise CognizanceError("This is not a regular file.")
        elif form is None:
            raise CognizanceError(f"A table's name must end in one of {READ}, to tell its format.")
        else:
            read = import_module(f"{__name__}.{_MODULES.get(form, form)}").read
            yield from read(path, decoder, *([] if row_groups is None else [row_groups]))


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into a refusal that names it."""
    try:
        yield
    except (CognizanceError, UnicodeError, *_UNREADABLE) as error:
        refusal = _refusal(error)
        raise refusal.at(path) from refusal


def _refusal(error: BaseException) -> CognizanceError:
    if isinstance(error, CognizanceError):
        return error
    if isinstance(error, UnicodeError):
        return OptionError(
            f"The text is not in the expected encoding ({error}).",
            "Save it as UTF-8, or give its own, such as utf-16 or {encoding}.",
            encoding="cp1252",
        )
    cause = getattr(error, "strerror", None) or str(error)[:300].rstrip(". ")
    advice = "" if isinstance(error, PermissionError) else " It may be truncated or damaged."
    return CognizanceError(f"The file cannot be read: {cause}.{advice}")
