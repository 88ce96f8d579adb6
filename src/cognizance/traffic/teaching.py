"""The stage for labelled rows that come after `fit`, beside a classifier that stays as it is.

Rows are of two kinds. `chosen` ones, such as the examples of `add_class`, only teach. Those of a
random sample of traffic also tell how common unknowns are, and set the cut-off. Without such a
sample, the examples claim the rows that are like them (`claims`). With one, all rows together give
a new score (`reviews`).
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Mask, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import UNKNOWN, Label, turns_in_class
from cognizance.modelfile import stored
from cognizance.recognizer.calibrate import with_scores
from cognizance.recognizer.model import Calibrated, Outputs
from cognizance.traffic.answers import with_answers
from cognizance.traffic.claims import Claims, fit_claims
from cognizance.traffic.correction import Adapted
from cognizance.traffic.reviews import Reviews, fit_reviews
from cognizance.traffic.stored_rows import (
    as_features,
    bare_features,
    base_scores,
    old_rows,
    recalibrated,
    stage_of,
    with_rows_set_aside,
)

MOST_EXAMPLES = 500
"""Of more chosen rows of one class than this, the newest are kept."""


@dataclass(frozen=True, eq=False)
class Labelled:
    """All labelled rows since `fit`, newest first, with `y` among the model's classes.

    Attributes:
        classes: The classes that the classifier has no column for.
        chosen: The rows that only teach, as `bare_features`.
        sample: The random sample of traffic, or `None`.
        overriding: The classes whose label may replace that of the user's own classifier.
        removed: As for `Reviews`.
    """

    classes: tuple[Label, ...]
    chosen: Dataset
    sample: Dataset | None
    overriding: tuple[int, ...]
    removed: Matrix | None = None

    @classmethod
    def of(cls, model: Calibrated) -> "Labelled":
        if taught := stage_of(model, Taught):
            sample = taught.reviews.rows if taught.reviews else None
            removed = taught.reviews.removed if taught.reviews else None
            return cls(taught.classes, taught.chosen, sample, taught.overriding, removed)
        return cls((), bare_features(model.probes[:0]), None, ())

    def adding(self, model: Calibrated, names: list[Label]) -> Self:
        """With these classes after the model's."""
        positions = range(len(model.classes), len(model.classes) + len(names))
        return replace(
            self, classes=(*self.classes, *names), overriding=(*self.overriding, *positions)
        )

    def choosing(self, rows: Dataset) -> Self:
        """With these as further chosen rows. One that was given before gets its new label."""
        if not rows.scored.any():
            return self
        new = bare_features(
            rows.take(np.random.default_rng(0).permutation(rows.scored.nonzero()[0]))
        )
        chosen = new.joined(self.chosen.take(~given_again(self.chosen, new)))
        return replace(self, chosen=chosen.take(turns_in_class(chosen.index) < MOST_EXAMPLES))


@stored("taught")
@dataclass(frozen=True, eq=False)
class Taught:
    """What the `Labelled` rows taught. It has `reviews` if there is a sample, and else `claims`.

    `recognized` is, for each class, the share of its rows that get its label when left out.
    """

    classes: tuple[Label, ...]
    chosen: Dataset
    overriding: tuple[int, ...]
    recognized: Vector
    claims: Claims | None = None
    reviews: Reviews | None = None

    revises_classes: ClassVar = True

    @property
    def name(self) -> str:
        return "reviews" if self.reviews else "added classes"

    def learnt_from(self, rows: Dataset) -> Mask:
        """Which rows are among the labelled ones, and so would pass too easily."""
        own = self.chosen
        if self.reviews:
            own = own.joined(bare_features(self.reviews.rows.where(self.reviews.rows.scored)))
        return given_again(bare_features(rows), own)

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs:
        if outputs.posterior is not None and self.classes:
            n_known = outputs.posterior.shape[1] - 1
            wider = np.insert(outputs.posterior, [n_known] * len(self.classes), 0, axis=1)
            outputs = outputs._replace(posterior=wider)
        learnt = self.reviews or self.claims
        return learnt.apply(batch, outputs) if learnt else outputs


def given_again(rows: Dataset, others: Dataset) -> Mask:
    """Which of `rows` are among `others`, more often than chance explains."""
    if not len(rows) or not len(others):
        return np.zeros(len(rows), bool)
    return Fingerprints.of(others).reused(rows)


def teach(model: Calibrated, labelled: Labelled) -> Calibrated:
    """The model with what these rows teach, in place of what it had been taught."""
    others = tuple(stage for stage in model.stages if not isinstance(stage, Taught))
    n_classes = len(model.head_classes) + len(labelled.classes)
    fields = labelled.classes, labelled.chosen, labelled.overriding
    if labelled.sample is not None:
        # What `adapt` learnt without labels gives way to what was learnt with them.
        others = tuple(stage for stage in others if not isinstance(stage, Adapted))
        reviews, recognized, known = fit_reviews(
            model, labelled.chosen, labelled.sample, n_classes, labelled.overriding
        )
        reviews = replace(reviews, removed=labelled.removed)
        reviewed = replace(
            model,
            stages=(*others, Taught(*fields, recognized, reviews=reviews)),
            before_reviews=model.before_reviews or model.calibration,
            calibration=replace(model.calibration, basis="cross-validation", counts=reviews.counts),
            validation=None,
        )
        return with_answers(with_scores(reviewed, known, known.arrays["left_out"]), reviews)
    if not len(labelled.chosen):
        return recalibrated(replace(model, stages=others))
    if model.examples is None:
        model = with_rows_set_aside(model, "Without training rows, teaching")
    claims, recognized = claims_of(model, labelled, n_classes)
    taught = Taught(*fields, recognized, claims)
    if model.calibration.basis == "cross-validation":
        # Its calibration rows are training rows, which the claims were fitted on. Claims only
        # ever raise a score, so the limit holds at the cut-off that was set without them.
        return replace(
            recalibrated(replace(model, stages=others)), stages=(*others, taught)
        ).probed()
    model = replace(model, stages=(*others, taught))
    return recalibrated(model, ~taught.learnt_from(model.held_out))


def claims_of(
    model: Calibrated, labelled: Labelled, n_classes: int
) -> tuple[Claims | None, Vector]:
    """The claims of the chosen rows, and the share of each class's rows that they recognize."""
    chosen, recognized = labelled.chosen, np.zeros(n_classes)
    if np.all(chosen.index == UNKNOWN):
        return None, recognized
    known = old_rows(model)
    old = as_features(known, model)
    old = old.take((old.index < len(model.head_classes)) & ~given_again(old, chosen))
    level = float(np.median(base_scores(model, known)))
    claims, found = fit_claims(chosen, old, known.has_embeddings, level)
    recognized[claims.y] = found
    overrides = model.trained_head | np.isin(claims.y, labelled.overriding)
    return replace(claims, overrides=overrides), recognized
