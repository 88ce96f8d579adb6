"""Scoring each training row by a model that saw neither it, its near copies nor its group."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from cognizance.arrays import Index, Mask, Vector
from cognizance.calibration.candidates import TrueClass
from cognizance.data import Batch, Dataset
from cognizance.data.labels import UNKNOWN, turns_in_class
from cognizance.data.splits import Splits
from cognizance.errors import CognizanceError
from cognizance.kernel_head import KernelFit, KernelHead
from cognizance.recognizer.model import Fitted
from cognizance.scorers.combining import SoftMin, leaves
from cognizance.scorers.logits import MaxSoftmax
from cognizance.scorers.protocol import Tuned, built, familiarity

FOLDS = 5
_LOWEST_SHARE = 0.25
"""The rows that stand for those at the cut-off, which gain less from a classmate than most do."""


class Refitter(NamedTuple):
    """How to fit a model again on part of its training rows.

    Attributes:
        refit: Fits a scorer on the rows under one mask, and gives the model with the rows under
            another, as it takes them. It may give `None` if the first rows make no classifier.
        fixed_features: Whether the embeddings would be the same whichever rows were trained on.
    """

    refit: Callable[[Any, Mask, Mask], tuple[Fitted, Dataset] | None]
    fixed_features: bool = True


class LeftOut(NamedTuple):
    """The results for the training rows at the positions `rows`."""

    rows: Index
    parts: list[Vector]
    """The familiarity under each leaf of the scorer."""
    guess: Index
    true_class: TrueClass | None = None
    always_unknown: Mask | None = None
    """The rows that their model could not score, such as texts with none of its words."""

    @classmethod
    def by_fold(cls, results: list[Self], folds: list[Mask]) -> Self:
        """Each result's rows within its own fold. All have a `true_class`, and scored every row."""
        kept = [fold[each.rows] for each, fold in zip(results, folds, strict=True)]

        def joined(values: Iterable[Any]) -> Any:
            return np.concatenate([each[own] for each, own in zip(values, kept, strict=True)])

        order = np.argsort(joined(each.rows for each in results))
        columns = [(r.rows, r.guess, *(r.true_class or ()), *r.parts) for r in results]
        rows, guess, log_probability, place, *parts = (
            joined(column)[order] for column in zip(*columns, strict=True)
        )
        return cls(rows, parts, guess, TrueClass(log_probability, place))


def left_out(model: Fitted, training: Dataset, splits: Splits, refitter: Refitter) -> LeftOut:
    """Leave out each unit in turn where that takes no refitting, and else each of five folds."""
    exact = _closed_forms(model, training, splits) if refitter.fixed_features else {}
    fresh = dict(enumerate(leaves(built(model.recipe, training))))
    others = {str(at): leaf for at, leaf in fresh.items() if at not in exact}
    if others or not isinstance(model.head, KernelHead):
        # A fold needs no scales, and no part that has a closed form.
        found = _in_folds(SoftMin(others or {"": MaxSoftmax()}), training, splits, refitter)
    else:
        rows = np.flatnonzero(np.diff(splits.hidden.indptr)[splits.unit] < len(splits.first))
        outputs = KernelFit.of(training).left_out(splits)[rows, : training.n_classes]
        rated = Batch(logits=model.head.temperature * outputs)
        true_class = TrueClass.of(rated, rated.best, training.index[rows])
        found = LeftOut(rows, [], outputs.argmax(1), true_class)
    folded = iter(found.parts)
    parts = [exact[at][found.rows] if at in exact else next(folded, np.zeros(0)) for at in fresh]
    return found._replace(parts=parts)


def _closed_forms(model: Fitted, training: Dataset, splits: Splits) -> dict[int, Vector]:
    """The left-out familiarity under each leaf of the scorer that has a closed form for it."""
    return {
        at: leaf.left_out(training, splits)
        for at, leaf in enumerate(leaves(model.scorer))
        if hasattr(leaf, "left_out")
    }


def _in_folds(scorer: Any, training: Dataset, splits: Splits, refitter: Refitter) -> LeftOut:
    folds, results = splits.in_folds(training.index, FOLDS), []
    position = {name: at for at, name in enumerate(training.classes)}
    for fold in range(folds.n_units):
        scored = folds.unit == fold
        allowed = splits.unseen_by(scored)
        if not allowed.any() or (fitted := refitter.refit(scorer, allowed, scored)) is None:
            continue
        other, held = fitted
        columns = np.array([position[name] for name in other.classes])
        column_of = np.full(training.n_classes, UNKNOWN)
        column_of[columns] = np.arange(len(columns))
        guess, *more = replace(held, y=column_of[training.index[scored]]).map(_measuring(other))
        results.append([np.flatnonzero(scored), columns[guess], ~held.scored, *more])
    if not results:
        return LeftOut(np.arange(0), [], np.arange(0))
    joined = list(map(np.concatenate, zip(*results, strict=True)))
    order = np.argsort(joined[0])
    rows, guess, hopeless, log_probability, place, *parts = (values[order] for values in joined)
    return LeftOut(rows, parts, guess, TrueClass(log_probability, place), hopeless)


def _measuring(model: Fitted) -> Callable[[Batch], list[Any]]:
    def measure(batch: Batch) -> list[Any]:
        assert batch.y is not None
        parts = [familiarity(leaf, batch) for leaf in leaves(model.scorer)]
        return [batch.best, *TrueClass.of(batch, batch.best, batch.y), *parts]

    return measure


def tuned_on(scorer: Any, found: LeftOut, splits: Splits) -> Any:
    """The scorer, scaled on one left-out row of each block, where those differ from its own."""
    chosen = np.isin(found.rows, splits.distinct)
    if not isinstance(scorer, Tuned) or not chosen.any():
        return scorer
    return scorer.tune(_knowing(scorer, [part[chosen] for part in found.parts]))


def combined(scorer: Any, found: LeftOut) -> Vector:
    """The whole scorer's familiarity of the left-out rows."""
    scores = familiarity(scorer, _knowing(scorer, found.parts))
    if not np.isfinite(scores).all():
        raise CognizanceError(
            "The scorer gave NaN or infinity on training rows that were left out."
        )
    return scores


def _knowing(scorer: Any, parts: list[Vector]) -> Batch:
    """A batch in which each leaf of the scorer has already given these results."""
    batch = Batch(logits=np.zeros((len(parts[0]), 1)))
    for leaf, values in zip(leaves(scorer), parts, strict=True):
        batch.once(leaf, values.copy)
    return batch


def equal_classes_bias(model: Fitted, training: Dataset, singly: Vector) -> float:
    """How much lower a left-out row scores than a fresh one, where classes are equal by design.

    A left-out row meets a class one row smaller than a fresh row does. When class sizes are random
    that evens out, because a row tends to come from a class that happened to be drawn often. When
    someone wrote five examples of each it does not. Leaving out pairs of classmates measures what
    one row is worth, and the less the class sizes vary, the more of that is given back.
    """
    splits = Splits.of(training)
    y = training.index[splits.distinct]
    sizes, turn = np.bincount(y)[np.unique(y)], turns_in_class(y)
    share = max(1 - 2 / sizes.mean(), 0) * max(1 - sizes.var() / sizes.mean(), 0)
    pair = np.unique(y * len(y) + turn // 2, return_inverse=True)[1]
    usable = splits.distinct[(np.bincount(pair)[pair] == 2) & (np.bincount(y)[y] > 2)]
    if len(sizes) == 1 or not share or not len(usable):
        return 0.0
    parts = _closed_forms(model, training, splits.by(pair[splits.unit])).values()
    in_pairs = familiarity(model.scorer, _knowing(model.scorer, list(parts)))
    lowest = usable[np.argsort(singly[usable])[: max(int(_LOWEST_SHARE * len(usable)), 1)]]
    return float(max(np.mean((singly - in_pairs)[lowest]), 0) * share)
