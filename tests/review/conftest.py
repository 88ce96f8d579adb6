import csv
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cognizance import Recognizer, load
from cognizance.cli import run
from cognizance.review.server import ReviewServer
from cognizance.review.session import Session

KINDS = ["card", "loan", "<b>transfer</b>", "refund", "spam"]


def requests(n, n_kinds, seed):
    """Rows whose text starts with their kind. The first three kinds are known."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_kinds, size=n)
    frame = pd.DataFrame(8 * np.eye(6)[y] + rng.normal(size=(n, 6))).add_prefix("embedding_")
    texts = [f"{KINDS[kind]} {at}" for at, kind in enumerate(y)]
    return frame.assign(id=[f"r{at}" for at in range(n)], text=texts, label=np.take(KINDS, y))


@pytest.fixture(scope="session")
def _model(tmp_path_factory):
    train, path = requests(150, 3, 0), tmp_path_factory.mktemp("model") / "m.cog"
    data = {"embeddings": train.filter(like="embedding"), "labels": train.label, "ids": train.id}
    Recognizer().fit_calibrate(**data).save(path)
    return path.read_bytes()


@pytest.fixture
def traffic():
    return requests(400, 5, 1)


@pytest.fixture
def cli(_model, traffic, tmp_path, monkeypatch, capsys):
    """Run a command in a folder that has m.cog, train.csv and traffic.csv."""
    monkeypatch.chdir(tmp_path)
    Path("m.cog").write_bytes(_model)
    requests(150, 3, 0).to_csv("train.csv", index=False)
    traffic.to_csv("traffic.csv", index=False)

    def call(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run(line.split())
        return stop.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture
def rows_of():
    def read(path="r.csv"):
        with Path(path).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def serve():
    """Start a real server on a file of reviews."""
    with ExitStack() as stack:

        def start(path="r.csv", model="m.cog", training=None):
            server = stack.enter_context(ReviewServer(Session(load(model), Path(path), training)))
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return server

        yield start
