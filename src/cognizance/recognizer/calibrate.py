"""The second step: setting the cut-off on known rows that the model has not seen."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.arrays import Mask, Vector
from cognizance.calibration import LOWEST, Calibration, Promise
from cognizance.calibration.cutoff import Basis
from cognizance.data import Dataset
from cognizance.data.class_order import refuse_top_confidence
from cognizance.data.labels import UNKNOWN
from cognizance.data.score_kinds import SILENT
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.recognizer.candidates import class_scores
from cognizance.recognizer.decide import one_by_one
from cognizance.recognizer.fit import stored_part
from cognizance.recognizer.model import Calibrated, Fitted
from cognizance.scorers.protocol import Tuned, scorer_name

TOLERATED_COPIES = 0.02
"""The share of calibration or test rows that may be training rows, beyond what chance explains."""
_PROBES, _OWN_SHARE = 32, 0.618
_NOISE_PROBES, _NOISE_MARGIN, _NOISE_QUANTILE = 16, 16, 0.85


def calibrate(
    model: Fitted, rows: Dataset, grouped: bool = False, all_there_are: bool = False
) -> Calibrated:
    """Tune the scorer on some of the known rows, and set the cut-off on the others.

    `grouped` says that the rows' groups are the user's, and not only their near copies. If they
    are `all_there_are`, too few give the strongest promise that they support, and no refusal.
    """
    if isinstance(model, Calibrated) and model.before_reviews:
        raise CognizanceError(
            "Reviewed traffic sets this recognizer's cut-off. If these rows are a random sample of "
            "traffic too, pass them to update. If not, calibrate the model from before update."
        )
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
    order = np.flatnonzero(usable)[np.random.default_rng(0).permutation(usable.sum())]
    if rows.groups is not None:  # a group's rows stand together, so that few groups are divided
        turn = np.random.default_rng(0).permutation(rows.groups.max(initial=0) + 1)
        order = order[np.argsort(turn[rows.groups[order]], kind="stable")]
    rows = rows.take(order)
    _refuse_training_rows(model, rows)
    model.check_class_order(rows)
    refuse_top_confidence(rows)

    promise = _supported_promise(model, rows) if all_there_are else model.promise
    scorer, tuning = tuned(replace(model, promise=promise), model.scorer, rows)
    held_out = rows.where(~tuning)
    uncut = without_cutoff(model, held_out, "held-out", grouped)
    uncut = replace(
        uncut,
        calibration=replace(uncut.calibration, all_there_are=all_there_are),
        scorer=scorer,
        set_aside=rows.to_store(tuning),
        tuning_rows=int(tuning.sum()),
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
    taken = model.promise.spare(rows, max(least, wanted), least)
    return scorer.tune(rows.take(taken).as_batch()) if isinstance(scorer, Tuned) else scorer, taken


def _supported_promise(model: Fitted, rows: Dataset) -> Promise:
    """The model's promise, or the strongest that these known rows support once it is tuned."""
    scorer = model.scorer
    n_rows = len(rows) - (scorer.tuning_rows(len(rows))[0] if isinstance(scorer, Tuned) else 0)
    if model.promise.per_class and rows.y is not None:
        n_rows = min(n_rows // rows.n_classes, np.bincount(rows.y, minlength=1).min())
    return model.promise.supported_by(max(int(n_rows), 1))


def without_cutoff(model: Fitted, rows: Dataset, basis: Basis, grouped: bool) -> Calibrated:
    """What `with_cutoff` starts from."""
    return Calibrated(
        **model.fields_of(Fitted),
        calibration=Calibration(
            np.zeros(0), None, 0.0, None, "groups" if grouped else "rows", basis
        ),
        held_out=rows,
        set_aside=rows.to_store(slice(0)),
        tuning_rows=0,
        probes=rows,
    )


def with_cutoff(model: Calibrated, rows: Dataset) -> Calibrated:
    """The model with its cut-off set on these rows, which are shuffled and did not shape it."""
    familiarity = rows.values(model.familiarity)
    if failed := np.count_nonzero(~np.isfinite(familiarity)):
        raise CognizanceError(
            f"The scorer {scorer_name(model.scorer)} gave NaN or infinity on {failed:,} of the "
            "calibration rows. It must give a finite number for every valid row."
        )
    model = with_scores(replace(model, held_out=stored_part(rows)), rows, familiarity)
    if rows.sigmoid and not rows.has_embeddings:
        _refuse_silent_rows(model, rows, familiarity)
    return replace(model, class_scores=class_scores(model, rows, familiarity))


def with_scores(model: Calibrated, rows: Dataset, familiarity: Vector) -> Calibrated:
    """The model with its cut-off set on the familiarity of these rows."""
    ranked = np.argsort(familiarity)[np.sum(familiarity == LOWEST) :]
    start = int(model.promise.false_rejection * max(len(ranked) - _PROBES, 0))
    probes = _probes(model, rows.to_store(ranked[start : start + _PROBES]))
    model = replace(model, probes=probes).probed()
    calibration = replace(
        model.calibration, scores=familiarity, y=rows.y, groups=rows.groups, noise=_noise(model)
    )
    # What rested on the earlier scores is dropped here, so that it cannot outlive them.
    model = replace(model, calibration=calibration, class_scores=None, answers=None)
    model = model.keeping(model.promise)
    model.calibration.warn_if_flat()
    return model


def _probes(model: Calibrated, rows: Dataset) -> Dataset:
    """Rows like these, which lie near the cut-off, that the model has not seen."""
    arrays = {name: rows.arrays[name] for name in rows.arrays.keys() & {"embeddings", "logits"}}
    if model.calibration.basis == "cross-validation" and rows.has_embeddings:
        # A training row's distance to itself is all rounding, unlike that of any row to come.
        # Halfway between two of them, rounding would choose which is the nearer.
        arrays["embeddings"] = _OWN_SHARE * rows.embeddings
        arrays["embeddings"] += (1 - _OWN_SHARE) * np.roll(rows.embeddings, 1, 0)
    return replace(rows, arrays=dict(sorted(arrays.items())))


def _refuse_silent_rows(model: Calibrated, rows: Dataset, familiarity: Vector) -> None:
    """With sigmoids alone to go by, the cut-off must reject the rows in which none fires."""
    silent = rows.values(lambda batch: batch.class_probability < SILENT)
    if model.calibration.accepts(familiarity[silent]).any():
        raise CognizanceError(
            f"In {silent.mean():.1%} of the calibration rows no sigmoid reaches {SILENT}, and "
            f"promising {model.promise} would accept such rows. Label those that are unknown, "
            "raise false_rejection, or pass embeddings too."
        )


def _refuse_training_rows(model: Fitted, rows: Dataset) -> None:
    prints = model.examples and model.examples.fingerprints
    if reused := prints and prints.count_reused(rows, TOLERATED_COPIES):
        raise CognizanceError(
            f"{reused:,} of the {len(rows):,} calibration rows are training rows, far more than "
            "duplicates explain. The limit would not hold on fresh rows. Calibrate on rows that "
            "were held out from training."
        )


def _noise(model: Calibrated) -> float:
    """How far rounding moves the score of the probes between batches, with a wide margin."""
    probes = model.probes[:_NOISE_PROBES]
    if not len(probes):
        return 0.0
    moved = model.encoder.with_rounding_noise(probes) if model.encoder else probes
    (again,) = one_by_one(moved, range(len(probes)), lambda batch: [model.familiarity(batch)])
    # A score may jump where the nearest row changes. That is no rounding, so the top moves go.
    moves = np.abs(again - probes.arrays["expected"])
    return _NOISE_MARGIN * float(np.quantile(moves, _NOISE_QUANTILE, method="nearest"))
