"""The supervising process: it opens the port, vets each model file and keeps workers running."""

import hashlib
import ipaddress
import logging.config
import os
import pickle
import re
import shutil
import signal
import socket
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from cognizance.api import load
from cognizance.errors import CognizanceError
from cognizance.serve.app import Worker
from cognizance.serve.json_bodies import Inputs
from cognizance.serve.metrics import Metrics
from cognizance.serve.pool import POLL_SECONDS, WorkerPool
from cognizance.serve.served import ServedModel, Snapshot
from cognizance.serve.settings import LOGGING, TOKEN_VARIABLE, Limits
from cognizance.traffic.monitor import Monitor
from cognizance.workers import stamp, thread_settings

log = logging.getLogger("cognizance.serve")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(
    model: Path,
    host: str,
    port: int,
    workers: int,
    limits: Limits,
    usual_rate: float | None,
) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the open requests."""
    token = _token()
    logging.config.dictConfig(LOGGING)
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), _listen(host, port, token) as listener:
        file = _ModelFile(model.absolute(), usual_rate)
        snapshot, monitor = file.load()
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        os.environ |= thread_settings(workers)
        metrics = Metrics(snapshot.digest, monitor)
        pool = WorkerPool(Worker(limits, token), listener, metrics, snapshot)
        del snapshot  # the pool drops it when the model changes
        with closing(metrics), pool.running(workers):
            while metrics.workers < workers:
                if pool.stopping.wait(POLL_SECONDS / 10):
                    return
            log.info("Serving %s at %s", model, url)
            _watch(file, metrics, pool)


def _interrupt(*_: object) -> None:
    """Begin to stop. A second signal must not cut the open requests short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise CognizanceError(
            f"{TOKEN_VARIABLE} must be 16 or more ASCII characters, without spaces. "
            "`openssl rand -hex 32` makes a good one."
        )
    return token


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if token is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise CognizanceError(
                f"Other machines can reach {host}, so the service needs a token there. Set "
                f"{TOKEN_VARIABLE}, for example to the output of `openssl rand -hex 32`."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
        # Connections inherit this. Without it, a body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        raise CognizanceError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from error


class _ModelFile:
    """The file that the user replaces to change the model."""

    def __init__(self, path: Path, usual_rate: float | None) -> None:
        self.path = path
        self.seen: tuple[int, ...] = ()
        self._usual_rate = usual_rate
        self._inputs: Inputs | None = None

    def load(self) -> tuple[Snapshot, Monitor]:
        """The model and a new monitor for it, if it can answer the service's present clients."""
        self.seen = stamp(self.path)
        # The first model's encoder is tried by the workers, without which the service does not
        # start. That spares this process its time and its memory.
        snapshot = take_snapshot(self.path)
        served = ServedModel(snapshot, open_encoder=self._inputs is not None)
        if self._inputs and not served.inputs.serves_clients_of(self._inputs):
            raise CognizanceError(
                f"{self.path} now takes {served.inputs}, but clients send {self._inputs}. "
                "Restart the service to change its inputs."
            )
        monitor = Monitor(served.recognizer, usual_rate=self._usual_rate)
        self._inputs = served.inputs
        return snapshot, monitor


def take_snapshot(path: Path) -> Snapshot:
    """Read a model file by way of a short-lived copy, since it may be overwritten meanwhile."""
    if not path.is_file():
        raise CognizanceError(f"There is no model file at {path}.")
    Path(tempfile.gettempdir()).mkdir(parents=True, exist_ok=True)  # a cleaner may have removed it
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(path, Path(folder, "model.cog")))
        with copy.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            return Snapshot(digest, pickle.dumps(load(copy)))
        except CognizanceError as error:
            raise CognizanceError(str(error).replace(str(copy), str(path))) from error


def _watch(file: _ModelFile, metrics: Metrics, pool: WorkerPool) -> None:
    """Put each new model file into service, until the pool stops."""
    last = file.seen
    while not pool.stopping.wait(POLL_SECONDS):
        # A file that is still being written differs from one look to the next.
        previous, last = last, stamp(file.path)
        if last != previous or last == file.seen:
            continue
        try:
            snapshot, monitor = file.load()
        except Exception as error:
            log.error("The old model stays in service. %s", error)
            metrics.refused_model.set(1)
        else:
            log.info("Now serving the model with SHA-256 %s", snapshot.digest)
            metrics.watch(snapshot.digest, monitor)
            metrics.refused_model.set(0)
            pool.model = snapshot
