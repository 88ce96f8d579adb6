"""Scaling columns so that one in other units does not drown out the rest."""

from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Matrix, Vector
from cognizance.data.numbers import is_negligible
from cognizance.kernels.pool import map_blocks
from cognizance.kernels.rows import norms, standardize

SAMPLE = 4096
"""Rows that are enough to tell the widths of columns."""
_ODD_SCALE = 4.0
"""A column this many times wider or narrower than the median one is taken to be in other units."""
_CONSTANT_GAIN = 1000.0
_WILD = 10.0


class EvenColumns(NamedTuple):
    """What to subtract from each column, and what to divide it by."""

    centre: Vector
    spread: Any

    @classmethod
    def of(cls, rows: Matrix) -> "EvenColumns":
        """Each column ends up within about a factor of two of the median column's width."""
        rows = rows.astype(np.float64)
        centre = np.sort(rows, 0)[len(rows) // 2]
        slack = 2 ** (1 + 10 / len(rows))  # a handful of rows says little about widths
        return cls(centre, column_spreads(rows, centre, tamed(rows - centre).std(0), slack))

    def __call__(self, rows: Matrix) -> Matrix:
        return standardize(rows, self.centre, self.spread)


def column_spreads(
    rows: Matrix, resting: Vector, deviation: Vector, slack: float | None = None
) -> Vector:
    """What to divide each column by: one number for all, except for the odd ones.

    `resting` is each column's median. An odd column gets the width of the median column or, with
    `slack`, is brought within that factor of it.
    """

    def count(part: slice) -> Matrix:
        block = rows[part]
        return np.array([(block != resting).sum(0), ((block == 0) | (block == 1)).sum(0)])

    moved, bits = np.sum(map_blocks(count, len(rows), SAMPLE), 0)
    if not (moved.any() and deviation.any()):
        return np.full(len(moved), float(np.abs(resting).max()) or 1.0)
    # A unit that seldom fires is narrow for that reason. It says little about the usual width,
    # and widening it only adds noise.
    usual: Any = (
        np.quantile(deviation, 0.5, weights=moved, method="inverted_cdf") or deviation.max()
    )
    busy = (moved > len(rows) / 2) & ~is_negligible(deviation, usual)
    spread: Any
    if slack is None:
        odd = (busy & (deviation < usual / _ODD_SCALE)) | (deviation > usual * _ODD_SCALE)
        spread = np.where(odd, deviation, usual)
    else:
        spread = np.clip(usual, deviation / slack, np.where(busy, deviation * slack, np.inf))
    # A table's yes-or-no column must still count beside columns in the thousands.
    np.minimum(spread, 1, out=spread, where=(bits == len(rows)) & (moved > 0))
    # Columns that moved only once tell how often a fresh known row will move a constant one.
    if np.sum(moved == 1) + (slack is not None) <= 0.01 * len(rows):
        spread[moved == 0] /= _CONSTANT_GAIN
    return np.asarray(spread)


def taming(away: Vector) -> Vector:
    """A factor of 1 for each row this far from the centre, but less for a wild one."""
    limit = _WILD * np.percentile(away, 90, method="lower")
    return np.asarray(limit / np.maximum(away, limit) if limit else np.ones(len(away)))


def tamed(offsets: Matrix) -> Matrix:
    """Centred rows with any wild one pulled in, so that it decides no width or covariance."""
    return np.asarray(offsets * taming(norms(offsets))[:, None])
