"""The first step: learning what known rows look like."""

from dataclasses import replace

import numpy as np

from cognizance.data import Dataset, LinearHead
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceError
from cognizance.head_training import train_head
from cognizance.recognizer.model import Examples, Fitted
from cognizance.scorers.protocol import fitted, require
from cognizance.span import require_size

_STORED_VALUES = 1 << 24
"""Rows are stored for later learning, up to this many numbers of each kind of row."""
_STORED_ROWS = 2000
_SAMPLE_PER_CLASS = 10


def fit(model: Fitted, rows: Dataset) -> Fitted:
    """Fit the head, if it is not the user's, and the scorer. `model` gives settings and layout."""
    if rows.has_embeddings:
        require_size(*rows.embeddings.shape)
    rows.check()  # before dropping any, so that a refusal names the row as the user counts it
    known = rows.scored if rows.y is None else rows.scored & (rows.y != UNKNOWN)
    if not known.any():
        raise CognizanceError("There are no known training rows. Pass rows that have a label.")
    ids = (np.arange(len(rows)) if rows.ids is None else rows.ids)[known]
    training = replace(rows, ids=None, raw=None).where(known)

    fingerprints = Fingerprints.of(training)
    if model.trained_head:
        training = replace(training, head=train_head(training))
    elif isinstance(training.head, LinearHead):
        head = training.head.centred(fingerprints.centre, fingerprints.spread)
        training = replace(training, head=head)
    model.check_class_order(training)
    if training.y is None:
        training = replace(training, y=training.values(lambda batch: batch.best))

    require(model.recipe, training)
    wanted = min(_SAMPLE_PER_CLASS * training.n_classes, _STORED_VALUES // 2 // training.width)
    sample = training.to_store(training.sample(max(wanted, _STORED_ROWS)))
    return replace(
        model,
        scorer=fitted(model.recipe, training),
        head=training.head,
        examples=Examples(ids, training.index, fingerprints, sample),
        accounts={"fit": rows.account(always_unknown=~rows.scored)},
    )


def stored_part(rows: Dataset) -> Dataset:
    """As many of the first rows as a model keeps."""
    return rows.to_store(slice(max(_STORED_VALUES // rows.width, _STORED_ROWS)))
