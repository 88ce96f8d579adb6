"""The graph's inputs, checked as `Dataset` checks them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cognizance.data.score_kinds import INVALID, SATURATED, ScoreKind, are_probabilities
from cognizance.export.rows import GraphBatch, squares
from cognizance.export.symbols import Tensor, unwrapped
from cognizance.export.translation import translated
from cognizance.recognizer.model import Fitted

_KINDS_IN_WORDS = {"raw": "raw logits", "sigmoid-logits": "the logits of sigmoids"}


class Input(NamedTuple):
    """One input of the graph: rows x `width` values of `dtype`, and a note on what they are."""

    dtype: Any
    width: int | str
    note: str = ""


class Check(NamedTuple):
    """The rows that pass a check, and the problem of the others."""

    valid: Tensor
    problem: str


class Source(NamedTuple):
    """What a graph starts from.

    Attributes:
        inputs: Its inputs, by name.
        read: From a block of each, by name, to a batch and its checks.
        facts: What a caller may need to know about them, for the file's metadata.
    """

    inputs: dict[str, Input]
    read: Callable[..., tuple[GraphBatch, list[Check]]]
    facts: dict[str, Any]


def array_source(model: Fitted) -> Source:
    """The arrays that the recognizer takes, each in the number type that it was made with."""
    layout, inputs, names = model.layout, {}, {}
    notes = {"logits": _KINDS_IN_WORDS.get(layout.kind, layout.kind)}
    for name, columns in (("embeddings", layout.embeddings), ("logits", layout.logits)):
        if columns:
            dtype = np.float32 if columns.single else np.float64
            inputs[name], names[name] = (
                Input(dtype, columns.width, notes.get(name, "")),
                columns.names,
            )
    return Source(inputs, partial(checked, model), {"columns": names})


def checked(
    model: Fitted, embeddings: Tensor = None, logits: Tensor = None
) -> tuple[GraphBatch, list[Check]]:
    """The rows as a batch in which invalid values are zero, and the checks, the first foremost."""
    checks = []
    if embeddings is not None:
        embeddings = embeddings.astype(np.float64)
        valid = np.isfinite(squares(embeddings))
        why = "embeddings hold NaN, infinity or a number too large to compute with"
        checks.append(Check(valid, why))
        embeddings = np.where(valid[:, None], embeddings, 0)
    if logits is not None:
        logits = _as_logits(logits, model.layout.kind)
        valid = (logits < np.inf).all(1) & (logits > -np.inf).any(1)
        checks.append(Check(valid, INVALID[model.layout.kind]))
        logits = np.where(valid[:, None], logits, 0)
    batch = GraphBatch(embeddings, logits)
    batch.sigmoid = model.layout.sigmoid
    if logits is None:
        batch.logits = translated(model.head, batch)
    return batch, checks


def _as_logits(given: Tensor, kind: ScoreKind) -> Tensor:
    """`score_kinds.as_logits`, rounded to the type of what was given, as it is there."""
    single_column = given.shape[1] == 1
    if kind == "sigmoids":
        values = given.astype(np.float64)
        # Runtimes differ on the logarithm of a negative number, and on NaN in a maximum.
        valid = (values >= 0) & (values <= 1)
        logits = np.clip(np.log(values) - np.log1p(-values), -SATURATED, SATURATED)
    elif kind == "probabilities":
        values = np.column_stack([1 - given, given]) if single_column else given
        values = values.astype(np.float64)
        valid, logits = unwrapped(are_probabilities(values))[:, None], np.log(values)
    else:
        return (np.column_stack([-given, given]) / 2 if single_column else given).astype(np.float64)
    return np.where(valid, logits, np.nan).astype(given.dtype).astype(np.float64)
