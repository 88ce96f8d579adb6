import asyncio
import json
from dataclasses import replace

import pytest
from starlette.requests import Request

from cognizance import Recognizer
from cognizance.serve.answering import Call
from cognizance.serve.options import Options
from cognizance.serve.queueing import Queue
from cognizance.serve.served import ServedModel
from cognizance.serve.settings import JSON, Limits, Refusal


@pytest.fixture(scope="module")
def served(world, tmp_path_factory):
    world.recognizer.save(path := tmp_path_factory.mktemp("queue") / "model.cog")
    return ServedModel.open(path)


def at_once(served, bodies, limits=None):
    """The answers to requests that all arrive before the first is taken up."""

    def request(body):
        async def receive():
            if body is None:
                await asyncio.Event().wait()
            return {"type": "http.request", "body": json.dumps(body).encode()}

        return Request({"type": "http", "headers": []}, receive)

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


def test_requests_that_go_together_each_get_their_own_rows(world, served, monkeypatch):
    rows = world.queries.tolist()
    bodies = [
        {"embeddings": rows[:3], "ids": ["a", 2, "c"]},
        {"embeddings": []},
        {"embeddings": rows[-2:]},
        {"embeddings": rows[5:6], "ids": [2**70]},
    ]
    expected = [
        [pytest.approx(row, abs=1e-4) for row in world.recognizer.decide(**body).to_records()]
        for body in bodies
    ]
    calls, decide = [], Recognizer.decide
    monkeypatch.setattr(Recognizer, "decide", lambda *a, **k: calls.append(1) or decide(*a, **k))
    assert at_once(served, bodies) == expected
    assert len(calls) == 1

    for bad, status in [
        ({"embeddings": [[1e300] * 6]}, 409),
        ({"embeddings": rows[:2], "ids": [1]}, 409),
        ({"embeddings": [[1]]}, 422),
    ]:
        assert at_once(served, [bad, *bodies]) == [status, *expected]


def test_a_body_that_never_comes_and_a_turn_that_comes_too_late(world, served):
    no_time = replace(Limits(), seconds=0)
    good = {"embeddings": world.queries[:1].tolist()}
    assert at_once(served, [None, good, good], no_time) == [408, 503, 503]
