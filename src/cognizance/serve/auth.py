"""Who may call the service."""

import hashlib
import hmac
import re

from starlette.datastructures import Headers
from starlette.types import Scope

from cognizance.serve.settings import TOKEN_VARIABLE, Refusal

_LOOPBACK = re.compile(r"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def authorize(scope: Scope, token: str | None) -> None:
    """Refuse a request without the token or, if there is none, one that a web page could send."""
    headers = Headers(scope=scope)
    if token is None:
        # A web page can reach loopback, directly or by pointing its own host name at it.
        if "origin" in headers or not _LOOPBACK.fullmatch(headers.get("host", "localhost")):
            raise Refusal(
                403,
                "Without a token, the service answers only at localhost, and not to web "
                f"pages. Start it with {TOKEN_VARIABLE} set.",
            )
    elif scope["path"] != "/health":
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not _same(given.strip(), token):
            raise Refusal(401, "Send the service's token, as 'Authorization: Bearer TOKEN'.")


def _same(given: str, token: str) -> bool:
    # Digests are all of one length, so the time taken tells nothing about the token's.
    first, second = (hashlib.sha256(text.encode()).digest() for text in (given, token))
    return hmac.compare_digest(first, second)
