"""The format that a file's name stands for."""

from pathlib import Path

from cognizance.files import PathLike

_FORMATS = {
    **dict.fromkeys((".csv", ".txt"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".npz": "npz",
    ".xlsx": "xlsx",
    **dict.fromkeys((".yml", ".yaml"), "yml"),
}
_GZIPPED = "csv", "tsv", "jsonl"
WRITTEN = *_GZIPPED, "parquet"
"""The formats that decisions are written in."""
READ_IN_FOLDERS = *WRITTEN, "npz", "xlsx"
"""A YAML file among tables is more likely to hold settings than rows."""
READ = *READ_IN_FOLDERS, "yml"


def listed(formats: tuple[str, ...]) -> str:
    """The usual suffixes of some formats, for a message."""
    return f".{', .'.join(formats[:-1])} or .{formats[-1]}"


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def format_of(path: PathLike) -> str | None:
    """The usual suffix of the file's format, without its dot; `None` if it is not a table."""
    found = _FORMATS.get(Path(Path(path).name.lower().removesuffix(".gz")).suffix)
    return None if is_gzipped(path) and found not in _GZIPPED else found
