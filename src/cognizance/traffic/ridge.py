"""Kernel ridge regression over rows, with each row's value as if it had been left out."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch
from cognizance.data.labels import UNKNOWN
from cognizance.data.numbers import is_negligible
from cognizance.gaussians import half_whitening, moments
from cognizance.kernels.rows import FARTHEST, norms, standardize, unit
from cognizance.modelfile import stored

_WIDEST = 256
_ODD_SCALE = 3.0
_SHAPING_ROWS = 4000
_COLUMNS_AT_ONCE = 1024
_PLAIN_GAP = 30.0
_SHARPNESS = 3.0
"""The kernel of two rows at the median distance is exp(-3)."""
_UNEXPLAINED = 0.01
"""A point that the landmarks so far explain to within this share adds nothing as a landmark."""


def features(batch: Batch, embedded: bool) -> Matrix:
    """The embeddings, or else the logits in a form that probabilities give too."""
    if embedded:
        return batch.embeddings
    gaps: Matrix = np.minimum(batch.top_logit[:, None] - batch.logits, FARTHEST)
    # A class that is masked, or all but ruled out, must not drown out the others.
    gaps = np.minimum(gaps, _PLAIN_GAP) + np.log1p(np.maximum(gaps - _PLAIN_GAP, 0))
    return np.asarray(gaps - gaps.mean(1, keepdims=True))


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
        """From the `features` of rows and their classes. `UNKNOWN` rows only help choose axes."""
        some = np.random.default_rng(0).permutation(len(rows))[:_SHAPING_ROWS]
        rows, y = rows[some], y[some]
        centre, spread = _columns(rows)
        scaled = standardize(rows, centre, spread)
        # A few wild rows must not decide the directions.
        lengths = norms(scaled)[:, None]
        scaled /= np.maximum(lengths / (3 * np.quantile(lengths, 0.9) or 1), 1)
        axes = (
            np.eye(rows.shape[1], dtype=np.float32) if rows.shape[1] <= _WIDEST else _axes(scaled)
        )
        scaled = scaled @ axes
        scaled, y = scaled[y != UNKNOWN], y[y != UNKNOWN]
        whiten = np.multiply(*half_whitening(moments(scaled, y, int(y.max()) + 1).within))
        white = scaled @ whiten
        usual = np.median(np.linalg.norm(white, axis=1)) * 0.7 or 1
        points = _lifted(white / usual)
        apart = np.median(1 - points[:256] @ points[:256].T)
        matrix = (axes @ whiten / usual).astype(np.float32)
        return cls(embedded, centre, spread, matrix, _SHARPNESS / max(float(apart), 0.05))

    def place(self, rows: Matrix) -> Matrix:
        return _lifted(standardize(rows, self.centre, self.spread) @ self.matrix)

    def __call__(self, batch: Batch) -> Matrix:
        return self.place(features(batch, self.embedded))

    def kernel(self, points: Matrix, others: Matrix) -> Matrix:
        products: Matrix = points @ others.T
        products -= 1
        products *= self.sharpness
        return np.asarray(np.exp(np.maximum(products, -30, out=products), out=products))


def _columns(rows: Matrix) -> tuple[Vector, Vector]:
    """A centre, and what to divide each column by: one number for all, except for the odd ones."""

    def describe(block: Matrix) -> list[Vector]:
        low, high = np.quantile(block, [0.02, 0.98], axis=0)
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
    """About the widest directions of `rows`, by subspace iteration."""
    axes = np.random.default_rng(0).normal(size=(rows.shape[1], _WIDEST)).astype(np.float32)
    for _ in range(2):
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
        values = self.sphere.kernel(self.sphere(batch), self.landmarks) @ self.coefficients
        return np.asarray(values, np.float64)


class Fit(NamedTuple):
    left_out: Vector
    """At each point, the value of the fit to all other points."""
    coefficients: Vector


class Ridge:
    """One factorisation for any targets and penalties, on the span of some landmarks (Nyström).

    `candidates` are the points that may become landmarks; `most` of them do, or fewer.
    """

    def __init__(
        self, sphere: Sphere, points: Matrix, weights: Vector, candidates: Index, most: int
    ) -> None:
        from scipy.linalg import eigh, lapack, solve_triangular

        among = sphere.kernel(points[candidates], points[candidates])
        root, pivots, rank, _ = lapack.spstrf(among, tol=_UNEXPLAINED, lower=True)
        rank = min(rank, most)
        self._sphere, self._landmarks = sphere, points[candidates[pivots[:rank] - 1]]
        inverse = solve_triangular(root[:rank, :rank], np.eye(rank, dtype=np.float32), lower=True)
        basis = sphere.kernel(points, self._landmarks) @ inverse.T
        weighted = basis * np.sqrt(weights, dtype=np.float32)[:, None]
        strengths, turn = eigh(weighted.T @ weighted, driver="evd")
        self._strengths, self._back = np.maximum(strengths, 0), inverse.T @ turn
        self._basis = np.matmul(basis, turn, out=weighted)
        self._squares = np.square(self._basis, out=basis)
        self._weights = weights

    def fit(self, targets: Vector, *penalties: float) -> Fit:
        """With whichever of the `penalties` best predicts points that are left out."""
        shrunk = 1 / (self._strengths[:, None] + np.array(penalties, np.float32))
        solutions = ((self._weights * targets).astype(np.float32) @ self._basis)[:, None] * shrunk
        leverage = self._weights[:, None] * (self._squares @ shrunk)
        left_out = (self._basis @ solutions - leverage * targets[:, None]) / (1 - leverage)
        best = np.argmin(self._weights @ (left_out - targets[:, None]) ** 2)
        return Fit(left_out[:, best], self._back @ solutions[:, best])

    def surface(self, *fits: Fit) -> Surface:
        """The functions themselves, as one column each."""
        coefficients = np.column_stack([fit.coefficients for fit in fits])
        return Surface(self._sphere, self._landmarks, coefficients)
