"""Noticing a spreadsheet's row of totals, which would pass for a very odd example."""

from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa

from cognizance.arrays import Matrix
from cognizance.data.labels import TOTALS, appearance
from cognizance.errors import CognizanceError
from cognizance.files import PathLike
from cognizance.tables import Chunk

_LAST_ROWS = 3
"""The total is sought among this many last rows, since an average or a count may be there too."""
_FEWEST_SUMMED, _SAMPLE = 10, 1000
_BEYOND = 2.0
"""A total does harm only if some cell of it is this many times the largest of its column."""
_ROUNDING = 0.02
"""Cells may be rounded and their total not. This share of a column's length is allowed for that."""


def refuse_totals(table: Chunk, path: PathLike) -> None:
    """Refuse a row near the end that is the sum of those above it. It could set the cut-off."""
    if table.binding.raw not in (None, "table"):
        return
    values = _numbers(next(iter(table.data.values())))
    last = range(max(len(values) - _LAST_ROWS, _FEWEST_SUMMED), len(values))
    for end, row in combinations_with_replacement(last, 2):
        # A row whose label says so is left to the check of labels, which has other ways out.
        labelled = table.labels and TOTALS.fullmatch(appearance(table.labels[row]).casefold())
        if not labelled and _is_total(values[row], values[:end]):
            raise CognizanceError(
                f"{path}: Row {row + 1:,} is the sum of the rows above it, like a spreadsheet's "
                "total. Delete it, and any other row that sums them up."
            )


def _numbers(values: Matrix | pa.Table) -> Matrix:
    """The matrix itself, or the columns of numbers of a raw table, with NaN for gaps."""
    if not isinstance(values, pa.Table):
        return values
    columns = [each.to_numpy() for each in values.columns if pa.types.is_floating(each.type)]
    return np.reshape(columns, (len(columns), len(values))).T


def _is_total(row: Matrix, above: Matrix) -> bool:
    """Whether the row stands out, and each of its filled cells is the sum of its column."""
    filled = np.isfinite(row)
    sample = above[:: len(above) // _SAMPLE + 1]
    if not np.any(filled & (np.abs(row) > _BEYOND * np.fmax.reduce(np.abs(sample)))):
        return False
    sums, squares = np.zeros((2, len(row)))
    for start in range(0, len(above), _SAMPLE):
        block = np.nan_to_num(above[start : start + _SAMPLE].astype(float), posinf=0, neginf=0)
        sums += block.sum(0)
        squares += np.einsum("ij,ij->j", block, block)
    return bool(np.all(np.abs(row - sums)[filled] <= _ROUNDING * np.sqrt(squares[filled])))
