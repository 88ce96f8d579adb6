"""Learning what sets the traffic's unknowns apart from known rows.

A first regression tells traffic from known rows. With the base score, it marks the traffic rows
that are probably unknown, and a second regression learns where those lie. Familiarity is lowered
only where that one is higher than on nearly all known rows. Elsewhere the base score stands, so
kinds of unknown that the traffic lacked are caught as before.

Every figure that is judged here is the value of a row in a fit that left it out.
"""

from typing import NamedTuple

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Dataset
from cognizance.data.copies import equal_rows
from cognizance.scorers.combining import PercentileScale
from cognizance.traffic.correction import Belief, Correction, hinge, mixed, scale_of
from cognizance.traffic.label_shift import known_counts, weights_for
from cognizance.traffic.prevalence import Comparison, Share
from cognizance.traffic.ridge import Fit, Ridge, Sphere

_LANDMARKS, _CANDIDATES = 1024, 2048
_FALSE_REJECTIONS = np.linspace(0.02, 0.1, 9)
"""The gain is the mean over these levels, which is steadier than at any one."""
_DRAWS = 200
_BUDGET = 0.01
"""The share of known rows that the correction may push past the base score's 95th percentile."""
_PLAIN = 2.4
"""Standard errors by which the traffic must be less familiar than known rows."""
_FEW_POINTS = 8
"""With fewer points than this, and about one a class, a fit cannot predict one left out."""


class Findings(NamedTuple):
    correction: Correction | None
    """`None` when the traffic shows no unknowns."""
    belief: Belief
    share: Share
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
    study = _Study(traffic, fresh, held_out, training, embedded)
    # Both start by supposing that there are no unknowns, and that each row is of its guessed class.
    unreserved, overall = (study.first_look(rows) for rows in (study.fresh, study.known))
    if not (unreserved.plain or overall.plain):
        belief = Belief(study.base, 0.0, study.compare(-study.strangeness, study.known).curve(0))
        return Findings(None, belief, overall.comparison.share(any_unknown=False), 0.0, False)

    counts, weights = study.recount(unreserved.evidence, study.fresh)
    where = study.locate(0 if unreserved.drifted else study.contrast(counts).values)
    gains = study.gains(where, weights)
    # Once unknowns are plain to see, a wrong "yes" costs little.
    kept = bool(unreserved.plain and gains.mean() > 0.5 * gains.std())

    # The rest does not touch the score, so it may use the reserved rows too.
    counts, weights = study.recount(overall.evidence, study.known)
    apart = study.contrast(counts)
    mix = 0.0 if overall.drifted or study.coarse else study.mix(apart.values)
    final = study.compare(mixed(study.strangeness, apart.values, mix), study.known, weights)
    share = final.share()
    surface = study.regression.ridge.surface(apart.fit, where.fit)
    return Findings(
        Correction(surface, (study.base, apart.scale, where.scale)),
        Belief(study.base, mix, final.curve(share.estimate)),
        share._replace(low=min(share.low, overall.comparison.share().low)),
        float(gains.mean()),
        kept,
    )


class _Look(NamedTuple):
    evidence: Vector
    comparison: Comparison
    plain: bool
    """Whether the traffic is clearly less familiar than known rows of the same classes."""
    drifted: bool


class _Study:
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
        self.strangeness = self.base(-scored.arrays["score"])
        self.size = _worth(self.regression.point[self.traffic], self.regression.point[self.fresh])
        at_point = np.bincount(self.regression.point[self.known])
        n_points = at_point.sum() ** 2 / np.sum(at_point**2)
        self.coarse = bool(n_points < min(_FEW_POINTS, 1.5 * self.n_classes))
        self.of_known = np.bincount(self.guess, self.regression.is_known, self.n_classes)
        self.guessed = np.bincount(self.guess[self.traffic], minlength=self.n_classes).astype(float)
        self.first_contrast = self.contrast(self.guessed).values

    def compare(self, evidence: Vector, rows: slice, weights: Vector | None = None) -> Comparison:
        weights = np.ones(len(evidence[rows])) if weights is None else weights
        return Comparison(evidence[self.traffic], evidence[rows], weights, self.size)

    def weights(self, counts: Vector, rows: slice) -> Vector:
        guess = self.guess[rows]
        return weights_for(counts, guess, self.membership[: len(guess)])

    def first_look(self, rows: slice) -> _Look:
        weights = self.weights(self.guessed, rows)
        base, contrast = (
            self.compare(-values, rows, weights)
            for values in (self.strangeness, self.first_contrast)
        )
        # Known inputs drift a little: new wordings, another camera. The contrast then sees many
        # unknowns that the base score does not, yet no place where known rows are nearly absent.
        theirs, ours = contrast.share().estimate, base.share().estimate
        drifted = theirs > max(1.6 * ours, ours + 0.1) and not contrast.is_crowded()
        evidence = mixed(self.strangeness, self.first_contrast, 0 if drifted else 0.4)
        both = self.compare(evidence, rows, weights)
        # Few known rows understate their own spread.
        needed = _PLAIN * (1 + 8 / both.known_size)
        return _Look(evidence, both, max(both.excess(), base.excess()) > needed, drifted)

    def recount(self, evidence: Vector, rows: slice) -> tuple[Vector, Vector]:
        """The traffic's known rows in each class, and the weights that give `rows` that mix."""
        traffic, guess = self.traffic, self.guess
        counts, shifted = known_counts(
            evidence[traffic], guess[traffic], evidence[rows], guess[rows], self.n_classes
        )
        if shifted:
            return counts, self.weights(counts, rows)
        # With many classes, the training rows steady the frequencies of the few fresh ones.
        usual = 10 * self.n_classes * self.of_known / self.of_known.sum()
        usual += np.bincount(guess[rows], minlength=self.n_classes)
        return usual * counts.sum() / usual.sum(), np.ones(len(guess[rows]))

    def contrast(self, counts: Vector) -> "_Lesson":
        """Traffic against known rows, less what `counts` known traffic rows a class explain."""
        usual = counts / (counts + self.of_known + 1e-9)
        return self.regression.fit(self.regression.is_traffic - usual[self.guess], 3, 9, 27)

    def mix(self, contrast: Vector) -> float:
        """The contrast's weight beside the base score: it leads only if it is clearly better."""
        ours, theirs = (
            self.compare(-values, self.known).distance() for values in (self.strangeness, contrast)
        )
        return 1.0 if theirs > 1.25 * ours else 0.25

    def locate(self, contrast: Vector | float) -> "_Lesson":
        """Learn where the traffic rows lie that the base score and the contrast both suspect."""
        both = self.strangeness + contrast
        scaled = scale_of(both[self.fresh], both[self.traffic])(both[self.traffic])
        suspicion = np.pad((1 + np.tanh(2 * (scaled - 1))) / 2, (0, len(self.guess) - len(scaled)))
        fit, scale, values = self.regression.fit(suspicion, 0.5, 1.5, 4)

        # Each known row that is newly rejected lowers the cut-off, which lets other unknowns in.
        base = self.strangeness[self.fresh]
        for shift in np.arange(0, 3, 0.25):
            lowered = base + hinge(values[self.fresh] - shift)
            if np.mean(np.tanh(3 * (lowered - 1)) - np.tanh(3 * (base - 1))) / 2 <= _BUDGET:
                break
        moved = PercentileScale(scale.middle + float(shift) * scale.spread, scale.spread)
        return _Lesson(fit, moved, values - shift)

    def gains(self, where: "_Lesson", weights: Vector) -> Vector:
        """Bootstrap draws of how much more traffic is rejected, at equal false rejections."""
        scores = np.array([self.strangeness, self.strangeness + hinge(where.values)])
        before, after = _rejected(
            scores[:, self.traffic], scores[:, self.fresh], weights, self.size
        )
        return np.asarray(after - before)


class _Lesson(NamedTuple):
    fit: Fit
    scale: PercentileScale
    values: Vector
    """Left out and scaled, for every row that has a familiarity."""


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

    def fit(self, by_row: Vector, *penalties: float) -> _Lesson:
        targets = np.bincount(self.point, by_row * self._used) / np.maximum(self._counts, 1)
        fit = self.ridge.fit(targets, *penalties)
        values = fit.left_out[self.point[: self._known.stop]]
        scale = scale_of(values[self._fresh], values[: self._fresh.start])
        return _Lesson(fit, scale, scale(values))


def _worth(traffic: Index, known: Index) -> float:
    """How many independent rows the traffic is worth, given each row's point."""
    in_traffic, in_known = (
        np.sum(np.bincount(rows) * (np.bincount(rows) - 1.0)) / len(rows) ** 2
        for rows in (traffic, known)
    )
    # Rows that repeat about as known rows do are independent draws of discrete data.
    return float(1 / (1 / len(traffic) + (in_traffic if in_traffic > 5 * in_known else 0)))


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
        even = by_row.mean(1)
        wobble = np.einsum("ij,ij->i", by_row, on_traffic) - even
        draws.append(even + wobble * np.sqrt(len(theirs) / traffic_size))
    return np.array(draws)
