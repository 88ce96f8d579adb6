"""The metrics, from each row's true class, answer and familiarity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.data.labels import UNKNOWN, Label
from cognizance.evaluation import ranking
from cognizance.evaluation.estimates import Estimate, shares, with_variance
from cognizance.kernels import jit
from cognizance.lazy import lazy


class Counts(NamedTuple):
    """One entry per class, and a last one for unknown."""

    rows: Index
    answered: Index
    right: Index
    rejected: Index
    unknowns_accepted: Index


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What became of each test row. Classes are positions, or `UNKNOWN`.

    `guess` is the class that the row gets if it is accepted.
    """

    truth: Index
    guess: Index
    accepted: Mask
    familiarity: Vector
    n_classes: int

    @lazy
    def counts(self) -> Counts:
        return Counts(*_count(self.truth, self.guess, self.accepted, self.n_classes))

    @lazy
    def scores(self) -> tuple[Vector, Vector, Vector]:
        """Sorted familiarity of the known, the unknown and the misclassified known rows."""
        known = self.truth != UNKNOWN
        groups = known, ~known, known & (self.guess != self.truth)
        first, second, third = (np.sort(self.familiarity.compress(group)) for group in groups)
        return first, second, third


@jit
def _count(truth: Index, guess: Index, accepted: Mask, n_classes: int) -> Index:
    counts = np.zeros((5, n_classes + 1), np.intp)
    for row, true in enumerate(truth):
        answer = guess[row] if accepted[row] else UNKNOWN
        counts[0, true] += 1
        counts[1, answer] += 1
        counts[2, true] += answer == true
        counts[3, true] += answer == UNKNOWN
        counts[4, answer] += true == UNKNOWN
    return counts


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Metrics:
    """A metric is `None` when the rows that it needs, known or unknown, are absent.

    A share of rows has an exact binomial interval, with its `count` and `total`. AUROC and OSCR
    have DeLong's, and macro F1 the jackknife's. The two rates at 95% have a binomial interval that
    is widened for the cut-off's own error. The AUPRs are average precisions, which differ slightly
    from pytorch-ood's trapezoid rule.

    With only a few rows of each class, macro F1 tends to be lower than on a larger test set, and
    its interval does not allow for that.
    """

    known_rows: int
    unknown_rows: int
    known_rejected: Estimate | None
    unknowns_missed: Estimate | None
    accuracy: Estimate
    """Over K + 1 classes: unknown is the right answer to an unknown row, and only to that."""
    macro_f1: Estimate
    """Over those of the K + 1 classes that occur as a label or as an answer."""
    closed_set_accuracy: Estimate | None
    """On the known rows, if none were rejected."""
    auroc: Estimate | None = None
    oscr: Estimate | None = None
    """The area under known rows accepted with the right class, against unknowns missed."""
    aupr_known: float | None = None
    """Average precision with known rows as the positives."""
    aupr_unknown: float | None = None
    unknowns_missed_at_95_known_accepted: Estimate | None = None
    """FPR at 95% TPR, with known rows as the positives."""
    known_rejected_at_95_unknowns_caught: Estimate | None = None
    """FPR at 95% TPR, with unknown rows as the positives."""


def measure(outcomes: Outcomes) -> Metrics:
    counts, (known, unknown, misclassified) = outcomes.counts, outcomes.scores
    n, m, caught = len(known), len(unknown), int(counts.rejected[UNKNOWN])
    rejected, missed, closed_set, accuracy = shares(
        [counts.answered[UNKNOWN] - caught, m - caught, n - len(misclassified), counts.right.sum()],
        [n, m, n, n + m],
    )
    assert accuracy is not None
    separation = {}
    if n and m:
        separation = ranking.areas(known, unknown, misclassified)._asdict() | {
            "unknowns_missed_at_95_known_accepted": ranking.missed_at(known, unknown, 0.05),
            "known_rejected_at_95_unknowns_caught": ranking.rejected_at(known, unknown, 0.05),
        }
    sizes = counts.rows + counts.answered
    f1, variance = _macro_f1(outcomes.truth, outcomes.guess, outcomes.accepted, counts.right, sizes)
    return Metrics(
        known_rows=n,
        unknown_rows=m,
        known_rejected=rejected,
        unknowns_missed=missed,
        accuracy=accuracy,
        macro_f1=with_variance(f1, variance, n + m),
        closed_set_accuracy=closed_set,
        **separation,
    )


@jit
def _macro_f1(
    truth: Index, guess: Index, accepted: Mask, right: Index, sizes: Index
) -> tuple[float, float]:
    """The mean F1, and its jackknife variance: leaving out a row changes two classes at most."""
    f1 = 2 * right / np.maximum(sizes, 1)
    less_a_right = 2 * (right - 1) / np.maximum(sizes - 2, 1) - f1
    less_a_wrong = 2 * right / np.maximum(sizes - 1, 1) - f1
    total, present = f1.sum(), np.count_nonzero(sizes)
    shifts = squares = 0.0
    for row, true in enumerate(truth):
        answer = guess[row] if accepted[row] else UNKNOWN
        if answer == true:
            change, gone = less_a_right[true], int(sizes[true] == 2)
        else:
            change = less_a_wrong[true] + less_a_wrong[answer]
            gone = int(sizes[true] == 1) + int(sizes[answer] == 1)
        shift = (total + change) / max(present - gone, 1) - total / present
        shifts += shift
        squares += shift**2
    return total / present, (squares - shifts**2 / len(truth)) * (1 - 1 / len(truth))


class ClassMetrics(NamedTuple):
    """One class. The last of them has the label `None` and stands for unknown."""

    label: Label | None
    rows: int
    known_rejected: Estimate | None
    unknowns_missed: Estimate | None
    """The share of all unknown rows that were accepted as this class; for unknown, as any."""
    accuracy: Estimate | None
    """The share of this class's rows that got it as their answer: its recall."""
    precision: Estimate | None
    f1: Estimate | None


def per_class(counts: Counts, classes: list[Label]) -> list[ClassMetrics]:
    n_unknown = counts.rows[UNKNOWN]
    missed = np.append(counts.unknowns_accepted[:-1], n_unknown - counts.rejected[UNKNOWN])
    overlaps = shares(counts.right, counts.rows + counts.answered - counts.right)
    columns = (
        [*classes, None],
        counts.rows.tolist(),
        [*shares(counts.rejected, counts.rows)[:-1], None],
        shares(missed, np.full(len(missed), n_unknown)),
        shares(counts.right, counts.rows),
        shares(counts.right, counts.answered),
        [None if overlap is None else _f1(overlap) for overlap in overlaps],
    )
    return [ClassMetrics(*row) for row in zip(*columns, strict=True)]


def _f1(overlap: Estimate) -> Estimate:
    # F1 rises with TP / (TP + FP + FN), which is binomial, so its exact interval carries over.
    return Estimate.of(*(2 * x / (1 + x) for x in (overlap, overlap.low, overlap.high)))
