"""The rows of a file or an Arrow batch, as a recognizer takes them."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from cognizance.api import Recognizer
from cognizance.data import Dataset
from cognizance.data.labels import UNKNOWN, positions_of
from cognizance.data.score_kinds import ScoreKind, settled_kind
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.files import PathLike
from cognizance.tables import Chunk, ColumnOptions, Decoder, Wanted, blaming, joined, read_chunks
from cognizance.tables.chunks import LabelUse
from cognizance.tables.options import Shape
from cognizance.tabular.encoder import TableEncoder
from cognizance.wording import counted
from cognizance.workflows.totals import refuse_totals

USUAL = ColumnOptions()
_NAMED_ROWS = 20


@dataclass(frozen=True)
class Account:
    """What became of each row of one input."""

    path: str
    used: int
    unknown: int = 0
    """Rows whose label marks them as unknown."""
    invalid: int = 0
    other: int = 0
    """Valid rows that the command was not asked to use."""
    always_unknown: int = 0
    """Training texts with no word that the encoder knows, which teach nothing."""

    @classmethod
    def of(cls, table: Chunk, path: PathLike, recognizer: Recognizer) -> "Account":
        """The account of a whole table, once the recognizer has its classes."""
        model = recognizer.model
        positions = positions_of(
            table.labels or [], model.classes, model.unknown_label, strict=False
        )
        unknown = int(np.sum(positions == UNKNOWN))
        return cls(str(path), len(table) - unknown, unknown, table.left_out)

    @property
    def rows(self) -> int:
        return self.used + self.unknown + self.invalid + self.other + self.always_unknown

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"rows": self.rows}

    def __str__(self) -> str:
        rest = {"labelled unknown": self.unknown, "invalid": self.invalid, "not chosen": self.other}
        rest["with no known word"] = self.always_unknown
        parts = "".join(f", {count:,} {name}" for name, count in rest.items() if count)
        return f"Read {counted(self.rows, 'row')} of {self.path}: {self.used:,} used{parts}."


def wanted_by(recognizer: Recognizer | None) -> Wanted:
    """What the recognizer takes from a table; without one, every column of numbers."""
    if recognizer is None:
        return Wanted()
    layout, encoder = recognizer.layout, recognizer.model.encoder
    raw = (encoder.kind or "texts") if encoder else None
    remembered = recognizer.columns
    schema = encoder.schema if isinstance(encoder, TableEncoder) else None
    if layout is None:
        named = tuple(recognizer.classes) if raw == "table" else ()
        return Wanted(named, raw=raw, remembered=remembered, schema=schema)
    embeddings, logits = (
        Shape(columns.width, columns.names, columns.single) if columns else None
        for columns in (layout.embeddings, layout.logits)
    )
    probabilities = layout.kind in ("probabilities", "sigmoids")
    return Wanted(layout.classes, embeddings, logits, probabilities, raw, remembered, schema)


def from_arrow(batch: Any, recognizer: Recognizer, columns: ColumnOptions = USUAL) -> Chunk:
    """A `pyarrow.RecordBatch` or `pyarrow.Table` as rows for `recognizer`."""
    return Decoder(wanted_by(recognizer), columns).whole(batch)


def stream(
    path: PathLike,
    recognizer: Recognizer | None,
    columns: ColumnOptions,
    labels: LabelUse = "ignored",
    row_groups: Sequence[int] | None = None,
) -> Generator[Chunk, None, None]:
    """A file in chunks. Bad rows are kept, so pass `keep_invalid` on."""
    return read_chunks(path, Decoder(wanted_by(recognizer), columns, labels), row_groups)


def read_table(
    path: PathLike,
    recognizer: Recognizer | None = None,
    columns: ColumnOptions = USUAL,
    labels: LabelUse = "optional",
    *,
    encode: bool = True,
    decoder: Decoder | None = None,
) -> Chunk:
    """A whole file. A bad row is refused, by its number.

    With `encode`, raw input goes through `encoded`. A `decoder` takes the usual one's place.
    """
    chunks = read_chunks(path, decoder or Decoder(wanted_by(recognizer), columns, labels))
    table = joined(_checked(chunks, recognizer, path))
    refuse_totals(table, path)
    return encoded(table, recognizer, path) if recognizer and encode else table


def encoded(table: Chunk, recognizer: Recognizer, path: PathLike, places: Any = None) -> Chunk:
    """The table with any raw input encoded. Blank texts and unreadable images are left out.

    `places` are the rows' positions in the file, if they are only some of its rows.
    """
    if not table.binding.raw:
        return table
    data: dict[str, Any] = dict(recognizer.encode(**table.data))
    (rows,) = data.values()
    table = replace(table, data=data)
    if not rows.problems:
        return table
    places = range(len(rows)) if places is None else places
    causes = [f"row {places[row] + 1:,}: {why}" for row, why in sorted(rows.problems.items())]
    more = f"; and {len(causes) - _NAMED_ROWS:,} more" if len(causes) > _NAMED_ROWS else ""
    named = "; ".join(causes[:_NAMED_ROWS]) + more
    warnings.warn(
        f"{path}: Left out {len(causes):,} of {len(rows):,} rows ({named}).",
        CognizanceWarning,
        stacklevel=2,
    )
    if table.id_column is None:
        table = replace(table, id_column=pa.array(np.arange(1, len(rows) + 1)))
    valid = np.setdiff1d(np.arange(len(rows)), list(rows.problems))
    return replace(table.take(valid), left_out=len(causes))


def _checked(
    chunks: Iterator[Chunk], recognizer: Recognizer | None, path: PathLike
) -> Iterator[Chunk]:
    """The chunks, with any probabilities checked as the kind that the recognizer will read."""
    kind: ScoreKind | None = None
    if recognizer and recognizer.layout:
        kind = "sigmoids" if recognizer.layout.sigmoid else "probabilities"
    for chunk in chunks:
        if kind is None and "probabilities" in chunk.data and len(chunk):
            sigmoid = bool(recognizer and recognizer.model.sigmoid)
            with blaming(path):
                kind = settled_kind(chunk.data["probabilities"], "probabilities", sigmoid)
        yield _valid(chunk, kind or "probabilities", path)


def problems_of(chunk: Chunk, kind: ScoreKind) -> dict[int, str]:
    """The invalid rows, as far as they show without encoding. `kind` is that of probabilities."""
    data, problems = chunk.data, chunk.problems
    if not chunk.binding.raw:
        arrays = {name.replace("probabilities", "logits"): values for name, values in data.items()}
        rows = Dataset(arrays, kind=kind if "probabilities" in data else "raw")
        problems = rows.map_keeping(lambda batch: [])[1] | problems
    return problems


def _valid(chunk: Chunk, kind: ScoreKind, path: PathLike) -> Chunk:
    if problems := problems_of(chunk, kind):
        row = min(problems)
        named = f" (id {chunk.ids[row]!r})" if chunk.ids and chunk.ids[row] is not None else ""
        part = f" of {chunk.part}" if chunk.part else ""
        raise CognizanceError(
            f"{path}: In row {chunk.start + row + 1:,}{part}{named}, {problems[row]}. "
            "Correct or drop such rows."
        )
    return chunk
