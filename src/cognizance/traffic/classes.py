"""`add_class`, and what is measured for a class that the classifier has no column for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cognizance.data import Dataset
from cognizance.data.labels import UNKNOWN, Label, appearance, cells, marks_unknown
from cognizance.errors import CognizanceError
from cognizance.recognizer.model import Calibrated
from cognizance.traffic.stored_rows import stage_of
from cognizance.traffic.teaching import Labelled, Taught, teach
from cognizance.traffic.update import without_outdated
from cognizance.wording import counted


@dataclass(frozen=True, repr=False)
class AddedClass:
    """What is measured and what is promised for one taught class."""

    name: Label
    examples: int
    recognized: float
    """The share of its examples that get its label when each is left out in turn."""
    old_rows_taken: float
    """The share of calibration or reviewed rows of other classes that get its label."""
    promised: bool
    """Whether labelled rows of this class took part in setting the cut-off."""

    def __str__(self) -> str:
        promise = (
            "The false-rejection limit covers it."
            if self.promised
            else "The false-rejection limit holds for the old classes, but not yet for this one: "
            "for that, update or calibrate with labelled rows that include fresh ones of it."
        )
        return (
            f"{self.name!r} has {counted(self.examples, 'example')}. Left out in turn, "
            f"{self.recognized:.0%} of them get its label, and so do {self.old_rows_taken:.1%} of "
            f"the other calibration rows. {promise}"
        )

    def __repr__(self) -> str:
        return f"<AddedClass. {self}>"


def add_class(model: Calibrated, name: Any, rows: Dataset) -> Calibrated:
    """The model with these rows as examples of the class `name`, which may be a new one."""
    name, labelled = class_name(name), Labelled.of(model)
    rows.check()
    if not rows.scored.any():
        raise CognizanceError(
            f"A class takes at least one example; got {len(rows) and 'none with a known word'}."
        )
    position = position_of(model, name)
    rows = replace(rows, y=np.full(len(rows), len(model.classes) if position is None else position))
    if position is None:
        labelled = without_outdated(model, labelled.adding(model, [name]), rows)
    return teach(model, labelled.choosing(rows))


def added_classes(model: Calibrated) -> list[AddedClass]:
    """What is measured and what is promised for each added class."""
    if (taught := stage_of(model, Taught)) is None or not taught.classes:
        return []
    examples = taught.chosen.index
    if reviews := taught.reviews:
        known = reviews.rows.index != UNKNOWN
        answers, y = reviews.label[known], reviews.rows.index[known]
        examples = np.r_[examples, y]
    else:
        assert taught.claims is not None
        answers, y = model.held_out.values(taught.claims.claimant), model.held_out.index
    return [
        AddedClass(
            name,
            int(np.sum(examples == at)),
            float(taught.recognized[at]),
            float(np.sum(answers[y != at] == at) / max(np.sum(y != at), 1)),
            model.calibration.y is not None and at in model.calibration.y,
        )
        for at, name in enumerate(taught.classes, len(model.head_classes))
    ]


def class_name(given: Any) -> Label:
    name: Label = cells([given], "The class's name")[0]
    if marks_unknown(name):
        raise CognizanceError("The class needs a name: a text or a number.")
    return name


def position_of(model: Calibrated, name: Label) -> int | None:
    """Where the model has this class, or else one that looks the same."""
    for classes, wanted in (
        (model.classes, name),
        (map(appearance, model.classes), appearance(name)),
    ):
        if wanted in (found := list(classes)):
            return found.index(wanted)
    return None
