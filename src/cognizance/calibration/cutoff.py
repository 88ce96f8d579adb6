"""The scores of known rows, and the cut-off that a promise picks among them."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.calibration.promise import Promise
from cognizance.data.labels import Label
from cognizance.errors import CognizanceWarning
from cognizance.lazy import lazy
from cognizance.modelfile import stored


@stored("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """Held-out known rows' familiarity and classes, and the cut-off chosen from them.

    `noise` bounds how far rounding moves a score between one batch and another.
    """

    scores: Vector
    y: Index | None
    noise: float
    cutoff: float = math.nan
    promise: Promise | None = None

    def keeping(self, promise: Promise, classes: tuple[Label, ...]) -> "Calibration":
        """The same rows, with the cut-off for `promise`."""
        promise.require(len(self.scores), self.y, classes)
        groups = [self.scores]
        if promise.per_class and self.y is not None:
            ends = np.cumsum(np.bincount(self.y))[:-1]
            groups = np.split(self.scores[np.argsort(self.y)], ends)
        # A row's true class is not known when it arrives, so it must pass for any of them.
        cutoff = min(np.sort(scores)[promise.rank(len(scores)) - 1] for scores in groups)
        return replace(self, cutoff=float(cutoff), promise=promise)

    @lazy
    def _sorted(self) -> Vector:
        return np.sort(self.scores)

    @lazy
    def tolerance(self) -> float:
        """How far below the cut-off a score still ties with it."""
        spread = abs(self._sorted[len(self.scores) // 2] - self.cutoff)
        return float(max(self.noise, 1e-5 * spread, 5e-7 * abs(self.cutoff)))

    def accepts(self, familiarity: Vector) -> Mask:
        return familiarity >= self.cutoff - self.tolerance

    def is_close_call(self, familiarity: Vector) -> Mask:
        """Scores so near the edge of a tie that rounding could change the verdict."""
        return np.abs(familiarity - (self.cutoff - self.tolerance)) < self.tolerance / 2

    def p_values(self, familiarity: Vector) -> Vector:
        at_most = self._sorted.searchsorted(familiarity + self.noise, "right")
        return (1 + at_most) / (1 + len(self.scores))

    def warn_if_flat(self) -> None:
        middle = self._sorted[len(self.scores) // 2]
        tied = np.mean(np.abs(self.scores - middle) <= max(self.noise, 5e-7 * abs(middle)))
        if tied >= 0.95:
            warnings.warn(
                f"The score has one value on {tied:.0%} of the calibration rows, so it cannot "
                "discriminate among them. The limit holds, but unknowns with that score are "
                "missed. Pass embeddings or raw logits, or choose another scorer.",
                CognizanceWarning,
                stacklevel=4,
            )
