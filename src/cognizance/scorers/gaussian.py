"""Scorers that model each class as a Gaussian, all with one covariance."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch, Dataset, Needs
from cognizance.errors import CognizanceError
from cognizance.gaussians import Moments, deviations, moments, shrunk, whitening
from cognizance.kernels.rows import squared_distances, standardize, unit
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.scorers.protocol import Citation, learned
from cognizance.span import Span, is_wide


@stored("whitened")
@dataclass(frozen=True, eq=False)
class Whitened:
    """A linear map of the rows, and the class means under it."""

    centre: Vector
    spread: Vector
    matrix: Matrix
    means: Matrix

    @classmethod
    def of(cls, found: Moments, matrix: Matrix) -> Self:
        spread = 1 / np.maximum(np.abs(matrix).max(1, initial=0), 1e-150)
        means = (found.means[found.counts > 0] - found.mean) @ matrix
        scaled = np.ascontiguousarray(matrix * spread[:, None], np.float32)
        return cls(found.mean, spread, scaled, means.astype(np.float32))

    def project(self, rows: Matrix) -> Matrix:
        return np.asarray(standardize(rows, self.centre, self.spread) @ self.matrix)

    def nearest_mean(self, projected: Matrix) -> tuple[Index, Vector]:
        """Each row's nearest class mean, and the squared distance to it."""
        closeness = projected @ self.means.T
        closeness -= self._half_squares
        nearest = closeness.argmax(1)
        return nearest, squared_distances(projected, self.means, nearest)

    @lazy
    def _half_squares(self) -> Matrix:
        return np.asarray(np.einsum("ij,ij->i", self.means, self.means) / 2)


@dataclass(frozen=True)
class _Gaussian:
    unit: bool = False
    shrinkage: float | None = None
    space: Whitened = learned()
    span: Span | None = learned()

    needs: ClassVar = Needs.EMBEDDINGS

    def __post_init__(self) -> None:
        if self.shrinkage is not None and not 0 <= self.shrinkage <= 1:
            raise CognizanceError(f"shrinkage must lie between 0 and 1; got {self.shrinkage}.")

    def _estimate(self, training: Dataset) -> tuple[Span | None, Moments, Matrix]:
        """The span of wide rows, and the moments and whitening within it or else of the columns."""
        rows, y, n_classes = training.embeddings, training.index, training.n_classes
        transform = (lambda rows: unit(rows.astype(np.float64))) if self.unit else None
        wide, width = is_wide(*rows.shape), rows.shape[1]
        found = moments(rows, y, n_classes, None, transform, diagonal=wide)
        singular = len(rows) - n_classes < width
        shrinkage = (0.1 if singular else 0.0) if self.shrinkage is None else self.shrinkage
        # With one distinct row per class, only the distances between classes give a scale.
        varies = found.variances.sum() > 1e-20 * found.total_variances.sum()
        span = None
        if wide:
            variances = found.variances if varies else found.total_variances
            # Shrinkage adds the same to every column, so it needs them all on one scale.
            spread = deviations(np.full(width, variances.mean()) if shrinkage else variances)
            span, points = Span.of(transform(rows) if transform else rows, found.mean, spread)
            found = moments(points, y, n_classes)
        covariance = shrunk(found.within if varies else found.total, shrinkage, width)
        spread = np.ones(len(covariance)) if span else deviations(np.diag(covariance))
        return span, found, whitening(covariance, spread)

    def _project(self, batch: Batch) -> Matrix:
        rows = batch.unit if self.unit else batch.embeddings
        return self.space.project(self.span(rows) if self.span else rows)


@stored("mahalanobis")
@dataclass(frozen=True)
class Mahalanobis(_Gaussian):
    """Minus the squared Mahalanobis distance to the nearest class mean.

    `unit` first scales rows to length one ("Mahalanobis++"). `shrinkage` evens out the covariance;
    by default it is 0, or 0.1 when there are fewer rows than columns.
    """

    name: ClassVar = "mahalanobis"
    citation: ClassVar = Citation(
        "Lee, Lee, Lee and Shin",
        2018,
        "A Simple Unified Framework for Detecting Out-of-Distribution Samples "
        "and Adversarial Attacks",
    )

    def fit(self, training: Dataset) -> Self:
        span, found, matrix = self._estimate(training)
        return replace(self, span=span, space=Whitened.of(found, matrix))

    def familiarity(self, batch: Batch) -> Vector:
        return -self.space.nearest_mean(self._project(batch))[1]


@stored("relative_mahalanobis")
@dataclass(frozen=True)
class RelativeMahalanobis(_Gaussian):
    """The squared distance under one Gaussian over all rows, less that to the nearest class.

    The options are those of `Mahalanobis`. Directions in which the class means do not differ
    cancel, so this score cannot see a row that is unusual in those alone.
    """

    background: Vector = learned()

    name: ClassVar = "relative_mahalanobis"
    citation: ClassVar = Citation(
        "Ren et al.", 2021, "A Simple Fix to Mahalanobis Distance for Improving Near-OOD Detection"
    )

    def fit(self, training: Dataset) -> Self:
        span, found, matrix = self._estimate(training)
        # Whitened, the covariance of all rows is I + B, and B has fewer directions than classes.
        shares = np.sqrt(found.counts / found.counts.sum())[:, None]
        offsets = shares * (found.means - found.mean) @ matrix
        _, between, directions = np.linalg.svd(offsets, full_matrices=False)
        space = Whitened.of(found, matrix @ directions.T)
        return replace(self, span=span, space=space, background=1 / (1 + between**2))

    def familiarity(self, batch: Batch) -> Vector:
        projected = self._project(batch)
        overall: Vector = np.square(projected, dtype=np.float64) @ self.background
        return overall - self.space.nearest_mean(projected)[1]
