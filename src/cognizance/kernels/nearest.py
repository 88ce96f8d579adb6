"""Exact nearest neighbours: shortlist by a fast, rough product, then rank the shortlist exactly.

Rounding moves a query by e and a reference by f, so their true distance is at least the rough one
minus e + f. A reference is skipped only when that bound rules it out. The result is therefore the
same for every batch, thread count and kind of product.
"""

import numpy as np

from cognizance.arrays import Array, Index, Matrix, Vector
from cognizance.errors import CognizanceError
from cognizance.kernels import int8
from cognizance.kernels.compiling import FAST_SUMS, jit, plain, smaller
from cognizance.kernels.int8 import PANEL, Quantized
from cognizance.kernels.pool import map_blocks
from cognizance.kernels.rows import norms, require_shape

_QUERIES = 192
"""Queries in one block of work."""
_PRODUCTS = 96 * 1024
"""Rough products held at once: they stay in a core's own cache."""
_UNREACHABLE = np.float32(3e38)
"""The squared length given to the rows that pad the last panel."""
f32 = np.float32


class NearestRows:
    """Euclidean search among finite float32 `rows`, whose values are at most about 1e15."""

    def __init__(self, rows: Matrix) -> None:
        self._rows = plain(rows, np.float32)
        products = int8.supported_products() if rows.shape[1] <= int8.MOST_COLUMNS else []
        self._product = products[0] if products else None
        self._centre = self._rows[:: len(rows) // 1000 + 1].mean(0)
        centred = np.zeros((-(-len(rows) // PANEL) * PANEL, rows.shape[1]), np.float32)
        np.subtract(self._rows, self._centre, out=centred[: len(rows)])
        codes, self._scales, self._squares, errors = self._quantize(centred)
        self._packed = self._product.pack_references(codes) if self._product else (codes,)
        self._errors = errors.reshape(-1, PANEL).max(1)
        self._longest = self._squares.reshape(-1, PANEL).max(1)
        self._squares[len(rows) :] = _UNREACHABLE

    def __reduce__(self) -> tuple[type, tuple[Matrix]]:
        # The packed rows suit one instruction set, so whoever unpickles packs them again.
        return type(self), (self._rows,)

    def search(self, queries: Matrix, k: int = 1) -> tuple[Index, Vector]:
        """Positions and distances (both n x k) of the k nearest rows, nearest first."""
        require_shape(queries, len(queries), self._rows.shape[1])
        if not 1 <= k <= len(self._rows):
            raise CognizanceError(f"Cannot find {k} neighbours among {len(self._rows)} rows.")
        positions = np.zeros((len(queries), k), np.intp)
        squares = np.full((len(queries), k), np.inf, np.float32)
        map_blocks(
            lambda part: self._search(plain(queries[part], f32), positions[part], squares[part]),
            len(queries),
            most=_QUERIES,
            least=24,
        )
        return positions, np.sqrt(squares, dtype=np.float64)

    def _quantize(self, rows: Matrix) -> Quantized:
        if self._product:
            return self._product.quantize(rows)
        squares = np.square(norms(rows)).astype(np.float32)
        return Quantized(rows, np.ones_like(squares), squares, np.zeros_like(squares))

    def _search(self, queries: Matrix, positions: Index, found: Matrix) -> None:
        codes, *rounded = self._quantize(queries - self._centre)
        codes = self._product.pack_queries(codes) if self._product else codes
        step = min(_PRODUCTS // PANEL // max(len(queries), 1), 256, len(self._errors))
        rough = np.empty((len(queries), step * PANEL), np.int32 if self._product else np.float32)
        for first in range(0, len(self._errors), step):
            panels, columns = (
                slice(first, first + step),
                slice(first * PANEL, (first + step) * PANEL),
            )
            if self._product:
                packed, offsets = (part[panels] for part in self._packed)
                int8.multiply(codes, packed, offsets, rough)
            else:
                block = self._packed[0][columns]
                np.matmul(codes, block.T, out=rough[:, : len(block)])
            references = self._scales[columns], self._squares[columns]
            bounds = self._errors[panels], self._longest[panels]
            _rank(
                rough, tuple(rounded), references + bounds, queries, self._rows, first * PANEL,
                positions, found,
            )  # fmt: skip


@jit(fastmath=FAST_SUMS | {"nnan", "ninf"})
def _panel_minima(
    sums: Array, factor: np.float32, scales: Array, squares: Array, least: Array
) -> None:
    """Each panel's least rough squared distance, less the query's own squared length."""
    for p in range(len(least)):
        low = _UNREACHABLE
        for j in range(PANEL):
            at = np.uint64(p * PANEL + j)
            low = smaller(low, squares[at] - factor * scales[at] * f32(sums[at]))
        least[p] = low


@jit(fastmath=FAST_SUMS)
def _squared_distance(a: Array, b: Array) -> np.float32:
    total = f32(0)
    for j in range(len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total


@jit
def _argmin(values: Array) -> int:
    at, low = 0, values[0]
    for j in range(1, len(values)):
        if values[j] < low:
            at, low = j, values[j]
    return at


@jit
def _insert(position: int, square: np.float32, positions: Index, found: Array) -> None:
    """Insert into a sorted list; of equally near rows, the earlier comes first."""
    for at in range(len(found) - 1, -1, -1):
        if square > found[at] or (square == found[at] and position > positions[at]):
            return
        if at + 1 < len(found):
            found[at + 1], positions[at + 1] = found[at], positions[at]
        found[at], positions[at] = square, position


@jit
def _rank(
    rough: Matrix,
    rounded: tuple[Array, ...],
    references: tuple[Array, ...],
    queries: Matrix,
    rows: Matrix,
    first: int,
    positions: Index,
    found: Matrix,
) -> None:
    query_scales, query_squares, query_errors = rounded
    scales, squares, errors, longest = references
    least = np.empty(len(errors), np.float32)
    values = np.empty(PANEL, np.float32)
    rounding = 1e-6 * (2 + np.sqrt(queries.shape[1]))
    for i in range(len(queries)):
        factor = f32(2) * query_scales[i]
        _panel_minima(rough[i], factor, scales, squares, least)
        start, radius = _argmin(least), np.sqrt(found[i, -1]) + query_errors[i]
        # The most promising panel, and its most promising row, go first: they shrink the radius.
        for turn in range(len(least)):
            p = start if turn == 0 else turn - (turn <= start)
            slack = rounding * (query_squares[i] + longest[p]) - query_squares[i]
            if least[p] > (radius + errors[p]) ** 2 + slack:
                continue
            for j in range(PANEL):
                at = np.uint64(p * PANEL + j)
                values[j] = squares[at] - factor * scales[at] * f32(rough[i, at])
            lead = _argmin(values)
            for step in range(PANEL):
                j = lead if step == 0 else step - (step <= lead)
                position = first + p * PANEL + j
                if values[j] <= (radius + errors[p]) ** 2 + slack and position < len(rows):
                    square = _squared_distance(queries[i], rows[position])
                    _insert(position, square, positions[i], found[i])
                    radius = np.sqrt(found[i, -1]) + query_errors[i]
