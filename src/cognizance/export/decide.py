"""The graph's counterpart of `recognizer.decide`: score, apply the rule, and name the results."""

import numpy as np

from cognizance.calibration import Calibration
from cognizance.data.labels import text_of
from cognizance.export.inputs import Check, checked
from cognizance.export.loops import in_blocks
from cognizance.export.rows import MOST_VALUES, GraphBatch
from cognizance.export.symbols import Tensor, searchsorted, take
from cognizance.export.translation import translated, translation, untranslated
from cognizance.recognizer.model import Calibrated, Outputs
from cognizance.recognizer.rules import CutoffRule, LeastRiskRule, Verdict
from cognizance.scorers.protocol import scorer_name

_MOST_ROWS = 256
"""In one block. The kernels of the head and of the stages are a few thousand values a row."""
_NONE = -1
"""The position of the empty text, which stands for `None`."""

# Penalties are an argument of one call, and no part of a recognizer.
translation.register(LeastRiskRule, untranslated)


@translation.register
def _cutoff_rule(rule: CutoffRule, outputs: Outputs) -> Verdict:
    no_close_calls: Tensor = None
    return Verdict(rule.calibration.accepts(outputs.familiarity), outputs.label, no_close_calls)


def decisions(
    model: Calibrated, calibration: Calibration, arrays: dict[str, Tensor]
) -> dict[str, Tensor]:
    """The fields of `Decisions`, from the arrays of any number of rows."""
    texts: dict[str, list[str]] = {}
    names: list[str] = []

    def work(*blocks: Tensor) -> list[Tensor]:
        batch, checks = checked(model, **dict(zip(arrays, blocks, strict=True)))
        fields, texts["problem"] = _results(model, calibration, batch, checks)
        names[:] = fields
        return list(fields.values())

    width = sum(array.shape[1] for array in arrays.values()) + len(model.classes)
    results = in_blocks(work, min(MOST_VALUES // 4 // width + 1, _MOST_ROWS), *arrays.values())
    fields = dict(zip(names, results, strict=True))
    classes = [text_of(name) for name in model.classes]
    texts |= {"label": classes, "best_guess": classes}
    fields |= {name: take(np.array([*table, ""]), fields[name]) for name, table in texts.items()}
    return fields | {"classes": results[0].beside(np.array(classes))}


def _results(
    model: Calibrated, calibration: Calibration, batch: GraphBatch, checks: list[Check]
) -> tuple[dict[str, Tensor], list[str]]:
    """The fields of one block, with positions in place of texts, and the texts of its problems."""
    outputs = _outputs(model, batch)
    why = f"the scorer {scorer_name(model.scorer)} gave NaN or infinity"
    checks = [*checks, Check(np.isfinite(outputs.familiarity), why)]
    problem: Tensor = _NONE
    for position, check in reversed(list(enumerate(checks))):
        problem = np.where(check.valid, problem, position)
    valid = problem == _NONE
    verdict = translated(CutoffRule(calibration), outputs)
    known = verdict.known & valid
    numbers = {
        "class_probability": batch.class_probability,
        "familiarity": outputs.familiarity,
        "p_value": _p_values(calibration, outputs.familiarity),
        "known_probability": outputs.known_probability,
    }
    fields = {
        "known": known,
        "label": np.where(known, verdict.label, _NONE),
        "best_guess": np.where(valid, batch.best, _NONE),
        **{name: np.where(valid, n, np.nan) for name, n in numbers.items() if n is not None},
        "problem": problem,
    }
    return fields, [check.problem for check in checks]


def _outputs(model: Calibrated, batch: GraphBatch) -> Outputs:
    """`Calibrated.outputs`."""
    base = translated(model.scorer, batch)
    finite = np.isfinite(base)
    familiarity = np.where(finite, base, 0)
    if model.repeats:
        familiarity = translated(model.repeats, batch, familiarity)
    outputs = Outputs(familiarity, batch.best)
    for stage in model.stages:
        outputs = translated(stage, batch, outputs)
    return outputs._replace(familiarity=np.where(finite, outputs.familiarity, base))


def _p_values(calibration: Calibration, familiarity: Tensor) -> Tensor:
    scores, shares = calibration._all_ranked
    return take(shares, searchsorted(scores, familiarity + calibration.noise))
