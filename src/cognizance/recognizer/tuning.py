"""Fitting a recognizer whose text encoder is trained on the examples too."""

from dataclasses import replace

import numpy as np

from cognizance.arrays import Index, Mask
from cognizance.data import Dataset
from cognizance.data.splits import Splits
from cognizance.encoders import Encoder
from cognizance.errors import OptionError
from cognizance.recognizer.cross_validation import FOLDS, LeftOut, left_out
from cognizance.recognizer.fit import accounted, fit, fit_known, known_rows
from cognizance.recognizer.fit_calibrate import (
    Roles,
    cross_validated,
    held_out,
    refitter_of,
    rows_to_hold_out,
)
from cognizance.recognizer.model import Calibrated, Fitted

_AMPLE = 1500
"""With more independent rows than this, five more tunings are not worth what they would gain."""


def fit_tuned(model: Fitted, rows: Dataset) -> Fitted:
    """`fit`, after tuning the encoder on all known rows."""
    model, rows = _afresh(model, rows)
    return fit(*_tuned(model, rows, np.flatnonzero(known_rows(rows)), "Tuning"))


def fit_calibrate_tuned(model: Fitted, rows: Dataset) -> Calibrated:
    """`fit_calibrate`, in which no row is scored by an encoder that was tuned on it."""
    model, rows = _afresh(model, rows)
    roles = Roles.of(rows)
    frozen = roles.training(rows)
    splits = Splits.of(frozen)

    def tuned_on(allowed: Mask, title: str) -> tuple[Fitted, Dataset]:
        tuned, embedded = _tuned(model, rows, roles.known[allowed], title)
        splits.carry_to(training := roles.training(embedded))
        return accounted(tuned, rows), training

    if (held := rows_to_hold_out(frozen, model.promise, ample=_AMPLE)) is not None:
        allowed = splits.unseen_by(held)
        tuned, training = tuned_on(allowed, "Tuning")
        fitted = fit_known(tuned, training.take(allowed))
        return held_out(fitted, training, held, roles.hopeless(rows, held.mean()))

    # Only the encoder must do without a whole fold. The scorer still leaves out one unit at a
    # time, or a few rows would give a needlessly cautious cut-off.
    dealt, results = splits.in_folds(frozen.index, FOLDS), []
    folds = [dealt.unit == fold for fold in range(dealt.n_units)]
    for fold in folds:
        _require_classes(frozen.index[splits.unseen_by(fold)], "the rows outside one fold")
    for number, fold in enumerate(folds, 1):
        tuned, training = tuned_on(splits.unseen_by(fold), f"Tuning fold {number} of {len(folds)}")
        fitted, refitter = fit_known(tuned, training), refitter_of(tuned, training)
        results.append(left_out(fitted, training, Splits.of(training), refitter))
    tuned, training = tuned_on(np.ones(len(frozen), bool), "Tuning on all rows")
    fitted, refitter = fit_known(tuned, training), refitter_of(tuned, training)
    unseen = LeftOut.by_fold(results, folds)
    return cross_validated(fitted, training, roles.hopeless(rows), refitter, unseen)


def _require_classes(y: Index, which: str) -> None:
    if len(np.unique(y)) < 2:
        raise OptionError(
            f"Tuning teaches the encoder to tell classes apart, and {which} have fewer than two.",
            "Give two or more classes with several examples each, in several groups if there are "
            "groups. Or leave out {tune}.",
            tune=None,
        )


def _afresh(model: Fitted, rows: Dataset) -> tuple[Fitted, Dataset]:
    """The model and its rows without an earlier tuning, or a refusal if they cannot be tuned on."""
    rows.check()
    assert model.encoder is not None
    _require_classes(rows.index[known_rows(rows)], "these rows")
    return (
        _embedded(model, rows, model.encoder.untuned()) if model.encoder.tuning else (model, rows)
    )


def _tuned(model: Fitted, rows: Dataset, chosen: Index, title: str) -> tuple[Fitted, Dataset]:
    assert model.encoder is not None
    return _embedded(model, rows, model.encoder.tuned(rows.take(chosen), title))


def _embedded(model: Fitted, rows: Dataset, encoder: Encoder) -> tuple[Fitted, Dataset]:
    assert rows.raw is not None
    again = encoder.encode("texts", rows.raw.items)
    rows = replace(rows.with_arrays(embeddings=again.embeddings), raw=again.raw)
    return replace(model, encoder=encoder), rows
