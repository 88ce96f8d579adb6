"""One worker: its routes, and the model that it keeps up to date."""

import gc
import logging
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp, Receive, Scope, Send

from cognizance.serve.answering import Call
from cognizance.serve.auth import authorize
from cognizance.serve.metrics import MetricsClient
from cognizance.serve.middleware import VERDICTS_KEY, RequestMiddleware, ShortHeaders
from cognizance.serve.openapi import describe_api
from cognizance.serve.options import read_options
from cognizance.serve.queueing import Queue
from cognizance.serve.served import ServedModel, Snapshot
from cognizance.serve.settings import ARROW, JSON, LOGGING, Limits, Refusal

log = logging.getLogger("cognizance.serve")

STARTUP_FAILURE = 3
"""The exit status of a worker that cannot open its first model."""
_RETRY_SECONDS = 5
_ACCEPT_PAUSE_SECONDS = 5e-5


class _SharedListener(socket.socket):
    """Otherwise the first worker to wake takes a whole pool of connections, and keeps them."""

    def accept(self) -> tuple[socket.socket, Any]:
        accepted = super().accept()
        time.sleep(_ACCEPT_PAUSE_SECONDS)  # so that another worker takes the next one
        return accepted


@dataclass
class Worker:
    """The settings of a worker, which travel to its process and are run there."""

    limits: Limits
    token: str | None = field(repr=False)

    def run(self, listener: socket.socket, models: Connection, reports: Connection) -> None:
        """Answer on `listener` with the latest of `models`, until that pipe is closed."""
        config = uvicorn.Config(
            self._app,
            factory=True,
            workers=1,
            http=ShortHeaders,
            ws="none",
            # uvloop accepts one connection a round, so under load a new caller waits seconds.
            loop="asyncio",
            lifespan="off",
            log_config=LOGGING,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Longer than proxies keep an idle connection, so they never reuse a closing one.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(3 * self.limits.seconds),
        )
        with suppress(KeyboardInterrupt, EOFError):
            snapshot = models.recv()
            try:
                self._served = ServedModel(snapshot)
            except Exception as error:
                log.error("A worker cannot open the model: %s", error)
                sys.exit(STARTUP_FAILURE)
            del snapshot
            gc.freeze()  # otherwise a full collection stops every request to walk all the imports
            threading.Thread(target=self._follow, args=(models,), daemon=True).start()
            self._metrics = MetricsClient(reports)
            uvicorn.Server(config).run([_SharedListener(fileno=listener.detach())])

    def _follow(self, models: Connection) -> None:
        """Take up each new model, and stop this worker when the pipe closes."""
        with suppress(EOFError, OSError):
            while True:
                self._take_up(models.recv(), models)
        signal.raise_signal(signal.SIGTERM)

    def _take_up(self, snapshot: Snapshot, models: Connection) -> None:
        """Try a model until it opens, or until the supervisor has news."""
        while True:
            try:
                self._served = ServedModel(snapshot)
                return
            except Exception as error:
                log.error("This worker keeps the old model, and will try again: %s", error)
            if models.poll(_RETRY_SECONDS):
                return

    def _app(self) -> ASGIApp:
        app = FastAPI(
            # Without this, FastAPI serves pages that load their scripts from a CDN.
            openapi_url=None,
            redirect_slashes=False,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self._queue = Queue(self.limits)
        app.add_route("/decide", self.decide, ["POST"])  # so that other methods get 405
        app.get("/health")(self.health)
        app.get("/model")(self.describe)
        app.get("/metrics")(self.metrics)
        app.delete("/alarm")(self.clear_alarm)
        app.get("/openapi.json")(self.openapi)

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            # FastAPI's own layers would add about a tenth to the cost of a request of one row.
            direct = scope["path"] == "/decide" and scope["method"] == "POST"
            responder = await self.decide(Request(scope, receive)) if direct else app
            await responder(scope, receive, send)

        return RequestMiddleware(route, self._admit, self._metrics.write)

    def _admit(self, scope: Scope) -> None:
        authorize(scope, self.token)
        if scope["path"] == "/decide":
            self._queue.require_room()  # under overload, a refusal must cost next to nothing
        elif scope["query_string"]:
            raise Refusal(422, "Only /decide takes query parameters.")

    async def decide(self, request: Request) -> Response:
        call = Call(self._served, *_media_types(request), read_options(request))
        if call.options.explain and not self.limits.allow_explain:
            raise Refusal(
                403,
                "Explanations reveal the ids and labels of training rows. "
                "Start the service with --allow-explain to give them.",
            )
        content, request.scope[VERDICTS_KEY] = await self._queue.answer(request, call)
        headers = {"Cognizance-Model": call.served.digest}
        return Response(content, media_type=call.answer_type, headers=headers)

    async def health(self) -> Response:
        return JSONResponse({"status": "ok"})

    async def describe(self) -> Response:
        served, limits = self._served, self.limits
        more: dict[str, Any] = {
            "sha256": served.digest,
            "takes": str(served.inputs),
            "max_rows": limits.rows,
            "max_body_bytes": limits.body_bytes,
        }
        return JSONResponse(served.recognizer.describe() | more)

    async def metrics(self) -> Response:
        return Response(await self._metrics.ask("metrics"), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def clear_alarm(self) -> Response:
        await self._metrics.ask("clear alarm")
        return Response(status_code=204)

    async def openapi(self) -> Response:
        return JSONResponse(describe_api(self._served.inputs, self.limits, self.token is not None))


def _media_types(request: Request) -> tuple[str, str]:
    """The type of the body, and of the answer: the same, unless Accept asks for just the other."""
    headers = request.headers
    given = headers.get("content-type", "").partition(";")[0].strip().lower()
    if given not in (JSON, ARROW):
        raise Refusal(415, f"Set Content-Type to {JSON} or {ARROW}.")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "Content-Encoding is not supported. Arrow's own compression is.")
    other, accept = JSON if given == ARROW else ARROW, headers.get("accept", "").lower()
    return given, other if other in accept and given not in accept else given
