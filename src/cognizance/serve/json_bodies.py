"""JSON requests: what a model takes, and a reader that counts before it allocates."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypedDict

import msgspec
import numpy as np

from cognizance.api import Recognizer
from cognizance.arrays import Matrix
from cognizance.lazy import lazy
from cognizance.serve.settings import Limits, Refusal, too_many_rows
from cognizance.tabular.encoder import TableEncoder
from cognizance.tabular.schema import Schema

_MATRICES = ("embeddings", "logits", "probabilities")
_ABSENT = msgspec.Raw(b"null")
_ITEM = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^\s,\[\]"]++')
_TEXT_OR_RECORD = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(\{)')


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    embeddings: msgspec.Raw = _ABSENT
    logits: msgspec.Raw = _ABSENT
    probabilities: msgspec.Raw = _ABSENT
    texts: msgspec.Raw = _ABSENT
    images: msgspec.Raw = _ABSENT
    table: msgspec.Raw = _ABSENT
    ids: msgspec.Raw = _ABSENT


FIELDS = _Body.__struct_fields__
_BODY = msgspec.json.Decoder(_Body)
LIST_TYPES: dict[str, Any] = {
    "texts": list[str],
    "images": list[bytes],
    "ids": list[str | int | float],
}
_DECODERS = {name: msgspec.json.Decoder(LIST_TYPES.get(name, list[list[float]])) for name in FIELDS}
_WANTED = {
    "texts": "a list of strings",
    "images": "a list of files in base64",
    "ids": "a list of strings or numbers",
}


@dataclass(frozen=True)
class Inputs:
    """What one model takes. Both the reader and the OpenAPI description follow it."""

    forms: tuple[tuple[str, ...], ...]
    """Each set of fields that makes a whole request."""
    widths: dict[str, int]
    ignored: tuple[str, ...]
    """Matrices that the model has no use for, as a table may have columns to spare."""
    schema: Schema | None = None
    """The columns of `table`."""

    @classmethod
    def of(cls, recognizer: Recognizer) -> Self:
        layout, encoder = recognizer.layout, recognizer.model.encoder
        assert layout is not None
        if isinstance(encoder, TableEncoder) and encoder.kind == "table":
            return cls((("table",),), {}, _MATRICES, encoder.schema)
        forms: list[tuple[str, ...]] = [("embeddings",) if layout.embeddings else ()]
        widths = {"embeddings": layout.embeddings.width} if layout.embeddings else {}
        if layout.logits:
            forms = [(*forms[0], name) for name in ("logits", "probabilities")]
            widths |= dict.fromkeys(("logits", "probabilities"), layout.logits.width)
        if encoder and encoder.kind:
            forms.insert(0, (encoder.kind,))
        ignored = tuple(name for name in _MATRICES if name not in widths)
        return cls(tuple(forms), widths, ignored)

    @lazy
    def records(self) -> Any:
        """The type of `table`: every record has every column, with null for a gap."""
        cell = str | int | float | bool | None
        cells = dict.fromkeys(self.schema.types if self.schema else (), cell)
        return list[TypedDict("Record", cells)]  # type: ignore[misc,operator]

    def serves_clients_of(self, other: Self) -> bool:
        if self.schema and other.schema:
            return self.schema.types.items() <= other.schema.types.items()
        return set(other.forms) <= set(self.forms) and other.widths.items() <= self.widths.items()

    def __str__(self) -> str:
        def named(name: str) -> str:
            return f"{name} ({self.widths[name]} columns)" if name in self.widths else name

        return ", or ".join(" with ".join(map(named, form)) for form in self.forms)


def read_json(body: bytes, inputs: Inputs, limits: Limits) -> dict[str, Any]:
    """The keyword arguments for `decide`."""
    every = msgspec.structs.asdict(_fields(body.removeprefix(BOM_UTF8), inputs))
    sent = {name: raw for name, raw in every.items() if raw != _ABSENT}
    fields = {name: raw for name, raw in sent.items() if name not in inputs.ignored}
    if fields.keys() - {"ids"} not in map(set, inputs.forms):
        found = " with ".join(name for name in sent if name != "ids") or "no rows"
        raise Refusal(422, f"This model takes {inputs}. The request holds {found}.")
    data = {
        name: _records(bytes(raw), inputs, limits)
        if name == "table"
        else _list(name, bytes(raw), limits)
        if name in LIST_TYPES
        else _matrix(name, bytes(raw), inputs.widths[name], limits)
        for name, raw in fields.items()
    }
    first, *others = data
    for name in others:
        if len(data[name]) != len(data[first]):
            counts = f"{len(data[first])} rows but {len(data[name])} {name}"
            raise Refusal(409, f"There are {counts}. Send one for each row of {first}.")
    return data


def _fields(body: bytes, inputs: Inputs) -> _Body:
    try:
        return _BODY.decode(body)
    except msgspec.ValidationError:
        raise Refusal(
            422, f"The body must be a JSON object with {inputs}, perhaps ids, and no other field."
        ) from None
    except msgspec.DecodeError as error:
        raise Refusal(
            400, f"The body cannot be read. {error}. Note that JSON has no NaN or Infinity."
        ) from None
    except RecursionError:
        raise Refusal(400, "The body is nested too deeply. Rows are lists of numbers.") from None


def _list(name: str, text: bytes, limits: Limits) -> Any:
    if text.count(b",") >= limits.rows and any(islice(_ITEM.finditer(text), limits.rows, None)):
        raise too_many_rows(limits)
    return _decoded(name, text)


def _records(text: bytes, inputs: Inputs, limits: Limits) -> Any:
    starts = (found for found in _TEXT_OR_RECORD.finditer(text) if found[1])
    if text.count(b"{") > limits.rows and any(islice(starts, limits.rows, None)):
        raise too_many_rows(limits)
    try:
        return msgspec.json.decode(text, type=inputs.records)
    except (msgspec.DecodeError, UnicodeError) as error:
        wanted = "a list of records that have every column, with null for a gap"
        raise Refusal(422, f"table must be {wanted}. {error}.".replace("`$", "`table")) from None


def _matrix(name: str, text: bytes, width: int, limits: Limits) -> Matrix:
    # Decoded, a number takes 32 bytes, however few it took to write.
    if len(text) > limits.rows:
        if text.count(b"[") > limits.rows + 1:
            raise too_many_rows(limits)
        if len(text) > 2 * limits.rows * width and text.count(b",") >= limits.rows * width:
            raise Refusal(413, f"{name} holds more than {limits.rows:,} rows of {width} numbers.")
    rows = _decoded(name, text)
    for at, row in enumerate(rows):
        if len(row) != width:
            raise Refusal(422, f"{name} must have {width} columns; row {at} has {len(row)}.")
    return np.array(rows, np.float64).reshape(len(rows), width)


def _decoded(name: str, text: bytes) -> Any:
    try:
        return _DECODERS[name].decode(text)
    except msgspec.DecodeError as error:  # it names types and positions, never a value
        wanted = _WANTED.get(name, "a list of rows, each a list of numbers")
        raise Refusal(422, f"{name} must be {wanted}. {error}.".replace("$", name)) from None
