"""Few coordinates for wide rows, so that the cost of fitting follows the number of rows.

n rows lie in a space of n dimensions, however many columns they have. Any other row is a point of
that space plus a residual at right angles to it, of which only the length matters to a distance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cognizance.arrays import Matrix, Vector
from cognizance.data.numbers import working_type
from cognizance.errors import CognizanceError
from cognizance.kernels.rows import norms, standardize
from cognizance.lazy import lazy
from cognizance.modelfile import stored

MOST_COLUMNS = 1 << 20
MOST_VALUES = 1 << 28
"""The limit on columns x the smaller of rows and columns, which is the largest matrix in a fit."""


def require_size(n_rows: int, width: int) -> None:
    """Refuse training embeddings that are too wide to fit on."""
    if width > MOST_COLUMNS or min(n_rows, width) * width > MOST_VALUES:
        widest = min(max(MOST_VALUES // n_rows, int(MOST_VALUES**0.5)), MOST_COLUMNS)
        raise CognizanceError(
            f"The training embeddings have {width:,} columns; with {n_rows:,} rows the limit is "
            f"{widest:,}. Reduce their width first, by PCA or a random projection."
        )


def is_wide(n_rows: int, width: int) -> bool:
    """Whether a `Span` saves work. Placing a row in it takes two products with the basis."""
    require_size(n_rows, width)
    return 2 * n_rows <= width


@stored("span")
@dataclass(frozen=True, eq=False)
class Span:
    """Maps (row - centre) / spread to its coordinates in `basis`, then its residual's length.

    This keeps the row's length, and its distance to every point that the basis spans.
    """

    centre: Vector
    spread: Vector
    basis: Matrix

    @classmethod
    def of(cls, rows: Matrix, centre: Vector, spread: Vector) -> tuple[Self, Matrix]:
        """The span of `rows`, and the points that it maps them to."""
        from scipy.linalg import qr

        scaled = standardize(np.asarray(rows, working_type(rows)), centre, spread)
        basis, points = qr(scaled.T, overwrite_a=True, mode="economic")
        # In the layout of a saved array, so that a loaded model rounds as this one does.
        return cls(centre, spread, np.ascontiguousarray(basis)), np.pad(points.T, ((0, 0), (0, 1)))

    def __call__(self, rows: Matrix) -> Matrix:
        # In float64, a row lands on the same point in every batch. The residual is formed
        # outright, since a difference of squared lengths would lose half of the digits.
        residual = standardize(rows, self.centre, self.spread).astype(np.float64)
        inside = residual @ self._double
        residual -= inside @ self._double.T
        return np.column_stack([inside, norms(residual)])

    @lazy
    def _double(self) -> Matrix:
        return self.basis.astype(np.float64)
