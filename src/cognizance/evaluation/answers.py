"""How many test rows were answered, how many of them wrongly, and how the candidates did."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.calibration import percent
from cognizance.calibration.wrong_answers import LIMITS
from cognizance.data.labels import UNKNOWN
from cognizance.decisions import Positions
from cognizance.evaluation.estimates import Estimate, Z, share, shares
from cognizance.evaluation.metrics import Outcomes
from cognizance.evaluation.promise import Check, beside
from cognizance.lazy import lazy
from cognizance.recognizer.model import Calibrated

_STEPS_WITHOUT_REVIEW = 40


class AnswerStep(NamedTuple):
    """What is answered under a `limit` on wrong answers or, before a review, from a least
    `class_probability`. With neither, every accepted row is."""

    limit: float | None
    class_probability: float | None
    answered: Estimate
    wrong_answers: Estimate | None


@dataclass(frozen=True, eq=False)
class Answers:
    """The test rows' answers. `sureness` is their log odds or, before a review, probability."""

    outcomes: Outcomes
    positions: Positions
    sureness: Vector

    @lazy
    def answered(self) -> Mask:
        accepted, unsure = self.outcomes.accepted, self.positions.unsure
        return accepted if unsure is None else accepted & ~unsure

    @lazy
    def wrong(self) -> Mask:
        """The rows whose answer would be wrong."""
        wrong: Mask = self.outcomes.guess != self.outcomes.truth
        return wrong

    def rates(self, answered: Mask) -> tuple[Estimate, Estimate | None]:
        """The share of rows that these are, and the share of their answers that are wrong."""
        count = np.count_nonzero(answered)
        (wrong,) = shares([np.count_nonzero(answered & self.wrong)], [count])
        return share(count, len(answered)), wrong

    @lazy
    def candidates(self) -> tuple[Estimate | None, Estimate | None]:
        """Among accepted known rows: how often a list holds the true class, and its mean length."""
        truth = self.outcomes.truth
        chosen = self.outcomes.accepted & (truth != UNKNOWN)
        if not (count := int(chosen.sum())):
            return None, None
        listed, bounds = self.positions.lists(chosen)
        sizes: Index = np.diff(bounds)[chosen]
        mean, error = float(sizes.mean()), Z * float(sizes.std()) / count**0.5
        held = np.count_nonzero(listed == truth[chosen].repeat(sizes))
        return share(held, count), Estimate.of(mean, max(mean - error, 1), mean + error)

    def trade_off(self, model: Calibrated) -> list[AnswerStep]:
        """From the strictest setting to none. A limit's bar comes from the reviewed rows."""
        accepted, own = self.outcomes.accepted, model.promise.wrong_answers
        steps = []
        if (reviewed := model.answers) is not None:
            for limit in sorted({*LIMITS, own or LIMITS[0]}):
                bar = reviewed.bar(model.calibration, replace(model.promise, wrong_answers=limit))
                if bar.met or limit == own:
                    rates = self.rates(accepted & (self.sureness >= bar.least))
                    steps.append(AnswerStep(limit, None, *rates))
                if bar.least == -np.inf and limit >= (own or 0):
                    break
        elif accepted.any():
            places = np.linspace(0, 1, _STEPS_WITHOUT_REVIEW + 1)[:-1]
            values = np.unique(np.quantile(self.sureness[accepted], places, method="lower"))
            for least in values[:0:-1].tolist():
                rates = self.rates(accepted & (self.sureness >= least))
                steps.append(AnswerStep(None, least, *rates))
        return [*steps, AnswerStep(None, None, *self.rates(accepted))]


def check(limit: float, wrong: Estimate | None) -> Check:
    """The interval of the share of wrong answers against their limit."""
    if wrong is None:
        return Check("untested", "No test row got an answer.")
    found = (
        f"{wrong.count:,} of {wrong.total:,} answers were wrong, which puts the rate at "
        f"{beside(wrong.low, limit)} to {beside(wrong.high, limit)} (95% interval)"
    )
    if wrong.high <= limit:
        return Check("held", f"{found}, within the limit of {percent(limit)}.")
    if wrong.low <= limit:
        return Check("undecided", f"{found}. That spans the limit of {percent(limit)}.")
    return Check(
        "exceeded",
        f"{found}, above the limit of {percent(limit)}. These rows may hold more unknowns than "
        "the reviewed ones, or other kinds. Review rows from the same source as these, and update.",
    )
