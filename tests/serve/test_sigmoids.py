import numpy as np
import pytest

from cognizance import Recognizer


def test_sigmoids_are_served(start):
    held = np.random.default_rng(0).uniform(0, 0.4, (99, 3)) + 0.6 * np.eye(3)[np.arange(99) % 3]
    server = start(Recognizer(classes=list("abc"), sigmoid=True).calibrate(probabilities=held))
    rows = [[0.8, 0.9, 0.7], [0.2, 0, 0], [0, 0, 0]]
    answer = server.http.post("/decide", json={"probabilities": rows}).json()["decisions"]
    assert [row["label"] for row in answer] == ["b", None, None]
    assert [row["class_probability"] for row in answer] == pytest.approx([0.9, 0.2, 0])
