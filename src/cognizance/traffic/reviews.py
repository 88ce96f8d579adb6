"""What a reviewed random sample of traffic teaches: a new score, and probabilities to go with it.

One regression is fitted on the training rows, the chosen rows and the sample, with unknown as one
more class. Familiarity is its best class less that one, plus some of the score that the model had
before. Those weights rest on counts alone, so a row that is left out has next to no say in its own
score.

`update.reviews_of(model)` gives a model's `Reviews`, or `None`. Its `rows` are the sample, with
each row's true class in `y` (or `UNKNOWN`). `left_out` holds the `Outputs` of the same rows, from a
regression that saw neither them, their near copies nor their group; `unit` numbers the rows that
were left out together. Only three numbers are fitted to those outputs: the `temperature`, and the
`slope` and `intercept` of the probability of "known", after Platt (1999), "Probabilistic Outputs
for Support Vector Machines". Every change of the model that alters those outputs goes through
`teaching.teach`, and every new cut-off through `Calibrated.keeping`.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.calibration import LOWEST
from cognizance.data import Batch, Dataset
from cognizance.data.labels import UNKNOWN
from cognizance.data.score_kinds import logistic
from cognizance.data.splits import Splits
from cognizance.errors import CognizanceError
from cognizance.kernel_head import MOST_POINTS, KernelHead, best_temperature
from cognizance.modelfile import stored
from cognizance.recognizer.model import Calibrated, Outputs
from cognizance.recognizer.renaming import Renaming
from cognizance.recognizer.rules import ROUNDING
from cognizance.scorers.combining import PercentileScale
from cognizance.traffic.correction import Adaptation
from cognizance.traffic.regression import Regression, regress
from cognizance.traffic.stored_rows import (
    NO_GROUP,
    bare_features,
    base_scores,
    teaching_rows,
)

_BASE_WEIGHT = 0.15  # of the earlier score, where reviewed unknowns are many
_HALFWAY_UNKNOWNS = 2  # without any it weighs 1 more, and with this many half of that
_RARE_COUNT = 0.95  # more objections to known rows than this quantile of their count show a drift
_OBJECTED = 0.05  # the share of calibration rows whose earlier score is below -1
# New kinds of unknown lie where no row does, and where the earlier score objects.
_EMPTINESS_WEIGHT = 0.3  # of the amount by which the outputs fall short of 1 in all
_OBJECTION_WEIGHT = 1.5  # added to the earlier score's, below the 5th percentile of known rows
_FULL_SUPPORT = 0.8  # where the regression's last output reaches this, the earlier score is silent
_EXAMPLE_SUPPORT = 2.0  # that output's target for an example, where a reviewed row's is 1 or 0
_LONE_GAIN, _GAIN_POWER = 4.0, 0.45  # an added class's target, which falls to 1 as it gains rows
_MOST_CHOSEN = 1500
_TRUST_IN_SAMPLE = 0.5  # the regression's say in the class, if the head saw more rows than it did
_USUAL_SLOPE, _SLOPE_DOUBT = 4.0, 0.7  # the prior on the slope: its median, and its log's deviation


@stored("reviewed_score")
@dataclass(frozen=True, eq=False)
class ReviewedScore:
    """Turns the regression's outputs into a model's.

    The regression has a column for each class, one for unknown, and a last one that marks known
    rows which the earlier score wrongly objects to.

    Attributes:
        scale: The scale of the earlier score, which then has the weight `base_weight`.
        renaming: The classifier's classes.
        trust: For each class, how much of the regression's probability stands. The classifier
            shares out the rest, so with zeros its own labels stay.
        shift: What `adapt` has added to the log odds of "known".
    """

    scale: PercentileScale
    base_weight: float
    renaming: Renaming
    trust: Vector
    temperature: float = 1.0
    slope: float = _USUAL_SLOPE
    intercept: float = 0.0
    shift: float = 0.0

    def familiarity(self, values: Matrix, base: Vector) -> Vector:
        earlier = self.scale(base)
        earlier -= np.minimum(earlier, 0) * np.clip(values[:, -1] / _FULL_SUPPORT, 0, 1)
        margin, emptiness = values[:, :-2].max(1) - values[:, -2], 1 - values[:, :-1].sum(1)
        earlier = self.base_weight * earlier + _OBJECTION_WEIGHT * np.minimum(earlier + 1, 0)
        return np.asarray(margin - _EMPTINESS_WEIGHT * emptiness + earlier)

    def known_probability(self, familiarity: Vector) -> Vector:
        log_odds = self.slope * familiarity + self.intercept + self.shift
        return logistic(log_odds)

    def outputs(self, values: Matrix, base: Vector, batch: Batch) -> Outputs:
        familiarity = self.familiarity(values, base)
        seen, logits = self.known_probability(familiarity), self.temperature * values[:, :-2]
        classes = np.exp(logits - logits.max(1, keepdims=True))
        classes *= self.trust / classes.sum(1, keepdims=True)
        rest = np.maximum(1 - classes.sum(1, keepdims=True), 0)
        classes[:, : len(self.renaming.classes)] += rest * self.renaming.posterior(batch)
        best, top = classes.argmax(1), classes.max(1, keepdims=True)
        return Outputs(
            familiarity,
            np.where(self.trust[best] > 0, best, self.renaming.best(batch)),
            seen,
            np.column_stack([classes * seen[:, None], 1 - seen]),
            np.sum(classes > top - ROUNDING, 1) > 1,
        )


@stored("reviews")
@dataclass(frozen=True, eq=False)
class Reviews:
    """The sample, and what it taught.

    Attributes:
        rows: The sample, newest first. `groups` are the user's, or `NO_GROUP`.
        unit: A number that is the same for rows of one group, or else for near copies.
        familiarity, label, posterior: The parts of `left_out`.
        served: Each row's familiarity under the whole regression, as a copy of it will get.
        fresh: False for copies of training rows, which the earlier score has seen.
        adaptation: What `adapt` has found in later traffic, if it was called.
        removed: The `removed_signs` of the rows that `remove_class` has erased.
    """

    regression: Regression
    score: ReviewedScore
    rows: Dataset
    unit: Index
    familiarity: Vector
    label: Index
    posterior: Matrix
    served: Vector
    fresh: Mask
    adaptation: Adaptation | None = None
    removed: Matrix | None = None

    @property
    def counts(self) -> Literal["rows", "groups"]:
        return "rows" if np.all(self.rows.groups == NO_GROUP) else "groups"

    @property
    def left_out(self) -> Outputs:
        return Outputs(self.familiarity, self.label, 1 - self.posterior[:, -1], self.posterior)

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs:
        found = self.score.outputs(self.regression(batch), outputs.familiarity, batch)
        return found._replace(posterior=None) if outputs.posterior is None else found


def fit_reviews(
    model: Calibrated, chosen: Dataset, sample: Dataset, n_classes: int, overriding: tuple[int, ...]
) -> tuple[Reviews, Vector, Dataset]:
    """The reviews; each class's share of rows that it gets back; and the rows for the cut-off."""
    given, y, scored = replace(sample, head=model.head), sample.index, sample.scored
    if not np.any(scored & (y != UNKNOWN)):
        raise CognizanceError(
            "No reviewed row of the random sample is known, so nothing can set the cut-off. "
            "Review more rows."
        )
    base = base_scores(model, given)
    scale = PercentileScale.of(_usual_scores(model), 0)
    chosen = chosen.take(chosen.sample(_MOST_CHOSEN))
    old = teaching_rows(model, MOST_POINTS)
    rows = bare_features(given.where(scored)).joined(chosen, old)
    own, n_new = slice(int(scored.sum())), len(rows) - len(old)

    splits = _splits(rows, model.copy_distance)
    n_unknown = len(np.unique(splits.block[splits.point[:n_new][rows.index[:n_new] == UNKNOWN]]))
    caution, objected = 1 / (1 + n_unknown / _HALFWAY_UNKNOWNS), scale(base[scored]) < -1
    n_trained = len(model.examples.y) if model.examples else len(old)
    news = _news(caution, objected[y[scored] != UNKNOWN], n_trained)
    excuse = np.where(objected, news, 0)
    targets = _targets(rows.index, n_classes, len(model.head_classes), n_new, excuse)
    shaping, later = np.arange(len(rows)) >= own.stop, np.arange(len(rows)) < n_new
    regression, left_out = regress(rows, targets, splits, shaping, later, sample.has_embeddings)

    unit = splits.n_units + np.arange(len(sample))
    unit[scored] = splits.unit[own]
    values = np.zeros((len(sample), n_classes + 2))
    values[scored] = left_out[own]
    fresh = ~scored | ~_are_training_rows(model, given, splits, n_new)
    score = ReviewedScore(
        scale,
        _BASE_WEIGHT + caution,
        model.renaming or Renaming.unchanged(model.layout.classes),
        _trust(model, len(old), n_classes, overriding),
    )
    # Probabilities are for rows to come, so copies count once.
    distinct = np.flatnonzero(scored)[np.unique(splits.block[splits.point[own]], True)[1]]
    known = distinct[y[distinct] != UNKNOWN]
    slope, intercept = _platt(score.familiarity(values, base)[distinct], y[distinct] != UNKNOWN)
    temperature = best_temperature(values[known, :-2], y[known], np.bincount(rows.index + 1)[1:])
    score = replace(score, temperature=temperature, slope=slope, intercept=intercept)

    batch = given.as_batch()
    found = score.outputs(values, base, batch)
    assert found.posterior is not None
    found.posterior[~scored] = np.arange(n_classes + 1) == n_classes
    familiarity, served = (
        np.where(scored, each, LOWEST)
        for each in (found.familiarity, score.familiarity(regression(batch), base))
    )
    reviews = Reviews(
        regression, score, sample, unit, familiarity, found.label, found.posterior, served, fresh
    )
    taught = rows.index[:n_new]
    right = (left_out[:n_new, :-1].argmax(1) == taught)[taught != UNKNOWN]
    sizes, recognized = (
        np.bincount(taught[taught != UNKNOWN], w, n_classes) for w in (None, right)
    )
    return reviews, recognized / np.maximum(sizes, 1), _setting_cutoff(reviews, given)


def _news(caution: float, objected: Mask, n_trained: int) -> float:
    """From 0 to 1, how much the sample can tell that the earlier score does not know.

    It tells nothing if it has no unknowns (`caution` is then 1), if no more of its known rows are
    `objected` to than is usual, and if those are few beside the training rows. Excusing them would
    then only excuse the unknowns around them.
    """
    from scipy.special import bdtrik

    usual = np.ceil(bdtrik(_RARE_COUNT, len(objected), _OBJECTED))
    without_drift = min(max(usual, 1) / max(objected.sum(), 1), 1)
    return float(1 - caution * without_drift * n_trained / (n_trained + len(objected)))


def _targets(y: Index, n_classes: int, n_head: int, n_new: int, excuse: Vector) -> Matrix:
    """What to regress on. The sample leads the `n_new` later rows.

    `excuse` is how far each of its rows is to silence the earlier score, if it is known.
    """
    targets, is_added = np.zeros((len(y), n_classes + 2)), y >= n_head
    # A class of a few examples must reach further than they would on their own.
    sizes = np.bincount(y + 1)[y + 1]
    gain = np.where(is_added, np.maximum(_LONE_GAIN / sizes**_GAIN_POWER, 1), 1)
    targets[np.arange(len(y)), np.where(y == UNKNOWN, n_classes, y)] = gain
    support = np.where(np.arange(len(y)) < n_new, _EXAMPLE_SUPPORT * gain, 0)
    support[: len(excuse)] = np.where(is_added[: len(excuse)], support[: len(excuse)], excuse)
    targets[:, -1] = support * (y != UNKNOWN)
    return targets


def _usual_scores(model: Calibrated) -> Vector:
    scores = base_scores(model, model.held_out)
    return scores[model.held_out.scored]


def _splits(rows: Dataset, copy_distance: float | None) -> Splits:
    """A row is left out with its group if it has one, and always with its near copies."""
    assert rows.groups is not None
    splits = Splits.of(replace(rows, groups=None), copy_distance)
    return splits.by(np.where(rows.groups == NO_GROUP, -1 - splits.unit, rows.groups))


def _are_training_rows(model: Calibrated, sample: Dataset, splits: Splits, n_new: int) -> Mask:
    """Which rows of the sample are training rows or near copies of one."""
    seen = np.zeros(len(sample), bool)
    if model.examples is None or not sample.has_embeddings:
        return seen
    prints, block = model.examples.fingerprints, splits.block[splits.point]
    # With few distinct values nearly every row to come equals a training row, and rightly passes.
    if not prints.are_discrete:
        seen[sample.scored] = np.isin(block[: sample.scored.sum()], block[n_new:])
    return seen | prints.reused(sample)


def _trust(model: Calibrated, n_old: int, n_classes: int, overriding: tuple[int, ...]) -> Vector:
    saw_all = model.examples is not None and n_old >= len(model.examples.y)
    usual = 1.0 if saw_all or isinstance(model.head, KernelHead) else _TRUST_IN_SAMPLE
    return np.where(np.isin(np.arange(n_classes), overriding), 1.0, usual * model.trained_head)


def _setting_cutoff(reviews: Reviews, rows: Dataset) -> Dataset:
    """The known rows, each with its `left_out` familiarity, and in groups that count as one draw.

    A copy of a reviewed row will get that row's `served` score. Where that is high, the copies in
    the sample tell no more about rejections than one of them does. Where it is low, as for a row
    that reviewers disagree on, each counts as often as it came.
    """
    known = (rows.index != UNKNOWN) & reviews.fresh
    if not known.any():
        raise CognizanceError(
            "The known rows of the sample are all training rows, so the limit would not hold on "
            "fresh ones. Pass a random sample of real traffic."
        )
    scores = np.minimum(reviews.familiarity, reviews.served)
    at_risk = (reviews.served < np.median(scores[known])) & (rows.groups == NO_GROUP)
    draws = np.where(at_risk, reviews.unit.max() + 1 + np.arange(len(rows)), reviews.unit)
    return replace(rows, groups=draws).with_arrays(left_out=scores).take(known)


def _platt(familiarity: Vector, known: Mask) -> tuple[float, float]:
    """The slope and intercept of the log odds of "known". A prior steadies the slope."""
    from scipy.optimize import minimize
    from scipy.special import expit

    # Half a row of each kind leaves some doubt, even if the sample has no unknowns.
    target = np.where(known, 1 - 0.5 / (known.sum() + 1), 0.5 / (np.sum(~known) + 1))
    scores = np.clip(familiarity, *np.quantile(familiarity, [0.01, 0.99]))

    def loss(parameters: Vector) -> tuple[float, Vector]:
        slope = _USUAL_SLOPE * np.exp(_SLOPE_DOUBT * parameters[0])
        odds = slope * scores + parameters[1]
        error = expit(odds) - target
        value = np.sum(np.logaddexp(0, odds) - target * odds) + parameters[0] ** 2 / 2
        return value, np.array([_SLOPE_DOUBT * slope * error @ scores + parameters[0], error.sum()])

    found = minimize(loss, np.zeros(2), jac=True, bounds=[(-4, 4), (None, None)]).x
    return float(_USUAL_SLOPE * np.exp(_SLOPE_DOUBT * found[0])), float(found[1])
