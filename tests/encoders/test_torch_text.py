"""Text models of many architectures, against what their own libraries compute."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from typer.testing import CliRunner

from cognizance import CognizanceError, CognizanceWarning, Recognizer, load
from cognizance.adapters.torch import extract
from cognizance.cli import app

WORDS = ["<s>", "<pad>", "</s>", "<unk>", "wake", "me", "up", "the", "fox", "query", ":"]
TEXTS = ["wake me up", "wake </s> me", "the fox " * 400, "up", "me <pad> up </s> </s>"]
LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
SIZES = {
    "Bart": {"d_model": 8, "max_position_embeddings": 40}
    | {f"{half}coder_{n}": 1 for half in ("en", "de") for n in ("layers", "attention_heads")},
    "XLNet": {"d_model": 8, "n_layer": 1, "n_head": 1, "d_inner": 8},
    "GPT2": LAYERS | {"n_positions": 40},
    "Roberta": LAYERS | {"max_position_embeddings": 40},
    "FNet": {"hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 40},
}


def words():
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def saved(folder, family, kind, **settings):
    torch.manual_seed(0)
    sizes = SIZES[family] | {"vocab_size": len(WORDS), "initializer_range": 0.5}
    getattr(transformers, family + kind)(
        getattr(transformers, f"{family}Config")(**sizes)
    ).save_pretrained(folder)
    tokenizer = words()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        unk_token="<unk>",
        pad_token=None if family == "GPT2" else "<pad>",
        padding_side="left" if family == "XLNet" else "right",
        **settings,
    ).save_pretrained(folder)
    return folder


def encoded(texts, **settings):
    settings |= {"backend": "torch"} if "encoder" in settings else {}
    return Recognizer(**settings).encode(texts=texts)["texts"]


def most_tokens(rows):
    return next(iter(rows.raw.encoder.describe().values()))["most_tokens"]


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize("family", SIZES)
def test_a_classifier_gives_each_text_what_transformers_gives_it_alone(tmp_path, family):
    folder = saved(tmp_path, family, "ForSequenceClassification")
    rows = encoded(TEXTS, classifier=folder)
    settings = {"function_to_apply": "none", "truncation": True, "max_length": most_tokens(rows)}
    own = transformers.pipeline("text-classification", str(folder), top_k=None, **settings)
    for logits, scores in zip(rows.logits, own(TEXTS), strict=True):
        expected = [each["score"] for each in sorted(scores, key=lambda each: each["label"])]
        assert logits == pytest.approx(expected, abs=1e-4)
    assert rows.truncated.tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("family", SIZES)
def test_an_encoder_gives_each_text_the_mean_of_its_tokens(tmp_path, family):
    folder = saved(tmp_path, family, "Model")
    rows = encoded(TEXTS, encoder=folder)
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for text, embedding in zip(TEXTS, rows.embeddings, strict=True):
        ids = tokenizer(text, truncation=True, max_length=most_tokens(rows), return_tensors="pt")
        own = model(ids.input_ids).last_hidden_state[0].mean(0).detach().numpy()
        assert embedding == pytest.approx(own, abs=1e-4)


def test_a_text_on_which_the_model_fails_is_the_only_one_lost(tmp_path):
    folder = saved(tmp_path, "Roberta", "Model", extra_special_tokens=["<new>"])
    rows = encoded(["wake me", "wake <new>", "up"], encoder=folder)
    assert list(rows.problems) == [1]
    assert "the model fails on it" in rows.problems[1]
    own = SentenceTransformer(str(folder)).encode(["wake me", "up"])
    assert rows.embeddings[[0, 2]] == pytest.approx(own, abs=1e-5)


@pytest.mark.parametrize("role", ["encoder", "classifier"])
def test_a_decision_says_whether_its_text_was_cut(tiny_bert, queries, role):
    texts, labels = queries
    recognizer, long = Recognizer(**{role: tiny_bert()}), "rain " * 31  # with [CLS] and [SEP], 33
    with pytest.warns(CognizanceWarning, match=r"2 of the 80 training texts were cut.* 32 tokens"):
        recognizer.fit(texts=[long, long, *texts[2:80]], labels=labels[:80])
    with pytest.warns(CognizanceWarning, match="1 of the 80 calibration texts were cut"):
        recognizer.calibrate(texts=[long + "now", *texts[81:160]])
    gap = "rain" + " " * 5000
    cases = {"rain " * 30: False, long: True, gap: False, gap + "now": True, None: False}
    decisions = recognizer.decide(texts=list(cases), keep_invalid=True)
    assert decisions.truncated.tolist() == list(cases.values())


def test_a_text_is_cut_if_either_model_cuts_it(tiny_bert, tmp_path):
    folder = saved(tmp_path / "short", "Roberta", "Model", model_max_length=8)
    rows = encoded(["up " * 6, "up " * 7], encoder=folder, classifier=tiny_bert())
    assert rows.truncated.tolist() == [False, True]


def test_a_tokenizer_that_keeps_the_end_gets_the_end(tmp_path):
    folder = saved(tmp_path, "Roberta", "Model", model_max_length=8, truncation_side="left")
    text = "the fox " * 200 + "wake me up"
    own = SentenceTransformer(str(folder)).encode([text])
    assert encoded([text], encoder=folder).embeddings == pytest.approx(own, abs=1e-5)


def test_static_embeddings(tmp_path):
    tokenizer = words()
    tokenizer.enable_truncation(4)
    model = SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, embedding_dim=4)])
    model.save(str(tmp_path), create_model_card=False)
    texts = ["wake me", "wake me up", "zebra"]
    rows = encoded(texts, encoder=tmp_path, prompt="query: ")
    assert rows.embeddings[:2] == pytest.approx(model.encode(texts[:2], prompt="query: "))
    assert (rows.truncated.tolist(), rows.scored.tolist()) == ([0, 1, 0], [1, 1, 0])


def test_a_regression_model_is_no_classifier(tiny_bert):
    change((folder := tiny_bert()) / "config.json", problem_type="regression")
    with pytest.raises(CognizanceError, match="problem_type is 'regression'"):
        encoded("wake me", classifier=folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with pytest.raises(CognizanceError, match="problem_type is 'regression'"):
        extract(model, torch.tensor([[2, 6, 3]]))
    assert encoded("wake me", encoder=folder).embeddings.shape == (1, 16)


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_multi_label_model_is_read_by_sigmoids(tiny_bert, queries, tmp_path, fitted, beside):
    change((folder := tiny_bert()) / "config.json", problem_type="multi_label_classification")
    recognizer, texts = (
        Recognizer(classifier=folder, encoder=folder if beside else None),
        queries[0],
    )
    if fitted:
        recognizer.fit(texts=texts[:80])
    recognizer.calibrate(texts=texts[80:160]).save(tmp_path / "m.cog")
    decisions = load(tmp_path / "m.cog").decide(texts=texts[160:])
    own = transformers.pipeline("text-classification", str(folder))(texts[160:])
    assert decisions.best_guess.tolist() == [each["label"] for each in own]
    assert decisions.class_probability == pytest.approx([each["score"] for each in own], abs=1e-5)


def test_extract_asks_before_it_gives_the_logits_of_sigmoids(tiny_bert):
    change((folder := tiny_bert()) / "config.json", problem_type="multi_label_classification")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokens = torch.tensor([[2, 6, 3]])
    with pytest.raises(CognizanceError, match="Pass sigmoid=True"):
        extract(model, tokens)
    own = model(tokens).logits.detach().numpy()
    assert extract(model, tokens, sigmoid=True)["logits"] == pytest.approx(own)


def test_a_single_logit_is_read_by_its_sigmoid(tiny_bert, queries):
    config = transformers.AutoConfig.from_pretrained(folder := tiny_bert())
    config.num_labels = 1
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    texts = queries[0][:60]
    decisions = Recognizer(classifier=folder).calibrate(texts=texts).decide(texts=texts)
    own = [
        each["score"] for each in transformers.pipeline("text-classification", str(folder))(texts)
    ]
    chosen = decisions.class_probability
    assert np.where(decisions.best_guess == 1, chosen, 1 - chosen) == pytest.approx(own, abs=1e-5)


def without(weights, lost):
    kept = {key: value.clone() for key, value in load_file(weights).items() if lost not in key}
    save_file(kept | {"other": torch.zeros(1)}, weights, {"format": "pt"})


@pytest.mark.parametrize("lost", ["", "layer.0.output.dense.bias", "embeddings.LayerNorm"])
def test_an_encoder_that_lacks_weights_is_refused(tiny_bert, lost):
    without((folder := tiny_bert(kind="BertModel")) / "model.safetensors", lost)
    with pytest.raises(CognizanceError, match="lacks trained weights"):
        encoded("wake me", encoder=folder)


def test_weights_that_are_never_used_may_be_missing(tiny_bert):
    folder = tiny_bert(kind="BertForMaskedLM")
    own = SentenceTransformer(str(folder)).encode(["wake me"])
    assert encoded("wake me", encoder=folder).embeddings == pytest.approx(own, abs=1e-5)


def test_weights_are_checked_behind_a_router(tiny_bert, tmp_path):
    routes = [[modules.Transformer(str(tiny_bert())), modules.Pooling(16)] for _ in range(2)]
    model = SentenceTransformer(modules=[modules.Router.for_query_document(*routes)])
    model.save(str(folder := tmp_path / "routed"), create_model_card=False)
    own = model.encode(["wake me"])
    assert encoded("wake me", encoder=folder).embeddings == pytest.approx(own, abs=1e-5)
    without(folder / "document_0_Transformer/model.safetensors", "attention")
    with pytest.raises(CognizanceError, match="lacks trained weights"):
        encoded("wake me", encoder=folder)


def test_a_chat_template_is_fetched_and_applied(tmp_path, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    template = "{% for m in messages %}query : {{ m['content'] }} </s>{% endfor %}"
    base = saved(tmp_path / "base", "Roberta", "Model", chat_template=template, model_max_length=8)
    (model := SentenceTransformer(str(base))).save(str(tmp_path / "hub"), create_model_card=False)
    files = [path for path in (tmp_path / "hub").rglob("*") if path.is_file()]
    assert any(path.suffix == ".jinja" for path in files)

    def download(name, revision, allow_patterns):
        for path in {*files} - {*filter_repo_objects(files, allow_patterns=allow_patterns)}:
            path.unlink()
        return tmp_path / "hub"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    texts = ["up " * 5, "up " * 6]
    rows = encoded(texts, encoder="someone/chatty")
    assert rows.embeddings == pytest.approx(model.encode(texts), abs=1e-5)
    assert rows.truncated.tolist() == [False, True]


def test_a_prompt_is_applied_and_recorded(tmp_path, queries):
    name, lines = "intfloat/e5-small-v2", [f'"{t}",{y}' for t, y in zip(*queries, strict=True)]
    (table := tmp_path / "queries.csv").write_text("\n".join(["text,label", *lines]))
    options = ["--text-column", "text", "--encoder", name, "--prompt", "query: "]
    options += ["--backend", "torch"]
    result = CliRunner().invoke(app, ["fit", str(table), *options, "-o", str(tmp_path / "m.cog")])
    assert result.exit_code == 0, result.output
    recognizer = load(tmp_path / "m.cog")
    assert recognizer.describe()["encoder"]["prompt"] == "query: "
    rows = recognizer.encode(texts=["wake me up", "🙂"])["texts"]
    own = SentenceTransformer(name).encode("query: wake me up")
    assert rows.embeddings[0] == pytest.approx(own, abs=1e-5)
    assert rows.scored.tolist() == [True, False]
    for other in (recognizer, Recognizer(encoder=name, prompt="query: ", backend="torch")):
        with pytest.raises(CognizanceError, match="another model"):
            other.encode(texts=encoded("wake me up", encoder=name))


@pytest.mark.parametrize(("given", "used"), [(None, "query: "), ("", None), ("fox ", "fox ")])
def test_a_models_own_prompt_is_the_default(tmp_path, given, used):
    base = saved(tmp_path / "base", "Roberta", "Model", model_max_length=8)
    model = SentenceTransformer(str(base), prompts={"q": "query: "}, default_prompt_name="q")
    model.save(str(tmp_path / "own"), create_model_card=False)
    texts = ["up " * 4, "up " * 5]
    rows = encoded(texts, encoder=tmp_path / "own", prompt=given)
    assert rows.raw.encoder.describe()["encoder"].get("prompt") == used
    assert rows.embeddings == pytest.approx(model.encode(texts, prompt=used or ""), abs=1e-5)
    assert rows.truncated.tolist() == [False, given is None]


def test_a_prompt_that_nothing_would_use_is_refused():
    with pytest.raises(CognizanceError, match="not for a classifier"):
        Recognizer(classifier="some/model", prompt="query: ")
    with pytest.raises(CognizanceError, match="not with images"):
        Recognizer(prompt="query: ").encode(images=[b""])
    with pytest.raises(CognizanceError, match="A prompt is a text"):
        Recognizer(prompt=["query: "])
