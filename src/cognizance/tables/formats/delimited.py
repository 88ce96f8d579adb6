"""CSV and TSV as people save them. Arrow parses a block at a time; an untidy one goes by row."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from cognizance.data.dataset import Problems
from cognizance.errors import CognizanceError
from cognizance.tables.chunks import Chunk, Decoder
from cognizance.tables.columns import count_expected
from cognizance.tables.formats.text import LONGEST_ROW, TextFile
from cognizance.tables.options import ColumnOptions

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_SAMPLE_CELLS = 20_000
# "1,234" could be a thousand and more, so it is no evidence of a decimal comma.
_DECIMAL_COMMA = re.compile(r"[+\-\N{MINUS SIGN}]?(?![1-9]\d{0,2},\d{3}$)[\d.]*,\d+([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")


def read(path: Path, decoder: Decoder) -> Iterator[Chunk]:
    options = decoder.options
    options = replace(options, text=options.text or decoder.wanted.remembered.get("text"))
    with TextFile(path, options.encoding) as text:
        yield from _Parser(path, options, text).chunks(decoder)


class _Parser:
    def __init__(self, path: Path, options: ColumnOptions, file: TextFile) -> None:
        if options.decimal not in (None, ".", ","):
            raise CognizanceError(f"The decimal mark must be . or , but is {options.decimal!r}.")
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
        self._text, self._decimal = file, options.decimal
        text = _from_header(self._text.block(), options)
        self._separator = _separator(text, "\t" if ".tsv" in path.name.lower() else ",", options)
        rest = io.StringIO(self._whole_rows(text))
        header = next(self._rows(rest))
        self._first = rest.read()
        self._padded = text.partition("\n")[0].count(f"{self._separator} ") >= len(header) / 2
        while len(header) > 1 and not header[-1].strip():
            header.pop()
        self.names = header

    def _rows(self, lines: io.StringIO) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=self._padded)

    _padded = False

    def _whole_rows(self, text: str) -> str:
        """`text`, extended until it does not end inside a quoted cell."""
        inside = f"[^{re.escape(self._separator)}\\n]"
        closed = re.compile(f'(?:[^"]++|(?<={inside})"|"(?:[^"]++|"")*+")*+')
        end = 0
        while '"' in text and (match := closed.match(text, end)) and match.end() < len(text):
            end = match.end()
            more = self._text.block()
            if not more or len(text) - end > LONGEST_ROW:
                raise CognizanceError(
                    f"The quote at the start of {text[end : end + 40]!r} is never closed."
                )
            text += more
        return text

    def chunks(self, decoder: Decoder) -> Iterator[Chunk]:
        binding = decoder.settle(self.names)
        wanted = {name: self.names.index(name) for name in binding.columns}
        numbers = [wanted[name] for name in binding.number_columns]
        self._decimal = self._decimal or self._decimal_mark(numbers)
        block, types = self._first, [pa.float64(), pa.string()]
        while True:
            table = None if self._padded else self._at_once(block, wanted, numbers, types)
            found = self._by_row(block, wanted, numbers) if table is None else (table, {})
            yield from decoder.chunks(*found, self._text.done)
            if not (block := self._whole_rows(self._text.block())):
                return

    def _decimal_mark(self, numbers: list[int]) -> str:
        rows = islice(
            self._rows(io.StringIO(self._first)), _SAMPLE_CELLS // (len(numbers) or 1) + 1
        )
        cells = [row[at].strip() for row in rows for at in numbers if at < len(row)]
        commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell)) for cell in cells if "," in cell)
        points = commas and sum("." in cell and not _GROUPED.fullmatch(cell) for cell in cells)
        return "," if commas > points else "."

    def _at_once(
        self, block: str, wanted: dict[str, int], numbers: list[int], types: list[Any]
    ) -> Any:
        """The block as a table, or `None` if it has ragged or empty rows."""
        data = pa.py_buffer(block.encode())
        positions = list(map(str, range(len(self.names))))
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=positions
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True)
        for kind in types[: 1 if self._decimal == "," else 2]:
            kinds = dict.fromkeys(wanted.values(), pa.string()) | dict.fromkeys(numbers, kind)
            converting = pyarrow.csv.ConvertOptions(
                column_types={str(at): kind for at, kind in kinds.items()},
                include_columns=list(map(str, wanted.values())),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=self._decimal,
            )
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(data, reading, parsing, converting)
                blank = all(column.null_count for column in table.columns)
                return None if blank else table.rename_columns(list(wanted))
        return None

    def _by_row(
        self, block: str, wanted: dict[str, int], numbers: list[int]
    ) -> tuple[Any, Problems]:
        width, rows, problems = len(self.names), list[list[str]](), {}
        for row in self._rows(io.StringIO(block)):
            # Where a table holds numbers alone, a row of empty cells is how NaN is saved, and
            # skipping it would shift every later row.
            if not "".join(row).strip() and not len(row) == (len(numbers) or 1) == width:
                continue
            if width == 1 and not numbers:  # a typed list of texts leaves its commas unquoted
                row = [self._separator.join(row)]
            if len(row) < width or "".join(row[width:]).strip():
                problems[len(rows)] = f"the row has {len(row)} cells, but the header has {width}"
            rows.append(row + [""] * (width - len(row)))
        columns = {}
        for name, at in wanted.items():
            cells = [row[at].strip() if self._padded else row[at] for row in rows]
            if self._decimal == "," and at in numbers:
                cells = list(map(_with_point, cells))
            columns[name] = pa.array([cell or None for cell in cells], pa.string())
        return pa.table(columns), problems


def _with_point(cell: str) -> str:
    if _GROUPED.fullmatch(cell.strip()):
        return cell.replace(".", "").replace(",", ".") if "," in cell else f"{cell} (ambiguous)"
    return cell if "[" in cell else cell.replace(",", ".")


def _from_header(text: str, options: ColumnOptions) -> str:
    """The text without the title lines above its header."""
    lines = text.lstrip("\n").split("\n", _TITLE_LINES)
    cells = [re.split(f"[{_SEPARATORS}]", line.replace('"', "")) for line in lines[:_TITLE_LINES]]
    ranks = []
    for row in cells:
        filled = sum(bool(cell.strip()) for cell in row)
        ranks.append((count_expected(row, options), min(filled, 2)))
        if ranks[-1][0] > 2:
            break
    if not max(ranks)[1]:
        raise CognizanceError("The file is empty.")
    return "\n".join(lines[ranks.index(max(ranks)) :])


def _separator(text: str, usual: str, options: ColumnOptions) -> str:
    """The one that splits the header into the most expected names, or else the most cells."""

    def merit(mark: str) -> tuple[int, int, bool]:
        cells = next(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))
        return count_expected(cells, options), len(cells), mark == usual

    text = text.partition("\n")[0]
    return max(_SEPARATORS, key=merit)
