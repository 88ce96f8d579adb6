"""One module for each file format. Its `read(path, decoder)` yields at least one chunk."""

import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from cognizance.encoders.folders import is_image
from cognizance.errors import CognizanceError, OptionError
from cognizance.files import PathLike
from cognizance.tables.chunks import Chunk, Decoder
from cognizance.tables.folders import survey
from cognizance.tables.formats import images
from cognizance.tables.suffixes import READ, READ_IN_FOLDERS, format_of, listed

_MODULES = {"csv": "delimited", "tsv": "delimited", "jsonl": "jsonlines", "yml": "rasa"}
"""The formats whose module has another name."""
# zipfile raises RuntimeError for an encrypted member or an unknown compression.
_UNREADABLE = pa.ArrowException, BadZipFile, EOFError, OSError, RuntimeError, zlib.error


def read_chunks(
    path: PathLike, decoder: Decoder, row_groups: Sequence[int] | None = None
) -> Generator[Chunk, None, None]:
    """A table, or a folder of tables or images, in order and a few megabytes at a time.

    Bad rows are kept. `row_groups` chooses parts of a Parquet file.
    """
    path = Path(path)
    with blaming(path):
        if not path.exists():
            raise CognizanceError("There is no such file.")
        if path.is_dir() and (parts := _parts(path, decoder)):
            for at, part in enumerate(parts):
                decoder.start_part(part.relative_to(path), at, len(parts))
                with blaming(part.relative_to(path)):
                    yield from _read_table(part, decoder, None)
        elif path.is_dir() or is_image(path):
            yield from images.read(path, decoder)
        else:
            yield from _read_table(path, decoder, row_groups)


def _parts(folder: Path, decoder: Decoder) -> list[Path]:
    """The tables of a folder; none if it is to be read as images."""
    tables, others, unreadable = survey(folder)
    wanted, pictures = decoder.wanted, any(map(is_image, others))
    # A folder of images often has a table of notes beside them.
    if pictures and (not tables or wanted.raw == "images" or not wanted.fitted):
        return []
    for name, refusal in unreadable.items():
        raise refusal.at(name)
    if not tables:
        raise CognizanceError(f"The folder holds no images, and no {listed(READ_IN_FOLDERS)} file.")
    return tables


def _read_table(path: Path, decoder: Decoder, row_groups: Sequence[int] | None) -> Iterator[Chunk]:
    if not path.is_file():
        raise CognizanceError("This is not a regular file.")
    if (form := format_of(path)) is None:
        raise CognizanceError(f"A table's name must end in {listed(READ)}, to tell its format.")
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
