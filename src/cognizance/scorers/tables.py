"""What `auto` becomes for a raw table, whose embeddings are already in the right units."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Vector
from cognizance.data import Batch, Dataset, Needs
from cognizance.data.copies import equal_rows
from cognizance.modelfile import stored
from cognizance.scorers.combining import Scaled, SoftMin
from cognizance.scorers.protocol import learned
from cognizance.scorers.references import MOST_REFERENCES, References

_TUNING_ROWS = 20
_CONFIDENCE_WEIGHT = 0.5


@stored("row_distance")
@dataclass(frozen=True)
class RowDistance:
    """Minus the Euclidean distance to the nearest training row."""

    most_rows: int = MOST_REFERENCES
    references: References = learned()

    name: ClassVar = "distance"
    needs: ClassVar = Needs.EMBEDDINGS

    def fit(self, training: Dataset) -> Self:
        drawn = References.of(training, attrgetter("embeddings"), self.most_rows)
        first = equal_rows(drawn.rows)[0]
        return replace(self, references=References(drawn.rows[first], drawn.positions[first]))

    def familiarity(self, batch: Batch) -> Vector:
        return -self.references.search(batch, batch.embeddings, 1)[1][:, 0]

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        return self.references.nearest(batch, batch.embeddings)


@stored("top_probability")
@dataclass(frozen=True)
class TopProbability:
    """The probability of the best class. Unlike its logarithm, it is bounded."""

    name: ClassVar = "max_softmax"
    needs: ClassVar = Needs.LOGITS

    def familiarity(self, batch: Batch) -> Vector:
        return np.asarray(batch.top_probability, np.float64)


@stored("table_auto")
@dataclass(frozen=True)
class TableAuto:
    """A recipe for the soft minimum of the distance and the classifier's confidence."""

    most_rows: int = MOST_REFERENCES

    name: ClassVar = "auto for tables"
    needs: ClassVar = Needs.EMBEDDINGS

    def build(self, rows: Dataset) -> SoftMin:
        parts = {"distance": Scaled(RowDistance(self.most_rows), tuning=_TUNING_ROWS)}
        if rows.logits is None:
            return SoftMin(parts, name=self.name)
        parts["max_softmax"] = Scaled(TopProbability(), lowest=0.0, tuning=_TUNING_ROWS)
        return SoftMin(parts, {"max_softmax": _CONFIDENCE_WEIGHT}, self.name)
