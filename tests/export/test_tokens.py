"""A graph with the text encoder inside, fed by the tokenizer that its metadata holds."""

import itertools
import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from cognizance import CognizanceError, Recognizer

PHRASES = {
    "weather": ["will it rain", "how hot is it", "is it snowing", "what is the forecast"],
    "alarm": ["wake me up", "set an alarm", "ring the alarm", "cancel my alarm"],
}
WHEN = ["today", "tomorrow", "at noon", "tonight", "on monday", "on friday", "at six", "now"]
ROWS = [
    (f"{phrase} {when}", label)
    for label in PHRASES
    for phrase, when in itertools.product(PHRASES[label], WHEN)
]
UNREADABLE = ["???", "☃☃", "東京 駅", "привет как дела", "привет rain", "สวัสดี"]
TEXTS = [
    *("will it rain on friday at noon", "wake me up at six now", "transfer money to savings"),
    *("will it rain in Москва today", "is it snowing ☃ today", "123", "rain " * 600, *UNREADABLE),
]


def fitted(**options):
    texts, labels = zip(*ROWS, strict=True)
    return Recognizer(**options).fit_calibrate(texts=texts, labels=labels)


def tokenized(graph, texts, side="right"):
    metadata = graph.session.get_modelmeta().custom_metadata_map
    prompt, marks = (json.loads(metadata[name]) for name in ("prompt", "add_special_tokens"))
    tokenizer = Tokenizer.from_str(metadata["tokenizer"])
    tokenizer.enable_padding(direction=side)
    found = tokenizer.encode_batch([prompt + text for text in texts], add_special_tokens=marks)
    return {
        "input_ids": np.array([each.ids for each in found]),
        "attention_mask": np.array([each.attention_mask for each in found]),
    }


def assert_same(found, decisions):
    assert found["label"].tolist() == [name or "" for name in decisions.label]
    assert found["best_guess"].tolist() == decisions.best_guess.tolist()
    np.testing.assert_allclose(found["familiarity"], decisions.familiarity, atol=0.05)


@pytest.fixture(scope="module")
def quantised(exported):
    recognizer = fitted(backend="onnx-int8", prompt="query: ")
    return recognizer, exported(recognizer, tokens=True)


def test_texts_get_pythons_verdicts(quantised):
    recognizer, graph = quantised
    decisions = recognizer.decide(texts=TEXTS)
    assert decisions.label[:3].tolist() == ["weather", "alarm", None]
    found = graph(**tokenized(graph, TEXTS))
    assert_same(found, decisions)
    assert np.array(TEXTS)[found["familiarity"] == -1e9].tolist() == UNREADABLE


def test_padding_and_company_change_nothing(quantised):
    _, graph = quantised
    alone = [graph(**tokenized(graph, [text]))["familiarity"][0] for text in TEXTS]
    for side in ("left", "right"):
        together = graph(**tokenized(graph, TEXTS, side))["familiarity"]
        np.testing.assert_allclose(together, alone, 1e-9)


def test_bad_ids_spoil_their_own_row_only(quantised):
    _, graph = quantised
    given = tokenized(graph, TEXTS[:1] * 5)
    ids, mask = (np.pad(given[name], ((0, 0), (0, 600))) for name in given)
    ids[1, 2], ids[2, 2], mask[3], mask[4] = -5, 10**6, 1, 0
    found = graph(input_ids=ids, attention_mask=mask)
    assert found["known"].tolist() == [True, False, False, False, False]
    assert [problem[:18] for problem in found["problem"]] == [
        *("", "a token id is not ", "a token id is not ", "there are more tha", ""),
    ]
    for shape in ((0, 4), (2, 0)):
        nothing = np.zeros(shape)
        assert graph(input_ids=nothing, attention_mask=nothing)["known"].tolist() == [0] * shape[0]


def test_node_reads_token_ids(quantised, in_node):
    recognizer, graph = quantised
    texts = TEXTS[:3] + UNREADABLE
    (found,) = in_node([(graph, tokenized(graph, texts))])
    assert found["label"].tolist() == [name or "" for name in recognizer.decide(texts=texts).label]


@pytest.mark.parametrize("opset", [None, 11, 13, 21], ids=str)
def test_static_embeddings_and_onnx_files_of_any_opset(opset, exported, tmp_path):
    words = ["[UNK]", *sorted({word for text, _ in ROWS for word in text.split()})]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    kind = "lookup" if opset else "model2vec"
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    table = np.random.default_rng(0).normal(size=(len(words), 16)).astype(np.float32)
    if opset:
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["" : {opset}]>
            lookup (int64[b, t] input_ids) => (float[b, t, 16] last_hidden_state) {{
                last_hidden_state = Gather(table, input_ids)
            }}""")
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        onnx.save(model, tmp_path / "model.onnx")
    else:
        save_file({"embeddings": table}, tmp_path / "model.safetensors")
    recognizer = fitted(encoder=tmp_path)
    graph, texts = exported(recognizer, tokens=True), TEXTS[:3] + UNREADABLE[:4]
    assert_same(graph(**tokenized(graph, texts)), recognizer.decide(texts=texts))


def test_without_tokens_a_text_model_takes_embeddings(quantised, exported):
    recognizer, _ = quantised
    embeddings = recognizer.encode(texts=TEXTS[:3])["texts"].embeddings
    assert_same(exported(recognizer)(embeddings=embeddings), recognizer.decide(texts=TEXTS[:3]))


def test_tokens_need_an_encoder_on_onnx_runtime(tmp_path):
    logits = np.random.default_rng(0).normal(size=(100, 3))
    with pytest.raises(CognizanceError, match="Fit on texts with backend='onnx-int8'"):
        Recognizer().calibrate(logits=logits).export(tmp_path / "model.onnx", tokens=True)
