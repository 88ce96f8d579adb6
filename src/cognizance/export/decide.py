"""The graph's counterpart of `recognizer.decide`: score, apply the rule, and name the results."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.calibration import Calibration
from cognizance.data.labels import Label, text_of
from cognizance.decisions import OUTCOMES
from cognizance.errors import CognizanceError
from cognizance.export.classes import classified
from cognizance.export.inputs import Check, Source
from cognizance.export.loops import in_blocks
from cognizance.export.rows import MOST_VALUES, GraphBatch, widened
from cognizance.export.rules import TINY
from cognizance.export.symbols import Tensor, searchsorted, take, unwrapped
from cognizance.export.translation import translated
from cognizance.kernels.runners_up import NONE
from cognizance.recognizer.model import Calibrated, Outputs, lowered
from cognizance.recognizer.rules import promised_rule
from cognizance.scorers.protocol import scorer_name

_NO_TEXT = re.compile("[\0\ud800-\udfff]")
_MOST_ROWS = 256
"""In one block. The kernels of the head and of the stages are a few thousand values a row."""


def decisions(
    model: Calibrated, calibration: Calibration, source: Source, arrays: dict[str, Tensor]
) -> dict[str, Tensor]:
    """The fields of `Decisions`, from the arrays of any number of rows."""
    names: list[str] = []
    problems: list[str] = []

    def work(*blocks: Tensor) -> list[Tensor]:
        batch, checks = source.read(**dict(zip(arrays, blocks, strict=True)))
        outputs = _outputs(model, batch)
        why = f"the scorer {scorer_name(model.scorer)} gave NaN or infinity"
        checks.append(Check(np.isfinite(outputs.familiarity), why))
        fields = _fields(model, calibration, batch, outputs, checks)
        names[:], problems[:] = fields, (check.problem for check in checks)
        return list(fields.values())

    width = len(model.classes) + (model.layout.embeddings.width if model.layout.embeddings else 0)
    results = in_blocks(work, min(MOST_VALUES // 4 // width + 1, _MOST_ROWS), *arrays.values())
    fields = dict(zip(names, results, strict=True))
    classes = list(map(_text, model.classes))
    texts: dict[str, Sequence[str]] = dict.fromkeys(("label", "best_guess", "candidates"), classes)
    texts |= {"problem": problems, "outcome": OUTCOMES}
    # `NONE` is the position of the last text.
    fields |= {name: take(np.array([*table, ""]), fields[name]) for name, table in texts.items()}
    return fields | {"classes": results[0].beside(np.array(classes))}


def _text(name: Label) -> str:
    if _NO_TEXT.search(text := text_of(name)):
        raise CognizanceError(
            f"The class {name!r} has a character that ONNX cannot hold. Call rename_class first."
        )
    return text


def _outputs(model: Calibrated, batch: GraphBatch) -> Outputs:
    """`Calibrated.outputs`, with the posterior. What no output needs is left out of the graph."""
    base, answer = translated(model.scorer, batch), classified(model, batch)
    finite = np.isfinite(base)
    familiarity = np.where(finite, base, 0)
    if model.renaming:
        familiarity = model.renaming.lowered(batch, familiarity)
    if model.repeats:
        familiarity = translated(model.repeats, batch, unwrapped(familiarity))
    outputs = Outputs(unwrapped(familiarity), answer.best, posterior=widened(answer.posterior))
    for stage in model.stages:
        outputs = translated(stage, batch, outputs)
    seen, unknown = outputs.known_probability, batch.always_unknown
    return outputs._replace(
        familiarity=lowered(np.where(finite, outputs.familiarity, base), unknown),
        known_probability=seen if seen is None or unknown is None else np.where(unknown, 0, seen),
    )


def _fields(
    model: Calibrated,
    calibration: Calibration,
    batch: GraphBatch,
    outputs: Outputs,
    checks: list[Check],
) -> dict[str, Tensor]:
    """The fields of one block, with positions in place of texts."""
    problem: Tensor = NONE
    for position, check in reversed(list(enumerate(checks))):
        problem = np.where(check.valid, problem, position)
    rule: Any = promised_rule(model)
    verdict = translated(replace(rule, calibration=calibration), outputs)
    valid, answer = problem == NONE, classified(model, batch)
    known = verdict.known & valid
    if batch.always_unknown is not None:
        known = known & ~batch.always_unknown
    answered = known if verdict.unsure is None else known & ~verdict.unsure
    numbers = {
        "class_probability": answer.class_probability,
        "familiarity": outputs.familiarity,
        "p_value": _p_values(calibration, outputs.familiarity),
        "known_probability": outputs.known_probability,
    }
    unknown, sure, unsure = map(OUTCOMES.index, ("unknown", "answer", "unsure"))
    candidates = translated(model.candidate_threshold, *_ratings(model, batch, outputs))
    return {
        "known": known,
        "label": np.where(answered, verdict.label, NONE),
        "best_guess": np.where(valid, answer.best, NONE),
        **{name: np.where(valid, n, np.nan) for name, n in numbers.items() if n is not None},
        "problem": problem,
        "outcome": np.where(answered, sure, np.where(known, unsure, unknown)),
        "candidates": np.where(known[:, None], candidates, NONE),
    }


def _ratings(model: Calibrated, batch: GraphBatch, outputs: Outputs) -> tuple[GraphBatch, Tensor]:
    """`Calibrated.class_ratings`."""
    if not model.revises_classes:
        return batch, outputs.label
    posterior: Tensor = outputs.posterior
    return GraphBatch(logits=np.log(np.maximum(posterior[:, :-1], TINY))), outputs.label


def _p_values(calibration: Calibration, familiarity: Tensor) -> Tensor:
    scores, shares = calibration.all_ranked
    return take(shares, searchsorted(scores, familiarity + calibration.noise))
