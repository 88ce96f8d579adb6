"""One set of counts and one monitor for all workers, kept by the supervising process.

A worker reports each request before it answers, and the supervisor reads every report before it
gives the metrics. So they are exact, and a worker that dies takes no count and no lock with it.

prometheus-client's multiprocess mode would not do: it keeps the counts in files, which a cleaner of
the temporary folder deletes, and it cannot feed one monitor from several processes.
"""

import asyncio
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Literal, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest

from cognizance.decisions import OUTCOMES
from cognizance.traffic.monitor import Monitor

Question = Literal["metrics", "clear alarm"]
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_PAUSE = 0.01
"""Records are read in bunches: waking for each one would cost more than counting it."""


class Verdicts(NamedTuple):
    """What the counts and the monitor need to know of one answer."""

    model: str | None
    """The SHA-256 of the model, or `None` if the request moved its cut-off or gave penalties."""
    known: bytes
    """One boolean for each valid row."""
    invalid: int
    unsure: int


class RequestRecord(NamedTuple):
    """One request to /decide."""

    status: int
    seconds: float
    verdicts: Verdicts | None


class Metrics:
    """The counts and the alarm of the whole service."""

    _watch: tuple[str, Monitor]

    def __init__(self, digest: str, monitor: Monitor) -> None:
        self._registry = registry = CollectorRegistry()
        self._verdicts = Counter(
            "cognizance_verdicts", "Rows answered.", ["verdict"], registry=registry
        )
        self._outcomes = Counter(
            "cognizance_outcomes", "Valid rows by their outcome.", ["outcome"], registry=registry
        )
        self._requests = Counter(
            "cognizance_requests", "Requests to /decide.", ["status"], registry=registry
        )
        self._latency = Histogram(
            "cognizance_request_seconds",
            "Time from the headers of a successful /decide to its answer.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._model = Info("cognizance_model", "The model in service.", registry=registry)
        self.refused_model = Gauge(
            "cognizance_model_refused", "1 while the model file is unusable.", registry=registry
        )
        for name, meaning, read in (
            ("alarm", "1 once rejections have risen.", lambda: self._watch[1].alarm),
            ("alarm_level", "How near the alarm is, 0 to 1.", lambda: self._watch[1].level),
            ("workers", "Workers that are warm and serving.", lambda: len(self._workers)),
        ):
            Gauge(f"cognizance_{name}", meaning, registry=registry).set_function(read)
        for verdict in ("known", "unknown", "invalid"):
            self._verdicts.labels(verdict)
        for outcome in OUTCOMES:
            self._outcomes.labels(outcome)
        monitor.update([])  # compiles it
        self._watch = digest, monitor
        self.watch(digest, monitor)

        self._workers: set[Connection] = set()
        self._pipes: list[Connection] = []
        self._closed = threading.Event()
        threading.Thread(target=self._collect, daemon=True).start()

    @property
    def workers(self) -> int:
        return len(self._workers)

    def watch(self, digest: str, monitor: Monitor) -> None:
        """From now on, feed this model's verdicts to this monitor."""
        if digest != self._watch[0]:  # a file that was only touched keeps its alarm
            self._watch = digest, monitor
        self._model.info({"sha256": digest})

    def close(self) -> None:
        self._closed.set()

    def connect(self) -> Connection:
        """A new pipe, for the `MetricsClient` of one worker."""
        ours, theirs = Pipe()
        self._pipes.append(ours)
        return theirs

    def _collect(self) -> None:
        questions: list[tuple[Connection, Question]] = []
        while not self._closed.wait(_PAUSE):
            # A question waits one round, in which all that was written before it is read.
            earlier, questions = questions, self._read()
            for pipe, question in earlier:
                if question == "clear alarm":
                    self._watch[1].reset()
                with suppress(OSError):
                    pipe.send(generate_latest(self._registry))

    def _read(self) -> list[tuple[Connection, Question]]:
        questions = []
        for pipe in list(self._pipes):
            try:
                while pipe.poll():
                    match message := pipe.recv():
                        case RequestRecord():
                            self._count(message)
                        case "serving":
                            self._workers.add(pipe)
                        case _:
                            questions.append((pipe, message))
            except (EOFError, OSError):
                self._pipes.remove(pipe)
                self._workers.discard(pipe)
                pipe.close()
        return questions

    def _count(self, record: RequestRecord) -> None:
        self._requests.labels(record.status).inc()
        if record.verdicts is None:
            return
        model, known, invalid, unsure = record.verdicts
        self._latency.observe(record.seconds)
        counts = {"known": known.count(1), "unknown": known.count(0), "invalid": invalid}
        answered = counts["known"] - unsure
        outcomes = {"answer": answered, "unsure": unsure, "unknown": counts["unknown"]}
        for counter, found in ((self._verdicts, counts), (self._outcomes, outcomes)):
            for name, count in found.items():
                if count:
                    counter.labels(name).inc(count)
        digest, monitor = self._watch
        if model == digest:
            monitor.update(np.frombuffer(known, bool))


class MetricsClient:
    """A worker's connection to the supervisor's `Metrics`."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._asking = pipe, asyncio.Lock()
        self.write("serving")

    def write(self, message: RequestRecord | Literal["serving"]) -> None:
        with suppress(OSError):  # the supervisor has died, and this worker is about to stop
            self._pipe.send(message)

    async def ask(self, question: Question) -> bytes:
        """The metrics, in Prometheus' text format."""
        async with self._asking:
            self._pipe.send(question)
            return bytes(await asyncio.to_thread(self._pipe.recv))
