"""BERT as an ONNX graph, made from the weights that its authors publish.

MiniLM, E5, BGE and GTE are all of this architecture (Devlin et al., 2019, arXiv 1810.04805).
"""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from safetensors.numpy import load_file

from cognizance.arrays import Array
from cognizance.encoders.network import Unsupported
from cognizance.encoders.onnx.graph import CONTRIB, IDS, MASK, Graph
from cognizance.encoders.tuning import Tuning

_USUAL = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "auto_map": None,
    "quantization_config": None,
}


def is_bert(config: dict[str, Any]) -> bool:
    """Whether a Transformers configuration describes BERT with nothing changed but its sizes."""
    return config.get("model_type") == "bert" and all(
        config.get(key) in (None, usual) for key, usual in _USUAL.items()
    )


def bert(config: dict[str, Any], file: Path, tuning: Tuning | None = None) -> tuple[Graph, str]:
    """The graph, and the name of its last hidden states."""
    graph = Graph()
    stored = {
        _modern(name): np.asarray(values, np.float32) for name, values in load_file(file).items()
    }
    if tuning:
        tuning.add_to(stored.values())

    def weight(name: str) -> Array:
        if name not in stored:
            raise Unsupported(f"its files lack the weight {name}")
        return stored[name]

    def product(values: str, layer: str) -> str:
        return graph.add("MatMul", values, weight(f"{layer}.weight").T)

    def normalised(values: str, block: str) -> str:
        scale, shift = weight(f"{block}.LayerNorm.weight"), weight(f"{block}.LayerNorm.bias")
        epsilon = float(config.get("layer_norm_eps", 1e-12))
        return graph.add("LayerNormalization", values, scale, shift, epsilon=epsilon)

    def added(values: str, residual: str, block: str) -> str:
        values = graph.add("Add", product(values, f"{block}.dense"), weight(f"{block}.dense.bias"))
        return normalised(graph.add("Add", values, residual), block)

    words, places, types = (
        weight(f"embeddings.{table}_embeddings.weight")
        for table in ("word", "position", "token_type")
    )
    length = graph.add("Shape", IDS, start=1)
    offsets = graph.add("Slice", places + types[0], np.zeros(1, np.int64), length)
    states = normalised(graph.add("Add", graph.add("Gather", words, IDS), offsets), "embeddings")
    mask = graph.add("Cast", MASK, to=TensorProto.INT32)
    for layer in (f"encoder.layer.{at}" for at in range(config["num_hidden_layers"])):
        parts = [f"{layer}.attention.self.{part}" for part in ("query", "key", "value")]
        # One product for all three, so that 8-bit rounding is done once.
        joined = np.concatenate([weight(f"{part}.weight") for part in parts]).T
        attended = graph.add(
            "MultiHeadAttention",
            *graph.split(graph.add("MatMul", states, joined), len(parts)),
            np.concatenate([weight(f"{part}.bias") for part in parts]),
            mask,
            num_heads=config["num_attention_heads"],
            domain=CONTRIB,
        )
        states = added(attended, states, f"{layer}.attention.output")
        inner = f"{layer}.intermediate.dense"
        wide = product(states, inner), weight(f"{inner}.bias")
        states = added(graph.add("BiasGelu", *wide, domain=CONTRIB), states, f"{layer}.output")
    return graph, states


def _modern(name: str) -> str:
    """A weight's name without the prefix of a model with a head, or the first release's words."""
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
