"""What the readers of all formats have in common."""

import gzip
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cognizance.data.dataset import Problems
from cognizance.data.labels import Label
from cognizance.errors import CognizanceError
from cognizance.tables.columns import Plan

PIECE_CHARACTERS = 1 << 22
LONGEST_ROW = 1 << 24
"""In characters."""


class Piece(NamedTuple):
    """Some rows as a `pyarrow.Table`, those that were malformed, and the share of the file read."""

    table: Any
    problems: Problems
    done: float


class Source(Protocol):
    names: list[str]
    classes: Sequence[Label] | None

    def pieces(self, plan: Plan) -> Iterator[Piece]:
        """At least one piece, so that even a table without rows has column types."""


def piece_rows(width: int) -> int:
    """Rows in a piece: enough to keep all cores busy, in little memory."""
    return min(max((1 << 20) // max(width, 1), 256), 1 << 15)


class Text:
    """A text file, perhaps gzipped, read in blocks of whole lines."""

    def __init__(self, path: Path, encoding: str | None, stack: ExitStack) -> None:
        self._size = path.stat().st_size
        self._raw = stack.enter_context(path.open("rb"))
        stream: Any = gzip.open(self._raw) if path.suffix.lower() == ".gz" else self._raw  # noqa: SIM115
        try:
            self._file = stack.enter_context(io.TextIOWrapper(stream, encoding or "utf-8"))
        except LookupError as error:
            raise CognizanceError(f"There is no text encoding named {encoding!r}.") from error
        self._started = False

    def block(self) -> str:
        """The next lines, all ending in a plain newline; nothing at the end of the file."""
        text, rest = self._file.read(PIECE_CHARACTERS), self._file.readline(LONGEST_ROW)
        if len(rest) == LONGEST_ROW:
            raise CognizanceError(f"A line is longer than the limit, {LONGEST_ROW:,} characters.")
        if not self._started:
            self._started, text = True, text.removeprefix("\N{BYTE ORDER MARK}")
            if "\0" in text[:1000]:
                raise UnicodeError("it holds zero bytes")
        return text + rest

    @property
    def done(self) -> float:
        return self._raw.tell() / max(self._size, 1)
