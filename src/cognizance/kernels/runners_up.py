"""The likely classes of each row besides its first, found without sorting the row."""

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.kernels.compiling import jit, plain
from cognizance.kernels.rows import require_shape
from cognizance.kernels.softmax import TopLogit

NONE = -1
"""Fills the places after a row's last class."""
_STRETCH = 16
"""So many logits are looked at in one go, and passed over if none is high enough."""
_MOST_RANKED = 32
"""Up to this many, comparing each with every other is the quickest way to order them."""
u64 = np.uint64


def runners_up(logits: Matrix, summary: TopLogit, first: Index, least: float, most: int) -> Matrix:
    """The columns other than `first` with a log probability of at least `least`, likeliest first.

    The result is n x `most`. Of columns that tie, the earlier one comes first.
    """
    n_rows, width = logits.shape
    require_shape(first, n_rows)
    found = np.empty((n_rows, most), np.int16 if width < 1 << 15 else np.int32)
    _fill(plain(logits), *summary, first, least, found)
    return found


def joined_lists(first: Index, others: Matrix | None, chosen: Mask) -> tuple[Index, Index]:
    """The chosen rows' `first` and `others` in one array, and where each row's begin and end."""
    others = np.empty((len(first), 0), np.int16) if others is None else others
    require_shape(first, len(others))
    require_shape(chosen, len(others))
    return _join(first, others, chosen)


@jit
def _join(first: Index, others: Matrix, chosen: Mask) -> tuple[Array, Index]:
    listed = np.empty(len(first) + others.size + 1, np.int32)
    bounds, count = np.zeros(len(first) + 1, np.intp), 0
    for i in range(len(first)):
        if chosen[i]:
            listed[count] = first[i]
            count += 1
            for j in range(others.shape[1]):
                listed[count] = others[i, j]
                count += others[i, j] != NONE
        bounds[i + 1] = count
    return listed[:count], bounds


@jit
def _fill(
    logits: Matrix,
    tops: Vector,
    best: Index,
    others: Vector,
    first: Index,
    least: float,
    found: Matrix,
) -> None:
    width, most, chance = logits.shape[1], found.shape[1], np.exp(least)
    columns, values = np.empty(width + 1, np.int32), np.empty(width + 1, logits.dtype)
    starts, ranked = np.empty(width // _STRETCH + 2, np.uint64), np.empty(width, np.int32)
    found.reshape(-1)[:] = NONE
    # Which way a comparison goes here cannot be predicted, so they are counted, not branched on.
    # Unsigned positions spare Numba the check for negative ones, which would stop vectorising.
    for i in range(len(logits)):
        if first[i] == best[i] and others[i] + 1e-30 < chance * (1 + others[i]):
            continue  # all the other classes together fall short, as in most rows
        floor = logits.dtype.type(tops[i] + np.log(np.float32(1 + others[i])) + least)
        n_starts = count = u64(0)
        for start in range(0, width - _STRETCH + 1, _STRETCH):
            reached = np.int32(0)
            for j in range(_STRETCH):
                reached |= np.int32(logits[i, u64(start + j)] >= floor)
            starts[n_starts] = start
            n_starts += u64(reached)
        starts[n_starts] = width - width % _STRETCH
        for at in range(n_starts + u64(1)):
            for j in range(starts[at], min(starts[at] + u64(_STRETCH), u64(width))):
                columns[count], values[count] = j, logits[i, j]
                count += u64((logits[i, j] >= floor) & (j != u64(first[i])))
        if count > _MOST_RANKED:
            count = u64(_keep_highest(columns[:count], values[:count], most))
        for a in range(count):
            place = np.int32(0)
            for b in range(a):
                place += np.int32(values[b] >= values[a])
            for b in range(a, count):
                place += np.int32(values[b] > values[a])
            ranked[u64(place)] = columns[a]
        for a in range(min(count, u64(most))):
            found[i, a] = ranked[a]


@jit
def _keep_highest(columns: Array, values: Array, most: int) -> int:
    """Move the `most` highest to the front, in order, by insertion; give how many there are."""
    kept = 0
    for j in range(len(values)):
        column, value, at = columns[j], values[j], kept
        while at and value > values[at - 1]:
            columns[at], values[at] = columns[at - 1], values[at - 1]
            at -= 1
        columns[at], values[at] = column, value
        kept = min(kept + 1, most)
    return kept
