"""CSV and TSV as people save them. Arrow parses a block at a time; an untidy one goes by row."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from cognizance.data.dataset import Problems
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.chunks import Chunk, Decoder
from cognizance.tables.formats import cells
from cognizance.tables.formats.cells import Cells
from cognizance.tables.formats.text import LONGEST_ROW, TextFile

_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
"""For a single column, in which a typed list of texts leaves its commas unquoted."""
_SAMPLE_CELLS = 20_000
# "1,234" could be a thousand and more, so it is no evidence of a decimal comma.
_DECIMAL_COMMA = re.compile(r"[+\-\N{MINUS SIGN}]?(?![1-9]\d{0,2},\d{3}$)[\d.]*,\d+([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")


def read(path: Path, decoder: Decoder) -> Iterator[Chunk]:
    options = decoder.options
    if options.decimal not in (None, ".", ","):
        raise CognizanceError(f"The decimal mark must be . or , but is {options.decimal!r}.")
    if options.quotes not in (None, "standard", "none"):
        raise CognizanceError(f"Quotes are either standard or none; got {options.quotes!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    with TextFile(path, options.encoding) as file:
        parser = _Parser(file, decoder)
        block = parser.first_block
        while True:
            yield from decoder.chunks(*parser.parse(block), file.done)
            if not (block := file.block()):
                return


class _Parser:
    """The header, separator and decimal mark of one file, settled on its first block."""

    def __init__(self, file: TextFile, decoder: Decoder) -> None:
        self._file, self._quotes, self._padded = file, decoder.options.quotes, True
        lines = io.StringIO(file.block().lstrip("\n")).readlines()
        top = lines[: cells.TOP_ROWS]
        readings = {mark: list(self._reader(top, mark)) for mark in _SEPARATORS}
        self._names, mark, above = cells.find_header(readings, decoder)
        self._separator = mark if len(self._names) > 1 else _NO_SEPARATOR
        reader = self._reader(top, mark)
        list(islice(reader, above))
        self.first_block = "".join(lines[reader.line_num :])
        self._padded = top[max(reader.line_num - 1, 0)].count(f"{mark} ") >= len(self._names) / 2

        self._binding = decoder.settle(self._names)
        self._positions = cells.positions(self._names, self._binding)
        self._numbers = [self._positions[name] for name in self._binding.number_columns]
        self._decimal = decoder.options.decimal or self._decimal_mark()
        # Any quote is inside a cell, or encloses a whole cell on one line.
        edge = f"{re.escape(self._separator)}\\n"
        self._tidy = re.compile(
            f'(?:[^"]++|(?<=[^{edge}])"|"(?:[^"\\n]++|"")*+"(?![^{edge}]))*+'
        ).fullmatch

    def parse(self, block: str) -> tuple[Any, Problems]:
        """The bound columns of the rows that start in `block`, and those that are ragged."""
        tidy = '"' not in block or self._quotes == "none" or self._tidy(block)
        if tidy and not self._padded and (table := self._at_once(block)) is not None:
            return table, {}
        return cells.table_of(map(self._cleaned, self._rows(block)), self._names, self._binding)

    def _reader(self, lines: Any, separator: str, strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=separator,
            quoting=csv.QUOTE_NONE if self._quotes == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=self._padded,
            strict=strict,
        )

    def _decimal_mark(self) -> str:
        rows = self._reader(io.StringIO(self.first_block), self._separator)
        rows = islice(rows, _SAMPLE_CELLS // (len(self._numbers) or 1) + 1)
        found = [row[at].strip() for row in rows for at in self._numbers if at < len(row)]
        commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell)) for cell in found if "," in cell)
        points = commas and sum("." in cell and not _GROUPED.fullmatch(cell) for cell in found)
        return "," if commas > points else "."

    def _at_once(self, block: str) -> Any:
        """The block as a table, or `None` if it has ragged or empty rows."""
        data, wanted = pa.py_buffer(block.encode()), self._positions
        positions = list(map(str, range(len(self._names))))
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=positions
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._separator, quote_char=self._quotes != "none" and '"'
        )
        for kind in [pa.float64()] if self._decimal == "," else [pa.float64(), pa.string()]:
            kinds = dict.fromkeys(wanted.values(), pa.string()) | dict.fromkeys(self._numbers, kind)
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

    def _rows(self, block: str) -> Iterator[Cells]:
        """A quoted cell that is open at the end of the block takes further lines of the file."""
        lines = io.StringIO(block).readlines()
        reader = self._reader(chain(lines, iter(self._file.line, "")), self._separator, True)
        while (start := reader.line_num) < len(lines):
            try:
                row = next(reader)
            except csv.Error:
                raise OptionError(
                    f"A quote in the line {_shown(lines[start])} is never closed, or is closed in "
                    "the middle of a cell.",
                    'A quote within a quoted cell must be doubled, not written \\" (in Spark, set '
                    "escape='\"'). If quotes are ordinary text in this file, pass {quotes}.",
                    quotes="none",
                ) from None
            if reader.line_num > start + 1 and not self._quotes and self._swallows_rows(row):
                raise OptionError(
                    f"A quote in the line {_shown(lines[start])} makes one row of "
                    f"{reader.line_num - start:,} lines that may be rows of their own.",
                    "Pass {quotes} if quotes are ordinary text in this file, or the value standard "
                    "if that is one cell.",
                    quotes="none",
                )
            yield row

    def _swallows_rows(self, row: Cells) -> bool:
        """Whether a row of several lines may be several rows between two stray quotes."""
        if cells.is_ragged(row, self._names):
            return True
        # In prose, a space follows a comma.
        separator = re.escape(self._separator) + ("" if self._padded else "(?! )")
        lines = [re.split(separator, line) for line in self._separator.join(row).split("\n")]
        whole = [
            line for line in lines if not cells.is_ragged(line[: len(self._names)], self._names)
        ]
        if self._numbers:
            return (
                sum(any(re.search(r"\d", line[at]) for at in self._numbers) for line in whole) > 1
            )
        filled = sum(sum(map(bool, line)) > 1 for line in whole)
        return filled > max(sum(map(any, lines)) / 2, 1)

    def _cleaned(self, row: Cells) -> Cells:
        row = [cell.strip() for cell in row] if self._padded else row
        for at in self._numbers if self._decimal == "," else ():
            row[at : at + 1] = map(_with_point, row[at : at + 1])
        return row


def _shown(line: str) -> str:
    """The part of a line around its first quote."""
    at = line.find('"')
    return repr(line[max(at - 20, 0) : at + 40].strip())


def _with_point(cell: str) -> str:
    if _GROUPED.fullmatch(cell.strip()):
        return cell.replace(".", "").replace(",", ".") if "," in cell else f"{cell} (ambiguous)"
    return cell if "[" in cell else cell.replace(",", ".")
