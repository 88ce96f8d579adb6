"""A model's stored rows, as the steps after calibration read them and divide them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from cognizance.arrays import Array, Mask, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.batch import features
from cognizance.data.labels import UNKNOWN
from cognizance.data.score_kinds import ScoreKind
from cognizance.errors import CognizanceError
from cognizance.recognizer.calibrate import with_cutoff
from cognizance.recognizer.decide import scores
from cognizance.recognizer.model import Calibrated, Stage

S = TypeVar("S", bound=Stage)

NO_GROUP = -1
"""The group of a labelled row that was given none."""
_AS_LOGITS: dict[ScoreKind, ScoreKind] = {
    "probabilities": "log-probabilities",
    "sigmoids": "sigmoid-logits",
}
_FEWEST_SET_ASIDE, _MOST_SET_ASIDE, _SHARE_SET_ASIDE = 30, 2000, 0.4


def stage_of(model: Calibrated, kind: type[S]) -> S | None:
    return next((stage for stage in model.stages if isinstance(stage, kind)), None)


def as_features(rows: Dataset, model: Calibrated | None = None) -> Dataset:
    """The rows with their `features` as embeddings, the classifier's `guess`, and a class each.

    `y` is the label where there is one, and the guess elsewhere. With `model`, the guess is a
    position among its classes; without, a column of the classifier.
    """

    def read(batch: Batch) -> list[Array]:
        return [features(batch, rows.has_embeddings), model.best(batch) if model else batch.best]

    found, guess = rows.map(read)
    y = np.where(rows.index == UNKNOWN, guess, rows.index)
    return Dataset({"embeddings": found, "guess": guess}, y=y)


def bare_features(rows: Dataset) -> Dataset:
    """The `features` of rows as embeddings, with only their `y` and their groups or `NO_GROUP`."""
    found = rows.values(lambda batch: features(batch, rows.has_embeddings))
    groups = np.full(len(rows), NO_GROUP) if rows.groups is None else rows.groups
    return Dataset({"embeddings": found}, y=rows.index, groups=groups)


def with_logits(rows: Dataset) -> Dataset:
    """Rows to store, with any probabilities as logits, so that those of all calls can be joined."""
    rows = replace(rows, head=None) if rows.logits is None else rows
    if rows.kind not in _AS_LOGITS:
        return rows
    logits = rows.values(lambda batch: batch.logits)
    return replace(rows.with_arrays(logits=logits), kind=_AS_LOGITS[rows.kind])


def base_scores(model: Calibrated, rows: Dataset) -> Vector:
    """The familiarity before any stage."""
    return scores(replace(model, stages=()), rows)


def training_sample(model: Calibrated) -> Dataset:
    """The stored training rows, with `y` among the model's classes."""
    assert model.examples is not None
    sample = model.examples.sample
    return replace(sample, y=model.of_columns(sample.index))


def old_rows(model: Calibrated) -> Dataset:
    """The stored known rows that a stage may be fitted on."""
    if model.examples:
        return training_sample(model).joined(model.set_aside)
    return model.set_aside if len(model.set_aside) else model.held_out


def teaching_rows(model: Calibrated, most: int) -> Dataset:
    """What `update` learns from beside the labelled rows, as `bare_features`.

    Those are the training rows with any examples of unknowns, or else the calibration rows.
    """
    parts = [training_sample(model)] if model.examples else [model.set_aside, model.held_out]
    first, *others = (as_features(part.where(part.scored), model) for part in parts)
    known = first.joined(*others)
    rows = bare_features(known.take(known.sample(most)))
    unknown = model.examples.sample.unknown_examples if model.examples else None
    return rows if unknown is None else rows.joined(bare_features(Dataset({"embeddings": unknown})))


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
