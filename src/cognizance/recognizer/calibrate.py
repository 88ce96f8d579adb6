"""The second step: setting the cut-off on known rows that the model has not seen."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.arrays import Mask, Vector
from cognizance.calibration import Calibration
from cognizance.data import Dataset
from cognizance.data.class_order import refuse_top_confidence
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.recognizer.decide import one_by_one, scores
from cognizance.recognizer.fit import stored_part
from cognizance.recognizer.model import Calibrated, Fitted
from cognizance.scorers.protocol import Tuned

TOLERATED_COPIES = 0.02
"""The share of calibration or test rows that may be training rows, beyond what chance explains."""
_PROBES = 32
_NOISE_PROBES, _NOISE_MARGIN = 16, 16


def calibrate(model: Fitted, rows: Dataset) -> Calibrated:
    """Tune the scorer on some of the known rows, and set the cut-off on the others."""
    rows.check()  # before dropping any, so that a refusal names the row as the user counts it
    usable = np.ones(len(rows), bool) if rows.y is None else rows.y != UNKNOWN
    stages, dropped = [], False
    for stage in model.stages if isinstance(model, Calibrated) else ():
        if (seen := stage.learnt_from(rows)) is None:
            dropped = True
        else:
            stages.append(stage)
            usable &= ~seen
    account = rows.account(learnt_from=~usable)
    model = replace(model, accounts=model.accounts | {"calibrate": account})
    rows = rows.take(np.flatnonzero(usable)[np.random.default_rng(0).permutation(usable.sum())])
    _refuse_training_rows(model, rows)
    model.check_class_order(rows)
    refuse_top_confidence(rows)

    scorer, tuning = tuned(model, model.scorer, rows)
    held_out = rows.where(~tuning)
    uncut = Calibrated(
        **model.fields_of(Fitted) | {"scorer": scorer},
        calibration=Calibration(np.zeros(0), None, 0.0),
        held_out=held_out,
        set_aside=rows.to_store(tuning),
        tuning_rows=int(tuning.sum()),
        probes=held_out,
        stages=tuple(stages),
    )
    result = with_cutoff(uncut, held_out)
    if dropped:
        warnings.warn(
            "calibrate drops what adapt had learnt, so that no row that shaped the score sets the "
            "cut-off. Call adapt again.",
            CognizanceWarning,
            stacklevel=3,
        )
    return result


def tuned(model: Fitted, scorer: Any, rows: Dataset) -> tuple[Any, Mask]:
    """The scorer, scaled on some of these shuffled rows, and the rows that it took."""
    least, wanted = scorer.tuning_rows(len(rows)) if isinstance(scorer, Tuned) else (0, 0)
    model.promise.require(len(rows), rows.y, model.promised_classes(rows.y), least)
    taken = model.promise.spare(len(rows), rows.y, max(least, wanted))
    return scorer.tune(rows.take(taken).as_batch()) if isinstance(scorer, Tuned) else scorer, taken


def with_cutoff(model: Calibrated, rows: Dataset) -> Calibrated:
    """The model with its cut-off set on these rows, which are shuffled and did not shape it."""
    familiarity = scores(model, rows)
    calibration = Calibration(familiarity, rows.y, _noise(model, rows, familiarity))
    probes = rows.to_store(slice(_PROBES)).with_arrays(expected=familiarity[:_PROBES])
    model = replace(model, calibration=calibration, held_out=stored_part(rows), probes=probes)
    model = model.keeping(model.promise)
    model.calibration.warn_if_flat()
    return model


def _refuse_training_rows(model: Fitted, rows: Dataset) -> None:
    prints = model.examples and model.examples.fingerprints
    if reused := prints and prints.count_reused(rows, TOLERATED_COPIES):
        raise CognizanceError(
            f"{reused:,} of the {len(rows):,} calibration rows are training rows, far more than "
            "duplicates explain. The limit would not hold on fresh rows. Calibrate on rows that "
            "were held out from training."
        )


def _noise(model: Calibrated, rows: Dataset, familiarity: Vector) -> float:
    """How far rounding moves a score between batches, measured near the cut-off, with a margin."""
    ranked = np.flatnonzero(rows.scored)[np.argsort(familiarity[rows.scored])]
    start = int(model.promise.false_rejection * max(len(ranked) - _NOISE_PROBES, 0))
    chosen = ranked[start : start + _NOISE_PROBES]
    if not len(chosen):
        return 0.0
    probes = rows.to_store(chosen)
    probes = model.encoder.with_rounding_noise(probes) if model.encoder else probes
    (again,) = one_by_one(probes, range(len(probes)), lambda batch: [model.familiarity(batch)])
    return _NOISE_MARGIN * float(np.abs(again - familiarity[chosen]).max())
