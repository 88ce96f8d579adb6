"""Text files, perhaps gzipped, in blocks of whole lines."""

import gzip
import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cognizance.errors import CognizanceError
from cognizance.tables.suffixes import is_gzipped

BLOCK_CHARACTERS = 1 << 22
LONGEST_ROW = 1 << 24
"""In characters."""


class TextFile(ExitStack):
    """An open text file. Use it in a `with` statement."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__()
        self._size = path.stat().st_size
        self._raw = self.enter_context(path.open("rb"))
        stream: Any = gzip.open(self._raw) if is_gzipped(path) else self._raw  # noqa: SIM115
        try:
            self._file = self.enter_context(io.TextIOWrapper(stream, encoding or "utf-8"))
        except LookupError as error:
            self.close()
            raise CognizanceError(f"There is no text encoding named {encoding!r}.") from error
        self._started = False

    def block(self) -> str:
        """The next lines, all ending in a plain newline; nothing at the end of the file."""
        text, rest = self._file.read(BLOCK_CHARACTERS), self.line()
        if not self._started:
            self._started, text = True, text.removeprefix("\N{BYTE ORDER MARK}")
            if "\0" in text[:1000]:
                raise UnicodeError("it holds zero bytes")
        return text + rest

    def line(self) -> str:
        """The rest of the line; nothing at the end of the file."""
        if len(line := self._file.readline(LONGEST_ROW)) == LONGEST_ROW:
            raise CognizanceError(f"A line is longer than the limit, {LONGEST_ROW:,} characters.")
        return line

    @property
    def done(self) -> float:
        return self._raw.tell() / max(self._size, 1)
