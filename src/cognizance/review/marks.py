"""What the cells `label` and `review` say about a row, and what a reviewer may write in them."""

from collections.abc import Sequence
from typing import NamedTuple

from cognizance.api import Recognizer
from cognizance.data.labels import MISSING_MARKS, Label, appearance, marks_unknown
from cognizance.errors import CognizanceError
from cognizance.tables.sheet import Sheet
from cognizance.traffic.update import NAMES_FOR_UNKNOWN
from cognizance.workflows.reviewed import reviews_in

REVIEWS = "known", "unknown", "skipped"
LONGEST_NAME = 200


class Mark(NamedTuple):
    """One of `REVIEWS`, with a class if it is "known". It is empty until the row is reviewed."""

    review: str = ""
    label: str = ""


def marks_of(sheet: Sheet, recognizer: Recognizer) -> list[Mark]:
    cells = zip(reviews_in(sheet, recognizer)[0], sheet.column("label"), strict=True)
    return [Mark(review, label.strip() * (review == "known")) for review, label in cells]


def class_named(name: str, classes: Sequence[str], unknown_label: Label | None) -> str:
    """The class that a reviewer means: one of `classes` however it is typed, or else a new one."""
    if name in classes:
        return name
    look = appearance(name)
    if same := [other for other in classes if appearance(other).casefold() == look.casefold()]:
        return same[0]
    reserved = look in MISSING_MARKS or look.casefold() in (*NAMES_FOR_UNKNOWN, "skipped")
    if reserved or marks_unknown(name, unknown_label):
        raise CognizanceError("That name would be read as no class at all. Choose another.")
    if len(look) > LONGEST_NAME or any(c < " " or "\ud800" <= c <= "\udfff" for c in look):
        raise CognizanceError(f"A class's name is plain text, of {LONGEST_NAME} letters at most.")
    return look
