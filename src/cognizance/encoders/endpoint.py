"""A client for the embeddings API of OpenAI, which vLLM, Ollama and many others also speak."""

import os
import random
import re
import time
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from cognizance.arrays import Matrix
from cognizance.encoders.extras import needing
from cognizance.errors import CognizanceError, EncoderUnavailable

KEY_VARIABLE = "COGNIZANCE_ENCODER_KEY"
URL_VARIABLE = "COGNIZANCE_ENCODER_URL"

_MOST_INPUTS = 2048
_CONNECT_SECONDS = 5
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.5, 8, 60
_WORTH_RETRYING = (408, 409, 429)
"""And all statuses from 500."""
_BAD_INPUT = (400, 413, 422)


def is_url(name: Any) -> bool:
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))


@dataclass(frozen=True, repr=False)
class Endpoint:
    """An OpenAI-compatible embeddings endpoint, to pass as `encoder=`.

    Any key is read from `COGNIZANCE_ENCODER_KEY` for each request, and is kept nowhere.

    Args:
        url: The API's base address, to which `/embeddings` is added.
        model: The name of the model there.
        batch_size: Texts in one request. OpenAI allows 2,048, but only 300,000 tokens, which 32
            texts cannot exceed.
        timeout: Seconds to wait for the server's answer.
        retries: Further tries after a time-out, a lost connection or the statuses 408, 409, 429
            and 500 upward. The waits double from half a second, or follow `Retry-After`.

    Example:
        >>> from cognizance.encoders import Endpoint
        >>> Endpoint("http://localhost:11434/v1", "all-minilm", timeout=10)
        Endpoint('http://localhost:11434/v1', 'all-minilm')
    """

    url: str
    model: str
    _: KW_ONLY
    batch_size: int = 32
    timeout: float = 60
    retries: int = 2

    def __post_init__(self) -> None:
        if not is_url(self.url) or not re.fullmatch(r"[^/]+//[^/?#@\s]+([/?][^#\s]*)?", self.url):
            raise CognizanceError(
                "An endpoint's address has the form https://host/v1, with no user or password. "
                f"A key goes in the environment variable {KEY_VARIABLE}."
            )
        if not isinstance(self.model, str) or not self.model.strip():
            raise CognizanceError(f"An endpoint needs its model's name; got {self.model!r:.60}.")
        for name, fits, wanted in [
            ("batch_size", self.batch_size in range(1, _MOST_INPUTS + 1), "from 1 to 2,048"),
            ("timeout", isinstance(self.timeout, int | float) and self.timeout > 0, "above 0"),
            ("retries", isinstance(self.retries, int) and self.retries >= 0, "0 or more"),
        ]:
            if not fits:
                raise CognizanceError(f"{name} must be {wanted}; got {getattr(self, name)!r:.60}.")

    @property
    def address(self) -> str:
        """The address without its query, in which some services take a key."""
        return self.url.partition("?")[0].rstrip("/").removesuffix("/embeddings")

    def __repr__(self) -> str:
        return f"Endpoint({self.address!r}, {self.model!r})"

    def __call__(self, texts: list[str]) -> Matrix:
        """The embeddings of `texts`, from one request."""
        response = self._post({"model": self.model, "input": texts, "encoding_format": "float"})
        if response.status_code in _BAD_INPUT:  # such as a text that is too long
            raise ValueError(self._complaint(response))
        if response.status_code != 200:
            advice = {
                401: f"Set {KEY_VARIABLE} to a valid key.",
                403: f"Check the key in {KEY_VARIABLE}.",
                404: "Check the model's name, and the address, which usually ends in /v1.",
            }.get(response.status_code, "")
            raise EncoderUnavailable(
                f"Cannot encode: {self._complaint(response)}. {advice}".strip()
            )
        try:
            data = response.json()["data"]
            rows = {each["index"]: each["embedding"] for each in data}
            if len(data) == len(texts):
                return np.array([rows[at] for at in range(len(texts))], np.float32)
        except (ValueError, LookupError, TypeError):
            pass
        raise EncoderUnavailable(
            f"{self.address} did not answer with one embedding for each text, as OpenAI's API "
            "does. Check the address."
        )

    def _post(self, body: dict[str, Any]) -> Any:
        with needing("endpoint"):
            import httpx

        query = urlsplit(self.url).query
        url = f"{self.address}/embeddings{'?' * bool(query)}{query}"
        headers = {"Authorization": f"Bearer {key}"} if (key := _key()) else {}
        timeout = httpx.Timeout(self.timeout, connect=min(self.timeout, _CONNECT_SECONDS))
        for attempt in range(self.retries + 1):
            wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * random.uniform(0.75, 1)
            try:
                response = _client(os.getpid()).post(
                    url, json=body, headers=headers, timeout=timeout
                )
            except httpx.RequestError as error:
                cause = f"{self.address} did not answer ({type(error).__name__})"
            else:
                if response.status_code < 500 and response.status_code not in _WORTH_RETRYING:
                    return response
                cause, wait = self._complaint(response), _asked_wait(response.headers) or wait
            if attempt == self.retries or wait > _LONGEST_ASKED_WAIT:
                break
            time.sleep(wait)
        raise EncoderUnavailable(f"Cannot encode: {cause}. Check the service, and try again.")

    def _complaint(self, response: Any) -> str:
        """The status alone. A server's own words may repeat the key, or another caller's text."""
        return f"{self.address} answered with status {response.status_code}"


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise EncoderUnavailable(f"{KEY_VARIABLE} must be ASCII characters, without spaces.")
    return key


@cache
def _client(process: int) -> Any:
    """One pool of connections for each process. It follows no redirect, so the key stays put."""
    import httpx

    return httpx.Client(follow_redirects=False)


def _asked_wait(headers: Any) -> float:
    """The seconds that the server asks for, or 0."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
