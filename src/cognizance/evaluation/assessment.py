"""One pass over the test rows, and everything that follows from it."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self

import numpy as np

from cognizance.api.description import describe
from cognizance.arrays import Index
from cognizance.calibration import Calibration
from cognizance.data import Dataset
from cognizance.data.dataset import Problems, refuse
from cognizance.data.labels import UNKNOWN, Label, cells
from cognizance.errors import CognizanceError
from cognizance.evaluation import comparison, mistakes, promise, reuse
from cognizance.evaluation.estimates import Estimate
from cognizance.evaluation.metrics import ClassMetrics, Metrics, Outcomes, measure, per_class
from cognizance.evaluation.promise import Check, Step
from cognizance.evaluation.truth import OtherLabel, Truth, note_on
from cognizance.lazy import lazy
from cognizance.recognizer.decide import decide, results_of
from cognizance.recognizer.model import Calibrated
from cognizance.wording import counted


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Assessment(Metrics):
    """The metrics, with what a reader needs to trust and act on them.

    It is a snapshot: later changes to the recognizer or to the data do not reach it.
    """

    promise: Check
    other_labels: list[OtherLabel]
    """The labels that are no class, and so were counted as unknown."""
    invalid_rows: int
    comparison: comparison.Comparison | None

    model: Calibrated
    classes: list[Label]
    outcomes: Outcomes
    cautions: list[str]
    worst_rows: Dataset
    worst_facts: dict[str, list[Any]]

    @classmethod
    def of(
        cls,
        model: Calibrated,
        rows: Dataset,
        labels: Any,
        ids: Any,
        *,
        keep_invalid: bool,
        compare: bool,
        train: Dataset | None,
    ) -> Self:
        calibration, classes = model.calibration, list(model.classes)
        truth = Truth.of(labels, classes, len(rows), model.unknown_label)
        ids = None if ids is None else cells(ids, "ids", len(rows))
        results, problems = results_of(model, rows)
        if not keep_invalid:
            refuse(problems)
        valid, cautions = _valid(len(rows), problems)
        part = slice(None) if len(valid) == len(rows) else valid
        truth = Truth(truth.distinct, truth.positions, truth.codes[part])
        outcomes = Outcomes(
            truth.positions[truth.codes],
            results.label[part],
            results.known[part],
            results.familiarity[part],
            len(classes),
        )
        metrics, known = measure(outcomes), outcomes.truth != UNKNOWN

        sample = known.nonzero()[0][reuse.spread_over(metrics.known_rows)]
        examples = model.examples
        trained = examples is not None and reuse.among(examples.fingerprints, rows[valid[sample]])
        calibrated = reuse.among_calibration(calibration, outcomes.familiarity[sample])
        check = promise.check(model, outcomes.counts)
        if trained or calibrated:
            source = "training" if trained else "calibration"
            cautions.append(
                f"Test rows are also {source} rows, so the figures on known rows are flattering. "
                "Evaluate on rows that the recognizer has not seen."
            )
            if check.verdict != "exceeded":
                check = Check("untested", f"The {source} rows cannot test it.")

        compared = None
        if (compare or train is not None) and metrics.auroc is not None:
            if trained:
                raise CognizanceError(comparison.TRAINED_ON)
            test = rows if len(valid) == len(rows) else rows.take(valid)
            trial = comparison.Trial(model, test, known, outcomes.familiarity, outcomes.accepted)
            training = None if train is None else comparison.training_of(model, train, test)
            compared = comparison.compare(trial, training, calibrated)
        elif compare or train is not None:
            cautions.append("Scorers cannot be compared without both known and unknown rows.")

        kinds, chosen = mistakes.worst(outcomes, results.class_probability[part])
        at = valid[chosen]
        true_labels = [
            classes[position] if position != UNKNOWN else truth.distinct[code]
            for position, code in zip(outcomes.truth[chosen], truth.codes[chosen], strict=True)
        ]
        numbers = ("class_probability", "familiarity", "p_value")
        return cls(
            **vars(metrics),
            promise=check,
            other_labels=truth.other_labels(outcomes.accepted),
            invalid_rows=len(rows) - len(valid),
            comparison=compared,
            model=model,
            classes=classes,
            outcomes=outcomes,
            cautions=cautions,
            worst_rows=rows.take(at),
            worst_facts={
                "kind": kinds,
                "position": at.tolist(),
                "id": [None if ids is None else ids[row] for row in at],
                "true_label": true_labels,
                "label": [classes[results.label[r]] if results.known[r] else None for r in at],
                "best_guess": [classes[results.best_guess[row]] for row in at],
                **{name: getattr(results, name)[at].tolist() for name in numbers},
            },
        )

    @property
    def calibration(self) -> Calibration:
        return self.model.calibration

    @lazy
    def per_class(self) -> list[ClassMetrics]:
        """One entry per class, and a last one for unknown."""
        return per_class(self.outcomes.counts, self.classes)

    @lazy
    def trade_off(self) -> list[Step]:
        """What would be served under other limits, with cut-offs from the calibration scores."""
        return promise.trade_off(self.model, self.outcomes)

    @lazy
    def mistakes(self) -> list[mistakes.Mistake]:
        """The worst few missed unknowns, false rejections and wrong classes."""
        if not len(self.worst_rows):
            return []
        explanations = decide(self.model, self.worst_rows, neighbors=1).explanations
        assert explanations is not None
        return mistakes.explained(self.worst_facts, explanations)

    @lazy
    def notes(self) -> list[str]:
        """What is missing from the test rows, or odd about them."""
        notes = list(self.cautions)
        if not self.unknown_rows:
            notes.append(
                "There are no unknown test rows, so missed unknowns, AUROC, AUPR, OSCR and the "
                "rates at 95% are not measured. Add rows that belong to no class, with an empty "
                "label."
            )
        if not self.known_rows:
            notes.append(
                "No test label is a class of the recognizer, so false rejections, AUROC, AUPR, "
                "OSCR and the rates at 95% are not measured. Check the labels, or add known rows."
            )
        if self.other_labels:
            notes.append(note_on(self.other_labels, self.classes))
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values that `json` can write."""
        about = describe(self.model)
        settings = ("scorer", "false_rejection", "confidence", "per_class", "cutoff", "promise")
        details = ("invalid_rows", "other_labels", "per_class", "trade_off", "mistakes")
        names = ("promise", *(field.name for field in fields(Metrics)), "notes", *details)
        return {
            "recognizer": {name: about[name] for name in settings},
            **{name: _plain(getattr(self, name)) for name in (*names, "comparison")},
        }


def _valid(n_rows: int, problems: Problems) -> tuple[Index, list[str]]:
    """The rows to judge, and a caution about the others."""
    if not n_rows:
        raise CognizanceError("There are no test rows. Pass labelled rows, known and unknown.")
    if not problems:
        return np.arange(n_rows), []
    first = f"In row {min(problems) + 1:,} (counting from 1), {problems[min(problems)]}."
    if len(problems) == n_rows:
        raise CognizanceError(f"Every test row is invalid. {first}")
    left_out = f"Left out: {counted(len(problems), 'invalid row')}, never served as known."
    return np.delete(np.arange(n_rows), list(problems)), [f"{left_out} {first}"]


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        return value.to_dict()
    if hasattr(value, "_asdict") or is_dataclass(value):
        named = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return {name: _plain(item) for name, item in named.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value != value else value
