"""`add_class`: which rows a new class is taught from, and what is then measured for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cognizance.data import Dataset
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import Label, appearance, cells, marks_unknown
from cognizance.errors import CognizanceError
from cognizance.recognizer.decide import scores
from cognizance.recognizer.model import Calibrated
from cognizance.traffic import teaching
from cognizance.traffic.stored_rows import as_features, recalibrated, stage_of, with_rows_set_aside
from cognizance.traffic.teaching import Taught


@dataclass(frozen=True, repr=False)
class AddedClass:
    """What is measured and what is promised for one taught class."""

    name: Label
    examples: int
    recognized: float
    """The share of its examples that get its label when each is left out in turn."""
    old_rows_taken: float
    """The share of calibration rows of other classes that get its label."""
    promised: bool
    """Whether labelled rows of this class took part in setting the cut-off."""

    def __str__(self) -> str:
        promise = (
            "The false-rejection limit covers it."
            if self.promised
            else "The false-rejection limit holds for the old classes, but not yet for this one: "
            "for that, calibrate with labelled rows that include fresh ones of it."
        )
        return (
            f"{self.name!r} has {self.examples:,} examples. Left out in turn, "
            f"{self.recognized:.0%} of them get its label, and so do {self.old_rows_taken:.1%} of "
            f"the other calibration rows. {promise}"
        )

    def __repr__(self) -> str:
        return f"<AddedClass. {self}>"


def add_class(model: Calibrated, name: Any, rows: Dataset) -> Calibrated:
    """The model with these rows as examples of the class `name`, which may be an added one."""
    before = stage_of(model, Taught)
    classes, position = _named(model, name, before.classes if before else ())
    rows.check()
    usable = np.random.default_rng(0).permutation(np.flatnonzero(rows.scored))
    given = as_features(rows.take(usable[: teaching.MOST_EXAMPLES])).embeddings
    examples, y = teaching.with_examples(before, given, position)
    if model.examples is None:
        model = with_rows_set_aside(model, "Without training rows, add_class")

    known = model.examples.sample.joined(model.set_aside) if model.examples else model.set_aside
    old = as_features(known)
    are_examples = Fingerprints.of(Dataset({"embeddings": examples})).reused(old)
    old = old.take((old.index < len(model.layout.classes)) & ~are_examples)
    if not len(old):
        raise CognizanceError("These examples are the rows of the old classes. Pass new rows.")
    level = float(np.median(scores(replace(model, stages=()), known)))
    taught = teaching.teach(classes, examples, y, old, rows.has_embeddings, level)
    stages = (*(stage for stage in model.stages if stage is not before), taught)
    return recalibrated(replace(model, stages=stages), ~taught.learnt_from(model.held_out))


def added_classes(model: Calibrated) -> list[AddedClass]:
    """What is measured and what is promised for each added class."""
    if (taught := stage_of(model, Taught)) is None:
        return []
    claims, y = model.held_out.values(taught.claims), model.held_out.index
    return [
        AddedClass(
            name,
            int(np.sum(taught.y == at)),
            float(taught.recognized[at]),
            float(np.sum(claims[y != own] == at) / max(np.sum(y != own), 1)),
            model.calibration.y is not None and own in model.calibration.y,
        )
        for at, name in enumerate(taught.classes)
        for own in [len(model.layout.classes) + at]
    ]


def _named(model: Calibrated, name: Any, added: tuple[Label, ...]) -> tuple[tuple[Label, ...], int]:
    """The added classes, with this one among them, and its position."""
    (name,) = cells([name], "The class's name")
    if marks_unknown(name):
        raise CognizanceError("The new class needs a name: a text or a number.")
    if appearance(name) in map(appearance, model.layout.classes) or name in model.layout.classes:
        raise CognizanceError(
            f"{name!r} is one of the classifier's own classes. Choose another name, or fit again "
            "with these rows among the training rows."
        )
    texts = list(map(appearance, added))
    if appearance(name) in texts:
        return added, texts.index(appearance(name))
    return (*added, name), len(added)
