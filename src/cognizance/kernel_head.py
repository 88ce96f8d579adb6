"""A head for few rows: kernel ridge regression of each class against the rest.

The kernel is exp(-d^2), where d is 1 between typical classmates. Unlike a linear layer's, its
outputs fall to zero away from the training rows. With H the inverse of the ridged kernel matrix and
W = HY, leaving out the points B gives them the outputs Y_B - inv(H_BB) W_B, so nothing is refitted.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.copies import equal_rows
from cognizance.data.near_copies import squared_distances_among
from cognizance.data.splits import Splits
from cognizance.kernels.rows import norms, require_shape, standardize
from cognizance.lazy import lazy
from cognizance.modelfile import stored

MOST_POINTS = 3000
"""Beyond this many distinct rows, the cubic cost buys little over a linear head."""
_MOST_UNKNOWN_POINTS = 2000
_RIDGE = 0.05
FAINTEST = -60.0
"""Kernel values stop at exp of this: smaller ones would be slow subnormal numbers."""
_LONGEST_IN_FLOAT32 = 8.0
"""Beyond this length, float32 products lose the distances between near points."""
_USUAL_TEMPERATURE = 10.0


def suits(training: Dataset) -> bool:
    """Whether there are few enough distinct rows."""
    rows = training.embeddings
    if len(rows) <= MOST_POINTS:
        return True
    some = rows[:: len(rows) // (4 * MOST_POINTS) + 1]
    return all(len(equal_rows(part)[0]) <= MOST_POINTS for part in (some, rows))


@stored("kernel_head")
@dataclass(frozen=True, eq=False)
class KernelHead:
    """Outputs are the kernel of a standardised row with the `points`, times the `weights`.

    `weights` has a column for each class, and one more if there were examples of unknowns. The
    logits are the classes' outputs times the `temperature`.
    """

    centre: Vector
    spread: Vector
    points: Matrix
    weights: Matrix
    n_classes: int
    temperature: float

    def __post_init__(self) -> None:
        require_shape(self.points, len(self.weights), len(self.centre))

    def place(self, batch: Batch) -> Matrix:
        """The rows in the units of `points`."""
        return batch.once(
            self.points, lambda: standardize(batch.embeddings, self.centre, self.spread)
        )

    def outputs(self, batch: Batch) -> Matrix:
        """About 1 for a row's own class and 0 for the others, and all 0 far from the points."""

        def compute() -> Matrix:
            doubled, squares, weights = self._prepared
            rows = self.place(batch).astype(doubled.dtype, copy=False)
            kernel = rows @ doubled
            kernel -= squares
            kernel -= (norms(rows) ** 2).astype(doubled.dtype)[:, None]
            np.exp(np.clip(kernel, FAINTEST, 0, out=kernel), out=kernel)
            return np.asarray(kernel @ weights, np.float64)

        return batch.once(self, compute)

    def logits_of(self, batch: Batch) -> Matrix:
        return self.temperature * self.outputs(batch)[:, : self.n_classes]

    @lazy
    def _prepared(self) -> tuple[Matrix, Vector, Matrix]:
        lengths = norms(self.points)
        kind = np.float32 if lengths.max() <= _LONGEST_IN_FLOAT32 else np.float64
        doubled = np.ascontiguousarray(2 * self.points.T, kind)
        return doubled, (lengths**2).astype(kind), self.weights.astype(kind)


class KernelFit:
    """The head of some training rows, with what it takes to leave any of them out.

    Attributes:
        splits: The rows' own splits.
        y: The commonest class at each known point.
        squares: The squared distances between the known points.
        head: The fitted head. Its points are the known ones, then any examples of unknowns.
    """

    def __init__(self, training: Dataset) -> None:
        self.splits = splits = Splits.of(training)
        n_known, n_classes = len(splits.first), training.n_classes
        rows = training.embeddings[splits.first]
        if (unknown := training.unknown_examples) is not None:
            distinct = equal_rows(unknown)[0]
            rows = np.concatenate(
                [rows, unknown[distinct[:: len(distinct) // _MOST_UNKNOWN_POINTS + 1]]]
            )
        # Equal rows may differ in their labels, so a point's targets are its shares of each class.
        self._targets = np.zeros((len(rows), n_classes + (unknown is not None)))
        np.add.at(self._targets, (splits.point, training.index), 1)
        self._targets[n_known:, -1] = 1
        self._targets /= self._targets.sum(1, keepdims=True)
        self.y: Index = self._targets[:n_known].argmax(1)

        squares = squared_distances_among(splits.even(rows))
        unit = usual_square(squares[:n_known, :n_known], self.y, splits.block)
        squares /= unit
        self.squares = squares[:n_known, :n_known].astype(np.float32)
        self._inverse = ridged_inverse(gaussian_kernel(squares), _RIDGE)
        centre, spread = splits.even.centre, splits.even.spread * np.sqrt(unit)
        weights, points = self._inverse @ self._targets, standardize(rows, centre, spread)
        self.head = KernelHead(centre, spread, points, weights, n_classes, _USUAL_TEMPERATURE)
        self._own_left_out = self._left_out(splits)
        distinct = splits.distinct
        y = training.index[distinct]
        temperature = best_temperature(self._own_left_out[distinct, :n_classes], y, np.bincount(y))
        self.head = replace(self.head, temperature=temperature)

    @classmethod
    def of(cls, training: Dataset) -> Self:
        """The fit to these rows, which the head and the parts of the score share."""
        return training.once(cls, lambda: cls(training))

    def left_out(self, splits: Splits) -> Matrix:
        """Each row's outputs from a head that was fitted without what its unit hides."""
        return self._own_left_out if splits is self.splits else self._left_out(splits)

    def _left_out(self, splits: Splits) -> Matrix:
        return left_out_outputs(self._inverse, self.head.weights, self._targets, splits)


def left_out_outputs(inverse: Matrix, weights: Matrix, targets: Matrix, splits: Splits) -> Matrix:
    """Each row's outputs from a kernel ridge that was fitted without what its unit hides."""
    outputs = np.empty((splits.hidden.nnz, targets.shape[1]))
    for places, points in splits.by_size():
        block = inverse[points[:, :, None], points[:, None]]
        outputs[places] = targets[points] - np.linalg.solve(block, weights[points])
    return outputs[splits.place]


def gaussian_kernel(squares: Matrix) -> Matrix:
    """exp(-squares), in their place."""
    return np.asarray(np.exp(np.maximum(-squares, FAINTEST, out=squares), out=squares))


def usual_square(squares: Matrix, y: Index, block: Index) -> float:
    """The median squared distance between classmates that are no copies, or else neighbours."""
    some = slice(None, None, len(y) // 1000 + 1)
    squares, apart = squares[some], block[some, None] != block
    pairs = squares[apart & (y[some, None] == y)]
    pairs = pairs if len(pairs) else np.min(squares, 1, where=apart, initial=np.inf)
    usual = float(np.median(pairs))
    return usual if 0 < usual < np.inf else 1.0


def ridged_inverse(kernel: Matrix, ridge: float) -> Matrix:
    from scipy.linalg import lapack

    kernel.flat[:: len(kernel) + 1] += ridge
    root = lapack.dpotrf(kernel.T, lower=True, overwrite_a=True)[0]
    inverse: Matrix = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
    inverse += np.tril(inverse, -1).T
    return inverse


def best_temperature(left_out: Matrix, y: Index, sizes: Index) -> float:
    """The factor with the least log loss, on rows whose class has other rows to learn from."""
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    usable, n_classes = sizes[y] > 1, left_out.shape[1]
    if n_classes == 1 or not usable.any():
        return _USUAL_TEMPERATURE
    # Laplace's rule leaves some doubt even if every row is right, which keeps the factor finite.
    outputs, doubt = left_out[usable], 1 / (usable.sum() + 2)
    target = (1 - doubt) * outputs[np.arange(len(outputs)), y[usable]] + doubt * outputs.mean(1)

    def loss(log_factor: float) -> float:
        factor = np.exp(log_factor)
        return float(np.sum(logsumexp(factor * outputs, 1) - factor * target))

    return float(np.exp(minimize_scalar(loss, bounds=(0, 5), options={"xatol": 0.01}).x))
