"""`adapt`: which rows it learns from, and what it does with the findings."""

from dataclasses import replace

import numpy as np

from cognizance.arrays import Matrix
from cognizance.data import Dataset
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceError
from cognizance.recognizer.decide import scores
from cognizance.recognizer.model import Calibrated
from cognizance.traffic import adaptation
from cognizance.traffic.correction import Adaptation, Adapted
from cognizance.traffic.stored_rows import as_features, recalibrated, stage_of, with_rows_set_aside
from cognizance.traffic.teaching import Taught

MOST_TRAFFIC = 20_000
"""Of more rows, a random draw is used: the calibration rows limit what more could teach."""
_FEWEST_TRAFFIC = 50
_MOST_HELD_OUT = 5000


def adapt(model: Calibrated, rows: Dataset) -> Calibrated:
    """The model with what these unlabelled rows teach, in place of what earlier ones did."""
    divided = with_rows_set_aside(model, "adapt")
    drawn, copies = _drawn(model, rows)
    traffic = _unclaimed(model, drawn)
    if len(traffic) < _FEWEST_TRAFFIC:
        others = " that are not training or calibration rows" if copies else ""
        others += ", besides those of added classes" if len(traffic) < len(drawn) else ""
        raise CognizanceError(
            f"adapt takes at least {_FEWEST_TRAFFIC} traffic rows{others}; got {len(traffic)}. "
            "Collect more: a few hundred is a good start."
        )
    fresh, held_out = (
        _measured(model, _unclaimed(model, known))
        for known in (divided.set_aside, divided.held_out[:_MOST_HELD_OUT])
    )
    # After cross-validation the training rows are the calibration rows.
    apart = model.examples and model.calibration.basis == "held-out"
    training = model.examples.sample if model.examples and apart else model.held_out[:0]
    found = adaptation.learn(
        _measured(model, traffic),
        fresh,
        held_out,
        as_features(_unclaimed(model, training)),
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
    return rows.where(rows.values(taught.claims) == UNKNOWN) if taught else rows


def _measured(model: Calibrated, rows: Dataset) -> Dataset:
    """`as_features`, with the `score` before any stage and the `membership` of each class."""
    rows = replace(rows, always_unknown=None)
    membership: Matrix = rows.values(lambda batch: batch.posterior)
    labelled = (rows.index != UNKNOWN) & (rows.index < membership.shape[1])
    membership[labelled] = rows.index[labelled, None] == np.arange(membership.shape[1])
    score = scores(replace(model, stages=()), rows)
    return as_features(rows).with_arrays(score=score, membership=membership)
