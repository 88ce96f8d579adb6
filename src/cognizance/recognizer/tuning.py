"""Fitting a recognizer whose text encoder is trained on the examples too."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from cognizance.arrays import Index, Mask
from cognizance.data import Dataset
from cognizance.data.splits import Splits
from cognizance.encoders import Encoder
from cognizance.errors import OptionError
from cognizance.recognizer.cross_validation import FOLDS, Refitter
from cognizance.recognizer.fit import accounted, fit, fit_known, known_rows
from cognizance.recognizer.fit_calibrate import (
    Roles,
    cross_validated,
    held_out,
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

    def tuned_on(allowed: Mask, title: str) -> tuple[Fitted, Dataset]:
        tuned, embedded = _tuned(model, rows, roles.known[allowed], title)
        return accounted(tuned, rows), roles.training(embedded)

    if (held := rows_to_hold_out(frozen, model.promise, ample=_AMPLE)) is not None:
        allowed = Splits.of(frozen).unseen_by(held)
        tuned, training = tuned_on(allowed, "Tuning")
        fitted = fit_known(tuned, training.take(allowed))
        return held_out(fitted, training, held, roles.hopeless(rows, held.mean()))

    folds = count(1)

    def refit(scorer: Any, allowed: Mask, scored: Mask) -> tuple[Fitted, Dataset] | None:
        if len(np.unique(frozen.index[allowed])) < 2:
            return None
        tuned, training = tuned_on(allowed, f"Tuning fold {next(folds)} of {FOLDS}")
        fitted = fit_known(replace(tuned, recipe=scorer), training.take(allowed))
        return fitted, replace(training, head=fitted.head).take(scored)

    tuned, training = tuned_on(np.ones(len(frozen), bool), "Tuning")
    refitter = Refitter(refit, fixed_features=False)
    return cross_validated(fit_known(tuned, training), training, roles.hopeless(rows), refitter)


def _afresh(model: Fitted, rows: Dataset) -> tuple[Fitted, Dataset]:
    """The model and its rows without an earlier tuning, or a refusal if they cannot be tuned on."""
    rows.check()
    assert model.encoder is not None
    if len(np.unique(rows.index[known_rows(rows)])) < 2:
        raise OptionError(
            "Tuning teaches the encoder to tell classes apart, and these rows are all of one.",
            "Label two or more classes, or leave out {tune}.",
            tune=None,
        )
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
