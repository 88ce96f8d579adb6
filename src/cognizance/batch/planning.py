"""What the outputs of a folder's files are called, and how large files are cut up."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cognizance.decisions import Decisions, Explanations
from cognizance.tables.columns import key
from cognizance.tables.suffixes import WRITTEN, format_of, is_gzipped

PART_ROWS = 100_000
PART_BYTES = 64 << 20
PART_IMAGES = 32


_OUTPUT_COLUMNS = {field.name for kind in (Decisions, Explanations) for field in fields(kind)}


def output_name(name: str) -> str:
    """The path below the output folder, for a path below the input folder."""
    *folders, file = name.split("/")
    # Engines read a folder named label=cat as a column, in place of the file's own of that name.
    folders = [
        f"input_{folder}"
        if "=" in folder and key(folder.partition("=")[0]) in _OUTPUT_COLUMNS
        else folder
        for folder in folders
    ]
    return "/".join([*folders, file if format_of(file) in WRITTEN else f"{file}.parquet"])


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
