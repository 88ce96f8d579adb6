"""The user's own encoder: a function, and a real embeddings server on the loopback address."""

import json
import pickle
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer
from typer.testing import CliRunner

from cognizance import CognizanceError, Recognizer, load
from cognizance.cli import app
from cognizance.encoders import Endpoint, endpoint

KEY = "sk-made-up-0123456789"


def words(texts):
    def vector(word):
        return np.random.default_rng(zlib.crc32(word.encode())).normal(size=24)

    return [np.mean([vector(word) for word in text.split()], 0).tolist() for text in texts]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, **body))
        status, headers = self.server.faults.pop(0) if self.server.faults else (200, {})
        if status == "hang":
            self.server.ending.wait()
        if status in ("hang", "drop"):
            return
        if any(len(text) > 500 for text in body["input"]):
            status = 400
        rows = list(enumerate(self.server.encode(body["input"])))[::-1]
        data = [{"object": "embedding", "index": at, "embedding": row} for at, row in rows]
        error = {"message": f"Bad: {self.headers['Authorization']}"}
        content = json.dumps({"data": data} if status == 200 else {"error": error}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.faults, server.waits, server.encode = [], [], [], words
    server.url, server.ending = f"http://127.0.0.1:{server.server_port}/v1", threading.Event()
    monkeypatch.setenv("COGNIZANCE_ENCODER_KEY", KEY)
    monkeypatch.delenv("COGNIZANCE_ENCODER_URL", raising=False)
    monkeypatch.setattr(
        endpoint, "time", SimpleNamespace(sleep=server.waits.append, time=lambda: 0)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.ending.set()
    server.shutdown()
    server.server_close()


def made(queries, encoder, **settings):
    texts, labels = queries
    recognizer = Recognizer(encoder=encoder, **settings).fit(texts=texts[:80], labels=labels[:80])
    return recognizer.calibrate(texts=texts[80:160])


def test_a_function_gives_the_verdicts_of_its_embeddings(queries):
    texts, labels = queries
    numbers = Recognizer().fit(embeddings=np.float32(words(texts[:80])), labels=labels[:80])
    numbers.calibrate(embeddings=np.float32(words(texts[80:160])))
    asked = [*texts[160:], "who painted the mona lisa"]
    expected = numbers.decide(embeddings=words(asked)).label.tolist()
    assert made(queries, words).decide(texts=asked).label.tolist() == expected
    assert expected[-1] is None


def test_a_function_must_be_passed_again_and_be_the_same(queries, tmp_path):
    made(queries, words, prompt="q: ").save(path := tmp_path / "m.cog")
    rows = load(path, encoder=words).encode(texts="wake me")["texts"]
    assert rows.embeddings == pytest.approx(np.array(words(["q: wake me"])))
    for encoder, cause in [
        (None, r"load\(path, encoder=FUNCTION\)"),
        (lambda texts: np.array(words(texts))[:, ::-1], "has changed since"),
        ("some/model", "made with your own function"),
    ]:
        with pytest.raises(CognizanceError, match=cause):
            load(path, encoder=encoder).decide(texts="wake me")


def test_a_function_may_give_sparse_rows_or_take_pictures(queries, swatches):
    hashing = made(queries, HashingVectorizer(n_features=64).transform)
    assert hashing.decide(texts=queries[0][160:]).best_guess.tolist() == queries[1][160:]
    images, _ = swatches(4)
    colours = Recognizer(encoder=lambda pictures: [np.mean(each, (0, 1)) for each in pictures])
    rows = colours.encode(images=[*images, b"junk"])["images"]
    assert rows.embeddings[:4] == pytest.approx(np.mean(images, (1, 2)))
    assert list(rows.problems) == [4]


def test_a_function_that_looks_at_the_batch_gets_one_text_at_a_time():
    def scaled(texts):
        return np.array(words(texts)) * len(texts)

    rows = Recognizer(encoder=scaled).encode(texts=["a", "b c"])["texts"]
    assert rows.embeddings == pytest.approx(np.array(words(["a", "b c"])))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda texts: [1.0] * len(texts), "one row of some numbers for each"),
        (lambda texts: np.ones((7, 3)), r"gave the shape \(7, 3\) for 1"),
        (lambda texts: np.full((len(texts), 3), np.nan), "no finite numbers"),
        (lambda texts: np.random.default_rng().normal(size=(len(texts), 9)), "other numbers each"),
        (lambda texts: np.zeros((len(texts), 3)), "only zeros"),
    ],
)
def test_a_function_that_is_no_encoder_is_refused(function, cause):
    with pytest.raises(CognizanceError, match=cause):
        Recognizer(encoder=function).encode(texts="a")


def test_requests_are_batched_and_rows_follow_their_index(api, queries):
    recognizer = made(queries, Endpoint(f"{api.url}/?version=1", "words", batch_size=50))
    api.seen.clear()
    rows = recognizer.encode(texts=[*queries[0], queries[0][0], " "])["texts"]
    assert rows.embeddings[:192] == pytest.approx(np.array(words(queries[0])))
    assert [len(each.input) for each in api.seen] == [50, 50, 50, 42]
    first = api.seen[0]
    assert (first.path, first.model) == ("/v1/embeddings?version=1", "words")
    assert first.headers["Authorization"] == f"Bearer {KEY}"


def test_a_files_address_is_contacted_only_if_passed_again(api, queries, tmp_path, monkeypatch):
    recognizer = made(queries, Endpoint(f"{api.url}?key={KEY}", "words"))
    recognizer.save(path := tmp_path / "m.cog")
    assert KEY.encode() not in path.read_bytes() + repr(recognizer.describe()).encode()
    assert KEY.encode() not in pickle.dumps(made(queries, Endpoint(api.url, "words")))
    api.seen.clear()
    with pytest.raises(CognizanceError, match=f"{api.url}.*never contacted"):
        load(path).decide(texts="wake me up now")
    assert api.seen == []
    assert load(path, encoder=api.url).decide(texts="wake me up now").label[0] == "alarm"
    monkeypatch.setenv("COGNIZANCE_ENCODER_URL", api.url)
    assert load(path).decide(texts="wake me up now").label[0] == "alarm"
    api.encode = lambda texts: words([text.upper() for text in texts])
    with pytest.raises(CognizanceError, match="has changed since"):
        load(path).decide(texts="wake me up now")


def test_retries_back_off_and_obey_the_server(api):
    api.faults += [(500, {}), ("drop", {}), ("hang", {}), (429, {"Retry-After": "7"})]
    api.faults += [(409, {"Retry-After-Ms": "20"})]
    api.faults += [(503, {"Retry-After": "Thu, 01 Jan 1970 00:00:09 GMT"})]
    found = Endpoint(api.url, "words", retries=6, timeout=1)(["a"])
    assert found == pytest.approx(np.array(words(["a"])))
    assert all(0.75 <= wait / most <= 1 for wait, most in zip(api.waits, [0.5, 1, 2], strict=False))
    assert api.waits[3:] == [7, 0.02, 9]


@pytest.mark.parametrize(
    ("fault", "tries", "cause"),
    [
        ((503, {}), 3, "status 503"),
        ((429, {"Retry-After": "3600"}), 1, "status 429"),
        ((401, {}), 1, "Set COGNIZANCE_ENCODER_KEY"),
        ((307, {"Location": "/elsewhere"}), 1, "status 307"),
    ],
)
def test_a_failing_server_fails_the_call_and_not_the_rows(api, queries, fault, tries, cause):
    recognizer = made(queries, Endpoint(api.url, "words"))
    api.seen.clear()
    api.faults += [fault] * 9
    with pytest.raises(CognizanceError, match=cause) as refusal:
        recognizer.decide(texts=queries[0], keep_invalid=True)
    assert len(api.seen) == tries
    assert KEY not in str(refusal.value)


def test_a_text_that_the_server_refuses_is_the_only_one_lost(api, queries):
    recognizer = made(queries, Endpoint(api.url, "words"))
    decisions = recognizer.decide(texts=["wake me up now", "a " * 300], keep_invalid=True)
    assert decisions.label.tolist() == ["alarm", None]
    assert "status 400" in decisions.problem[1]
    api.encode = lambda texts: words(texts)[1:]
    with pytest.raises(CognizanceError, match="one embedding for each text"):
        recognizer.decide(texts=["a", "b"], keep_invalid=True)


def test_bad_settings_are_refused(api):
    for call, cause in [
        (lambda: Endpoint(api.url.replace("//", f"//me:{KEY}@"), "m"), "no user or password"),
        (lambda: Endpoint("localhost/v1", "m"), "has the form"),
        (lambda: Endpoint(api.url, ""), "model's name"),
        (lambda: Endpoint(api.url, "m", batch_size=2049), "from 1 to 2,048"),
        (lambda: Recognizer(encoder=api.url), "--endpoint-model"),
        (lambda: Recognizer(encoder=Endpoint(api.url, "m")).encode(images=[b""]), "not images"),
    ]:
        with pytest.raises(CognizanceError, match=cause):
            call()
    assert api.seen == []


def test_the_command_line(api, queries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f'"{text}",{label}' for text, label in zip(*queries, strict=True)]
    (tmp_path / "q.csv").write_text("\n".join(["text,label", *lines]))
    for command in (
        f"fit q.csv --encoder {api.url} --endpoint-model words -o m.cog",
        f"decide m.cog q.csv --encoder {api.url} --workers 1 -o out.csv",
    ):
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, result.output
    assert (tmp_path / "out.csv").read_text().count("weather") > 150
