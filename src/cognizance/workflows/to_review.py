"""Rows of traffic as a table for a person to label: a random sample, or rows that were chosen."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cognizance.api import Recognizer
from cognizance.arrays import Index, Mask
from cognizance.data.dataset import Problems
from cognizance.data.labels import Label, listing, text_of
from cognizance.errors import CognizanceError
from cognizance.files import check_output, hidden_beside, locked, refuse_overwriting
from cognizance.tables import Chunk, ColumnOptions, Decoder, read_chunks, table_writer
from cognizance.tables.binding import Binding
from cognizance.tables.columns import key
from cognizance.tables.folders import survey
from cognizance.tables.matrices import plain
from cognizance.tables.sheet import guarded
from cognizance.tables.suffixes import format_of
from cognizance.workflows.rows import Account, problems_of, wanted_by

FILLED_IN = "label", "review"
OWN_COLUMNS = *FILLED_IN, "sample", "group", "evidence", "row"
"""The columns that a table to review adds to those of the traffic."""
SPREADSHEETS = "csv", "tsv"


def holding(path: Path) -> AbstractContextManager[None]:
    """Keep other runs away from a file of reviews: each would erase the other's labels."""
    check_output(path)
    refusal = f"Another run is using {path}. Stop it first, or choose another file."
    return locked(hidden_beside(path.resolve(), ".lock"), refusal)


def name_of(role: str, recognizer: Recognizer) -> str:
    """What a table to review calls the column of texts, ids or groups."""
    name = recognizer.columns.get(role, role)
    if key(name) not in OWN_COLUMNS:
        return name
    return f"traffic_{role}" if role in OWN_COLUMNS else role


class _Showing(Decoder):
    """Also reads the columns that are only there for the reviewer."""

    def __init__(self, recognizer: Recognizer, options: ColumnOptions, show: Sequence[str]) -> None:
        super().__init__(wanted_by(recognizer), options)
        self._show, self._names = show, list[str]()
        self.shown: dict[str, Any] = {}
        """Those columns of the last chunk."""

    def settle(self, names: Sequence[str], classes: Sequence[Label] | None = None) -> Binding:
        binding, spelled = super().settle(names, classes), {key(name): name for name in names}
        if missing := [name for name in self._show if key(name) not in spelled]:
            raise CognizanceError(f"There is no column {missing[0]!r} among {listing(names, 8)}.")
        # Beside the user's own embeddings, the text is what a person can judge.
        wanted = [*["text", "texts"] * (not binding.raw), *self._show]
        found = dict.fromkeys(spelled[key(name)] for name in wanted if key(name) in spelled)
        self._names = [name for name in found if name not in binding.columns]
        return replace(binding, roles=binding.roles | {f"+{name}": name for name in self._names})

    def _chunk(self, table: Any, malformed: Problems, done: float) -> Chunk:
        self.shown = {name.strip(): plain(table.column(name)) for name in self._names}
        return super()._chunk(table, malformed, done)


@dataclass(frozen=True)
class Traffic:
    """A file or folder of traffic, on its way into the table `output`. It is never held whole."""

    recognizer: Recognizer
    path: Path
    output: Path
    columns: ColumnOptions
    show: Sequence[str] = ()
    """Further columns to copy, for the reviewer to see."""

    def __post_init__(self) -> None:
        refuse_overwriting(self.output, self.path)
        if self.path.is_dir() and wanted_by(self.recognizer).raw != "images":
            refuse_overwriting(self.output, *survey(self.path)[0])

    def sample(self, size: int, seed: int) -> tuple[Any, Account]:
        """A random sample of the valid rows, in random order. A larger one starts with this one."""
        random, n_rows, n_valid = np.random.default_rng(seed), 0, 0
        tickets, table = np.zeros(0), None
        sigmoid = self.recognizer.require_cutoff().layout.sigmoid
        for start, chunk, shown in self._chunks():
            # Each row draws a ticket, and the lowest tickets win.
            own, valid = random.random(len(chunk)), _valid(chunk, sigmoid)
            rows = np.flatnonzero(valid & (own < (tickets[-1] if len(tickets) == size else 1)))
            rows = rows[np.argsort(own[rows])[:size]]
            part = self._table(start, chunk, shown, rows)
            tickets = np.r_[tickets, own[rows]]
            order = np.argsort(tickets)[:size]
            tickets, table = tickets[order], _joined([table, part]).take(order)
            n_rows, n_valid = start + len(chunk), n_valid + int(valid.sum())
        if not n_valid:
            raise CognizanceError(f"{self.path} has no valid row to review.")
        used = len(tickets)
        account = Account(str(self.path), used, invalid=n_rows - n_valid, other=n_valid - used)
        return _unreviewed(table, "random"), account

    def chosen(self, rows: Index, **more: Any) -> Any:
        """The rows at these positions, in this order, with `more` columns."""
        ordered, parts = np.sort(rows), []
        for start, chunk, shown in self._chunks():
            low, high = np.searchsorted(ordered, [start, start + len(chunk)])
            parts.append(self._table(start, chunk, shown, ordered[low:high] - start))
        return _unreviewed(_joined(parts).take(np.searchsorted(ordered, rows)), "chosen", **more)

    def write(self, table: Any) -> None:
        """Write `output`. It appears whole or not at all."""
        texts = [column for column in table.columns if column.type == pa.string()]
        cells = [*table.column_names, *(c or "" for column in texts for c in column.to_pylist())]
        with table_writer(self.output, marked=not all(map(str.isascii, cells))) as write:
            write(table)

    def _chunks(self) -> Iterator[tuple[int, Chunk, dict[str, Any]]]:
        decoder, start = _Showing(self.recognizer, self.columns, self.show), 0
        for chunk in read_chunks(self.path, decoder):
            yield start, chunk, decoder.shown
            start += len(chunk)

    def _table(self, start: int, chunk: Chunk, shown: dict[str, Any], rows: Index) -> Any:
        """Some rows of a chunk, under the names that the recognizer reads without any option."""
        recognizer, data = self.recognizer, chunk.data
        texts: list[tuple[str, list[Any]]] = []
        if "texts" in data:
            texts.append((name_of("text", recognizer), [data["texts"][row] for row in rows]))
        if "images" in data:
            texts.append(("image", [self._relative(data["images"][row]) for row in rows]))
        # A logged prediction must not pass for a review.
        taken = {*OWN_COLUMNS, "labels", key(recognizer.columns.get("label", "label"))}
        for name, column in shown.items():
            renamed = f"traffic_{name}" if key(name) in taken else name
            texts.append((renamed, column.take(rows).to_pylist()))
        columns = [(name, self._cells(cells)) for name, cells in texts]
        columns.append(("row", pa.array(start + rows + 1, pa.int64())))
        if chunk.id_column is not None:
            columns.append((name_of("id", recognizer), self._ids(chunk.id_column.take(rows))))
        if chunk.groups is not None:
            groups = self._cells([chunk.groups[row] for row in rows])
            columns.append((name_of("group", recognizer), groups))
        if "table" in data:
            raw, written = data["table"].take(rows), {name for name, _ in columns}
            for name in (name for name in raw.column_names if name not in written):
                cells = raw[name].to_pylist()
                is_text = raw[name].type == pa.string()
                numbers = None if is_text else pa.array(cells, pa.float64(), from_pandas=True)
                columns.append((name, self._cells(cells) if is_text else numbers))
        for matrix in chunk.binding.matrices if len(chunk) else ():
            values = data[matrix.argument][rows]
            names = number_names(recognizer, matrix.argument, values.shape[1])
            columns += zip(names, map(pa.array, np.ascontiguousarray(values.T)), strict=True)
        return pa.table([column for _, column in columns], [name for name, _ in columns])

    def _cells(self, values: list[Any]) -> Any:
        spell = guarded if format_of(self.output) in SPREADSHEETS else str
        return pa.array([None if v is None else spell(text_of(v)) for v in values], pa.string())

    def _ids(self, ids: Any) -> Any:
        """Ids stay as in `decide`'s output, to join on. Only a leading apostrophe needs care."""
        if ids.type != pa.string() or format_of(self.output) not in SPREADSHEETS:
            return ids
        cells = [guarded(cell) if cell and cell[0] == "'" else cell for cell in ids.to_pylist()]
        return pa.array(cells, pa.string())

    def _relative(self, image: str) -> str:
        """The path from the table's folder, so that the two can be moved together."""
        path = Path(image)
        own, folder = path.parent.resolve() / path.name, self.output.resolve().parent
        text = Path(os.path.relpath(own, folder) if own.anchor == folder.anchor else own).as_posix()
        if text.encode(errors="ignore").decode() != text:
            raise CognizanceError(f"The name of the image {image!r} is not UTF-8. Rename it.")
        return text


def number_names(recognizer: Recognizer, argument: str, width: int) -> list[str]:
    """Names under which the recognizer finds the columns of embeddings, logits or probabilities."""
    wanted = wanted_by(recognizer)
    if argument == "embeddings":
        own = wanted.embeddings and wanted.embeddings.names
        return list(own or (f"embedding_{at}" for at in range(width)))
    same_kind = wanted.probabilities == (argument == "probabilities")
    if same_kind and wanted.logits and wanted.logits.names:
        return list(wanted.logits.names)
    stem = "logit" if argument == "logits" else "probability"
    return [stem] if width == 1 else [f"{stem}_{text_of(name)}" for name in wanted.classes]


def _valid(chunk: Chunk, sigmoid: bool) -> Mask:
    valid = np.ones(len(chunk), bool)
    if "texts" in chunk.data:
        valid[:] = [bool(text and text.strip()) for text in chunk.data["texts"]]
    valid[list(problems_of(chunk, "sigmoids" if sigmoid else "probabilities"))] = False
    return valid


def _joined(parts: list[Any]) -> Any:
    """One table. The parts of a folder may type their ids differently, or show other columns."""
    parts = [part for part in parts if part is not None and len(part)] or parts[-1:]
    kinds: dict[str, set[Any]] = {}
    for field in (field for part in parts for field in part.schema):
        kinds.setdefault(field.name, set()).add(field.type)
    for name in (name for name, found in kinds.items() if len(found) > 1):
        parts = [
            part.set_column(part.column_names.index(name), name, part[name].cast(pa.string()))
            for part in parts
        ]
    return pa.concat_tables(parts, promote_options="default").combine_chunks()


def _unreviewed(table: Any, sample: str, **more: Any) -> Any:
    """The table with empty cells to fill in, next to what the reviewer reads."""
    empty, at = pa.nulls(len(table), pa.string()), table.column_names.index("row")
    added = {"label": empty, "review": empty, "sample": pa.repeat(sample, len(table)), **more}
    for name, column in reversed(added.items()):
        table = table.add_column(at, name, [column])
    names = list(map(key, table.column_names))
    if twice := [name for name in OWN_COLUMNS if names.count(name) > 1]:
        raise CognizanceError(
            f"The model reads a column named {twice[0]!r}, which a table to review needs for "
            "itself. Fit it with another name for that column."
        )
    return table
