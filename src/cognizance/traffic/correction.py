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
"""Where the correction sets in, on a `scale_of`. About one known row in fifty is beyond it."""
_HINGE_SHARPNESS = 4
_LEAST_SPREAD = 1e-3  # of a scale, as a share of the other rows' mean distance from its middle


def scale_of(known: Vector, others: Vector) -> PercentileScale:
    """The scale on which the median of `known` is 0, and their 95th percentile is 1."""
    distance = float(np.abs(others - np.median(known)).mean())
    return PercentileScale.of(known, _LEAST_SPREAD * distance, 95)


@stored("correction")
@dataclass(frozen=True, eq=False)
class Correction:
    """The two regressions of `adaptation`, and the scales of the base score and of each."""

    surface: Surface
    scales: tuple[PercentileScale, PercentileScale, PercentileScale]

    def regressions(self, batch: Batch) -> Matrix:
        """The scaled contrast and location of each row, as two columns."""
        values = self.surface(batch)
        return np.column_stack([self.scales[1](values[:, 0]), self.scales[2](values[:, 1])])

    def lowered(self, familiarity: Vector, regressions: Matrix) -> Vector:
        return np.asarray(familiarity - self.scales[0].spread * hinge(regressions[:, 1]))


def hinge(location: Vector) -> Vector:
    """A smooth max(location - `_HINGE`, 0): how far a row's scaled familiarity is lowered."""
    return np.asarray(np.logaddexp(0, _HINGE_SHARPNESS * (location - _HINGE)) / _HINGE_SHARPNESS)


@stored("known_probability")
@dataclass(frozen=True, eq=False)
class KnownProbability:
    """p(seen | x), from the base score and, with the weight `mix`, the contrast if there is one."""

    scale: PercentileScale
    mix: float
    curve: Curve

    def __call__(self, familiarity: Vector, regressions: Matrix | None) -> Vector:
        novelty = self.scale(-familiarity)
        contrast = novelty if regressions is None else regressions[:, 0]
        return self.curve(blended(novelty, contrast, self.mix))


def blended(novelty: Vector, contrast: Vector, mix: float) -> Vector:
    """A familiarity from the weighted mean of two scores that are high on unknowns."""
    return -((1 - mix) * novelty + mix * contrast)


@stored("adaptation_report")
@dataclass(frozen=True, repr=False)
class Adaptation:
    """What the last `adapt` did."""

    kept: bool
    """Whether it changed the score."""
    reason: str
    traffic_rows: int
    """How many rows were passed. The share refers to these, less the `copies`."""
    rows_used: int
    copies: int
    """How many of the rows drawn were training or calibration rows, and so were left out."""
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
    """The stage that `adapt` adds to a model.

    `correction` always informs `probability`, but changes the score only if the report says that it
    was kept. Otherwise the correction of an `earlier` call, if any, stays in the score.
    """

    report: Adaptation
    probability: KnownProbability
    correction: Correction | None
    earlier: Correction | None

    name: ClassVar = "traffic"
    classes: ClassVar = ()
    revises_classes: ClassVar = False

    @property
    def in_score(self) -> Correction | None:
        return self.correction if self.report.kept else self.earlier

    def learnt_from(self, rows: Dataset) -> None:
        """No row can be named: any may have been in the traffic, which is not stored."""

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs:
        regressions = self.correction.regressions(batch) if self.correction else None
        familiarity = outputs.familiarity
        seen = self.probability(familiarity, regressions)
        if self.in_score is not None:
            if regressions is None or not self.report.kept:
                regressions = self.in_score.regressions(batch)
            familiarity = self.in_score.lowered(familiarity, regressions)
        if (posterior := outputs.posterior) is not None:
            # The paper's p(y | x) = p(y | x, seen) p(seen | x).
            posterior = np.column_stack([posterior[:, :-1] * seen[:, None], 1 - seen])
        return outputs._replace(
            familiarity=familiarity, known_probability=seen, posterior=posterior
        )
