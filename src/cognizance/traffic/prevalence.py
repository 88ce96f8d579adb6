"""The share of unknowns in the traffic, and from it p(seen | x).

Traffic is a mixture: (1 - share) p(x | seen) + share p(x | unknown). In any region, its mass over
that of known rows is therefore at least 1 - share, and equal to it where no unknowns fall. Given
the share, Bayes' theorem makes p(seen | x) = (1 - share) p(x | seen) / p(x | traffic).

Both are worked out along one score, which falls as rows get less familiar.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cognizance.arrays import Vector
from cognizance.lazy import lazy
from cognizance.modelfile import stored

_REGIONS = np.linspace(0.05, 1, 39)
"""Each region holds the most familiar rows, down to this share of the known ones."""
_TAIL_SLOPE = 3.0
"""How fast the log odds of being known fall beyond the least familiar row, per unit of score."""
_SUREST = 1e-4
_POWERS = 3 * 2.0 ** np.arange(8)


class Share(NamedTuple):
    """An estimate, and an interval of about 95% around it."""

    estimate: float
    low: float
    high: float


@stored("curve")
@dataclass(frozen=True, eq=False)
class Curve:
    """p(seen | score) at some scores. Below the first, it falls away to zero."""

    scores: Vector
    seen: Vector

    def __call__(self, scores: Vector) -> Vector:
        beyond = np.exp(_TAIL_SLOPE * np.minimum(scores - self.scores[0], 0))
        seen = np.interp(scores, self.scores, self.seen)
        return np.asarray(seen * beyond / (seen * beyond + 1 - seen))


@dataclass(frozen=True, eq=False)
class Comparison:
    """The scores of the traffic and of known rows.

    `weights`, of mean 1, give the known rows the traffic's class frequencies. `traffic_size` is the
    number of independent rows that the traffic is worth.
    """

    traffic: Vector
    known: Vector
    weights: Vector
    traffic_size: float

    @lazy
    def known_size(self) -> float:
        return float(len(self.known) / np.mean(self.weights**2))

    @lazy
    def _falling(self) -> tuple[Vector, Vector]:
        """Known scores from the highest down, and the share of known rows above each, and all."""
        order = np.argsort(-self.known)
        return self.known[order], np.r_[0, np.cumsum(self.weights[order])] / len(order)

    def _ranks(self, scores: Vector) -> Vector:
        """The share of known rows that are more familiar, counting ties as half."""
        known, mass = self._falling
        above, level = (np.searchsorted(-known, -scores, side) for side in ("left", "right"))
        return np.asarray((mass[above] + mass[level]) / 2)

    def excess(self) -> float:
        """By how many standard errors the traffic is less familiar than known rows."""
        theirs, ours, found = self._ranks(self.traffic), self._ranks(self.known), []
        # The first power notices a broad shift, and the second a few very strange rows.
        for power in (2, 10):
            usual = np.mean(self.weights * ours**power)
            variance = np.mean(self.weights * (ours**power - usual) ** 2)
            error = np.sqrt(variance * (1 / self.known_size + 1 / self.traffic_size))
            found.append((np.mean(theirs**power) - usual) / max(error, 1 / self.known_size))
        return float(max(found))

    def is_crowded(self) -> bool:
        """Whether the strangest rows are many times more common in the traffic."""
        tail = max(0.01, 3 / self.known_size)
        return bool(np.mean(self._ranks(self.traffic) > 1 - tail) > max(4 * tail, tail + 0.05))

    def distance(self) -> float:
        """The squared Hellinger distance between the samples, over a few ranges of the score."""
        edges = np.quantile(self.known, [0.03, 0.1, 0.2, 0.4, 0.7])
        theirs, ours = (
            np.bincount(np.searchsorted(edges, scores), weights, len(edges) + 1) / len(scores)
            for scores, weights in ((self.traffic, None), (self.known, self.weights))
        )
        return float(np.sum((np.sqrt(theirs) - np.sqrt(ours)) ** 2) / 2)

    def share(self, any_unknown: bool = True) -> Share:
        """Without `any_unknown` the estimate is zero, and only the interval's top is worked out."""
        known, mass = self._falling
        floors = known[np.searchsorted(mass[1:], _REGIONS - 1e-9)]
        # The next known row would fall below the last one once in n + 1 times.
        ours = mass[np.searchsorted(-known, -floors, "right")] / (1 + 1 / self.known_size)
        inside = len(self.traffic) - np.searchsorted(np.sort(self.traffic), floors)
        theirs = (inside + 0.5) / (len(self.traffic) + 1)
        variances = [
            (1 - part + 1 / size) / (part * size)
            for part, size in ((ours, self.known_size), (theirs, self.traffic_size))
        ]
        ratio, error = theirs / ours, np.sqrt(np.sum(variances, axis=0))
        # Trying many regions calls for a wider margin, and most so in the small ones.
        low = 1 - np.min(ratio * np.exp(2.3 * error / ours**0.3))
        # Any wider region may hold unknowns, so the top of the interval trusts only this one.
        top = np.searchsorted(_REGIONS, 0.3)
        high = 1 - ratio[top] * np.exp(-2 * error[top])
        if not any_unknown:
            return Share(0.0, 0.0, float(min(max(high, 2 * error[len(error) // 2]), 1)))
        middle = float(np.clip(1 - self._plateau(ours, theirs), max(low, 0), 1))
        high = max(high, 1 - (1 - middle) * np.exp(-2 * error[len(error) // 2]))
        return Share(middle, float(max(low, 0)), float(high))

    def _plateau(self, ours: Vector, theirs: Vector) -> float:
        """Where the ratio of the samples' densities levels off, among the most familiar rows.

        Against the known rows' rank u, known traffic has the distribution u, and unknowns are
        fitted as a mixture of high powers of u. Every region informs this fit, which makes it
        steadier than the ratio in the best one.
        """
        from scipy.optimize import nnls

        # Rows that tie are spread evenly over the ranks that they share.
        ranks = np.r_[0, _REGIONS * ours[-1], 1]
        found = np.diff(np.interp(ranks, np.r_[0, ours, 1], np.r_[0, theirs, 1]))
        shapes = np.diff(ranks[:, None] ** np.r_[1, _POWERS], axis=0)
        fit = np.maximum(shapes[:, 0], found)
        for _ in range(3):
            variance = fit / self.traffic_size + fit**2 / (shapes[:, 0] * self.known_size + 1)
            error = np.sqrt(variance + 1e-4 / self.traffic_size)
            parts = nnls(shapes / error[:, None], found / error, maxiter=1000)[0]
            fit = shapes @ parts
        return float(parts[0])

    def curve(self, share: float) -> Curve:
        """p(seen | score), by isotonic regression of which sample a row is from."""
        from scipy.optimize import isotonic_regression

        n_traffic, n_known = len(self.traffic), len(self.known)
        pooled = np.concatenate([self.traffic, self.known])
        # Bins that even the smaller sample can fill keep chance out of the two ends.
        steps = np.linspace(0, 1, int(np.clip(min(n_traffic, n_known) ** 0.5, 2, 40)) + 1)[1:-1]
        edges = np.unique([np.quantile(part, steps) for part in (self.traffic, self.known)])
        bins = np.unique(np.searchsorted(edges, pooled), return_inverse=True)[1]
        ours = np.bincount(bins, np.r_[np.zeros(n_traffic), self.weights])
        mass = ours + np.bincount(bins[:n_traffic], minlength=len(ours))
        fit = isotonic_regression(ours / mass, weights=mass)
        starts = fit.blocks[:-1]
        sizes = np.add.reduceat(np.bincount(bins), starts)
        middles = np.add.reduceat(np.bincount(bins, pooled), starts) / sizes
        # Half a row keeps a stretch without known rows from being certain.
        fraction = np.maximum.accumulate(np.maximum(fit.x[starts], 0.5 / (1 + fit.weights)))
        ratio = fraction / np.maximum(1 - fraction, 1e-9) * n_traffic / n_known
        seen = np.clip((1 - share) * ratio if share else np.ones(len(ratio)), _SUREST, 1 - _SUREST)
        # The least familiar known row is itself an outlier, and so is never quite trusted.
        edge = min(self.known.min(), middles[0]) - 1e-6
        return Curve(np.r_[edge, middles], np.r_[min(seen[0], 0.95), seen])
