"""Row-by-row arithmetic on embeddings that neither overflows nor loses a common offset."""

import numpy as np

from cognizance.arrays import Array, Index, Matrix, Vector
from cognizance.errors import CognizanceError
from cognizance.kernels.compiling import FAST_SUMS, jit, plain

FARTHEST = 1e12
"""Standardised values stop here, so that their whitened squares still fit in float32."""


def require_shape(array: Array, *shape: int) -> None:
    """Kernels check no bounds, so their callers check shapes."""
    if array.shape != shape:
        raise CognizanceError(f"Expected an array of shape {shape}; got {array.shape}.")


def norms(rows: Matrix) -> Vector:
    """Euclidean length of each row, in float64: finite exactly when the whole row is."""
    lengths = np.empty(len(rows))
    _norms(plain(rows), lengths)
    return lengths


def standardize(rows: Matrix, centre: Vector, spread: Vector) -> Matrix:
    """(rows - centre) / spread, computed in float64 and returned in float32."""
    require_shape(centre, rows.shape[1])
    require_shape(spread, rows.shape[1])
    result = np.empty(rows.shape, np.float32)
    _standardize(plain(rows), plain(centre, np.float64), plain(1 / spread, np.float64), result)
    return result


def unit(rows: Matrix, lengths: Vector | None = None) -> Matrix:
    """Rows scaled to length one, in float32. An all-zero row stays zero."""
    lengths = norms(rows) if lengths is None else lengths
    require_shape(lengths, len(rows))
    result = np.empty(rows.shape, np.float32)
    _unit(plain(rows), plain(lengths), result)
    return result


def squared_distances(rows: Matrix, centres: Matrix, chosen: Index) -> Vector:
    """|rows[i] - centres[chosen[i]]|^2, from differences, so never negative."""
    return np.square(norms(rows - centres[chosen]))


@jit(fastmath=FAST_SUMS)
def _norms(rows: Matrix, lengths: Vector) -> None:
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            total += np.float64(rows[i, j]) * np.float64(rows[i, j])
        lengths[i] = np.sqrt(total)


@jit
def _standardize(rows: Matrix, centre: Vector, scale: Vector, result: Matrix) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            value = (rows[i, j] - centre[j]) * scale[j]
            value = FARTHEST if value > FARTHEST else value
            result[i, j] = -FARTHEST if value < -FARTHEST else value


@jit
def _unit(rows: Matrix, lengths: Vector, result: Matrix) -> None:
    for i in range(len(rows)):
        scale = 1 / lengths[i] if lengths[i] > 0 else 0.0
        for j in range(rows.shape[1]):
            result[i, j] = rows[i, j] * scale
