"""A table of reviewed traffic: which rows were reviewed, and what was said about them.

Beside the traffic's own columns it has `label`, and may have `review` (known, unknown, skipped, or
empty until someone has looked) and `sample` (random or chosen).
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cognizance.api import Recognizer
from cognizance.data.dataset import Problems
from cognizance.data.labels import MISSING_MARKS, Label, appearance, marks_unknown
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables import Chunk, ColumnOptions, Decoder, blaming
from cognizance.tables.binding import Binding, bind
from cognizance.tables.columns import key
from cognizance.tables.matrices import plain
from cognizance.tables.sheet import Sheet, unguarded
from cognizance.tables.suffixes import format_of
from cognizance.tabular.schema import with_texts
from cognizance.wording import counted
from cognizance.workflows.rows import encoded, read_table, stream, wanted_by
from cognizance.workflows.to_review import OWN_COLUMNS

EmptyLabel = Literal["unknown", "unreviewed"]

_MARKS = "review", "sample"
_MOVED = {"text": "text", "id": "id", "group": "traffic_group"}
"""Where a table to review has a column of the traffic whose name it needs for itself."""
_SPREADSHEETS = "csv", "tsv", "xlsx"


@dataclass(frozen=True)
class ReviewAccount:
    """What became of each row of a reviewed table."""

    path: str
    known: int
    unknown: int
    chosen: int
    """Of the known and unknown rows, those that are no part of the random sample."""
    unreviewed: int
    skipped: int
    invalid: int

    def to_dict(self) -> dict[str, Any]:
        used = self.known + self.unknown
        rows = used + self.unreviewed + self.skipped + self.invalid
        return vars(self) | {"used": used, "rows": rows}

    def __str__(self) -> str:
        rest = {"not reviewed": self.unreviewed, "skipped": self.skipped, "invalid": self.invalid}
        parts = "".join(f", {count:,} {name}" for name, count in rest.items() if count)
        chosen = f" Of those used, {self.chosen:,} were chosen and only teach." * bool(self.chosen)
        return (
            f"Read {counted(self.to_dict()['rows'], 'row')} of {self.path}: {self.known:,} known, "
            f"{self.unknown:,} unknown{parts}.{chosen}"
        )


class _ReviewDecoder(Decoder):
    """Also gathers the cells of `_MARKS`, and reads the paths of images as if they were texts."""

    optional = _MARKS

    def __init__(self, recognizer: Recognizer, options: ColumnOptions) -> None:
        super().__init__(wanted_by(recognizer), options, "required")
        self.marks: dict[str, list[str]] = {}

    def bind(self, names: Sequence[str], classes: Sequence[Label] | None = None) -> Binding:
        keys, remembered = set(map(key, names)), dict(self.wanted.remembered)
        for role, moved in _MOVED.items():
            if moved in keys and key(remembered.get(role, role)) in OWN_COLUMNS:
                remembered[role] = moved
        if {"label", "review"} <= keys:
            remembered.pop("label", None)
        wanted, options = replace(self.wanted, remembered=remembered), self.options
        if wanted.raw == "images":
            wanted, options = replace(wanted, raw="texts"), replace(options, text="image")
        given = [name for name in self._partition if name not in names]
        binding = bind([*names, *given], options, wanted, classes)
        found = [name for name in binding.unused if key(name) in _MARKS]
        marks = {key(name): name for name in found}
        if len(marks) < len(found):
            raise CognizanceError("Two columns are named review, or sample. Rename one.")
        return replace(binding, roles=binding.roles | marks)

    def _chunk(self, table: Any, malformed: Problems, done: float) -> Chunk:
        chunk = super()._chunk(table, malformed, done)
        for role in self.binding.roles.keys() & _MARKS:
            name = self.binding.roles[role]
            stored = name in table.column_names
            cells = plain(table.column(name)).to_pylist() if stored else []
            cells = cells if stored else [self._partition[name]] * len(table)
            self.marks.setdefault(role, []).extend(_word(cell) for cell in cells)
        return chunk


def update_from_file(
    recognizer: Recognizer,
    path: Path,
    columns: ColumnOptions,
    empty_label: EmptyLabel | None = None,
    unknown_label: Label | None = None,
    keep: int | None = None,
) -> ReviewAccount:
    """Update the recognizer with the reviewed rows of a table."""
    decoder = _ReviewDecoder(recognizer, columns)
    table = read_table(path, recognizer, columns, encode=False, decoder=decoder)
    table = _as_typed(table, path, decoder)
    labels = table.labels or []
    with blaming(path):
        reviews = _reviews(
            labels, decoder.marks.get("review"), recognizer, empty_label, unknown_label
        )
        chosen = _chosen(decoder.marks.get("sample", [""] * len(table)))
        rows = np.flatnonzero([review in ("known", "unknown") for review in reviews])
        if not len(rows):
            raise CognizanceError(
                f"None of its {len(table):,} rows has been reviewed. Fill in each row's label, or "
                "write unknown as its review; or run cognizance review."
            )
    labels = [
        label if review == "known" else None for label, review in zip(labels, reviews, strict=True)
    ]
    table = replace(table, labels=labels, id_column=pa.array(np.arange(len(table))))
    used = encoded(table.take(rows), recognizer, path, rows)
    rows = np.asarray(used.id_column)
    with blaming(path):
        recognizer.update(
            labels=used.labels, groups=used.groups, chosen=chosen[rows], keep=keep, **used.data
        )
    counts, known = Counter(reviews), sum(reviews[row] == "known" for row in rows)
    return ReviewAccount(
        str(path),
        known,
        len(rows) - known,
        int(chosen[rows].sum()),
        counts[""],
        counts["skipped"],
        used.left_out,
    )


def is_to_review(recognizer: Recognizer, path: Path, columns: ColumnOptions) -> bool:
    """Whether this is a table that `review` or `discover` wrote."""
    if wanted_by(recognizer).raw == "images":
        return path.is_file() and format_of(path) is not None
    with closing(stream(path, recognizer, columns)) as chunks:
        binding = next(chunks).binding
    return set(_MARKS) <= set(map(key, [*binding.columns, *binding.unused]))


def rows_labelled(
    recognizer: Recognizer, path: Path, columns: ColumnOptions, name: str
) -> tuple[Chunk, int]:
    """The rows that a reviewer gave one class, encoded, and the number of all other rows."""
    decoder = _ReviewDecoder(recognizer, columns)
    table = read_table(path, recognizer, columns, encode=False, decoder=decoder)
    table = replace(_as_typed(table, path, decoder), id_column=pa.array(np.arange(len(table))))
    labels, wanted = table.labels or [], appearance(name)
    with blaming(path):
        reviews = _reviews(labels, decoder.marks.get("review"), recognizer, "unreviewed", None)
    known = np.flatnonzero([review == "known" for review in reviews])
    if not len(rows := known[[appearance(labels[row]) == wanted for row in known]]):
        raise CognizanceError(f"No row of {path} is labelled {name!r}. Label some with review.")
    return encoded(table.take(rows), recognizer, path, rows), len(table) - len(rows)


def reviews_in(sheet: Sheet, recognizer: Recognizer) -> tuple[list[str], Any]:
    """Each row's review, and which rows were chosen, just as `update_from_file` reads them."""
    reviews, samples = (list(map(_word, sheet.column(name))) for name in _MARKS)
    with blaming(sheet.path):
        return _reviews(sheet.column("label"), reviews, recognizer, None, None), _chosen(samples)


def _as_typed(table: Chunk, path: Path, decoder: _ReviewDecoder) -> Chunk:
    """The table without the apostrophes that guard its cells, and with its images' whole paths."""

    def restored(cells: Any) -> Any:
        if cells is None or "review" not in decoder.marks or format_of(path) not in _SPREADSHEETS:
            return cells
        return [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]

    data = table.data
    if "texts" in data:
        data = {"texts": restored(data["texts"])}
        if decoder.wanted.raw == "images":
            data = {"images": [str(path.parent / (name or "")) for name in data["texts"]]}
    if "table" in data:
        data = {"table": with_texts(data["table"], restored)}
    elif table.binding.raw:
        data = {argument: np.array(items, object) for argument, items in data.items()}
    return replace(table, data=data, labels=restored(table.labels), groups=restored(table.groups))


def _reviews(
    labels: list[Any],
    cells: list[str] | None,
    recognizer: Recognizer,
    empty_label: EmptyLabel | None,
    unknown_label: Label | None,
) -> list[str]:
    """Each row's review: known, unknown, skipped or "". `cells` is the column `review`, if any."""
    classes = set(map(appearance, recognizer.classes))
    if unknown_label is not None and appearance(unknown_label) in classes:
        raise CognizanceError(f"{unknown_label!r} is a class, so it cannot mark unknown rows.")
    marks = (unknown_label, recognizer.model.unknown_label, -1)
    unknown = {appearance(mark) for mark in marks if mark is not None} - classes

    def said_by(label: Any) -> str:
        if appearance(label) in unknown:
            return "unknown"
        return (
            "" if marks_unknown(label) or appearance(label) in MISSING_MARKS - classes else "known"
        )

    meanings = {label: said_by(label) for label in set(labels)}
    said = [meanings[label] for label in labels]
    if cells is None:
        if empty_label is None and "" in said:
            raise OptionError(
                f"{counted(said.count(''), 'row')} without a label, from row "
                f"{said.index('') + 1:,} on, may be unknown or not yet reviewed.",
                "If someone has looked at every row, pass {empty_label}. To leave such rows out, "
                "pass the value unreviewed.",
                empty_label="unknown",
            )
        return [one or "unknown" * (empty_label == "unknown") for one in said]
    if empty_label == "unknown":
        raise OptionError(
            "The column review says which rows are unknown, and a row without a label or a review "
            "has not been reviewed.",
            "Write unknown there, and leave out {empty_label}.",
            empty_label=None,
        )
    for row, (review, one) in enumerate(zip(cells, said, strict=True)):
        if review not in ("", "skipped", one or "unknown"):
            raise CognizanceError(
                f"Row {row + 1:,} has the label {labels[row] or ''!r} and the review {review!r}. "
                "Give it a label, or else one of the reviews unknown and skipped."
            )
    return [review or one for review, one in zip(cells, said, strict=True)]


def _chosen(cells: list[str]) -> Any:
    """Which rows were chosen. Beside such rows, an empty cell could be either kind."""
    allowed = ("random", "chosen") if "chosen" in cells else ("random", "")
    if strangers := [row for row, cell in enumerate(cells) if cell not in allowed]:
        raise CognizanceError(
            f"Row {strangers[0] + 1:,} has the sample {cells[strangers[0]]!r}. Write random for a "
            "row that was drawn at random and chosen for any other, or rename that column."
        )
    return np.array([cell == "chosen" for cell in cells], bool)


def _word(cell: Any) -> str:
    missing = marks_unknown(cell) or appearance(cell) in MISSING_MARKS - {"-1", "?"}
    return "" if missing else appearance(cell).casefold()
