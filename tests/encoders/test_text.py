import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cognizance import CognizanceError, Recognizer, load
from cognizance.encoders import previews

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def made(queries, **settings):
    texts, labels = queries
    recognizer = Recognizer(**settings).fit(texts=texts[:80], labels=labels[:80])
    return recognizer.calibrate(texts=texts[80:160], labels=labels[80:160])


@pytest.fixture(scope="module")
def intents(queries):
    return made(queries)


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_embeddings_are_the_encoders_own(backend):
    from sentence_transformers import SentenceTransformer

    texts = ["hi", "a far longer text " * 200, "hi", "https://example.invalid/cat.jpg", "Straße"]
    own = SentenceTransformer(MINILM).encode(texts)
    ours = Recognizer(backend=backend).encode(texts=texts)["texts"].embeddings
    assert ours == pytest.approx(own, abs=1e-6)


def test_a_saved_model_answers_from_text(intents, queries, tmp_path):
    intents.save(tmp_path / "intents.cog")
    again = load(tmp_path / "intents.cog")
    decisions = again.decide(texts=pd.Series(queries[0][160:]))
    assert decisions.known.mean() > 0.85
    assert decisions.best_guess.tolist() == queries[1][160:]
    assert again.decide(texts="who painted the mona lisa").label.tolist() == [None]
    record = again.describe()["encoder"]
    assert (record["name"], len(record["revision"]), record["most_tokens"]) == (MINILM, 40, 256)


@pytest.mark.parametrize(("backend", "extra"), [("torch", "text"), ("onnx-int8", "onnx")])
def test_loading_imports_no_backend_and_a_missing_extra_is_named(queries, tmp_path, backend, extra):
    made(queries, backend=backend).save(tmp_path / "intents.cog")
    script = """
import sys, cognizance
recognizer = cognizance.load("intents.cog")
recognizer.describe()
assert not {"torch", "onnxruntime"} & sys.modules.keys()
sys.modules["torch"] = sys.modules["transformers"] = sys.modules["onnxruntime"] = None
recognizer.decide(texts="hello")
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stderr.strip().endswith(f'pip install ".[{extra}]"')


def test_a_missing_text_is_invalid(intents):
    texts = ["wake me up now", None, " \t", float("nan")]
    with pytest.raises(CognizanceError, match="In row 1, the text is missing or blank"):
        intents.decide(texts=texts)
    decisions = intents.decide(texts=texts, keep_invalid=True)
    assert decisions.known.tolist() == [True, False, False, False]
    assert decisions.problem.tolist() == [None] + ["the text is missing or blank"] * 3


@pytest.mark.parametrize("scorer", ["auto", "max_softmax"])
def test_a_text_with_no_known_word_is_never_known(queries, scorer, tiny_bert):
    texts, labels = queries
    wordless = ["🙂", "zebra , quartz", "\N{ZERO WIDTH SPACE}", "[CLS]"]
    with_some = wordless + texts[4:], labels
    with pytest.warns(UserWarning, match="cannot read 4 of the 80"):
        recognizer = made(with_some, scorer=scorer, encoder=tiny_bert())
    assert recognizer.describe()["training_rows"] == 76
    assert not recognizer.decide(texts=wordless).known.any()
    assert set(recognizer.explain(texts=wordless).objection) == {"no known word"}
    with pytest.raises(CognizanceError, match="calibration texts have no known word"):
        recognizer.calibrate(texts=texts[80:160] + wordless * 3)


@given(st.lists(st.text(st.characters(), max_size=20), max_size=4))
def test_any_text_gets_a_verdict_of_its_own(intents, texts):
    together = intents.decide(texts=texts, keep_invalid=True).known.tolist()
    assert together == [intents.decide(texts=[text], keep_invalid=True).known[0] for text in texts]


def test_a_text_on_the_cutoff_is_known_in_any_company(intents, queries):
    texts = queries[0][80:160]
    tied = texts[np.abs(intents.familiarity(texts=texts) - intents.cutoff).argmin()]
    batches = [[tied], [tied] * 3, [tied, "pad " * 40], [tied, *texts[:9]], [tied, "a"]]
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda batch: intents.decide(texts=batch).known[0], batches))
    assert intents.model.calibration.tolerance < 1e-2


def test_a_text_on_the_edge_of_a_tie_has_one_verdict(intents, queries):
    calibration, edgy = intents.model.calibration, Recognizer()
    for text in queries[0][160:166]:
        cutoff = intents.familiarity(texts=text)[0] + 1e-3
        moved = replace(calibration, cutoff=cutoff, noise=1e-3)
        edgy.model = replace(intents.model, calibration=moved)
        assert edgy.decide(texts=[text, "pad " * 30]).known[0] == edgy.decide(texts=text).known[0]


def test_encoding_once(intents, queries, tiny_bert):
    texts, labels = queries
    encoded = Recognizer().encode(texts=[*texts, None])["texts"]
    assert encoded[[192, 0]].problems == {0: "the text is missing or blank"}
    reused = made((encoded, labels))
    assert reused.cutoff == pytest.approx(intents.cutoff, abs=1e-3)
    assert previews(encoded[5:], [1])[0].text == texts[6]
    assert reused.decide(embeddings=encoded.embeddings[160:192]).known.mean() > 0.85
    with pytest.raises(CognizanceError, match="another model"):
        intents.decide(**Recognizer(encoder=tiny_bert()).encode(texts=texts[:2]))


def test_a_copy_for_another_process_leaves_the_network_behind(intents):
    copied = pickle.dumps(intents)
    assert len(copied) < 5e6
    assert pickle.loads(copied).decide(texts="wake me up now").label[0] == "alarm"


def test_a_real_classifier_keeps_its_own_answers(queries):
    from transformers import pipeline

    recognizer = Recognizer(classifier=SENTIMENT).calibrate(texts=queries[0][:50])
    texts = ["a wonderful film", "dull, long and badly acted", "it was fine, I suppose"]
    own, decisions = (
        pipeline("text-classification", SENTIMENT)(texts),
        recognizer.decide(texts=texts),
    )
    assert decisions.best_guess.tolist() == [answer["label"] for answer in own]
    assert decisions.class_probability == pytest.approx([a["score"] for a in own], abs=1e-5)


def test_a_classifier_alone_or_beside_an_encoder(queries, tiny_bert):
    alone = made(queries, classifier=tiny_bert(), scorer="react")
    both = made(queries, classifier=tiny_bert(), encoder=MINILM)
    assert alone.classes == both.classes == ["weather", "alarm"]
    assert [each.describe()["embedding_width"] for each in (alone, both)] == [16, 384]
    guesses = [each.decide(texts=queries[0][160:]).best_guess.tolist() for each in (alone, both)]
    assert guesses[0] == guesses[1]


@pytest.mark.parametrize("role", ["encoder", "classifier"])
@pytest.mark.parametrize("change", [{"seed": 1}, {"longest": 16}])
def test_a_changed_model_is_refused(queries, tiny_bert, tmp_path, role, change):
    made(queries, **{role: tiny_bert()}).save(tmp_path / "m.cog")
    tiny_bert(**change)
    with pytest.raises(CognizanceError, match="has changed since"):
        load(tmp_path / "m.cog").decide(texts="wake me up")


def test_a_moved_model_is_found_where_the_user_says(queries, tiny_bert, tmp_path):
    before = made(queries, encoder=tiny_bert())
    before.save(tmp_path / "m.cog")
    moved = (tmp_path / "bert").rename(tmp_path / "moved")
    with pytest.raises(CognizanceError, match="no such folder"):
        load(tmp_path / "m.cog").decide(texts="wake me up")
    after = load(tmp_path / "m.cog", encoder=moved)
    assert after.familiarity(texts="wake me up") == before.familiarity(texts="wake me up")


@pytest.mark.parametrize("role", ["encoder", "classifier"])
@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}},
        {"attn_implementation": "someone/kernel"},
        {"quantization_config": {"quant_method": "mxfp4"}},
    ],
)
def test_a_models_own_code_is_never_run(tiny_bert, tmp_path, role, settings):
    folder = tiny_bert()
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    backend = "torch" if role == "encoder" else None
    with pytest.raises(CognizanceError, match=r"\bcode\b"):
        Recognizer(**{role: folder}, backend=backend).encode(texts="hello")
    assert not (tmp_path / "ran").exists()


def test_a_module_of_a_models_own_is_refused(tiny_bert):
    folder = tiny_bert()
    (folder / "modules.json").write_text(
        '[{"idx": 0, "name": "0", "path": "", "type": "own.Part"}]'
    )
    with pytest.raises(CognizanceError, match="code of its own"):
        Recognizer(encoder=folder).encode(texts="hello")


def test_pickled_and_untrained_weights_are_refused(tiny_bert):
    folder = tiny_bert(kind="BertModel")
    with pytest.raises(CognizanceError, match="lacks trained weights for classifier"):
        Recognizer(classifier=folder).encode(texts="hello")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(CognizanceError, match="pickled ones are never loaded"):
        Recognizer(encoder=folder).encode(texts="hello")


def test_the_wrong_kind_of_input_is_refused(intents):
    numbers = Recognizer("max_logit").calibrate(
        logits=np.random.default_rng(0).normal(size=(60, 3))
    )
    for call, cause in [
        (lambda: intents.decide(images=[b""]), "reads texts, not images"),
        (lambda: intents.decide(texts=["a"], logits=[[1, 2]]), "on its own"),
        (lambda: numbers.decide(texts=["a"]), "has no encoder"),
        (lambda: Recognizer(encoder=MINILM).fit(embeddings=[[1.0]], labels=[0]), "learns from"),
        (lambda: Recognizer(encoder=object()), "name or its folder"),
    ]:
        with pytest.raises(CognizanceError, match=cause):
            call()
