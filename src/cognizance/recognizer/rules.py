"""Rules that turn a model's outputs into verdicts: the two limits, and the least Bayesian risk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.calibration import Calibration, percent
from cognizance.calibration.chance import Chance
from cognizance.calibration.wrong_answers import TIE
from cognizance.data.columns import require_names
from cognizance.data.labels import UNKNOWN, Label, listing, text_of
from cognizance.data.numbers import numbers
from cognizance.errors import CognizanceError
from cognizance.recognizer.model import Calibrated, Outputs
from cognizance.risk import least_risk_decision, penalty_matrix

ROUNDING = 1e-4
"""Far more than a margin or a probability moves between one batch and another."""
COSTS = "wrong_class", "missed_unknown", "false_rejection"
LEAST_DOUBT = 1e-9
"""Keeps the log odds of a certain class finite, and clear of rounding."""


class Verdict(NamedTuple):
    known: Mask
    label: Index
    close_call: Mask
    """The rows whose verdict rounding could change. They are decided again, each on its own."""
    unsure: Mask | None = None
    """The known rows that get no answer."""
    log_odds: Vector | None = None
    """Those of each row's answer being right."""


class Rule(Protocol):
    needs_posterior: ClassVar[bool]

    def __call__(self, outputs: Outputs) -> Verdict: ...


@dataclass(frozen=True, eq=False)
class CutoffRule:
    """Accepts a row that is at least as familiar as the cut-off."""

    calibration: Calibration

    needs_posterior: ClassVar = False

    def __call__(self, outputs: Outputs) -> Verdict:
        scores = outputs.familiarity
        close = self.calibration.is_close_call(scores)
        return Verdict(self.calibration.accepts(scores), outputs.label, close)


@dataclass(frozen=True, eq=False)
class AnswerRule:
    """Accepts as the cut-off does, and answers only rows with the `least` log odds or more."""

    calibration: Calibration
    chance: Chance
    least: float

    needs_posterior: ClassVar = True

    def __call__(self, outputs: Outputs) -> Verdict:
        known, label, close, *_ = CutoffRule(self.calibration)(outputs)
        log_odds = self.chance.log_odds(signs(outputs))
        rounding = max(TIE / 2, self.calibration.noise * self.chance.steepest)
        close |= known & (np.abs(log_odds - self.least) < rounding)
        return Verdict(known, label, close, log_odds < self.least, log_odds)


def signs(outputs: Outputs) -> Matrix:
    """What tells whether an answer is right: the log odds of its class, and the familiarity."""
    assert outputs.posterior is not None
    classes = outputs.posterior[:, :-1]
    own, total = classes[np.arange(len(classes)), outputs.label], classes.sum(1)
    floor = LEAST_DOUBT * total + np.finfo(np.float64).tiny
    return np.column_stack([np.log((own + floor) / (total - own + floor)), outputs.familiarity])


def promised_rule(model: Calibrated) -> Rule:
    """The rule that keeps the model's promise, or a refusal if that takes a review first."""
    if model.promise.wrong_answers is None:
        return CutoffRule(model.calibration)
    if model.answers is None:
        raise needs_review(model)
    return AnswerRule(model.calibration, model.answers.chance, model.answer_bar.least)


def needs_review(model: Calibrated) -> CognizanceError:
    """The refusal of a limit on wrong answers that nothing supports."""
    return CognizanceError(
        f"A limit of {percent(model.promise.wrong_answers or 0)} on wrong answers needs reviewed "
        "traffic, which shows how many unknowns come, and this recognizer has none. Label a random "
        "sample of your traffic (cognizance review) and pass it to update, or do without the limit."
    )


@dataclass(frozen=True, eq=False)
class LeastRiskRule:
    """Gives the answer of least risk under the penalties W(y, d), which have unknown last.

    With three costs the classes are `pooled` into the likeliest, any other, and unknown.
    """

    matrix: Matrix
    pooled: bool

    needs_posterior: ClassVar = True

    @classmethod
    def of(cls, given: Any, classes: Sequence[Label]) -> Self:
        if isinstance(given, Mapping):
            if set(given) != set(COSTS):
                raise CognizanceError(
                    f"penalties needs exactly the costs {', '.join(COSTS)}; "
                    f"got {listing(list(given))}."
                )
            given = [given[name] for name in COSTS]
        values, columns, _ = numbers(given, "penalties")
        if values.shape == (3,):
            if not np.all((values >= 0) & (values < np.inf)):
                raise CognizanceError(f"Each cost must be finite and not negative; got {values}.")
            wrong, missed, rejected = values.astype(np.float64)
            rows = [[0, wrong, rejected], [wrong, wrong, rejected], [missed, missed, 0]]
            return cls(np.array(rows), True)
        size = len(classes) + 1
        if values.shape != (size, size):
            raise CognizanceError(
                f"penalties must be three costs ({', '.join(COSTS)}) or a {size} x {size} matrix: "
                "a row for each true class and a column for each answer, with unknown last. "
                f"Got shape {values.shape}."
            )
        if columns:
            order = _positions(columns, classes)
            named_rows = any(isinstance(name, str) for name in getattr(given, "index", ()))
            values = values[_positions(given.index, classes) if named_rows else order][:, order]
        return cls(penalty_matrix(values, size), False)

    def __call__(self, outputs: Outputs) -> Verdict:
        assert outputs.posterior is not None
        posterior, close = outputs.posterior.copy(), np.zeros(len(outputs.label), bool)
        answer = self.decide(posterior)
        for factor in (1 - ROUNDING, 1 + ROUNDING):
            posterior[:, -1] = outputs.posterior[:, -1] * factor
            close |= self.decide(posterior) != answer
        return Verdict(answer != UNKNOWN, answer, close)

    def decide(self, posterior: Matrix) -> Index:
        """Each row's class position, or `UNKNOWN`. A tie counts as known."""
        if not self.pooled:
            chosen = least_risk_decision(posterior, self.matrix)
            return np.where(chosen == len(self.matrix) - 1, UNKNOWN, chosen)
        known = posterior[:, :-1]
        top = known.max(1)
        three = np.column_stack([top, np.maximum(known.sum(1) - top, 0), posterior[:, -1]])
        return np.where(least_risk_decision(three, self.matrix) == 2, UNKNOWN, known.argmax(1))


def _positions(names: Sequence[Any], classes: Sequence[Label]) -> list[int]:
    """Where a frame has each class, and then the one name that is no class."""
    wanted, found = ([text_of(name) for name in each] for each in (classes, names))
    order = require_names(wanted, found, "penalties lacks the classes")
    return [*order, *set(range(len(names))) - set(order)]
