"""JSON Lines. Arrow parses a block at a time; a block with a malformed line goes line by line."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from cognizance.data.dataset import Problems
from cognizance.data.labels import text_of
from cognizance.errors import CognizanceError
from cognizance.tables.columns import ColumnOptions, Plan
from cognizance.tables.formats.source import Piece, Text

_SAMPLE = 100


class Reader:
    classes = None

    def __init__(self, path: Path, options: ColumnOptions, stack: ExitStack) -> None:
        self._text = Text(path, options.encoding, stack)
        self._first = self._text.block()
        lines = _lines(self._first)
        sample = map(_record, lines[:: max(len(lines) // _SAMPLE, 1)] + lines[-1:])
        self._sample = [record for record in sample if record is not None]
        if not self._sample:
            raise CognizanceError(
                'JSON Lines has one whole object a line, as in {"id": "a", "embedding": [0.5, 1]}.'
                if lines
                else "The file is empty."
            )
        self.names = list(dict.fromkeys(name for record in self._sample for name in record))

    def _type(self, name: str, number: bool) -> Any:
        cells = [record[name] for record in self._sample if record.get(name) is not None]
        kinds = set(map(type, cells))
        if number:
            return pa.list_(pa.float64()) if list in kinds else pa.float64()
        if kinds == {int} and max(map(abs, cells)) < 1 << 63:
            return pa.int64()
        return pa.bool_() if kinds == {bool} else pa.string()

    def pieces(self, plan: Plan) -> Iterator[Piece]:
        schema = pa.schema(
            [(name, self._type(name, False)) for name in plan.text_columns]
            + [(name, self._type(name, True)) for name in plan.number_columns]
        )
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
        block = self._first
        while block:
            lines, data = _lines(block), block.encode()
            try:
                reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
                # Arrow's parser cannot start on a bare null.
                regular = all(line.lstrip()[0] == "{" for line in lines)
                table = (
                    pyarrow.json.read_json(pa.py_buffer(data), reading, parsing) if regular else ()
                )
            except pa.ArrowInvalid:
                table = ()
            if lines and len(table) == len(lines):
                yield Piece(table, {}, self._text.done)
            else:
                yield Piece(*_by_line(lines, schema, plan), self._text.done)
            block = self._text.block()


def _lines(block: str) -> list[str]:
    return [line for line in block.split("\n") if line and not line.isspace()]


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _by_line(lines: list[str], schema: Any, plan: Plan) -> tuple[Any, Problems]:
    records = list(map(_record, lines))
    why = "the line is not a JSON object"
    columns = {}
    for field in schema:
        cells = [(record or {}).get(field.name) for record in records]
        if field.name not in plan.text_columns:
            listed = pa.types.is_list(field.type)
            texts = [list(map(_text, c)) if isinstance(c, list) else [_text(c)] for c in cells]
            columns[field.name] = (
                pa.array([None if c == [None] else c for c in texts], pa.list_(pa.string()))
                if listed
                else pa.array(map(_text, cells), pa.string())
            )
            continue
        column = pa.array(map(_text, cells), pa.string())
        try:
            typed = column.cast(field.type)
            columns[field.name] = typed if typed.cast(pa.string()).equals(column) else column
        except pa.ArrowInvalid:
            columns[field.name] = column
    return pa.table(columns), {row: why for row, record in enumerate(records) if record is None}


def _text(cell: Any) -> str | None:
    if cell is None or cell != cell:
        return None
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell)
    return text_of(cell).encode(errors="replace").decode()
