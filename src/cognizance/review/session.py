"""One run of the review page: which rows come next, and each label on its way to the file."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cognizance.api import Recognizer
from cognizance.data.labels import text_of
from cognizance.errors import CognizanceError
from cognizance.review.drawing import opened, random_rows
from cognizance.review.hints import Hints, Training
from cognizance.review.marks import REVIEWS, class_named, marks_of
from cognizance.review.progress import Progress
from cognizance.tables.sheet import guarded
from cognizance.workflows.to_review import FILLED_IN

_GROUP_ROWS_SHOWN = 48
_GROUP_ROWS_JUDGED = 8
_RECENT = 5

Cells = dict[int, dict[str, str]]


class Session:
    """A file of reviews, open for labelling. Call it from one thread at a time.

    A step is what one key labels: a row, or the like-marked rows of a group from `discover`. The
    next step is always at the first row without a review, so that what has been reviewed of a
    random sample is itself a random sample.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        path: Path,
        training: Training | None = None,
        encoding: str | None = None,
    ) -> None:
        self._recognizer, self._path, self._training = recognizer, path, training
        self._encoding, self._unknown_label = encoding, recognizer.model.unknown_label
        self._edition = 0
        self._read()

    def _read(self) -> None:
        sheet = opened(self._path, self._encoding)
        marks = marks_of(sheet, self._recognizer)
        self._hints = Hints(self._recognizer, sheet, self._training)
        self._sheet, self._marks = sheet, marks
        self._random = {row: self._hints.unit(row) for row in random_rows(sheet)}
        self._groups, self._evidence = sheet.column("group"), sheet.column("evidence")
        for row in self._random:
            self._groups[row] = ""
        self._history: list[Cells] = []
        self._edition += 1

    @property
    def progress(self) -> Progress:
        promise, classes = self._recognizer.model.promise, self._own_classes
        return Progress.of(self._marks, self._random, promise, classes)

    @property
    def _own_classes(self) -> list[str]:
        return list(map(text_of, self._recognizer.classes))

    @property
    def _new_classes(self) -> list[str]:
        """The labels in the file that the recognizer lacks, in the order of their first use."""
        own = set(self._own_classes)
        return [
            name
            for name in dict.fromkeys(m.label for m in self._marks if m.label)
            if name not in own
        ]

    def view(self, row: int | None = None) -> dict[str, Any]:
        """All that the page shows, at the step of a reviewed `row` or else at the next step."""
        if not self._sheet.is_current():
            self._read()
        steps: dict[Any, list[int]] = {}
        for at, (mark, group) in enumerate(zip(self._marks, self._groups, strict=True)):
            steps.setdefault((group, mark) if group else at, []).append(at)
        done = [rows for rows in steps.values() if self._marks[rows[0]].review]
        waiting = [rows for rows in steps.values() if not self._marks[rows[0]].review]
        place = next((at for at, rows in enumerate(done) if row in rows), len(done))
        rows = [*done, *waiting, []][place]
        return {
            "file": self._path.name,
            "edition": self._edition,
            "step": self._step(rows) if rows else None,
            "earlier": done[place - 1][0] if place else None,
            "later": done[place + 1][0] if place + 1 < len(done) else None,
            "recent": [self._summary(rows) for rows in reversed(done[-_RECENT:])],
            "can_undo": bool(self._history),
            "classes": self._own_classes,
            "new_classes": self._new_classes,
            "progress": asdict(self.progress),
        }

    def _step(self, rows: list[int]) -> dict[str, Any]:
        first, group = rows[0], self._groups[rows[0]]
        # A group's rows run from the most typical to the least, and the page shows the whole range.
        places = np.linspace(0, len(rows) - 1, min(len(rows), _GROUP_ROWS_SHOWN)).round()
        return self._hints.opinion(rows[:_GROUP_ROWS_JUDGED]) | {
            "first": first,
            "size": len(rows),
            "items": [self._hints.shown(rows[int(at)], large=not group) for at in places],
            "group": {"name": group, "evidence": self._evidence[first]} if group else None,
            "mark": self._marks[first]._asdict(),
        }

    def _summary(self, rows: list[int]) -> dict[str, Any]:
        mark = self._marks[rows[0]]._asdict()
        return {"row": rows[0], "size": len(rows), "text": self._hints.caption(rows[0]), **mark}

    def mark(
        self, edition: int, first: int, review: str, label: str, without: Sequence[int]
    ) -> None:
        """Save the review of the step at the row `first`, except for the rows left `without` it."""
        self._require_current(edition)
        if review not in REVIEWS or not 0 <= first < len(self._marks):
            raise CognizanceError("There is no such row or review.")
        if review == "known":
            classes = [*self._own_classes, *self._new_classes]
            label = class_named(label, classes, self._unknown_label)
        step, left_out = (self._groups[first], self._marks[first]), set(without)
        rows = [
            at for at, own in enumerate(zip(self._groups, self._marks, strict=True)) if own == step
        ]
        rows = [row for row in (rows if step[0] else [first]) if row not in left_out]
        if not rows:
            raise CognizanceError("Every row of the group is left out. Tick some.")
        before = {name: self._sheet.column(name) for name in FILLED_IN}
        cells = {"label": guarded(label) if review == "known" else "", "review": review}
        self._save(dict.fromkeys(rows, cells))
        self._history.append({row: {n: guarded(before[n][row]) for n in before} for row in rows})

    def undo(self, edition: int) -> int | None:
        """Take back the last label of this run, and return the first row that it was given to."""
        self._require_current(edition)
        if not self._history:
            return None
        self._save(self._history[-1])
        return min(self._history.pop())

    def _save(self, cells: Cells) -> None:
        self._sheet = self._sheet.changed(cells).saved()
        self._marks = marks_of(self._sheet, self._recognizer)

    def _require_current(self, edition: int) -> None:
        """A spreadsheet may have added labels, or moved the rows that the page refers to."""
        if not self._sheet.is_current():
            self._read()
        if edition != self._edition:
            raise CognizanceError(
                f"Another program changed {self._path.name}, so it was read again. Your last key "
                "was not saved."
            )
