import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cognizance import Recognizer

COMMAND = str(Path(sys.executable).with_name("cognizance"))


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Server:
    """`cognizance serve` in a process of its own, on a free loopback port."""

    until = staticmethod(until)

    def __init__(self, model, *arguments, token="", cwd=None, **environment):
        self.model, self._log = model, model.with_suffix(".log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [COMMAND, "serve", model, "--port", "0", *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=os.environ | {"COGNIZANCE_TOKEN": token} | environment,
            )
        until(lambda: "Serving" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url, self.port = re.search(r"http://127\.0\.0\.1:(\d+)", self.log).group(0, 1)
        # A connection for each request, so that all workers get some.
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            limits=httpx.Limits(max_keepalive_connections=0),
            timeout=120,
            trust_env=False,
        )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def decide(self, query="", **fields):
        body = {name: np.asarray(value).tolist() for name, value in fields.items()}
        return self.http.post(f"/decide?{query}" if query else "/decide", json=body)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"cognizance_{name}" and s.labels == labels
        )

    def close(self):
        self.http.close()
        self.process.terminate()
        self.process.wait(120)


@pytest.fixture(scope="session")
def world():
    """Three classes in six columns. The last 20 of the 200 queries are far from all of them."""
    random = np.random.default_rng(0)
    centres, classes = 4 * np.eye(3, 6), np.array(["<b>cat", "007", "unknown"])

    def draw(n):
        index = random.integers(3, size=n)
        return (centres[index] + random.normal(size=(n, 6))).astype(np.float32), classes[index]

    train, labels = draw(600)
    recognizer = Recognizer(classes=classes).fit(
        embeddings=train, labels=labels, head=(centres, np.zeros(3))
    )
    recognizer.calibrate(embeddings=draw(600)[0])
    queries = draw(200)[0]
    queries[-20:, 3:] += 25
    return SimpleNamespace(
        recognizer=recognizer, queries=queries, centres=centres, draw=draw, command=COMMAND
    )


@pytest.fixture(scope="session")
def server(world, tmp_path_factory):
    model = tmp_path_factory.mktemp("served") / "model.cog"
    world.recognizer.save(model)
    running = Server(model, "--workers", 2, "--max-rows", 500, "--max-body", 1, "--allow-explain")
    yield running
    running.close()


@pytest.fixture
def start(tmp_path):
    """Start a server for one test."""
    with ExitStack() as stack:

        def start_(recognizer, *arguments, **settings):
            recognizer.save(tmp_path / "model.cog")
            running = Server(tmp_path / "model.cog", *arguments, **settings)
            stack.callback(running.close)
            return running

        yield start_
