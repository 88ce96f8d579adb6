"""The query parameters of /decide. The parser and the OpenAPI description both follow `Options`."""

from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.requests import Request

from cognizance.serve.settings import Refusal


class Options(msgspec.Struct, frozen=True):
    """What a caller may set for one request."""

    keep_invalid: Annotated[
        bool,
        Meta(description="Answer an invalid row as not known, with its `problem`."),
    ] = False


def read_options(request: Request) -> Options:
    """The options in a request's query string."""
    if not request.scope["query_string"]:
        return Options()
    given = [value.lower() for value in request.query_params.getlist("keep_invalid")]
    if given not in ([], ["true"], ["false"]):
        raise Refusal(422, "keep_invalid must be true or false.")
    return Options(given == ["true"])
