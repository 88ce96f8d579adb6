import os

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Graph:
    """An exported file in ONNX Runtime."""

    def __init__(self, path):
        import onnxruntime

        self.path, self.session = path, onnxruntime.InferenceSession(path)
        kinds = {"tensor(float)": np.float32, "tensor(double)": np.float64}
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
