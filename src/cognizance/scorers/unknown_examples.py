"""The part of `auto` that uses training rows marked unknown, when known rows are many."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Vector
from cognizance.data import Batch, Dataset
from cognizance.modelfile import stored
from cognizance.scorers.protocol import learned
from cognizance.scorers.references import References
from cognizance.scorers.space import InSpace


@stored("unknown_examples")
@dataclass(frozen=True)
class UnknownExamples(InSpace):
    """log(u / d), with u the distance to the nearest unknown example, d to a known one."""

    unknown: References = learned()

    name: ClassVar = "unknown_examples"

    def fit(self, training: Dataset) -> Self:
        fitted, examples = super().fit(training), training.unknown_examples
        assert examples is not None
        points = Dataset({"embeddings": examples}).values(fitted.space.points)
        return replace(fitted, unknown=References(points, np.arange(len(points))))

    def familiarity(self, batch: Batch) -> Vector:
        space = self.space
        to_unknown = self.unknown.distances(space.points(batch)) + space.floor
        return np.asarray(np.log(to_unknown / (space.nearest_point(batch)[1] + space.floor)))
