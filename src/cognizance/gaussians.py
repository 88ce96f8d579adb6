"""Maximum-likelihood moments of labelled rows, for the scorers and the learners alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cognizance.arrays import Index, Matrix, Vector

_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Moments:
    """Weight (K), mean (K x D) of each class, and their pooled covariance (D x D)."""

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


def moments(
    rows: Matrix,
    y: Index,
    n_classes: int,
    weights: Vector | None = None,
    transform: Callable[[Matrix], Matrix] | None = None,
) -> Moments:
    """Estimate in float64, block by block, so `rows` may be a memory map of any size.

    `y` is each row's class, `weights` its frequency, and `transform` is applied to each block
    first. A class without rows has a count and a mean of zero.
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
    scatter = np.zeros((means.shape[1], means.shape[1]))
    for part, block in blocks():
        block -= means[y[part]]
        if weights is not None:
            block *= np.sqrt(weights[part])[:, None]
        scatter += block.T @ block
    within = scatter / counts.sum()
    # A constant column's residuals are only the rounding of its mean.
    varies = np.sqrt(np.diag(within)) > 1e-13 * np.abs(means).max(0)
    return Moments(counts, means, within * varies * varies[:, None])


def half_whitening(covariance: Matrix) -> tuple[Matrix, Vector]:
    """The axes of a covariance S, and the gain along each of ((S + vI) / 2)^(-1/2).

    v is the mean variance. Whitening fully would magnify the directions that are only noise.
    """
    variances, axes = np.linalg.eigh(covariance)
    # Classes of one distinct row each have no variance of their own to give a scale.
    level = max(variances.mean(), 1e-4)
    return axes, 1 / np.sqrt((np.maximum(variances, 0) + level) / 2)


def whitening(covariance: Matrix, shrinkage: float = 0.0, floor: float = 1e-6) -> Matrix:
    """A matrix A (D x D) such that |(x - mean) A|^2 is the squared Mahalanobis distance.

    `shrinkage` mixes in that share of the mean variance in every direction. A direction in which
    the rows never varied gets `floor` times the usual variance, so that moving along it is far.
    """
    width = len(covariance)
    shrunk = (1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / width * np.eye(width)
    variances = np.diag(shrunk)
    alive = variances > 0
    usual = np.median(variances[alive]) if alive.any() else 1.0
    # Floor the correlations, not the covariance, or one wide column would flatten all others.
    spread = np.sqrt(np.where(alive, variances, usual))
    values, vectors = np.linalg.eigh(shrunk / spread / spread[:, None])
    return np.asarray(vectors / np.sqrt(np.maximum(values, floor)) / spread[:, None])
