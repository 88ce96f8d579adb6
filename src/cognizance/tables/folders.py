"""A folder of tables, such as the parts that Spark writes."""

import os
import re
from pathlib import Path, PurePath
from urllib.parse import unquote

from cognizance.errors import CognizanceError
from cognizance.tables.suffixes import READ_IN_FOLDERS, format_of

STATE = ".cognizance"
"""The hidden folder that marks a folder of decisions, and holds the record of the work."""

_VERSIONED = {
    "Delta Lake": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
}
"""What marks each kind of table whose files also hold rows that have been deleted or replaced."""
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def survey(
    folder: Path, output: Path | None = None
) -> tuple[list[Path], list[str], dict[str, CognizanceError]]:
    """The tables below `folder`, the names passed over, and the subfolders that cannot be read.

    Names that start with a dot or an underscore are passed over, as Spark and Arrow do.
    """
    tables, others, unreadable = [], [], {}
    seen = {folder.resolve(), output}

    def name_of(path: str | Path) -> str:
        return Path(path).relative_to(folder).as_posix()

    def complain(error: OSError) -> None:
        refusal = CognizanceError(f"The folder cannot be read: {error.strerror}.")
        unreadable[name_of(error.filename)] = refusal

    # The folder may be one partition of such a table, or the one that holds Iceberg's data.
    above = folder.resolve()
    while above.name == "data" or "=" in above.name:
        _refuse_versioned(above := above.parent)
    for parent, folders, files in os.walk(folder, onerror=complain, followlinks=True):
        _refuse_versioned(Path(parent))
        entries, inner = sorted(Path(parent, name) for name in folders + files), set(folders)
        folders.clear()
        for path in entries:
            # Excel keeps a file named ~$... beside each open workbook.
            if path.name.startswith((".", "~$")) or path.name == "_SUCCESS":
                continue
            hidden = path.name.startswith("_") and "=" not in path.name
            if hidden or not (path.name in inner or format_of(path) in READ_IN_FOLDERS):
                others.append(name_of(path))
            elif path.name not in inner:
                tables.append(path)
            elif (real := path.resolve()) not in seen and not os.path.isdir(path / STATE):  # noqa: PTH112
                seen.add(real)
                folders.append(path.name)
    return sorted(tables, key=_by_numbers), others, unreadable


def _by_numbers(path: Path) -> list[str | int]:
    """A key that puts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _refuse_versioned(folder: Path) -> None:
    for kind, mark in _VERSIONED.items():
        if any(folder.glob(mark)):
            raise CognizanceError(
                f"{folder} is a table of {kind}, whose files may hold deleted and replaced rows. "
                "Export its current rows to plain Parquet, or use ArrowDecider in your engine."
            )


def partition_of(name: PurePath) -> dict[str, str | None]:
    """The columns that a part's path gives it, as `label=cat/part-0.parquet` does."""
    pairs = (folder.split("=", 1) for folder in name.parent.parts if "=" in folder)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs
    }
