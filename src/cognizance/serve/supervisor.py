"""The supervising process: it opens the port, vets each model file and keeps workers running."""

import ipaddress
import logging
import os
import re
import shutil
import signal
import socket
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from cognizance.errors import CognizanceError
from cognizance.serve.app import POLL_SECONDS, Worker
from cognizance.serve.json_bodies import Inputs
from cognizance.serve.metrics import Metrics
from cognizance.serve.middleware import ShortHeaders
from cognizance.serve.served import ServedModel
from cognizance.serve.settings import TOKEN_VARIABLE, Limits
from cognizance.traffic.monitor import Monitor
from cognizance.workers import stamp, thread_settings

log = logging.getLogger("cognizance.serve")

_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        name: {"handlers": ["stderr"], "level": level, "propagate": False}
        for name, level in (("cognizance.serve", "INFO"), ("uvicorn.error", "WARNING"))
    },
}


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
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until Uvicorn takes over
    with _listen(host, port, token) as listener, tempfile.TemporaryDirectory() as folder:
        keeper = _ModelKeeper(model, Path(folder), usual_rate)
        with closing(Metrics(*keeper.adopt())) as metrics:
            os.environ |= thread_settings(workers)
            config = uvicorn.Config(
                Worker(keeper.copy, metrics.address, limits, token),
                factory=True,
                workers=workers,
                http=ShortHeaders,
                ws="none",
                # uvloop accepts one connection a round, so under load a new caller waits seconds.
                loop="asyncio",
                lifespan="on",
                log_config=_LOGGING,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                # Longer than proxies keep an idle connection, so they never reuse a closing one.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=int(3 * limits.seconds),
                timeout_worker_healthcheck=120,
            )
            pool = _Pool(config, [listener])
            address, port = listener.getsockname()[:2]
            url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
            arguments = (keeper, metrics, pool, url)
            threading.Thread(target=_watch, args=arguments, daemon=True).start()
            pool.run()
    if any(process.exitcode == STARTUP_FAILURE for process in pool.processes):
        raise CognizanceError("A worker could not start. The log above says why.")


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


class _Pool(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While this process holds the worker's end of the pipe too, a worker that dies during a
        # health check looks slow instead of dead, until the check times out.
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        log.info("Finishing the open requests")
        # While any process holds the port, new callers would wait on it in vain.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


class _ModelKeeper:
    """Keeps a private copy of the last good model, so that a worker can start at any time."""

    def __init__(self, path: Path, folder: Path, usual_rate: float | None) -> None:
        self.path, self.copy = path, folder / "model.cog"
        self.seen: tuple[int, ...] = ()
        self._usual_rate = usual_rate
        self._inputs: Inputs | None = None

    def adopt(self) -> tuple[str, Monitor]:
        """Check the model file and pass it to the workers. Returns its digest and a new monitor."""
        self.seen = stamp(self.path)
        if not self.path.is_file():
            raise CognizanceError(f"There is no model file at {self.path}.")
        candidate = self.copy.with_name("candidate.cog")
        try:
            served = ServedModel.open(Path(shutil.copyfile(self.path, candidate)))
        except CognizanceError as error:
            raise CognizanceError(str(error).replace(str(candidate), str(self.path))) from error
        if self._inputs and not served.inputs.serves_clients_of(self._inputs):
            raise CognizanceError(
                f"{self.path} now takes {served.inputs}, but clients send {self._inputs}. "
                "Restart the service to change its inputs."
            )
        monitor = Monitor(served.recognizer, usual_rate=self._usual_rate)
        candidate.replace(self.copy)
        self._inputs = served.inputs
        return served.digest, monitor


def _watch(keeper: _ModelKeeper, metrics: Metrics, pool: _Pool, url: str) -> None:
    while metrics.workers < pool.processes_num:
        if pool.should_exit.wait(0.02):
            return
    log.info("Serving %s at %s", keeper.path, url)
    last = keeper.seen
    while not pool.should_exit.wait(POLL_SECONDS):
        # A file that is still being written differs from one look to the next.
        previous, last = last, stamp(keeper.path)
        if last != previous or last == keeper.seen:
            continue
        try:
            digest, monitor = keeper.adopt()
        except Exception as error:
            log.error("The old model stays in service. %s", error)
            metrics.refused_model.set(1)
        else:
            log.info("Now serving the model with SHA-256 %s", digest)
            metrics.watch(digest, monitor)
            metrics.refused_model.set(0)
