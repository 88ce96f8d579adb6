"""Running tasks on a Dask cluster whose workers see the same files under the same paths."""

import os
import pickle
import secrets
import threading
import warnings
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker

from cognizance.batch.tasks import Job, Result, Task, perform
from cognizance.errors import CognizanceError, CognizanceWarning

_unpacking = threading.Lock()


class _Model(WorkerPlugin):
    """The scheduler hands this to each worker once, also to one that joins or restarts later."""

    def __init__(self, job: Job) -> None:
        self.version = version("cognizance")
        self._job: Job | bytes = pickle.dumps(job, pickle.HIGHEST_PROTOCOL)

    def setup(self, worker: Any) -> None:
        # Dask already runs a task on each of the worker's threads.
        os.environ.setdefault("COGNIZANCE_THREADS", "1")

    def job(self) -> Job:
        with _unpacking:
            if isinstance(self._job, bytes):
                self._job = pickle.loads(self._job)
            assert isinstance(self._job, Job)
            return self._job


def _decide(name: str, task: Task) -> Result:
    model = get_worker().plugins[name]
    assert isinstance(model, _Model)
    if (theirs := version("cognizance")) != model.version:
        return CognizanceError(
            f"A worker has cognizance {theirs}, not {model.version}. Install the same on all."
        )
    if not task.staged.parent.is_dir():
        return CognizanceError(
            "A worker cannot see the output folder. Mount it there under the same path."
        )
    return perform(model.job(), task)


class Cluster:
    def __init__(self, job: Job, address: str, run: str) -> None:
        """`run` is the same for a rerun, whose model thus replaces one that a killed run left."""
        self._address, self._name = address, f"cognizance-{run}"
        # In two steps: a client that fails to start must be closed too, or it holds up the exit.
        self._client = Client.__new__(Client)
        try:
            Client.__init__(self._client, address, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            self._client.close()
            raise CognizanceError(
                f"Cannot reach a Dask scheduler at {address}: {error}. "
                "An address looks like tcp://host:8786."
            ) from error
        try:
            self._client.register_plugin(_Model(job), name=self._name)
        except Exception as error:
            self.close()
            raise CognizanceError(
                f"The cluster did not take the model ({type(error).__name__}: {error}). "
                "Install cognizance on the scheduler and on every worker."
            ) from error
        if not self._client.nthreads():
            warnings.warn("The cluster has no workers yet. Waiting.", CognizanceWarning, 2)
        self._tasks: dict[str, Task] = {}
        self._done = as_completed(loop=self._client.loop)

    def submit(self, task: Task) -> None:
        key = f"cognizance-{secrets.token_hex(16)}"
        self._tasks[key] = task
        try:
            future = self._client.submit(
                _decide, self._name, task, key=key, priority=int(bool(task.parts))
            )
        except Exception as error:
            raise self._lost() from error
        self._done.add(future)

    def next_done(self) -> tuple[Task, Result]:
        future = next(self._done)
        task = self._tasks.pop(future.key)
        try:
            return task, future.result()
        except KilledWorker:
            return task, CognizanceError("Several workers died while on it. Is memory short?")
        except (CancelledError, OSError) as error:
            raise self._lost() from error
        except Exception as error:
            return task, CognizanceError(f"{type(error).__name__}: {error}")

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(self._name)
        self._client.close()

    def _lost(self) -> CognizanceError:
        return CognizanceError(
            f"Lost the Dask scheduler at {self._address}. Run again to do what is left."
        )
