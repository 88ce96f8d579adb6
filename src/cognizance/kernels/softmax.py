"""Each row's largest logit and the mass of the others, in one read of the logits."""

from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Array, Index, Matrix, Vector
from cognizance.kernels.compiling import FAST_SUMS, jit, larger, plain

_FEW_CLASSES = 48
_TILE = 128
_EXP_UNDERFLOW = -87.0
f32 = np.float32


class TopLogit(NamedTuple):
    """`others` is the sum of exp(logit - top) over all columns but `best`.

    NaN in a row makes `top` NaN, so a row is valid exactly when `top` is finite.
    """

    top: Vector
    best: Index
    others: Vector


def summarize(logits: Matrix) -> TopLogit:
    n_rows, width = logits.shape
    summary = TopLogit(np.empty(n_rows), np.empty(n_rows, np.intp), np.empty(n_rows))
    (_across_rows if width < _FEW_CLASSES else _along_rows)(plain(logits), *summary)
    return summary


@jit(fastmath={"contract"})
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0 in float32, as 2^n times a polynomial; `np.exp` does not vectorise."""
    # Adding 1.5 * 2^23 rounds to an integer, and leaves n + 127 in the lowest bits.
    shifted = f32(x * f32(1.442695041) + f32(12583039.0))
    n = shifted - f32(12583039.0)
    r = x - n * f32(0.693359375) + n * f32(2.12194440e-4)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    power = np.int32(shifted.view(np.int32) << np.int32(23)).view(np.float32)
    return f32(0) if x < f32(_EXP_UNDERFLOW) else series * power


@jit
def _first_and_count(row: Array, value: Any) -> tuple[int, int]:
    """Where the value first stands, and how often."""
    first = count = 0
    for j in range(len(row) - 1, -1, -1):
        if row[j] == value:
            first, count = j, count + 1
    return first, count


@jit(fastmath=FAST_SUMS)
def _along_rows(logits: Matrix, tops: Vector, best: Index, others: Vector) -> None:
    n_rows, width = logits.shape
    top = next_top = logits.dtype.type(0)
    # A row's top is found during the sum of the row before, which hides the wait for memory.
    for i in range(-1 if n_rows else 0, n_rows):
        row, next_row = logits[max(i, 0)], logits[min(i + 1, n_rows - 1)]
        top, next_top = next_top, next_row[0]
        total = top_columns = f32(0)
        for j in range(width):
            next_top = larger(next_top, next_row[j])
            # Products, where branches would read better: LLVM vectorises only these.
            is_top = f32(row[j] == top)
            total += _exp(f32(row[j] - top)) * (f32(1) - is_top)
            top_columns += is_top * f32(np.int32(width + j))  # under 2 * width without ties
        if i >= 0:
            tops[i], best[i], others[i] = top, int(top_columns) - width, total
            if not width <= top_columns < 2 * width < 1 << 24:
                best[i], ties = _first_and_count(row, top)
                others[i] += ties - 1


@jit(fastmath=FAST_SUMS)
def _across_rows(logits: Matrix, tops: Vector, best: Index, others: Vector) -> None:
    """A short row cannot fill a vector, so give each row of a transposed tile one lane."""
    n_rows, width = logits.shape
    tile = np.zeros((width, _TILE), logits.dtype)
    top: Array = np.empty(_TILE, logits.dtype)
    first = np.empty(_TILE, np.float32)
    total = np.empty(_TILE, np.float32)
    # Every loop over lanes has one fixed length, so that it compiles to whole vectors.
    for start in range(0, n_rows, _TILE):
        rows = logits[start : start + _TILE]
        for j in range(width):
            for i in range(len(rows)):
                tile[j, i] = rows[i, j]
        for i in range(_TILE):
            top[i], first[i], total[i] = tile[0, i], 0, 0
        for j in range(1, width):
            for i in range(_TILE):
                value, leader = tile[j, i], top[i]
                first[i] = larger(first[i], f32(j) * f32(value > leader))
                top[i] = larger(leader, value)
        for j in range(width):
            for i in range(_TILE):
                total[i] += _exp(f32(tile[j, i] - top[i])) * f32(first[i] != f32(j))
        some_tops, some_best, some_others = tops[start:], best[start:], others[start:]
        for i in range(len(rows)):
            some_tops[i], some_best[i], some_others[i] = top[i], int(first[i]), total[i]


def tail_entropy(logits: Matrix, best: Index, shift: Vector) -> Vector:
    """Minus the sum of q log q over all columns but `best`, where q = exp(logit - shift)."""
    result = np.empty(len(logits))
    _tail_entropy(plain(logits), best, shift, result)
    return result


def tail_powers(logits: Matrix, best: Index, shift: Vector, rest: Vector, gamma: float) -> Vector:
    """The sum of (q (1 - rest q))^gamma over the same columns and q."""
    result = np.empty(len(logits))
    _tail_powers(plain(logits), best, shift, rest, f32(gamma), result)
    return result


@jit
def _log_probability(logit: Any, shift: float) -> Any:
    return max(min(f32(logit - shift), f32(0)), f32(-1e30))


@jit(fastmath=FAST_SUMS)
def _tail_entropy(logits: Matrix, best: Index, shift: Vector, result: Vector) -> None:
    for i in range(len(logits)):
        total = f32(0)
        for j in range(logits.shape[1]):
            log_q = _log_probability(logits[i, j], shift[i])
            total -= _exp(log_q) * log_q * f32(j != best[i])
        result[i] = total


@jit(fastmath=FAST_SUMS)
def _tail_powers(
    logits: Matrix, best: Index, shift: Vector, rest: Vector, gamma: np.float32, result: Vector
) -> None:
    for i in range(len(logits)):
        total = f32(0)
        for j in range(logits.shape[1]):
            log_q = _log_probability(logits[i, j], shift[i])
            # Only the best class can have p > 1/2, so this series of log(1 - p) is short.
            p = min(f32(rest[i]) * _exp(log_q), f32(0.5))
            t = p / (f32(2) - p)
            s = t * t
            odd = f32(1 / 5) + s * (f32(1 / 7) + s * (f32(1 / 9) + s * f32(1 / 11)))
            log_other = f32(-2) * t * (f32(1) + s * (f32(1 / 3) + s * odd))
            total += _exp(gamma * (log_q + log_other)) * f32(j != best[i])
        result[i] = total
