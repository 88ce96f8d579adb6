"""A graph's products with its weights in 8-bit integers, the same for every batch and processor."""

import numpy as np

from cognizance.encoders.onnx.graph import CONTRIB, Graph

_TOP_ACTIVATION = 127
_ZERO = np.uint8(128)
_TOP_WEIGHT = 63
"""Without VNNI, x86 adds two products in 16 bits. 2 * 255 * 63 fits, and 127 would not."""
_TINY = np.float32(1e-30)


def quantise(graph: Graph) -> None:
    """Rewrite each product with a weight matrix, with a scale for each token and each column.

    ONNX Runtime's own dynamic quantisation takes one scale for a whole batch, so that a text's
    embedding would depend on its companions.
    """
    step = np.float32(1 / _TOP_ACTIVATION)
    nodes, graph.nodes = graph.nodes, []
    rounded: dict[str, tuple[str, str]] = {}
    replaced = set()
    for node in nodes:
        weight = graph.weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or weight.ndim != 2 or weight.dtype != np.float32:
            graph.nodes.append(node)
            continue
        source = node.input[0]
        if source not in rounded:
            largest = graph.reduce("ReduceMax", graph.add("Abs", source), -1)
            largest = graph.add("Add", largest, _TINY)
            shares = graph.add("Div", source, largest)
            rounded[source] = graph.add("QuantizeLinear", shares, step, _ZERO), largest
        tokens, largest = rounded[source]
        scales = np.abs(weight).max(0) / np.float32(_TOP_WEIGHT) + _TINY
        integers = np.rint(weight / scales).astype(np.int8)
        inputs = tokens, integers, step, scales, _ZERO
        product = graph.add("MatMulIntegerToFloat", *inputs, domain=CONTRIB)
        graph.add("Mul", product, largest, output=node.output[0])
        replaced.add(node.input[1])
    for name in replaced - {name for node in graph.nodes for name in node.input}:
        del graph.weights[name]


def is_quantised(graph: Graph) -> bool:
    """Whether the graph rounds values on their way, by `quantise` or as its file came."""
    return any(
        mark in node.op_type for node in graph.nodes for mark in ("Quantize", "QAttention", "NBits")
    )
