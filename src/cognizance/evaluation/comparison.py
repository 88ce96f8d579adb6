"""Every scorer, and each inner layer, on the same test rows. No test row is fitted on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.calibration import Calibration
from cognizance.data import Dataset
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import UNKNOWN
from cognizance.data.layers import names_of
from cognizance.errors import CognizanceError
from cognizance.evaluation import ranking, reuse
from cognizance.evaluation.estimates import Estimate, share
from cognizance.evaluation.layers import narrowed, refitted
from cognizance.evaluation.metrics import Outcomes
from cognizance.head_training import train_head
from cognizance.kernel_head import KernelHead
from cognizance.recognizer.calibrate import tuned
from cognizance.recognizer.decide import results_of, scores
from cognizance.recognizer.model import Calibrated
from cognizance.scorers import SCORERS, Scorer, SoftMin
from cognizance.scorers.combining import learns
from cognizance.scorers.protocol import Tuned, built, fitted, require, scorer_name

TRAINING, SAMPLE = "training rows", "training sample"
TRAINED_ON = (
    "Test rows are among the training rows, which would flatter the scorers that learn. "
    "Compare on test rows that were held out."
)
_TUNED_ON_TEST = "It learns from calibration rows, which are among the tested."


class Candidate(NamedTuple):
    """One scorer's result.

    `unknowns_missed` is taken where exactly the limit of the known test rows is rejected, which
    puts all scorers on one footing. The `served_` rates use a cut-off from the calibration rows,
    and are `None` for a part of a scorer, and for rivals of a cross-validated recognizer.
    `layers` are the inner layers that it reads beside the last. They can change a trained head, so
    each choice of them has its `closed_set_accuracy`, as has the line in use.
    """

    scorer: str
    in_use: bool
    fitted_on: str | None
    unknowns_missed: Estimate
    auroc: Estimate
    served_known_rejected: Estimate | None = None
    served_unknowns_missed: Estimate | None = None
    layers: tuple[str, ...] = ()
    closed_set_accuracy: Estimate | None = None


class Comparison(NamedTuple):
    """`ranking` has the fewest missed unknowns first; `refused` has the others' reasons."""

    false_rejection: float
    ranking: list[Candidate]
    refused: dict[str, str]
    note: str | None
    layers: tuple[Candidate, ...] = ()
    """The lines of `ranking` that differ only in their inner layers, best first."""


@dataclass(frozen=True, eq=False)
class Trial:
    """The test rows, their classes, and how the recognizer judged them."""

    model: Calibrated
    rows: Dataset
    outcomes: Outcomes

    @property
    def known(self) -> Mask:
        return np.asarray(self.outcomes.truth != UNKNOWN)

    def accuracy(self, guess: Index) -> Estimate:
        """The share of known rows whose class is guessed right."""
        return share(np.count_nonzero(guess == self.outcomes.truth), int(self.known.sum()))

    def candidate(
        self, name: str, fitted_on: str | None, values: Vector, accepted: Mask | None = None
    ) -> Candidate:
        known, unknown = np.sort(values[self.known]), np.sort(values[~self.known])
        missed = ranking.missed_at(known, unknown, self.model.calibration.promise.false_rejection)
        auroc = ranking.areas(known, unknown, known[:0]).auroc
        served: list[Estimate | None] = [None, None]
        if accepted is not None:
            served = [
                share(np.count_nonzero(self.known & ~accepted), len(known)),
                share(np.count_nonzero(~self.known & accepted), len(unknown)),
            ]
        layers = tuple(names_of(self.model.layout.layers))
        return Candidate(name, False, fitted_on, missed, auroc, served[0], served[1], layers)


def compare(trial: Trial, training: Dataset | None, calibration_reused: bool) -> Comparison:
    """Without `training`, the scorers that learn are fitted on the training rows in the model."""
    model, source, note = trial.model, TRAINING, None
    if training is None and model.examples:
        training, n_trained = model.examples.sample, len(model.examples.y)
        if len(training) < n_trained and training.has_embeddings:
            source = SAMPLE
            note = (
                f"The model holds {len(training):,} of its {n_trained:,} "
                "training rows. Scorers fitted on that sample may do far better on all: judge "
                "them against each other, or pass the training rows (--train, or train= in Python)."
            )
    ranked, refused = list(_in_use(trial)), {}
    own, layers = (trial, training), []
    if model.layout.layers and training is not None:
        try:
            layers = list(_by_layer(trial, training, source, calibration_reused))
        except CognizanceError as error:
            refused["inner layers"] = str(error)
        ranked += layers
        if layers and layers[-1].layers != ranked[0].layers:
            layers.append(ranked[0])
    if isinstance(model.head, KernelHead) and training is not None:
        # Had the user chosen a named scorer, the head would have been a linear one.
        head = train_head(training)
        model = replace(
            model, held_out=replace(model.held_out, head=head), set_aside=model.set_aside[:0]
        )
        trial = replace(trial, model=model, rows=replace(trial.rows, head=head))
        training = replace(training, head=head)
    named = trial, training
    for name, recipe in SCORERS.items():
        trial, training = own if name == "auto" else named
        scorer = built(recipe(), trial.rows if training is None else training)
        # Fitted on the same sample as its rivals, the scorer in use is their yardstick.
        if model.recipe == recipe() and (layers or not (learns(scorer) and source == SAMPLE)):
            continue
        try:
            require(scorer, trial.rows)
            if calibration_reused and isinstance(scorer, Tuned):
                raise CognizanceError(_TUNED_ON_TEST)
            if learns(scorer):
                if training is None:
                    raise CognizanceError("It learns from training rows, and there are none.")
                scorer = fitted(scorer, training)
            ranked.append(_rival(trial, scorer, source if learns(scorer) else None))
        except CognizanceError as error:
            refused[name] = str(error)
    limit = model.calibration.promise.false_rejection
    return Comparison(limit, _best_first(ranked), refused, note, tuple(_best_first(layers)))


def _best_first(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda one: (one.unknowns_missed, -one.auroc))


def _by_layer(
    trial: Trial, training: Dataset, source: str, calibration_reused: bool
) -> Iterator[Candidate]:
    """The scorer in use on the last layer alone, and with each inner layer beside it."""
    model, names = trial.model, names_of(trial.model.layout.layers)
    if calibration_reused:
        raise CognizanceError(_TUNED_ON_TEST)
    if model.renaming or model.classes != model.head_classes:
        raise CognizanceError("The classes were edited. Compare the model from before that.")
    choices = [[], *([name] for name in names if len(names) > 1)]
    if source == SAMPLE or model.stages:  # the line in use has learnt from more than its rivals
        choices.append(names)
    for kept in choices:
        other = refitted(model, training, kept)
        results = results_of(other, narrowed(model, trial.rows, kept).with_head(other.head))[0]
        found = trial.candidate(
            scorer_name(other.scorer), source, results.familiarity, results.known
        )
        yield found._replace(layers=tuple(kept), closed_set_accuracy=trial.accuracy(results.label))


def _in_use(trial: Trial) -> Iterator[Candidate]:
    model, scorer = trial.model, trial.model.scorer
    name, source = scorer_name(scorer), TRAINING if learns(scorer) else None
    whole = " + ".join([name, *(stage.name for stage in model.stages)])
    found = trial.candidate(whole, source, trial.outcomes.familiarity, trial.outcomes.accepted)
    yield found._replace(in_use=True, closed_set_accuracy=trial.accuracy(trial.outcomes.guess))
    if model.stages:
        yield trial.candidate(name, source, _scores(model, scorer, trial.rows))
    for part, inner in scorer.parts.items() if isinstance(scorer, SoftMin) else ():
        if part not in SCORERS:  # such a part gets its own line anyway
            yield trial.candidate(f"{name}: {part}", source, _scores(model, inner, trial.rows))


def _rival(trial: Trial, scorer: Scorer, source: str | None) -> Candidate:
    model, held = trial.model, trial.model.held_out
    if model.calibration.basis != "held-out":  # its calibration rows are training rows
        return trial.candidate(scorer_name(scorer), source, _scores(model, scorer, trial.rows))
    held = replace(held, arrays={n: a for n, a in held.arrays.items() if n != "familiarity"})
    if isinstance(scorer, Tuned) and len(model.set_aside):
        scorer = scorer.tune(model.set_aside.as_batch())
    else:
        scorer, taken = tuned(model, scorer, held)
        held = held.where(~taken)
    values, accepted = _scores(model, scorer, trial.rows), None
    calibration = Calibration(_scores(model, scorer, held), held.y, 0.0, held.groups)
    # The stored rows may be too few for the promise, which the ranking does not need.
    with suppress(CognizanceError):
        accepted = calibration.keeping(model.promise, model.promised_classes(held.y)).accepts(
            values
        )
    return trial.candidate(scorer_name(scorer), source, values, accepted)


def _scores(model: Calibrated, scorer: Scorer, rows: Dataset) -> Vector:
    return scores(replace(model, scorer=scorer, repeats=None, stages=()), rows)


def training_of(model: Calibrated, rows: Dataset, test: Dataset) -> Dataset:
    """The known ones of the user's training rows, less any that were held out for calibration."""
    guesses = rows.values(lambda batch: batch.best)
    rows = replace(rows, y=guesses if rows.y is None else rows.y)
    rows = rows.where((rows.index != UNKNOWN) & rows.scored)
    if not len(rows):
        raise CognizanceError("There are no known training rows. Pass rows that have a label.")
    if not rows.has_embeddings:
        return rows
    prints = Fingerprints.of(rows)
    if reuse.among(prints, test):
        raise CognizanceError(TRAINED_ON)
    if model.calibration.basis != "held-out" or not reuse.among(prints, model.held_out):
        return rows
    # `cognizance fit` takes its calibration rows from the training file.
    held = np.concatenate([prints.nearest(part) for part in (model.held_out, model.set_aside)])
    if (kept := ~np.isin(np.arange(len(rows)), held)).any():
        return rows.take(kept)
    raise CognizanceError("These training rows are the calibration rows. Pass those of fit.")
