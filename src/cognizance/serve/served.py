"""A loaded, warm model, and the work of answering one request with it."""

import hashlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from cognizance.api import Recognizer, load
from cognizance.data.dataset import refuse
from cognizance.errors import CognizanceError
from cognizance.serve.arrow_bodies import read_arrow, write_arrow
from cognizance.serve.json_bodies import Inputs, read_json
from cognizance.serve.settings import Limits, Refusal
from cognizance.tables.matrices import is_text
from cognizance.workers import stamp
from cognizance.workflows.decide import decide_chunk
from cognizance.workflows.rows import from_arrow

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"


class Form(NamedTuple):
    """The media types of a request and of its answer, and what becomes of an invalid row."""

    given: str
    wanted: str
    keep_invalid: bool


_USUAL = Form(JSON, JSON, keep_invalid=False)


class Verdicts(NamedTuple):
    """What the counts and the monitor need to know of one request."""

    model: str
    known: bytes
    """One boolean for each valid row."""
    invalid: int


Answer: TypeAlias = tuple[bytes, Verdicts]


@dataclass(frozen=True, eq=False)
class Served:
    recognizer: Recognizer
    inputs: Inputs
    digest: str
    stamp: tuple[int, ...]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Load the model and answer with it, so that no request waits for compiling."""
        while True:
            before, recognizer = stamp(path), load(path)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if stamp(path) == before:
                break
        recognizer.require_cutoff()
        served = cls(recognizer, Inputs.of(recognizer), digest, before)
        served._warm_up()
        return served

    def answer(self, body: bytes, form: Form, limits: Limits) -> Answer:
        try:
            if form.given == JSON:
                return self._answer_json(read_json(body, self.inputs, limits), form)
            return self._answer_arrow(read_arrow(body, limits), form)
        except CognizanceError as error:
            raise Refusal(409, str(error)) from None

    def answer_together(
        self, bodies: list[bytes], form: Form, limits: Limits
    ) -> list[Answer] | None:
        """Several requests for little more than the cost of one; `None` if each must go alone."""
        # Logits go alone: whether they are really probabilities is judged by the whole call.
        if form != _USUAL or self.inputs.forms[0] not in (("texts",), ("embeddings",)):
            return None
        (name,) = self.inputs.forms[0]
        try:
            calls = [read_json(body, self.inputs, limits) for body in bodies]
            if any(len(call.get("ids", call[name])) != len(call[name]) for call in calls):
                return None
            data: dict[str, Any] = {name: [row for call in calls for row in call[name]]}
            records = iter(self.recognizer.decide(**data).to_records())
        except Exception:  # alone, the request at fault gets its own answer
            return None
        answers = []
        for call in calls:
            own = list(islice(records, len(call[name])))
            if "ids" in call:
                own = [{"id": id_} | row for id_, row in zip(call["ids"], own, strict=True)]
            verdicts = Verdicts(self.digest, bytes(row["known"] for row in own), 0)
            answers.append((msgspec.json.encode({"decisions": own}), verdicts))
        return answers

    def _answer_json(self, data: dict[str, Any], form: Form) -> Answer:
        decisions = self.recognizer.decide(keep_invalid=form.keep_invalid, **data)
        known = decisions.known
        if decisions.problem is not None:
            known = known[np.array([why is None for why in decisions.problem], bool)]
        verdicts = Verdicts(self.digest, known.tobytes(), len(decisions) - len(known))
        if form.wanted == ARROW:
            return write_arrow(decisions.to_arrow()), verdicts
        return msgspec.json.encode({"decisions": decisions.to_records()}), verdicts

    def _answer_arrow(self, batch: Any, form: Form) -> Answer:
        try:
            table = from_arrow(batch, self.recognizer)
        except CognizanceError as error:
            raise Refusal(422, getattr(error, "cause", str(error))) from None
        except pa.ArrowException:
            raise Refusal(422, "A column has an Arrow type that cannot be converted.") from None
        if form.wanted == JSON and table.id_column is not None and not _fits_json(table.id_column):
            raise Refusal(422, "JSON cannot hold ids of this type. Accept Arrow, or send text.")
        decisions = decide_chunk(self.recognizer, table)
        valid = decisions["problem"].is_null().to_numpy()
        if not form.keep_invalid:
            # After a colon, a problem quotes its cell.
            problems = {row: decisions["problem"][row] for row in np.flatnonzero(~valid).tolist()}
            refuse({row: why.as_py().partition(": ")[0] for row, why in problems.items()})
            decisions = decisions.drop_columns("problem")
        known = decisions["known"].to_numpy()[valid]
        verdicts = Verdicts(self.digest, known.tobytes(), len(valid) - len(known))
        if form.wanted == ARROW:
            return write_arrow(decisions), verdicts
        return msgspec.json.encode({"decisions": decisions.to_pylist()}), verdicts

    def _warm_up(self) -> None:
        random = np.random.default_rng(0)
        for n_rows in (1, 9):
            rows = {
                name: ["Is the service warm?"] * n_rows
                if name == "texts"
                else random.normal(size=(n_rows, self.inputs.widths[name]))
                for name in self.inputs.forms[0]
            }
            self._answer_json(rows, Form(JSON, ARROW, keep_invalid=True))


def _fits_json(column: Any) -> bool:
    kind = column.type
    return bool(is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind))
