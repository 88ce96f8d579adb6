import json

import numpy as np
import pytest

from cognizance import Recognizer
from cognizance.encoders.runtime import onnx_runtime

pytest.importorskip("spox")

PROBABILITIES = np.random.default_rng(0).dirichlet([1, 1, 1], 500).astype(np.float32)


@pytest.fixture
def model(cli):
    Recognizer("max_softmax").calibrate(probabilities=PROBABILITIES).save("model.cog")
    return "model.cog"


def test_export_says_what_the_graph_takes_and_keeps_the_promise_asked_for(cli, model):
    status, out, _ = cli("export", model, "-o", "model.onnx", "--false-rejection", "30%")
    assert status == 0
    assert "float32, rows x 3: probabilities" in out
    assert "text, rows x 1" in out
    assert "at most 30%" in out
    session = onnx_runtime().InferenceSession("model.onnx")
    (known,) = session.run(["known"], {"logits": PROBABILITIES})
    assert 0.25 < np.mean(~known) < 0.3
    facts = json.loads(cli("export", model, "-o", "graph.json", "--json").out)
    assert (facts["outputs"]["label"], facts["output"]) == ("text, rows", "graph.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "model.cog"], "is also an input"),
        (["-o", "nowhere/model.onnx"], "does not exist"),
        (["-o", "model.onnx", "--tokens"], "Fit on texts with --backend=onnx-int8"),
    ],
)
def test_refusals(cli, model, arguments, message, tmp_path):
    status, _, err = cli("export", model, *arguments)
    assert (status, message in err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == [model]
