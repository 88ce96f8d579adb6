"""The third step: scoring rows once, applying a rule, and naming the results."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.dataset import Problems, Work, refuse
from cognizance.decisions import Decisions, Explanations, Positions
from cognizance.encoders.encoder import on_its_own
from cognizance.errors import CognizanceError
from cognizance.kernels.pool import one_blas_thread
from cognizance.recognizer.model import Calibrated, Fitted
from cognizance.recognizer.rules import CutoffRule, Rule
from cognizance.scorers.combining import nearest_rows, objections
from cognizance.scorers.protocol import scorer_name

MOST_NEIGHBORS = 1000


class Results(NamedTuple):
    """All that deciding finds out about each row. Classes and training rows are positions."""

    familiarity: Vector
    known: Mask
    label: Index
    close_call: Mask
    best_guess: Index
    class_probability: Vector
    p_value: Vector
    known_probability: Vector | None
    unsure: Mask | None
    log_odds: Vector | None
    likeliest: Index | None
    """The first of the candidates, if a rule may choose another `label`."""
    runners_up: Matrix | None
    objection: Array | None = None
    nearest: Index | None = None
    nearest_distance: Matrix | None = None


def scores(model: Fitted, rows: Dataset) -> Vector:
    """Each row's familiarity. An invalid row is refused."""
    (familiarity,), problems = _checked(model, rows, lambda batch: [model.familiarity(batch)])
    refuse(problems)
    return np.asarray(familiarity)


def posterior(model: Calibrated, rows: Dataset) -> Matrix:
    """p(y | x), with unknown last. An invalid row is refused."""

    def work(batch: Batch) -> list[Any]:
        outputs = model.outputs(batch, posterior=True)
        return [outputs.familiarity, outputs.posterior]

    (_, result), problems = _checked(model, rows, work)
    refuse(problems)
    return np.asarray(result)


def results_of(
    model: Calibrated, rows: Dataset, rule: Rule | None = None, neighbors: int | None = None
) -> tuple[Results, Problems]:
    """Decide by `rule`, or else by the cut-off. With `neighbors`, explain in the same pass."""
    apply, threshold = rule or CutoffRule(model.calibration), model.candidate_threshold
    with_posterior = apply.needs_posterior or (model.revises_classes and threshold.lists_more)

    def work(batch: Batch) -> Results:
        batch.neighbors = neighbors or 1
        outputs = model.outputs(batch, with_posterior)
        known, label, close, unsure, log_odds = apply(outputs)
        if outputs.close_call is not None:
            close |= outputs.close_call
        if batch.always_unknown is not None:
            known, close = known & ~batch.always_unknown, close & ~batch.always_unknown
        return Results(
            outputs.familiarity,
            known,
            label,
            close,
            model.best(batch),
            model.renaming.class_probability(batch) if model.renaming else batch.class_probability,
            model.calibration.p_values(outputs.familiarity),
            outputs.known_probability,
            unsure,
            log_odds,
            None if label is outputs.label else outputs.label,
            threshold.runners_up(*model.class_ratings(batch, outputs))
            if threshold.lists_more
            else None,
            *(_reasons(model, batch, outputs.familiarity, known) if neighbors else ()),
        )

    columns, problems = _checked(model, rows, work)
    results = Results(*columns)
    if results.close_call.any():
        close = np.flatnonzero(results.close_call)
        for column, again in zip(results, one_by_one(rows, close, work), strict=True):
            if column is not None:
                column[close] = again
    return results, problems


def one_by_one(rows: Dataset, chosen: Iterable[Any], work: Work) -> list[Any]:
    """The results for each chosen row in a batch of its own, which always rounds the same way."""
    singles = [on_its_own(rows, row) for row in chosen]
    with one_blas_thread():
        results = [single.map_keeping(work)[0] for single in singles]
    return [None if p[0] is None else np.concatenate(p) for p in zip(*results, strict=True)]


def decide(
    model: Calibrated,
    rows: Dataset,
    rule: Rule | None = None,
    keep_invalid: bool = False,
    neighbors: int | None = None,
) -> Decisions:
    """`results_of`, with names in place of positions and with invalid rows refused or marked."""
    if neighbors is not None and not (
        isinstance(neighbors, int | np.integer) and 1 <= neighbors <= MOST_NEIGHBORS
    ):
        raise CognizanceError(
            f"neighbors must be a whole number from 1 to {MOST_NEIGHBORS}; got {neighbors!r}."
        )
    results, problems = results_of(model, rows, rule, neighbors)
    if not keep_invalid:
        refuse(problems)
    known, best_guess = results.known, model.head_class_array[results.best_guess]
    problem = np.full(len(rows), None) if keep_invalid else None
    numbers = {
        name: getattr(results, name)
        for name in ("class_probability", "familiarity", "p_value", "known_probability")
    }
    if problems and problem is not None:
        invalid, best_guess = list(problems), best_guess.astype(object)
        problem[invalid], known[invalid], best_guess[invalid] = list(problems.values()), False, None
        for values in numbers.values():
            if values is not None:
                values[invalid] = np.nan
    label = model.class_array[results.label].astype(object)
    label[~known] = None
    if (unsure := results.unsure) is not None:
        unsure &= known
        label[unsure] = None
    likeliest = results.label if results.likeliest is None else results.likeliest
    return Decisions(
        id=rows.ids,
        known=known,
        label=label,
        best_guess=best_guess,
        **numbers,
        truncated=rows.truncated,
        problem=problem,
        classes=model.class_array,
        positions=Positions(likeliest, results.runners_up, unsure),
        explanations=_explanations(model, rows, results, list(problems)) if neighbors else None,
    )


def _checked(model: Fitted, rows: Dataset, work: Work) -> tuple[list[Any], Problems]:
    """The results of `work`, the first of which is the familiarity and must be finite."""
    results, problems = rows.map_keeping(work)
    if not (finite := np.isfinite(results[0])).all():
        why = f"the scorer {scorer_name(model.scorer)} gave NaN or infinity"
        problems = dict.fromkeys(np.flatnonzero(~finite).tolist(), why) | problems
    # A user's scorer may have returned a view of the user's rows.
    results[0] = results[0] if results[0].flags.owndata else results[0].copy()
    return results, problems


def _reasons(model: Calibrated, batch: Batch, familiarity: Vector, known: Mask) -> tuple[Any, ...]:
    """The last three fields of `Results`."""
    objection = objections(model.scorer, batch)
    earlier = model.before_reviews or model.calibration
    objection[earlier.accepts(model.base_familiarity(batch))] = "traffic"
    objection[model.calibration.accepts(familiarity)] = "penalties"
    objection[known] = None
    if batch.always_unknown is not None:
        objection[batch.always_unknown] = "no known word"
    return objection, *nearest_rows(model.scorer, batch)


def _explanations(
    model: Calibrated, rows: Dataset, results: Results, invalid: list[int]
) -> Explanations:
    assert results.objection is not None
    results.objection[invalid] = "invalid input"
    nearest: dict[str, Any] = {}
    if results.nearest is not None and model.examples:
        labels = model.head_class_array[model.of_columns(model.examples.y[results.nearest])]
        nearest = {
            "nearest_id": model.examples.ids[results.nearest].astype(object),
            "nearest_label": labels.astype(object),
            "nearest_distance": results.nearest_distance,
        }
        if model.examples.texts is not None:
            nearest["nearest_text"] = model.examples.texts[results.nearest]
        for name, values in nearest.items():
            values[invalid] = np.nan if name == "nearest_distance" else None
    if rows.raw:
        rejected = ~results.known
        rejected[invalid] = False
        nearest |= rows.raw.encoder.reasons(rows.raw.items, rejected)
    return Explanations(id=rows.ids, known=results.known, objection=results.objection, **nearest)
