"""The model in service, loaded and warm."""

import copy
import pickle
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from cognizance.api import Recognizer
from cognizance.serve.json_bodies import Inputs

_PROMISES_KEPT = 16
_WARM_UP = {"texts": "Is the service warm?", "images": np.zeros((32, 32, 3), np.uint8)}


class Snapshot(NamedTuple):
    """A model on its way from the supervisor to a worker. It depends on no file."""

    digest: str
    """The SHA-256 of the file that it came from."""
    pickled: bytes
    """The recognizer, as the supervisor pickled it after loading that file."""


class ServedModel:
    """A recognizer that has answered once, so that no request waits for compiling."""

    def __init__(self, snapshot: Snapshot, *, open_encoder: bool = True) -> None:
        self.digest = snapshot.digest
        self.recognizer: Recognizer = pickle.loads(snapshot.pickled)
        self.recognizer.require_cutoff()
        self.inputs = Inputs.of(self.recognizer)
        self.promising = lru_cache(_PROMISES_KEPT)(partial(_promising, self.recognizer))
        if open_encoder or self.recognizer.model.encoder is None:
            self._warm_up()

    def _warm_up(self) -> None:
        random = np.random.default_rng(0)
        for n_rows in (1, 9):
            rows: dict[str, Any] = {
                name: [_WARM_UP[name]] * n_rows
                if name in _WARM_UP
                else self._records(n_rows)
                if name == "table"
                else random.normal(size=(n_rows, self.inputs.widths[name]))
                for name in self.inputs.forms[0]
            }
            self.recognizer.decide(**rows, keep_invalid=True).to_arrow()

    def _records(self, n_rows: int) -> list[dict[str, Any]]:
        """Rows with a gap in every second one, since filling gaps has a kernel of its own."""
        assert self.inputs.schema is not None
        full: dict[str, Any] = dict.fromkeys(self.inputs.schema.types, 0)
        return ([full, full | {next(iter(full)): None}] * n_rows)[:n_rows]


def _promising(recognizer: Recognizer, **promise: Any) -> Recognizer:
    """A copy of the recognizer that keeps this promise, or the recognizer itself if it does."""
    changes = {name: value for name, value in promise.items() if value != getattr(recognizer, name)}
    return copy.copy(recognizer).set_promise(**changes) if changes else recognizer
