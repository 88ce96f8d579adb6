"""Measured values and their 95% intervals."""

import math
from typing import Any, Self

import numpy as np

from cognizance.calibration.intervals import clopper_pearson

TAIL = 0.025
"""The chance that an interval leaves on each side."""
Z = 1.959964
"""The normal quantile that leaves `TAIL`."""


class Estimate(float):
    """A number with its interval, `low` to `high`. A share of rows has `count` and `total` too."""

    low: float
    high: float
    count: int | None = None
    total: int | None = None

    @classmethod
    def of(cls, value: float, low: float, high: float) -> Self:
        estimate = cls(value)
        estimate.low, estimate.high = float(low), float(high)
        return estimate

    def to_dict(self) -> dict[str, Any]:
        return {"value": float(self), **vars(self)}

    def __repr__(self) -> str:
        return f"{self:.4f} ({self.low:.4f} to {self.high:.4f})"


def bounds(count: Any, total: Any, tail: float = TAIL) -> tuple[Any, Any]:
    """Clopper and Pearson's exact binomial interval, for numbers or arrays."""
    # The beta quantile is NaN at a count of none or all, where the interval ends at 0 or 1.
    low, high = clopper_pearson(count, total, tail)
    return low, high


def shares(counts: Any, totals: Any) -> list[Estimate | None]:
    """Each count over its total, or `None` where there are no rows."""
    counts, totals = np.asarray(counts), np.asarray(totals)
    columns = (column.tolist() for column in (counts, totals, *bounds(counts, totals)))
    return [_share(*row) if row[1] else None for row in zip(*columns, strict=True)]


def share(count: int | np.integer[Any], total: int) -> Estimate:
    return _share(int(count), int(total), *bounds(count, total))


def _share(count: int, total: int, low: float, high: float) -> Estimate:
    estimate = Estimate.of(count / total, low, high)
    estimate.count, estimate.total = count, total
    return estimate


def with_variance(value: float, variance: float, n_rows: int) -> Estimate:
    """A value in [0, 1], with the binomial interval of the sample size that has this variance.

    It stays inside [0, 1]. A perfect result shows no variance, and gets the interval of `n_rows`.
    """
    value = min(max(value, 0.0), 1.0)
    size = value * (1 - value) / variance if variance > 1e-18 and 0 < value < 1 else n_rows
    return Estimate.of(value, *bounds(value * size, size))


def widened(estimate: Estimate, lowest: float, highest: float) -> Estimate:
    """Add an independent source of error, which alone would give `lowest` to `highest`."""
    low = estimate - math.hypot(estimate - estimate.low, estimate - lowest)
    high = estimate + math.hypot(estimate.high - estimate, highest - estimate)
    return Estimate.of(estimate, max(low, 0), min(high, 1))
