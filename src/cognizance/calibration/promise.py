"""The limit on false rejections, and the rank of the score that keeps it.

Of n exchangeable scores, the r-th lowest leaves a Beta(r, n + 1 - r) share of future scores below
it. That share exceeds `false_rejection` with probability P(Binomial(n, false_rejection) < r).
"""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from cognizance.arrays import Index, Mask
from cognizance.data import Dataset
from cognizance.data.labels import Label, turns_in_class
from cognizance.errors import CognizanceError
from cognizance.modelfile import stored

_SHARE_OF_RISK = 0.7
"""Left-out scores depend on each other, so cross-validation spends only this much of the risk."""


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


@stored("promise")
@dataclass(frozen=True)
class Promise:
    """At most `false_rejection` of known inputs are rejected, with `confidence` or on average.

    Likewise, at most `wrong_answers` of the answers are wrong, if that is set. On average, the
    candidates hold the true class of `coverage` of the accepted known inputs.
    """

    false_rejection: float = 0.05
    confidence: float | None = 0.9
    per_class: bool = False
    wrong_answers: float | None = None
    coverage: float = 0.95

    def __post_init__(self) -> None:
        for name in ("false_rejection", "confidence", "wrong_answers", "coverage"):
            value = getattr(self, name)
            if value is None and name in ("confidence", "wrong_answers"):
                continue
            if not isinstance(value, Real) or not 1e-12 < float(value) < 1:
                raise CognizanceError(
                    f"{name} must lie strictly between 0 and 1, as in 0.05 for 5%; got {value!r}."
                )
            object.__setattr__(self, name, float(value))
        if self.per_class not in (True, False):
            raise CognizanceError(f"per_class must be True or False; got {self.per_class!r}.")

    def __str__(self) -> str:
        scope = " in each class" if self.per_class else ""
        surety = f"with {percent(self.confidence)} confidence" if self.confidence else "on average"
        return f"at most {percent(self.false_rejection)} false rejections{scope} {surety}"

    @property
    def rows_needed(self) -> int:
        """The fewest rows (of each class, with `per_class`) that can keep this promise."""
        if self.confidence is None:
            return math.ceil(1 / self.false_rejection - 1 - 1e-9) or 1
        return (
            math.ceil(math.log1p(-self.confidence) / math.log1p(-self.false_rejection) - 1e-9) or 1
        )

    def rank(self, n_rows: int) -> int:
        """Which of `n_rows` scores (`rows_needed` or more) is the cut-off; the lowest is 1."""
        if self.confidence is None:
            return min(max(math.floor(self.false_rejection * (n_rows + 1) + 1e-9), 1), n_rows)
        from scipy.special import bdtr

        risk, limit = 1 - self.confidence, self.false_rejection
        return bisect(range(n_rows), risk, key=lambda below: bdtr(below, n_rows, limit)) or 1

    def fractional_rank(self, n_rows: int) -> float:
        """The place of the cut-off among left-out scores, which may lie between two of them.

        This is Nyblom's interpolation ("Note on interpolated order statistics", 1992). It is close
        for any smooth distribution, but not exact.
        """
        limit = self.false_rejection
        if self.confidence is None:
            return min(max(limit * (n_rows + 1), 1), n_rows)
        from scipy.special import bdtr

        risk = _SHARE_OF_RISK * (1 - self.confidence)
        rank = replace(self, confidence=1 - risk).rank(n_rows)
        here, above = bdtr([rank - 1, rank], n_rows, limit)
        up, down = (n_rows - rank) * limit * (risk - here), rank * (1 - limit) * (above - risk)
        return rank + float(up / (up + down) if up > 0 else 0)

    def supported_by(self, n_rows: int) -> Self:
        """This promise or, if it takes more rows, the one with the least limit that does not."""
        if n_rows >= self.rows_needed:
            return self
        least = 1 - (1 - self.confidence) ** (1 / n_rows) if self.confidence else 1 / (n_rows + 1)
        scale = 10 ** (1 - math.floor(math.log10(least)))
        rounded = math.ceil(least * scale - 1e-9) / scale
        return replace(self, false_rejection=rounded if rounded < 1 else least)

    def require(
        self, n_rows: int, y: Index | None, classes: tuple[Label, ...], tuning: int = 0
    ) -> None:
        """Refuse too few rows, when the scorer takes `tuning` of them for itself."""
        needed = self.rows_needed
        if self.per_class:
            if y is None:
                raise CognizanceError("per_class needs the labels of the calibration rows.")
            counts = np.bincount(y, minlength=len(classes))
            if (fewest := int(counts.min())) < needed:
                raise CognizanceError(
                    f"Promising {self} takes {needed} calibration rows of every class; "
                    f"{classes[counts.argmin()]!r} has {fewest} ({np.sum(counts < needed)} of "
                    f"{len(classes)} classes have too few). Add rows{self._or_raise(fewest)}."
                )
            needed *= len(classes)
        if n_rows < needed + tuning:
            split = f" ({needed} for the cut-off, {tuning} to tune the scorer)" if tuning else ""
            raise CognizanceError(
                f"Promising {self} takes {needed + tuning} calibration rows{split}; got {n_rows}. "
                f"Add rows{'' if self.per_class else self._or_raise(n_rows - tuning)}."
            )

    def _or_raise(self, n_rows: int) -> str:
        if n_rows < 3:
            return ""
        return f", or raise false_rejection to {self.supported_by(n_rows).false_rejection:g}"

    def spare(self, rows: Dataset, wanted: int, least: int = 0) -> Mask:
        """About `wanted` of the first rows, leaving enough of the others to keep the promise.

        A group is taken whole or not at all, and only for `least` rows if too few would be left.
        """
        y = rows.index if self.per_class else np.zeros(len(rows), np.intp)
        group = np.arange(len(rows)) if rows.groups is None else rows.groups
        # Each group counts as one draw for each class that it has rows of.
        _, first, draw = np.unique(np.c_[group, y], True, True, axis=0)
        order = np.argsort(first)
        turn = np.empty_like(order)
        turn[order] = turns_in_class(y[first[order]])
        needed = turn >= np.bincount(y[first])[y[first]] - self.rows_needed
        surplus = ~np.isin(group, group[needed[draw.ravel()]])
        taken = surplus & (np.cumsum(surplus) <= wanted)
        return np.isin(group, group[taken if taken.sum() >= least else slice(least)])
