"""A calibrated recognizer from one labelled set, in which every row counts."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.calibration import LOWEST, Promise
from cognizance.data import Dataset
from cognizance.data.labels import UNKNOWN
from cognizance.data.splits import Splits, content_order
from cognizance.errors import CognizanceError
from cognizance.kernel_head import MOST_POINTS
from cognizance.recognizer import cross_validation as cv
from cognizance.recognizer.calibrate import calibrate, with_cutoff, without_cutoff
from cognizance.recognizer.candidates import with_true_class
from cognizance.recognizer.decide import scores
from cognizance.recognizer.fit import accounted, fit_known, known_rows, numbered
from cognizance.recognizer.model import Calibrated, Fitted, lowered
from cognizance.recognizer.repeats import Repeats
from cognizance.recognizer.validation import Validation
from cognizance.scorers.combining import leaves_out

AMPLE = MOST_POINTS
"""With more independent rows or groups than this, holding some out costs next to nothing."""
_SHARE_HELD_OUT, _MOST_HELD_OUT = 0.2, 20_000
_MOST_UNKNOWN_EXAMPLES = 20_000
_FEWEST_CLASSES_TO_LEAVE_OUT = 3
_ROWS_TO_LEAVE_CLASSES_OUT = 1500


class Roles(NamedTuple):
    """The positions of a labelled set's rows, in an order that rests on their content alone.

    Attributes:
        known: The rows to train on.
        unknown: The rows that serve as examples of unknowns.
        unscored: Known rows that are always rejected.
    """

    known: Index
    unknown: Index
    unscored: Index

    @classmethod
    def of(cls, rows: Dataset) -> Self:
        rows.check()  # before sorting, so that a refusal names the row as the user counts it
        order = content_order(rows)
        unknown = order[((rows.index == UNKNOWN) & rows.scored)[order]]
        return cls(
            order[known_rows(rows)[order]],
            unknown[:: len(unknown) // _MOST_UNKNOWN_EXAMPLES + 1],
            np.flatnonzero((rows.index != UNKNOWN) & ~rows.scored),
        )

    def training(self, rows: Dataset) -> Dataset:
        """The known rows, with the examples of unknowns beside them."""
        training = numbered(rows).take(self.known)
        if not (len(self.unknown) and rows.has_embeddings):
            return training
        return replace(training, unknown_examples=np.asarray(rows.embeddings[self.unknown]))

    def hopeless(self, rows: Dataset, share: float = 1.0) -> Dataset:
        """That share of the unscored rows."""
        return numbered(rows).take(self.unscored[: round(len(self.unscored) * share)])


def fit_calibrate(model: Fitted, rows: Dataset) -> Calibrated:
    """Fit on all rows and cross-validate the cut-off, or hold some out if they are ample."""
    roles = Roles.of(rows)
    model, training = accounted(model, rows), roles.training(rows)
    if (held := rows_to_hold_out(training, model.promise)) is None:
        fitted, hopeless = fit_known(model, training), roles.hopeless(rows)
        refitter = refitter_of(model, training)
        result = replace(cross_validated(fitted, training, hopeless, refitter), refittable=True)
        missing = _missing_class(result, training, refitter)
    else:
        fitted = fit_known(model, training.take(Splits.of(training).unseen_by(held)))
        result = held_out(fitted, training, held, roles.hopeless(rows, held.mean()))
        sample = training.take(training.sample(_ROWS_TO_LEAVE_CLASSES_OUT))
        refitter = refitter_of(model, sample)
        small = cross_validated(fit_known(model, sample), sample, sample[:0], refitter)
        missing = _missing_class(small, sample, refitter)
    assert result.validation is not None
    return replace(result, validation=replace(result.validation, missing_class=missing))


def rows_to_hold_out(
    training: Dataset, promise: Promise, share: float | None = None, ample: int | None = None
) -> Mask | None:
    """A random `share` of the units; without one, only if the rows are ample. Otherwise `None`."""
    splits, y = Splits.of(training), training.index
    if share is None and splits.n_units <= (ample or AMPLE):
        return None
    wanted = min(round((share or _SHARE_HELD_OUT) * splits.n_units), _MOST_HELD_OUT)
    held: Mask = splits.shuffle < wanted
    given, left = (
        np.bincount(y[part], minlength=y.max() + 1) for part in (held, splits.unseen_by(held))
    )
    # Some held-out rows go to the scorer's scales.
    enough = (given.min() if promise.per_class else wanted) >= 2 * promise.rows_needed
    starves_a_class = np.any(left < given * (1 - (share or 0.5)) / 2)
    return held if enough and not starves_a_class else None


def held_out(model: Fitted, training: Dataset, held: Mask, hopeless: Dataset) -> Calibrated:
    """Set the cut-off on the `held` rows, which the model was not fitted on.

    The `hopeless` rows are known, but are always rejected. They count against the limit.
    """
    splits = Splits.of(training)
    rows = replace(training, groups=splits.unit, head=model.head).take(held)
    result = calibrate(model, _followed_by(rows, hopeless), grouped=training.groups is not None)
    guess = rows.values(lambda batch: batch.best)
    # These rows keep their present scores, which `Repeats` must not raise when it is recalibrated.
    held_out, set_aside = (
        part.with_arrays(familiarity=scores(result, part))
        for part in (result.held_out, result.set_aside)
    )
    result = replace(
        result,
        held_out=held_out,
        set_aside=set_aside,
        validation=Validation.of(rows.index, guess, None),
        accounts=model.accounts,
    )
    return _with_repeats(result, training)


def cross_validated(
    model: Fitted,
    training: Dataset,
    hopeless: Dataset,
    refitter: cv.Refitter,
    unseen: cv.LeftOut | None = None,
) -> Calibrated:
    """Set the cut-off of a model that was fitted on all of `training`, by leaving rows out.

    If its encoder was tuned on the rows, `unseen` has their results under encoders that were not.
    """
    splits = Splits.of(training)
    own = cv.left_out(model, training, splits, refitter)
    found = unseen or own
    if not len(found.rows):
        what = "groups" if training.groups is not None else "different rows"
        raise CognizanceError(
            f"Setting a cut-off takes at least two {what}, each of which the others can stand in "
            f"for; there {'is one' if splits.n_units == 1 else f'are {splits.n_units}'}. Add more."
        )
    closed_form = refitter.fixed_features and leaves_out(model.scorer)
    if unseen or not closed_form:
        model = replace(model, scorer=cv.tuned_on(model.scorer, found, splits))
    familiarity = lowered(cv.combined(model.scorer, found), found.always_unknown)
    if closed_form and training.groups is None and len(own.rows) == len(training):
        singly = cv.combined(model.scorer, own)
        familiarity = familiarity + cv.equal_classes_bias(model, training, singly)
    rows = replace(training, groups=splits.unit, head=model.head).take(found.rows)
    rows = with_true_class(rows.with_arrays(familiarity=familiarity), found.true_class)
    validation = Validation.of(rows.index, found.guess, None)
    rows = _followed_by(
        rows.take(np.argsort(splits.shuffle[found.rows], kind="stable")),
        with_true_class(hopeless.with_arrays(familiarity=np.full(len(hopeless), LOWEST)), None),
    )
    uncut = without_cutoff(model, rows, "cross-validation", training.groups is not None)
    return _with_repeats(with_cutoff(replace(uncut, validation=validation), rows), training)


def _followed_by(rows: Dataset, hopeless: Dataset) -> Dataset:
    """Each hopeless row counts as a draw of its own, however many are alike."""
    if not len(hopeless) or rows.groups is None:
        return rows
    # With groups, the rows of one group together weigh as much as one draw.
    size = max(len(rows) // len(np.unique(rows.groups)), 1) if hopeless.groups is not None else 1
    more = rows.groups.max() + 1 + np.arange(len(hopeless)) // size
    return rows.to_store(slice(None)).joined(replace(hopeless, groups=more))


def _with_repeats(model: Calibrated, training: Dataset) -> Calibrated:
    splits = Splits.of(training)
    own = scores(model, replace(training, head=model.head).take(splits.repeated))
    repeats = Repeats.of(training, splits, own, model.calibration.median)
    return model if repeats is None else replace(model, repeats=repeats).probed()


def refitter_of(model: Fitted, training: Dataset) -> cv.Refitter:
    def refit(scorer: Any, allowed: Mask, scored: Mask) -> tuple[Fitted, Dataset]:
        fitted = fit_known(replace(model, recipe=scorer), training.take(allowed))
        return fitted, replace(training, head=fitted.head).take(scored)

    return cv.Refitter(refit)


def _missing_class(model: Calibrated, training: Dataset, refitter: cv.Refitter) -> Vector | None:
    """The p-values of rows whose class was left out. Only a head trained here can forget one."""
    if not model.trained_head or len(np.unique(training.index)) < _FEWEST_CLASSES_TO_LEAVE_OUT:
        return None
    splits = Splits.of(training)
    found = cv.left_out(model, training, splits.by(training.index), refitter)
    if not len(found.rows):
        return None
    p_values = model.calibration.p_values(cv.combined(model.scorer, found))
    return p_values[np.isin(found.rows, splits.distinct)]
