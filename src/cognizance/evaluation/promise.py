"""Whether the promise held on the test rows, and what other promises would have served."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from cognizance.arrays import Index
from cognizance.calibration import Calibration, Promise, percent
from cognizance.data.labels import Label, listing
from cognizance.errors import CognizanceError
from cognizance.evaluation.estimates import TAIL, Estimate, bounds, shares
from cognizance.evaluation.metrics import Counts, Outcomes
from cognizance.recognizer.model import Calibrated

LIMITS = (
    *(0.001, 0.002, 0.003, 0.005, 0.0075),
    *(step / 200 for step in range(2, 20)),
    *(step / 100 for step in (*range(10, 20), *range(20, 30, 2), *range(30, 51, 5))),
)
"""The limits that the report's control offers, besides the recognizer's own."""


class Check(NamedTuple):
    """The interval of the false-rejection rate against the limit.

    It `held` if the interval lies within the limit, was `exceeded` if it lies above, and is
    `undecided` if it spans the limit. Without fresh known rows it is `untested`.
    """

    verdict: Literal["held", "undecided", "exceeded", "untested"]
    reason: str
    classes_above: tuple[Label, ...] = ()
    """With `per_class`: the classes that are clearly above the limit, worst first."""


def check(model: Calibrated, counts: Counts) -> Check:
    """The promise covers an added class only once it is among the calibration rows."""
    promise, calibration = model.calibration.promise, model.calibration
    classes = list(model.promised_classes(calibration.y))
    rejected, rows = counts.rejected[: len(classes)], counts.rows[: len(classes)]
    if not rows.any():
        return Check("untested", "No test row has a class that it covers.")
    if promise.per_class:
        return _check_each(promise, calibration, rejected, rows, classes)
    count, total, limit = int(rejected.sum()), int(rows.sum()), promise.false_rejection
    low, high = bounds(count, total)
    scope = " outside the added classes" * (len(classes) < len(model.classes))
    found = (
        f"{count:,} of {total:,} known rows{scope} were rejected, which puts the rate at "
        f"{beside(low, limit)} to {beside(high, limit)} (95% interval)"
    )
    if high <= limit:
        return Check("held", f"{found}, within the limit of {percent(limit)}.")
    if low <= limit:
        return Check(
            "undecided",
            f"{found}. That spans the limit of {percent(limit)}: these rows neither contradict "
            "the promise nor prove it.",
        )
    cause = _cause(_chance(promise, calibration.draws(), count, total))
    return Check("exceeded", f"{found}, above the limit of {percent(limit)}. {cause}")


def _check_each(
    promise: Promise, calibration: Calibration, rejected: Index, rows: Index, classes: list[Label]
) -> Check:
    limit, tested = promise.false_rejection, int(np.count_nonzero(rows))
    # Among many classes some look bad by chance, so blaming one takes a stricter level. That all
    # are within the limit needs no such allowance: each has to show it.
    low, _ = bounds(rejected, rows, TAIL / tested)
    within = int(np.count_nonzero(bounds(rejected, rows)[1] <= limit))
    above = np.argsort(-low, kind="stable")[: np.count_nonzero(low > limit)]
    of_all = f"of the {len(classes):,} classes"
    if len(above):
        assert calibration.y is not None
        names, worst = tuple(classes[at] for at in above), above[0]
        n_rows = calibration.draws(np.flatnonzero(calibration.y == worst))
        cause = _cause(tested * _chance(promise, n_rows, rejected[worst], rows[worst]))
        return Check(
            "exceeded",
            f"The rate is clearly above the limit of {percent(limit)} in {len(names):,} {of_all} "
            f"({listing(names)}); the worst had {rejected[worst]:,} of {rows[worst]:,} rows "
            f"rejected. {cause}",
            names,
        )
    if within == len(classes):
        return Check("held", f"Each {of_all} is clearly within the limit of {percent(limit)}.")
    return Check(
        "undecided",
        f"No class is clearly above the limit of {percent(limit)}, and {within:,} {of_all} are "
        f"clearly within it. Showing that takes at least "
        f"{Promise(limit, 1 - TAIL).rows_needed:,} test rows of a class.",
    )


def beside(rate: float, limit: float) -> str:
    """With enough digits to tell it from the limit."""
    digits = next((d for d in range(1, 6) if abs(rate - limit) >= 10.0 ** -(d + 2)), 6)
    return f"{rate:.{digits}%}"


def _chance(promise: Promise, n_calibration: int, count: int, total: int) -> float:
    """P(`count` or more rejections), if test and calibration rows come from one source."""
    from scipy.stats import hypergeom

    # It happens when that many of the lowest count + rank - 1 pooled scores are test rows'.
    lowest = count + promise.rank(n_calibration) - 1
    return float(hypergeom.sf(count - 1, n_calibration + total, total, lowest))


def _cause(chance: float) -> str:
    if chance < 0.01:
        return (
            "Chance is an unlikely cause: these rows seem to differ from the calibration rows. "
            "Calibrate on rows from the same source as these."
        )
    return (
        "An unlucky draw of calibration rows can explain this. More of them, or a higher "
        "confidence, make that rarer."
    )


class Step(NamedTuple):
    """What would be served with `false_rejection` as the limit."""

    false_rejection: float
    cutoff: float
    known_rejected: Estimate | None
    unknowns_missed: Estimate | None
    accuracy: Estimate | None


def trade_off(model: Calibrated, outcomes: Outcomes) -> list[Step]:
    """A step for each limit that there are enough calibration rows to promise."""
    steps = []
    known, unknown, misclassified = outcomes.scores
    n, m = len(known), len(unknown)
    for limit in sorted({*LIMITS, model.calibration.promise.false_rejection}):
        try:
            other = model.keeping(replace(model.promise, false_rejection=limit)).calibration
        except CognizanceError:
            continue
        if other.promise.false_rejection != limit:
            continue
        kept, missed, wrong = (
            np.count_nonzero(other.accepts(scores)) for scores in (known, unknown, misclassified)
        )
        rates = shares([n - kept, missed, kept - wrong + m - missed], [n, m, n + m])
        steps.append(Step(limit, other.cutoff, *rates))
    return steps
