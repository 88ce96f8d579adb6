"""The review page's server: on the loopback address, for the one person who has its token.

The page itself holds no data. It takes the token from the fragment of its address, which browsers
never send, and gives it with each call.
"""

import base64
import hashlib
import json
import os
import re
import secrets
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from html import escape
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from tempfile import TemporaryDirectory
from typing import Any

from cognizance.errors import CognizanceError, OptionError
from cognizance.report.page import render
from cognizance.review.session import Session
from cognizance.serve.credentials import has_token, is_loopback
from cognizance.serve.settings import JSON, Refusal

LARGEST_BODY = 1 << 14
_HOST = "127.0.0.1"
_SECONDS_TO_SEND = 10
_FIELDS: dict[str, dict[str, Any]] = {
    "/view": {"row": int | None},
    "/mark": {"edition": int, "first": int, "review": str, "label": str, "without": list},
    "/undo": {"edition": int},
}
"""What the body of each call holds."""


class ReviewServer(ThreadingTCPServer):
    """Serves one session. Use it in a `with` statement."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # on Windows it would let another program share the port

    def __init__(self, session: Session, port: int = 0) -> None:
        self.session, self.token, self.turn = session, secrets.token_urlsafe(), threading.Lock()
        self.page = render("review.html")
        self.policy = _policy(self.page)
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            cause = f"Cannot listen on port {port}: {error.strerror}."
            raise OptionError(cause, "Choose another {port}, or 0 for any.", port=None) from None

    @property
    def port(self) -> int:
        return self.server_address[1]

    @property
    def address(self) -> str:
        """The page's address, with the token."""
        return f"http://{_HOST}:{self.port}/#{self.token}"

    def server_close(self) -> None:
        super().server_close()
        # A label that is being saved is finished, and no other is begun.
        self.turn.acquire()

    @contextmanager
    def in_browser(self) -> Iterator[None]:
        """Open the page through a private file, since other users can read a command's words."""
        with TemporaryDirectory() as folder:
            path = Path(folder, "review.html")
            path.write_text(f'<meta http-equiv="refresh" content="0;url={escape(self.address)}">')
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[path.as_uri()], daemon=True).start()
            yield


def _policy(page: str) -> str:
    """A Content Security Policy that allows the page's own script and style, and no other."""

    def hashed(tag: str) -> str:
        (source,) = re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        return f"{tag}-src 'sha256-{digest}'"

    return (
        f"default-src 'none'; {hashed('script')}; {hashed('style')}; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = _SECONDS_TO_SEND

    def do_GET(self) -> None:
        try:
            self._admit()
            if self.path != "/":
                raise Refusal(404, "There is no such page.")
        except Refusal as refusal:
            return self._send(refusal.status, JSON, json.dumps({"detail": refusal.detail}))
        return self._send(200, "text/html; charset=utf-8", self.server.page)

    def do_POST(self) -> None:
        try:
            self._admit()
            if not has_token(self.headers.get("authorization", ""), self.server.token):
                raise Refusal(401, "Open the address that the command printed, with its token.")
            status, answer = 200, self._answer(self._body())
        except Refusal as refusal:
            status, answer = refusal.status, {"detail": refusal.detail}
        self._send(status, JSON, json.dumps(answer))

    def _admit(self) -> None:
        # Another page can reach loopback, directly or by pointing its own host name at it.
        host = self.headers.get("host", "")
        if not is_loopback(host) or self.headers.get("origin") not in (None, f"http://{host}"):
            raise Refusal(403, "This server answers only its own page, at localhost.")

    def _body(self) -> dict[str, Any]:
        if (fields := _FIELDS.get(self.path)) is None:
            raise Refusal(404, "There is no such call.")
        if not re.fullmatch(r"[0-9]{1,18}", length := self.headers.get("content-length", "")):
            raise Refusal(411, "Send the body's Content-Length.")
        if int(length) > LARGEST_BODY:
            raise Refusal(413, f"The body is larger than {LARGEST_BODY >> 10} KiB.")
        with suppress(ValueError, RecursionError):
            body = json.loads(self.rfile.read(int(length)))
            if (
                isinstance(body, dict)
                and body.keys() == fields.keys()
                and all(isinstance(body[name], kind) for name, kind in fields.items())
                and all(isinstance(row, int) for row in body.get("without", ()))
            ):
                return body
        raise Refusal(400, f"The body must be a JSON object with {', '.join(fields)}.")

    def _answer(self, body: dict[str, Any]) -> dict[str, Any]:
        session = self.server.session
        with self.server.turn:
            try:
                if self.path == "/mark":
                    session.mark(**body)
                elif self.path == "/undo":
                    body["row"] = session.undo(**body)
                return session.view(body.get("row"))
            except CognizanceError as error:
                raise Refusal(409, str(error)) from None
            except OSError as error:
                advice = "If a spreadsheet has it open, close that."
                raise Refusal(409, f"Not saved: {error.strerror}. {advice}") from None

    def _send(self, status: int, kind: str, text: str) -> None:
        content = text.encode()
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(content)),
            "Content-Security-Policy": self.server.policy,
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: the terminal is for the reviewer."""
