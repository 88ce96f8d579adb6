"""Kernel ridge regression over rows, with each row's value as if it had been left out.

The kernel is approximated on landmarks, after Williams and Seeger (2001), "Using the Nyström Method
to Speed Up Kernel Machines". A point with target t, fitted value f and leverage h has the
leave-one-out value (f - h t) / (1 - h): see Rifkin and Lippert (2007), "Notes on Regularized Least
Squares".
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch
from cognizance.data.batch import features
from cognizance.data.labels import UNKNOWN
from cognizance.data.numbers import is_negligible
from cognizance.gaussians import half_whitening, moments
from cognizance.kernels.rows import norms, standardize, unit
from cognizance.modelfile import stored

# The map to the sphere.
_SHAPING_ROWS = 4000  # it is estimated from at most this many rows
_COLUMNS_AT_ONCE = 1024
_CLIPPED = (0.02, 0.98)  # the quantiles to which a column is clipped before it is measured
_ODD_SCALE = 3.0  # a column this many times wider or narrower than the median is in other units
_LONGEST, _LONG_QUANTILE = 3, 0.9  # rows are cut to this many times that quantile of their lengths
_WIDEST, _SUBSPACE_ROUNDS = 256, 2  # wider rows are reduced to so many axes, in so many iterations
_CONSTANT_COLUMN = 0.7  # its value, as a share of the median row's length

# The kernel.
_SHARPNESS = 3.0  # the kernel of two rows at the median distance is exp(-3)
_MEDIAN_ROWS, _LEAST_MEDIAN = 256, 0.05  # that median is over so many rows, and at least so much
LEAST_EXPONENT = -30  # keeps products of kernel values clear of slow subnormal numbers
_UNEXPLAINED = 0.01  # a point that the landmarks explain to within this share does not become one


@stored("sphere")
@dataclass(frozen=True, eq=False)
class Sphere:
    """Maps rows to points of length one, after whitening them halfway within classes.

    One more, constant column keeps a row's distance from the centre in its direction. `sharpness`
    sets the kernel exp(sharpness (u . v - 1)).
    """

    embedded: bool
    centre: Vector
    spread: Vector
    matrix: Matrix
    sharpness: float

    @classmethod
    def of(cls, rows: Matrix, y: Index, embedded: bool) -> Self:
        """Estimate it from `features` and their classes. `UNKNOWN` rows only help choose axes."""
        some = np.random.default_rng(0).permutation(len(rows))[:_SHAPING_ROWS]
        rows, y = rows[some], y[some]
        centre, spread = _columns(rows)
        scaled = standardize(rows, centre, spread)
        # A few wild rows must not decide the directions.
        lengths = norms(scaled)[:, None]
        scaled /= np.maximum(lengths / (_LONGEST * np.quantile(lengths, _LONG_QUANTILE) or 1), 1)
        axes = (
            np.eye(rows.shape[1], dtype=np.float32) if rows.shape[1] <= _WIDEST else _axes(scaled)
        )
        scaled = scaled @ axes
        scaled, y = scaled[y != UNKNOWN], y[y != UNKNOWN]
        whiten = np.multiply(*half_whitening(moments(scaled, y, int(y.max()) + 1).within))
        white = scaled @ whiten
        usual = np.median(np.linalg.norm(white, axis=1)) * _CONSTANT_COLUMN or 1
        points = _lifted(white / usual)
        apart = np.median(1 - points[:_MEDIAN_ROWS] @ points[:_MEDIAN_ROWS].T)
        matrix = (axes @ whiten / usual).astype(np.float32)
        return cls(embedded, centre, spread, matrix, _SHARPNESS / max(float(apart), _LEAST_MEDIAN))

    def place(self, rows: Matrix) -> Matrix:
        return _lifted(standardize(rows, self.centre, self.spread) @ self.matrix)

    def __call__(self, batch: Batch) -> Matrix:
        return self.place(features(batch, self.embedded))

    def kernel(self, points: Matrix, others: Matrix) -> Matrix:
        products: Matrix = points @ others.T
        products -= 1
        products *= self.sharpness
        np.maximum(products, LEAST_EXPONENT, out=products)
        return np.asarray(np.exp(products, out=products))


def _columns(rows: Matrix) -> tuple[Vector, Vector]:
    """A centre, and what to divide each column by: one number for all, except for the odd ones."""

    def describe(block: Matrix) -> list[Vector]:
        low, high = np.quantile(block, _CLIPPED, axis=0)
        clipped = np.clip(block, low, high)
        deviation = np.where(high > low, clipped.std(0), 0)
        return [clipped.mean(0), deviation, np.mean(clipped > low, axis=0)]

    blocks = np.array_split(rows, rows.shape[1] // _COLUMNS_AT_ONCE + 1, axis=1)
    centre, deviation, firing = np.hstack([describe(part.astype(np.float64)) for part in blocks])
    usual = (
        np.median(deviation[deviation > 0]) if deviation.any() else float(np.abs(rows).max()) or 1
    )
    # A unit that seldom fires is narrow for that reason, and widening it only adds noise.
    busy = (firing > 0.5) & ~is_negligible(deviation, usual)
    odd = (deviation > usual * _ODD_SCALE) | (busy & (deviation < usual / _ODD_SCALE))
    return centre, np.where(odd, deviation, usual)


def _axes(rows: Matrix) -> Matrix:
    """Approximate principal axes of `rows`, by subspace iteration."""
    axes = np.random.default_rng(0).normal(size=(rows.shape[1], _WIDEST)).astype(np.float32)
    for _ in range(_SUBSPACE_ROUNDS):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes


def _lifted(rows: Matrix) -> Matrix:
    return unit(np.column_stack([rows, np.ones(len(rows), rows.dtype)]))


@stored("surface")
@dataclass(frozen=True, eq=False)
class Surface:
    """A fitted function of a row. It falls to zero far from the rows that it was fitted on."""

    sphere: Sphere
    landmarks: Matrix
    coefficients: Matrix

    def __call__(self, batch: Batch) -> Matrix:
        return self.at(features(batch, self.sphere.embedded))

    def at(self, rows: Matrix) -> Matrix:
        """The values for rows that are `features` already."""
        values = self.sphere.kernel(self.sphere.place(rows), self.landmarks) @ self.coefficients
        return np.asarray(values, np.float64)


class RidgeFit(NamedTuple):
    left_out: Vector
    """At each point, the value of the fit to all other points."""
    coefficients: Vector


class Ridge:
    """A kernel ridge regression that is factorised once, and then fits any targets and penalties.

    `candidates` are the points that may become landmarks; `most` of them do, or fewer.
    """

    def __init__(
        self, sphere: Sphere, points: Matrix, weights: Vector, candidates: Index, most: int
    ) -> None:
        from scipy.linalg import eigh, lapack, solve_triangular

        gram = sphere.kernel(points[candidates], points[candidates])
        root, pivots, rank, _ = lapack.spstrf(gram, tol=_UNEXPLAINED, lower=True)
        rank = min(rank, most)
        self._sphere, self._landmarks = sphere, points[candidates[pivots[:rank] - 1]]
        inverse = solve_triangular(root[:rank, :rank], np.eye(rank, dtype=np.float32), lower=True)
        basis = sphere.kernel(points, self._landmarks) @ inverse.T
        weighted = basis * np.sqrt(weights, dtype=np.float32)[:, None]
        eigenvalues, eigenvectors = eigh(weighted.T @ weighted, driver="evd")
        self._eigenvalues, self._to_landmarks = np.maximum(eigenvalues, 0), inverse.T @ eigenvectors
        self._basis = np.matmul(basis, eigenvectors, out=weighted)
        self._squares = np.square(self._basis, out=basis)
        self._weights = weights

    def fit(self, targets: Vector, *penalties: float) -> RidgeFit:
        """The fit under whichever of the `penalties` best predicts points that are left out."""
        shrunk = 1 / (self._eigenvalues[:, None] + np.array(penalties, np.float32))
        solutions = ((self._weights * targets).astype(np.float32) @ self._basis)[:, None] * shrunk
        leverage = self._weights[:, None] * (self._squares @ shrunk)
        left_out = (self._basis @ solutions - leverage * targets[:, None]) / (1 - leverage)
        best = np.argmin(self._weights @ (left_out - targets[:, None]) ** 2)
        return RidgeFit(left_out[:, best], self._to_landmarks @ solutions[:, best])

    def surface(self, *fits: RidgeFit) -> Surface:
        """The fitted functions, for new rows, as one column each."""
        coefficients = np.column_stack([fit.coefficients for fit in fits])
        return Surface(self._sphere, self._landmarks, coefficients)
