"""Training rows that came more than once, and so will come again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cognizance.arrays import Vector
from cognizance.data import Batch, Dataset
from cognizance.data.batch import features
from cognizance.data.splits import Splits, numbers_of
from cognizance.kernels.rows import standardize
from cognizance.modelfile import stored
from cognizance.scorers.references import References

_MOST = 10_000


@stored("repeats")
@dataclass(frozen=True, eq=False)
class Repeats:
    """Raises a copy of a repeated training row to the familiarity `level`.

    Nothing tells whether repeats are frequent inputs or were oversampled. The cut-off therefore
    counts each once, which is right for the second case, and this accepts them, which is right for
    the first: an ambiguous record that is a tenth of the traffic would otherwise break the limit.
    """

    embedded: bool
    centre: Vector
    spread: Vector
    rows: References
    radius: float
    level: float

    @classmethod
    def of(cls, training: Dataset, splits: Splits, scores: Vector, level: float) -> Self | None:
        """For the `splits.repeated` rows whose `scores` are below `level`, if there are any."""
        low = splits.repeated[scores < level]
        if not len(low):
            return None
        commonest = low[np.argsort(-splits.copies[low], kind="stable")[:_MOST]]
        points = References(splits.even(numbers_of(training[commonest])), commonest)
        return cls(training.has_embeddings, *splits.even, points, splits.radius, level)

    def raised(self, batch: Batch, familiarity: Vector) -> Vector:
        points = standardize(features(batch, self.embedded), self.centre, self.spread)
        is_copy = self.rows.distances(points) <= self.radius
        return np.where(is_copy, np.maximum(familiarity, self.level), familiarity)
