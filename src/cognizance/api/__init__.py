"""The names that users call. They parse, call the steps below, and keep the result."""

from cognizance.api.loading import load
from cognizance.api.recognizer import Recognizer, discover

__all__ = ["Recognizer", "discover", "load"]
