"""The parts of `auto` for few rows. Each can score a training row as if it had been left out.

They measure in the units of the kernel head, where typical classmates are 1 apart.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data import Batch, Dataset, Needs
from cognizance.data.even_columns import tamed
from cognizance.data.labels import by_class
from cognizance.data.splits import Splits
from cognizance.kernel_head import KernelFit, KernelHead
from cognizance.kernels.rows import norms, require_shape, standardize, unit
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.scorers.gaussian import Whitened
from cognizance.scorers.protocol import learned
from cognizance.scorers.references import References
from cognizance.scorers.space import ACROSS_FLOOR, NEIGHBORS, class_directions, class_fit

_CLASSMATES = 10
_BLOCK = 256
SQUARE_FLOOR = 1e-4
"""Added to squared distances, so that their logarithms stay finite."""


@stored("vote")
@dataclass(frozen=True)
class Vote:
    """1 - |f - e|^2: f is the kernel head's outputs, and e a clean vote for its best class."""

    head: KernelHead = learned()

    name: ClassVar = "vote"
    needs: ClassVar = Needs.EMBEDDINGS

    def fit(self, training: Dataset) -> Self:
        return replace(self, head=KernelFit.of(training).head)

    def familiarity(self, batch: Batch) -> Vector:
        return self.cleanness(self.head.outputs(batch))

    def left_out(self, training: Dataset, splits: Splits) -> Vector:
        return self.cleanness(KernelFit.of(training).left_out(splits))

    def cleanness(self, outputs: Matrix) -> Vector:
        return np.asarray(2 * outputs[:, : self.head.n_classes].max(1) - np.sum(outputs**2, 1))


@stored("top_vote")
@dataclass(frozen=True)
class TopVote(Vote):
    """The kernel head's output for its best class, less any for the examples of unknowns."""

    def cleanness(self, outputs: Matrix) -> Vector:
        best = outputs[:, : self.head.n_classes].max(1)
        has_unknown = outputs.shape[1] > self.head.n_classes
        return np.asarray(best - np.maximum(outputs[:, -1], 0) if has_unknown else best)


@stored("nearest_directions")
@dataclass(frozen=True)
class NearestDirections:
    """The mean of -log(chord) to the nearest training rows, as directions from their `mean`."""

    head: KernelHead = learned()
    mean: Vector = learned()
    n_known: int = learned()

    name: ClassVar = "direction"
    needs: ClassVar = Needs.EMBEDDINGS

    def fit(self, training: Dataset) -> Self:
        fit = KernelFit.of(training)
        return replace(self, head=fit.head, mean=_tamed_points(fit)[0].mean(0), n_known=len(fit.y))

    def familiarity(self, batch: Batch) -> Vector:
        directions = unit(self.head.place(batch) - self.mean)
        return closeness(self.references.search(batch, directions, NEIGHBORS)[1] ** 2)

    @lazy
    def references(self) -> References:
        points = self.head.points[: self.n_known]
        return References(unit(points - self.mean), np.arange(self.n_known))

    def left_out(self, training: Dataset, splits: Splits) -> Vector:
        """The mean too is that of the other points, or a row would seem to point away from them."""
        fit = KernelFit.of(training)
        _, rows, same = np.unique(splits.place, return_index=True, return_inverse=True)
        points = (_tamed_points(fit)[0] - self.mean).astype(np.float32)
        products, own = points @ points.T, norms(points) ** 2
        hiding = splits.hidden.astype(bool).astype(np.float32)
        left = np.maximum(len(points) - hiding.sum(1), 1).astype(np.float32)[:, None]
        scores = np.empty(len(rows))
        for part in np.array_split(np.arange(len(rows)), len(rows) // _BLOCK + 1):
            units, point = splits.unit[rows[part]], splits.point[rows[part]]
            # Without the hidden points, the mean moves by minus their sum over the number left.
            hidden = hiding[units].toarray() > 0
            shifts = hiding[units] @ products / left[units]
            moved = np.sum(shifts, 1, where=hidden, keepdims=True) / left[units]
            lengths = np.sqrt(np.maximum(own + 2 * shifts + moved, 1e-12), dtype=np.float32)
            at = np.arange(len(part))[:, None], point[:, None]
            cosines = (products[point] + shifts + shifts[at] + moved) / (lengths * lengths[at])
            cosines[hidden] = -1
            count = min(NEIGHBORS, len(points))
            nearest = np.partition(cosines, -count, 1)[:, -count:].astype(np.float64)
            scores[part] = closeness(np.maximum(2 - 2 * nearest, 0))
        return scores[same]


def closeness(squares: Matrix) -> Vector:
    """The mean of -log(chord) in each row, from the squared chords."""
    return np.asarray(-np.log(squares + SQUARE_FLOOR).mean(1) / 2)


@stored("nearest_example")
@dataclass(frozen=True)
class NearestExample:
    """log(s^power / d): d is the distance to the nearest training row, and s that row's spacing.

    A row under half as long as the shortest training row is faint, and scores lower however near
    it lies. Few rows give noisy spacings, so `power` grows with their number.
    """

    power: float = 0.0
    head: KernelHead = learned()
    references: References = learned()
    spacing: Vector = learned()
    shortest: float = learned()

    name: ClassVar = "distance"
    needs: ClassVar = Needs.EMBEDDINGS

    def __post_init__(self) -> None:
        if self.references is not None:
            require_shape(self.spacing, len(self.references.rows))

    def fit(self, training: Dataset) -> Self:
        fit = KernelFit.of(training)
        head, first, block = fit.head, fit.splits.first, fit.splits.block
        return replace(
            self,
            head=head,
            references=References(head.points[: len(first)], first),
            spacing=_spacing(fit, np.arange(len(first)), block[:, None] == block),
            shortest=float(_lengths(training.embeddings[first], head).min()),
        )

    def familiarity(self, batch: Batch) -> Vector:
        nearest, distance = self.references.search(batch, self.head.place(batch), 1)
        score = self._score(distance[:, 0] ** 2, self.spacing[nearest[:, 0]])
        if not self.shortest:
            return score
        faintness = 2 * _lengths(batch.embeddings, self.head) / self.shortest
        return np.asarray(score + np.log(np.clip(faintness, 1e-9, 1)))

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        return self.references.nearest(batch, self.head.place(batch))

    def left_out(self, training: Dataset, splits: Splits) -> Vector:
        fit = KernelFit.of(training)
        _, rows, same = np.unique(splits.place, return_index=True, return_inverse=True)
        hidden = splits.hidden.astype(bool)[splits.unit[rows]].toarray()
        squares = np.where(hidden, np.inf, fit.squares[splits.point[rows]])
        nearest = squares.argmin(1)
        hidden |= fit.splits.block[nearest, None] == fit.splits.block
        return self._score(squares.min(1), _spacing(fit, nearest, hidden))[same]

    def _score(self, square: Vector, spacing: Vector) -> Vector:
        logs = self.power * np.log(spacing + SQUARE_FLOOR) - np.log(
            square + SQUARE_FLOOR, dtype=np.float64
        )
        return np.asarray(logs / 2)


def _lengths(rows: Matrix, head: KernelHead) -> Vector:
    return norms(standardize(rows, np.zeros_like(head.centre), head.spread))


def _spacing(fit: KernelFit, points: Index, hidden: Mask) -> Vector:
    """The mean squared distance from some points to their nearest classmates, or else 1."""
    spacing, members = np.ones(len(points)), by_class(fit.y)
    for label, rows in by_class(fit.y[points]).items():
        mates = members[label]
        squares = np.where(
            hidden[np.ix_(rows, mates)], np.inf, fit.squares[np.ix_(points[rows], mates)]
        )
        squares.partition(min(_CLASSMATES, len(mates)) - 1, axis=1)
        near = squares[:, :_CLASSMATES]
        count = np.isfinite(near).sum(1)
        total = np.sum(near, 1, np.float64, where=np.isfinite(near))
        spacing[rows] = np.where(count, total / np.maximum(count, 1), 1.0)
    return spacing


@stored("shrunk_class_fit")
@dataclass(frozen=True)
class ShrunkClassFit:
    """`ClassFit`, under a covariance that has `shrinkage` times the mean variance added to it.

    Along the `axes` that the training rows span, rows are multiplied by `gains`; across them, by
    the last of `gains`.
    """

    shrinkage: float = 1.0
    head: KernelHead = learned()
    mean: Matrix = learned()
    axes: Matrix = learned()
    gains: Matrix = learned()
    classes: Whitened = learned()
    between: Vector = learned()

    name: ClassVar = "class_fit"
    needs: ClassVar = Needs.EMBEDDINGS

    def fit(self, training: Dataset) -> Self:
        fit = KernelFit.of(training)
        rows, member = _tamed_points(fit)
        mean, counts = rows.mean(0), member.sum(0)
        rows -= mean
        basis = np.linalg.qr(rows.T)[0] if rows.shape[1] > len(rows) else np.eye(rows.shape[1])
        inside = rows @ basis
        means = member.T @ inside / counts[:, None]
        residuals = inside - member @ means
        variances, turn = np.linalg.eigh(residuals.T @ residuals / len(rows))
        # Classmates are 1 apart, so the mean variance of D columns is 1 / 2D.
        gains = (np.r_[np.maximum(variances, 0), 0] + self.shrinkage / (2 * len(mean))) ** -0.5
        classes, between = class_directions(counts, np.pad(means @ turn, ((0, 0), (0, 1))) * gains)
        mean, axes, gains = (part.astype(np.float32) for part in (mean, basis @ turn, gains))
        return replace(
            self, head=fit.head, mean=mean, axes=axes, gains=gains, classes=classes, between=between
        )

    def familiarity(self, batch: Batch) -> Vector:
        return class_fit(self._whitened(self.head.place(batch)), self.classes, self.between)

    def _whitened(self, rows: Matrix) -> Matrix:
        rows = rows - self.mean.astype(rows.dtype)
        inside = rows @ self.axes.astype(rows.dtype, copy=False)
        spans_all = self.axes.shape[0] == self.axes.shape[1]
        across = np.maximum(norms(rows) ** 2 - norms(inside) ** 2, 0) * (not spans_all)
        return np.asarray(np.c_[inside, np.sqrt(across).astype(rows.dtype)] * self.gains)

    def left_out(self, training: Dataset, splits: Splits) -> Vector:
        """With fewer than two classes left this part has nothing to say, and gives infinity."""
        rows, member = _tamed_points(KernelFit.of(training))
        white = self._whitened(rows)[:, :-1]
        means = member.T @ white / member.sum(0)[:, None]
        # The covariance of all rows is that within classes, now the identity, plus that between.
        offsets = means * np.sqrt(member.mean(0))[:, None]
        _, apart, directions = np.linalg.svd(offsets, full_matrices=False)
        overall = white - (white @ directions.T * (1 - (1 + apart**2) ** -0.5)) @ directions
        to_all = _squares_without(overall, np.ones((len(rows), 1)), splits)[:, 0]
        to_each = _squares_without(white, member, splits)
        speaks = np.isfinite(to_each).sum(1) > 1
        to_class = np.where(speaks, to_each.min(1), 0)
        fit = np.sqrt(to_all + ACROSS_FLOOR) - np.sqrt(to_class + ACROSS_FLOOR)
        return np.where(speaks, fit, np.inf)[splits.place]


def _tamed_points(fit: KernelFit) -> tuple[Matrix, Matrix]:
    """The known points in float64, and a column of 0 and 1 for each class that has any."""
    points = tamed(fit.head.points[: len(fit.y)].astype(np.float64))
    return points, (fit.y[:, None] == np.unique(fit.y)).astype(np.float64)


def _squares_without(white: Matrix, member: Matrix, splits: Splits) -> Matrix:
    """The squared Mahalanobis distances from hidden points to each mean, fitted without them.

    The rows are whitened by the fit to all of them. Woodbury's identity then takes the hidden
    points out of both the means and the covariance. A class with no points left is at infinity.
    """
    n, counts = len(white), member.sum(0)
    means = member.T @ white / counts[:, None]
    residuals = white - member @ means
    squares = norms(white)[:, None] ** 2 - 2 * white @ means.T + norms(means) ** 2
    result = np.empty((splits.hidden.nnz, len(counts)))
    for places, points in splits.by_size():
        own, r, size = member[points], residuals[points], points.shape[1]
        left = counts - own.sum(1, keepdims=True)
        kept = (1 + 1e-9) * np.eye(size) - r @ r.mT / n - (own / counts) @ own.mT
        a, b = r @ white[points].mT / n, r @ means.T / n - own / counts
        with_a, with_b = np.split(np.linalg.solve(kept, np.concatenate([a, b], 2)), [size], 2)
        more = (a * with_a).sum(1)[:, :, None] - 2 * a.mT @ with_b + (b * with_b).sum(1)[:, None]
        moved = squares[points] + n * (more + 1 / counts - 1 / np.maximum(left, 1))
        result[places] = np.where(left > 0, np.maximum(moved, 0), np.inf)
    return result
