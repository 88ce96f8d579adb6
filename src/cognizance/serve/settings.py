"""What the service allows, and how it says no."""

from dataclasses import dataclass
from typing import Any

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"
MIB = 1 << 20
TOKEN_VARIABLE = "COGNIZANCE_TOKEN"
LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        name: {"handlers": ["stderr"], "level": level, "propagate": False}
        for name, level in (("cognizance.serve", "INFO"), ("uvicorn.error", "WARNING"))
    },
}


@dataclass(frozen=True)
class Limits:
    """Limits on one request, and on the requests that one worker holds at a time."""

    body_bytes: int = 64 * MIB
    rows: int = 10_000
    queued_requests: int = 256
    seconds: float = 30
    """For the body to arrive, and again for its turn to come."""
    allow_explain: bool = False
    """Whether a request may ask for explanations, which reveal training rows."""

    @property
    def queued_bytes(self) -> int:
        return 4 * self.body_bytes


class Refusal(Exception):
    """An answer other than 200. `detail` names the cause and repeats none of the request."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail


def too_large(
    limits: Limits, what: str = "The body", advice: str = "Send fewer rows at a time."
) -> Refusal:
    return Refusal(413, f"{what} is larger than {limits.body_bytes / MIB:g} MiB. {advice}")


def too_many_rows(limits: Limits) -> Refusal:
    return Refusal(413, f"A request may hold at most {limits.rows:,} rows. Send fewer at a time.")
