"""The path from a request's body to its answer: read the rows, decide them, write the decisions."""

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


@dataclass(eq=False)
class Job:
    """The rows of one request."""

    call: Call
    data: dict[str, Any]
    """The rows, as keyword arguments of `Recognizer.decide`."""
    ids: Any
    """A list if the body was JSON, an Arrow array if it was Arrow, or `None`."""
    problems: dict[int, str] = field(default_factory=dict)
    """Why some rows could not be read."""

    def __len__(self) -> int:
        return len(next(iter(self.data.values())))

    def write(self, decisions: Any, verdicts: Verdicts) -> Answer:
        """The answer that holds these decisions, which are an Arrow table or a list of records."""
        ids, from_json = self.ids, self.call.body_type == JSON
        if self.call.answer_type == ARROW:
            if ids is not None:
                ids = _Ids(id=np.array(ids, object)).to_arrow()["id"] if from_json else ids
                decisions = decisions.add_column(0, "id", ids)
            return Answer(write_arrow(decisions), verdicts)
        if ids is not None:
            ids = ids if from_json else ids.to_pylist()
            decisions = [{"id": id_} | row for id_, row in zip(ids, decisions, strict=True)]
        return Answer(msgspec.json.encode({"decisions": decisions}), verdicts)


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
        table = from_arrow(read_arrow(body, limits), call.served.recognizer)
    except CognizanceError as error:
        raise _refusal(422, error) from None
    except pa.ArrowException:
        raise Refusal(422, "A column has an Arrow type that cannot be converted.") from None
    if call.answer_type == JSON and table.id_column is not None and not _fits_json(table.id_column):
        raise Refusal(422, "JSON cannot hold ids of this type. Accept Arrow, or send text.")
    return Job(call, table.data, table.id_column, table.problems)


def decide(jobs: Sequence[Job]) -> list[Answer | Refusal]:
    """Answer jobs that have the same call and fields, with one call of the recognizer."""
    served, _, answer_type, options = jobs[0].call
    data = {name: _joined([job.data[name] for job in jobs]) for name in jobs[0].data}
    try:
        decisions = served.recognizer.decide(**data, keep_invalid=True)
    except CognizanceError as error:
        raise _refusal(409, error) from None
    problems = decisions.problem
    assert problems is not None
    places, end = [], 0
    for job in jobs:
        for row, why in job.problems.items():
            # After a colon, a problem quotes its cell, which a refusal must not do.
            problems[end + row] = why if options.keep_invalid else why.partition(": ")[0]
        places.append(slice(end, end := end + len(job)))
    if not options.keep_invalid:
        decisions = replace(decisions, problem=None)
    rows = decisions.to_arrow() if answer_type == ARROW else decisions.to_records()
    valid = np.array([why is None for why in problems], bool)

    def answer(job: Job, place: slice) -> Answer | Refusal:
        known = decisions.known[place][valid[place]]
        invalid = len(job) - len(known)
        if invalid and not options.keep_invalid:
            row = int(valid[place].argmin())
            return Refusal(409, f"In row {row}, {problems[place][row]}. Correct or drop such rows.")
        return job.write(rows[place], Verdicts(served.digest, known.tobytes(), invalid))

    return list(map(answer, jobs, places))


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain(*parts))


def _refusal(status: int, error: CognizanceError) -> Refusal:
    # A caller cannot set the options that the advice names.
    return Refusal(status, error.cause if isinstance(error, OptionError) else str(error))


def _fits_json(column: Any) -> bool:
    kind = column.type
    return bool(is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))
