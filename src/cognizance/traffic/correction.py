"""What `adapt` leaves in a model: a correction to the score, and p(seen | x)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cognizance.arrays import Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.modelfile import stored
from cognizance.recognizer.model import Outputs
from cognizance.scorers.combining import PercentileScale
from cognizance.traffic.prevalence import Curve
from cognizance.traffic.ridge import Surface

_HINGE = 1.3
"""On a `scale_of`: about one known row in fifty is beyond it."""


def scale_of(known: Vector, others: Vector) -> PercentileScale:
    """The scale on which the median of `known` is 0, and their 95th percentile is 1."""
    return PercentileScale.of(known, 1e-3 * float(np.abs(others - np.median(known)).mean()), 95)


@stored("correction")
@dataclass(frozen=True, eq=False)
class Correction:
    """The two regressions, and the scales of the base score and of each."""

    surface: Surface
    scales: tuple[PercentileScale, PercentileScale, PercentileScale]

    def lessons(self, batch: Batch) -> Matrix:
        """Both regressions, scaled."""
        values = self.surface(batch)
        return np.column_stack([self.scales[1](values[:, 0]), self.scales[2](values[:, 1])])

    def lowered(self, familiarity: Vector, lessons: Matrix) -> Vector:
        return np.asarray(familiarity - self.scales[0].spread * hinge(lessons[:, 1]))


def hinge(lesson: Vector) -> Vector:
    return np.asarray(np.logaddexp(0, 4 * (lesson - _HINGE)) / 4)


@stored("known_probability")
@dataclass(frozen=True, eq=False)
class Belief:
    """p(seen | x), from the base score and from the lessons if there are any."""

    scale: PercentileScale
    mix: float
    curve: Curve

    def __call__(self, familiarity: Vector, lessons: Matrix | None) -> Vector:
        strangeness = self.scale(-familiarity)
        lesson = strangeness if lessons is None else lessons[:, 0]
        return self.curve(mixed(strangeness, lesson, self.mix))


def mixed(strangeness: Vector, lesson: Vector, mix: float) -> Vector:
    return -((1 - mix) * strangeness + mix * lesson)


@stored("adaptation_report")
@dataclass(frozen=True, repr=False)
class Adaptation:
    """What the last `adapt` did."""

    kept: bool
    """Whether it changed the score."""
    reason: str
    traffic_rows: int
    """Rows passed. The share refers to these, less the `copies`."""
    rows_used: int
    copies: int
    """Among the rows drawn, training or calibration rows. They were left out."""
    unknown_share: float
    unknown_share_interval: tuple[float, float]
    gain: float
    """How much more of the traffic is rejected at equal false rejections, on rows left out."""

    def __str__(self) -> str:
        low, high = self.unknown_share_interval
        copies = f" Left out {self.copies:,} training or calibration rows." if self.copies else ""
        return (
            f"About {self.unknown_share:.0%} of the {self.traffic_rows:,} traffic rows are unknown "
            f"({low:.0%} to {high:.0%}). {self.reason}{copies}"
        )

    def __repr__(self) -> str:
        return f"<Adaptation. {self}>"


@stored("adapted")
@dataclass(frozen=True, eq=False)
class Adapted:
    """`correction` serves the belief and, if it was kept, the score; else `earlier` does that."""

    report: Adaptation
    belief: Belief
    correction: Correction | None
    earlier: Correction | None

    name: ClassVar = "traffic"
    classes: ClassVar = ()

    @property
    def in_score(self) -> Correction | None:
        return self.correction if self.report.kept else self.earlier

    def learnt_from(self, rows: Dataset) -> None:
        """Any row may have been in the traffic, and on discrete data nothing tells which."""

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs:
        lessons = self.correction.lessons(batch) if self.correction else None
        familiarity, seen = outputs.familiarity, self.belief(outputs.familiarity, lessons)
        if self.in_score is not None:
            if lessons is None or not self.report.kept:
                lessons = self.in_score.lessons(batch)
            familiarity = self.in_score.lowered(familiarity, lessons)
        if (posterior := outputs.posterior) is not None:
            # The paper's p(y | x) = p(y | x, seen) p(seen | x).
            posterior = np.column_stack([posterior[:, :-1] * seen[:, None], 1 - seen])
        return outputs._replace(
            familiarity=familiarity, known_probability=seen, posterior=posterior
        )
