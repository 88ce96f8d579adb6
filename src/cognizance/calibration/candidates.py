"""Short lists of classes that hold the true one for a given share of the accepted known rows.

A list is the class that the row would be answered with, and every other whose probability reaches
a threshold. Thresholds on the probability give the shortest lists on average (Sadinle, Lei and
Wasserman, arXiv 1609.00451), and the threshold is the split-conformal quantile.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.calibration.cutoff import Calibration, draw_weights
from cognizance.data import Batch
from cognizance.kernels.rows import require_shape
from cognizance.kernels.runners_up import runners_up
from cognizance.modelfile import stored

MOST_CANDIDATES = 20
"""No list is longer. A true class that stands further down counts as missed."""
TIE = 1e-4
"""A log probability this far below the threshold still ties with it, whatever the rounding."""


class TrueClass(NamedTuple):
    """How a classifier rates each row's true class."""

    log_probability: Vector
    place: Index
    """How many classes would stand before it in the row's list."""

    @classmethod
    def of(cls, rated: Batch, first: Index, y: Index) -> "TrueClass":
        """From the logits of `rated`. A `y` that is no column of them has the probability 0."""
        logits, rows = rated.logits, np.arange(len(y))
        columns = np.arange(logits.shape[1])
        own = np.where((y >= 0) & (y < len(columns)), logits[rows, y % len(columns)], -np.inf)
        ahead = (logits > own[:, None]) | ((logits == own[:, None]) & (columns < y[:, None]))
        ahead[rows, first] = True
        return cls(own - rated.log_sum_exp, np.where(y == first, 0, ahead.sum(1)))

    @property
    def scores(self) -> Vector:
        """The highest threshold at which each row's list holds its true class."""
        listed = np.where(self.place < MOST_CANDIDATES, self.log_probability, -np.inf)
        return np.where(self.place == 0, np.inf, listed)


class Threshold(NamedTuple):
    """The least log probability of a listed class, the coverage that it keeps, and on what."""

    least: float = math.inf
    coverage: float | None = None
    draws: int = 0

    @property
    def lists_more(self) -> bool:
        """Whether a list can have more than its first class."""
        return self.least < math.inf

    def runners_up(self, rated: Batch, first: Index) -> Matrix:
        """The classes after `first` in each row's list, if it `lists_more`."""
        least = self.least - TIE
        # At most 1 / p classes have a probability of p or more.
        most = min(MOST_CANDIDATES - 1, rated.logits.shape[1] - 1, int(math.exp(min(-least, 9))))
        return runners_up(rated.logits, rated.summary, first, least, most)


@stored("class_scores")
@dataclass(frozen=True, eq=False)
class ClassScores:
    """The familiarity and the `TrueClass.scores` of labelled rows that the model did not see."""

    familiarity: Vector
    scores: Vector
    groups: Index | None

    def __post_init__(self) -> None:
        require_shape(self.scores, len(self.familiarity))

    def threshold(self, calibration: Calibration, coverage: float) -> Threshold:
        """The threshold for `coverage` among accepted rows, or for the most that they support."""
        accepted = np.flatnonzero(calibration.accepts(self.familiarity))
        rows = accepted[np.argsort(-self.scores[accepted], kind="stable")]
        scores = self.scores[rows]
        if not (reachable := int(np.sum(scores > -np.inf))):
            return Threshold()
        covered = np.cumsum(draw_weights(self.groups, rows))
        draws = round(covered[-1])
        shares = covered[:reachable] / (draws + 1)
        last = min(int(shares.searchsorted(coverage - 1e-9)), reachable - 1)
        kept = coverage if shares[last] >= coverage - 1e-9 else math.floor(1e3 * shares[last]) / 1e3
        return Threshold(float(scores[last]), kept, draws)
