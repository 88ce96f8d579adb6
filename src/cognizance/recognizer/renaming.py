"""The classifier's columns under other names, once classes were renamed, merged or removed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch
from cognizance.data.labels import UNKNOWN, Label
from cognizance.data.score_kinds import logistic
from cognizance.kernels.rows import require_shape
from cognizance.modelfile import stored

LEAST_PROBABILITY = 1e-12


@stored("renaming")
@dataclass(frozen=True, eq=False)
class Renaming:
    """Which of `classes` each of the classifier's columns now stands for.

    Attributes:
        classes: The classes that have a column.
        position: Each column's position among them, or `UNKNOWN` if its class was removed.
        penalty: A row's familiarity changes by this times the logarithm of the probability that
            the classifier gives to the remaining classes.
    """

    classes: tuple[Label, ...]
    position: Index
    penalty: float = 0.0

    def __post_init__(self) -> None:
        require_shape(np.unique(self.position[self.position != UNKNOWN]), len(self.classes))

    @classmethod
    def unchanged(cls, classes: tuple[Label, ...]) -> Self:
        return cls(classes, np.arange(len(classes)))

    def best(self, batch: Batch) -> Index:
        """The class of the best column that remains."""
        kept = np.flatnonzero(self.position != UNKNOWN)
        all_kept = len(kept) == len(self.position)
        return self.position[batch.best if all_kept else kept[batch.logits[:, kept].argmax(1)]]

    def posterior(self, batch: Batch) -> Matrix:
        """p(class | x, seen), given that the row is of a class that remains."""
        pooled = self._pooled(batch.posterior) + LEAST_PROBABILITY
        return np.asarray(pooled / pooled.sum(1, keepdims=True))

    def class_probability(self, batch: Batch) -> Vector:
        """What the classifier gives to the columns of the `best` class together."""
        own = self.position == self.best(batch)[:, None]
        if not batch.sigmoid:
            return np.asarray(np.sum(batch.posterior, 1, where=own))
        return np.asarray(logistic(np.max(batch.logits, 1, where=own, initial=-np.inf)))

    def lowered(self, batch: Batch, familiarity: Vector) -> Vector:
        """The familiarity, less for rows that the classifier takes for a removed class."""
        if not self.penalty:
            return familiarity
        remaining = batch.posterior[:, self.position != UNKNOWN].sum(1)
        return np.asarray(familiarity + self.penalty * np.log(remaining + LEAST_PROBABILITY))

    def _pooled(self, posterior: Matrix) -> Matrix:
        order = np.argsort(self.position, kind="stable")
        starts = np.searchsorted(self.position[order], np.arange(len(self.classes)))
        return np.add.reduceat(posterior[:, order], starts, axis=1)
