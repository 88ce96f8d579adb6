"""Which rows the lists of candidates are calibrated on, and how the model rates their classes."""

from dataclasses import replace

import numpy as np

from cognizance.arrays import Vector
from cognizance.calibration.candidates import ClassScores, TrueClass
from cognizance.data import Batch, Dataset
from cognizance.data.labels import UNKNOWN
from cognizance.recognizer.model import Calibrated

_MOST_ROWS = 20_000
"""This many put the coverage within a third of a percent."""
_STORED = ("true_log_probability", "true_place")
"""The arrays in which rows that the model was fitted on keep their left-out `TrueClass`."""


def with_true_class(rows: Dataset, found: TrueClass | None) -> Dataset:
    """Rows that the model was fitted on, with how a model that left them out rated their class.

    With `None`, the rows take no part in calibrating the lists.
    """
    found = found or TrueClass(np.full(len(rows), np.nan), np.zeros(len(rows), np.intp))
    return rows.with_arrays(**dict(zip(_STORED, found, strict=True)))


def with_guessed_labels(model: Calibrated) -> Calibrated:
    """The model without calibrated lists, for when its labels were the classifier's own guesses."""
    held_out, set_aside = (with_true_class(r, None) for r in (model.held_out, model.set_aside))
    return replace(model, held_out=held_out, set_aside=set_aside, class_scores=None)


def with_stored_labels(model: Calibrated) -> Calibrated:
    """The model with lists that are calibrated on its stored rows, if its file had none."""
    if model.class_scores is not None:
        return model
    rows = replace(model.held_out, head=model.head)
    return replace(model, class_scores=class_scores(model, rows, model.calibration.scores))


def class_scores(model: Calibrated, rows: Dataset, familiarity: Vector) -> ClassScores | None:
    """What the lists need of these shuffled calibration rows, or `None` if they lack labels."""
    usable = rows.index != UNKNOWN
    if _STORED[0] in rows.arrays:
        usable &= ~np.isnan(rows.arrays[_STORED[0]])
    if not len(chosen := np.flatnonzero(usable)[:_MOST_ROWS]):
        return None
    rows = rows.to_store(chosen)

    def rate(batch: Batch) -> TrueClass:
        assert batch.y is not None
        return TrueClass.of(*model.class_ratings(batch), batch.y)

    # Merging or removing classes since can only have raised a stored rating.
    stored = [rows.arrays[name] for name in _STORED if name in rows.arrays]
    found = TrueClass(*(stored or rows.map(rate)))
    return ClassScores(familiarity[chosen], found.scores, rows.groups)
