import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from cognizance import CognizanceError, Recognizer, load
from cognizance.modelfile import container
from cognizance.scorers import Cognizance, Needs

RNG = np.random.default_rng(0)
TRAIN, HELD_OUT = RNG.normal(size=(2, 100, 4))
LABELS = np.where(TRAIN[:, 0] > 0, "007", "<b>")


def made(scorer="auto"):
    return Recognizer(scorer).fit(embeddings=TRAIN, labels=LABELS).calibrate(embeddings=HELD_OUT)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.cog"
    made().save(path)
    with safe_open(path, "np") as file:
        return path, file.metadata(), load_file(path)


class Box:
    """A user's own scorer: the room left inside the training rows' bounding box."""

    needs = Needs.EMBEDDINGS

    def fit(self, training):
        self.low, self.high = training.embeddings.min(0), training.embeddings.max(0)
        return self

    def familiarity(self, batch):
        return np.minimum(batch.embeddings - self.low, self.high - batch.embeddings).min(1)


@pytest.mark.parametrize(("scorer", "own"), [(Box(), Box), (Cognizance(np.cosh), np.cosh)])
def test_own_code_is_recorded_by_name_and_passed_to_load(scorer, own, tmp_path):
    recognizer = made(scorer)
    recognizer.save(tmp_path / "own.cog")
    with pytest.raises(CognizanceError, match=f"your own '{own.__name__}'"):
        load(tmp_path / "own.cog")
    again = load(tmp_path / "own.cog", custom=[own]).decide(embeddings=2 * TRAIN)
    assert again.to_records() == recognizer.decide(embeddings=2 * TRAIN).to_records()


def test_another_function_of_the_same_name_is_refused(tmp_path):
    made(Cognizance(lambda a: a**2)).save(tmp_path / "own.cog")
    with pytest.raises(CognizanceError, match="does not reproduce"):
        load(tmp_path / "own.cog", custom=[lambda a: a**4])


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def interrupted(tensors, path, metadata):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    (tmp_path / "model.cog").write_bytes(b"earlier")
    monkeypatch.setattr(container, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        made().save(tmp_path / "model.cog")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_wrong_file_is_refused_saying_which(saved, tmp_path):
    original, metadata, tensors = saved
    path = tmp_path / "wrong.cog"
    for write, cause in [
        (lambda: None, "no model file"),
        (lambda: path.write_bytes(original.read_bytes()[:-9]), "truncated"),
        (lambda: path.write_bytes(original.read_bytes()[:40]), "truncated"),
        (lambda: path.write_bytes(pickle.dumps(LABELS)), "not a cognizance model"),
        (lambda: save_file(tensors, path), "foreign safetensors"),
        (lambda: save_file(tensors, path, metadata | {"format_version": "3"}), "version 3, newer"),
    ]:
        write()
        with pytest.raises(CognizanceError, match=cause):
            load(path)


@settings(max_examples=200)
@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_is_refused_or_harmless(saved, place, junk):
    content = bytearray(saved[0].read_bytes())
    at = int(place**2 * len(content))
    content[at : at + len(junk)] = junk
    (path := saved[0].with_name("damaged.cog")).write_bytes(content)
    try:
        damaged = load(path)
    except CognizanceError:
        return
    expected = load(saved[0]).decide(embeddings=TRAIN).to_records()
    assert damaged.decide(embeddings=TRAIN).to_records() == expected


def places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=300)
@given(st.data())
def test_an_edited_file_with_a_right_checksum_gives_a_result_or_a_refusal(saved, data):
    _, metadata, tensors = saved
    document = json.loads(metadata["document"])
    node, key = data.draw(st.sampled_from(list(places(document))))
    others = [{"array": name} for name in tensors]
    node[key] = data.draw(st.sampled_from([None, -1, 0, 1e300, "x", [], {"tuple": []}, *others]))
    text, path = json.dumps(document), saved[0].with_name("edited.cog")
    edits = {"document": text, "checksum": container._checksum(text, tensors)}
    save_file(tensors, path, metadata | edits)
    try:
        recognizer = load(path)
        results = recognizer.decide(embeddings=TRAIN), recognizer.explain(embeddings=TRAIN)
    except CognizanceError:
        return
    assert [len(result) for result in results] == [len(TRAIN)] * 2
