"""What is left out together: a row with its near copies, or a group with the copies of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix
from cognizance.data.batch import features
from cognizance.data.copies import equal_rows
from cognizance.data.dataset import Dataset
from cognizance.data.even_columns import SAMPLE, EvenColumns
from cognizance.data.near_copies import near_copies
from cognizance.lazy import lazy


@dataclass(frozen=True, eq=False)
class Splits:
    """Known rows, divided into units that are left out one at a time.

    Attributes:
        first: The first row at each point. Equal rows are one point.
        point: Each row's point.
        block: Each point's block. Near copies are one block.
        unit: Each row's unit: its group, or else its block.
        even: The columns in which distances were measured.
        radius: How near copies are, in those columns.
    """

    first: Index
    point: Index
    block: Index
    unit: Index
    even: EvenColumns
    radius: float

    @classmethod
    def of(cls, training: Dataset, farthest: float | None = None) -> "Splits":
        """The splits of some labelled known rows, which are worked out only once.

        With `farthest`, the columns keep their own units, and copies are at most that far apart.
        """

        def find() -> Splits:
            rows = numbers_of(training)
            first, point = equal_rows(rows)
            even = _even_columns(rows, first)
            if farthest is not None:
                even = even._replace(spread=np.ones_like(even.spread))
            block, radius = near_copies(
                rows, first, training.index[first], even, farthest or np.inf
            )
            found = cls(first, point, block, block[point], even, radius)
            return found if training.groups is None else found.by(training.groups)

        return training.once(cls, find)

    def carry_to(self, training: Dataset) -> None:
        """Make these the splits of the same rows in other numbers, which may draw rows together."""
        even = _even_columns(numbers_of(training), self.first)
        training.once(Splits, lambda: replace(self, even=even))

    def by(self, unit: Index) -> Self:
        """The same rows, left out by these numbers instead."""
        return replace(self, unit=np.unique(unit, return_inverse=True)[1])

    def in_folds(self, y: Index, most: int) -> Self:
        """The units dealt out to at most this many folds, evenly from each class."""
        firsts = np.unique(self.unit, return_index=True)[1]
        fold = np.empty(len(firsts), np.intp)
        fold[np.lexsort((self.shuffle[firsts], y[firsts]))] = np.arange(len(firsts)) % most
        return self.by(fold[self.unit])

    @property
    def n_units(self) -> int:
        return int(self.unit.max()) + 1

    @property
    def distinct(self) -> Index:
        """One row of each block."""
        return self.first[np.unique(self.block, return_index=True)[1]]

    @lazy
    def copies(self) -> Index:
        """For each row, how many rows its block has."""
        return np.bincount(self.block[self.point])[self.block[self.point]]

    @property
    def repeated(self) -> Index:
        """The first row at each point whose block has more than one row."""
        return self.first[self.copies[self.first] > 1]

    @lazy
    def shuffle(self) -> Index:
        """A fixed random rank for each row, in which the rows of a unit stand together."""
        # Units are taken in the order of their first rows, so that their numbers do not matter.
        firsts = np.unique(self.unit, return_index=True)[1]
        turn = np.argsort(np.argsort(firsts))
        return np.random.default_rng(0).permutation(self.n_units)[turn[self.unit]]

    def unseen_by(self, rows: Mask) -> Mask:
        """The rows that a model may be fitted on, if it is to score these."""
        blocks = self.block[self.point]
        return ~np.isin(blocks, blocks[rows])

    @lazy
    def hidden(self) -> Any:
        """A sparse matrix of units by points: what a model must not see if it scores the unit."""
        from scipy.sparse import csr_array

        def links(rows: Index, columns: Index) -> Any:
            return csr_array((np.ones(len(rows)), (rows, columns)))

        points = np.arange(len(self.block))
        return (
            links(self.unit, self.block[self.point]) @ links(self.block, points)
        ).sorted_indices()

    def by_size(self) -> Iterator[tuple[Matrix, Matrix]]:
        """For units that hide equally many points: their places in `hidden`, and those points."""
        starts, sizes = self.hidden.indptr[:-1], np.diff(self.hidden.indptr)
        for size in np.unique(sizes):
            places = starts[sizes == size, None] + np.arange(size)
            yield places, self.hidden.indices[places]

    @lazy
    def place(self) -> Index:
        """Each row's place in `hidden`: that of its own point, under its own unit."""
        n_points, units = (
            len(self.block),
            np.repeat(np.arange(self.n_units), np.diff(self.hidden.indptr)),
        )
        return np.searchsorted(
            units * n_points + self.hidden.indices, self.unit * n_points + self.point
        )


def _even_columns(rows: Matrix, first: Index) -> EvenColumns:
    return EvenColumns.of(rows[first[:: len(first) // SAMPLE + 1]])


def numbers_of(rows: Dataset) -> Matrix:
    """What copies are judged by: the embeddings, or else the logits."""
    return rows.embeddings if rows.has_embeddings else rows.values(lambda b: features(b, False))


def content_order(rows: Dataset) -> Index:
    """An order that depends on the rows' labels and numbers, and not on how they came."""
    values = numbers_of(rows)
    direction = np.random.default_rng(0).normal(size=values.shape[1])
    keys = Dataset({"embeddings": values}).values(
        lambda b: np.einsum("ij,j->i", b.embeddings, direction)
    )
    return np.lexsort((keys, rows.index))
