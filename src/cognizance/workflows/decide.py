"""Decisions as Arrow tables: for one batch, and for a file of any size."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cognizance.api import Recognizer
from cognizance.encoders.raw import items_of
from cognizance.files import PathLike, refuse_overwriting
from cognizance.tables import Chunk, ColumnOptions, blaming, table_writer
from cognizance.workflows.rows import USUAL, from_arrow, stream

T = TypeVar("T")


@dataclass(frozen=True)
class Tally:
    """How many rows got each verdict. The tallies of consecutive parts add up."""

    known: int = 0
    unknown: int = 0
    invalid: int = 0
    first_invalid_row: int | None = None
    """Counted from 1."""
    first_problem: str | None = None
    unsure: int = 0
    """How many of the known rows got no answer."""

    @property
    def rows(self) -> int:
        return self.known + self.unknown + self.invalid

    def __str__(self) -> str:
        share = f" ({self.unknown / self.rows:.1%})" if self.rows else ""
        invalid = f", {self.invalid:,} invalid" if self.invalid else ""
        unsure = f" ({self.unsure:,} of them unsure)" if self.unsure else ""
        return f"{self.known:,} known{unsure}, {self.unknown:,} unknown{share}{invalid}"

    @classmethod
    def of(cls, decisions: Any) -> "Tally":
        problem, known = decisions.column("problem"), pc.sum(decisions.column("known")).as_py() or 0
        invalid = len(problem) - problem.null_count
        counts = known, len(problem) - known - invalid, invalid
        unsure = known - (len(problem) - decisions.column("label").null_count)
        if not invalid:
            return cls(*counts, unsure=unsure)
        row = pc.index(problem.is_valid(), True).as_py()
        return cls(*counts, row + 1, problem[row].as_py(), unsure)

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(
            self.known + later.known,
            self.unknown + later.unknown,
            self.invalid + later.invalid,
            self.first_invalid_row
            or (later.first_invalid_row and self.rows + later.first_invalid_row),
            self.first_problem or later.first_problem,
            self.unsure + later.unsure,
        )


def decide_arrow(
    recognizer: Recognizer,
    batch: Any,
    columns: ColumnOptions = USUAL,
    *,
    explain: bool = False,
    **settings: Any,
) -> Any:
    """The decisions on a `pyarrow.RecordBatch` or `pyarrow.Table`, as a `pyarrow.Table`.

    A bad row is not known, and has a `problem`. `settings` go to `Recognizer.decide`.
    """
    return decide_chunk(recognizer, from_arrow(batch, recognizer, columns), explain, **settings)


def decide_chunk(
    recognizer: Recognizer, chunk: Chunk, explain: bool = False, **settings: Any
) -> Any:
    decisions = recognizer.decide(**chunk.data, keep_invalid=True, explain=explain, **settings)
    assert decisions.problem is not None
    for row, why in chunk.problems.items():
        decisions.problem[row] = why
    result = decisions.to_arrow()
    if chunk.id_column is not None:
        result = result.add_column(0, "id", chunk.id_column)
    if (found := decisions.explanations) is not None:
        for name, column in explanation_columns(
            recognizer, found, result.column("label").type
        ).items():
            result = result.append_column(name, column)
    return result


def explanation_columns(recognizer: Recognizer, found: Any, label_type: Any) -> dict[str, Any]:
    columns = {"objection": pa.array(found.objection, pa.string())}
    if found.reason is not None:
        columns |= {
            name: pa.array(getattr(found, name), pa.string()) for name in ("column", "reason")
        }
    if (examples := recognizer.require_cutoff().examples) is None:
        return columns
    id_type = (
        pa.string() if examples.ids.dtype == object else pa.from_numpy_dtype(examples.ids.dtype)
    )
    kinds = {"nearest_id": id_type, "nearest_label": label_type, "nearest_distance": pa.float64()}
    for name, kind in (kinds | {"nearest_text": pa.string()}).items():
        if (array := getattr(found, name)) is not None:
            cells = np.ravel(array).tolist()
            if kind == pa.string():
                cells = [None if cell is None else str(cell) for cell in cells]
            flat = pa.array(cells, kind, from_pandas=True)
            columns[name] = pa.FixedSizeListArray.from_arrays(flat, array.shape[1])
    return columns


def decide_file(
    recognizer: Recognizer,
    source: PathLike,
    output: PathLike | None,
    columns: ColumnOptions = USUAL,
    *,
    row_groups: Sequence[int] | None = None,
    form: str | None = None,
    progress: Callable[[Tally, float], None] | None = None,
    explain: bool = False,
    **settings: Any,
) -> Tally:
    """Stream a file's decisions to `output`, which appears whole or not at all.

    `progress` gets the summary so far and the share of the file that it covers.
    """
    recognizer.require_cutoff()
    if output is not None:
        refuse_overwriting(output, source)
    summary, chunks = Tally(), _ahead(stream(source, recognizer, columns, row_groups=row_groups))
    with table_writer(output, form) as write, closing(chunks):
        for chunk in chunks:
            with blaming(source):
                decisions = decide_chunk(recognizer, chunk, explain, **settings)
            write(decisions)
            summary += Tally.of(decisions)
            if progress:
                progress(summary, chunk.done)
    return summary


def decide_texts(
    recognizer: Recognizer,
    texts: Sequence[str],
    output: PathLike | None,
    form: str | None = None,
    explain: bool = False,
    **settings: Any,
) -> Tally:
    """As `decide_file`, for texts at hand. Each one is its own id."""
    batch = pa.table({"text": pa.array(items_of("texts", texts), pa.string())})
    columns = ColumnOptions(id="text", text="text")
    decisions = decide_arrow(recognizer, batch, columns, explain=explain, **settings)
    with table_writer(output, form) as write:
        write(decisions)
    return Tally.of(decisions)


def _ahead(items: Iterator[T]) -> Any:
    """The same items, each prepared on another thread while the one before is in use."""
    with ThreadPoolExecutor(1, "cognizance-reader") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
