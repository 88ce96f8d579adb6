"""A calibrated model as an ONNX model."""

import json
from importlib.metadata import version

import onnx
import spox

# These register their translations.
import cognizance.export.embedding_scorers
import cognizance.export.logit_scorers
import cognizance.export.rules
import cognizance.export.stages  # noqa: F401
from cognizance.calibration import Calibration
from cognizance.errors import CognizanceError
from cognizance.export.decide import decisions
from cognizance.export.inputs import Source
from cognizance.export.symbols import Symbol, Weights
from cognizance.recognizer.model import Calibrated

MOST_BYTES = 2_000_000_000
"""Of weights. Protocol Buffers limits one file to 2 GiB."""
_ROWS = "rows"


def graph_of(model: Calibrated, calibration: Calibration, source: Source) -> onnx.ModelProto:
    """The graph from the source's inputs to the fields of `Decisions`, under `calibration`."""
    weights = Weights()
    arrays = {
        name: Symbol(spox.argument(spox.Tensor(each.dtype, (_ROWS, each.width))), weights)
        for name, each in source.inputs.items()
    }
    graph = _built(arrays, decisions(model, calibration, source, arrays), weights)
    for value in graph.graph.input:
        value.doc_string = source.inputs[value.name].note
    for value in graph.graph.output:
        if value.name != "classes":
            value.type.tensor_type.shape.dim[0].dim_param = _ROWS
    facts = {"classes": model.classes} | source.facts
    onnx.helper.set_model_props(graph, {name: json.dumps(fact) for name, fact in facts.items()})
    return graph


def _built(
    inputs: dict[str, Symbol], outputs: dict[str, Symbol], weights: Weights
) -> onnx.ModelProto:
    named = {f"weights_{at}": pair for at, pair in enumerate(weights.stored.values())}
    graph = spox.build(
        {name: each.var for name, each in inputs.items()} | {n: v for n, (_, v) in named.items()},
        {name: each.var for name, each in outputs.items()},
        drop_unused_inputs=True,
    )
    used = {value.name: value for value in graph.graph.input}
    stored = {name: values for name, (values, _) in named.items() if name in used}
    if (size := sum(values.nbytes for values in stored.values())) > MOST_BYTES:
        raise CognizanceError(
            f"The graph would take {size / 1e9:.1f} GB, and an ONNX file holds "
            f"{MOST_BYTES / 1e9:g}. Fit on narrower embeddings, or keep fewer training rows with "
            "Auto(most_rows=)."
        )
    del graph.graph.input[:]
    graph.graph.input.extend(used[name] for name in inputs)
    for name, values in stored.items():
        graph.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    graph.ir_version = onnx.helper.find_min_ir_version_for(graph.opset_import, ignore_unknown=True)
    graph.graph.name = graph.producer_name = "cognizance"
    graph.producer_version = version("cognizance")
    return graph
