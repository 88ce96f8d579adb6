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
from cognizance.decisions import Positions
from cognizance.errors import CognizanceError
from cognizance.evaluation import comparison, mistakes, promise, reuse
from cognizance.evaluation.answers import Answers, AnswerStep
from cognizance.evaluation.answers import check as check_answers
from cognizance.evaluation.estimates import Estimate, share
from cognizance.evaluation.metrics import ClassMetrics, Metrics, Outcomes, measure, per_class
from cognizance.evaluation.promise import Check, Step
from cognizance.evaluation.truth import OtherLabel, Truth, note_on
from cognizance.lazy import lazy
from cognizance.recognizer.decide import Results, decide, results_of
from cognizance.recognizer.model import Calibrated
from cognizance.recognizer.rules import AnswerRule, Rule, promised_rule
from cognizance.wording import counted


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Assessment(Metrics):
    """The metrics, with what a reader needs to trust and act on them.

    It is a snapshot: later changes to the recognizer or to the data do not reach it.
    """

    promise: Check
    answer_promise: Check | None
    """The like check of the limit on wrong answers, if there is one."""
    answered: Estimate
    wrong_answers: Estimate | None
    """The share of answers that are wrong. Every answer to an unknown row is."""
    other_labels: list[OtherLabel]
    """The labels that are no class, and so were counted as unknown."""
    invalid_rows: int
    comparison: comparison.Comparison | None

    model: Calibrated
    classes: list[Label]
    outcomes: Outcomes
    answers: Answers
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
        truth = Truth.of(labels, model, len(rows))
        ids = None if ids is None else cells(ids, "ids", len(rows))
        results, problems = results_of(model, rows, _ranking_rule(model))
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
        answers = _answers(results, outcomes, part)
        answered, wrong_answers = answers.rates(answers.answered)
        limit = model.promise.wrong_answers
        answer_check = None if limit is None else check_answers(limit, wrong_answers)

        sample = known.nonzero()[0][reuse.spread_over(metrics.known_rows)]
        examples = model.examples
        trained = examples is not None and reuse.among(examples.fingerprints, rows[valid[sample]])
        calibrated = reuse.among_calibration(calibration, outcomes.familiarity[sample])
        check = promise.check(model, outcomes.counts)
        taught = reuse.among_taught(model, rows[valid[sample]])
        if trained or taught or calibrated:
            source = "training" if trained else "reviewed or example" if taught else "calibration"
            cautions.append(
                f"Test rows are also {source} rows, so the figures on known rows are flattering. "
                "Evaluate on rows that the recognizer has not seen."
            )
            if check.verdict != "exceeded":
                check = Check("untested", f"The {source} rows cannot test it.")
            if answer_check and answer_check.verdict != "exceeded":
                answer_check = Check("untested", f"The {source} rows cannot test it.")

        compared = None
        if (compare or train is not None) and metrics.auroc is not None:
            if trained:
                raise CognizanceError(comparison.TRAINED_ON)
            test = rows if len(valid) == len(rows) else rows.take(valid)
            trial = comparison.Trial(model, test, outcomes)
            training = None if train is None else comparison.training_of(model, train, test)
            compared = comparison.compare(trial, training, calibrated)
        elif compare or train is not None:
            cautions.append("Scorers cannot be compared without both known and unknown rows.")

        kinds, chosen = mistakes.worst(outcomes, answers.answered, results.class_probability[part])
        at = valid[chosen]
        true_labels = [
            classes[position] if position != UNKNOWN else truth.distinct[code]
            for position, code in zip(outcomes.truth[chosen], truth.codes[chosen], strict=True)
        ]
        numbers = ("class_probability", "familiarity", "p_value")
        return cls(
            **vars(metrics),
            promise=check,
            answer_promise=answer_check,
            answered=answered,
            wrong_answers=wrong_answers,
            answers=answers,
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
    def answer_trade_off(self) -> list[AnswerStep]:
        """The share answered against the share wrong, from the strictest setting to none."""
        return self.answers.trade_off(self.model)

    @property
    def unsure(self) -> Estimate:
        """The share of rows that were accepted, but got no answer."""
        accepted = self.outcomes.accepted
        return share(np.count_nonzero(accepted & ~self.answers.answered), len(accepted))

    @property
    def candidate_coverage(self) -> Estimate | None:
        """The share of accepted known rows whose candidates hold their class."""
        return self.answers.candidates[0]

    @property
    def candidate_size(self) -> Estimate | None:
        """The mean number of candidates of those rows."""
        return self.answers.candidates[1]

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
        settings: tuple[str, ...] = (
            "scorer",
            "false_rejection",
            "confidence",
            "per_class",
            "cutoff",
            "promise",
        )
        details = ("invalid_rows", "other_labels", "per_class", "trade_off", "mistakes")
        answers = ("answered", "unsure", "wrong_answers", "candidate_coverage", "candidate_size")
        names = ("promise", *(field.name for field in fields(Metrics)), "notes", *details)
        names += ("answer_promise", *answers, "answer_trade_off")
        settings += ("wrong_answers", "coverage")
        return {
            "recognizer": {name: about[name] for name in settings},
            **{name: _plain(getattr(self, name)) for name in (*names, "comparison")},
        }


def _ranking_rule(model: Calibrated) -> Rule:
    """The model's rule. After a review it ranks the answers even if they have no limit."""
    if model.answers is None or model.promise.wrong_answers is not None:
        return promised_rule(model)
    return AnswerRule(model.calibration, model.answers.chance, -np.inf)


def _answers(results: Results, outcomes: Outcomes, part: Any) -> Answers:
    more = (
        None if found is None else found[part] for found in (results.runners_up, results.unsure)
    )
    sureness = results.class_probability if results.log_odds is None else results.log_odds
    return Answers(outcomes, Positions(outcomes.guess, *more), sureness[part])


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
