"""Writing Arrow tables as CSV, TSV, JSON Lines or Parquet, piece by piece."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from cognizance.errors import CognizanceError
from cognizance.files import PathLike, atomic
from cognizance.tables.matrices import is_text, plain
from cognizance.tables.suffixes import WRITTEN, format_of, is_gzipped, listed

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUP_ROWS = 1 << 16


def output_format(path: PathLike) -> str:
    if (found := format_of(path) or "") not in WRITTEN or is_gzipped(path):
        raise CognizanceError(f"Cannot write {path}: its name must end in {listed(WRITTEN)}.")
    return found


@contextmanager
def table_writer(
    path: PathLike | None, form: str | None = None, *, marked: bool = False
) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends a `pyarrow.Table`; the file appears only if the block ends.

    Without a path, the rows go to standard output. `form` is csv, tsv, jsonl or parquet; by default
    the name decides, or it is CSV. `marked` starts CSV or TSV with the byte-order mark, for Excel.
    """
    form = form or ("csv" if path is None else output_format(path))
    with ExitStack() as stack:
        if path is None:
            sys.stdout.flush()
            file = sys.stdout.buffer
        else:
            file = stack.enter_context(stack.enter_context(atomic(path)).open("wb"))
        if marked and form in ("csv", "tsv"):
            file.write("\N{BYTE ORDER MARK}".encode())
        writer = _Parquet(file, stack) if form == "parquet" else _Lines(file, form)
        yield writer.write
        writer.flush()


class _Parquet:
    def __init__(self, file: BinaryIO, stack: ExitStack) -> None:
        self._file, self._stack = file, stack
        self._writer: Any = None
        self._waiting: list[Any] = []

    def write(self, table: Any) -> None:
        import pyarrow.parquet as pq

        if self._writer is None:
            # Only these repeat; trying a dictionary on scores and ids wastes time.
            repeating = ["label", "best_guess", "outcome", "candidates.list.element"]
            writer = pq.ParquetWriter(
                self._file, table.schema, use_dictionary=repeating, write_page_checksum=True
            )
            self._writer = self._stack.enter_context(writer)
        for field in self._writer.schema:
            if (kind := table.column(field.name).type) != field.type:
                raise CognizanceError(
                    f"The column {field.name} holds {field.type} at first and {kind} later, which "
                    "Parquet cannot store. Give it one type, or write CSV or JSON Lines."
                )
        self._waiting.append(table)
        if sum(map(len, self._waiting)) >= _GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
            self._waiting.clear()


class _Lines:
    def __init__(self, file: BinaryIO, form: str) -> None:
        self._file, self._form, self._started = file, form, False
        self.flush = file.flush

    def write(self, table: Any) -> None:
        columns = dict(zip(table.column_names, map(plain, table.columns), strict=True))
        if self._form == "jsonl":
            parts = []
            for at, (name, column) in enumerate(columns.items()):
                parts += [f"{', ' if at else '{'}{json.dumps(name)}: ", _json(column)]
            self._append(_joined(*parts, "}\n"))
            return
        separator = "\t" if self._form == "tsv" else ","
        columns, cells = _spread(columns), partial(_delimited, separator=separator)
        if not self._started:
            self._started = True
            header = cells(pa.array(list(columns), pa.string())).to_pylist()
            self._file.write(f"{separator.join(header)}\n".encode())
        parts = [part for column in columns.values() for part in (separator, cells(column))]
        self._append(_joined(*parts[1:], "\n"))

    def _append(self, lines: Any) -> None:
        if len(lines):
            self._file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _joined(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*parts, "")


def _spread(columns: dict[str, Any]) -> dict[str, Any]:
    """Each list of fixed length as numbered columns."""
    result = {}
    for name, column in columns.items():
        if pa.types.is_fixed_size_list(column.type):
            for at in range(column.type.list_size):
                result[f"{name}_{at + 1}"] = pc.list_element(column, at)
        else:
            result[name] = column
    return result


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _as_text(column: Any) -> Any:
    if _is_number(column.type) or is_text(column.type):
        return column.cast(pa.string())
    return pa.array([None if c is None else str(c) for c in column.to_pylist()], pa.string())


def _delimited(column: Any, separator: str) -> Any:
    if pa.types.is_list(column.type):
        # JSON keeps any names apart. Few lists differ, so each is quoted once.
        lists = _json(column).dictionary_encode()
        return _delimited(lists.dictionary, separator).take(lists.indices)
    text = _as_text(column).fill_null("")
    if _is_number(column.type) or not _holds(text, b'=+-@"\t\r\n,;'):
        return text
    # A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    text = pc.if_else(formula, _joined("'", text), text)
    # Spreadsheets in much of the world split on semicolons, whatever the file's separator.
    special = pc.match_substring_regex(text, f'["\r\n\t;{separator}]')
    return pc.if_else(special, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)


def _json(column: Any) -> Any:
    if hasattr(column.type, "value_type"):
        lists = column.cast(pa.list_(column.type.value_type))
        items = pa.ListArray.from_arrays(lists.offsets, _json(lists.values))
        text = _joined("[", pc.binary_join(items, ", "), "]")
        return pc.if_else(lists.is_null(), "null", text) if lists.null_count else text
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    text = _as_text(column)
    if _is_number(column.type):
        return text.fill_null("null")
    if _holds(text, b'"\\' + bytes(range(32))):
        cells = [json.dumps(cell, ensure_ascii=False) for cell in text.to_pylist()]
        return pa.array(cells, pa.string())
    return _joined('"', text, '"').fill_null("null")


def _holds(text: Any, characters: bytes) -> bool:
    """Whether any cell may hold one of these: one quick pass, where a pattern takes one a cell."""
    data = bytes(text.buffers()[2] or b"")
    return len(data.translate(None, characters)) < len(data)
