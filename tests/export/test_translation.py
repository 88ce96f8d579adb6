"""What is refused, and that nothing is exported wrongly."""

import subprocess
import sys
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

import cognizance
from cognizance import CognizanceError, Recognizer
from cognizance.export import building
from cognizance.export.translation import translation
from cognizance.modelfile.document import _TYPES
from cognizance.recognizer import rules
from cognizance.scorers import SCORERS, Cognizance, Mahalanobis, MaxLogit, Needs, Scaled, SoftMin

EXPORTED = {"auto", "cognizance", "max_softmax", "max_logit", "entropy", "gen"}
Y = np.arange(400) % 3
ROWS = np.abs(4 * np.eye(3, 6)[Y] + np.random.default_rng(0).normal(size=(400, 6)))


def calibrated(scorer="auto", **options):
    recognizer = Recognizer(scorer, **options)
    recognizer.fit(embeddings=ROWS[:200], labels=Y[:200], head=(np.eye(3, 6), None))
    return recognizer.calibrate(embeddings=ROWS[200:])


def test_every_scorer_stage_head_and_rule_is_translated_or_refused():
    source = Path(cognizance.__file__).parent
    for path in source.rglob("*.py"):
        if "@stored(" in path.read_text("utf-8"):
            import_module(".".join(path.relative_to(source.parent).with_suffix("").parts))

    def decides(kind):
        is_scorer = hasattr(kind, "needs") and hasattr(kind, "familiarity")
        return is_scorer or any(hasattr(kind, m) for m in ("apply", "logits_of", "needs_posterior"))

    own_rules = [each for each in vars(rules).values() if isinstance(each, type)]
    kinds = {kind for kind in (*_TYPES.values(), *own_rules) if decides(kind)}
    assert {"Vote", "Vim", "Taught", "KernelHead", "LeastRiskRule"} <= {k.__name__ for k in kinds}
    assert kinds - translation.registry.keys() == set(), "Register these in cognizance.export."


@dataclass(frozen=True)
class LeastLogit(MaxLogit):
    def familiarity(self, batch):
        return batch.logits.min(1)


class Length:
    needs = Needs.EMBEDDINGS

    def familiarity(self, batch):
        return batch.norm


@pytest.mark.parametrize(
    ("scorer", "named"),
    [
        *((name, f"the scorer {name}") for name in SCORERS if name not in EXPORTED),
        (SoftMin({"a": Scaled(MaxLogit()), "b": Scaled(Mahalanobis())}), "the scorer mahalanobis"),
        (Cognizance(np.tanh), "cognizance with your own function tanh"),
        (LeastLogit(), "your own scorer LeastLogit"),
        (Length(), "your own scorer Length"),
    ],
)
def test_other_scorers_are_refused_by_name(scorer, named, tmp_path):
    (path := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(CognizanceError, match=f"^Cannot export {named}\\. .* Fit with one of"):
        calibrated(scorer).export(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["a\0", "a\ud800"], ids=ascii)
def test_a_class_that_is_no_valid_text_is_refused(name, tmp_path):
    recognizer = Recognizer(classes=[name, "a", "b"]).calibrate(logits=ROWS[:, :3])
    with pytest.raises(CognizanceError, match="that ONNX cannot hold"):
        recognizer.export(tmp_path / "model.onnx")


@pytest.mark.parametrize(("tokens", "message"), [(False, "auto for tables"), (True, "token ids")])
def test_a_raw_table_is_refused(tokens, message, tmp_path):
    recognizer = Recognizer().fit_calibrate(table={"a": ROWS[:, 0], "b": ROWS[:, 1]}, labels=Y)
    with pytest.raises(CognizanceError, match=message):
        recognizer.export(tmp_path / "model.onnx", tokens=tokens)


def test_a_stage_without_a_translation_is_refused(tmp_path):
    class Idle:
        name, classes, revises_classes = "an idle stage", (), False

        def apply(self, batch, outputs):
            return outputs

    recognizer = Recognizer.of(replace(calibrated().model, stages=(Idle(),)))
    with pytest.raises(CognizanceError, match="Cannot export a recognizer with an idle stage"):
        recognizer.export(tmp_path / "model.onnx")


def test_a_graph_that_differs_from_python_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(Cognizance, "familiarity", lambda self, batch: batch.top_logit)
    with pytest.raises(CognizanceError, match=r"of its own rows, the graph's .* is not Python's"):
        calibrated("cognizance").export(tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_a_recognizer_without_a_cutoff_and_one_too_large_are_refused(tmp_path, monkeypatch):
    with pytest.raises(CognizanceError, match="Call calibrate"):
        Recognizer().fit(embeddings=ROWS, labels=Y).export(tmp_path / "model.onnx")
    monkeypatch.setattr(building, "MOST_BYTES", 1000)
    with pytest.raises(CognizanceError, match=r"an ONNX file holds .* Auto\(most_rows=\)"):
        calibrated().export(tmp_path / "model.onnx")


@pytest.mark.filterwarnings("ignore::cognizance.CognizanceWarning")
@pytest.mark.parametrize("scorer", ["auto", "max_softmax", "entropy", "gen"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_tie_at_the_cutoff_stay_known(scorer, seed, exported):
    """Like a decision tree, this classifier gives nearly all rows the same scores."""
    random = np.random.default_rng(seed)
    leaves = np.log([[0.5, 0.3 + seed / 100, 0.2 - seed / 100], [0.9, 0.06, 0.04]]) + 0.7
    recognizer = Recognizer(scorer).calibrate(logits=leaves[(random.random(400) < 0.1) * 1])
    found = exported(recognizer)(logits=leaves)
    assert found["known"].tolist() == [True, True]
    assert found["p_value"].tolist() == recognizer.decide(logits=leaves).p_value.tolist()


def test_the_file_is_standard_onnx_without_ids(tmp_path):
    ids = [f"patient {at}" for at in range(400)]
    recognizer = Recognizer().fit_calibrate(embeddings=ROWS, labels=10 * Y, ids=ids)
    recognizer.export(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 18)]
    assert {each.key: each.value for each in model.metadata_props}["classes"] == "[0, 10, 20]"
    assert b"patient" not in path.read_bytes()


def test_nothing_else_needs_the_extra():
    code = """if True:
        import sys
        sys.modules["spox"] = None
        import numpy as np, cognizance.cli
        logits = np.random.default_rng(0).normal(size=(100, 3))
        recognizer = cognizance.Recognizer("max_logit").calibrate(logits=logits)
        assert not {"cognizance.export", "onnx", "onnxruntime"} & sys.modules.keys()
        recognizer.export("never.onnx")
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "This needs the export extra, since spox" in result.stderr
