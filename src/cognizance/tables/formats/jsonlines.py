"""JSON Lines. Arrow parses a block at a time; a block with a malformed line goes line by line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from cognizance.data.dataset import Problems
from cognizance.data.labels import text_of
from cognizance.errors import CognizanceError
from cognizance.tables.binding import Binding
from cognizance.tables.chunks import Chunk, Decoder
from cognizance.tables.columns import key
from cognizance.tables.formats.text import TextFile

_SAMPLE = 100


def read(path: Path, decoder: Decoder) -> Iterator[Chunk]:
    with TextFile(path, decoder.options.encoding) as text:
        block = text.block()
        sample = _sample(_lines(block))
        takes_all = decoder.wanted.raw == "table" and not decoder.wanted.schema
        sample += list((_with_other_keys if takes_all else _with_rare_keys)(path, decoder, sample))
        binding = decoder.settle(list(dict.fromkeys(name for record in sample for name in record)))
        schema = pa.schema(
            [(name, _type(sample, name, False)) for name in binding.text_columns]
            + [(name, _type(sample, name, True)) for name in binding.number_columns]
        )
        while block:
            lines = _lines(block)
            table = _at_once(block, lines, schema)
            found = _by_line(lines, schema, binding) if table is None else (table, {})
            yield from decoder.chunks(*found, text.done)
            block = text.block()


def _sample(lines: list[str]) -> list[dict[str, Any]]:
    records = map(_record, lines[:: max(len(lines) // _SAMPLE, 1)] + lines[-1:])
    if sample := [record for record in records if record is not None]:
        return sample
    raise CognizanceError(
        'JSON Lines has one whole object a line, as in {"id": "a", "embedding": [0.5, 1]}.'
        if lines
        else "The file is empty."
    )


def _with_other_keys(
    path: Path, decoder: Decoder, sample: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """A record for every key that the sample has missed, since any may be a column of a table."""
    present = {name for record in sample for name in record}
    with TextFile(path, decoder.options.encoding) as text:
        while block := text.block():
            for record in map(_record, _lines(block)):
                if record and not present.issuperset(record):
                    present.update(record)
                    yield record


def _with_rare_keys(
    path: Path, decoder: Decoder, sample: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """A record for each column of ids, labels, groups or raw input that the sample has missed.

    A key may be on only a few lines, so the whole file is searched for it, as plain text.
    """
    options, remembered, sought = decoder.options, decoder.wanted.remembered, set[str]()
    present = {key(name) for record in sample for name in record}
    roles = ["id", "group"] + ["label"] * (decoder.labels != "ignored")
    for role in roles + ["text"] * bool(options.text or decoder.wanted.raw):
        named = getattr(options, role) or remembered.get(role)
        usual = [] if role == "group" else [role, f"{role}s"]
        if present.isdisjoint(map(key, [named] if named else usual)):
            sought |= set(map(key, [named, *usual] if named else usual)) - present
    if schema := decoder.wanted.schema:
        sought |= set(map(key, schema.types)) - present
    sought |= set(decoder.optional) - present
    with TextFile(path, options.encoding) as text:
        while sought and (block := text.block()):
            marks = {
                json.dumps(name, ensure_ascii=flag) for name in sought for flag in (True, False)
            }
            search = re.compile("|".join(map(re.escape, marks))).search
            for line in _lines(block) if search(block.casefold()) else ():
                record = (search(line.casefold()) and _record(line)) or {}
                if found := sought.intersection(map(key, record)):
                    sought -= found
                    yield record


def _type(sample: list[dict[str, Any]], name: str, number: bool) -> Any:
    cells = [record[name] for record in sample if record.get(name) is not None]
    kinds = set(map(type, cells))
    if number:
        return pa.list_(pa.float64()) if list in kinds else pa.float64()
    if kinds == {int} and max(map(abs, cells)) < 1 << 63:
        return pa.int64()
    return pa.bool_() if kinds == {bool} else pa.string()


def _at_once(block: str, lines: list[str], schema: Any) -> Any:
    """The block as a table, or `None` if a line is malformed."""
    # Arrow's parser cannot start on a bare null.
    if not lines or any(line.lstrip()[0] != "{" for line in lines):
        return None
    data = pa.py_buffer(block.encode())
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(data, reading, parsing)
    except pa.ArrowInvalid:
        return None
    return table if len(table) == len(lines) else None


def _lines(block: str) -> list[str]:
    return [line for line in block.split("\n") if line and not line.isspace()]


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _by_line(lines: list[str], schema: Any, binding: Binding) -> tuple[Any, Problems]:
    records = list(map(_record, lines))
    why = "the line is not a JSON object"
    columns = {}
    for field in schema:
        cells = [(record or {}).get(field.name) for record in records]
        if field.name not in binding.text_columns:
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
