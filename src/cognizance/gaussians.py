"""Maximum-likelihood moments of labelled rows, for the scorers and the learners alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cognizance.arrays import Index, Matrix, Vector

_BLOCK_VALUES = 1 << 22
_LEAST_VARIANCE = 1e-6
"""What a direction in which the rows never varied gets, as a share of the usual variance."""


@dataclass(frozen=True)
class Moments:
    """Each class's weight and mean, and their pooled covariance (D x D) or its diagonal."""

    counts: Vector
    means: Matrix
    within: Matrix

    @property
    def mean(self) -> Vector:
        """Mean of all rows."""
        return np.asarray(self.counts @ self.means / self.counts.sum())

    @property
    def total(self) -> Matrix:
        """Covariance of all rows: within classes plus between them."""
        offsets = self.means - self.mean
        return np.asarray(self.within + (offsets.T * self.counts) @ offsets / self.counts.sum())

    @property
    def variances(self) -> Vector:
        """Variance of each column within classes."""
        return self.within if self.within.ndim == 1 else np.diag(self.within)

    @property
    def total_variances(self) -> Vector:
        """Variance of each column over all rows."""
        between = self.counts @ (self.means - self.mean) ** 2 / self.counts.sum()
        return np.asarray(self.variances + between)


def moments(
    rows: Matrix,
    y: Index,
    n_classes: int,
    weights: Vector | None = None,
    transform: Callable[[Matrix], Matrix] | None = None,
    diagonal: bool = False,
) -> Moments:
    """Estimate in float64, block by block, so `rows` may be a memory map of any size.

    `y` is each row's class, `weights` its frequency, and `transform` is applied to each block
    first. A class without rows has a count and a mean of zero. With `diagonal`, only the
    variances are estimated, and no matrix of columns x columns is made.
    """
    from scipy.sparse import csc_array

    frequency = np.ones(len(rows)) if weights is None else weights

    def blocks() -> Iterator[tuple[slice, Matrix]]:
        step = max(1, _BLOCK_VALUES // rows.shape[1])
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, np.array(transform(rows[part]) if transform else rows[part], np.float64)

    counts = np.bincount(y, frequency, n_classes).astype(np.float64)
    sums: Matrix = np.zeros(())
    for part, block in blocks():
        columns = np.arange(len(block) + 1)
        membership = csc_array((frequency[part], y[part], columns), (n_classes, len(block)))
        sums = sums + membership @ block
    means = sums / np.where(counts > 0, counts, 1)[:, None]

    # A second pass over residuals: sums of raw squares lose every digit under a common offset.
    scatter = np.zeros(means.shape[1:] * (1 if diagonal else 2))
    for part, block in blocks():
        block -= means[y[part]]
        if weights is not None:
            block *= np.sqrt(weights[part])[:, None]
        scatter += np.einsum("ij,ij->j", block, block) if diagonal else block.T @ block
    found = Moments(counts, means, scatter / counts.sum())
    # A constant column's residuals are only the rounding of its mean.
    varies = np.sqrt(found.variances) > 1e-13 * np.abs(means).max(0)
    return Moments(counts, means, found.within * (varies if diagonal else varies & varies[:, None]))


def half_whitening(
    covariance: Matrix, width: int | None = None, shrinkage: float = 1.0
) -> tuple[Matrix, Vector]:
    """The axes of a covariance S, and the gain along each of ((S + svI) / (1 + s))^(-1/2).

    v is the mean variance, and s the `shrinkage`.
    Whitening fully would magnify the directions that are only noise.
    For a covariance within a `Span`, `width` is the number of columns that the rows really have.
    """
    variances, axes = np.linalg.eigh(covariance)
    # Classes of one distinct row each have no variance of their own to give a scale.
    level = max(variances.sum() / (width or len(variances)), 1e-4)
    return axes, 1 / np.sqrt((np.maximum(variances, 0) + shrinkage * level) / (1 + shrinkage))


def shrunk(covariance: Matrix, shrinkage: float, width: int) -> Matrix:
    """The covariance, with that share of the mean variance of `width` columns mixed in."""
    level = shrinkage * np.trace(covariance) / width
    return np.asarray((1 - shrinkage) * covariance + level * np.eye(len(covariance)))


def deviations(variances: Vector) -> Vector:
    """The standard deviation of each column. A constant column gets the usual one."""
    alive = variances > 0
    return np.sqrt(np.where(alive, variances, np.median(variances[alive]) if alive.any() else 1.0))


def whitening(covariance: Matrix, spread: Vector) -> Matrix:
    """A matrix A such that |(x - mean) A|^2 is the squared Mahalanobis distance.

    Variances are floored in units of each column's `spread`, or one wide column would flatten all
    others. Moving along a direction in which the rows never varied is thus far, but finite.
    """
    values, vectors = np.linalg.eigh(covariance / spread / spread[:, None])
    return np.asarray(vectors / np.sqrt(np.maximum(values, _LEAST_VARIANCE)) / spread[:, None])
