"""The partly whitened spaces in which `auto` measures an embedding, and three parts there."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data import Batch, Dataset, Needs
from cognizance.data.copies import equal_rows
from cognizance.data.even_columns import column_spreads, taming
from cognizance.data.labels import by_class
from cognizance.gaussians import Moments, half_whitening, moments
from cognizance.kernels.rows import norms, standardize, unit
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.scorers.gaussian import Whitened
from cognizance.scorers.protocol import learned
from cognizance.scorers.references import MOST_REFERENCES, References, kept_positions
from cognizance.span import Span, is_wide

ACROSS_FLOOR = 0.01
"""Added to a squared distance: near zero, its root would magnify rounding."""
NEIGHBORS = 3
"""How many training rows an angle is measured to."""
_CLASSMATES, _CLASS_SAMPLE = 10, 256
"""A row's spacing is its distance to this many classmates, among at most so many of them."""


@stored("projection")
@dataclass(frozen=True, eq=False)
class Projection:
    """Evens out odd columns, then whitens halfway by the covariance within classes.

    Wide rows are first placed in the `span` of the training rows, and `matrix` acts there.
    """

    centre: Vector
    spread: Vector
    matrix: Matrix
    span: Span | None = None

    @classmethod
    def of(
        cls, training: Dataset, kept: Index, rows: Matrix, shrinkage: float
    ) -> tuple[Self, Moments]:
        """From the `rows` at the `kept` positions, whose moments are returned too."""
        some = np.sort(rows[:: len(rows) // 256 + 1], 0)
        y, resting = training.index[kept], some[len(some) // 2]
        wide, weights = is_wide(*training.embeddings.shape), _influence(rows, resting)
        found = moments(rows, y, int(y.max()) + 1, weights, diagonal=wide)
        centre, spread = found.mean, column_spreads(rows, resting, np.sqrt(found.total_variances))
        if wide:
            span, points = Span.of(training.embeddings, centre, spread)
            within = moments(points[kept], y, len(found.counts), weights).within
        else:
            span, within = None, found.within / spread / spread[:, None]
        axes, gains = half_whitening(within, len(spread), shrinkage)
        # Turning back to the columns' own axes keeps their sizes even, which the search likes.
        return cls(centre, spread, ((axes * gains) @ axes.T).astype(np.float32), span), found

    def __call__(self, rows: Matrix) -> Matrix:
        # Rounded from float64, a row lands on the same point in every batch. Otherwise rounding
        # would choose between equally near neighbours, which discrete data is full of.
        scaled = self.span(rows) if self.span else standardize(rows, self.centre, self.spread)
        return np.asarray(scaled.astype(np.float64, copy=False) @ self._double, np.float32)

    def length(self, rows: Matrix) -> Vector:
        return norms(standardize(rows, np.zeros_like(self.centre), self.spread))

    @lazy
    def _double(self) -> Matrix:
        return self.matrix.astype(np.float64)


@stored("space")
@dataclass(frozen=True, eq=False)
class Space:
    """The distinct training rows with their spacing, and the class means, after `project`.

    `classes` spans the directions in which the class means differ, and `between` is the share of
    the variance along each that is due to them.
    """

    project: Projection
    references: References
    spacing: Vector
    classes: Whitened
    between: Vector
    usual_length: float

    shrinkage: ClassVar = 1.0

    @classmethod
    def of(cls, training: Dataset, most_rows: int) -> Self:
        """From the training rows, which are merged into `most_rows` points if there are more."""
        kept = kept_positions(training, most_rows)
        rows = training.embeddings[kept] if len(kept) < len(training) else training.embeddings
        y, distinct = training.index[kept], equal_rows(rows)[0]
        project, found = Projection.of(training, kept, rows, cls.shrinkage)
        if len(distinct) < len(rows):
            rows, y = rows[distinct], y[distinct]
        placed, lengths = Dataset({"embeddings": rows}).map(
            lambda batch: [project(batch.embeddings), project.length(batch.embeddings)]
        )
        references = References(placed, kept[distinct])
        if len(kept) < len(training):
            references = references.absorbing(training, lambda batch: project(batch.embeddings))
        classes, between = class_directions(found.counts, project(found.means).astype(np.float64))
        own = cls._about(references, placed, y)
        return cls(project, classes=classes, between=between, usual_length=_usual(lengths), **own)

    @staticmethod
    def _about(references: References, placed: Matrix, y: Index) -> dict[str, Any]:
        """The fields that describe each reference. `placed` has them before any merging."""
        return {"references": references, "spacing": _spacing(placed, y)}

    def keeping(self, kept: Mask) -> Self:
        """The space with only these training rows to search."""
        spacing = self.spacing[kept[self.references.positions]]
        return replace(self, references=self.references.keeping(kept), spacing=spacing)

    def points(self, batch: Batch) -> Matrix:
        return batch.once(self, lambda: self.project(batch.embeddings))

    def nearest_point(self, batch: Batch) -> tuple[Index, Vector]:
        """Each row's nearest point among the `references`, and the distance to it."""
        positions, distances = self.references.search(batch, self.points(batch), 1)
        return positions[:, 0], distances[:, 0]

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        """The training rows to show, and the distances to them."""
        return self.references.nearest(batch, self.points(batch))

    @lazy
    def floor(self) -> float:
        """A small distance, which keeps the logarithm of every distance finite."""
        return 0.01 * float(np.median(self.spacing))


@stored("angular_space")
@dataclass(frozen=True, eq=False)
class AngularSpace(Space):
    """A `Space` in which the nearest rows are those at the least angle, seen from the centre.

    The `references` have length one, so distances to them are chords. `radii` has their former
    lengths, and `chords` their spacing among themselves. This space is whitened only slightly.
    """

    radii: Vector
    chords: Vector

    shrinkage: ClassVar = 8.0

    @staticmethod
    def _about(references: References, placed: Matrix, y: Index) -> dict[str, Any]:
        radii, chords = norms(references.rows), _spacing(unit(placed), y)
        return {
            "references": replace(references, rows=unit(references.rows, radii)),
            "spacing": chords * np.where(radii > 0, radii, _usual(radii)),
            "radii": radii,
            "chords": chords,
        }

    def keeping(self, kept: Mask) -> Self:
        stays = kept[self.references.positions]
        return replace(super().keeping(kept), radii=self.radii[stays], chords=self.chords[stays])

    def nearest_directions(self, batch: Batch) -> tuple[Index, Vector]:
        """Each row's `NEIGHBORS` nearest `references`, and the chords to them."""
        return self.references.search(batch, self._directions(batch), NEIGHBORS)

    def nearest_point(self, batch: Batch) -> tuple[Index, Vector]:
        positions, chords = self.nearest_directions(batch)
        nearest = positions[:, 0]
        return nearest, third_side(norms(self.points(batch)), self.radii[nearest], chords[:, 0])

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        return self.references.nearest(batch, self._directions(batch), NEIGHBORS)

    def _directions(self, batch: Batch) -> Matrix:
        return batch.once(self.radii, lambda: unit(self.points(batch)))


def third_side(a: Vector, b: Vector, chord: Vector) -> Vector:
    """The distance between points of lengths a and b, whose directions are a `chord` apart."""
    return np.asarray(np.sqrt(np.square(a - b) + a * b * np.square(chord)))


@dataclass(frozen=True)
class InSpace:
    """A part that measures in the `Space` of the training rows, which all such parts share.

    With `by_angle`, that is an `AngularSpace`.
    """

    most_rows: int = MOST_REFERENCES
    by_angle: bool = False
    space: Space = learned()

    needs: ClassVar = Needs.EMBEDDINGS

    def fit(self, training: Dataset) -> Self:
        kind = AngularSpace if self.by_angle else Space
        spaces: dict[int, Space] = training.once(kind, dict)
        if self.most_rows not in spaces:
            spaces[self.most_rows] = kind.of(training, self.most_rows)
        return replace(self, space=spaces[self.most_rows])

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        return self.space.nearest(batch)


@stored("distance")
@dataclass(frozen=True)
class Distance(InSpace):
    """log(sqrt(s) / d): d is the distance to the nearest training row, and s that row's spacing."""

    name: ClassVar = "distance"

    def familiarity(self, batch: Batch) -> Vector:
        nearest, distance = self.space.nearest_point(batch)
        return np.asarray(
            np.log(np.sqrt(self.space.spacing[nearest]) / (distance + self.space.floor))
        )


@stored("relative_distance")
@dataclass(frozen=True)
class RelativeDistance(InSpace):
    """log(|h| / d): the embedding's own length beside its distance to the nearest training row."""

    name: ClassVar = "relative_distance"

    def familiarity(self, batch: Batch) -> Vector:
        space = self.space
        length = space.project.length(batch.embeddings) + space.floor
        share = space.nearest_point(batch)[1] / length
        return np.asarray(-np.log(share + space.floor / space.usual_length))


@stored("class_fit")
@dataclass(frozen=True)
class ClassFit(InSpace):
    """The Mahalanobis distance under one Gaussian over all rows, less that to the nearest class."""

    name: ClassVar = "class_fit"

    def familiarity(self, batch: Batch) -> Vector:
        return class_fit(self.space.points(batch), self.space.classes, self.space.between)


def class_directions(counts: Vector, means: Matrix) -> tuple[Whitened, Vector]:
    """The directions in which whitened class means differ, and their share of the variance."""
    shares = np.sqrt(counts / counts.sum())[:, None]
    _, apart, directions = np.linalg.svd(shares * means, full_matrices=False)
    return Whitened.of(Moments(counts, means, means[:0]), directions.T), apart**2 / (1 + apart**2)


def class_fit(points: Matrix, classes: Whitened, between: Vector) -> Vector:
    """`ClassFit` of points that are centred and whitened, from their `class_directions`."""
    along = classes.project(points)
    squares = np.square(along, dtype=np.float64)
    across = np.maximum(norms(points) ** 2 - squares.sum(1), 0) + ACROSS_FLOOR
    to_class = classes.nearest_mean(along)[1]
    return np.asarray(np.sqrt(across + squares @ (1 - between)) - np.sqrt(across + to_class))


def _influence(rows: Matrix, resting: Vector) -> Vector:
    """A weight of 1, but less for a row so wild that it would decide the covariance alone."""
    centre = resting.astype(np.float64)
    away = Dataset({"embeddings": rows}).values(lambda batch: norms(batch.embeddings - centre))
    return np.square(taming(away))


def _spacing(points: Matrix, y: Index) -> Vector:
    """Each point's root-mean-square distance to its nearest classmates."""
    squares = np.zeros(len(points))
    order = np.random.default_rng(0).permutation(len(points))
    for members in (order[own] for own in by_class(y[order]).values()):
        if len(members) == 1:
            continue
        mates = points[members[:_CLASS_SAMPLE]].astype(np.float64)
        for part in np.array_split(members, len(members) // 4096 + 1):
            block = points[part].astype(np.float64)
            apart = norms(block)[:, None] ** 2 + norms(mates) ** 2 - 2 * (block @ mates.T)
            apart[part[:, None] == members[:_CLASS_SAMPLE]] = np.inf
            count = min(_CLASSMATES, len(mates) - 1)
            squares[part] = np.partition(apart, count - 1, 1)[:, :count].mean(1)
    usual = _usual(squares)
    return np.asarray(np.sqrt(np.where(squares > 0, np.maximum(squares, 1e-4 * usual), usual)))


def _usual(sizes: Vector) -> float:
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 1.0
