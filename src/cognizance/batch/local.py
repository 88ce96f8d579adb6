"""Running tasks on this machine: in this process, or in worker processes that open no port."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import Counter, deque
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import cast

from cognizance.batch.tasks import Job, Result, Task, perform
from cognizance.errors import CognizanceError
from cognizance.workers import thread_settings

_TRIES = 3


class Here:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._waiting: deque[Task] = deque()

    def submit(self, task: Task) -> None:
        # A join goes first: it finishes a file.
        (self._waiting.appendleft if task.parts else self._waiting.append)(task)

    def next_done(self) -> tuple[Task, Result]:
        task = self._waiting.popleft()
        return task, perform(self._job, task)

    def close(self) -> None:
        pass


class Processes(Here):
    """Each worker has a pipe of its own, so that its death costs its own task and no other.

    `ProcessPoolExecutor` would fail them all, and could not tell which file was to blame.
    """

    def __init__(self, job: Job, workers: int) -> None:
        super().__init__(job)
        self._most = workers
        self._pickled = pickle.dumps(job, pickle.HIGHEST_PROTOCOL)
        self._workers: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, Task] = {}
        self._deaths: Counter[Task] = Counter()
        self._ever_started = False

    def next_done(self) -> tuple[Task, Result]:
        while True:
            self._hand_out()
            line = cast(Connection, wait(list(self._busy))[0])
            try:
                if (result := line.recv()) is None:
                    self._ever_started = True
                    line.send_bytes(self._pickled)
                    line.send(self._busy[line])
                    continue
                return self._busy.pop(line), result
            except (EOFError, OSError):
                task, status = self._busy.pop(line), self._stop(line)
            self._deaths[task] += 1
            if self._deaths[task] < _TRIES:
                self._waiting.appendleft(task)
            elif self._ever_started:
                return task, CognizanceError(
                    f"Its worker died {_TRIES} times (status {status}). Is memory short?"
                )
            else:
                raise CognizanceError(
                    "The workers cannot start. In a script, call decide_folder under "
                    'if __name__ == "__main__".'
                )

    def close(self) -> None:
        for line in list(self._workers):
            self._stop(line)

    def _hand_out(self) -> None:
        for line in self._workers.keys() - self._busy.keys():
            if self._waiting:
                self._busy[line] = self._waiting.popleft()
                with suppress(OSError):  # it has died, which reading from it will show
                    line.send(self._busy[line])
        while self._waiting and len(self._workers) < self._most:
            self._busy[self._start()] = self._waiting.popleft()

    def _start(self) -> Connection:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs,), daemon=True)
        # Numerical libraries read these as they load, before any code of ours runs there.
        before, settings = dict(os.environ), thread_settings(self._most)
        os.environ.update(settings)
        try:
            process.start()
        finally:
            for name in settings:
                del os.environ[name]
            os.environ.update({name: before[name] for name in settings if name in before})
        theirs.close()
        self._workers[ours] = process
        return ours

    def _stop(self, line: Connection) -> int | None:
        process = self._workers.pop(line)
        process.kill()
        process.join()
        line.close()
        return process.exitcode


def _work(line: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C stops
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        line.send(None)  # ready for the model
        job = line.recv()
        while True:
            line.send(perform(job, line.recv()))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
