"""scikit-learn's random forest, kept as plain arrays: it loads without code, and answers sooner."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cognizance.arrays import Array, Index, Matrix, Vector
from cognizance.kernels import jit
from cognizance.kernels.compiling import plain
from cognizance.kernels.pool import map_blocks, threads
from cognizance.kernels.rows import require_shape
from cognizance.modelfile import stored

_TREES = 100
_MOST_ROWS_A_TREE = 50_000
"""This bounds the time to train, and the size of the file."""
_LEAF = -1


@stored("forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees, each tree depth first, so that a left child follows its parent.

    Attributes:
        roots: The first node of each tree.
        feature: The column that each node tests, or -1 at a leaf.
        threshold: A row goes left if its value is at most this.
        target: A node's right child, or a leaf's row of `shares`.
        shares: The different distributions over the classes that leaves have.
    """

    width: int
    roots: Array
    feature: Array
    threshold: Vector
    target: Array
    shares: Matrix

    def __post_init__(self) -> None:
        # The kernel checks no bounds, and these arrays may come from a file.
        size, inner = len(self.feature), self.feature != _LEAF
        for array in (self.feature, self.threshold, self.target):
            require_shape(array, size)
        ranges = [
            (self.roots, 0, size),
            (self.feature, _LEAF, self.width),
            (self.target[inner], np.flatnonzero(inner) + 1, size),
            (self.target[~inner], 0, len(self.shares)),
        ]
        if self.shares.ndim != 2 or not all(
            array.dtype == np.int32 and np.all((array >= low) & (array < high))
            for array, low, high in ranges
        ):
            raise ValueError("a tree points outside itself")

    @classmethod
    def of(cls, forest: Any, columns: Index, width: int, n_classes: int) -> Self:
        """From a `RandomForestClassifier` of class positions, fitted on these columns of all."""
        trees = [each.tree_ for each in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        leaves, feature, target = [], [], []
        for root, tree in zip(roots, trees, strict=True):
            leaf = tree.children_left == _LEAF
            assert np.array_equal(tree.children_left[~leaf], np.flatnonzero(~leaf) + 1)
            feature.append(np.where(leaf, _LEAF, columns[np.where(leaf, 0, tree.feature)]))
            target.append(tree.children_right + root)
            leaves.append(np.unique(tree.value[leaf, 0], axis=0, return_inverse=True))
        shares = np.zeros((sum(len(own) for own, _ in leaves), n_classes), np.float32)
        start = 0
        for (own, which), tested, targets in zip(leaves, feature, target, strict=True):
            shares[start : start + len(own), forest.classes_] = own
            targets[tested == _LEAF] = start + which.ravel()
            start += len(own)
        return cls(
            width,
            roots.astype(np.int32),
            np.concatenate(feature, dtype=np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(target, dtype=np.int32),
            shares,
        )

    def __call__(self, rows: Matrix) -> Matrix:
        """The probability of each class."""
        require_shape(rows, len(rows), self.width)
        rows, votes = plain(rows, np.float32), np.zeros((len(rows), self.shares.shape[1]))
        nodes = self.roots, self.feature, self.threshold, self.target, self.shares
        map_blocks(lambda part: _vote(rows[part], votes[part], *nodes), len(rows), 512, 64)
        return np.asarray(votes / votes.sum(1, keepdims=True))


def grow(rows: Matrix, y: Index, *, scored: bool) -> Any:
    """A fitted `RandomForestClassifier`. If `scored`, it has its accuracy out of bag."""
    from sklearn.ensemble import RandomForestClassifier

    most = _MOST_ROWS_A_TREE if len(rows) > _MOST_ROWS_A_TREE else None
    forest = RandomForestClassifier(
        _TREES, max_samples=most, oob_score=scored, n_jobs=threads(), random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # all about few rows
        return forest.fit(rows, y)


@jit
def _vote(
    rows: Matrix,
    votes: Matrix,
    roots: Array,
    feature: Array,
    threshold: Vector,
    target: Array,
    shares: Matrix,
) -> None:
    for root in roots:
        for at in range(len(rows)):
            node = root
            while feature[node] != _LEAF:
                node = node + 1 if rows[at, feature[node]] <= threshold[node] else target[node]
            for label in range(shares.shape[1]):
                votes[at, label] += shares[target[node], label]
