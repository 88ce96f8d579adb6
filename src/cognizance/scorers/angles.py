"""The parts of `auto` for rows that spread over many dimensions, as a pretrained encoder's do.

There a vague row lies near the centre, and so fairly near every training row. Its angle to them
still tells it apart.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.copies import equal_rows
from cognizance.data.even_columns import EvenColumns, tamed
from cognizance.data.labels import UNKNOWN
from cognizance.gaussians import moments
from cognizance.kernels.rows import norms, unit
from cognizance.modelfile import stored
from cognizance.scorers.gaussian import Whitened
from cognizance.scorers.protocol import learned
from cognizance.scorers.space import ACROSS_FLOOR, AngularSpace, InSpace

_CHORD_FLOOR = 0.01
"""Added to a chord, so that its logarithm stays finite."""
_MANY_DIMENSIONS = 10
_MEDIAN_SQUARE = 0.455
"""In D dimensions, the median squared cosine between random directions is this over D."""
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 32, 256, 1 << 22
"""The size of the sample in which dimensions are counted."""
_ROWS_FOR_MEANS, _ROWS_FOR_SCALE, _FOLDS = 20_000, 1000, 5
_SHRINKAGE = (AngularSpace.shrinkage + 1) / (AngularSpace.shrinkage - 1)
"""Added to a covariance in the space, this is like adding its mean variance before whitening."""


def suits_angles(rows: Dataset) -> bool:
    """Whether several classes spread over so many dimensions that most rows are at right angles.

    The rows of one class lie around their own centre, from where a typical one has no direction.
    """

    def measure() -> bool:
        width = rows.embeddings.shape[1]
        n_classes = rows.n_classes if rows.y is None else len(set(np.unique(rows.y)) - {UNKNOWN})
        size = np.clip(_MOST_VALUES // width, _FEWEST_ROWS, _MOST_ROWS)
        some = rows.embeddings[np.sort(np.random.default_rng(0).permutation(len(rows))[:size])]
        some = some[np.isfinite(some).all(1)]
        if n_classes < 2 or min(width, len(some)) <= _MANY_DIMENSIONS:
            return False
        some = some[equal_rows(some)[0]]
        points = tamed(EvenColumns.of(some)(some))
        directions = unit(points - points.mean(0))
        cosines = (directions @ directions.T)[np.triu_indices(len(some), 1)]
        many = len(some) > _MANY_DIMENSIONS
        return many and bool(np.median(cosines**2) * _MANY_DIMENSIONS < _MEDIAN_SQUARE)

    return rows.once(suits_angles, measure)


@stored("direction")
@dataclass(frozen=True)
class Direction(InSpace):
    """The mean of log(sqrt(s) / c) over the nearest directions: c is the chord, s their spacing."""

    by_angle: bool = True
    space: AngularSpace = learned()

    name: ClassVar = "direction"

    def familiarity(self, batch: Batch) -> Vector:
        nearest, chords = self.space.nearest_directions(batch)
        return self.closeness(chords, self.space.chords[nearest])

    @staticmethod
    def closeness(chords: Matrix, spacing: Matrix) -> Vector:
        return np.asarray(np.log(np.sqrt(spacing) / (chords + _CHORD_FLOOR)).mean(1))


@dataclass(frozen=True)
class _ToClassMeans(InSpace, ABC):
    """A part that measures from the class means, along some axes."""

    classes: Whitened = learned()

    def fit(self, training: Dataset) -> Self:
        fitted = super().fit(training)
        return replace(fitted, classes=fitted._classes(*fitted._sample(training)))

    def familiarity(self, batch: Batch) -> Vector:
        return self._score(self.space.points(batch), self.classes)

    def cross_validated(self, training: Dataset) -> Vector:
        """Scores for the scale. A row lies far nearer to a mean that it has helped to fit."""
        points, y = self._sample(training)
        order = np.random.default_rng(0).permutation(len(y))
        folds = np.empty(len(y), int)
        scores: list[Vector] = []
        folds[order[np.argsort(y[order], kind="stable")]] = np.arange(len(y)) % _FOLDS
        for fold in range(min(_FOLDS, _FOLDS * _ROWS_FOR_SCALE // len(y) + 1)):
            seen = folds != fold
            if len(scored := points[~seen & np.isin(y, y[seen])]):
                scores += self._in_blocks(scored, self._classes(points[seen], y[seen]))
        return np.concatenate(scores or self._in_blocks(points, self.classes))

    def _in_blocks(self, points: Matrix, classes: Whitened) -> list[Vector]:
        n_blocks = len(points) * len(classes.means) // _MOST_VALUES + 1
        return [self._score(block, classes) for block in np.array_split(points, n_blocks)]

    def _sample(self, training: Dataset) -> tuple[Matrix, Index]:
        def place() -> tuple[Matrix, Index]:
            some = training.take(training.sample(max(_ROWS_FOR_MEANS, _FOLDS * training.n_classes)))
            return tamed(some.values(self.space.points)).astype(np.float32), some.index

        return training.once(self.space, place)

    @abstractmethod
    def _classes(self, points: Matrix, y: Index) -> Whitened: ...

    @abstractmethod
    def _score(self, points: Matrix, classes: Whitened) -> Vector: ...


@stored("class_distance")
@dataclass(frozen=True)
class ClassDistance(_ToClassMeans):
    """Minus the logarithm of the distance to the nearest class mean."""

    name: ClassVar = "class_distance"

    def _classes(self, points: Matrix, y: Index) -> Whitened:
        found = moments(points, y, int(y.max()) + 1, diagonal=True)
        return Whitened.of(found, np.linalg.qr((found.means - found.mean).T)[0])

    def _score(self, points: Matrix, classes: Whitened) -> Vector:
        along = classes.project(points)
        across = np.maximum(norms(points - classes.centre) ** 2 - norms(along) ** 2, 0)
        return np.asarray(-np.log(across + classes.nearest_mean(along)[1] + ACROSS_FLOOR) / 2)


@stored("discriminant")
@dataclass(frozen=True)
class Discriminant(_ToClassMeans):
    """Minus the distance to the nearest class mean, along Fisher's axes between the classes."""

    name: ClassVar = "class_fit"

    def _classes(self, points: Matrix, y: Index) -> Whitened:
        from scipy.linalg import cholesky, solve_triangular

        found = moments(points, y, int(y.max()) + 1)
        root = cholesky(found.within + _SHRINKAGE * np.eye(points.shape[1]))
        offsets = solve_triangular(root, (found.means - found.mean)[found.counts > 0].T, trans="T")
        axes, apart, _ = np.linalg.svd(offsets, full_matrices=False)
        # K means span K - 1 axes. Any other would be chosen by rounding.
        return Whitened.of(found, solve_triangular(root, axes[:, apart >= 1e-6 * apart[0]]))

    def _score(self, points: Matrix, classes: Whitened) -> Vector:
        return np.asarray(-np.sqrt(classes.nearest_mean(classes.project(points))[1]))
