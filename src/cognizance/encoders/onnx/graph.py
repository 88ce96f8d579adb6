"""An ONNX graph under construction, with its weights as NumPy arrays."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cognizance.arrays import Array
from cognizance.encoders.runtime import onnx_runtime

IDS, MASK, EMBEDDINGS = "input_ids", "attention_mask", "embeddings"
CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""

_OPSET = 17
_LEAST_IR_VERSION = 8
_AXES_AS_INPUT_SINCE = {"ReduceSum": 13, "ReduceMax": 18}
_LARGE_BYTES = 1 << 16


class Graph:
    """Nodes that start from `IDS` and `MASK`, both int64 of shape (texts, tokens)."""

    def __init__(self, opsets: dict[str, int] | None = None) -> None:
        self.opsets = {"": _OPSET, CONTRIB: 1} | (opsets or {})
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Array] = {}
        self.functions: list[onnx.FunctionProto] = []
        self._names = (f"encoder/{number}" for number in count())

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node and return its output's name. An input is a name, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def reduce(self, operator: str, values: str, axis: int) -> str:
        """`ReduceSum` or `ReduceMax`, which leaves the axis in place with a length of 1."""
        if self.opsets[""] >= _AXES_AS_INPUT_SINCE[operator]:
            return self.add(operator, values, np.array([axis], np.int64))
        return self.add(operator, values, axes=[axis])

    def split(self, values: str, n_parts: int) -> list[str]:
        """Equal parts of the last axis."""
        outputs = [next(self._names) for _ in range(n_parts)]
        self.nodes.append(helper.make_node("Split", [values], outputs, axis=-1))
        return outputs

    def reshape(self, values: str, *shape: int) -> str:
        """A 0 keeps the length of that axis."""
        return self.add("Reshape", values, np.array(shape, np.int64))

    def to_model(self) -> onnx.ModelProto:
        """The graph as a model that holds its own weights."""
        return self._model([numpy_helper.from_array(w, name) for name, w in self.weights.items()])

    def _constant(self, values: Any) -> str:
        self.weights[name := next(self._names)] = np.asarray(values)
        return name

    def _model(self, tensors: list[TensorProto]) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"])
            for name in (IDS, MASK)
        ]
        output = helper.make_tensor_value_info(EMBEDDINGS, TensorProto.FLOAT, ["rows", "width"])
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        needed = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        return helper.make_model(
            helper.make_graph(self.nodes, "encoder", inputs, [output], tensors),
            opset_imports=opsets,
            functions=self.functions,
            ir_version=max(needed, _LEAST_IR_VERSION),
        )


class Session:
    """A graph in ONNX Runtime. Threads may run it side by side, each on one core.

    It starts no threads of its own, so it also works after a fork.
    """

    def __init__(self, graph: Graph) -> None:
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # whatever fails is raised too
        # For files that come quantised: without VNNI, their sums would overflow 16 bits.
        options.add_session_config_entry("session.x64quantprecision", "1")
        # Large weights go beside the model, which Protocol Buffers would limit to 2 GiB. The
        # session copies them.
        tensors, large = [], {}
        for name, values in graph.weights.items():
            if values.nbytes < _LARGE_BYTES:
                tensors.append(numpy_helper.from_array(values, name))
            else:
                tensors.append(_placeholder(name, values))
                large[name] = runtime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(values))
        if large:
            options.add_external_initializers(list(large), list(large.values()))
        self._session = runtime.InferenceSession(
            graph._model(tensors).SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # its kernel takes five times as long
        )

    def run(self, ids: Array, mask: Array) -> Array:
        (embeddings,) = self._session.run(None, {IDS: ids, MASK: mask})
        return np.asarray(embeddings)


def _placeholder(name: str, values: Array) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = TensorProto(name=name, dims=values.shape, data_type=kind)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="in memory")
    return tensor
