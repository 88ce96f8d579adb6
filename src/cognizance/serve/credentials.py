"""The checks on a request's headers that the service and the review page share."""

import hashlib
import hmac
import re

_LOOPBACK = re.compile(r"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    """Whether a Host header names this machine, rather than a site that was pointed at it."""
    return bool(_LOOPBACK.fullmatch(host))


def has_token(authorization: str, token: str) -> bool:
    """Whether an Authorization header holds the token."""
    scheme, _, given = authorization.partition(" ")
    # Digests are all of one length, so the time taken tells nothing about the token's.
    first, second = (hashlib.sha256(text.encode()).digest() for text in (given.strip(), token))
    return scheme.lower() == "bearer" and hmac.compare_digest(first, second)
