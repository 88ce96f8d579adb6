"""What `fit_calibrate` finds out about a model, from rows that it left out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cognizance.arrays import Index, Vector
from cognizance.calibration import Calibration
from cognizance.data.labels import Label
from cognizance.modelfile import stored

_CONFUSIONS = 5
_ALMOST_NONE = 0.15


@stored("validation")
@dataclass(frozen=True, eq=False)
class Validation:
    """The classifier's accuracy and confusions, and how the rows of a missing class would fare.

    Attributes:
        accuracy: The share of known rows that got their class, if none were rejected.
        confusions: The commonest mistakes, as (true class, answer, rows), with class positions.
        missing_class: The p-value of rows whose whole class was left out, if that was tried.
    """

    accuracy: float
    confusions: tuple[tuple[int, int, int], ...]
    missing_class: Vector | None

    @classmethod
    def of(cls, y: Index, guess: Index, missing_class: Vector | None) -> Self:
        pairs, counts = np.unique(np.c_[y, guess][y != guess], axis=0, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_CONFUSIONS]
        confusions = tuple(map(tuple, np.c_[pairs, counts][commonest].tolist()))
        return cls(float(np.mean(y == guess)), confusions, missing_class)

    def describe(self, classes: tuple[Label, ...], calibration: Calibration) -> dict[str, Any]:
        """Plain values, under the cut-off that is in force, with a `summary` in words."""
        confusions = [
            {"label": classes[true], "answer": classes[answer], "rows": count}
            for true, answer, count in self.confusions
        ]
        caught, sentences = None, []
        if len(classes) > 1:
            sentences.append(f"On rows left out, {self.accuracy:.0%} get the right class.")
        if confusions:
            pairs = (f"{c['label']!r} for {c['answer']!r} ({c['rows']:,})" for c in confusions[:3])
            sentences.append(f"It most often takes {', '.join(pairs)}.")
        if self.missing_class is not None:
            edge = calibration.p_values(np.array([calibration.cutoff]))[0]
            caught = float(np.mean(self.missing_class < edge))
            sentences.append(
                f"With whole classes left out in turn, {caught:.0%} of their rows were caught as "
                "unknown. Unknowns that are less like your classes are caught more often."
                if caught >= _ALMOST_NONE
                else f"It will catch almost no unknown that is like your classes: with whole "
                f"classes left out in turn, {caught:.0%} of their rows were caught. Add examples, "
                "or allow more false rejections."
            )
        facts = {"accuracy": self.accuracy, "confusions": confusions, "unknowns_caught": caught}
        return facts | {"summary": " ".join(sentences)}
