"""Who may call the service."""

from starlette.datastructures import Headers
from starlette.types import Scope

from cognizance.serve.credentials import has_token, is_loopback
from cognizance.serve.settings import TOKEN_VARIABLE, Refusal


def authorize(scope: Scope, token: str | None) -> None:
    """Refuse a request without the token or, if there is none, one that a web page could send."""
    headers = Headers(scope=scope)
    if token is None:
        # A web page can reach loopback, directly or by pointing its own host name at it.
        if "origin" in headers or not is_loopback(headers.get("host", "localhost")):
            raise Refusal(
                403,
                "Without a token, the service answers only at localhost, and not to web "
                f"pages. Start it with {TOKEN_VARIABLE} set.",
            )
    elif scope["path"] != "/health" and not has_token(headers.get("authorization", ""), token):
        raise Refusal(401, "Send the service's token, as 'Authorization: Bearer TOKEN'.")
