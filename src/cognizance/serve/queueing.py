"""The requests that one worker holds: a limited number, of a limited size, for a limited time."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

from starlette.requests import ClientDisconnect, Request

from cognizance.serve.answering import Answer, Call, Job, advance, read
from cognizance.serve.settings import JSON, Limits, Refusal, too_large

_SMALL_BYTES = 1 << 16
_BATCH_BYTES = 1 << 18
_BATCH_REQUESTS = 64
_YIELD_SECONDS = 0.05
"""Deciding may hold the event loop this long. With less, overload leaves time only to refuse."""

_Result: TypeAlias = Answer | Job | Exception
"""How a request stands after its turn: answered, partly decided, or failed."""


class Queue:
    """Used from the event loop alone, so its counts need no lock."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._requests = self._bytes = 0
        # Small requests never wait behind a bulk one. Those of numbers take milliseconds, and stay
        # on the event loop: under load, a thread would wait for the GIL after every kernel.
        self._quick = _Batcher(limits, None)
        self._small, self._bulk = (_Batcher(limits, ThreadPoolExecutor(1)) for _ in range(2))

    def require_room(self) -> None:
        if self._requests >= self._limits.queued_requests:
            raise _full()

    async def answer(self, request: Request, call: Call) -> Answer:
        """Read and decide a request. A long one goes to the back of the queue after each slice."""
        limits, held = self._limits, 0

        def hold(size: int) -> None:
            nonlocal held
            if size > limits.body_bytes:
                raise too_large(limits)
            if size > held:
                if self._bytes + size - held > limits.queued_bytes:
                    raise _full()
                self._bytes, held = self._bytes + size - held, size

        self.require_room()
        self._requests += 1
        try:
            hold(int(request.headers.get("content-length", 0)))
            work: bytes | _Result = await self._receive(request, hold)
            while isinstance(work, bytes | Job):
                if isinstance(work, Job):
                    hold(min(work.unpacked_bytes, limits.body_bytes))
                batcher = self._batcher(call, work)
                if batcher is self._bulk and await request.is_disconnected():
                    raise Refusal(400, "The client left before its answer was ready.")
                work = await batcher.submit(call, work)
            if isinstance(work, Exception):
                raise work
            return work
        finally:
            self._requests -= 1
            self._bytes -= held

    def _batcher(self, call: Call, work: bytes | Job) -> "_Batcher":
        if isinstance(work, Job) or len(work) > _SMALL_BYTES:
            return self._bulk
        quick = call.body_type == JSON and call.served.recognizer.model.encoder is None
        return self._quick if quick else self._small

    async def _receive(self, request: Request, hold: Callable[[int], None]) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.seconds):
                async for chunk in request.stream():
                    hold(len(body) + len(chunk))
                    body += chunk
        except TimeoutError:
            raise Refusal(408, f"The body took over {self._limits.seconds:g} s to come.") from None
        except ClientDisconnect:
            raise Refusal(400, "The client left before the end of the body.") from None
        return bytes(body)


def _full() -> Refusal:
    return Refusal(503, "The queue is full. Try again shortly.")


class _Waiting(NamedTuple):
    call: Call
    work: bytes | Job
    """The body on a request's first turn, and after that the job that remains."""
    deadline: float
    answer: asyncio.Future[_Result]

    @property
    def size(self) -> int:
        """How much of a batch it fills. Arrow goes alone: a small body may unpack to much more."""
        if isinstance(self.work, bytes) and self.call.body_type == JSON:
            return len(self.work)
        return _BATCH_BYTES + 1


class _Batcher:
    """Decides together the requests that came while it was busy. It never waits for more."""

    def __init__(self, limits: Limits, thread: ThreadPoolExecutor | None) -> None:
        self._limits, self._thread = limits, thread
        self._waiting: deque[_Waiting] = deque()
        self._running: asyncio.Task[None] | None = None

    def submit(self, call: Call, work: bytes | Job) -> asyncio.Future[_Result]:
        answer = asyncio.get_running_loop().create_future()
        deadline = time.monotonic() + self._limits.seconds
        self._waiting.append(_Waiting(call, work, deadline, answer))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return answer

    async def _run(self) -> None:
        next_yield = time.monotonic() + _YIELD_SECONDS
        while self._waiting:
            batch = self._next_batch()
            if self._thread:
                loop = asyncio.get_running_loop()
                results = await loop.run_in_executor(self._thread, self._work, batch)
            else:
                results = self._work(batch)
            for request, result in zip(batch, results, strict=True):
                if not request.answer.cancelled():
                    request.answer.set_result(result)
            if time.monotonic() > next_yield:
                await asyncio.sleep(0)
                next_yield = time.monotonic() + _YIELD_SECONDS

    def _next_batch(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        size = batch[0].size
        while self._waiting and len(batch) < _BATCH_REQUESTS:
            if (size := size + self._waiting[0].size) > _BATCH_BYTES:
                break
            batch.append(self._waiting.popleft())
        return batch

    def _work(self, batch: list[_Waiting]) -> list[_Result]:
        results: dict[int, _Result] = {}
        groups: dict[object, dict[int, Job]] = {}
        for at, request in enumerate(batch):
            try:
                job = self._read(request)
            except Exception as error:
                results[at] = _detached(error)
            else:
                groups.setdefault((job.call, *job.data), {})[at] = job
        for jobs in groups.values():
            results.update(zip(jobs, _advance(list(jobs.values())), strict=True))
        return [results[at] for at in range(len(batch))]

    def _read(self, request: _Waiting) -> Job:
        if isinstance(request.work, Job):
            return request.work
        # Otherwise an overloaded worker would serve only clients that have given up.
        if time.monotonic() > request.deadline:
            raise Refusal(503, "The request waited too long for its turn. Try again shortly.")
        return read(request.call, request.work, self._limits)


def _advance(jobs: list[Job]) -> list[_Result]:
    """Advance jobs together or, if that fails, one by one, so that only the one at fault fails."""
    try:
        return list(advance(jobs))
    except Exception as error:
        if not jobs[1:] or (isinstance(error, Refusal) and error.status == 503):
            return [_detached(error)] * len(jobs)  # an encoder that is down fails them all
        return [_advance([job])[0] for job in jobs]


def _detached(error: Exception) -> Exception:
    """A refusal without its traceback, which holds all that was decoded."""
    return Refusal(error.status, error.detail) if isinstance(error, Refusal) else error
