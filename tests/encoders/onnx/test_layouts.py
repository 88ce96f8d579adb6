"""Each layout of a model's folder, against the library that writes it or against the formula."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import snapshot_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from cognizance import CognizanceError, Recognizer
from cognizance.encoders.runtime import onnx_runtime

EXPORTED = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["wake me up", "is it snowing", "Rain tonight", "rain " * 40, "now"]
WORDS = ["[UNK]", "wake", "me", "up", "rain"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 4096)).astype(np.float32)


def encoded(texts, folder, **settings):
    return Recognizer(encoder=folder, **settings).encode(texts=texts)["texts"]


def backend_of(rows):
    return rows.raw.encoder.describe()["encoder"]["backend"]


def with_words(folder, **config):
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def lookup_file(folder, output="last_hidden_state", more=(), pools=False, opset=13, **saving):
    """A model of an unheard-of architecture, whose ONNX file looks each token up in `TABLE`."""
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["states" if pools else output])]
    if pools:
        nodes += [helper.make_node("ReduceMin", ["states"], [output], axes=[1], keepdims=0)]
    shape = ["b", "w"] if pools else ["b", "t", "w"]
    graph = helper.make_graph(
        nodes,
        "lookup",
        [
            helper.make_tensor_value_info(n, TensorProto.INT64, ["b", "t"])
            for n in ("input_ids", *more)
        ],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(TABLE, "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    onnx.save(model, folder / "model.onnx", **saving)
    return with_words(folder, model_type="lookup")


@pytest.mark.parametrize(
    "mode", ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken", ("mean", "cls")]
)
def test_modules_give_what_sentence_transformers_gives(tiny_bert, tmp_path, mode):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pooling = modules.Pooling(16, mode)
    layer = modules.Dense(pooling.get_embedding_dimension(), 5)
    parts = [modules.Transformer(str(tiny_bert())), pooling, layer, modules.Normalize()]
    model = SentenceTransformer(modules=parts, prompts={"q": "hey, "}, default_prompt_name="q")
    model.save(str(tmp_path / "own"), create_model_card=False)
    rows = encoded(TEXTS, tmp_path / "own", backend="onnx")
    assert rows.embeddings == pytest.approx(model.encode(TEXTS), abs=1e-5)
    assert rows.truncated.tolist() == [False, False, False, True, False]

    # The graph gives the same for texts that are padded to one length.
    tokens = model.tokenizer([f"hey, {text}" for text in TEXTS], padding=True, truncation=True)
    session = onnx_runtime().InferenceSession(rows.raw.encoder.graph().SerializeToString())
    feed = {name: np.array(tokens[name]) for name in ("input_ids", "attention_mask")}
    assert session.run(["embeddings"], feed)[0] == pytest.approx(rows.embeddings, abs=1e-5)


def test_an_exported_model_gives_what_its_original_gives():
    ours = encoded(TEXTS, EXPORTED, backend="onnx").embeddings
    original = encoded(TEXTS, None, backend="onnx").embeddings
    assert ours / np.linalg.norm(ours, axis=1)[:, None] == pytest.approx(original, abs=1e-5)
    rounded = encoded(TEXTS, EXPORTED)
    assert backend_of(rounded) == "onnx-int8"
    assert np.linalg.norm(rounded.embeddings - ours) < 0.12 * np.linalg.norm(ours)


def test_a_file_that_comes_quantised_gives_each_text_its_own_embedding(tmp_path, queries):
    files = ["*.json", "onnx/model_quantized.onnx"]
    source = Path(snapshot_download(EXPORTED, allow_patterns=files))
    for file in [*source.glob("*.json"), source / files[1]]:
        shutil.copy(file, tmp_path)
    texts = queries[0][:30]
    singly = [encoded([text], tmp_path).embeddings[0] for text in texts]
    assert np.array_equal(encoded(texts, tmp_path).embeddings, singly)


@pytest.mark.parametrize(
    "settings",
    [
        {"opset": 11},
        {"opset": 21, "more": ["attention_mask", "token_type_ids", "position_ids"]},
        {"output": "anything"},
        {"save_as_external_data": True, "location": "model.onnx_data"},
        {"output": "embeddings", "pools": True},
    ],
)
def test_any_architecture_runs_from_its_file(tmp_path, settings):
    rows = encoded(["wake me", "up"], lookup_file(tmp_path, **settings))
    first = TABLE[1:3].min(0) if settings.get("pools") else TABLE[1:3].mean(0)
    assert rows.embeddings == pytest.approx(np.array([first, TABLE[3]]), abs=1e-6)
    assert backend_of(rows) == "onnx"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"output": "logits"}, "gives logits, and none of"),
        ({"more": ["pixel_values"]}, "takes pixel_values"),
        ({"opset": 9}, "opset below 11"),
    ],
)
def test_a_file_that_is_no_encoder_is_refused(tmp_path, settings, cause):
    with pytest.raises(CognizanceError, match=cause):
        encoded("up", lookup_file(tmp_path, **settings), backend="onnx")


def test_a_damaged_file_and_weights_outside_the_folder_are_refused(tmp_path):
    (folder := tmp_path / "model").mkdir()
    lookup_file(folder, save_as_external_data=True, location="data")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../data"
    (folder / "data").rename(tmp_path / "data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CognizanceError, match="lie outside"):
        encoded("up", folder)
    (folder / "model.onnx").write_bytes(model.SerializeToString()[:-9])
    with pytest.raises(CognizanceError, match="Cannot use"):
        encoded("up", folder)


@pytest.mark.parametrize("kind", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("shared", [False, True])
def test_model2vec_averages_the_known_tokens(tmp_path, kind, shared):
    table, mapping, weights = (9 * TABLE).astype(kind), np.array([0, 2, 2, 1, 0]), np.arange(1.0, 6)
    more = {"mapping": mapping, "weights": weights} if shared else {}
    save_file({"embeddings": table} | more, tmp_path / "model.safetensors")
    with_words(tmp_path, model_type="model2vec", normalize=shared)
    rows = encoded(["wake zebra up", "zebra", "rain " * 513], tmp_path)
    vectors = table[mapping] * weights[:, None] if shared else table.astype(float)
    mean = vectors[[1, 3]].mean(0)
    assert rows.embeddings[0] == pytest.approx(mean / (np.linalg.norm(mean) if shared else 1), 1e-5)
    assert (rows.scored.tolist(), rows.truncated.tolist()) == ([1, 0, 1], [0, 0, 1])


def test_static_embeddings_of_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    tokenizer = Tokenizer.from_file(str(with_words(tmp_path) / "tokenizer.json"))
    model = SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, embedding_dim=4)])
    model.save(str(tmp_path / "own"), create_model_card=False)
    rows = encoded(texts := ["wake zebra up", "me"], tmp_path / "own")
    assert rows.embeddings == pytest.approx(model.encode(texts))
    assert backend_of(rows) == "onnx"


def test_what_onnx_runtime_cannot_run_goes_to_pytorch(tiny_bert):
    config = (folder := tiny_bert()) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_act": "relu"}))
    assert backend_of(encoded("up", folder)) == "torch"
    with pytest.raises(CognizanceError, match=r"no onnx/model\.onnx.*Choose the torch backend"):
        encoded("up", folder, backend="onnx")


def test_a_backend_that_cannot_apply_is_refused():
    for call, cause in [
        (lambda: Recognizer(backend="tensorflow"), "The backends are"),
        (lambda: Recognizer(classifier="some/model", backend="onnx"), "not for a classifier"),
        (lambda: Recognizer(encoder=len, backend="onnx"), "needs no backend"),
        (lambda: Recognizer(backend="onnx").encode(images=[b""]), "reads only texts"),
    ]:
        with pytest.raises(CognizanceError, match=cause):
            call()
