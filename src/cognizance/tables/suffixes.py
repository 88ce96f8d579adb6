"""The format that a file's name stands for."""

from pathlib import Path

from cognizance.files import PathLike

_FORMATS = {
    **dict.fromkeys((".csv", ".txt"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".npz": "npz",
}
_GZIPPED = "csv", "tsv", "jsonl"
WRITTEN = *_GZIPPED, "parquet"
"""The formats that decisions are written in."""
READ = ", ".join(f".{name}" for name in dict.fromkeys(_FORMATS.values()))
"""The usual suffixes, for messages."""


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def format_of(path: PathLike) -> str | None:
    """The usual suffix of the file's format, without its dot; `None` if it is not a table."""
    found = _FORMATS.get(Path(Path(path).name.lower().removesuffix(".gz")).suffix)
    return None if is_gzipped(path) and found not in _GZIPPED else found
