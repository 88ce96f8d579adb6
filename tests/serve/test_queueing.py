import asyncio
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.requests import Request

from cognizance import Recognizer
from cognizance.serve.answering import Call
from cognizance.serve.arrow_bodies import write_arrow
from cognizance.serve.options import Options
from cognizance.serve.queueing import Queue
from cognizance.serve.served import ServedModel
from cognizance.serve.settings import ARROW, JSON, Limits, Refusal
from cognizance.serve.supervisor import take_snapshot


@pytest.fixture(scope="module")
def served(world, tmp_path_factory):
    world.recognizer.save(path := tmp_path_factory.mktemp("queue") / "model.cog")
    return ServedModel(take_snapshot(path))


def request(body, left=lambda: False):
    """A request whose body never comes if it is None, and whose client goes once `left()`."""
    unsent = [] if body is None else [json.dumps(body).encode() if isinstance(body, dict) else body]

    async def receive():
        if unsent:
            return {"type": "http.request", "body": unsent.pop()}
        if not left():
            await asyncio.Event().wait()
        return {"type": "http.disconnect"}

    return Request({"type": "http", "headers": []}, receive)


@pytest.fixture
def batches(monkeypatch):
    """The number of rows in each call of the recognizer."""
    sizes, decide = [], Recognizer.decide

    def counting(self, **arguments):
        sizes.append(len(arguments.get("embeddings", arguments.get("logits"))))
        return decide(self, **arguments)

    monkeypatch.setattr(Recognizer, "decide", counting)
    return sizes


def close_to(record, **tolerance):
    return {name: pytest.approx(value, **tolerance) for name, value in record.items()}


def at_once(served, bodies, limits=None):
    """The answers to requests that all arrive before the first is taken up."""

    async def all_of_them():
        queue = Queue(limits or Limits())
        calls = [
            queue.answer(request(body), Call(served, JSON, JSON, Options())) for body in bodies
        ]
        return await asyncio.gather(*calls, return_exceptions=True)

    return [
        result.status if isinstance(result, Refusal) else json.loads(result[0])["decisions"]
        for result in asyncio.run(all_of_them())
    ]


def test_requests_that_go_together_each_get_their_own_rows(world, served, batches):
    rows = world.queries.tolist()
    bodies = [
        {"embeddings": rows[:3], "ids": ["a", 2, "c"]},
        {"embeddings": []},
        {"embeddings": rows[-2:]},
        {"embeddings": rows[5:6], "ids": [2**70]},
    ]
    expected = [
        [close_to(row, abs=1e-4) for row in world.recognizer.decide(**body).to_records()]
        for body in bodies
    ]
    batches.clear()
    assert at_once(served, bodies) == expected
    assert batches == [6]

    for bad, status in [
        ({"embeddings": [[1e300] * 6]}, 409),
        ({"embeddings": rows[:2], "ids": [1]}, 409),
        ({"embeddings": [[1]]}, 422),
    ]:
        assert at_once(served, [bad, *bodies]) == [status, *expected]


def test_logits_go_together_and_are_answered_as_they_are_alone(world, tmp_path, batches):
    logits = world.draw(600)[0] @ world.centres.T
    Recognizer().calibrate(logits=logits).save(tmp_path / "model.cog")
    served = ServedModel(take_snapshot(tmp_path / "model.cog"))
    # The last two look like probabilities, and like their logarithms.
    rows = [logits[0].tolist(), [0.2, 0.3, 0.5], np.log([0.2, 0.3, 0.5]).tolist()]
    bodies = [{"logits": [row]} for row in rows]
    alone = [[close_to(at_once(served, [body])[0][0])] for body in bodies]
    batches.clear()
    assert at_once(served, bodies) == alone
    assert batches == [3]


def test_a_body_that_never_comes_and_a_turn_that_comes_too_late(world, served):
    no_time = replace(Limits(), seconds=0)
    good = {"embeddings": world.queries[:1].tolist()}
    assert at_once(served, [None, good, good], no_time) == [408, 503, 503]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    n_rows=st.integers(0, 4000),
    invalid=st.sets(st.integers(0, 3999), max_size=3),
    types=st.tuples(*[st.sampled_from([JSON, ARROW])] * 2),
    options=st.builds(Options, keep_invalid=st.booleans(), explain=st.booleans()),
)
def test_slices_add_up_to_the_whole(world, served, n_rows, invalid, types, options):
    rows, ids = np.resize(world.queries, (n_rows, 6)).astype(float), list(range(n_rows))
    invalid = sorted(row for row in invalid if row < n_rows)
    rows[invalid] = 1e300
    body = {"embeddings": rows.tolist(), "ids": ids}
    if types[0] == ARROW:
        embeddings = pa.array(list(rows), pa.list_(pa.float64()))
        body = write_arrow(pa.table({"embedding": embeddings, "id": pa.array(ids, pa.int64())}))
    answering = Queue(Limits()).answer(request(body), Call(served, *types, options))
    if invalid and not options.keep_invalid:
        with pytest.raises(Refusal, match=f"In row {invalid[0]},"):
            asyncio.run(answering)
        return

    content, verdicts = asyncio.run(answering)
    found = (
        json.loads(content)["decisions"]
        if types[1] == JSON
        else pa.ipc.open_stream(content).read_all().to_pylist()
    )
    whole = world.recognizer.decide(embeddings=rows, keep_invalid=True)
    assert [(row["id"], row["label"]) for row in found] == list(enumerate(whole.label))
    assert [row["id"] for row in found if row.get("problem")] == invalid
    assert all(("objection" in row) == options.explain for row in found)
    assert verdicts[1:] == (np.delete(whole.known, invalid).tobytes(), len(invalid), 0)


def test_long_requests_take_turns_and_stop_when_their_client_leaves(world, served, batches):
    def rows(n):
        return {"embeddings": np.resize(world.queries, (n, 6)).tolist()}

    async def finishing_order(*requests):
        queue, call = Queue(Limits()), Call(served, JSON, JSON, Options())
        tasks = [asyncio.create_task(queue.answer(each, call)) for each in requests]
        return [len((await task).verdicts.known) for task in asyncio.as_completed(tasks)]

    assert asyncio.run(finishing_order(request(rows(10_000)), request(rows(900)))) == [900, 10_000]

    batches.clear()
    with pytest.raises(Refusal, match="client left"):
        asyncio.run(finishing_order(request(rows(10_000), left=lambda: bool(batches))))
    assert len(batches) == 1
    assert batches[0] < 2000


def test_unpacked_rows_that_await_their_turn_count_against_the_queue(served):
    table = pa.table({"embedding": [[0.0] * 6] * 10_000})
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)

    async def many():
        queue, call = Queue(Limits(body_bytes=1 << 20)), Call(served, ARROW, ARROW, Options())
        calls = [queue.answer(request(bytes(sink.getvalue())), call) for _ in range(40)]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert {getattr(result, "status", 200) for result in asyncio.run(many())} == {200, 503}
