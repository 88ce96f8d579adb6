"""The share of unknowns in the traffic, and from it p(seen | x).

Traffic is a mixture: (1 - share) p(x | seen) + share p(x | unknown). In any region, its mass over
that of known rows is therefore at least 1 - share, and equal to it where no unknowns fall. Given
the share, Bayes' theorem makes p(seen | x) = (1 - share) p(x | seen) / p(x | traffic).

Both are worked out along one score, which falls as rows get less familiar.

Bounding the share by the best region is mixture proportion estimation, as in Garg, Wu, Smola,
Balakrishnan and Lipton (2021), "Mixture Proportion Estimation and PU Learning: A Modern Approach".
Probabilities by isotonic regression follow Zadrozny and Elkan (2002), "Transforming Classifier
Scores into Accurate Multiclass Probability Estimates".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cognizance.arrays import Vector
from cognizance.lazy import lazy
from cognizance.modelfile import stored

# Comparing the samples.
_TEST_POWERS = (2, 10)  # of ranks: one notices a broad shift, the other a few very unfamiliar rows
_TAIL_SHARE, _TAIL_ROWS = 0.01, 3  # the tail holds at least this share and number of known rows
_HEAVY_RATIO, _HEAVY_GAP = 4, 0.05  # in a heavy tail, the traffic's share passes theirs by both
_HELLINGER_EDGES = (0.03, 0.1, 0.2, 0.4, 0.7)  # quantiles of the known rows

# The share.
_REGIONS = np.linspace(0.05, 1, 39)  # each holds this share of known rows, the most familiar ones
_LOW_ERRORS, _HIGH_ERRORS = 2.3, 2  # standard errors to each end of the interval
_SMALL_REGION_POWER = 0.3  # the lower margin grows as a region's share to minus this power
_CLEAN_REGION = 0.3  # the region that is taken to be free of unknowns
_UNKNOWN_POWERS = 3 * 2.0 ** np.arange(8)  # of ranks, as the shapes that unknowns may take
_REWEIGHTINGS = 3  # rounds of weighted least squares
_LEAST_VARIANCE = 1e-4  # of the share in a range, times the traffic's size

# The curve.
_MOST_BINS = 40  # from each sample's quantiles
_TAIL_SLOPE = 3.0  # how fast the log odds fall beyond the least familiar row, per unit of score
_LEAST_PROBABILITY = 1e-4  # of being known, and of being unknown
_MOST_AT_EDGE = 0.95  # the highest p(seen) of the least familiar known row


class Prevalence(NamedTuple):
    """The share of unknowns: an estimate, and an interval of about 95% around it."""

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
class TwoSamples:
    """The scores of the traffic and of known rows.

    `weights`, of mean 1, give the known rows the traffic's class frequencies. `traffic_size` and
    `known_size` are effective sample sizes: that many independent rows would be as precise.
    """

    traffic: Vector
    known: Vector
    weights: Vector
    traffic_size: float

    @lazy
    def known_size(self) -> float:
        return float(len(self.known) / np.mean(self.weights**2))

    @lazy
    def _descending(self) -> tuple[Vector, Vector]:
        """The known scores from the highest down, and their cumulative share from 0 to 1."""
        order = np.argsort(-self.known)
        return self.known[order], np.r_[0, np.cumsum(self.weights[order])] / len(order)

    def _ranks(self, scores: Vector) -> Vector:
        """The share of known rows that are more familiar, counting ties as half."""
        known, mass = self._descending
        above, level = (np.searchsorted(-known, -scores, side) for side in ("left", "right"))
        return np.asarray((mass[above] + mass[level]) / 2)

    def z_score(self) -> float:
        """By how many standard errors the traffic is less familiar than known rows."""
        theirs, ours, found = self._ranks(self.traffic), self._ranks(self.known), []
        for power in _TEST_POWERS:
            usual = np.mean(self.weights * ours**power)
            variance = np.mean(self.weights * (ours**power - usual) ** 2)
            error = np.sqrt(variance * (1 / self.known_size + 1 / self.traffic_size))
            found.append((np.mean(theirs**power) - usual) / max(error, 1 / self.known_size))
        return float(max(found))

    def has_heavy_tail(self) -> bool:
        """Whether the least familiar rows are many times more common in the traffic."""
        tail = max(_TAIL_SHARE, _TAIL_ROWS / self.known_size)
        theirs = np.mean(self._ranks(self.traffic) > 1 - tail)
        return bool(theirs > max(_HEAVY_RATIO * tail, tail + _HEAVY_GAP))

    def hellinger(self) -> float:
        """The squared Hellinger distance between the samples, over a few ranges of the score."""
        edges = np.quantile(self.known, _HELLINGER_EDGES)
        theirs, ours = (
            np.bincount(np.searchsorted(edges, scores), weights, len(edges) + 1) / len(scores)
            for scores, weights in ((self.traffic, None), (self.known, self.weights))
        )
        return float(np.sum((np.sqrt(theirs) - np.sqrt(ours)) ** 2) / 2)

    def share(self, any_unknown: bool = True) -> Prevalence:
        """The share of unknowns. Without `any_unknown`, only the interval's top is above zero."""
        known, mass = self._descending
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
        low = 1 - np.min(ratio * np.exp(_LOW_ERRORS * error / ours**_SMALL_REGION_POWER))
        # Any wider region may hold unknowns, so the top of the interval trusts only this one.
        top = np.searchsorted(_REGIONS, _CLEAN_REGION)
        high = 1 - ratio[top] * np.exp(-_HIGH_ERRORS * error[top])
        margin = _HIGH_ERRORS * error[len(error) // 2]
        if not any_unknown:
            return Prevalence(0.0, 0.0, float(min(max(high, margin), 1)))
        middle = float(np.clip(1 - self._plateau(ours, theirs), max(low, 0), 1))
        high = max(high, 1 - (1 - middle) * np.exp(-margin))
        return Prevalence(middle, float(max(low, 0)), float(high))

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
        shapes = np.diff(ranks[:, None] ** np.r_[1, _UNKNOWN_POWERS], axis=0)
        fit = np.maximum(shapes[:, 0], found)
        for _ in range(_REWEIGHTINGS):
            variance = fit / self.traffic_size + fit**2 / (shapes[:, 0] * self.known_size + 1)
            error = np.sqrt(variance + _LEAST_VARIANCE / self.traffic_size)
            parts = nnls(shapes / error[:, None], found / error, maxiter=1000)[0]
            fit = shapes @ parts
        return float(parts[0])

    def curve(self, share: float) -> Curve:
        """p(seen | score), by isotonic regression of which sample a row is from."""
        from scipy.optimize import isotonic_regression

        n_traffic, n_known = len(self.traffic), len(self.known)
        pooled = np.concatenate([self.traffic, self.known])
        # Bins that even the smaller sample can fill keep chance out of the two ends.
        n_bins = int(np.clip(min(n_traffic, n_known) ** 0.5, 2, _MOST_BINS))
        steps = np.linspace(0, 1, n_bins + 1)[1:-1]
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
        seen = (1 - share) * ratio if share else np.ones(len(ratio))
        seen = np.clip(seen, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        # The least familiar known row is itself an outlier, and so is never quite trusted.
        edge = min(self.known.min(), middles[0]) - 1e-6
        return Curve(np.r_[edge, middles], np.r_[min(seen[0], _MOST_AT_EDGE), seen])
