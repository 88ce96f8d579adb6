"""From Arrow tables to the arguments that a recognizer takes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from cognizance.arrays import Index, Matrix
from cognizance.data.dataset import Problems
from cognizance.data.labels import Label, listing, text_of
from cognizance.encoders.raw import items_of
from cognizance.errors import CognizanceError, OptionError
from cognizance.lazy import lazy
from cognizance.tables.binding import Binding, bind
from cognizance.tables.columns import check_width
from cognizance.tables.folders import partition_of
from cognizance.tables.matrices import matrix, plain, width_in
from cognizance.tables.options import ColumnOptions, Wanted
from cognizance.tables.spool import Spool
from cognizance.tabular.cells import concatenated
from cognizance.tabular.schema import emptied

LabelUse = Literal["required", "optional", "ignored"]
_WHOLE = re.compile(r"-?\d+\.0")
_TEXTS_IN_CHUNK = 8192
"""A few megabytes of text take minutes to encode, and a gigabyte once encoded."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows of a table, as in `recognizer.decide(**chunk.data, ids=chunk.ids)`."""

    data: dict[str, Any]
    """`embeddings`, and `logits` or `probabilities`, as matrices in the recognizer's order; or
    `texts`, `images` or `table`."""
    binding: Binding
    labels: list[Any] | None = None
    groups: list[Any] | None = None
    id_column: Any = None
    """The ids as an Arrow array, in the type that the file gave them."""
    problems: Problems = field(default_factory=dict)
    """The rows that could not be read; they hold NaN, or no text."""
    start: int = 0
    """How many rows of their file come before these."""
    done: float = 1.0
    """The share of the input that has been read."""
    part: str = ""
    """Their file's path within the input, if that is a folder of tables."""
    left_out: int = 0
    """How many invalid rows were read beside these, and dropped."""

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    @lazy
    def ids(self) -> list[Any] | None:
        return None if self.id_column is None else _cells(self.id_column)

    def take(self, rows: Index) -> Self:
        """A copy of some rows, which have ids."""
        return replace(
            self,
            data={
                argument: values.take(rows) if isinstance(values, pa.Table) else values[rows]
                for argument, values in self.data.items()
            },
            labels=self.labels and [self.labels[row] for row in rows],
            groups=self.groups and [self.groups[row] for row in rows],
            id_column=self.id_column.take(rows),
        )


def chunk_rows(width: int) -> int:
    """Rows in a chunk: enough to keep all cores busy, in little memory."""
    return min(max((1 << 20) // max(width, 1), 256), 1 << 15)


def range_index(schema: Any, n_rows: int) -> dict[str, range]:
    """A named `RangeIndex` of pandas, which is kept in the schema's metadata and in no column."""
    try:
        return {
            index["name"]: values
            for index in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(index, dict) and isinstance(index["name"], str)
            # A slice or a filter of a table keeps metadata that no longer describes it.
            if len(values := range(index["start"], index["stop"], index["step"])) == n_rows
            and index["name"] not in schema.names
        }
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise CognizanceError("The table's pandas metadata is damaged. Save it again.") from error


class Decoder:
    """Turns the consecutive Arrow tables of one input into chunks.

    A reader calls `settle` with the column names, and then `chunks` with each table.
    """

    binding: Binding
    optional: tuple[str, ...] = ()
    """The names of further columns that a subclass reads where they exist."""

    def __init__(
        self, wanted: Wanted, options: ColumnOptions, labels: LabelUse = "ignored"
    ) -> None:
        self.wanted, self.options, self.labels = wanted, options, labels
        self._rows, self._done, self._widths_settled = 0, 0.0, False
        self._part, self._first_part, self._span = "", "", (0, 1)
        self._partition: dict[str, str | None] = {}

    def start_part(self, name: PurePath, at: int, n_parts: int) -> None:
        """Go on to the next file of a folder, which must have the columns of the first."""
        self._part, self._partition, self._span = name.as_posix(), partition_of(name), (at, n_parts)
        self._rows, self._done, self._first_part = 0, 0.0, self._first_part or self._part

    def bind(self, names: Sequence[str], classes: Sequence[Label] | None = None) -> Binding:
        """The columns that would be read under these names."""
        given = [name for name in self._partition if name not in names]
        return bind([*names, *given], self.options, self.wanted, classes)

    def settle(self, names: Sequence[str], classes: Sequence[Label] | None = None) -> Binding:
        """Choose the columns, and return those to read. `classes` is the file's own list."""
        binding = self.bind(names, classes)
        if self.labels == "ignored":
            binding.roles.pop("label", None)
        elif self.labels == "required" and "label" not in binding.roles:
            raise OptionError(
                f"There is no label among the columns {listing(names, 8)}.",
                "Call it label, or name yours with {label_column}.",
                label_column=None,
            )
        if self._part == self._first_part:
            self.binding = binding
        elif differing := sorted(set(binding.columns) ^ set(self.binding.columns)) or (
            ["classes"] * (classes != self.binding.classes)
        ):
            raise CognizanceError(
                f"This part and {self._first_part} differ in the columns {listing(differing)}. "
                "Give all parts the same columns."
            )
        self._partition = {key: cell for key, cell in self._partition.items() if key not in names}
        stored = {role: name for role, name in self.binding.roles.items() if name in names}
        raw = {name: kind for name, kind in self.binding.table.items() if name in names}
        return replace(self.binding, roles=stored, table=raw)

    def whole(self, table: Any) -> Chunk:
        """A `pyarrow.RecordBatch` or `pyarrow.Table` that is all of the input."""
        for name, values in range_index(table.schema, len(table)).items():
            table = table.append_column(name, pa.array(values, pa.int64()))
        self.settle(table.schema.names)
        return self._chunk(table, {}, 1.0)

    def chunks(self, table: Any, malformed: Problems, done: float) -> Iterator[Chunk]:
        """The next rows, of which the reader found some `malformed`; at least one chunk."""
        total, before = max(len(table), 1), self._done
        size = _TEXTS_IN_CHUNK if self.binding.raw else total
        for start in range(0, total, size):
            stop = min(start + size, total)
            own = {row - start: why for row, why in malformed.items() if start <= row < stop}
            yield self._chunk(
                table.slice(start, size), own, before + (done - before) * stop / total
            )

    def _chunk(self, table: Any, malformed: Problems, done: float) -> Chunk:
        for name, cell in self._partition.items():
            table = table.append_column(name, pa.repeat(pa.scalar(cell, pa.string()), len(table)))
        if not self._widths_settled:
            self._settle_widths(table)
        data, problems = self._matrices(table, malformed)
        found = {role: plain(table.column(name)) for role, name in self.binding.roles.items()}
        if "image" in found:
            data = {"images": list(map(os.fsdecode, found["image"].to_pylist()))}
        if "text" in found:
            data = {"texts": _texts(found["text"], self.binding.roles["text"], malformed)}
        if self.binding.table:
            raw = table.select(list(self.binding.table))
            raw, faults = self.wanted.schema.typed(raw) if self.wanted.schema else (raw, {})
            problems = faults | problems
            data = {"table": emptied(raw, problems)}
        labels = None
        if "label" in found:
            labels = _tidied(_cells(found["label"]), self.wanted.classes)
            labels = _named(labels, self.binding.classes)
        groups = _tidied(_cells(found["group"]), ()) if "group" in found else None
        start, self._rows, self._done = self._rows, self._rows + len(table), done
        ids, done = found.get("id"), (self._span[0] + done) / self._span[1]
        return Chunk(data, self.binding, labels, groups, ids, problems, start, done, self._part)

    def _settle_widths(self, table: Any) -> None:
        """Take the widths from the first rows, and refuse if none has the recognizer's."""
        matrices = []
        for columns in self.binding.matrices:
            width = width_in(table, columns) or columns.width
            if width and columns.width:
                check_width(columns.argument, width, columns.width)
            matrices.append(replace(columns, width=width))
        self.binding = replace(self.binding, matrices=tuple(matrices))
        self._widths_settled = len(table) > 0

    def _matrices(self, table: Any, problems: Problems) -> tuple[dict[str, Any], Problems]:
        data = {}
        for columns in self.binding.matrices:
            values, faults = matrix(table, columns, columns.width or 1)
            kind: Any = {None: values.dtype, True: np.float32, False: np.float64}[columns.single]
            with np.errstate(over="ignore"):
                data[columns.argument] = np.ascontiguousarray(values, kind)
            problems = faults | problems
        if problems:
            data = {argument: values.copy() for argument, values in data.items()}
            for values in data.values():
                values[list(problems)] = np.nan
        return data, problems


def joined(chunks: Iterable[Chunk]) -> Chunk:
    """All the chunks of one input as one, in a single copy."""
    spools: dict[str, Spool] = {}
    n_rows = 0
    items, labels, groups, ids = list[Any](), list[Any](), list[Any](), list[Any]()
    problems: Problems = {}
    for chunk in chunks:
        for columns in chunk.binding.matrices:
            argument, values = columns.argument, chunk.data[columns.argument]
            if not n_rows:
                unset = columns.single is None and argument == "embeddings"
                spools[argument] = Spool(np.float32 if unset and _narrows(values) else values.dtype)
            spools[argument].append(values)
        if chunk.binding.raw:
            items += [chunk.data["table"]] if chunk.binding.table else chunk.data[chunk.binding.raw]
        labels += chunk.labels or []
        groups += chunk.groups or []
        ids += [] if chunk.id_column is None else [chunk.id_column]
        problems |= {n_rows + row: why for row, why in chunk.problems.items()}
        n_rows += len(chunk)
    data: dict[str, Any] = {argument: spool.matrix() for argument, spool in spools.items()}
    ids = [part for part in ids if len(part)] or ids[:1]
    if len({part.type for part in ids}) > 1:
        ids = [part.cast(pa.string()) for part in ids]
    if chunk.binding.raw:
        data = {chunk.binding.raw: concatenated(items) if chunk.binding.table else items}
    return Chunk(
        data,
        chunk.binding,
        None if chunk.labels is None else labels,
        None if chunk.groups is None else groups,
        pa.concat_arrays(ids) if ids else None,
        problems,
    )


def _texts(column: Any, name: str, malformed: Problems) -> list[str | None]:
    """A malformed row has no text, so that it is never known."""
    if pa.types.is_nested(column.type):
        raise CognizanceError(f"The column {name!r} must hold one text a row; got {column.type}.")
    texts = items_of("texts", column.cast(pa.string()))
    return [None if row in malformed else text for row, text in enumerate(texts)]


def _cells(column: Any) -> list[Any]:
    if pa.types.is_nested(column.type):
        raise CognizanceError(f"A label or id must be one text or number; got {column.type}.")
    cells: list[Any] = column.to_pylist()
    if set(map(type, cells)) <= {str, int, float, bool, type(None)}:
        return cells
    return [None if cell is None else str(cell) for cell in cells]


def _named(labels: list[Any], classes: Sequence[Label] | None) -> list[Any]:
    """Beside a file's own list of class names, integer labels are positions in it."""
    if not (labels and classes and isinstance(classes[0], str) and type(labels[0]) is int):
        return labels
    names = {-1: None, **dict(enumerate(classes))}
    return [names.get(label, label) for label in labels]


def _tidied(labels: list[Any], classes: Sequence[Label]) -> list[Any]:
    """Labels without padding, and 7 for the "7.0" that pandas writes beside an empty cell."""
    names = set(map(text_of, classes))
    tidy = {label: label for label in set(labels)}
    texts = {
        label: label.strip() for label in tidy if isinstance(label, str) and label not in names
    }
    if all(_WHOLE.fullmatch(text) for text in texts.values() if text):
        texts = {label: text.removesuffix(".0") for label, text in texts.items()}
    tidy |= {label: text or None for label, text in texts.items()}
    return [tidy.get(label) for label in labels]


def _narrows(values: Matrix) -> bool:
    """Whether float32 keeps all that tells these rows apart."""
    if values.dtype == np.float32 or not len(values):
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        error, spread = np.abs(values - values.astype(np.float32)).max(0), np.ptp(values, axis=0)
    return bool(np.isfinite(error).all() and ((error <= 1e-5 * spread) | (spread == 0)).all())
