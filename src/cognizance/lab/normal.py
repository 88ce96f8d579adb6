"""The normal distribution, continuous or rounded down to whole numbers, in log space."""

from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from cognizance.arrays import Array, Index, Matrix, Vector
from cognizance.errors import CognizanceError
from cognizance.lab import cells, checks

_LEAST_EIGENVALUE = 1e-12
# Past this half squared distance, rounding in float64 would show in a posterior.
_FAR = 1e5


def discretized_normal_logpmf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """log P(x <= X < x + 1) for X ~ N(mean, cov): the log pmf of X rounded down.

    `x` is N x D, or any shape that ends in D; the result has one value a point. The density is
    integrated over each cell, so no digit is lost in the tails. As a share of max(1, |value|), the
    error depends on how many coordinates the covariance links into one group:

    - Independent coordinates, in any number, have a closed form: under 1e-9.
    - Up to about 8 take Gauss rules, refined until they agree: under 1e-9.
    - 9 to 12 take the same, with up to 2^25 nodes: under 1e-9 if the normal is a few cells wide,
      and else about 1e-6.
    - More take quasi-random sampling with fixed draws: about 1e-7 if the normal is a few cells
      wide, and 1e-4 if it is one cell wide and strongly correlated.

    A normal that is too thin for 2^25 nodes is sampled too, with an error of 1e-6 to 1e-3. Thin
    means that a coordinate, given the others, varies by roughly under 0.001 of a cell in 2
    dimensions, 0.01 in 3, 0.1 in 5, and 0.3 in 8. A `CognizanceWarning` says when the estimated
    error of the log exceeds 1e-3.
    """
    normal = Normal(mean, cov)
    rows, shape = checks.points(x, len(normal.mean))
    peak, rest = normal.terms(rows, discrete=True)
    return (rest - normal.half_distance(rows, peak)).reshape(shape)[()]


class Normal:
    """A checked N(mean, cov). `owner` names it in refusals, as in " of class 2"."""

    def __init__(self, mean: ArrayLike, cov: ArrayLike, owner: str = "") -> None:
        self.mean = np.atleast_1d(checks.numbers(mean, f"The mean{owner}"))
        if self.mean.ndim != 1 or not self.mean.size:
            raise CognizanceError(f"The mean{owner} must be one list of coordinates.")
        self.cov = _covariance(cov, len(self.mean), f"The covariance{owner}")
        self.root = np.linalg.cholesky(self.cov)
        self.whiten = cells.inverse_root(self.root)
        self.log_height = cells.log_height(self.root)
        linked = self.cov != 0
        self._alone = np.flatnonzero(linked.sum(axis=1) == 1)
        self._groups: list[Index] = []
        if len(self._alone) < len(linked):
            group = np.zeros(len(linked), int) if linked.all() else connected_components(linked)[1]
            self._groups = [
                np.flatnonzero(group == g) for g in set(group) - set(group[self._alone])
            ]

    def half_distance(self, rows: Matrix, shift: Matrix) -> Vector:
        """Half the squared Mahalanobis distance of `rows + shift` from the mean."""
        whitened = (rows - self.mean + shift) @ self.whiten.T
        return np.asarray(np.einsum("nd,nd->n", whitened, whitened) / 2)

    def terms(self, rows: Matrix, discrete: bool) -> tuple[Matrix, Vector]:
        """(peak, rest) such that the log pmf or density is `rest - half_distance(rows, peak)`.

        `rows + peak` is the densest point of each cell. `rest` stays small however far the cell is.
        """
        if not discrete:
            return np.zeros_like(rows), np.full(len(rows), self.log_height)
        peak, rest = np.empty_like(rows), np.zeros(len(rows))
        # Independent groups of coordinates multiply.
        for axis in self._alone:
            values, index = _distinct(rows[:, axis])
            tops, part = cells.interval(values - self.mean[axis], self.root[axis, axis])
            peak[:, axis] = tops[index]
            rest += part[index]
        for axes in self._groups:
            corners = rows[:, axes] - self.mean[axes]
            peak[:, axes], part = cells.box(corners, self.root[np.ix_(axes, axes)])
            rest += part
        return peak, rest


def relative_log_likelihoods(normals: list[Normal], rows: Matrix, discrete: bool) -> Matrix:
    """Log likelihoods (N x K) up to a constant a row, whose differences hold at any distance."""
    peaks, rest = zip(*(normal.terms(rows, discrete) for normal in normals), strict=True)
    pairs = list(zip(normals, peaks, strict=True))
    distance = np.array([normal.half_distance(rows, peak) for normal, peak in pairs])
    if (far := distance.min(axis=0) > _FAR).any():
        exact = np.vectorize(Fraction, otypes=[object])
        whitened = [
            (exact(rows[far]) + exact(peak[far]) - exact(normal.mean)) @ exact(normal.whiten.T)
            for normal, peak in pairs
        ]
        halves = (np.array(whitened) ** 2).sum(axis=2) / 2
        distance[:, far] = halves - halves.min(axis=0)
    return np.asarray((np.array(rest) - distance).T)


def _distinct(column: Vector) -> tuple[Vector, Index | slice]:
    """(values, index) with `values[index]` equal to `column`: few values, if it lies on a grid."""
    if len(column) > 100 and column.max() - (low := column.min()) < len(column) / 4:
        index = (column - low).astype(np.intp)
        if (low + index == column).all():
            return low + np.arange(index.max() + 1), index
    return column, slice(None)


def _covariance(values: ArrayLike, dimensions: int, name: str) -> Matrix:
    cov = np.atleast_2d(checks.numbers(values, name))
    if cov.shape != (dimensions, dimensions):
        raise CognizanceError(
            f"{name} must be a {dimensions} x {dimensions} matrix, to match the mean; "
            f"got shape {np.shape(values)}."
        )
    variances = np.diag(cov)
    if variances.min() < 1 / checks.LARGEST:
        raise CognizanceError(
            f"{name} is not positive definite: coordinate {variances.argmin()} has the variance "
            f"{variances.min():g}. Every variance must be at least {1 / checks.LARGEST:g}."
        )
    if np.count_nonzero(cov) == dimensions:
        return cov
    correlation = cov / np.sqrt(np.outer(variances, variances))
    skew = np.abs(correlation - correlation.T)
    # Loose enough for a covariance that was computed in float32.
    if skew.max() > 1e-6:
        i, j = divmod(int(skew.argmax()), dimensions)
        raise CognizanceError(
            f"{name} is not symmetric, so it cannot be positive definite: [{i}, {j}] is "
            f"{cov[i, j]:g} but [{j}, {i}] is {cov[j, i]:g}. Make the two equal."
        )
    least = np.linalg.eigvalsh((correlation + correlation.T) / 2)[0]
    if least < _LEAST_EIGENVALUE:
        raise CognizanceError(
            f"{name} is not positive definite: the smallest eigenvalue of its correlations is "
            f"{least:.3g}, and must be at least {_LEAST_EIGENVALUE:g}. "
            "Weaken the correlations, or add to the diagonal."
        )
    return np.asarray((cov + cov.T) / 2)
