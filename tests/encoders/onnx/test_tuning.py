"""A tuning reaches the weights of a model's own ONNX file, which has other names for them."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from cognizance.encoders.hub import open_network
from cognizance.encoders.tuning import Tuning, mark_of

OWN, EXPORTED = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"


def test_an_exported_file_changes_as_the_authors_weights_do():
    weights, random = load_file(hf_hub_download(OWN, "model.safetensors")), np.random.default_rng(0)
    factors = {}
    for layer in ("0.attention.self.value", "3.intermediate.dense"):
        weight = weights[f"encoder.layer.{layer}.weight"]
        shapes = (len(weight), 2), (2, weight.shape[1])
        factors[mark_of(weight)] = tuple(random.normal(0, 0.1, s).astype("f") for s in shapes)

    def direction(name, tuning):
        probe = open_network("texts", "encoder", name, None, "onnx", tuning).probe()
        return probe / np.linalg.norm(probe, axis=1, keepdims=True)

    expected = direction(OWN, Tuning(factors, 1))
    assert direction(EXPORTED, Tuning(factors, 1)) == pytest.approx(expected, abs=1e-4)
    assert np.abs(direction(OWN, None) - expected).max() > 0.01


def test_a_weight_is_found_whether_it_was_published_in_16_bits_or_32():
    weight, other = np.random.default_rng(0).normal(0, 0.05, (2, 6, 4)).astype("f")
    b, a = np.ones((6, 1), "f"), np.ones((1, 4), "f")
    changed, unchanged = weight.copy(), other.copy()
    Tuning({mark_of(weight.astype("f2").astype("f")): (b, a)}, 1).add_to([changed, unchanged])
    assert np.array_equal(changed, weight + 1)
    assert np.array_equal(unchanged, other)
