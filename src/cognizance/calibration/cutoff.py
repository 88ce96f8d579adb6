"""The scores of known rows, and the cut-off that a promise picks among them."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.calibration.promise import Promise
from cognizance.data.labels import Label, by_class
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.lazy import lazy
from cognizance.modelfile import stored

Basis = Literal["held-out", "cross-validation"]

LOWEST = -1e9
"""The familiarity of a row that is always unknown, under every scorer."""
_FLAT_SHARE = 0.95


def draw_weights(groups: Index | None, rows: Any) -> Vector:
    """A weight for each of these rows, such that those of one group add up to one draw."""
    if groups is None:
        return np.ones(len(rows))
    weights: Vector = 1 / np.bincount(groups[rows])[groups[rows]]
    return weights


@stored("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """The familiarity of known rows under a model that did not see them, and the cut-off.

    Attributes:
        scores: Each row's familiarity.
        y: Each row's class, if there were labels.
        noise: A bound on how far rounding moves a score between one batch and another.
        groups: A number that is the same for rows that count as one draw, if any do.
        counts: Whether those are the user's "groups", or "rows" with their near copies.
        basis: Whether the rows were held out, or scored by cross-validation.
        promise: The promise that `cutoff` keeps, which may be weaker than the one asked for.
        all_there_are: Whether held-out rows are all that the user has, as in `fit_calibrate`.
    """

    scores: Vector
    y: Index | None
    noise: float
    groups: Index | None = None
    counts: Literal["rows", "groups"] = "rows"
    basis: Basis = "held-out"
    cutoff: float = math.nan
    promise: Promise = Promise()  # noqa: RUF009
    all_there_are: bool = False

    def keeping(self, promise: Promise, classes: tuple[Label, ...]) -> Self:
        """The same rows, with the cut-off for `promise` or for the strongest that they support.

        Too few held-out rows are refused instead, if the user chose how many to pass.
        """
        if self.basis == "held-out" and not self.all_there_are:
            promise.require(len(self.scores), self.y, classes)
        parts = [np.arange(len(self.scores))]
        if promise.per_class:
            parts = [] if self.y is None else list(by_class(self.y).values())
            if len(parts) < len(classes):
                raise CognizanceError("per_class needs labelled calibration rows of every class.")
        promise = promise.supported_by(min(map(self.draws, parts)))
        while True:
            # A row's true class is not known when it arrives, so it must pass for any of them.
            cutoff = min(self._cutoff(promise, rows) for rows in parts)
            higher = math.floor(100 * promise.false_rejection + 1 + 1e-9) / 100
            if cutoff != LOWEST or self.basis == "held-out" or higher >= 1:
                return replace(self, cutoff=cutoff, promise=promise)
            promise = replace(promise, false_rejection=higher)  # too many are always rejected

    def draws(self, rows: Index | slice = slice(None)) -> int:
        """How many independent draws these rows are."""
        return len(self.scores[rows] if self.groups is None else np.unique(self.groups[rows]))

    def _cutoff(self, promise: Promise, rows: Index) -> float:
        scores, below = self._ranked(rows)
        exact = self.basis == "held-out"
        rank = (promise.rank if exact else promise.fractional_rank)(self.draws(rows))
        score = scores[below[:-1].searchsorted(rank - 1 + 1e-9) - 1]
        # Interpolating from a row that is always rejected would give a meaningless number.
        return float(score if exact or score == LOWEST else np.interp(rank - 1, below[:-1], scores))

    def _ranked(self, rows: Index | slice) -> tuple[Vector, Vector]:
        """The scores in order, and the draws below each and in all. A group shares one draw."""
        order = np.argsort(self.scores[rows])
        weights = np.ones(len(order)) if self.groups is None else draw_weights(self.groups, rows)
        return self.scores[rows][order], np.r_[0, np.cumsum(weights[order])]

    @lazy
    def all_ranked(self) -> tuple[Vector, Vector]:
        scores, below = self._ranked(slice(None))
        return scores, (1 + below) / (1 + below[-1])

    @lazy
    def median(self) -> float:
        return float(self.all_ranked[0][len(self.scores) // 2])

    @lazy
    def tolerance(self) -> float:
        """How far below the cut-off a score still ties with it."""
        spread = abs(self.median - self.cutoff)
        return float(max(self.noise, 1e-5 * spread, 5e-7 * abs(self.cutoff)))

    def accepts(self, familiarity: Vector) -> Mask:
        return familiarity >= self.cutoff - self.tolerance

    def is_close_call(self, familiarity: Vector) -> Mask:
        """Scores so near the edge of a tie that rounding could change the verdict."""
        return np.abs(familiarity - (self.cutoff - self.tolerance)) < self.tolerance / 2

    def p_values(self, familiarity: Vector) -> Vector:
        scores, shares = self.all_ranked
        return shares[scores.searchsorted(familiarity + self.noise, "right")]

    def warn_if_flat(self) -> None:
        same = max(self.noise, 5e-7 * abs(self.median))
        tied = np.mean(np.abs(self.scores - self.median) <= same)
        if tied >= _FLAT_SHARE and self.draws() > 2:
            warnings.warn(
                f"The score has one value on {tied:.0%} of the calibration rows, so it cannot "
                "discriminate among them. The limit holds, but unknowns with that score are "
                "missed. Pass embeddings or raw logits, or choose another scorer.",
                CognizanceWarning,
                stacklevel=4,
            )
