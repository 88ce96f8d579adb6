"""`update`: which reviewed rows a model keeps, and what they say about its traffic."""

import hashlib
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from cognizance.arrays import Index, Mask
from cognizance.calibration.intervals import clopper_pearson
from cognizance.data import Dataset
from cognizance.data.labels import (
    MISSING_MARKS,
    TOTALS,
    UNKNOWN,
    Label,
    appearance,
    cells,
    distinct_labels,
    marks_unknown,
    positions_of,
)
from cognizance.errors import CognizanceError, OptionError
from cognizance.recognizer.decide import results_of
from cognizance.recognizer.model import Calibrated
from cognizance.recognizer.parsing import with_groups
from cognizance.traffic.answers import erased_rows
from cognizance.traffic.reviews import Reviews
from cognizance.traffic.stored_rows import NO_GROUP, bare_features, stage_of, with_logits
from cognizance.traffic.teaching import Labelled, Taught, claims_of, given_again, teach

MOST_REVIEWED = 3000
"""A model keeps this many rows of random samples: the newest, or a random draw from one call."""
_TAIL = 0.025  # on each side of the interval of the share
_USUAL_RATE_TAIL = 0.05  # the chance that more rows are rejected than the usual rate says
NAMES_FOR_UNKNOWN = ("unknown", "none", "oos", "ood", "out_of_scope", "nlu_fallback", "fallback")


@dataclass(frozen=True, repr=False)
class ReviewSummary:
    """What the reviewed sample says about traffic. Each row was judged as if left out."""

    rows: int
    known_rows: int
    unknown_share: float
    unknown_share_interval: tuple[float, float]
    unknowns_caught: float | None
    """The share of its unknown rows that the cut-off rejects, if it has any."""
    accuracy: float
    """The share of its known rows that get their class, if none were rejected."""
    usual_rate: float
    """The share of traffic that the cut-off rejects is at most this, with 95% confidence."""

    def __str__(self) -> str:
        low, high = self.unknown_share_interval
        caught = (
            ""
            if self.unknowns_caught is None
            else (f"{self.unknowns_caught:.0%} of the unknown rows are caught, and ")
        )
        return (
            f"By {self.rows:,} reviewed rows, {self.unknown_share:.0%} of the traffic is unknown "
            f"({low:.0%} to {high:.0%}). Left out in turn, {caught}{self.accuracy:.0%} of the "
            "known rows get the right class."
        )

    def __repr__(self) -> str:
        return f"<ReviewSummary. {self}>"


def reviews_of(model: Any) -> Reviews | None:
    """What `update` has left in a model, if anything."""
    taught = stage_of(model, Taught) if isinstance(model, Calibrated) else None
    return taught.reviews if taught else None


def summary(model: Any) -> ReviewSummary | None:
    """What a model's reviews say, under the cut-off that is in force."""
    if (reviews := reviews_of(model)) is None:
        return None
    y, accepts = reviews.rows.index, model.calibration.accepts
    unknown, kept = y == UNKNOWN, accepts(reviews.familiarity)
    rejected = ~(kept & accepts(reviews.served))
    return ReviewSummary(
        len(y),
        int(np.sum(~unknown)),
        float(unknown.mean()),
        share_interval(unknown, reviews.rows, _TAIL),
        float(np.mean(~kept[unknown])) if unknown.any() else None,
        float(np.mean((reviews.label == y)[~unknown])),
        share_interval(rejected, reviews.rows, _USUAL_RATE_TAIL)[1],
    )


def known_verdicts(model: Calibrated) -> tuple[Dataset, Mask]:
    """Stored known rows like those to come, and which of them are accepted when left out."""
    if (reviews := reviews_of(model)) is None:
        return model.held_out, results_of(model, model.held_out)[0].known
    known = reviews.rows.index != UNKNOWN
    rows = replace(reviews.rows, head=model.head).take(known)
    return rows, model.calibration.accepts(reviews.familiarity[known])


def share_interval(marked: Mask, rows: Dataset, tail: float) -> tuple[float, float]:
    """Clopper and Pearson's interval, with the effective number of rows where they have groups.

    See Korn and Graubard (1998), "Confidence Intervals for Proportions with Small Expected Number
    of Positive Counts Estimated from Survey Data".
    """
    from scipy.special import ndtri, stdtrit

    assert rows.groups is not None
    alone = -1 - np.arange(len(rows))
    group = np.unique(np.where(rows.groups == NO_GROUP, alone, rows.groups), False, True)[1]
    share, size, n_groups = float(marked.mean()), float(len(rows)), int(group.max()) + 1
    if n_groups < len(rows):
        size = n_groups
        if n_groups > 1 and (squares := np.sum(np.bincount(group, marked - share) ** 2)):
            variance = squares / len(rows) ** 2 * n_groups / (n_groups - 1)
            size = min(share * (1 - share) / variance, len(rows))
            size *= (ndtri(tail) / stdtrit(n_groups - 1, tail)) ** 2
    low, high = clopper_pearson(share * size, size, tail)
    return float(low), float(high)


def update(
    model: Calibrated,
    rows: Dataset,
    labels: Any,
    groups: Any = None,
    chosen: Any = False,
    keep: int | None = None,
    unknown_label: Label | None = None,
) -> Calibrated:
    """The model with these reviewed rows beside the newest `keep` of its earlier ones."""
    if keep is not None and (isinstance(keep, bool) or not isinstance(keep, Integral) or keep < 0):
        raise CognizanceError(f"keep must be a number of rows, 0 or more; got {keep!r}.")
    if not len(rows):
        raise CognizanceError("There are no reviewed rows. Pass some, with their labels.")
    rows.check()
    y, names = _positions(model, cells(labels, "labels", len(rows)), unknown_label)
    rows = replace(rows, y=y, groups=_lasting_groups(rows, groups))
    if not np.all(taught := np.isin(np.arange(len(names)) + len(model.classes), y[rows.scored])):
        raise CognizanceError(
            f"No text of the new class {names[taught.argmin()]!r} has a known word."
        )
    model.check_class_order(rows)
    is_chosen = _marks(chosen, len(rows))

    labelled = Labelled.of(model).adding(model, names)
    labelled = without_outdated(model, labelled, rows.take(y >= len(model.classes)))
    labelled = labelled.choosing(rows.take(is_chosen))
    order = np.random.default_rng(0).permutation(np.flatnonzero(~is_chosen))
    account = {"given": len(rows), "chosen": int(is_chosen.sum()), "sample": len(order)}
    if len(order):
        labelled = _sampling(model, labelled, with_logits(rows.to_store(order)), keep)
    elif keep is not None:
        raise CognizanceError("Dropping earlier reviews takes a new random sample in their place.")
    return teach(replace(model, accounts=model.accounts | {"update": account}), labelled)


def without_outdated(model: Calibrated, labelled: Labelled, new: Dataset) -> Labelled:
    """Drop the rows that were called unknown before these examples of new classes claimed them."""
    if not new.scored.any():
        return labelled
    examples = replace(labelled, chosen=labelled.chosen[:0]).choosing(new)
    claims, _ = claims_of(model, examples, len(model.head_classes) + len(labelled.classes))
    assert claims is not None

    def current(rows: Dataset) -> Mask:
        placed = claims.surface.at(rows.embeddings).max(1, initial=0)
        return np.asarray((rows.index != UNKNOWN) | (placed <= 1))

    sample = labelled.sample
    if sample is not None:
        sample = sample.take(current(bare_features(sample)) | ~sample.scored)
    return replace(labelled, chosen=labelled.chosen.take(current(labelled.chosen)), sample=sample)


def _sampling(model: Calibrated, labelled: Labelled, new: Dataset, keep: int | None) -> Labelled:
    """With these rows in the sample. One that was given before counts once, with its new label."""
    sample, n_kept = new, min(len(new), MOST_REVIEWED)
    if (earlier := labelled.sample) is not None:
        again = given_again(bare_features(earlier), bare_features(new))
        # Erased rows cannot be recognised, so they are taken to come again as the others do.
        if (erased := erased_rows(earlier)).any() and not erased.all():
            staying = round(erased.sum() * np.mean(~again[~erased]))
            again[erased] = np.arange(erased.sum()) >= staying
        sample = new.joined(earlier.take(~again))
        n_kept = min(len(sample) if keep is None else len(new) + keep, MOST_REVIEWED)
    # A class that only reviews have taught must not lose its examples with them.
    dropped = sample[n_kept:]
    labelled = labelled.choosing(dropped.take(dropped.index >= len(model.head_classes)))
    return replace(labelled, sample=sample[:n_kept])


def _positions(
    model: Calibrated, labels: list[Any], unknown_label: Label | None
) -> tuple[Index, list[Label]]:
    """Each row's position among the model's classes followed by the new ones, and those."""
    if unknown_label is not None:
        if appearance(unknown_label) in map(appearance, model.classes):
            raise CognizanceError(f"{unknown_label!r} is a class, so it cannot mark unknown rows.")
        labels = [None if marks_unknown(label, unknown_label) else label for label in labels]
    y = model.positions_of(labels, strict=False)
    strangers = [
        row
        for row in np.flatnonzero(y == UNKNOWN)
        if not marks_unknown(labels[row], model.unknown_label)
        and appearance(labels[row]) not in MISSING_MARKS
    ]
    names = distinct_labels(labels[row] for row in strangers)
    spelled = {appearance(name).casefold(): name for name in model.classes}
    for name in names:
        look = appearance(name).casefold()
        if look in NAMES_FOR_UNKNOWN:
            raise OptionError(
                f"The label {name!r} may be a new class, or mark unknown rows.",
                "If it marks them, pass {unknown_label}. If it is a class, add it first.",
                unknown_label=name,
            )
        if TOTALS.fullmatch(look) and labels.count(name) == 1:
            raise CognizanceError(
                f"The label {name!r} is on one row, which may sum up the others. Delete that row. "
                "If it is a class, add it first."
            )
        if (other := spelled.setdefault(look, name)) is not name:
            raise CognizanceError(
                f"The labels {name!r} and {other!r} differ only in case. If they are one class, "
                "spell it one way. If not, add the new class first."
            )
    y[strangers] = len(model.classes) + positions_of([labels[row] for row in strangers], names)
    return y, [typed_like(model.classes, name) for name in names]


def typed_like(classes: tuple[Label, ...], name: Label) -> Label:
    """A new class's name, as a whole number if it reads as one and all classes are."""
    text = appearance(name)
    numbered = all(type(other) is int for other in classes) and text.isdecimal()
    return int(text) if numbered and text == str(int(text)) else name


def _lasting_groups(rows: Dataset, groups: Any) -> Index:
    """A number for each row's group, which the same name gets in every call."""
    if groups is None:
        return np.full(len(rows), NO_GROUP)
    with_groups(rows, names := cells(groups, "groups", len(rows)))  # refuses a missing one
    digests = (hashlib.sha256(appearance(name).encode(errors="replace")).digest() for name in names)
    return np.array([int.from_bytes(digest[:7]) for digest in digests], np.intp)


def _marks(chosen: Any, n_rows: int) -> Mask:
    marks = [chosen] * n_rows if np.ndim(chosen) == 0 else cells(chosen, "chosen", n_rows)
    if not all(isinstance(mark, bool | np.bool_) for mark in marks):
        raise CognizanceError("chosen must be True or False, or one of those for each row.")
    return np.array(marks, bool)
