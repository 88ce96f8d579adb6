"""Learning what sets the traffic's unknowns apart from known rows.

A first regression, the contrast, tells traffic from known rows. With the base score, it marks the
traffic rows that are probably unknown, and a second, the location, learns where those lie.
Familiarity is lowered only where that one is higher than on nearly all known rows. Elsewhere the
base score stands, so kinds of unknown that the traffic lacked are caught as before.

Every figure that is judged here is the value of a row in a fit that left it out. "Novelty" is the
base score turned round and scaled: 0 at the known rows' median, and 1 at their 95th percentile.

This is learning from positive and unlabelled rows. For the steps of estimating the share and then
fitting to the suspected rows, compare Garg, Wu, Smola, Balakrishnan and Lipton (2021), "Mixture
Proportion Estimation and PU Learning: A Modern Approach".
"""

from typing import NamedTuple

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Dataset
from cognizance.data.copies import equal_rows
from cognizance.scorers.combining import PercentileScale
from cognizance.traffic.correction import Correction, KnownProbability, blended, hinge, scale_of
from cognizance.traffic.label_shift import known_counts, weights_for
from cognizance.traffic.prevalence import Prevalence, TwoSamples
from cognizance.traffic.ridge import Ridge, RidgeFit, Sphere

# The regressions.
_LANDMARKS, _CANDIDATES = 1024, 2048  # at most so many landmarks, chosen among so many points
_CONTRAST_PENALTIES, _LOCATION_PENALTIES = (3, 9, 27), (0.5, 1.5, 4)  # ridge penalties to try
_TARGET_SLOPE = 2  # how fast a row's target rises as it passes the known rows' 95th percentile
_FEW_POINTS, _FEW_POINTS_A_CLASS = 8, 1.5  # below both, a fit cannot predict a point left out
_PRIOR_ROWS_A_CLASS = 10  # the weight of the training rows' class frequencies
_REPEATS_RATIO = 5  # traffic that repeats this much more than known rows do is not independent

# The tests for unknowns and for drift.
_SIGNIFICANT = 2.4  # standard errors by which the traffic must be less familiar than known rows
_SMALL_SAMPLE = 8  # with only this many known rows, twice as many standard errors are needed
_DRIFT_RATIO, _DRIFT_GAP = 1.6, 0.1  # the contrast's share must pass the base score's by both
_TEST_MIX, _USUAL_MIX = 0.4, 0.25  # the contrast's weight in the test, and in p(seen | x)
_CLEARLY_BETTER = 1.25  # the ratio of Hellinger distances at which the contrast is used alone

# The size of the correction, and whether it is kept.
_BUDGET = 0.01  # the share of known rows that it may push past the base score's 95th percentile
_BUDGET_SLOPE = 3  # how sharply a row counts as past that percentile
_SHIFTS = np.arange(0, 3, 0.25)  # it is weakened by the least of these that meets the budget
_FALSE_REJECTIONS = np.linspace(0.02, 0.1, 9)  # the gain is a mean over these, for steadiness
_DRAWS = 200  # of the bootstrap
_LEAST_GAIN = 0.5  # in standard errors


class Findings(NamedTuple):
    correction: Correction | None
    """`None` when the traffic shows no unknowns."""
    probability: KnownProbability
    share: Prevalence
    gain: float
    """How much more of the traffic is rejected, at equal false rejections."""
    kept: bool


def learn(
    traffic: Dataset, fresh: Dataset, held_out: Dataset, training: Dataset, embedded: bool
) -> Findings:
    """Compare the traffic with three kinds of known row.

    All have their features as embeddings, and a `guess`. All but `training` have a `score` and a
    `membership`. The `held_out` rows will set the cut-off. They take part in the share and the
    curve, and never in the regressions or in the decision to keep them.
    """
    adapter = _Adapter(traffic, fresh, held_out, training, embedded)
    # Both start by supposing that there are no unknowns, and that each row is of its guessed class.
    on_fresh, on_all = (adapter.shift_test(rows) for rows in (adapter.fresh, adapter.known))
    if not (on_fresh.significant or on_all.significant):
        curve = adapter.compare(-adapter.novelty, adapter.known).curve(0)
        probability = KnownProbability(adapter.base, 0.0, curve)
        return Findings(None, probability, on_all.samples.share(any_unknown=False), 0.0, False)

    counts, weights = adapter.recount(on_fresh.evidence, adapter.fresh)
    location = adapter.locate(0 if on_fresh.drifted else adapter.contrast(counts).values)
    gains = adapter.gains(location, weights)
    # Once unknowns are significant, a wrong "yes" costs little.
    kept = bool(on_fresh.significant and gains.mean() > _LEAST_GAIN * gains.std())

    # The rest does not touch the score, so it may use the held-out rows too.
    counts, weights = adapter.recount(on_all.evidence, adapter.known)
    contrast = adapter.contrast(counts)
    mix = 0.0 if on_all.drifted or adapter.few_points else adapter.mix(contrast.values)
    final = adapter.compare(blended(adapter.novelty, contrast.values, mix), adapter.known, weights)
    share = final.share()
    surface = adapter.regression.ridge.surface(contrast.fit, location.fit)
    return Findings(
        Correction(surface, (adapter.base, contrast.scale, location.scale)),
        KnownProbability(adapter.base, mix, final.curve(share.estimate)),
        share._replace(low=min(share.low, on_all.samples.share().low)),
        float(gains.mean()),
        kept,
    )


class _ShiftTest(NamedTuple):
    """A test for unknowns in the traffic, along the familiarity `evidence` of every row."""

    evidence: Vector
    samples: TwoSamples
    significant: bool
    """Whether the traffic is clearly less familiar than known rows of the same classes."""
    drifted: bool
    """Whether the contrast seems to see a drift of known rows, and so must not be trusted."""


class _Adapter:
    """The steps of `learn`. Where one takes `rows`, it compares the traffic with those."""

    def __init__(
        self, traffic: Dataset, fresh: Dataset, held_out: Dataset, training: Dataset, embedded: bool
    ) -> None:
        # Rows are numbered in this order, and `known` spans the fresh and the held-out ones.
        scored = traffic.joined(fresh, held_out)
        rows = training[:0].joined(scored, training)
        self.traffic, self.known = slice(0, len(traffic)), slice(len(traffic), len(scored))
        self.fresh = slice(len(traffic), len(traffic) + len(fresh))
        self.guess, self.membership = rows.arrays["guess"], scored.arrays["membership"][self.known]
        self.regression = _Regression(rows, self.fresh, self.known, embedded)
        self.n_classes = self.membership.shape[1]
        self.base = scale_of(-fresh.arrays["score"], -traffic.arrays["score"])
        self.novelty = self.base(-scored.arrays["score"])
        point = self.regression.point
        self.traffic_size = _effective_size(point[self.traffic], point[self.fresh])
        at_point = np.bincount(point[self.known])
        n_points = at_point.sum() ** 2 / np.sum(at_point**2)
        self.few_points = bool(n_points < min(_FEW_POINTS, _FEW_POINTS_A_CLASS * self.n_classes))
        self.known_sizes = np.bincount(self.guess, self.regression.is_known, self.n_classes)
        guessed = np.bincount(self.guess[self.traffic], minlength=self.n_classes)
        self.guessed_sizes = guessed.astype(float)
        self.first_contrast = self.contrast(self.guessed_sizes).values

    def compare(self, evidence: Vector, rows: slice, weights: Vector | None = None) -> TwoSamples:
        weights = np.ones(len(evidence[rows])) if weights is None else weights
        return TwoSamples(evidence[self.traffic], evidence[rows], weights, self.traffic_size)

    def weights(self, counts: Vector, rows: slice) -> Vector:
        guess = self.guess[rows]
        return weights_for(counts, guess, self.membership[: len(guess)])

    def shift_test(self, rows: slice) -> _ShiftTest:
        weights = self.weights(self.guessed_sizes, rows)
        base, contrast = (
            self.compare(-values, rows, weights) for values in (self.novelty, self.first_contrast)
        )
        # Known inputs drift a little: new wordings, another camera. The contrast then sees many
        # unknowns that the base score does not, yet no place where known rows are nearly absent.
        theirs, ours = contrast.share().estimate, base.share().estimate
        drifted = theirs > max(_DRIFT_RATIO * ours, ours + _DRIFT_GAP)
        drifted = drifted and not contrast.has_heavy_tail()
        evidence = blended(self.novelty, self.first_contrast, 0 if drifted else _TEST_MIX)
        both = self.compare(evidence, rows, weights)
        # Few known rows understate their own spread.
        needed = _SIGNIFICANT * (1 + _SMALL_SAMPLE / both.known_size)
        return _ShiftTest(evidence, both, max(both.z_score(), base.z_score()) > needed, drifted)

    def recount(self, evidence: Vector, rows: slice) -> tuple[Vector, Vector]:
        """The traffic's known rows in each class, and the weights that give `rows` that mix."""
        traffic, guess = self.traffic, self.guess
        counts, shifted = known_counts(
            evidence[traffic], guess[traffic], evidence[rows], guess[rows], self.n_classes
        )
        if shifted:
            return counts, self.weights(counts, rows)
        # With many classes, the training rows steady the frequencies of the few fresh ones.
        usual = _PRIOR_ROWS_A_CLASS * self.n_classes * self.known_sizes / self.known_sizes.sum()
        usual += np.bincount(guess[rows], minlength=self.n_classes)
        return usual * counts.sum() / usual.sum(), np.ones(len(guess[rows]))

    def contrast(self, counts: Vector) -> "_ScaledFit":
        """Regress being traffic, beyond what each class's `counts` of known traffic explain."""
        usual = counts / (counts + self.known_sizes + 1e-9)
        targets = self.regression.is_traffic - usual[self.guess]
        return self.regression.fit(targets, *_CONTRAST_PENALTIES)

    def mix(self, contrast: Vector) -> float:
        """The contrast's weight beside the base score: it leads only if it is clearly better."""
        ours, theirs = (
            self.compare(-values, self.known).hellinger() for values in (self.novelty, contrast)
        )
        return 1.0 if theirs > _CLEARLY_BETTER * ours else _USUAL_MIX

    def locate(self, contrast: Vector | float) -> "_ScaledFit":
        """Learn where the traffic rows lie that the base score and the contrast both suspect."""
        both = self.novelty + contrast
        scaled = scale_of(both[self.fresh], both[self.traffic])(both[self.traffic])
        suspected = (1 + np.tanh(_TARGET_SLOPE * (scaled - 1))) / 2
        targets = np.pad(suspected, (0, len(self.guess) - len(scaled)))
        fit, scale, values = self.regression.fit(targets, *_LOCATION_PENALTIES)

        # Each known row that is newly rejected lowers the cut-off, which lets other unknowns in.
        base = self.novelty[self.fresh]
        for shift in _SHIFTS:
            lowered = base + hinge(values[self.fresh] - shift)
            before, after = (np.tanh(_BUDGET_SLOPE * (novelty - 1)) for novelty in (base, lowered))
            if np.mean(after - before) / 2 <= _BUDGET:
                break
        moved = PercentileScale(scale.middle + float(shift) * scale.spread, scale.spread)
        return _ScaledFit(fit, moved, values - shift)

    def gains(self, location: "_ScaledFit", weights: Vector) -> Vector:
        """Bootstrap draws of how much more traffic is rejected, at equal false rejections."""
        scores = np.array([self.novelty, self.novelty + hinge(location.values)])
        before, after = _rejected(
            scores[:, self.traffic], scores[:, self.fresh], weights, self.traffic_size
        )
        return np.asarray(after - before)


class _ScaledFit(NamedTuple):
    """A regression, its scale, and the scaled leave-one-out value of each row that has a score."""

    fit: RidgeFit
    scale: PercentileScale
    values: Vector


class _Regression:
    """A `Ridge` over the distinct rows. Equal rows are one point, and are left out together."""

    def __init__(self, rows: Dataset, fresh: slice, known: slice, embedded: bool) -> None:
        first, self.point = equal_rows(rows.embeddings)
        place = np.arange(len(self.point))
        used = (place < fresh.stop) | (place >= known.stop)
        self.is_traffic = place < fresh.start
        self.is_known = used & ~self.is_traffic
        self._fresh, self._known = fresh, known
        self._used, self._counts = used, np.bincount(self.point, used)
        # A point weighs more than one row only as far as known rows repeat there too, or a query
        # that is merely popular would pass for a new class.
        weights = np.minimum(self._counts, 1 + np.bincount(self.point, self.is_known))
        sphere = Sphere.of(rows.embeddings[used], rows.arrays["guess"][used], embedded)
        shuffled = np.random.default_rng(0).permutation(self.point[used])
        candidates = shuffled[np.sort(np.unique(shuffled, return_index=True)[1])][:_CANDIDATES]
        points = sphere.place(rows.embeddings[first])
        self.ridge = Ridge(sphere, points, weights, candidates, _LANDMARKS)

    def fit(self, by_row: Vector, *penalties: float) -> _ScaledFit:
        targets = np.bincount(self.point, by_row * self._used) / np.maximum(self._counts, 1)
        fit = self.ridge.fit(targets, *penalties)
        values = fit.left_out[self.point[: self._known.stop]]
        scale = scale_of(values[self._fresh], values[: self._fresh.start])
        return _ScaledFit(fit, scale, scale(values))


def _effective_size(traffic: Index, known: Index) -> float:
    """The traffic's effective sample size, from each row's position among the distinct rows."""
    in_traffic, in_known = (
        np.sum(np.bincount(rows) * (np.bincount(rows) - 1.0)) / len(rows) ** 2
        for rows in (traffic, known)
    )
    # Rows that repeat about as known rows do are independent draws of discrete data.
    repeats = in_traffic if in_traffic > _REPEATS_RATIO * in_known else 0
    return float(1 / (1 / len(traffic) + repeats))


def _rejected(traffic: Matrix, known: Matrix, weights: Vector, traffic_size: float) -> Matrix:
    """For each score, bootstrap draws of the share of traffic beyond the known rows' quantiles."""
    rng = np.random.default_rng(0)
    on_known = weights * rng.exponential(size=(_DRAWS, known.shape[1]))
    on_known /= on_known.sum(1, keepdims=True)
    on_traffic = rng.exponential(size=(_DRAWS, traffic.shape[1]))
    on_traffic /= on_traffic.sum(1, keepdims=True)
    draws = []
    for theirs, ours in zip(traffic, known, strict=True):
        order = np.argsort(-ours)
        above = np.pad(np.cumsum(on_known[:, order], 1), ((0, 0), (1, 0)))
        # A traffic row lies somewhere between two known rows; take the middle.
        ranks = np.arange(len(ours) + 1)
        share = (above + above[:, np.minimum(ranks + 1, len(ours))]) / 2
        rejected = 1 - np.searchsorted(_FALSE_REJECTIONS, share) / len(_FALSE_REJECTIONS)
        by_row = rejected[:, np.searchsorted(-ours[order], -theirs, side="right")]
        mean = by_row.mean(1)
        noise = np.einsum("ij,ij->i", by_row, on_traffic) - mean
        draws.append(mean + noise * np.sqrt(len(theirs) / traffic_size))
    return np.array(draws)
