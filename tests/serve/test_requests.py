import copy
import hashlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cognizance import Monitor

JSON, ARROW = "application/json", "application/vnd.apache.arrow.stream"
ROW = [4, 0, 0, 0, 0, 0]
SECRET = "tell-nobody"


def stream(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def post(server, body, kind=JSON, path="/decide", **headers):
    return server.http.post(path, content=body, headers={"Content-Type": kind, **headers})


def test_python_batch_and_http_give_the_same_verdicts(world, server, tmp_path):
    rows, ids = world.queries, [f"{at:03}" for at in range(200)]
    expected = world.recognizer.decide(embeddings=rows, ids=ids).to_records()
    assert 160 < sum(row["known"] for row in expected[:180]) < 180
    assert not any(row["known"] for row in expected[180:])

    table = pa.table({"id": ids, "embedding": list(rows)})
    (tmp_path / "in").mkdir()
    pq.write_table(table, tmp_path / "in" / "rows.parquet")
    arguments = ["decide", server.model, tmp_path / "in", "-o", tmp_path / "out", "--workers", "1"]
    subprocess.run([world.command, *arguments], check=True)
    batch = pq.read_table(tmp_path / "out" / "rows.parquet")
    assert batch["problem"].null_count == 200

    as_json = json.dumps({"embeddings": rows.tolist(), "ids": ids})
    frame = pl.from_arrow(table).with_columns(pl.col("id").cast(pl.Categorical), spare=None)
    from_polars = frame.write_ipc_stream(None, compression="zstd").getvalue()

    def records(response):
        if response.headers["content-type"] == JSON:
            return response.json()["decisions"]
        return pa.ipc.open_stream(response.content).read_all().to_pylist()

    answers = {
        "batch": batch.drop_columns("problem").to_pylist(),
        "JSON": post(server, as_json).json()["decisions"],
        "Arrow": pa.ipc.open_stream(post(server, stream(table), ARROW).content)
        .read_all()
        .to_pylist(),
        "JSON to Arrow": records(post(server, as_json, Accept=ARROW)),
        "Arrow to JSON": post(server, stream(table), ARROW, Accept=JSON).json()["decisions"],
        "Polars": records(post(server, from_polars, ARROW)),
        "one row at a time": [
            records(server.decide(embeddings=[row], ids=[id_]))[0]
            for row, id_ in zip(rows, ids, strict=True)
        ],
    }
    names, lists = list(expected[0]), [row.pop("candidates") for row in expected]
    for way, found in answers.items():
        assert list(found[0]) == names, way
        assert [row.pop("candidates") for row in found] == lists, way
        assert found == [pytest.approx(row, abs=1e-3) for row in expected], way


def test_no_rows_give_no_decisions(server):
    assert server.decide(embeddings=[]).json() == {"decisions": []}
    empty = pa.table({"embedding": pa.array([], pa.list_(pa.float32()))})
    assert post(server, stream(empty), ARROW, Accept=JSON).json() == {"decisions": []}


def test_null_fields_and_a_byte_order_mark_change_nothing(server):
    body = json.dumps({"embeddings": [ROW], "texts": None, "logits": None, "ids": None}, indent=1)
    answer = post(server, body.encode("utf-8-sig"))
    assert answer.status_code == 200
    assert answer.json() == server.decide(embeddings=[ROW]).json()


def test_ids_come_back_as_given(server):
    ids = ["007", 7, 2**70, "=1+1", "東京"]
    answer = server.http.post("/decide", json={"embeddings": [ROW] * 5, "ids": ids})
    assert [row["id"] for row in answer.json()["decisions"]] == ids


def test_health_and_model(server):
    assert server.http.get("/health").json() == {"status": "ok"}
    model = server.http.get("/model").json()
    assert model["classes"] == ["<b>cat", "007", "unknown"]
    assert (model["embedding_width"], model["max_rows"]) == (6, 500)
    assert model["sha256"] == hashlib.sha256(server.model.read_bytes()).hexdigest()
    assert server.http.get("/docs").status_code == server.http.get("/redoc").status_code == 404


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


BAD_JSON = {
    "empty": (b"", 400, "cannot be read"),
    "cut short": (b'{"embeddings": [[1, 2', 400, "truncated"),
    "NaN": ({"embeddings": [[float("nan")] * 6]}, 400, "no NaN"),
    "not UTF-8": (b'{"embeddings": [], "ids": ["\xff"]}', 422, "UTF-8"),
    "nested": (b'{"embeddings": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", 400, "nested"),
    "nested ids": (b'{"ids": ' + b'{"a":' * 100_000 + b"1" + b"}" * 100_001, 400, "nested"),
    "two bodies": (b'{"embeddings": []}' * 2, 400, "trailing"),
    "a list": ([ROW], 422, "JSON object"),
    "no rows": ({}, 422, "embeddings (6 columns)"),
    "another field": ({"embeddings": [ROW], SECRET: 1}, 422, "no other field"),
    "texts": ({"texts": [SECRET]}, 422, "holds texts"),
    "logits alone": ({"logits": [[1, 2, 3]]}, 422, "holds logits"),
    "flat": ({"embeddings": ROW}, 422, "list of rows"),
    "text in a row": ({"embeddings": [ROW, [1, SECRET]]}, 422, "embeddings[1][1]"),
    "null in a row": ({"embeddings": [[None] * 6]}, 422, "null"),
    "true in a row": ({"embeddings": [[True] * 6]}, 422, "bool"),
    "out of range": (b'{"embeddings": [[1e999, 0, 0, 0, 0, 0]]}', 422, "out of range"),
    "narrow": ({"embeddings": [ROW, [1]]}, 422, "6 columns; row 1 has 1"),
    "nested id": ({"embeddings": [ROW], "ids": [[SECRET]]}, 422, "ids[0]"),
    "too few ids": ({"embeddings": [ROW] * 2, "ids": [SECRET]}, 409, "2 rows but 1 ids"),
    "too large a number": ({"embeddings": [ROW, [1e300] * 6]}, 409, "row 1"),
    "too many rows": ({"embeddings": [ROW] * 501}, 413, "500 rows"),
    "too many ids": ({"embeddings": [ROW], "ids": [0] * 501}, 413, "500 rows"),
    "too many numbers": ({"embeddings": [[0] * 100_000]}, 413, "500 rows of 6"),
    "too many bytes": (b" " * (2**20 + 1), 413, "1 MiB"),
}


@pytest.mark.parametrize("case", BAD_JSON)
def test_bad_json_is_refused_by_cause(server, case):
    body, status, cause = BAD_JSON[case]
    answer = post(server, as_bytes(body))
    assert (answer.status_code, list(answer.json())) == (status, ["detail"])
    assert cause in answer.json()["detail"]
    assert SECRET not in answer.text + server.log


def test_the_limits_themselves_are_allowed(server):
    body = as_bytes({"embeddings": [ROW] * 500, "ids": ['a, "b", [c]\\'] * 500})
    assert len(post(server, body.ljust(2**20)).json()["decisions"]) == 500


def test_the_size_limit_holds_for_a_chunked_body(server):
    body = as_bytes({"embeddings": [ROW]})
    assert post(server, iter([body[:9], body[9:]])).status_code == 200
    assert post(server, iter([body, *[b" " * 2**16] * 16])).status_code == 413


def rows_with(n=1, **columns):
    return pa.table({"embedding": [ROW] * n, **columns})


def one_text_many_times(kind):
    text = pa.array([SECRET * 10_000], kind)
    if kind == pa.string():
        return pa.DictionaryArray.from_arrays([0] * 400, text)
    _, view, data = text.buffers()
    return pa.Array.from_buffers(text.type, 400, [None, pa.py_buffer(bytes(view)[:16] * 400), data])


WIDE = pa.table({"embedding": [np.zeros(10**6)]})
NULLS = pa.LargeListArray.from_arrays([0, 10**8], pa.Array.from_buffers(pa.null(), 10**8, [None]))
BAD_ARROW = {
    "empty": (b"", 400, "Arrow IPC stream"),
    "JSON": (as_bytes({"embeddings": [ROW]}), 400, "Arrow IPC stream"),
    "cut short": (stream(rows_with(50))[:-200], 400, "whole"),
    "two streams": (stream(rows_with()) * 2, 400, "one stream"),
    "two, the first unended": (stream(rows_with())[:-8] + stream(rows_with()), 400, "valid"),
    "a byte after the end": (stream(rows_with()) + b"\0", 400, "one stream"),
    "a byte in place of the end": (stream(rows_with())[:-8] + b"\0", 400, "valid"),
    "a file": (b"ARROW1\0\0" + stream(rows_with()), 400, "stream format"),
    "old": (stream(rows_with(), metadata_version=pa.ipc.MetadataVersion.V4), 400, "Arrow 1.0"),
    "a name in Latin-1": (stream(rows_with(abc=[1])).replace(b"abc", b"a\xe9c"), 400, "valid"),
    "no embeddings": (stream(pa.table({"x": [SECRET]})), 422, "no embeddings"),
    "narrow": (stream(pa.table({"embedding": [[1.0]]})), 422, "1 columns"),
    "nested": (stream(rows_with(more=[{"a": SECRET}])), 422, "Column 1"),
    "NaN": (stream(pa.table({"embedding": [ROW, [np.nan] * 6]})), 409, "row 1"),
    "text": (stream(pa.table({"embedding": [f"[1, 2, 3, 4, 5, {SECRET}]"]})), 409, "not a number"),
    "too many rows": (stream(rows_with(501)), 413, "500 rows"),
    "zstd": (stream(WIDE, compression="zstd"), 413, "Unpacked"),
    "lz4": (stream(WIDE, compression="lz4"), 413, "Unpacked"),
    "nulls": (stream(pa.table({"embedding": NULLS})), 413, "Unpacked"),
    "dictionary": (stream(rows_with(400, id=one_text_many_times(pa.string()))), 413, "Unpacked"),
    "views": (stream(rows_with(400, id=one_text_many_times(pa.string_view()))), 413, "Unpacked"),
}


@pytest.mark.parametrize("case", BAD_ARROW)
def test_bad_arrow_is_refused_by_cause(server, case):
    body, status, cause = BAD_ARROW[case]
    assert len(body) < 2**20
    answer = post(server, body, ARROW)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]
    assert SECRET not in answer.text + server.log


def test_a_stream_needs_no_end_marker(server):
    answer = post(server, stream(rows_with(3))[:-8], ARROW, Accept=JSON)
    assert len(answer.json()["decisions"]) == 3


@pytest.mark.parametrize(
    ("query", "promise"),
    [
        ("false_rejection=0.5", {"false_rejection": 0.5}),
        ("false_rejection=0.4&confidence=none", {"false_rejection": 0.4, "confidence": None}),
        ("false_rejection=0.4&confidence=0.999", {"false_rejection": 0.4, "confidence": 0.999}),
    ],
)
def test_a_promise_holds_for_its_request_and_does_not_feed_the_alarm(world, server, query, promise):
    def known(query):
        return [row["known"] for row in server.decide(query, embeddings=rows).json()["decisions"]]

    rows, changed = world.queries, copy.copy(world.recognizer).set_promise(**promise)
    server.http.delete("/alarm")
    assert known(query) == changed.decide(embeddings=rows).known.tolist()
    assert server.metric("alarm_level") == 0
    own = world.recognizer.decide(embeddings=rows).known.tolist()
    assert known("false_rejection=0.05&per_class=false") == own != known(query)
    assert server.metric("alarm") == 1
    assert known("") == own


@pytest.mark.parametrize("accept", [JSON, ARROW])
def test_explanations(world, server, accept):
    rows = world.queries[178:182]
    body = as_bytes({"embeddings": [*rows.tolist(), [1e300] * 6]})
    answer = post(server, body, path="/decide?explain=true&keep_invalid=true", Accept=accept)
    *found, invalid = (
        answer.json()["decisions"]
        if accept == JSON
        else pa.ipc.open_stream(answer.content).read_all().to_pylist()
    )
    for row, expected in zip(
        found, world.recognizer.explain(embeddings=rows).to_records(), strict=True
    ):
        assert row["nearest_distance"] == pytest.approx(expected.pop("nearest_distance"), abs=1e-3)
        assert {name: row[name] for name in expected} == expected
    assert (invalid["objection"], invalid["nearest_id"]) == ("invalid input", [None] * 3)


def test_explanations_in_arrow_have_one_schema_whatever_the_rows(server):
    def schema(rows):
        body, path = as_bytes({"embeddings": rows}), "/decide?explain=true&keep_invalid=true"
        return pa.ipc.open_stream(post(server, body, path=path, Accept=ARROW).content).schema

    assert schema([ROW]) == schema([[1e300] * 6]) == schema([])


BAD_QUERIES = {
    SECRET: (422, "may hold only keep_invalid, explain"),
    "Explain=true": (422, "may hold only"),
    "explain=true&explain=false": (422, "only once"),
    "explain": (422, "`explain`"),
    f"keep_invalid={SECRET}": (422, "`keep_invalid`"),
    "false_rejection=5": (422, "`false_rejection`"),
    "false_rejection=nan": (422, "`false_rejection`"),
    "false_rejection=none": (422, "`false_rejection`"),
    "penalties=1,2": (422, "length 3"),
    "penalties=1,-2,3": (422, "`penalties[1]`"),
    "penalties=": (422, "`penalties`"),
    "false_rejection=0.0001": (409, "calibration rows"),
    "per_class=true": (409, "labels"),
    "penalties=1,5,2": (409, "adapt"),
    "penalties=0,0,0": (409, "adapt"),
    "penalties=1,5,2&confidence=0.5": (409, "not both"),
}


@pytest.mark.parametrize("query", BAD_QUERIES)
def test_a_query_that_cannot_be_obeyed_is_refused(server, query):
    status, cause = BAD_QUERIES[query]
    answer = server.decide(query, embeddings=[ROW])
    assert answer.status_code == status
    assert cause in answer.json()["detail"]
    assert SECRET not in answer.text


def test_no_route_ignores_a_query(server):
    for path, route in server.http.get("/openapi.json").json()["paths"].items():
        (method,) = route
        answer = server.http.request(method, f"{path}?model=other", json={"embeddings": [ROW]})
        assert answer.status_code == 422
    assert server.http.get("/openapi.json?explain=true").status_code == 422


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_damaged_arrow_is_answered_or_refused(server, compression):
    random = np.random.default_rng(0)
    whole = stream(
        rows_with(3, id=pa.array(list("aba")).dictionary_encode()), compression=compression
    )
    statuses = set()
    for _ in range(150):
        body = np.frombuffer(whole, np.uint8).copy()
        body[random.integers(len(body), size=2)] = random.choice([0, 1, 8, 127, 255], 2)
        statuses.add(post(server, body.tobytes(), ARROW, Accept=JSON).status_code)
    assert {200, 400} <= statuses <= {200, 400, 409, 413, 422}


@pytest.mark.parametrize("kind", [JSON, ARROW])
def test_an_invalid_row_can_be_kept(server, kind):
    rows = [ROW, [1e300] * 6]
    body = as_bytes({"embeddings": rows})
    body = stream(pa.table({"embedding": np.array(rows).tolist()})) if kind == ARROW else body
    before = server.metric("verdicts_total", verdict="invalid")
    answer = post(server, body, kind, "/decide?keep_invalid=true", Accept=JSON)
    good, bad = answer.json()["decisions"]
    assert (good["label"], good["problem"]) == ("<b>cat", None)
    assert (bad["known"], bad["label"], bad["familiarity"]) == (False, None, None)
    assert "too large" in bad["problem"]
    assert server.metric("verdicts_total", verdict="invalid") == before + 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "pages.example:8000"}, 403),
        ({"Host": "localhost.pages.example"}, 403),
        ({"Origin": "https://pages.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Content-Encoding": "gzip"}, 415),
        ({"Host": "localhost:8000", "Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Host": "[::1]"}, 200),
    ],
)
def test_a_web_page_cannot_use_a_service_without_a_token(server, headers, status):
    assert post(server, as_bytes({"embeddings": [ROW]}), **headers).status_code == status


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as line:
        line.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nX: ".ljust(2**16 + 1, b"a"))
        assert b"64 KiB" in line.makefile("rb").read()


def test_counts_and_the_alarm_cover_all_workers(world, server):
    def counts():
        verdicts = [server.metric("verdicts_total", verdict=v) for v in ("known", "unknown")]
        requests = [server.metric("requests_total", status=s) for s in ("200", "422")]
        return np.array([*verdicts, *requests, server.metric("request_seconds_count")])

    assert server.metric("workers") == 2
    assert server.http.delete("/alarm").status_code == 204
    before, far = counts(), world.queries[-1]
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda _: server.decide(embeddings=[ROW] * 49 + [far]), range(60)))
    server.decide(embeddings=[[1]])
    assert (counts() - before).tolist() == [60 * 49, 60, 60, 1, 60]
    assert server.metric("alarm") == 0

    # One monitor alarms after exactly this many rejections. One for each worker would be late.
    monitor = Monitor(world.recognizer)
    server.http.delete("/alarm")
    first, second = server.workers
    while not monitor.alarm:
        assert server.metric("alarm_level") == pytest.approx(monitor.level)
        first, second = second, first
        first.suspend()
        try:
            server.decide(embeddings=[far])
        finally:
            first.resume()
        monitor.update([False])
    assert [server.metric("alarm") for _ in range(5)] == [1] * 5
    server.http.delete("/alarm")
    assert server.metric("alarm") == 0


def test_the_description_follows_the_fields_of_decisions(server):
    document = server.http.get("/openapi.json").json()
    decision = document["components"]["schemas"]["Decision"]
    plain, fullest = (
        server.decide(query, embeddings=[ROW], **ids).json()["decisions"][0]
        for query, ids in (("", {}), ("explain=true&keep_invalid=true", {"ids": [1]}))
    )
    assert {"known", "label"} <= set(decision["required"]) <= set(plain)
    assert set(fullest) <= set(decision["properties"])
    assert decision["properties"]["known"]["type"] == "boolean"
    assert "more familiar" in decision["properties"]["familiarity"]["description"]
    parameters = document["paths"]["/decide"]["post"]["parameters"]
    assert {"explain", "penalties"} < {each["name"] for each in parameters}


def test_schemathesis_finds_no_failure(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = ["--checks", "all", "--max-examples", "25", "--seed", "1"]
    result = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "Tested: 5" in result.stdout
