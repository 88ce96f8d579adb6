"""Which column, if any, holds a table's raw input, and what the recognizer gets from it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cognizance.data.labels import listing
from cognizance.encoders.raw import items_of
from cognizance.errors import CognizanceError
from cognizance.recognizer.model import Fitted, Settings
from cognizance.tables.columns import ColumnOptions, Plan, has_numbers, key, one_column
from cognizance.tables.formats.images import PATHS
from cognizance.tables.formats.source import Piece
from cognizance.tables.matrices import plain

_TEXTS_IN_PIECE = 8192


def with_text_column(options: ColumnOptions, model: Settings | None) -> ColumnOptions:
    """The options, with the text column that the model was made from unless they name one."""
    remembered = model.columns.get("text") if model else None
    return replace(options, text=options.text or remembered)


def raw_plan(
    names: Sequence[str],
    options: ColumnOptions,
    model: Settings | None,
    *,
    labels: bool,
    images: bool,
) -> Plan | None:
    """`None` where numbers are to be read. Only a folder's own listing can be `images`."""
    encoder = model and model.encoder
    if images or options.text:
        kind = "images" if images else "texts"
        if isinstance(model, Fitted) and (takes := encoder and encoder.kind) != kind:
            raise CognizanceError(f"This model takes {takes or 'a table of numbers'}, not {kind}.")
    elif isinstance(model, Fitted) and not (encoder and encoder.kind == "texts"):
        return None

    column = PATHS if images else _text_column(names, options, model)
    if column is None:
        return None
    id_, label = one_column(names, options.id, "id"), one_column(names, options.label, "label")
    return Plan((), id_, label if labels else None, ("images" if images else "texts", column))


def _text_column(
    names: Sequence[str], options: ColumnOptions, model: Settings | None
) -> str | None:
    encoder, fitted = model and model.encoder, isinstance(model, Fitted)
    if not (options.text or encoder) and has_numbers(names, options):
        return None
    wanted = with_text_column(options, model).text
    if not options.text and wanted and key(wanted) not in map(key, names):
        wanted = None
    column = one_column(names, wanted, "text")
    remembered = with_text_column(options, model).text or "text"
    if column is None and encoder and not (fitted and has_numbers(names, options)):
        raise CognizanceError(
            f"There is no column {remembered!r} among {listing(names, 8)}. "
            "Name the one that holds the texts with --text-column."
        )
    return column


def in_small_pieces(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """A few megabytes of text take minutes to encode, and a gigabyte once encoded."""
    before = 0.0
    for table, problems, done in pieces:
        for start in range(0, max(len(table), 1), _TEXTS_IN_PIECE):
            part = table.slice(start, _TEXTS_IN_PIECE)
            own = {r - start: why for r, why in problems.items() if 0 <= r - start < len(part)}
            yield Piece(
                part, own, before + (done - before) * (start + len(part)) / (len(table) or 1)
            )
        before = done


def raw_data(piece: Piece, plan: Plan) -> dict[str, Any]:
    """A malformed row has no text, so that it is never known."""
    assert plan.raw is not None
    kind, name = plan.raw
    column = plain(piece.table.column(name))
    if kind == "images":
        return {kind: list(map(os.fsdecode, column.to_pylist()))}
    if pa.types.is_nested(column.type):
        raise CognizanceError(f"The column {name!r} must hold one text a row; got {column.type}.")
    texts = items_of("texts", column.cast(pa.string()))
    return {kind: [None if row in piece.problems else text for row, text in enumerate(texts)]}
