"""The training rows that a scorer keeps and searches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.labels import by_class
from cognizance.errors import CognizanceError
from cognizance.kernels.nearest import NearestRows
from cognizance.kernels.rows import require_shape
from cognizance.lazy import lazy
from cognizance.modelfile import stored

MOST_REFERENCES = 1 << 17
_ROUNDS = 2
_BLOCK = 8192


def kept_positions(training: Dataset, most: int) -> Index:
    """Every training row, or a draw of `most` of them."""
    if not isinstance(most, Integral) or most < training.n_classes:
        raise CognizanceError(
            f"most_rows must be a whole number, at least one per class; got {most!r}."
        )
    return training.sample(most)


@stored("references")
@dataclass(frozen=True, eq=False)
class References:
    """Points in a scorer's own space, and the training row that each one came from."""

    rows: Matrix
    positions: Index

    def __post_init__(self) -> None:
        require_shape(self.positions, len(self.rows))

    @classmethod
    def of(cls, training: Dataset, place: Callable[[Batch], Matrix], most: int) -> Self:
        """The `kept_positions`, as `place` maps them."""
        positions = kept_positions(training, most)
        return cls(_placed(training, positions, place), positions)

    def absorbing(self, training: Dataset, place: Callable[[Batch], Matrix]) -> Self:
        """Move each point to the mean of the classmates nearest to it, left-out rows included.

        These k-means steps win back most of the unknowns that a plain draw of rows would miss.
        """
        from scipy.sparse import csc_array

        rows = self.rows.copy()
        owners, members = by_class(training.index[self.positions]), by_class(training.index)
        for label, own in owners.items():
            for _ in range(_ROUNDS if len(members[label]) > len(own) else 0):
                search = NearestRows(rows[own])
                sums, counts = np.zeros((len(own), rows.shape[1])), np.zeros(len(own))
                for start in range(0, len(members[label]), _BLOCK):
                    points = _placed(training, members[label][start : start + _BLOCK], place)
                    nearest = search.search(points)[0][:, 0]
                    used, slot = np.unique(nearest, return_inverse=True)
                    ones = np.ones(len(points)), slot, np.arange(len(points) + 1)
                    sums[used] += csc_array(ones) @ points
                    counts[used] += np.bincount(slot)
                rows[own[counts > 0]] = sums[counts > 0] / counts[counts > 0, None]
        return replace(self, rows=rows)

    def keeping(self, kept: Mask) -> Self:
        """Only the points of the `kept` training rows, which are numbered afresh."""
        stays = kept[self.positions]
        return type(self)(self.rows[stays], (np.cumsum(kept) - 1)[self.positions[stays]])

    def search(self, batch: Batch, points: Matrix, k: int) -> tuple[Index, Vector]:
        """Positions in `rows` and distances of the k nearest to the `points` of a batch.

        There are fewer if `rows` has fewer. A training row skips the nearest, which is itself.
        """
        skip = int(batch.is_training and len(self.rows) > 1)
        most = min(max(k, batch.neighbors) + skip, len(self.rows))
        found, distances = batch.once(self, lambda: self._index.search(points, most))
        return found[:, skip : skip + k], distances[:, skip : skip + k]

    def distances(self, points: Matrix) -> Vector:
        """The distance from each point to the nearest of `rows`."""
        return self._index.search(points)[1][:, 0]

    def nearest(self, batch: Batch, points: Matrix, k: int = 1) -> tuple[Index, Vector]:
        """The training rows to show, from the same search as for the `k` that the score needs."""
        found, distances = self.search(batch, points, max(k, batch.neighbors))
        return self.positions[found[:, : batch.neighbors]], distances[:, : batch.neighbors]

    @lazy
    def _index(self) -> NearestRows:
        return NearestRows(self.rows)


def _placed(training: Dataset, positions: Index, place: Callable[[Batch], Matrix]) -> Matrix:
    rows = training if len(positions) == len(training) else training.take(positions)
    return rows.values(lambda batch: np.asarray(place(batch), np.float32))
