"""The rows that the recognizer got most wrong."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.data.labels import UNKNOWN, Label
from cognizance.decisions import Explanations
from cognizance.evaluation.metrics import Outcomes

Kind: TypeAlias = Literal["missed unknown", "false rejection", "wrong class"]
EACH = 8
"""How many mistakes of each kind are kept."""


@dataclass(frozen=True)
class Mistake:
    """`position` counts test rows from 0. The last four fields are those of `explain`."""

    kind: Kind
    position: int
    id: Any
    true_label: Label | None
    label: Label | None
    best_guess: Label
    class_probability: float
    familiarity: float
    p_value: float
    objection: str | None
    nearest_id: Any = None
    nearest_label: Label | None = None
    reason: str | None = None


class Worst(NamedTuple):
    kinds: list[Kind]
    rows: Index


def worst(outcomes: Outcomes, answered: Mask, class_probability: Vector) -> Worst:
    """Most familiar missed unknowns, least familiar false rejections, surest wrong classes."""
    known, accepted = outcomes.truth != UNKNOWN, outcomes.accepted
    wrong = known & answered & (outcomes.guess != outcomes.truth)
    found: dict[Kind, Index] = {
        "missed unknown": _lowest(~known & answered, outcomes.familiarity, -1),
        "false rejection": _lowest(known & ~accepted, outcomes.familiarity, 1),
        "wrong class": _lowest(wrong, class_probability, -1),
    }
    kinds = [kind for kind, rows in found.items() for _ in range(len(rows))]
    return Worst(kinds, np.concatenate(list(found.values())))


def _lowest(chosen: Mask, values: Vector, sign: int) -> Index:
    (rows,) = chosen.nonzero()
    keys = sign * values[rows]
    few = keys.argpartition(EACH)[:EACH] if len(rows) > EACH else np.arange(len(rows))
    return rows[few[np.lexsort((few, keys[few]))]]


def explained(facts: dict[str, list[Any]], explanations: Explanations) -> list[Mistake]:
    """`facts` holds the fields that `explain` does not give."""
    columns = {**facts, "objection": explanations.objection.tolist()}
    if explanations.reason is not None:
        columns["reason"] = explanations.reason.tolist()
    for name in ("nearest_id", "nearest_label"):
        if (nearest := getattr(explanations, name)) is not None:
            columns[name] = nearest[:, 0].tolist()
    rows = zip(*columns.values(), strict=True)
    return [Mistake(**dict(zip(columns, row, strict=True))) for row in rows]
