"""A graph's products with its weights in 8-bit integers, the same for every batch and processor."""

from collections.abc import Iterable

import numpy as np
from onnx import NodeProto

from cognizance.arrays import Array
from cognizance.encoders.onnx.graph import CONTRIB, Graph

_STEP = np.float32(1 / 127)
_ZERO = np.uint8(128)
_TOP_WEIGHT = 63
"""Without VNNI, x86 adds two products in 16 bits. 2 * 255 * 63 fits, and 127 would not."""
_TINY = np.float32(1e-30)


def quantise(graph: Graph) -> None:
    """Rewrite each product with a weight matrix, with a scale for each token and each column.

    ONNX Runtime's own dynamic quantisation takes one scale for a whole batch, so that a text's
    embedding would depend on its companions.
    """
    nodes, graph.nodes, replaced = graph.nodes, [], set()
    for node in nodes:
        weight = graph.weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or weight.ndim != 2 or weight.dtype != np.float32:
            graph.nodes.append(node)
        else:
            _add_product(graph, node.input[0], weight, node.output[0])
            replaced.add(node.input[1])
    for name in replaced - _names_used(graph.nodes):
        del graph.weights[name]


def _add_product(graph: Graph, tokens: str, weight: Array, output: str) -> None:
    if len(weight) <= weight.shape[1]:  # on a wide input, this costs more and gains nothing
        # Features with large values have small weights. Moving half of each row's size over to
        # its feature evens out both, and takes 40% off the error.
        balance = (np.square(weight).mean(1, np.float64) ** 0.25).astype(np.float32) + _TINY
        tokens, weight = graph.add("Mul", tokens, balance), weight / balance[:, None]
    largest = graph.add("Add", graph.reduce("ReduceMax", graph.add("Abs", tokens), -1), _TINY)
    rounded = graph.add("QuantizeLinear", graph.add("Div", tokens, largest), _STEP, _ZERO)
    scales = np.abs(weight).max(0) / np.float32(_TOP_WEIGHT) + _TINY
    inputs = rounded, np.rint(weight / scales).astype(np.int8), _STEP, scales, _ZERO
    product = graph.add("MatMulIntegerToFloat", *inputs, domain=CONTRIB)
    graph.add("Mul", product, largest, output=output)


def _names_used(nodes: Iterable[NodeProto]) -> set[str]:
    """The inputs of these nodes, and of those in their branches and loops."""
    names: set[str] = set()
    for node in nodes:
        names.update(node.input, *(_names_used(each.g.node) for each in node.attribute))
    return names


def is_quantised(graph: Graph) -> bool:
    """Whether the graph rounds values on their way, by `quantise` or as its file came."""
    return any(
        mark in node.op_type for node in graph.nodes for mark in ("Quantize", "QAttention", "NBits")
    )
