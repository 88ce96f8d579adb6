"""A model's own ONNX file as a graph that can be built on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from cognizance.arrays import Array
from cognizance.encoders.network import Unsupported
from cognizance.encoders.onnx.graph import EMBEDDINGS, IDS, MASK, Graph

_STATES = ("last_hidden_state", "token_embeddings")
_POOLED = ("sentence_embedding", EMBEDDINGS)
_OLDEST_OPSET = 11


def read_graph(file: Path, *, wants_states: bool) -> tuple[Graph, str, bool, list[Path]]:
    """The graph, the name of its output, whether that is pooled already, and the files read.

    Of a file with both, `wants_states` takes the tokens' states and not the pooled output.
    """
    model = onnx.load(file, load_external_data=False)
    graph = Graph({_domain(each.domain): each.version for each in model.opset_import})
    if graph.opsets[""] < _OLDEST_OPSET:
        raise Unsupported(f"{file.name} has an opset below {_OLDEST_OPSET}")
    files = {file}
    for tensor in model.graph.initializer:
        graph.weights[tensor.name] = _values(tensor, file.parent, files)
    for each in model.graph.input:
        if each.name not in (IDS, MASK, *graph.weights):
            _derive(graph, each.name, file)
    graph.nodes += model.graph.node
    graph.functions += model.functions

    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in model.graph.output}
    known = [*_STATES, *_POOLED] if wants_states else [*_POOLED, *_STATES]
    only = [name for name in ranks if len(ranks) == 1 and name != "logits"]
    output = next((name for name in [*known, *only] if name in ranks), None)
    if output is None:
        raise Unsupported(f"{file.name} gives {', '.join(ranks)}, and none of {', '.join(known)}")
    pooled = ranks[output] == 2 if ranks[output] else output in _POOLED
    for node in graph.nodes:  # the finished graph's output has this name
        for names in (node.input, node.output):
            names[:] = [f"own/{name}" if name == EMBEDDINGS else name for name in names]
    output = f"own/{output}" if output == EMBEDDINGS else output
    return graph, graph.add("Cast", output, to=TensorProto.FLOAT), pooled, sorted(files)


def matrices_of(graph: Graph) -> Iterator[Array]:
    """The weights of the graph's products as outputs x inputs, to be changed in place."""
    used = {node.input[1] for node in graph.nodes if node.op_type == "MatMul"}
    for name in used & graph.weights.keys():
        graph.weights[name] = graph.weights[name].copy()  # those of a file are read-only
        yield graph.weights[name].T


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _derive(graph: Graph, name: str, file: Path) -> None:
    """Compute one of the file's further inputs from the two that every graph takes."""
    if name == "token_type_ids":
        graph.add("Mul", IDS, np.int64(0), output=name)
    elif name == "position_ids":
        graph.add("CumSum", MASK, np.int64(1), exclusive=1, output=name)
    else:
        raise Unsupported(f"{file.name} takes {name}, which is no input of a text encoder")


def _values(tensor: TensorProto, folder: Path, files: set[Path]) -> Array:
    if not uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    # The onnx package refuses symbolic links, of which Hugging Face's cache consists.
    where = ExternalDataInfo(tensor)
    if Path(where.location).name != where.location:
        raise ValueError(f"its weights at {where.location} lie outside the ONNX file's folder")
    files.add(file := folder / where.location)
    kind, size = helper.tensor_dtype_to_np_dtype(tensor.data_type), int(np.prod(tensor.dims))
    return np.fromfile(file, kind, size, offset=where.offset or 0).reshape(tensor.dims)
