"""The worker processes: each is started, sent every new model, and replaced if it dies."""

import logging
import multiprocessing
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from cognizance.errors import CognizanceError
from cognizance.serve.app import STARTUP_FAILURE, Worker
from cognizance.serve.metrics import Metrics
from cognizance.serve.served import Snapshot

log = logging.getLogger("cognizance.serve")

POLL_SECONDS = 0.25


class WorkerPool:
    """Workers get the model and report their counts through pipes, which no one can delete."""

    def __init__(
        self, worker: Worker, listener: socket.socket, metrics: Metrics, model: Snapshot
    ) -> None:
        self.model = model
        """The last good model. Assign another, and the workers take it up."""
        self.stopping = threading.Event()
        self._worker, self._listener, self._metrics = worker, listener, metrics

    @contextmanager
    def running(self, size: int) -> Iterator[None]:
        """Keep `size` workers running, and on leaving wait for them to finish their requests."""
        with ThreadPoolExecutor(size) as threads:
            try:
                slots = [threads.submit(self._keep_one_running) for _ in range(size)]
                yield
            finally:
                self.stopping.set()
                log.info("Finishing the open requests")
                # While any process holds the port, new callers would wait on it in vain.
                self._listener.close()
        for slot in slots:
            slot.result()

    def _keep_one_running(self) -> None:
        try:
            while not self.stopping.is_set():
                if (status := self._run_one()) == STARTUP_FAILURE:
                    raise CognizanceError("A worker could not start. The log above says why.")
                if not self.stopping.wait(POLL_SECONDS):
                    log.warning("A worker ended with status %s. Starting another.", status)
        finally:
            self.stopping.set()

    def _run_one(self) -> int | None:
        """Run a worker until it dies or the pool stops, and return its exit status."""
        try:
            Path.cwd()
        except FileNotFoundError:  # it was cleaned away, and no process can be spawned in it
            os.chdir(os.sep)
        context = multiprocessing.get_context("spawn")
        theirs, models = context.Pipe(duplex=False)
        with theirs, self._metrics.connect() as reports:
            arguments = (self._listener, theirs, reports)
            process = context.Process(target=self._worker.run, args=arguments)
            process.start()
        with models, suppress(BrokenPipeError):  # closing the pipe tells the worker to stop
            sent = None
            while process.is_alive() and not self.stopping.is_set():
                if sent is not self.model:
                    models.send(sent := self.model)
                self.stopping.wait(POLL_SECONDS)
        process.join()
        return process.exitcode
