"""How far a review has come, and what its labels can promise."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from cognizance.calibration import Promise
from cognizance.evaluation.estimates import share
from cognizance.review.marks import Mark
from cognizance.wording import counted

_FEWEST_TO_PROMISE = 3


@dataclass(frozen=True)
class Progress:
    """The counts of all rows. The two sentences speak of the random sample alone."""

    rows: int
    known: int
    unknown: int
    skipped: int
    enough: bool
    """Whether the sample's known rows can keep the recognizer's promise."""
    promise: str
    unknown_share: str

    @classmethod
    def of(
        cls,
        marks: Sequence[Mark],
        random: Mapping[int, Hashable],
        promise: Promise,
        classes: Sequence[str],
    ) -> "Progress":
        """`random` has the rows of the sample, each with a key that its copies or group share."""
        counts, drawn = (
            Counter(mark.review for mark in part) for part in (marks, [marks[at] for at in random])
        )
        units = {(unit, marks[at].label) for at, unit in random.items() if marks[at].label}
        known, judged = len({unit for unit, _ in units}), drawn["known"] + drawn["unknown"]
        if promise.per_class:
            sizes = Counter(label for _, label in units)
            known = min(sizes[name] for name in classes)
        statement = _statement(known, promise) if random else _CHOSEN
        estimate = ""
        if judged:
            part = share(drawn["unknown"], judged)
            estimate = (
                f"{part:.0%} of the traffic is unknown (95% interval {part.low:.0%} to "
                f"{part.high:.0%})."
            )
        tallies = counts["known"], counts["unknown"], counts["skipped"]
        return cls(len(marks), *tallies, known >= promise.rows_needed, statement, estimate)

    @property
    def reviewed(self) -> int:
        return self.known + self.unknown + self.skipped

    def __str__(self) -> str:
        counts = f"{self.known:,} known, {self.unknown:,} unknown, {self.skipped:,} skipped"
        reviewed = f"Reviewed {self.reviewed:,} of {counted(self.rows, 'row')}: {counts}."
        return " ".join(filter(None, [reviewed, self.promise, self.unknown_share]))


_CHOSEN = "These rows were chosen, not drawn at random. They teach, but set no cut-off."


def _statement(known: int, promise: Promise) -> str:
    where = " in the smallest class" if promise.per_class else ""
    have = f"{counted(known, 'distinct known row')}{where}"
    if known >= promise.rows_needed:
        return (
            f"{have} can promise {promise}. More catch more unknowns, and make up for near copies."
        )
    needed = counted(promise.rows_needed - known, "more known row") + where
    if known < _FEWEST_TO_PROMISE:
        return f"It takes {needed} to promise {promise}."
    limit = f"{100 * promise.false_rejection:.4g}%"
    return f"{have} can promise {promise.supported_by(known)}. For {limit}, it takes {needed}."
