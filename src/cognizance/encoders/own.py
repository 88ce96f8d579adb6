"""The user's own encoder: a function, or an `Endpoint`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from cognizance.arrays import Matrix
from cognizance.encoders.endpoint import Endpoint
from cognizance.encoders.network import Batches, Network, RowFlags, cause_of
from cognizance.encoders.raw import Kind
from cognizance.encoders.text import PROBES
from cognizance.errors import CognizanceError, EncoderUnavailable

OWN_BACKENDS = ("function", "endpoint")

_IN_BATCH = {"texts": 256, "images": 16}
_SAME_ELSEWHERE = 0.02
"""Such encoders often run in 16 bits, on hardware that differs from one call to the next."""


class OwnEncoder(Network):
    """A function from a list of strings, or of RGB pictures, to one row of numbers for each."""

    tolerance = steadiness = _SAME_ELSEWHERE

    def __init__(self, function: Callable[[list[Any]], Any], kind: Kind) -> None:
        self._function, self._kind, self.preprocessing = function, kind, {}
        self.backend, self._size = "function", _IN_BATCH[kind]
        if isinstance(function, Endpoint):
            if kind != "texts":
                raise CognizanceError("An embeddings endpoint takes texts, and not images.")
            # Waiting for a server must not hold up the other threads.
            self.backend, self._size, self.turn = "endpoint", function.batch_size, nullcontext()
        if kind == "images":
            from cognizance.encoders.pictures import probe_pictures

            self.probes = probe_pictures()
        else:
            self.probes = PROBES

    def batches(self, items: Sequence[Any], flags: RowFlags) -> Batches:
        if self._kind == "images":
            from cognizance.encoders.pictures import picture_batches

            yield from picture_batches(items, flags.problems, self._size, lambda image: image)
            return
        rows: dict[str, list[int]] = {}
        for row, text in enumerate(items):
            if text is None:
                flags.problems[row] = "the text is missing or blank"
            else:
                rows.setdefault(text, []).append(row)
        texts = list(rows)
        for start in range(0, len(texts), self._size):
            batch = texts[start : start + self._size]
            yield [rows[text] for text in batch], batch

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        found = self._function([self.prompt + x for x in inputs] if self.prompt else list(inputs))
        found = found.toarray() if hasattr(found, "toarray") else found  # SciPy's sparse arrays
        found = found.detach().float().cpu().numpy() if hasattr(found, "detach") else found
        values = np.array(list(found), np.float32)
        width = self._widths[0] if hasattr(self, "_widths") else None
        if values.ndim != 2 or values.shape != (len(inputs), width or values.shape[1] or None):
            raise ValueError(
                f"it must give one row of {width or 'some'} numbers for each of the "
                f"{self._kind}, and gave the shape {values.shape} for {len(inputs)}"
            )
        return [values]


def open_own(function: Callable[[list[Any]], Any], name: str, kind: Kind) -> Network:
    network = OwnEncoder(function, kind)
    try:
        network.try_out()
    except EncoderUnavailable:
        raise
    except Exception as error:
        raise CognizanceError(
            f"Cannot use {name!r} as the encoder of {kind}: {cause_of(error)}."
        ) from error
    return network
