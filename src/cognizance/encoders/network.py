"""What the text and image networks share: batches in, one row per item out."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from cognizance.arrays import Mask, Matrix
from cognizance.data import Dataset
from cognizance.data.dataset import Problems
from cognizance.data.head import read_head
from cognizance.encoders.last_layer import LastLayer
from cognizance.lazy import lazy

SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
WEIGHTS: dict[str, Any] = {"use_safetensors": True, "dtype": torch.float32}
"""In 16 bits, a row's neighbours in the batch would move its score by far more than rounding."""


class Network(ABC):
    """A loaded model, with its preprocessing. Threads take turns, as tokenizers require."""

    probes: Sequence[Any]
    preprocessing: dict[str, Any]
    revision: str | None = None
    last_layer: LastLayer | None = None
    classes: tuple[str, ...] | None = None

    def __init__(self) -> None:
        self._turn = threading.RLock()

    @abstractmethod
    def batches(
        self, items: Sequence[Any], problems: Problems, wordless: Mask
    ) -> Iterator[tuple[list[list[int]], list[Any]]]:
        """Inputs for `forward`, and the rows that each stands for. Fills in the other two."""

    @abstractmethod
    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        """Embeddings and, from a classifier, logits."""

    def encode(self, items: Sequence[Any]) -> Dataset:
        problems: Problems = {}
        wordless = np.zeros(len(items), bool)
        with self._turn, torch.inference_mode():
            outputs = [np.full((len(items), width), np.nan, np.float32) for width in self._widths]
            for rows, inputs in self.batches(items, problems, wordless):
                for output, values in zip(outputs, self.forward(inputs), strict=True):
                    output[np.concatenate(rows)] = np.repeat(values, list(map(len, rows)), 0)
        # What a network makes of unknown tokens says nothing, and must not look familiar.
        outputs[0][wordless] = 0
        layer = self.last_layer and self.last_layer.head
        return Dataset(
            dict(zip(("embeddings", "logits"), outputs, strict=False)),
            head=read_head(layer, outputs[0].shape[1]) if layer else None,
            classes=self.classes or (),
            always_unknown=wordless,
            problems=problems,
        )

    def probe(self, chosen: slice = slice(None)) -> Matrix:
        with self._turn, torch.inference_mode():
            return np.hstack(self.forward(list(self.probes[chosen])))

    @lazy
    def _widths(self) -> list[int]:
        return [values.shape[1] for values in self.forward(list(self.probes[:1]))]

    def load_classifier(self, auto_class: Any, folder: str) -> Any:
        model, missing = pretrained(auto_class, folder)
        if missing:
            raise ValueError(
                f"it lacks trained weights for {missing[0]}. If it is no classifier, pass it as "
                "the encoder"
            )
        names = tuple(str(name) for _, name in sorted(model.config.id2label.items()))
        unnamed = names == tuple(f"LABEL_{at}" for at in range(len(names)))
        if len(names) > 1 and not unnamed:
            # ImageNet, for one, has two classes called "crane".
            self.classes = tuple(
                name if names.index(name) == at else f"{name} ({at})"
                for at, name in enumerate(names)
            )
        self.last_layer = LastLayer(model)
        return model


def pretrained(auto_class: Any, folder: str) -> tuple[Any, list[str]]:
    """The model on the best device, and the weights that the folder lacks, which are random."""
    model, report = auto_class.from_pretrained(
        folder, output_loading_info=True, **SAFELY, **WEIGHTS
    )
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    missing = sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key)
    return model.to(device).eval(), missing
