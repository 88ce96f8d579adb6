"""One worker: its routes, and the model that it keeps up to date."""

import asyncio
import gc
import logging
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import Scope

from cognizance.serve.answering import Call
from cognizance.serve.auth import authorize
from cognizance.serve.metrics import MetricsClient
from cognizance.serve.middleware import VERDICTS_KEY, RequestMiddleware
from cognizance.serve.openapi import describe_api
from cognizance.serve.options import read_options
from cognizance.serve.queueing import Queue
from cognizance.serve.served import ServedModel
from cognizance.serve.settings import ARROW, JSON, Limits, Refusal
from cognizance.workers import stamp

log = logging.getLogger("cognizance.serve")

POLL_SECONDS = 0.25


@dataclass
class Worker:
    """The settings of a worker, which travel to its process. Calling it there gives the app."""

    model: Path
    """The supervisor's own copy, which is always a whole and usable model."""
    metrics_address: str
    limits: Limits
    token: str | None = field(repr=False)

    def __call__(self) -> FastAPI:
        app = FastAPI(
            lifespan=self._lifespan,
            # Without this, FastAPI serves pages that load their scripts from a CDN.
            openapi_url=None,
            redirect_slashes=False,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self._queue = Queue(self.limits)
        app.add_middleware(RequestMiddleware, self._admit, lambda done: self._metrics.write(done))
        app.add_route("/decide", self.decide, ["POST"])  # a plain route: it reads its own body
        app.get("/health")(self.health)
        app.get("/model")(self.describe)
        app.get("/metrics")(self.metrics)
        app.delete("/alarm")(self.clear_alarm)
        app.get("/openapi.json")(self.openapi)
        return app

    def _admit(self, scope: Scope) -> None:
        authorize(scope, self.token)
        if scope["path"] == "/decide":
            self._queue.require_room()  # under overload, a refusal must cost next to nothing

    async def decide(self, request: Request) -> Response:
        call = Call(self._served, *_media_types(request), read_options(request))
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

    def metrics(self) -> Response:
        return Response(self._metrics.ask("metrics"), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def clear_alarm(self) -> Response:
        self._metrics.ask("clear alarm")
        return Response(status_code=204)

    async def openapi(self) -> Response:
        return JSONResponse(describe_api(self._served.inputs, self.limits, self.token is not None))

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        # Uvicorn accepts no connection, not even for /health, until this has yielded.
        self._served = await asyncio.to_thread(ServedModel.open, self.model)
        gc.freeze()  # otherwise a full collection stops every request to walk all the imports
        self._metrics = MetricsClient(self.metrics_address)
        stopped = threading.Event()
        threading.Thread(target=self._follow, args=(stopped,), daemon=True).start()
        yield
        stopped.set()

    def _follow(self, stopped: threading.Event) -> None:
        """Take up each new model, and stop if the supervisor is gone."""
        seen, supervisor = self._served.stamp, parent_process()
        while not stopped.wait(POLL_SECONDS):
            if supervisor and not supervisor.is_alive():
                return signal.raise_signal(signal.SIGTERM)
            if (now := stamp(self.model)) and now != seen:
                try:
                    self._served = ServedModel.open(self.model)
                    seen = self._served.stamp
                except Exception as error:
                    log.error("This worker keeps the old model, and will try again: %s", error)
                    stopped.wait(5)
        return None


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
