"""Let any trained classifier answer "unknown"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cognizance.errors import CognizanceError, CognizanceWarning

if TYPE_CHECKING:
    from cognizance import lab, learn, scorers
    from cognizance.adapters.sklearn import OpenSetClassifier
    from cognizance.api import Recognizer, discover, load
    from cognizance.decisions import Decisions
    from cognizance.report.evaluation import evaluate
    from cognizance.traffic.monitor import Monitor

__all__ = [
    "CognizanceError",
    "CognizanceWarning",
    "Decisions",
    "Monitor",
    "OpenSetClassifier",
    "Recognizer",
    "discover",
    "evaluate",
    "lab",
    "learn",
    "load",
    "scorers",
]

# Resolved on first use, so that importing the package loads nothing heavy.
_HOMES = {
    "Decisions": "decisions",
    "Monitor": "traffic.monitor",
    "OpenSetClassifier": "adapters.sklearn",
    "Recognizer": "api",
    "discover": "api",
    "evaluate": "report.evaluation",
    "load": "api",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
