"""Running a graph beside Python on the model's stored rows, before the graph is written."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from cognizance.arrays import Array, Mask, Vector
from cognizance.calibration import Calibration
from cognizance.data import Batch, Dataset
from cognizance.data.labels import text_of
from cognizance.decisions import Decisions
from cognizance.encoders.runtime import onnx_runtime
from cognizance.encoders.text import PROBES
from cognizance.errors import CognizanceError
from cognizance.export.building import graph_of
from cognizance.export.inputs import array_source
from cognizance.export.tokens import token_source, tokenized
from cognizance.recognizer.decide import decide
from cognizance.recognizer.model import Calibrated
from cognizance.recognizer.parsing import rows_for
from cognizance.recognizer.rules import promised_rule

_MOST_ROWS = 512
_ROUNDING = 1e-4
"""Numbers that differ by more than this, or this share, do not differ by rounding alone."""
_MOST_DIFFERING_VERDICTS, _MOST_DIFFERING_NUMBERS = 0.2, 0.9
"""Many discrete rows have two equally near neighbours. A wrong formula moves all numbers."""
_QUANTISED_ROUNDING = 0.05
_BETWEEN_RUNTIMES = 1e-12


def tried_graph(model: Calibrated, tokens: bool) -> onnx.ModelProto:
    """The model's graph, or a refusal if it does not decide the stored rows as Python does."""
    source, rows = token_source(model) if tokens else array_source(model), _stored_rows(model)
    # A model made with logits may have been calibrated on probabilities, or the other way round.
    on_trial = replace(model, layout=replace(model.layout, kind=rows.kind))
    rule = promised_rule(model)
    expected = decide(on_trial, rows, rule, keep_invalid=True)
    first = _run(graph_of(on_trial, model.calibration, array_source(on_trial)), rows.arrays)
    calibration = _allowing_for_rounding(
        model.calibration, expected.familiarity, first["familiarity"]
    )
    graph = graph_of(on_trial, calibration, array_source(on_trial))
    _check(_run(graph, rows.arrays), expected, rows.values(_has_one_best), calibration.noise)
    if tokens or rows.kind != model.layout.kind:
        graph = graph_of(model, calibration, source)
    if tokens:
        texts = list(PROBES)
        rows = replace(rows_for(model, {"texts": texts}), truncated=None)
        found, expected = _run(graph, tokenized(model, texts)), decide(model, rows, rule)
        _check(found, expected, rows.values(_has_one_best), _QUANTISED_ROUNDING)
    return graph


def _allowing_for_rounding(calibration: Calibration, ours: Vector, theirs: Vector) -> Calibration:
    """The cut-off and the scores, each lowered by twice the rounding that is found at its level.

    The graph rounds a score otherwise than Python. Where many known rows tie at the cut-off, as a
    decision tree's do, all of them might else fall just short of it.
    """
    if not (close := _are_close(theirs, ours, 0)).any():
        return calibration
    levels, level = np.unique(ours[close], return_inverse=True)
    slack = _BETWEEN_RUNTIMES * np.abs(levels)
    np.maximum.at(slack, level, 2 * np.abs(theirs - ours)[close])
    return replace(
        calibration,
        scores=calibration.scores - np.interp(calibration.scores, levels, slack),
        cutoff=calibration.cutoff - float(np.interp(calibration.cutoff, levels, slack)),
    )


def _stored_rows(model: Calibrated) -> Dataset:
    """Rows near the cut-off and others, in the types that the graph takes."""
    parts = model.probes, model.held_out[:_MOST_ROWS]
    arrays = {
        name: np.concatenate([part.arrays[name][part.scored] for part in parts], dtype=each.dtype)
        for name, each in array_source(model).inputs.items()
    }
    return Dataset(arrays, model.head, model.probes.kind)


def _run(graph: onnx.ModelProto, inputs: dict[str, Array]) -> dict[str, Array]:
    contents = graph.SerializeToString()
    session = onnx_runtime().InferenceSession(contents, providers=["CPUExecutionProvider"])
    names = [output.name for output in graph.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def _are_close(found: Vector, expected: Vector, noise: float) -> Mask:
    return np.isclose(found, expected, _ROUNDING, _ROUNDING + noise)


def _check(found: dict[str, Array], expected: Decisions, clear: Mask, noise: float) -> None:
    """Refuse a graph that differs from Python more than ties explain, on the `clear` rows."""
    for name, column in expected.columns().items():
        if name not in found:
            raise CognizanceError(f"Cannot export this recognizer: a graph cannot give {name}.")
        if column.dtype.kind == "f" and found[name].dtype.kind == "f":
            same, most = _are_close(found[name], column, noise), _MOST_DIFFERING_NUMBERS
        else:
            same = np.array(
                [_texts(a) == _texts(b) for a, b in zip(found[name], column, strict=True)]
            )
            most = _MOST_DIFFERING_VERDICTS
        # Among tied rows, rounding moves a p-value by the whole share of the tie.
        if name != "p_value" and (share := np.mean(clear & ~same)) > most:
            raise CognizanceError(
                f"Cannot export this recognizer: on {share:.0%} of its own rows, the graph's "
                f"{name} is not Python's. Use its model file, and please report this."
            )


def _has_one_best(batch: Batch) -> Mask:
    return np.asarray(np.sum(batch.logits > batch.top_logit[:, None] - _ROUNDING, 1) <= 1)


def _texts(cell: Any) -> list[str]:
    """One text or several, without those that stand for none."""
    cells = cell if isinstance(cell, list | np.ndarray) else [cell]
    return [text_of(each) for each in cells if each not in (None, "")]
