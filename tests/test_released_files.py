"""Files saved by a release must open, whole, in every later one. Never rewrite the fixtures."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import cognizance
from cognizance import Monitor, load

FOLDERS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))
MODELS = [path for folder in FOLDERS for path in sorted(folder.glob("*.cog"))]


def expected(path):
    return json.loads((path.parent / "expected.json").read_text())


def without_advice(facts):
    """What to do next for an added class may be worded anew. Its figures may not change."""
    return re.sub(r"for that, [^.]+", "", json.dumps(facts, sort_keys=True))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_model_gives_its_verdicts(path, tmp_path):
    recorded = expected(path)
    case, recognizer = recorded["models"][path.stem], load(path)
    data = case.get("rows") or {name: recorded["rows"][name] for name in case["takes"]}
    recognizer.save(tmp_path / "again.cog")
    for decisions in (recognizer.decide(**data), load(tmp_path / "again.cog").decide(**data)):
        assert decisions.label.tolist() == case["label"]
        if "outcome" in case:
            assert decisions.outcome.tolist() == case["outcome"]
            assert list(map(list, decisions.candidates)) == case["candidates"]
        for field, values in case["numbers"].items():
            np.testing.assert_allclose(getattr(decisions, field), values, 1e-3, 1e-3)
    facts = recognizer.describe()
    assert facts["promise"] == case["promise"]
    if "facts" in case:
        kept = {name: facts[name] for name in case["facts"]}
        assert without_advice(kept) == without_advice(case["facts"])
        why = recognizer.explain(**data, neighbors=2)
        assert why.objection.tolist() == case["objection"]
        assert case["nearest_id"] == (None if why.nearest_id is None else why.nearest_id.tolist())
        if "least_risk" in case:
            found = recognizer.decide(**data, penalties=(1, 4, 2))
            assert found.label.tolist() == case["least_risk"]
        assert recognizer.set_promise(false_rejection=0.2).cutoff == case["cutoff_at_20"]


def test_released_models_carry_on_from_every_state():
    folder, random = FOLDERS[0].with_name("format-1-states"), np.random.default_rng(0)
    means = np.array([[5, 0, 0, 0], [0, 5, 0, 0], [0, 0, 5, 0], [0, 0, 0, 7]])
    rows = means[np.arange(400) % 3] + random.normal(size=(400, 4))
    new = means[3] + random.normal(size=(100, 4))

    untrained = load(folder / "new.state")
    assert (untrained.scorer.name, untrained.false_rejection) == ("neighbors", 0.1)
    assert untrained.classes == ["a", "b", "c"]
    fitted = load(folder / "fitted.state").calibrate(embeddings=rows[:200])
    assert fitted.decide(embeddings=means).label.tolist() == [0, 1, 2, None]
    adapted = load(folder / "adapted-twice.cog").adapt(
        embeddings=np.r_[rows[:300], new], same_source=True
    )
    assert adapted.unknown_share == pytest.approx(0.25, abs=0.08)
    assert adapted.add_class(3, embeddings=new).decide(embeddings=means[3]).label == [3]
    texts = load(folder / "texts.cog")
    assert texts.columns == {"text": "query"}
    assert texts.model.held_out.always_unknown.sum() == 1


def test_models_of_format_2_carry_on():
    folder, random = FOLDERS[0].with_name("format-2"), np.random.default_rng(0)
    means = np.array([[5, 0, 0, 0], [0, 5, 0, 0], [0, 0, 5, 0], [0, 0, 0, 7]])
    rows = np.abs(means[np.arange(200) % 4] + random.normal(size=(200, 4)))
    labels = ["a", "b", "c", None] * 50

    untrained = load(folder / "new.state")
    assert (untrained.scorer.name, untrained.false_rejection) == ("neighbors", 0.1)
    fitted = load(folder / "fitted.state").calibrate(embeddings=rows, labels=labels)
    reviewed = load(folder / "reviewed.cog").update(embeddings=rows, labels=labels)
    for recognizer in (fitted, reviewed):
        assert recognizer.decide(embeddings=means + 0.8).label.tolist() == labels[:4]
    assert reviewed.unknown_share == pytest.approx(0.25, abs=0.02)
    fewer = load(folder / "few-rows.cog").remove_class("a")
    assert fewer.decide(embeddings=means + 0.8).label.tolist() == [None, "b", "c", None]


def test_every_stored_class_occurs_in_a_fixture():
    sources = Path(cognizance.__file__).parent.rglob("*.py")
    marked = re.compile(r'^@stored\("(\w+)"\)', re.MULTILINE)
    tags = {tag for source in sources for tag in marked.findall(source.read_text("utf-8"))}
    saved = b"".join(path.read_bytes() for folder in FOLDERS for path in folder.iterdir())
    found = {tag.decode() for tag in re.findall(rb'type\\": ?\\"(\w+)', saved)}
    assert len(tags) > 50
    assert tags - found == set()


@pytest.mark.parametrize(
    "folder", [one for one in FOLDERS if (one / "monitor.state").exists()], ids=lambda one: one.name
)
def test_a_released_monitor_carries_on(folder):
    monitor, recorded = Monitor.load(folder / "monitor.state"), expected(folder / "x")["monitor"]
    assert monitor.level == pytest.approx(recorded["level"])
    for _ in range(recorded["rejections_to_alarm"]):
        assert not monitor.alarm
        monitor.update(np.array([False]))
    assert monitor.alarm
