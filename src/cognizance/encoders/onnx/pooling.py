"""From the states of tokens to one embedding, by the modules of Sentence Transformers."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from safetensors.numpy import load_file

from cognizance.encoders.network import Unsupported
from cognizance.encoders.onnx.graph import MASK, Graph

_OLD_SETTINGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""In the order in which their results are joined."""
_ACTIVATIONS = {"Identity": "Identity", "Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_FAR_BELOW = np.float32(1e30)


def pooled(graph: Graph, states: str, config: dict[str, Any], mask: str = MASK) -> str:
    """The `Pooling` module with these settings. Any padding is at the end of a text."""
    if not config.get("include_prompt", True):
        raise Unsupported("its pooling leaves the prompt out")
    old = [mode for setting, mode in _OLD_SETTINGS.items() if config.get(setting)]
    modes = config.get("pooling_mode") or old or "mean"
    present = graph.reshape(graph.add("Cast", mask, to=TensorProto.FLOAT), 0, -1, 1)
    parts = [
        _pooled_by(mode, graph, states, present)
        for mode in ([modes] if isinstance(modes, str) else modes)
    ]
    return graph.add("Flatten", graph.add("Concat", *parts, axis=2))


def _pooled_by(mode: str, graph: Graph, states: str, present: str) -> str:
    one, along = np.float32(1), np.int64(1)
    match mode:
        case "cls":
            return graph.add("Gather", states, np.zeros(1, np.int64), axis=1)
        case "max":
            penalty = graph.add("Mul", graph.add("Sub", present, one), _FAR_BELOW)
            return graph.reduce("ReduceMax", graph.add("Add", states, penalty), 1)
        case "mean" | "mean_sqrt_len_tokens":
            weights = present
        case "weightedmean":
            weights = graph.add("Mul", graph.add("CumSum", present, along), present)
        case "lasttoken":
            remaining = graph.add("CumSum", present, along, reverse=1)
            weights = graph.add("Cast", graph.add("Equal", remaining, one), to=TensorProto.FLOAT)
        case _:
            raise Unsupported(f"it pools by {mode!r}")
    total = graph.add("Max", graph.reduce("ReduceSum", weights, 1), np.ones((1, 1, 1), np.float32))
    total = graph.add("Sqrt", total) if mode == "mean_sqrt_len_tokens" else total
    return graph.add("Div", graph.reduce("ReduceSum", graph.add("Mul", states, weights), 1), total)


def dense(graph: Graph, values: str, config: dict[str, Any], file: Path) -> str:
    """The `Dense` module with these settings and weights."""
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual") or not file.is_file():
        raise Unsupported(f"its module {file.parent.name} is no plain dense layer in safetensors")
    stored = {name: np.asarray(each, np.float32) for name, each in load_file(file).items()}
    values = graph.add("MatMul", values, stored["linear.weight"].T)
    if "linear.bias" in stored:
        values = graph.add("Add", values, stored["linear.bias"])
    return graph.add(_ACTIVATIONS[activation], values)


def unit_length(graph: Graph, values: str) -> str:
    """The `Normalize` module."""
    return graph.add("LpNormalization", values, axis=1, p=2)
