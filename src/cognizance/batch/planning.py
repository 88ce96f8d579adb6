"""Which files a folder holds, what their outputs are called, and how large ones are cut up."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cognizance.errors import CognizanceError
from cognizance.tables.suffixes import WRITTEN, format_of, is_gzipped

STATE = ".cognizance"
"""The hidden folder, inside the output, that holds the record and unfinished work."""

PART_ROWS = 100_000
PART_BYTES = 64 << 20


def survey(folder: Path, output: Path) -> tuple[list[Path], list[str], dict[str, CognizanceError]]:
    """The tables below `folder`, the names passed over, and the subfolders that cannot be read.

    Names that start with a dot or an underscore are passed over, as Spark and Arrow do.
    """
    tables, others, unreadable = [], [], {}
    seen = {folder, output}

    def name_of(path: str | Path) -> str:
        return Path(path).relative_to(folder).as_posix()

    def complain(error: OSError) -> None:
        unreadable[name_of(error.filename)] = CognizanceError(
            f"The folder cannot be read: {error.strerror}."
        )

    for parent, folders, files in os.walk(folder, onerror=complain, followlinks=True):
        entries, inner = sorted(Path(parent, name) for name in folders + files), set(folders)
        folders.clear()
        for path in entries:
            if path.name.startswith(".") or path.name == "_SUCCESS":
                continue
            if path.name.startswith("_") or not (path.name in inner or format_of(path)):
                others.append(name_of(path))
            elif path.name not in inner:
                tables.append(path)
            elif (real := path.resolve()) not in seen and not os.path.isdir(path / STATE):  # noqa: PTH112
                seen.add(real)
                folders.append(path.name)
    return tables, others, unreadable


def output_name(name: str) -> str:
    # An .npz array cannot hold a missing label without pickle.
    return f"{name}.parquet" if format_of(name) not in WRITTEN else name


def form_of(source: Path) -> str:
    form = format_of(output_name(source.name))
    return f"{form}{'.gz' * is_gzipped(source)}"


def split(source: Path) -> list[range]:
    """Runs of row groups, a task's worth each; none if the file is one task."""
    if format_of(source) == "parquet" and source.is_file():
        # A damaged file becomes one task, which says what is wrong with it.
        with suppress(pa.ArrowException, OSError), source.open("rb") as file:
            runs = list(_runs(pq.read_metadata(file)))
            return runs if len(runs) > 1 else []
    return []


def _runs(metadata: pq.FileMetaData) -> Iterator[range]:
    start = rows = size = 0
    for at in range(metadata.num_row_groups):
        group = metadata.row_group(at)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows >= PART_ROWS or size >= PART_BYTES or at == metadata.num_row_groups - 1:
            yield range(start, at + 1)
            start, rows, size = at + 1, 0, 0
