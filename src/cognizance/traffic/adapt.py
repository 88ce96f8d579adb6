"""`adapt`: which rows it learns from, and what it does with the findings."""

from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.arrays import Matrix
from cognizance.data import Dataset
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceError, OptionError
from cognizance.recognizer.decide import scores
from cognizance.recognizer.model import Calibrated
from cognizance.traffic import adaptation
from cognizance.traffic.answers import with_answers
from cognizance.traffic.correction import Adaptation, Adapted
from cognizance.traffic.recount import recount
from cognizance.traffic.reviews import Reviews
from cognizance.traffic.stored_rows import (
    as_features,
    base_scores,
    recalibrated,
    stage_of,
    training_sample,
    with_rows_set_aside,
)
from cognizance.traffic.teaching import Taught
from cognizance.traffic.update import reviews_of

MOST_TRAFFIC = 20_000
"""Of more rows, a random draw is used: the calibration rows limit what more could teach."""
_FEWEST_TRAFFIC = 50
_MOST_HELD_OUT = 5000


def adapt(model: Calibrated, rows: Dataset, same_source: bool = False) -> Calibrated:
    """The model with what these unlabelled rows teach, in place of what earlier ones did."""
    if (taught := stage_of(model, Taught)) and taught.reviews:
        return _recounted(model, taught, taught.reviews, rows)
    if not same_source:
        raise OptionError(
            "Without labels, known inputs that are worded or captured in a new way cannot be told "
            "from unknown ones, and would be rejected.",
            "Label a random sample of the traffic (cognizance review) and call update. Or, if "
            "known traffic is drawn just like the calibration rows, pass {same_source}.",
            same_source=True,
        )
    divided = with_rows_set_aside(model, "adapt")
    drawn, copies = _drawn(model, rows)
    traffic = _unclaimed(model, drawn)
    others = " that are not training or calibration rows" if copies else ""
    _require(traffic, others + ", besides those of added classes" * (len(traffic) < len(drawn)))
    fresh, held_out = (
        _measured(model, _unclaimed(model, known))
        for known in (divided.set_aside, divided.held_out[:_MOST_HELD_OUT])
    )
    # After cross-validation the training rows are the calibration rows.
    apart = model.examples and model.calibration.basis == "held-out"
    training = training_sample(model) if apart else model.held_out[:0]
    found = adaptation.learn(
        _measured(model, traffic),
        fresh,
        held_out,
        as_features(_unclaimed(model, training), model),
        rows.has_embeddings,
    )

    if found.kept:
        reason = (
            f"The score was changed: on rows left out, it rejects {found.gain:.1%} more of the "
            "traffic at equal false rejections."
        )
    elif found.correction:
        reason = "The score was left as it was: rows left out showed no clear gain."
    else:
        reason = "The score was left as it was: the traffic shows no unknowns to learn from."
    middle, low, high = (part * len(traffic) / len(drawn) for part in found.share)
    report = Adaptation(
        found.kept, reason, len(rows), len(drawn), copies, middle, (low, high), found.gain
    )
    before = stage_of(model, Adapted)
    earlier = before.in_score if before and not found.kept else None
    adapted = Adapted(report, found.probability, found.correction, earlier)
    stages = (adapted, *(stage for stage in model.stages if stage is not before))
    if not found.kept:
        return replace(model, stages=stages)
    return recalibrated(replace(divided, stages=stages))


def _recounted(model: Calibrated, taught: Taught, reviews: Reviews, rows: Dataset) -> Calibrated:
    """After `update`, unlabelled rows tell only how the share of unknowns has moved."""
    rows.check()
    drawn = rows.to_store(np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_TRAFFIC]))
    copies = taught.learnt_from(drawn)
    traffic = drawn.take(~copies)
    _require(traffic, " that have not been reviewed" * bool(copies.any()))
    share, score = recount(reviews, scores(model, traffic))
    reason = "The score was left as the reviews made it; the probabilities follow the new share."
    report = Adaptation(
        False, reason, len(rows), len(traffic), 0, share.estimate, (share.low, share.high), 0.0
    )
    reviews = replace(reviews, score=score, adaptation=report)
    return with_answers(replace(model, stages=(replace(taught, reviews=reviews),)), reviews)


def adaptation_of(model: Any) -> Adaptation | None:
    """What the last `adapt` did, unless something has been learnt from labels since."""
    if reviews := reviews_of(model):
        return reviews.adaptation
    adapted = isinstance(model, Calibrated) and stage_of(model, Adapted)
    return adapted.report if adapted else None


def _require(traffic: Dataset, which: str) -> None:
    if len(traffic) < _FEWEST_TRAFFIC:
        raise CognizanceError(
            f"adapt takes at least {_FEWEST_TRAFFIC} traffic rows{which}; got {len(traffic)}. "
            "Collect more: a few hundred is a good start."
        )


def _drawn(model: Calibrated, rows: Dataset) -> tuple[Dataset, int]:
    """The traffic to learn from, and how many of the model's own rows were found in it."""
    rows.check()
    usable = np.random.default_rng(0).permutation(np.flatnonzero(rows.scored))
    traffic = rows.to_store(np.sort(usable[:MOST_TRAFFIC]))
    if not len(traffic):
        return traffic, 0
    own = as_features(model.set_aside).joined(as_features(model.held_out))
    copies = Fingerprints.of(own).reused(as_features(traffic))
    if model.examples:
        copies |= model.examples.fingerprints.reused(traffic)
    return traffic.take(~copies), int(copies.sum())


def _unclaimed(model: Calibrated, rows: Dataset) -> Dataset:
    """Rows of added classes are known already, so they are left out on every side."""
    taught = stage_of(model, Taught)
    if taught is None or taught.claims is None:
        return rows
    return rows.where(rows.values(taught.claims.claimant) < len(model.head_classes))


def _measured(model: Calibrated, rows: Dataset) -> Dataset:
    """`as_features`, with the `score` before any stage and the `membership` of each class."""
    rows = replace(rows, always_unknown=None)
    membership: Matrix = rows.values(model.class_posterior)
    labelled = (rows.index != UNKNOWN) & (rows.index < membership.shape[1])
    membership[labelled] = rows.index[labelled, None] == np.arange(membership.shape[1])
    score = base_scores(model, rows)
    return as_features(rows, model).with_arrays(score=score, membership=membership)
