"""A CSV or TSV file that both a person, in a spreadsheet, and a program fill in."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

from cognizance.errors import CognizanceError
from cognizance.files import atomic
from cognizance.tables.columns import key
from cognizance.tables.formats import blaming
from cognizance.tables.formats.cells import TOP_ROWS, Cells, is_ragged
from cognizance.tables.formats.text import LONGEST_ROW

LARGEST = 1 << 28
"""In bytes. A sheet is held whole, and written whole after each change."""
_MARK = "\N{BYTE ORDER MARK}"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_REREAD = re.compile(
    rf"""'*(?:\s*[=+\-@].*|[\t\r].*                     # a formula
    |(?!(?:0|[1-9]\d{{0,10}})$)                         # not a short whole number, which survives
     (?:[^\w']*(?:{_MONTH}\W*)?\d[\W\d]*(?:(?:[aep]m?|{_MONTH})[\W\d]*)?  # a number, date or time
     |\s*(?:true|false)\s*))""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
"""Texts that a spreadsheet would run or respell, and those that only apostrophes set apart."""


def guarded(text: str) -> str:
    """The text as a cell that a spreadsheet leaves alone: after an apostrophe, where needed."""
    return f"'{text}" if _REREAD.fullmatch(text) else text


def unguarded(cell: str) -> str:
    """The text that `guarded`, or the writer of tables, made this cell from."""
    return cell[1:] if cell.startswith("'") and _REREAD.fullmatch(cell[1:]) else cell


def cell_of(value: object) -> str:
    """A value as the writer of tables spells it. A text that is guarded already stays as it is."""
    if isinstance(value, str):
        return guarded(value) if value.lstrip(" ")[:1] in "=+-@\t\r" else value
    return "" if value is None else str(value)


@dataclass(frozen=True, eq=False)
class Sheet:
    """Every cell of a file. Changing some leaves all other rows, columns and spellings alone."""

    path: Path
    separator: str
    top: str
    """The header's line, and any title above it."""
    names: Cells
    rows: list[Cells]
    lines: list[str]
    """Each row as the file spells it."""
    content: bytes
    """What the file held when it was last read or written."""
    encoding: str

    @classmethod
    def read(cls, path: Path, required: Sequence[str], encoding: str | None = None) -> Self | None:
        """The sheet, or `None` if the file has no header with the `required` columns.

        A spreadsheet may have saved it in `encoding`, but after `saved` it is UTF-8 again.
        """
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
        with blaming(path):
            if path.stat().st_size > LARGEST:
                raise CognizanceError(f"The file is larger than the limit, {LARGEST >> 20} MiB.")
            content = path.read_bytes()
            encoding = "utf-8" if encoding is None or _is_utf8(content) else encoding
            try:
                text = content.decode(encoding).removeprefix(_MARK)
            except LookupError:
                raise CognizanceError(f"There is no text encoding named {encoding!r}.") from None
            lines = io.StringIO(text, newline="").readlines()
            for at, line in enumerate(islice(lines, TOP_ROWS)):
                for separator in ",;\t|":
                    names = next(csv.reader([line], delimiter=separator), [])
                    if set(required) <= set(map(key, names)):
                        top = "".join(lines[:at]) + _ended(line)
                        body = _records(lines, at + 1, separator, names)
                        return cls(path, separator, top, names, *body, content, encoding)
        return None

    def position(self, name: str) -> int | None:
        found = [at for at, own in enumerate(self.names) if key(own) == key(name)]
        if len(found) > 1:
            raise CognizanceError(f"{self.path}: Two columns are named {name!r}. Rename one.")
        return found[0] if found else None

    def column(self, name: str) -> list[str]:
        """The texts of a column; all are empty if the sheet lacks it."""
        at = self.position(name)
        return ["" if at is None else unguarded(row[at]) for row in self.rows]

    def changed(self, cells: Mapping[int, Mapping[str, str]]) -> Self:
        """The sheet with new cells, given by row and column. A row past the last is appended."""
        rows, lines = list(self.rows), list(self.lines)
        places = {name: self.position(name) for name in set[str]().union(*cells.values())}
        for at, own in sorted(cells.items()):
            row = list(rows[at]) if at < len(rows) else [""] * len(self.names)
            for name, cell in own.items():
                if (place := places[name]) is None:
                    raise CognizanceError(f"{self.path} has no column {name!r}.")
                row[place] = cell
            rows[at : at + 1], lines[at : at + 1] = [row], [self._line(row)]
        return replace(self, rows=rows, lines=lines)

    def is_current(self) -> bool:
        """Whether no other program has changed the file."""
        return self.path.read_bytes() == self.content

    def saved(self) -> Self:
        """Write the file atomically, as UTF-8."""
        text = self.top + "".join(self.lines)
        # Without the mark, Excel reads other scripts as Western European letters.
        content = (text if text.isascii() else _MARK + text).encode()
        with atomic(self.path) as scratch:
            scratch.write_bytes(content)
        return replace(self, content=content, encoding="utf-8")

    def _line(self, row: Iterable[str]) -> str:
        special = re.compile(f'["\r\n\t;{self.separator}]').search
        cells = ('"' + cell.replace('"', '""') + '"' if special(cell) else cell for cell in row)
        return self.separator.join(cells) + ("\r\n" if self.top.endswith("\r\n") else "\n")


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _ended(line: str) -> str:
    return line if line.endswith(("\n", "\r")) else line + "\n"


def _records(
    lines: list[str], first: int, separator: str, names: Cells
) -> tuple[list[Cells], list[str]]:
    """The rows that are not empty, from the line `first` on: as cells, and as they are spelled."""
    reader = csv.reader(lines[first:], delimiter=separator, strict=True)
    rows, spelled, start = list[Cells](), list[str](), first
    try:
        for row in reader:
            if any(map(str.strip, row)):
                if is_ragged(row, names):
                    raise CognizanceError(
                        f"Line {start + 1:,} has {len(row)} cells, but the header has "
                        f"{len(names)}. Correct it."
                    )
                rows.append(row + [""] * (len(names) - len(row)))
                spelled.append(_ended("".join(lines[start : first + reader.line_num])))
            start = first + reader.line_num
    except csv.Error as error:
        raise CognizanceError(f"Line {start + 1:,} has a stray quote ({error}).") from None
    return rows, spelled
