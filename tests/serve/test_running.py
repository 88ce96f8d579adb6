import copy
import hashlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pytest

from cognizance import Recognizer
from cognizance.serve.arrow_bodies import write_arrow
from cognizance.serve.settings import ARROW

TOKEN = "a-token-for-this-test"
BODY = json.dumps({"embeddings": [[4, 0, 0, 0, 0, 0]]}).encode()


def open_request(server, length):
    """A request that the server has taken up, and whose body it awaits."""
    line = socket.create_connection(("127.0.0.1", server.port), 60)
    line.sendall(
        b"POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Connection: close\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length
    )
    return line, int(line.recv(4096).split()[1])


def finish(line, body):
    with line:
        line.sendall(body)
        return line.makefile("rb").read()


def refuses_connections(server):
    try:
        socket.create_connection(("127.0.0.1", server.port), 5).close()
    except ConnectionError:
        return True
    return False


def test_a_full_queue_is_refused_and_sigterm_finishes_open_requests(world, start):
    server = start(world.recognizer, "--max-queue", 5, "--max-body", 1)
    assert open_request(server, 2**20 + 1)[1] == 413  # before any of the body is sent

    large = [open_request(server, 2**20) for _ in range(5)]
    assert [status for _, status in large] == [100, 100, 100, 100, 503]
    for line, _ in large:
        line.close()
    server.until(lambda: server.metric("requests_total", status="400") == 4)

    held = [open_request(server, len(BODY))[0] for _ in range(5)]
    busy = server.decide(embeddings=world.queries[:1])
    assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
    assert server.http.get("/health").status_code == 200
    assert b'"known":true' in finish(held.pop(), BODY)
    assert server.decide(embeddings=world.queries[:1]).status_code == 200

    server.process.terminate()
    server.until(lambda: refuses_connections(server))
    assert all(b'"known":true' in finish(line, BODY) for line in held)
    assert server.process.wait(120) == 0
    assert "Traceback" not in server.log


def test_models_are_swapped_without_dropping_a_request(world, start):
    server = start(world.recognizer, "--workers", 2)
    strict = copy.copy(world.recognizer).set_promise(false_rejection=0.5)
    expected, seen, stop = {}, [], threading.Event()

    def note(recognizer):
        digest = hashlib.sha256(server.model.read_bytes()).hexdigest()
        expected[digest] = recognizer.decide(embeddings=world.queries).known.tolist()
        return digest

    def call():
        while not stop.wait(0.02):
            answer = server.decide(embeddings=world.queries)
            verdicts = [row["known"] for row in answer.raise_for_status().json()["decisions"]]
            seen.append((answer.headers["cognizance-model"], verdicts))

    def refused(cause):
        server.until(lambda: cause in server.log and server.metric("model_refused") == 1)

    old, whole = note(world.recognizer), server.model.read_bytes()
    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            server.model.write_bytes(whole[: len(whole) // 2])
            refused(f"{server.model} is truncated")
            Recognizer().save(server.model)
            refused("no cut-off")
            logits = world.queries[:180] @ world.centres.T
            Recognizer().calibrate(logits=logits).save(server.model)
            refused("now takes logits")
            assert {digest for digest, _ in seen} == {old}

            strict.save(server.model)
            new = note(strict)
            server.until(lambda: {digest for digest, _ in seen[-20:]} == {new})
        finally:
            stop.set()
    assert [caller.exception() for caller in callers] == [None, None]
    assert expected[old] != expected[new]
    assert all(verdicts == expected[digest] for digest, verdicts in seen)
    assert (server.metric("model_refused"), server.metric("model_info", sha256=new)) == (0, 1)

    # A worker that dies comes back with the last good model, and no count is lost.
    server.model.unlink()
    refused("no model file")
    dead, survivor = server.workers
    dead.kill()
    server.until(lambda: not dead.is_running() and server.metric("workers") == 2)
    survivor.suspend()
    try:
        assert server.http.get("/model").json()["sha256"] == new
        assert server.metric("requests_total", status="200") == len(seen)
    finally:
        survivor.resume()

    server.process.kill()
    server.until(lambda: refuses_connections(server))


def test_it_outlives_the_temporary_folder_and_a_worker(world, start, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    server = start(world.recognizer, cwd=temporary, TMPDIR=str(temporary))
    server.decide(embeddings=world.queries[-20:])
    shutil.rmtree(temporary)
    (dead,) = server.workers
    dead.kill()
    server.until(lambda: not dead.is_running())

    assert server.decide(embeddings=world.queries[-20:]).status_code == 200
    assert (server.metric("verdicts_total", verdict="unknown"), server.metric("alarm")) == (40, 1)
    server.http.delete("/alarm")
    assert (server.metric("alarm"), server.metric("workers")) == (0, 1)
    copy.copy(world.recognizer).set_promise(false_rejection=0.5).save(server.model)
    server.until(lambda: server.http.get("/model").json()["false_rejection"] == 0.5)

    line, _ = open_request(server, len(BODY))
    for process in (*server.workers, server.process):  # as Ctrl-C does
        process.send_signal(signal.SIGINT)
    server.until(lambda: refuses_connections(server))
    assert b'"known":true' in finish(line, BODY)
    assert server.process.wait(120) == 0
    assert "Traceback" not in server.log


def test_penalties_and_per_class_are_obeyed_and_explain_must_be_allowed(world, start):
    rows, labels = world.draw(900)
    recognizer = copy.copy(world.recognizer).calibrate(embeddings=rows[:600], labels=labels[:600])
    rows[-60:, 3:] += 3
    server = start(recognizer.adapt(embeddings=rows[600:], same_source=True))

    def answers(query):
        decisions = server.decide(query, embeddings=world.queries).json()["decisions"]
        return [row["label"] for row in decisions]

    costs = {"wrong_class": 1, "missed_unknown": 500, "false_rejection": 0.01}
    least_risk = recognizer.decide(embeddings=world.queries, penalties=costs).label.tolist()
    assert answers("penalties=1,500,0.01") == least_risk
    recognizer.set_promise(false_rejection=0.4, per_class=True)
    per_class = recognizer.decide(embeddings=world.queries).label.tolist()
    assert answers("false_rejection=0.4&per_class=true") == per_class
    assert per_class != answers("false_rejection=0.4")
    assert server.metric("alarm_level") == 0
    assert answers("") != least_risk

    refusal = server.decide("explain=true", embeddings=world.queries)
    assert refusal.status_code == 403
    assert "--allow-explain" in refusal.json()["detail"]


def test_a_token_guards_a_service_of_logits(world, start):
    logits = world.draw(600)[0] @ world.centres.T
    recognizer = Recognizer("max_softmax").calibrate(logits=logits[:500])
    server = start(recognizer, token=TOKEN)
    expected = recognizer.decide(logits=logits[500:]).label.tolist()
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    for answer in (
        server.decide(logits=logits[500:]),
        server.decide(probabilities=probabilities[500:]),
    ):
        assert [row["label"] for row in answer.json()["decisions"]] == expected
    assert server.http.get("/model", headers={"Host": "models.example"}).status_code == 200

    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        assert stranger.get("/health").status_code == 200
        for path in ("/model", "/metrics", "/openapi.json", "/health/../model"):
            assert stranger.get(path).status_code == 401
        assert stranger.delete("/alarm").status_code == 401
        for header in (b"Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN, b"Bearer \xff"):
            answer = stranger.post("/decide", json={}, headers={"Authorization": header})
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert TOKEN not in server.log
    assert server.http.get("/openapi.json").json()["security"] == [{"token": []}]


def test_texts(start):
    topics = {
        "weather": "will it {} in {} tomorrow",
        "food": "find a place to eat {} in {}",
    }
    words = {
        "weather": ["rain", "snow", "be hot", "freeze"],
        "food": ["pizza", "fish", "soup", "rice"],
    }
    towns = ["Rome", "Oslo", "Lima", "Paris", "Cairo", "Tokyo", "Delhi", "Bern", "Riga", "Quito"]
    rows = [(topics[t].format(w, town), t) for town in towns for t in topics for w in words[t]]
    texts, labels = zip(*rows, strict=True)
    recognizer = Recognizer(
        "neighbors", 0.2, None, encoder="sentence-transformers/all-MiniLM-L6-v2"
    )
    recognizer.fit(texts=texts[:48], labels=labels[:48]).calibrate(texts=texts[48:])
    server = start(recognizer)

    queries = ["will it rain in Rome tomorrow?", "reset my password"]
    answer = server.decide(texts=queries).json()["decisions"]
    assert [row["label"] for row in answer] == ["weather", None]
    body = write_arrow(pa.table({"text": queries}))
    answer = server.http.post("/decide", content=body, headers={"Content-Type": ARROW})
    assert pa.ipc.open_stream(answer.content).read_all()["label"].to_pylist() == ["weather", None]
    assert "blank" in server.decide(texts=[" "]).json()["detail"]
    assert "password" not in server.log

    # Minutes of work give way to a short request, and stop when their client leaves.
    (worker,) = server.workers
    body = json.dumps({"texts": [f"{n} {queries[0] * 40}" for n in range(10_000)]}).encode()
    line, _ = open_request(server, len(body))
    with line:
        line.sendall(body)
        idle = worker.cpu_times().user
        server.until(lambda: worker.cpu_times().user > idle + 0.5)
        assert server.decide(texts=queries).json()["decisions"][0]["label"] == "weather"
        assert select.select([line], [], [], 0)[0] == []
    server.until(lambda: server.metric("requests_total", status="400") == 1)
    assert server.metric("verdicts_total", verdict="unknown") == 3


@pytest.mark.parametrize(
    ("host", "token", "cause"),
    [
        ("0.0.0.0", "", "needs a token"),
        ("127.0.0.1", "short", "16 or more"),
        ("127.0.0.1", "", "no model file"),
    ],
)
def test_refusals_at_the_start(world, tmp_path, host, token, cause):
    command = [world.command, "serve", tmp_path / "absent.cog", "--host", host, "--port", "0"]
    environment = os.environ | {"COGNIZANCE_TOKEN": token}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_it_listens_on_loopback_alone(server):
    processes = [psutil.Process(server.process.pid), *server.workers]
    lines = [line for process in processes for line in process.net_connections()]
    assert {line.laddr.ip for line in lines if line.status == "LISTEN"} == {"127.0.0.1"}
