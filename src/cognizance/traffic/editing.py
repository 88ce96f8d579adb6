"""`rename_class` and `remove_class`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.arrays import Index
from cognizance.data import Dataset
from cognizance.data.labels import UNKNOWN, Label, listing
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.recognizer.model import Calibrated
from cognizance.recognizer.renaming import Renaming
from cognizance.scorers.combining import PercentileScale
from cognizance.tabular.encoder import TableEncoder
from cognizance.traffic.answers import removed_signs, with_answers
from cognizance.traffic.classes import class_name, position_of
from cognizance.traffic.correction import Adapted
from cognizance.traffic.forgetting import forget, holds_all_rows
from cognizance.traffic.stored_rows import base_scores, stage_of
from cognizance.traffic.teaching import Labelled, Taught, teach


def rename_class(model: Calibrated, old: Any, new: Any) -> Calibrated:
    """The model with the class `old` called `new`. If that is a class too, the two are merged."""
    source, name = _existing(model, old), class_name(new)
    target, classes = position_of(model, name), list(model.classes)
    if target is None or target == source:
        classes[source], n_head = name, len(model.head_classes)
        stages = tuple(
            replace(stage, classes=tuple(classes[n_head:])) if isinstance(stage, Taught) else stage
            for stage in model.stages
        )
        renaming = replace(_renaming(model), classes=tuple(classes[:n_head]))
        return replace(model, renaming=renaming, stages=stages)
    # The merged class takes the earlier place, so that those with a column still come first.
    first, second = sorted((source, target))
    classes[first] = classes[target]
    del classes[second]
    return teach(*_renumbered(model, Labelled.of(model), classes, second, first))


def remove_class(model: Calibrated, name: Any) -> Calibrated:
    """The model without this class or any row of it. Such rows are unknown from now on."""
    gone = _existing(model, name)
    has_column = gone < len(model.head_classes)
    if has_column:
        _require_removable(model)
    labelled, adapted = Labelled.of(model), stage_of(model, Adapted)
    sample = labelled.sample
    erased = None if sample is None else sample.take(sample.index == gone)
    labelled = replace(
        labelled,
        chosen=labelled.chosen.take(labelled.chosen.index != gone),
        sample=None if labelled.sample is None else _blanked(labelled.sample, gone),
    )
    held_out, set_aside = (
        _without(model, rows, gone) for rows in (model.held_out, model.set_aside)
    )
    if not len(held_out):
        raise CognizanceError(f"All calibration rows are of {name!r}. Calibrate on others first.")
    columns = np.flatnonzero(_renaming(model).position == gone)
    classes = [other for at, other in enumerate(model.classes) if at != gone]
    model = replace(model, held_out=held_out, set_aside=set_aside, stages=())
    model, labelled = _renumbered(model, labelled, classes, gone, UNKNOWN)
    result = teach(_forgetting(model, columns) if has_column else model, labelled)
    result = _remembering(result, erased) if erased else result
    if adapted:
        warnings.warn(
            "remove_class drops what adapt had learnt, which held rows of the traffic. "
            "Call adapt again.",
            CognizanceWarning,
            stacklevel=3,
        )
    return result


def _remembering(model: Calibrated, erased: Dataset) -> Calibrated:
    """The model with a limit on wrong answers that counts inputs like these reviewed ones."""
    taught = stage_of(model, Taught)
    assert taught is not None
    assert taught.reviews is not None
    found, earlier = removed_signs(model, erased), taught.reviews.removed
    removed = found if earlier is None else np.concatenate([found, earlier])
    reviews = replace(taught.reviews, removed=removed)
    return with_answers(replace(model, stages=(replace(taught, reviews=reviews),)), reviews)


def _existing(model: Calibrated, name: Any) -> int:
    if (position := position_of(model, class_name(name))) is None:
        raise CognizanceError(f"{name!r} is not one of the classes ({listing(model.classes)}).")
    return position


def _renaming(model: Calibrated) -> Renaming:
    return model.renaming or Renaming.unchanged(model.layout.classes)


def _require_removable(model: Calibrated) -> None:
    """Refuse to remove a class of the classifier if the limit could not be kept afterwards."""
    if len(model.head_classes) == 1:
        raise CognizanceError("That is the classifier's last class. Fit a new recognizer instead.")
    if isinstance(model.encoder, TableEncoder):
        raise CognizanceError(
            "A model of raw columns or of your pipeline keeps training rows in parts that only fit "
            "can make again. Fit without that class."
        )
    if model.before_reviews:
        return
    if model.calibration.basis == "cross-validation" and not model.refittable:
        raise CognizanceError(
            "The cut-off came from cross-validating your estimator or a tuned encoder, which only "
            "fit can do again. Fit without that class, or first calibrate on labelled rows or "
            "update."
        )
    if np.any(model.held_out.index == UNKNOWN):
        raise CognizanceError(
            "The calibration rows have no labels, so those of that class cannot be told. "
            "Calibrate with labels first."
        )


def _without(model: Calibrated, rows: Dataset, gone: int) -> Dataset:
    """Calibration rows less those of one class. A row without a label goes by its answer."""
    answers = rows.values(lambda batch: model.outputs(batch).label)
    return rows.take(np.where(rows.index == UNKNOWN, answers, rows.index) != gone)


def _blanked(sample: Dataset, gone: int) -> Dataset:
    """The sample with zeros for the rows of one class, which still count towards the share."""
    erased = sample.index == gone
    return replace(
        sample,
        arrays={name: np.where(erased[:, None], 0, a) for name, a in sample.arrays.items()},
        always_unknown=erased | ~sample.scored,
    )


def _renumbered(
    model: Calibrated, labelled: Labelled, classes: list[Label], old: int, new: int
) -> tuple[Calibrated, Labelled]:
    """Both with `classes`, where the class at `old` has gone to `new`, and later ones moved up.

    The model is left to be taught again, and to have its cut-off set again.
    """

    def moved(y: Index) -> Index:
        return np.where(y == old, new, y - (y > old))

    def relabelled(rows: Dataset) -> Dataset:
        return replace(rows, y=None if rows.y is None else moved(rows.y), classes=())

    n_head, renaming = len(model.head_classes) - (old < len(model.head_classes)), _renaming(model)
    model = replace(
        model,
        renaming=Renaming(tuple(classes[:n_head]), moved(renaming.position), renaming.penalty),
        held_out=relabelled(model.held_out),
        set_aside=relabelled(model.set_aside),
        stages=tuple(stage for stage in model.stages if not isinstance(stage, Taught)),
        validation=None,
    )
    overriding = set(moved(np.array(labelled.overriding, np.intp)).tolist()) - {UNKNOWN}
    return model, Labelled(
        tuple(classes[n_head:]),
        relabelled(labelled.chosen),
        None if labelled.sample is None else relabelled(labelled.sample),
        tuple(sorted(overriding)),
        labelled.removed,
    )


def _forgetting(model: Calibrated, columns: Index) -> Calibrated:
    """The model without the training rows of these columns, and wary of rows that choose them."""
    renaming, before = _renaming(model), model.before_reviews
    head_forgets = model.trained_head and holds_all_rows(model)
    model = replace(model, calibration=before or model.calibration, before_reviews=None)
    model = forget(replace(model, renaming=replace(renaming, penalty=0.0)), columns)

    def rescored(rows: Dataset, penalty: float) -> Dataset:
        """Rows that carry their familiarity, with that of the model as it is now."""
        if "familiarity" not in rows.arrays or not len(rows):
            return rows
        scores = rows.arrays["familiarity"]
        if model.calibration.basis == "held-out":
            bare = replace(rows, arrays={n: a for n, a in rows.arrays.items() if a is not scores})
            scores = base_scores(replace(model, repeats=None), bare)
        wary = replace(renaming, penalty=penalty)
        change = rows.values(lambda batch: wary.lowered(batch, np.zeros(len(batch))))
        return rows.with_arrays(familiarity=scores + change)

    usual = base_scores(model, rescored(model.held_out, 0))[model.held_out.scored]
    penalty = 0.0 if head_forgets else PercentileScale.of(usual, 0).spread
    return replace(
        model,
        renaming=replace(renaming, penalty=penalty),
        held_out=rescored(model.held_out, penalty),
        set_aside=rescored(model.set_aside, penalty),
    )
