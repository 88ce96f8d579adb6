"""Test labels as class positions. A label that is no class marks an unknown row."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Array, Index, Mask
from cognizance.data.labels import (
    UNKNOWN,
    Label,
    appearance,
    cells,
    marks_unknown,
    text_of,
)
from cognizance.errors import CognizanceError
from cognizance.evaluation.estimates import Estimate, shares
from cognizance.recognizer.model import Fitted
from cognizance.wording import counted

_NAMED = 8


class OtherLabel(NamedTuple):
    """A test label that is no class of the recognizer."""

    label: Label
    rows: int
    unknowns_missed: Estimate


@dataclass(frozen=True, eq=False)
class Truth:
    """Row i has the label `distinct[codes[i]]`, whose class position is `positions[codes[i]]`.

    The labels that only say "unknown" are all `None` here.
    """

    distinct: list[Any]
    positions: Index
    codes: Index

    @classmethod
    def of(cls, labels: Any, model: Fitted, n_rows: int) -> "Truth":
        if labels is None:
            raise CognizanceError("Pass labels=: each row's class, or None for an unknown row.")
        if (
            not (isinstance(labels, np.ndarray) and labels.shape == (n_rows,))
            or labels.dtype == "O"
        ):
            labels = cells(labels, "labels", n_rows)
        distinct, codes = factorized(labels)
        positions, unknown_label = model.positions_of(distinct, strict=False), model.unknown_label
        for at in np.flatnonzero(positions == UNKNOWN):
            if marks_unknown(distinct[at], unknown_label) or appearance(distinct[at]) == "-1":
                distinct[at] = None
        return cls(distinct, positions, codes)

    def other_labels(self, accepted: Mask) -> list[OtherLabel]:
        """Most rows first. The labels that always mean unknown are left out."""
        chosen = [
            at
            for at in np.flatnonzero(self.positions == UNKNOWN).tolist()
            if self.distinct[at] is not None
        ]
        if not chosen:
            return []
        rows = np.bincount(self.codes, minlength=len(self.distinct))
        chosen.sort(key=lambda at: -rows[at])
        missed = np.bincount(self.codes[accepted], minlength=len(rows))
        return [
            OtherLabel(self.distinct[at], int(rows[at]), rate)
            for at, rate in zip(chosen, shares(missed[chosen], rows[chosen]), strict=True)
            if rate is not None
        ]


def factorized(values: Array | list[Any]) -> tuple[list[Any], Index]:
    """The distinct values, and each value's position among them."""
    if isinstance(values, np.ndarray):
        if (
            values.dtype.kind == "i"
            and len(values)
            and -1 <= values.min() <= values.max() < 1 << 20
        ):
            shifted = np.add(values, 1, dtype=np.intp)
            present = np.bincount(shifted) > 0
            return (present.nonzero()[0] - 1).tolist(), (present.cumsum() - 1)[shifted]
        if values.dtype.kind == "f":  # as Python floats, each NaN would be a value of its own
            found = np.unique(values)
            return found.tolist(), found.searchsorted(values)
        values = cells(values, "labels")
    position = {value: at for at, value in enumerate(dict.fromkeys(values))}
    return list(position), np.fromiter(map(position.__getitem__, values), np.intp, len(values))


def note_on(others: list[OtherLabel], classes: list[Label]) -> str:
    """Name the labels that are no class, so that a typo is seen."""
    texts = {name.strip().casefold(): name for name in classes if isinstance(name, str)}
    # A typo is rare and looks like a class, so look for one among the rarest labels too.
    looked_at = {other.label: other for other in others[:_NAMED] + others[-_NAMED:]}
    hints = {
        label: f", close to the class {texts[match]!r}"
        for label in looked_at
        for match in get_close_matches(text_of(label).strip().casefold()[:200], texts, 1, 0.85)
    }
    named = sorted(looked_at.values(), key=lambda other: other.label not in hints)[:_NAMED]
    listed = ", ".join(
        f"{other.label!r:.60} ({counted(other.rows, 'row')}{hints.get(other.label, '')})"
        for other in named
    )
    more = f" and {len(others) - len(named):,} more" if len(others) > len(named) else ""
    return (
        f"Counted as unknown: {counted(sum(other.rows for other in others), 'row')} with "
        f"{counted(len(others), 'label')} that the recognizer has no class for: {listed}{more}."
    )
