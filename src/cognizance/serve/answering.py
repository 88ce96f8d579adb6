"""The path from a request's body to its answer: read the rows, decide them, write the decisions.

Rows are decided a slice at a time, so that a long request can give way to others, or be dropped.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress, product
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from cognizance.arrays import Array
from cognizance.decisions import Decisions, Fields
from cognizance.errors import CognizanceError, EncoderUnavailable, OptionError
from cognizance.serve.arrow_bodies import read_arrow, write_arrow
from cognizance.serve.images import check_sizes, image_columns
from cognizance.serve.json_bodies import read_json
from cognizance.serve.metrics import Verdicts
from cognizance.serve.options import Options
from cognizance.serve.served import ServedModel
from cognizance.serve.settings import ARROW, JSON, Limits, Refusal
from cognizance.tables.matrices import is_text
from cognizance.tabular.schema import emptied
from cognizance.workflows.decide import explanation_columns
from cognizance.workflows.rows import from_arrow

# The size of a slice is counted in characters of text, which roughly foretell an encoder's time.
_FIRST_SLICE = 4096
_ROW_SIZE = 4
"""What a row counts for, apart from any text in it."""
_IMAGE_SIZE = 2048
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


class Job(msgspec.Struct, frozen=True):
    """The rows of one request, and the decisions on them so far."""

    call: Call
    data: dict[str, Any]
    """The rows, as keyword arguments of `Recognizer.decide`."""
    ids: Any
    """A list if the body was JSON, an Arrow array if it was Arrow, or `None`."""
    problems: dict[int, str] = msgspec.field(default_factory=dict)
    """Why some rows could not be read."""
    unpacked_bytes: int = 0
    done: int = 0
    """How many rows are decided."""
    slice_size: float = _FIRST_SLICE
    parts: tuple[Any, ...] = ()
    """The decisions on each slice, as an Arrow table or a list of records."""
    known: bytes = b""
    """One boolean for each valid row that is decided."""
    unsure: int = 0
    """How many of those are known, but got no answer."""

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    def next_slice(self) -> slice:
        """The rows to decide next: at least one, if any is left."""
        row_size = _IMAGE_SIZE if "images" in self.data else _ROW_SIZE
        end = min(self.done + int(self.slice_size / row_size) + 1, len(self))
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
        if schema := call.served.inputs.schema:
            typed, problems = schema.typed(data["table"])
            return Job(call, {"table": emptied(typed, problems)}, ids, problems)
        job = Job(call, data, ids)
    else:
        job = _read_arrow(call, body, limits)
    if "images" in job.data:
        check_sizes(job.data["images"], limits)
    return job


def _read_arrow(call: Call, body: bytes, limits: Limits) -> Job:
    try:
        batch = read_arrow(body, limits)
        if ("images",) in call.served.inputs.forms and (found := image_columns(batch)):
            data, ids, problems = {"images": found[0]}, found[1], dict[int, str]()
        else:
            table = from_arrow(batch, call.served.recognizer)
            data, ids, problems = table.data, table.id_column, table.problems
    except CognizanceError as error:
        raise _refusal(422, error) from None
    except pa.ArrowException:
        raise Refusal(422, "A column has an Arrow type that cannot be converted.") from None
    if call.answer_type == JSON and ids is not None and not _fits_json(ids):
        raise Refusal(422, "JSON cannot hold ids of this type. Accept Arrow, or send text.")
    return Job(call, data, ids, problems, batch.get_total_buffer_size())


def advance(jobs: Sequence[Job]) -> list[Answer | Refusal | Job]:
    """Decide the next slice of jobs that have the same call and fields, as one batch.

    Each job gives its answer, a refusal of one of its rows, or the job that remains.
    """
    served, _, _, options = jobs[0].call
    slices = [job.next_slice() for job in jobs]
    data = {
        name: _joined([job.data[name][rows] for job, rows in zip(jobs, slices, strict=True)])
        for name in jobs[0].data
    }
    start, penalties = time.perf_counter(), options.penalties or None
    try:
        recognizer = served.promising(**options.promise)
        decisions = recognizer.decide(
            **data, keep_invalid=True, penalties=penalties, explain=options.explain
        )
    except EncoderUnavailable as error:
        raise _refusal(503, error) from None
    except CognizanceError as error:
        raise _refusal(409, error) from None
    growth = _SLICE_SECONDS / max(time.perf_counter() - start, _SLICE_SECONDS / _MOST_GROWTH)
    # The alarm awaits the rate of rejections of the model's own promise.
    own = recognizer is served.recognizer or recognizer.cutoff == served.recognizer.cutoff
    watched = served.digest if own and not penalties else None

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
    table = _tabulated(decisions, jobs[0].call)
    known, valid = decisions.known.tobytes(), [why is None for why in problems.tolist()]
    unsure = decisions.positions.unsure

    results: list[Answer | Refusal | Job] = []
    for job, place in zip(jobs, places, strict=True):
        if not options.keep_invalid and False in valid[place]:
            row = valid[place].index(False)
            cause = f"In row {job.done + row}, {problems[place][row]}."
            results.append(Refusal(409, f"{cause} Correct or drop such rows, or set keep_invalid."))
            continue
        job = msgspec.structs.replace(
            job,
            done=job.done + place.stop - place.start,
            slice_size=job.slice_size * growth,
            parts=(*job.parts, table[place]),
            known=job.known + bytes(compress(known[place], valid[place])),
            unsure=job.unsure + (0 if unsure is None else int(unsure[place].sum())),
        )
        verdicts = Verdicts(watched, job.known, job.done - len(job.known), job.unsure)
        results.append(job if job.done < len(job) else Answer(job.write(), verdicts))
    return results


def _tabulated(decisions: Decisions, call: Call) -> Any:
    """Decisions beside any explanations, as an Arrow table or as a list of records."""
    explanations = decisions.explanations
    hidden = () if call.options.keep_invalid else ("problem",)
    if call.answer_type == JSON:
        records = decisions.to_records()
        for record, name in product(records, hidden):
            del record[name]
        if explanations is not None:
            for record, more in zip(records, explanations.to_records(), strict=True):
                record |= more
        return records
    table = decisions.to_arrow().drop_columns(hidden)
    if explanations is not None:
        more = explanation_columns(call.served.recognizer, explanations, table["label"].type)
        for name, column in more.items():
            table = table.append_column(name, column)
    return table


def _joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], pa.Table):
        return pa.concat_tables(parts)
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain(*parts))


def _refusal(status: int, error: CognizanceError) -> Refusal:
    # The advice names options of the model or of a file reader, which a caller cannot set.
    return Refusal(status, error.cause if isinstance(error, OptionError) else str(error))


def _fits_json(column: Any) -> bool:
    kind = column.type
    return bool(is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))
