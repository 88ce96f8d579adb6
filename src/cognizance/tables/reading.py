"""From a file or an Arrow batch to the arguments that a recognizer takes."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cognizance.api import Recognizer
from cognizance.arrays import Index, Matrix
from cognizance.data import Dataset
from cognizance.data.dataset import Problems
from cognizance.data.labels import Label, listing, text_of
from cognizance.data.layout import Layout
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.files import PathLike
from cognizance.lazy import lazy
from cognizance.recognizer.model import Fitted, Settings
from cognizance.tables.columns import ColumnOptions, Plan, plan_of, wrong_width
from cognizance.tables.formats import blaming, images, open_source
from cognizance.tables.formats.source import Piece
from cognizance.tables.matrices import matrix, plain, width_in
from cognizance.tables.raw import in_small_pieces, raw_data, raw_plan, with_text_column

Labels = Literal["required", "optional", "ignored"]
_USUAL = ColumnOptions()
_NAMED = 20
_WHOLE = re.compile(r"-?\d+\.0")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows for a recognizer, as in `recognizer.decide(**table.data, ids=table.ids)`."""

    data: dict[str, Any]
    """`embeddings`, and `logits` or `probabilities`, as matrices in the recognizer's order; or
    `texts` or `images`."""
    plan: Plan
    labels: list[Any] | None = None
    id_column: Any = None
    """The ids as an Arrow array, in the type that the file gave them."""
    problems: Problems = field(default_factory=dict)
    """The rows that could not be read as numbers; they hold NaN."""
    classes: Sequence[Label] | None = None
    """The `classes` of an .npz file."""
    start: int = 0
    """How many rows of the file come before these."""
    done: float = 1.0
    """The share of the file that has been read."""

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    @lazy
    def ids(self) -> list[Any] | None:
        return None if self.id_column is None else _cells(self.id_column)

    def take(self, rows: Index) -> "Table":
        """A copy of some rows, which have ids."""
        return replace(
            self,
            data={argument: values[rows] for argument, values in self.data.items()},
            labels=self.labels and [self.labels[row] for row in rows],
            id_column=self.id_column.take(rows),
        )


def from_arrow(
    batch: Any,
    recognizer: Recognizer,
    columns: ColumnOptions = _USUAL,
    *,
    labels: Labels = "ignored",
) -> Table:
    """A `pyarrow.RecordBatch` or `pyarrow.Table` as rows for `recognizer`."""
    layout = recognizer.layout
    plan = _plan(batch.schema.names, columns, recognizer.model, labels, None)
    return _table(Piece(batch, {}, 1.0), _with_widths(plan, batch), layout)


def read_chunks(
    path: PathLike,
    recognizer: Recognizer | None = None,
    columns: ColumnOptions = _USUAL,
    *,
    labels: Labels = "ignored",
    row_groups: Sequence[int] | None = None,
) -> Iterator[Table]:
    """A file in order, a few megabytes at a time; there is at least one chunk.

    Bad rows are kept, so pass `keep_invalid` on. Without a recognizer, every column of numbers is
    read. `row_groups` chooses parts of a Parquet file.
    """
    model = recognizer.model if recognizer else None
    layout = recognizer.layout if recognizer else None
    with ExitStack() as stack, blaming(path):
        source = open_source(path, with_text_column(columns, model), row_groups, stack)
        pictures = isinstance(source, images.Reader)
        plan, start = _plan(source.names, columns, model, labels, source.classes, pictures), 0
        for piece in in_small_pieces(source.pieces(plan)) if plan.raw else source.pieces(plan):
            plan = plan if start else _with_widths(plan, piece.table)
            table = _table(piece, plan, layout)
            named = _named(table.labels, source.classes)
            yield replace(table, labels=named, classes=source.classes, start=start)
            start += len(table)


def read_table(
    path: PathLike,
    recognizer: Recognizer | None = None,
    columns: ColumnOptions = _USUAL,
    *,
    labels: Labels = "optional",
    encode: bool = True,
) -> Table:
    """A whole file, in one copy. A bad row is refused, by its number.

    With `encode`, raw input goes through `encoded`.
    """
    # A bytearray grows in place, where joining the chunks would hold them twice.
    stores: dict[str, bytearray] = {}
    kinds: dict[str, Any] = {}
    items: list[Any] = []
    label_cells, id_parts, n_rows = [], [], 0
    for chunk in read_chunks(path, recognizer, columns, labels=labels):
        _refuse_invalid(chunk, path)
        for group in chunk.plan.groups:
            values = chunk.data[group.argument]
            if not n_rows:
                unset = group.single is None and group.argument == "embeddings"
                kinds[group.argument] = np.float32 if unset and _narrows(values) else values.dtype
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(values, kinds[group.argument])
            stores.setdefault(group.argument, bytearray()).extend(
                values.reshape(-1).view(np.uint8).data
            )
        items += chunk.data[chunk.plan.raw[0]] if chunk.plan.raw else []
        label_cells += chunk.labels or []
        id_parts += [] if chunk.id_column is None else [chunk.id_column]
        n_rows += len(chunk)
    data = {
        argument: np.frombuffer(store, kinds[argument]).reshape(-1, chunk.data[argument].shape[1])
        for argument, store in stores.items()
    }
    if len({part.type for part in id_parts}) > 1:
        id_parts = [part.cast(pa.string()) for part in id_parts]
    raw = chunk.plan.raw
    table = Table(
        {raw[0]: items} if raw else data,
        chunk.plan,
        None if chunk.labels is None else label_cells,
        pa.concat_arrays(id_parts) if id_parts else None,
        classes=chunk.classes,
    )
    return encoded(table, recognizer, path) if raw and recognizer and encode else table


def encoded(table: Table, recognizer: Recognizer, path: PathLike) -> Table:
    """A table of raw input, encoded. Blank texts and unreadable images are named and left out."""
    data: dict[str, Any] = dict(recognizer.encode(**table.data))
    (rows,) = data.values()
    table = replace(table, data=data)
    if not rows.problems:
        return table
    causes = [f"row {row + 1:,}: {why}" for row, why in sorted(rows.problems.items())]
    more = f"; and {len(causes) - _NAMED:,} more" if len(causes) > _NAMED else ""
    named = "; ".join(causes[:_NAMED]) + more
    warnings.warn(
        f"{path}: Left out {len(causes):,} of {len(rows):,} rows ({named}).",
        CognizanceWarning,
        stacklevel=2,
    )
    if table.id_column is None:
        table = replace(table, id_column=pa.array(np.arange(1, len(rows) + 1)))
    return table.take(np.setdiff1d(np.arange(len(rows)), list(rows.problems)))


def _plan(
    names: Sequence[str],
    columns: ColumnOptions,
    model: Settings | None,
    labels: Labels,
    classes: Sequence[Label] | None,
    pictures: bool = False,
) -> Plan:
    layout, labelled = model.layout if isinstance(model, Fitted) else None, labels != "ignored"
    plan = raw_plan(names, columns, model, labels=labelled, images=pictures)
    plan = plan or plan_of(names, columns, layout, labels=labelled, classes=classes)
    if labels == "required" and plan.label is None and pictures:
        raise CognizanceError("The images have no labels. Put them in one subfolder per class.")
    if labels == "required" and plan.label is None:
        raise CognizanceError(
            f"There is no label among the columns {listing(names, 8)}. Call it label, or name "
            "yours with --label-column."
        )
    return plan


def _with_widths(plan: Plan, table: Any) -> Plan:
    """The plan with the widths of the first rows, refused if none has the recognizer's."""
    groups = []
    for group in plan.groups:
        width = width_in(table, group) or group.width
        if group.width not in (None, width):
            raise wrong_width(group.argument, width or 0, group.width or 0)
        groups.append(replace(group, width=width))
    return replace(plan, groups=tuple(groups))


def _table(piece: Piece, plan: Plan, layout: Layout | None) -> Table:
    data, problems = {}, dict(piece.problems)
    for group in plan.groups:
        values, faults = matrix(piece.table, group, group.width or 1)
        kind = values.dtype if group.single is None else np.float32 if group.single else np.float64
        with np.errstate(over="ignore"):
            data[group.argument] = np.ascontiguousarray(values, kind)
        problems = faults | problems
    if problems:
        data = {argument: values.copy() for argument, values in data.items()}
        for values in data.values():
            values[list(problems)] = np.nan
    data |= raw_data(piece, plan) if plan.raw else {}
    ids, labels = (
        None if name is None else plain(piece.table.column(name)) for name in (plan.id, plan.label)
    )
    if labels is not None:
        labels = _tidied(_cells(labels), layout.classes if layout else ())
    return Table(data, plan, labels, ids, problems, done=piece.done)


def _cells(column: Any) -> list[Any]:
    if pa.types.is_nested(column.type):
        raise CognizanceError(f"A label or id must be one text or number; got {column.type}.")
    cells: list[Any] = column.to_pylist()
    if set(map(type, cells)) <= {str, int, float, bool, type(None)}:
        return cells
    return [None if cell is None else str(cell) for cell in cells]


def _named(labels: list[Any] | None, classes: Sequence[Label] | None) -> list[Any] | None:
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


def _refuse_invalid(chunk: Table, path: PathLike) -> None:
    data = chunk.data
    arrays = {name.replace("probabilities", "logits"): values for name, values in data.items()}
    rows = Dataset(arrays, kind="probabilities" if "probabilities" in data else "raw")
    if problems := chunk.problems or (not chunk.plan.raw and rows.map_keeping(lambda batch: [])[1]):
        row = min(problems)
        named = f" (id {chunk.ids[row]!r})" if chunk.ids and chunk.ids[row] is not None else ""
        raise CognizanceError(
            f"{path}: In row {chunk.start + row + 1:,}{named}, {problems[row]}. "
            "Correct or drop such rows."
        )


def _narrows(values: Matrix) -> bool:
    """Whether float32 keeps all that tells these rows apart."""
    if values.dtype == np.float32 or not len(values):
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        error, spread = np.abs(values - values.astype(np.float32)).max(0), np.ptp(values, axis=0)
    return bool(np.isfinite(error).all() and ((error <= 1e-5 * spread) | (spread == 0)).all())
