"""`tune=True`: what it learns, which rows it may see, and how the result is kept."""

import copy
import itertools
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cognizance import CognizanceError, Recognizer, load
from cognizance.cli import run
from cognizance.recognizer import tuning

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
training = pytest.importorskip("cognizance.encoders.training")

TOPICS = ["rain", "alarm", "music", "pizza", "train", "money", "movie", "hotel"]
FILLERS = ["please", "now", "again", "maybe", "some", "my", "the", "new", "old", "that"]
DAYS = ["monday", "tuesday", "friday"]


def by_day(n, seed=0):
    """Distinct texts whose class is their day, which says far less than their other words."""
    every = list(itertools.product(FILLERS, TOPICS, TOPICS, DAYS))
    rows = np.random.default_rng(seed).permutation(every)[:n]
    return [" ".join(row) for row in rows], rows[:, -1].tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small random encoder."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TOPICS, *FILLERS, *DAYS]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder := tmp_path_factory.mktemp("encoder"))
    vocabulary = {token: at for at, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=16).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tuned(folder):
    texts, labels = by_day(400)
    recognizer = Recognizer(encoder=folder, backend="onnx", tune=True)
    return recognizer.fit(texts=texts[:300], labels=labels[:300]).calibrate(texts=texts[300:])


def embeddings(recognizer, texts):
    return recognizer.encode(texts=texts)["texts"].embeddings


def test_every_backend_runs_the_network_that_was_trained(folder, monkeypatch, tmp_path):
    texts, labels = by_day(200)
    trained, factors = [], training._Classifier.factors

    def keeping(self):
        trained.append(self.encoder.encode(texts[:9]))
        return factors(self)

    monkeypatch.setattr(training._Classifier, "factors", keeping)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # as on a CPU without bfloat16
    frozen = embeddings(Recognizer(encoder=folder, backend="onnx"), texts[:9])
    for backend, error in [("torch", 1e-5), ("onnx", 1e-5), ("onnx-int8", 0.005)]:
        recognizer = Recognizer(encoder=folder, backend=backend, tune=True)
        recognizer.fit(texts=texts[:150], labels=labels[:150]).calibrate(texts=texts[150:])
        recognizer.save(tmp_path / "tuned.cog")
        found = embeddings(load(tmp_path / "tuned.cog"), texts[:9])
        assert found == pytest.approx(trained[-1], abs=error)
        assert np.abs(found - frozen).max() > 2 * error
    assert np.array_equal(embeddings(Recognizer(encoder=folder, backend="onnx"), texts[:9]), frozen)


@pytest.mark.parametrize("ample", [False, True])
def test_no_row_is_scored_by_an_encoder_that_saw_its_group(folder, monkeypatch, ample):
    texts, labels = by_day(600 if ample else 150)
    groups = np.arange(len(texts)) // 2
    group_of, taught = dict(zip(texts, groups.tolist(), strict=True)), []
    train, left_out, held_out = training.train, tuning.left_out, tuning.held_out

    def training_on(folder, prompt, rows, title):
        taught.append({group_of[text] for text in rows.raw.items})
        return train(folder, prompt, rows, title)

    def marking(model, rows, *more):
        """A row that its encoder has seen gets a score that no other could."""
        found = left_out(model, rows, *more)
        seen = np.isin(groups[rows.ids[found.rows]], list(taught[-1]))
        return found._replace(parts=[np.where(seen, 1e6, part) for part in found.parts])

    def holding_out(model, rows, held, hopeless):
        assert not set(groups[rows.ids[held]]) & taught[-1]
        return held_out(model, rows, held, hopeless)

    monkeypatch.setattr(training, "train", training_on)
    monkeypatch.setattr(tuning, "held_out", holding_out)
    monkeypatch.setattr(tuning, "left_out", marking)
    monkeypatch.setattr(tuning, "_AMPLE", 200)
    recognizer = Recognizer(false_rejection=0.1, encoder=folder, tune=True)
    facts = recognizer.fit_calibrate(texts=texts, labels=labels, groups=groups).describe()

    assert facts["encoder"]["tuned_on"] == facts["training_rows"] > 0.7 * len(texts)
    if ample:
        assert (facts["basis"], len(taught)) == ("held-out", 1)
    else:
        scores = recognizer.model.calibration.scores
        assert (facts["basis"], len(scores), len(taught)) == ("cross-validation", 150, 6)
        assert scores.max() < 100


def test_order_copies_and_an_earlier_tuning_change_nothing(tuned):
    texts, labels = (values[:300] for values in by_day(400))
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    again = copy.copy(tuned).fit(texts=texts[::-1] + texts[:50], labels=labels[::-1] + labels[:50])
    drawn = random.random(), np.random.random(), torch.rand(1).item()
    assert embeddings(again, texts[:9]) == pytest.approx(embeddings(tuned, texts[:9]), abs=1e-6)
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    assert drawn == (random.random(), np.random.random(), torch.rand(1).item())


def test_threads_and_inference_mode_change_nothing(folder, tuned):
    texts, labels = (values[:300] for values in by_day(400))

    def tune(_):
        with torch.inference_mode():
            return embeddings(copy.copy(tuned).fit(texts=texts, labels=labels), texts[:9])

    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(tune, range(2)):
            assert found == pytest.approx(embeddings(tuned, texts[:9]), abs=1e-6)


def test_rows_from_before_or_after_tuning_are_not_mixed_up(folder, tuned):
    texts, labels = by_day(300)
    frozen = Recognizer(encoder=folder, backend="onnx")
    with pytest.raises(CognizanceError, match="encoded by another model"):
        tuned.decide(**frozen.encode(texts=texts))
    with pytest.raises(CognizanceError, match="encoded by another model"):
        frozen.fit_calibrate(**tuned.encode(texts=texts), labels=labels)
    with pytest.raises(CognizanceError, match="are training rows"):
        copy.copy(tuned).calibrate(texts=texts)


def test_a_changed_encoder_is_refused(folder, tuned, tmp_path):
    tuned.save(tmp_path / "tuned.cog")
    other = transformers.BertModel.from_pretrained(folder)
    other.encoder.layer[0].output.dense.weight.data += 0.01
    other.save_pretrained(shutil.copytree(folder, tmp_path / "other"))
    with pytest.raises(CognizanceError, match="not the model that was tuned"):
        load(tmp_path / "tuned.cog", encoder=tmp_path / "other").decide(texts="my pizza monday")


def test_what_cannot_be_tuned_is_refused(folder):
    texts, labels = by_day(60)
    for settings in ({"classifier": folder}, {"encoder": len}):
        with pytest.raises(CognizanceError, match="Only a Hugging Face encoder"):
            Recognizer(tune=True, **settings)
    numbers = np.random.default_rng(0).normal(size=(60, 3))
    for data in ({"embeddings": numbers}, {"table": {"x": numbers[:, 0]}}):
        with pytest.raises(CognizanceError, match="on labelled texts"):
            Recognizer(tune=True).fit_calibrate(**data, labels=labels)
    with pytest.raises(CognizanceError, match="on labelled texts"):
        Recognizer(tune=True).calibrate(logits=numbers)
    with pytest.raises(CognizanceError, match="these rows have fewer than two"):
        Recognizer(encoder=folder, tune=True).fit_calibrate(texts=texts)
    with pytest.raises(CognizanceError, match="outside one fold have fewer than two"):
        Recognizer(encoder=folder, tune=True).fit_calibrate(
            texts=texts, labels=labels, groups=[1] * 60
        )


def test_networks_that_cannot_be_tuned_are_refused(folder, tmp_path):
    texts, labels = by_day(60)
    shutil.copytree(folder, tmp_path / "gpt")
    config = transformers.GPT2Config(vocab_size=40, n_embd=8, n_layer=1, n_head=1, n_positions=16)
    transformers.GPT2Model(config).save_pretrained(tmp_path / "gpt")
    causes = {tmp_path / "gpt": "no linear layers", "Xenova/all-MiniLM-L6-v2": "an ONNX file"}
    for encoder, cause in causes.items():
        with pytest.raises(CognizanceError, match=f"Cannot tune.*{cause}"):
            Recognizer(encoder=encoder, tune=True).fit(texts=texts, labels=labels)


WITHOUT_PYTORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "sentence_transformers", "peft"]))
from cognizance import load
print(load("tuned.cog").decide(texts=sys.argv[1:]).familiarity.tolist())
"""
FAR_OFF = [
    "The mitochondria produce most of a cell's energy",
    "segmentation fault when freeing a linked list in C",
    "who painted the Mona Lisa",
    "asdf qwer zxcv",
    "tensile strength of annealed steel",
]


def test_a_pretrained_encoder_learns_the_classes_and_serves_without_pytorch(
    tmp_path, monkeypatch, capsys
):
    texts, labels = by_day(500)
    monkeypatch.chdir(tmp_path)
    for name, part in (("train.csv", slice(45)), ("held.csv", slice(45, 200))):
        rows = map(",".join, zip(texts[part], labels[part], strict=True))
        (tmp_path / name).write_text("\n".join(["text,label", *rows]))
    with pytest.raises(SystemExit) as stop:
        run(["fit", "train.csv", "--calibration", "held.csv", "--tune", "-o", "tuned.cog"])
    said = capsys.readouterr()
    assert not stop.value.code
    assert said.out.startswith("Wrote tuned.cog")
    assert "Tuning: 100%" in said.err

    recognizer = load("tuned.cog")
    frozen = Recognizer().fit(texts=texts[:45], labels=labels[:45]).calibrate(texts=texts[45:200])
    other_day = [f"{text.rpartition(' ')[0]} saturday" for text in texts[200:]]
    missed = [each.decide(texts=other_day).known.mean() for each in (recognizer, frozen)]
    assert missed[0] < missed[1] / 2
    assert np.mean(recognizer.decide(texts=texts[200:]).label == labels[200:]) > 0.93
    assert not recognizer.decide(texts=FAR_OFF).known.any()

    asked = [*FAR_OFF, *texts[200:205]]
    command = [sys.executable, "-c", WITHOUT_PYTORCH, *asked]
    served = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert served.strip() == str(recognizer.decide(texts=asked).familiarity.tolist())
