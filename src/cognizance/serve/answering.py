"""The path from a request's body to its answer: read the rows, decide them, write the decisions.

Rows are decided a slice at a time, so that a long request can give way to others, or be dropped.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from cognizance.arrays import Array
from cognizance.decisions import Fields
from cognizance.errors import CognizanceError, OptionError
from cognizance.serve.arrow_bodies import read_arrow, write_arrow
from cognizance.serve.json_bodies import read_json
from cognizance.serve.metrics import Verdicts
from cognizance.serve.options import Options
from cognizance.serve.served import ServedModel
from cognizance.serve.settings import ARROW, JSON, Limits, Refusal
from cognizance.tables import from_arrow
from cognizance.tables.matrices import is_text

# The size of a slice is counted in characters of text, which roughly foretell an encoder's time.
_FIRST_SLICE = 4096
_ROW_SIZE = 4
"""What a row counts for, apart from any text in it."""
_SLICE_SECONDS = 0.2
"""Later slices shrink or grow until they take about this long."""
_MOST_GROWTH = 2


class Call(NamedTuple):
    """All of a request but its body. Requests with equal calls can be decided in one batch."""

    served: ServedModel
    body_type: str
    answer_type: str
    options: Options


class Answer(NamedTuple):
    """The body of a response, and the verdicts in it."""

    content: bytes
    verdicts: Verdicts


@dataclass(frozen=True, eq=False)
class Job:
    """The rows of one request, and the decisions on them so far."""

    call: Call
    data: dict[str, Any]
    """The rows, as keyword arguments of `Recognizer.decide`."""
    ids: Any
    """A list if the body was JSON, an Arrow array if it was Arrow, or `None`."""
    problems: dict[int, str] = field(default_factory=dict)
    """Why some rows could not be read."""
    unpacked_bytes: int = 0
    done: int = 0
    """How many rows are decided."""
    slice_size: float = _FIRST_SLICE
    parts: tuple[Any, ...] = ()
    """The decisions on each slice, as an Arrow table or a list of records."""
    known: bytes = b""
    """One boolean for each valid row that is decided."""

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    def next_slice(self) -> slice:
        """The rows to decide next: at least one, if any is left."""
        end = min(self.done + int(self.slice_size / _ROW_SIZE) + 1, len(self))
        if "texts" in self.data and end > self.done + 1:
            # An encoder reads only the start of a very long text.
            lengths = [len(text or "") for text in self.data["texts"][self.done : end]]
            sizes = np.minimum(lengths, _FIRST_SLICE) + _ROW_SIZE
            end = self.done + max(int(np.sum(sizes.cumsum() <= self.slice_size)), 1)
        return slice(self.done, end)

    def write(self) -> bytes:
        """The body of the response, once every row is decided."""
        ids, from_json = self.ids, self.call.body_type == JSON
        if self.call.answer_type == ARROW:
            decisions = pa.concat_tables(self.parts, promote_options="default")
            if ids is not None:
                ids = _Ids(id=np.array(ids, object)).to_arrow()["id"] if from_json else ids
                decisions = decisions.add_column(0, "id", ids)
            return write_arrow(decisions)
        decisions = _joined(self.parts)
        if ids is not None:
            ids = ids if from_json else ids.to_pylist()
            decisions = [{"id": id_} | row for id_, row in zip(ids, decisions, strict=True)]
        return msgspec.json.encode({"decisions": decisions})


@dataclass(frozen=True, eq=False, kw_only=True)
class _Ids(Fields):
    """Ids alone, so that they become an Arrow column just as those of `Decisions` do."""

    id: Array


def read(call: Call, body: bytes, limits: Limits) -> Job:
    """Parse a body, and check that it has the shape that the model takes."""
    if call.body_type == JSON:
        data = read_json(body, call.served.inputs, limits)
        ids = data.pop("ids", None)
        return Job(call, data, ids)
    try:
        table = from_arrow(batch := read_arrow(body, limits), call.served.recognizer)
    except CognizanceError as error:
        raise _refusal(422, error) from None
    except pa.ArrowException:
        raise Refusal(422, "A column has an Arrow type that cannot be converted.") from None
    if call.answer_type == JSON and table.id_column is not None and not _fits_json(table.id_column):
        raise Refusal(422, "JSON cannot hold ids of this type. Accept Arrow, or send text.")
    return Job(call, table.data, table.id_column, table.problems, batch.get_total_buffer_size())


def advance(jobs: Sequence[Job]) -> list[Answer | Refusal | Job]:
    """Decide the next slice of jobs that have the same call and fields, as one batch.

    Each job gives its answer, a refusal of one of its rows, or the job that remains.
    """
    served, _, answer_type, options = jobs[0].call
    slices = [job.next_slice() for job in jobs]
    data = {
        name: _joined([job.data[name][rows] for job, rows in zip(jobs, slices, strict=True)])
        for name in jobs[0].data
    }
    start, penalties = time.perf_counter(), options.penalties or None
    try:
        recognizer = served.promising(**options.promise)
        decisions = recognizer.decide(**data, keep_invalid=True, penalties=penalties)
        explanations = recognizer.explain(**data, keep_invalid=True) if options.explain else None
    except CognizanceError as error:
        raise _refusal(409, error) from None
    growth = _SLICE_SECONDS / max(time.perf_counter() - start, _SLICE_SECONDS / _MOST_GROWTH)
    # The alarm awaits the rate of rejections of the model's own promise.
    watched = served.digest if recognizer is served.recognizer and not penalties else None

    problems = decisions.problem
    assert problems is not None
    places, end = [], 0
    for job, rows in zip(jobs, slices, strict=True):
        places.append(place := slice(end, end := end + rows.stop - rows.start))
        for row, why in job.problems.items():
            if rows.start <= row < rows.stop:
                # After a colon, a problem quotes its cell, which a refusal must not do.
                why = why if options.keep_invalid else why.partition(": ")[0]
                problems[place][row - rows.start] = why
    valid = np.array([why is None for why in problems], bool)
    shown = decisions if options.keep_invalid else replace(decisions, problem=None)
    table = _tabulated(shown, explanations, answer_type)

    def advanced(job: Job, place: slice) -> Answer | Refusal | Job:
        known, n_rows = decisions.known[place][valid[place]], place.stop - place.start
        if len(known) < n_rows and not options.keep_invalid:
            row = int(valid[place].argmin())
            cause = f"In row {job.done + row}, {problems[place][row]}."
            return Refusal(409, f"{cause} Correct or drop such rows, or add ?keep_invalid=true.")
        job = replace(
            job,
            done=job.done + n_rows,
            slice_size=job.slice_size * growth,
            parts=(*job.parts, table[place]),
            known=job.known + known.tobytes(),
        )
        if job.done < len(job):
            return job
        return Answer(job.write(), Verdicts(watched, job.known, job.done - len(job.known)))

    return list(map(advanced, jobs, places))


def _tabulated(decisions: Fields, explanations: Fields | None, answer_type: str) -> Any:
    """Decisions beside any explanations, as an Arrow table or as a list of records."""
    if answer_type == JSON:
        records = decisions.to_records()
        if explanations is not None:
            for record, more in zip(records, explanations.to_records(), strict=True):
                record |= more
        return records
    table = decisions.to_arrow()
    if explanations is not None:
        more = explanations.to_arrow()
        for name in more.column_names:
            table = table if name in table.column_names else table.append_column(name, more[name])
    return table


def _joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain(*parts))


def _refusal(status: int, error: CognizanceError) -> Refusal:
    # The advice names options of the model or of a file reader, which a caller cannot set.
    return Refusal(status, error.cause if isinstance(error, OptionError) else str(error))


def _fits_json(column: Any) -> bool:
    kind = column.type
    return bool(is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))
