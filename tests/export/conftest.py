import base64
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cognizance.encoders.runtime import onnx_runtime


class Graph:
    """An exported file in ONNX Runtime."""

    def __init__(self, path):
        self.path, self.session = path, onnx_runtime().InferenceSession(path)
        kinds = {
            "tensor(float)": np.float32,
            "tensor(double)": np.float64,
            "tensor(int64)": np.int64,
        }
        self.inputs = {each.name: kinds[each.type] for each in self.session.get_inputs()}

    def typed(self, rows):
        with np.errstate(over="ignore"):
            return {name: np.asarray(rows[name], kind) for name, kind in self.inputs.items()}

    def __call__(self, **rows):
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, self.typed(rows)), strict=True))


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    def export(recognizer, **options):
        path = tmp_path_factory.mktemp("graph") / "model.onnx"
        recognizer.export(path, **options)
        return Graph(path)

    return export


@pytest.fixture(scope="session")
def node_project(tmp_path_factory):
    """A folder in which `onnxruntime-web` is installed."""
    if not (npm := shutil.which("npm")):
        pytest.skip("needs node and npm on PATH")
    folder = tmp_path_factory.mktemp("node")
    shutil.copytree(Path(__file__).parent / "node", folder, dirs_exist_ok=True)
    options = "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"
    subprocess.run([npm, "install", *options], cwd=folder, check=True)
    yield folder
    shutil.rmtree(folder / "node_modules")


@pytest.fixture
def in_node(node_project):
    """Runs pairs of a graph and its inputs in Node.js."""

    def packed(values):
        data = base64.b64encode(values.tobytes()).decode()
        return {"type": values.dtype.name, "dims": values.shape, "bytes": data}

    def unpacked(type, dims, data):
        return np.array(data, object if type == "string" else type).reshape(dims)

    def run(pairs):
        asked = [
            {"path": str(graph.path), "inputs": {name: packed(rows[name]) for name in rows}}
            for graph, rows in pairs
        ]
        printed = subprocess.check_output(
            ["node", "decide.js"], cwd=node_project, input=json.dumps(asked), encoding="utf-8"
        )
        return [{name: unpacked(**one[name]) for name in one} for one in json.loads(printed)]

    return run
