"""Scorers that search the training rows."""

from dataclasses import dataclass, replace
from numbers import Integral
from operator import attrgetter
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch, Dataset, Needs
from cognizance.errors import CognizanceError
from cognizance.kernels.rows import norms
from cognizance.modelfile import stored
from cognizance.scorers.protocol import Citation, learned
from cognizance.scorers.references import MOST_REFERENCES, References


def _require_neighbors(name: str, k: int, training: Dataset) -> None:
    if not isinstance(k, Integral) or not 1 <= k <= len(training):
        raise CognizanceError(
            f"{name} needs k between 1 and the number of training rows, {len(training)}; got {k!r}."
        )


@stored("neighbors")
@dataclass(frozen=True)
class Neighbors:
    """Minus the distance from u = h / |h| to its k-th nearest training row. It ignores |h|.

    More than `most_rows` training rows are merged into that many points.
    """

    k: int = 1
    most_rows: int = MOST_REFERENCES
    references: References = learned()

    name: ClassVar = "neighbors"
    needs: ClassVar = Needs.EMBEDDINGS
    citation: ClassVar = Citation(
        "Sun, Ming, Zhu and Li", 2022, "Out-of-Distribution Detection with Deep Nearest Neighbors"
    )

    def fit(self, training: Dataset) -> Self:
        _require_neighbors(self.name, self.k, training)
        place = attrgetter("unit")
        drawn = References.of(training, place, self.most_rows)
        return replace(self, references=drawn.absorbing(training, place))

    def familiarity(self, batch: Batch) -> Vector:
        return -self.references.search(batch, batch.unit, self.k)[1][:, -1]

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        return self.references.nearest(batch, batch.unit, self.k)


@stored("nnguide")
@dataclass(frozen=True)
class NNGuide:
    """LSE(a) times the mean of the k largest LSE(a_i) <u, u_i> over `most_rows` training rows i."""

    k: int = 10
    most_rows: int = MOST_REFERENCES
    references: References = learned()
    longest: float = learned()

    name: ClassVar = "nnguide"
    needs: ClassVar = Needs.EMBEDDINGS | Needs.RAW_LOGITS
    citation: ClassVar = Citation(
        "Park, Jung and Teoh", 2023, "Nearest Neighbor Guidance for Out-of-Distribution Detection"
    )

    def fit(self, training: Dataset) -> Self:
        _require_neighbors(self.name, self.k, training)
        energy = training.values(lambda batch: batch.log_sum_exp)
        if np.mean(energy <= 0) > 0.01:
            raise CognizanceError(
                "nnguide needs a positive log-sum-exp of the logits, which "
                f"{np.mean(energy <= 0):.0%} of the training rows lack. Choose another scorer."
            )
        longest = float(np.abs(energy).max())

        def place(batch: Batch) -> Matrix:
            # One more column makes all lengths 1, so the nearest rows have the largest products.
            guided = batch.unit * (batch.log_sum_exp / longest)[:, None]
            return np.column_stack([guided, np.sqrt(np.maximum(1 - norms(guided) ** 2, 0))])

        return replace(
            self, references=References.of(training, place, self.most_rows), longest=longest
        )

    def familiarity(self, batch: Batch) -> Vector:
        queries = np.pad(batch.unit, ((0, 0), (0, 1)))
        distances = self.references.search(batch, queries, self.k)[1]
        products = (1 + norms(queries) ** 2 - np.mean(distances**2, 1)) / 2
        return np.asarray(batch.log_sum_exp * products * self.longest)
