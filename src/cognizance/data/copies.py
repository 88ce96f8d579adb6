"""Rows that turn up twice: within one set, or both among a model's rows and among new ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.data.batch import Batch
from cognizance.data.dataset import Dataset
from cognizance.data.labels import by_class, turns_in_class
from cognizance.kernels.rows import standardize
from cognizance.lazy import lazy
from cognizance.modelfile import stored

_DIRECTIONS = 8
_SAME = 4e-3
"""In standard deviations: a copy is recognised after float16, printing or another encoder run."""
_NEARER = 0.1
"""Coarse rounding still leaves a copy within this share of the usual distance between rows."""
_SAMPLE = 2000
_SIGNIFICANCE = 1e-4
_PARTLY_DISCRETE, _DISCRETE = 0.05, 0.5
"""Where these shares of rows have an equal, some or most fresh rows equal old ones too."""


def equal_rows(rows: Matrix) -> tuple[Index, Index]:
    """The first row of each set of equal rows, in order, and for every row, its set."""
    sets: dict[int, int] = {}
    # Adding zero turns -0.0 into 0.0.
    which = np.fromiter(
        (sets.setdefault(hash((row + 0).tobytes()), len(sets)) for row in rows), np.intp, len(rows)
    )
    return np.unique(which, return_index=True)[1], which


def exceeds_chance(equal: Any, n_rows: int, has_equal: Mask, tolerated: float) -> bool:
    """Whether `equal` of `n_rows` new rows equalling old ones is clearly more than chance explains.

    A fresh row meets an equal as often as an old row does among the others, which `has_equal`
    tells for a sample of old rows. A further share of `tolerated` is let through.
    """
    from scipy.special import bdtrc

    usual = has_equal.mean()
    allowed = usual + 3 * np.sqrt(usual * (1 - usual) / len(has_equal)) + tolerated * (1 - usual)
    return bool(equal and allowed < 1 and bdtrc(equal - 1, n_rows, allowed) < _SIGNIFICANCE)


@stored("fingerprints")
@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Some rows along a few random directions, which is enough to recognise them later."""

    centre: Vector
    spread: Vector
    directions: Matrix
    marks: Matrix

    @classmethod
    def of(cls, rows: Dataset) -> Self:
        centre, spread = _as_embeddings(rows).column_scales
        # On these, standardised rows have about unit variance.
        directions = np.random.default_rng(0).normal(size=(len(centre), _DIRECTIONS))
        directions = np.asarray(directions / np.sqrt(len(centre)), np.float32)
        blank = cls(centre, spread, directions, directions[:0])
        return cls(centre, spread, directions, blank._marks_of(rows))

    def nearest(self, rows: Dataset) -> Index:
        """The position of the fingerprinted row that each of `rows` equals, or else -1."""
        tree, first, _, radius = self._search
        distance, found = tree.query(self._marks_of(rows), distance_upper_bound=radius)
        return np.where(np.isfinite(distance), first[np.minimum(found, len(first) - 1)], -1)

    def positions(self, rows: Dataset, y: Index) -> Index:
        """For rows that were fingerprinted, where each one was. `y` is the class at each position.

        Copies cannot be told apart, so those of a class share out the places of that class.
        """
        from scipy.spatial import KDTree

        # With its class as one more mark, far larger than any other, a row stays within that class.
        apart = 4 * _DIRECTIONS * float(np.abs(self.marks).max(initial=1))
        tree = KDTree(np.c_[self.marks, apart * y])
        marks = np.c_[self._marks_of(rows), apart * rows.index]
        found = np.empty(len(rows), np.intp)
        which = equal_rows(np.c_[_as_embeddings(rows).embeddings, rows.index])[1]
        for copies in by_class(which).values():
            places = tree.query(marks[copies[0]], min(len(copies), len(y)))[1]
            found[copies] = np.resize(places, len(copies))
        return found

    def count_reused(self, rows: Dataset, tolerated: float) -> int:
        """How many of `rows` equal fingerprinted rows, or 0 if chance explains that many.

        The commonest of them counts once: fresh texts give an empty bag of words far more often
        than those that made the vocabulary.
        """
        found = self.nearest(rows) if len(rows) else np.zeros(0, np.intp)
        found = found[found >= 0]
        surplus = int(np.bincount(found).max(initial=1)) - 1
        equal, n_rows = len(found) - surplus, len(rows) - surplus
        return len(found) * exceeds_chance(equal, n_rows, self._has_equal, tolerated)

    @property
    def are_discrete(self) -> bool:
        """Whether most rows have an equal, so that most fresh rows will equal one of them too."""
        return bool(self._has_equal.mean() > _DISCRETE)

    def reused(self, rows: Dataset) -> Mask:
        """Which of `rows` are fingerprinted rows passed again, as far as that can be told."""
        found, usual = self.nearest(rows), self._has_equal.mean()
        equal = found >= 0
        if self.are_discrete or not exceeds_chance(equal.sum(), len(rows), self._has_equal, 0):
            return np.zeros(len(rows), bool)
        if usual > _PARTLY_DISCRETE:
            # Each old row accounts for one copy; the others would have come anyway.
            which = self._search[2]
            equal[equal] = turns_in_class(found[equal]) < np.bincount(which)[which[found[equal]]]
        return equal

    @lazy
    def _search(self) -> tuple[Any, Index, Index, float]:
        """A tree over the distinct marks, the result of `equal_rows`, and how near equals are."""
        from scipy.spatial import KDTree

        first, which = equal_rows(self.marks)
        tree = KDTree(self.marks[first])
        usual = np.median(tree.query(self.marks[self._some], [2])[0]) if len(first) > 1 else 0
        return tree, first, which, max(_SAME, _NEARER * float(usual))

    @lazy
    def _has_equal(self) -> Mask:
        tree, _, which, radius = self._search
        second = tree.query(self.marks[self._some], [2])[0][:, 0]
        return np.asarray((np.bincount(which)[which[self._some]] > 1) | (second < radius))

    @lazy
    def _some(self) -> Index:
        return np.random.default_rng(0).permutation(len(self.marks))[:_SAMPLE]

    def _marks_of(self, rows: Dataset) -> Matrix:
        def mark(batch: Batch) -> Array:
            return standardize(batch.embeddings, self.centre, self.spread) @ self.directions

        return _as_embeddings(rows).values(mark)


def _as_embeddings(rows: Dataset) -> Dataset:
    """The rows, with their logits standing in if they have no embeddings."""
    if rows.has_embeddings:
        return rows
    return Dataset({"embeddings": np.nan_to_num(rows.arrays["logits"], nan=0, posinf=0, neginf=0)})
