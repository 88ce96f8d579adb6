"""Which reviewed rows set the candidates and the limit on wrong answers, and by which outputs."""

from dataclasses import replace

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix
from cognizance.calibration.candidates import ClassScores, TrueClass
from cognizance.calibration.wrong_answers import ReviewedAnswers
from cognizance.data import Dataset
from cognizance.data.labels import UNKNOWN
from cognizance.data.splits import Splits
from cognizance.recognizer.model import Calibrated, Outputs
from cognizance.recognizer.rules import signs
from cognizance.traffic.reviews import Reviews
from cognizance.traffic.stored_rows import NO_GROUP, bare_features


def with_answers(model: Calibrated, reviews: Reviews) -> Calibrated:
    """The model, whose last stage has these reviews, with what they say about its answers."""
    y, groups = reviews.rows.index, reviews.rows.groups
    block = _near_copies(reviews, model.copy_distance)
    outputs, recurring = _judged(model, reviews, block)
    # Other copies will fare at least as well as a fresh row, so they count once.
    counted = recurring.copy()
    counted[np.unique(np.c_[block, y, reviews.unit], return_index=True, axis=0)[1]] = True
    counted &= reviews.fresh

    known = counted & (y != UNKNOWN)
    draws = np.where(recurring & (groups == NO_GROUP), -1 - np.arange(len(y)), reviews.unit)
    listed = ClassScores(
        outputs.familiarity[known],
        TrueClass.of(*outputs.class_ratings(), y).scores[known],
        np.unique(draws[known], return_inverse=True)[1],
    )
    counted &= _as_in_later_traffic(reviews)
    found, right = signs(outputs), outputs.label == y
    if (removed := reviews.removed) is not None:
        erased = np.flatnonzero(erased_rows(reviews.rows))[: len(removed)]
        found[erased] = removed[: len(erased)]
    facts: list[Array] = [found, found[:, -1], y != UNKNOWN, right, reviews.unit]
    answers = ReviewedAnswers.of(*(values[counted] for values in facts), n_rows=len(y))
    return replace(model, class_scores=listed, answers=answers)


def removed_signs(model: Calibrated, rows: Dataset) -> Matrix:
    """The `signs` of reviewed rows of a class that the model has just forgotten.

    Such inputs will still come, and may be answered. Two numbers are all that is kept of each.
    """
    rows = replace(rows, head=model.head)
    return rows.values(lambda batch: signs(model.outputs(batch, posterior=True)))


def erased_rows(rows: Dataset) -> Mask:
    """The rows that `remove_class` has set to zero."""
    blank = [~values.any(axis=1) for values in rows.arrays.values()]
    return np.asarray(np.all([~rows.scored, rows.index == UNKNOWN, *blank], axis=0))


def _near_copies(reviews: Reviews, copy_distance: float | None) -> Index:
    """A number that is the same for rows that are copies or near copies."""
    rows = reviews.rows
    features = replace(bare_features(rows.where(rows.scored)), groups=None)
    splits = Splits.of(features, copy_distance)
    block = len(rows) + np.arange(len(rows))
    block[rows.scored] = splits.block[splits.point]
    return block


def _judged(model: Calibrated, reviews: Reviews, block: Index) -> tuple[Outputs, Mask]:
    """The left-out outputs, but for the recurring mistakes, which are marked.

    An input that came twice will come again, and find itself familiar. If the model is then wrong
    about it, as when reviewers disagree, leaving it out would hide that.
    """
    rows, left_out = replace(reviews.rows, head=model.head), reviews.left_out
    # Where most rows have copies, those come from how the sample was stored.
    sizes = np.bincount(block)
    repeated = (sizes[block] > np.median(sizes[sizes > 0])) & (reviews.served > reviews.familiarity)
    if not repeated.any():
        return left_out, repeated
    served = model.outputs(rows.as_batch(), posterior=True)
    assert served.posterior is not None
    recurring = repeated & np.isin(block, block[served.label != rows.index])
    return Outputs(
        np.where(recurring, served.familiarity, reviews.familiarity),
        np.where(recurring, served.label, reviews.label),
        posterior=np.where(recurring[:, None], served.posterior, reviews.posterior),
    ), recurring


def _as_in_later_traffic(reviews: Reviews) -> Mask:
    """All rows or, if `adapt` has found clearly more unknowns since, a draw with as many."""
    unknown, later = reviews.rows.index == UNKNOWN, reviews.adaptation
    share = unknown.mean()
    if later is None or later.unknown_share_interval[0] <= share:
        return np.ones(len(unknown), bool)
    kept = share / (1 - share) * (1 - later.unknown_share) / later.unknown_share
    turn = np.random.default_rng(0).permutation(np.flatnonzero(~unknown & reviews.fresh))
    unknown[turn[: max(round(kept * len(turn)), 1)]] = True
    return np.asarray(unknown)
