"""The graph's counterparts of the compiled kernels, and of the `Batch` that scorers read.

The graph computes in float64, so that no batch size or runtime moves a score by more than Python's
own rounding. Where Python rounds a row to float32 on purpose, the graph does too.
"""

import numpy as np
import spox.opset.ai.onnx.v18 as op

from cognizance.arrays import Matrix, Vector
from cognizance.data.batch import CERTAIN, Batch
from cognizance.export.loops import in_blocks, row_by_row
from cognizance.export.symbols import Tensor, take
from cognizance.kernels.rows import FARTHEST
from cognizance.kernels.softmax import TopLogit
from cognizance.lazy import lazy

MOST_VALUES = 1 << 22
"""Work is cut into blocks whose largest array has about this many values."""


def rounded(values: Tensor) -> Tensor:
    """The nearest float32 values, in float64."""
    return values.astype(np.float32).astype(np.float64)


def squares(rows: Tensor) -> Tensor:
    """The squared length of each row."""
    return rows.then(op.reduce_sum_square, [1], keepdims=0)


def norms(rows: Tensor) -> Tensor:
    return np.sqrt(squares(rows))


def unit(rows: Tensor) -> Tensor:
    lengths = norms(rows)
    return rounded(rows / np.where(lengths > 0, lengths, 1)[:, None])


def standardize(rows: Tensor, centre: Vector, spread: Vector) -> Tensor:
    return rounded(np.clip((rows - centre) * (1 / spread), -FARTHEST, FARTHEST))


def times_transposed(rows: Tensor, matrix: Matrix) -> Tensor:
    """`rows @ matrix.T`, without a second copy of `matrix` in the file."""
    return rows.then(op.gemm, rows.beside(matrix).astype(rows.dtype), transB=1)


def at_columns(rows: Tensor, columns: Tensor) -> Tensor:
    """One value from each row."""
    return rows.then(op.gather_elements, columns[:, None], axis=1)[:, 0]


def is_column(columns: Tensor, width: int) -> Tensor:
    """A mask that is true at one column of each row."""
    return columns[:, None] == np.arange(width)


def softmax(logits: Tensor) -> Tensor:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def widened(rows: Tensor, columns: int = 1) -> Tensor:
    """The rows with further columns of zeros."""
    return np.pad(rows, ((0, 0), (0, columns)))


def highest(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's highest values, in order, and their columns. Of equals, the earlier is first."""
    values, columns = op.top_k(rows.var, op.const([count]), axis=1)
    return rows.beside(values), rows.beside(columns)


def nearest(points: Tensor, references: Matrix) -> tuple[Tensor, Tensor]:
    """The position of each point's nearest reference, and the distance to it."""
    positions, distances = neighbors(points, references, 1)
    return positions[:, 0], distances[:, 0]


def neighbors(points: Tensor, references: Matrix, most: int) -> tuple[Tensor, Tensor]:
    """The positions of each point's `most` nearest references, in order, and the distances.

    As in `kernels.nearest`, a product in float32 rules out the references that are too far even
    allowing for its rounding, and the others are measured exactly. No batch changes the result.
    """
    references = np.asarray(references, np.float32)
    n_references, width = references.shape
    count = min(most, n_references)
    lengths = np.sqrt(np.einsum("ij,ij->i", references, references, dtype=np.float64))
    # |r|^2 / 2 - p . r has the order of the distances, and is off by `rounding` times its terms.
    rounding = 1e-6 * (2 + np.sqrt(width))
    halves, doubts = lengths**2 / 2, (rounding * lengths).astype(np.float32)

    def measured(point: Tensor, is_near: Tensor) -> list[Tensor]:
        shortlist = is_near.then(op.non_zero)[0]

        def measure(positions: Tensor) -> list[Tensor]:
            return [squares(take(references, positions).astype(np.float64) - point)]

        small = references.size <= MOST_VALUES
        (found,) = (
            measure(shortlist) if small else in_blocks(measure, MOST_VALUES // width, shortlist)
        )
        negated, best = highest(-found[None], count)
        return [each.then(op.reshape, [count]) for each in (shortlist[best], np.sqrt(-negated))]

    def search(block: Tensor) -> list[Tensor]:
        sizes = norms(block).astype(np.float32)
        products = times_transposed(block.astype(np.float32), references)
        least = ((1 - rounding) * halves).astype(np.float32) - products - sizes[:, None] * doubts
        leads = least.argmin(1)[:, None] if count == 1 else highest(-least, count)[1]
        doubt = take(doubts, leads) * (sizes[:, None] + take(lengths, leads).astype(np.float32))
        farthest = least.then(op.gather_elements, leads, axis=1) + 2 * doubt
        return row_by_row(measured, block, least <= farthest.max(1, keepdims=True))

    positions, distances = in_blocks(search, MOST_VALUES // n_references + 1, points)
    return positions, distances


class GraphBatch(Batch):
    """Valid rows in the graph. It inherits all that `Batch` computes with plain NumPy."""

    def __init__(self, embeddings: Tensor = None, logits: Tensor = None) -> None:
        super().__init__(embeddings)
        self.logits = logits

    @lazy
    def rest(self) -> Tensor:
        """The logits, with -inf in place of the best."""
        return np.where(is_column(self.best, self.logits.shape[1]), -np.inf, self.logits)

    @lazy
    def summary(self) -> TopLogit:
        best = self.logits.argmax(1)
        top = at_columns(self.logits, best)
        shares = np.exp(self.logits - top[:, None])
        return TopLogit(
            top, best, np.where(is_column(best, self.logits.shape[1]), 0, shares).sum(1)
        )

    @lazy
    def margin(self) -> Tensor:
        second = self.rest.max(1)
        gap = self.top_logit - second - np.log(np.exp(self.rest - second[:, None]).sum(1))
        return np.where((self.rest > -np.inf).any(1), gap, CERTAIN)

    @property
    def posterior(self) -> Tensor:
        return softmax(self.logits)
