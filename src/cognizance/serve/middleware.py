"""What every request passes through before it reaches its route."""

import logging
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cognizance.serve.metrics import RequestRecord
from cognizance.serve.settings import Refusal

log = logging.getLogger("cognizance.serve")

VERDICTS_KEY = "cognizance.verdicts"
"""Where in the ASGI scope a route leaves its verdicts, to be recorded with the request."""
_HEADER_BYTES = 1 << 16
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


@dataclass(repr=False)
class RequestMiddleware:
    """Admits a request, turns exceptions into responses, and records each call of /decide."""

    app: ASGIApp
    admit: Callable[[Scope], None]
    record: Callable[[RequestRecord], None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def recording(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] == "/decide":
                seconds = time.perf_counter() - start
                self.record(RequestRecord(message["status"], seconds, scope.get(VERDICTS_KEY)))
            await send(message)

        try:
            self.admit(scope)
            return await self.app(scope, receive, recording)
        except Refusal as refusal:
            status, detail = refusal.status, refusal.detail
            # Its frames hold the body and the refusal itself, until a collection breaks the cycle.
            refusal.__traceback__ = None
        except Exception as error:
            # Its message is left out: it could quote a user's input.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("A request failed with %s:\n%s", type(error).__name__, frames)
            status, detail = 500, "The service failed. Its log says where."
        response = JSONResponse({"detail": detail}, status, _EXTRA_HEADERS.get(status))
        return await response(scope, receive, recording)


class ShortHeaders(HttpToolsProtocol):
    """Uvicorn's fast parser, which by itself keeps headers of any size in memory.

    Uvicorn does not document this class, so pyproject.toml bounds its version.
    """

    _since_body = 0

    def data_received(self, data: bytes) -> None:
        self._since_body += len(data)
        super().data_received(data)
        if self._since_body > _HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are larger than {_HEADER_BYTES >> 10} KiB.")

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._since_body = 0
        super().on_message_complete()
