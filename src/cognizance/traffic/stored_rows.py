"""A model's stored rows, as the steps after calibration read them and divide them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from cognizance.arrays import Array, Mask
from cognizance.data import Batch, Dataset
from cognizance.data.batch import features
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceError
from cognizance.recognizer.calibrate import with_cutoff
from cognizance.recognizer.model import Calibrated, Stage

S = TypeVar("S", bound=Stage)

_FEWEST_SET_ASIDE, _MOST_SET_ASIDE, _SHARE_SET_ASIDE = 30, 2000, 0.4


def stage_of(model: Calibrated, kind: type[S]) -> S | None:
    return next((stage for stage in model.stages if isinstance(stage, kind)), None)


def as_features(rows: Dataset) -> Dataset:
    """The rows with their `features` as embeddings, the classifier's `guess`, and a class each.

    `y` is the label where there is one, and the guess elsewhere.
    """

    def read(batch: Batch) -> list[Array]:
        return [features(batch, rows.has_embeddings), batch.best]

    found, guess = rows.map(read)
    y = np.where(rows.index == UNKNOWN, guess, rows.index)
    return Dataset({"embeddings": found, "guess": guess}, y=y)


def with_rows_set_aside(model: Calibrated, step: str) -> Calibrated:
    """The model with enough calibration rows set aside to learn from, once and for all.

    The cut-off must be set again before the rows that are left can be said to have set it.
    """
    held, already = model.held_out, len(model.set_aside)
    share = round(_SHARE_SET_ASIDE * (len(held) + already))
    wanted = int(np.clip(share, _FEWEST_SET_ASIDE, _MOST_SET_ASIDE))
    spare = model.promise.spare(held, max(wanted - already, 0))
    if (short := _FEWEST_SET_ASIDE - already - int(spare.sum())) > 0:
        raise CognizanceError(
            f"{step} learns from {_FEWEST_SET_ASIDE} or more calibration rows, besides those that "
            f"promising {model.promise} takes. Calibrate with at least {short} more rows."
        )
    return replace(model, held_out=held.take(~spare), set_aside=model.set_aside.joined(held[spare]))


def recalibrated(model: Calibrated, keep: Mask | None = None) -> Calibrated:
    """The model with its cut-off set again, on its held-out rows or on those to `keep`."""
    return with_cutoff(model, model.held_out if keep is None else model.held_out.where(keep))
