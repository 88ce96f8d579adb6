"""The model in service, loaded and warm."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from cognizance.recognizer import Recognizer, load
from cognizance.serve.json_bodies import Inputs
from cognizance.workers import stamp
from cognizance.workflows.decide import decide_chunk
from cognizance.workflows.rows import from_arrow


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A recognizer, the inputs that it takes, and the SHA-256 of the file that it came from."""

    recognizer: Recognizer
    inputs: Inputs
    digest: str
    stamp: tuple[int, ...]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Load the model and answer with it, so that no request waits for compiling."""
        while True:
            before, recognizer = stamp(path), load(path)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if stamp(path) == before:
                break
        _ = recognizer.cutoff  # refuses a model that was never calibrated
        served = cls(recognizer, Inputs.of(recognizer), digest, before)
        served._warm_up()
        return served

    def _warm_up(self) -> None:
        random = np.random.default_rng(0)
        for n_rows in (1, 9):
            rows: dict[str, Any] = {
                name: ["Is the service warm?"] * n_rows
                if name == "texts"
                else random.normal(size=(n_rows, self.inputs.widths[name]))
                for name in self.inputs.forms[0]
            }
            self.recognizer.decide(**rows, keep_invalid=True).to_arrow()
