"""The first step: learning what known rows look like."""

from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.arrays import Mask
from cognizance.data import Dataset, LinearHead
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import UNKNOWN
from cognizance.data.splits import Splits
from cognizance.errors import CognizanceError
from cognizance.head_training import train_head
from cognizance.kernel_head import KernelFit
from cognizance.recognizer.model import Examples, Fitted
from cognizance.scorers.combining import leaves, leaves_out
from cognizance.scorers.protocol import built, fitted, require

_STORED_VALUES = 1 << 24
"""Rows are stored for later learning, up to this many numbers of each kind of row."""
_STORED_ROWS, _STORED_UNKNOWN = 2000, 1000
_SAMPLE_PER_CLASS = 10


def fit(model: Fitted, rows: Dataset) -> Fitted:
    """Fit the head, if it is not the user's, and the scorer. `model` gives settings and layout."""
    rows.check()  # before dropping any, so that a refusal names the row as the user counts it
    return fit_known(accounted(model, rows), numbered(rows).where(known_rows(rows)))


def numbered(rows: Dataset) -> Dataset:
    """The rows without their raw input, and with their positions as ids if they have no others."""
    return replace(rows, ids=np.arange(len(rows)) if rows.ids is None else rows.ids, raw=None)


def accounted(model: Fitted, rows: Dataset) -> Fitted:
    """The model with its count of these training rows, and of no earlier ones."""
    return replace(model, accounts={"fit": rows.account(always_unknown=~rows.scored)})


def known_rows(rows: Dataset) -> Mask:
    """The rows to train on, or a refusal if there are none."""
    known = rows.scored if rows.y is None else rows.scored & (rows.y != UNKNOWN)
    if not known.any():
        raise CognizanceError("There are no known training rows. Pass rows that have a label.")
    return known


def fit_known(model: Fitted, training: Dataset) -> Fitted:
    """`fit`, for rows that are valid and known, and have ids."""
    fingerprints, scorer = Fingerprints.of(training), built(model.recipe, training)
    if model.trained_head:
        # Parts that leave rows out in closed form rest on the kernel head, and need no other.
        few_rows = leaves_out(scorer)
        training = training.with_head(
            KernelFit.of(training).head if few_rows else train_head(training)
        )
    elif isinstance(training.head, LinearHead):
        training = training.with_head(
            training.head.centred(fingerprints.centre, fingerprints.spread)
        )
    model.check_class_order(training)
    if training.y is None:
        training = replace(training, y=training.values(lambda batch: batch.best))

    require(scorer, training)
    wanted = min(_SAMPLE_PER_CLASS * training.n_classes, _STORED_VALUES // 2 // training.width)
    kept = training.sample(max(wanted, _STORED_ROWS))
    if len(kept) < len(training) and rests_on_kernel(scorer):
        kept = Splits.of(training).first  # all that it takes to fit such a scorer again
    sample = training.to_store(kept)
    if (unknown := training.unknown_examples) is not None:
        sample = replace(
            sample, unknown_examples=unknown[:: len(unknown) // _STORED_UNKNOWN + 1].copy()
        )
    assert training.ids is not None
    return replace(
        model,
        scorer=fitted(scorer, training),
        head=training.head,
        examples=Examples(training.ids, training.index, fingerprints, sample, training.texts),
    )


def rests_on_kernel(scorer: Any) -> bool:
    """Whether a part of the scorer holds a kernel ridge of all the distinct training rows."""
    return any(hasattr(leaf, "left_out") for leaf in leaves(scorer))


def stored_part(rows: Dataset) -> Dataset:
    """As many of the first rows as a model keeps."""
    return rows.to_store(slice(max(_STORED_VALUES // rows.width, _STORED_ROWS)))
