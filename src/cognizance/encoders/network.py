"""What all networks share, whatever runs them: batches in, one row per item out."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cognizance.arrays import Mask, Matrix, Vector
from cognizance.data import Dataset
from cognizance.data.dataset import Problems
from cognizance.data.head import read_head
from cognizance.data.layers import Widths
from cognizance.data.score_kinds import ScoreKind
from cognizance.encoders.turns import TURN
from cognizance.errors import EncoderUnavailable, OptionError

SAME = 1e-3
"""Other hardware moves a float32 probe by about 1e-6 of its length; a little training, by more."""
LEAST_ROUNDING = 2e-6
"""The share of its length by which another batch may move an output that is computed in float32."""

Batches = Iterator[tuple[list[list[int]], list[Any]]]
"""For each batch, the rows that each of its inputs stands for, and the inputs."""


class Unsupported(ValueError):
    """A model that ONNX Runtime cannot be given, though PyTorch may take it."""


@dataclass(frozen=True)
class RowFlags:
    """What a network notices about rows while it prepares them."""

    problems: Problems
    unreadable: Mask
    truncated: Mask


class Network(ABC):
    """A loaded model, with its preprocessing. Threads take turns at it, batch by batch."""

    probes: Sequence[Any]
    preprocessing: dict[str, Any]
    backend = "torch"
    tolerance = SAME
    """How far the probes may move, as a share of their length, while the model stays the same."""
    steadiness = SAME
    """Likewise, from one call to the next."""
    revision: str | None = None
    prompt: str | None = None
    classes: tuple[str, ...] | None = None
    score_kind: ScoreKind = "raw"
    truncates = False
    layers: Widths = ()
    turn: AbstractContextManager[Any] = TURN
    _widths: list[int]
    _takes_batches = True

    @abstractmethod
    def batches(self, items: Sequence[Any], flags: RowFlags) -> Batches:
        """The items as inputs for `forward`. This fills in `flags`."""

    @abstractmethod
    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        """Embeddings and, from a classifier, logits. The caller holds the turn."""

    @property
    def head(self) -> tuple[Matrix, Vector] | None:
        """The weight and bias of a classifier's last layer."""
        return None

    def graph(self) -> Any:
        """An `onnx.ModelProto` from token ids to embeddings, if the network runs as one."""
        return None

    def prompted(self, prompt: str) -> Self:
        """The same model, with `prompt` in front of every text. Only text encoders use it."""
        twin = copy.copy(self)
        twin.prompt = prompt
        return twin

    def with_layers(self, choice: Sequence[str | int]) -> Self:
        """The same model, with these inner layers joined to its embeddings."""
        raise OptionError(
            "Only a Hugging Face model of images gives its inner layers here.",
            "Leave out {layers}, or run a PyTorch model through cognizance.adapters.torch.extract.",
            layers=None,
        )

    def try_out(self) -> None:
        """Run the probes, once, and refuse a model that gives no steady numbers for them."""
        outputs = self._run([self.probes[1]])
        self._widths, alone = [values.shape[1] for values in outputs], np.hstack(outputs)
        if not np.isfinite(alone).all():
            raise ValueError("it gives no finite numbers")
        try:
            self._takes_batches = distance(self.probe()[1:2], alone) <= self.steadiness
        except EncoderUnavailable:
            raise
        except Exception:  # such as for want of a padding token, or for images of two sizes
            self._takes_batches = False
        if not self._takes_batches and distance(self.probe()[1:2], alone) > self.steadiness:
            raise ValueError("it gives other numbers each time that it sees the same input")

    def probe(self, chosen: slice = slice(None)) -> Matrix:
        """The outputs for some fixed inputs, by which a model is recognised."""
        return np.hstack(self._run(list(self.probes[chosen])))

    def encode(self, items: Sequence[Any]) -> Dataset:
        """One row for each item. An item that cannot be encoded gets NaN and a problem."""
        flags = RowFlags({}, np.zeros(len(items), bool), np.zeros(len(items), bool))
        outputs = [np.full((len(items), width), np.nan, np.float32) for width in self._widths]
        for rows, inputs in self.batches(items, flags):
            self._fill(outputs, rows, inputs, flags.problems)
        # What a network makes of a text that it cannot read must not look familiar.
        outputs[0][flags.unreadable] = 0
        layer = None if self.layers else self.head
        return Dataset(
            dict(zip(("embeddings", "logits"), outputs, strict=False)),
            head=read_head(layer, self._widths[0]) if layer else None,
            kind=self.score_kind,
            classes=self.classes or (),
            always_unknown=flags.unreadable,
            truncated=flags.truncated if self.truncates else None,
            problems=flags.problems,
            layers=self.layers,
        )

    def _fill(
        self, outputs: list[Matrix], rows: list[list[int]], inputs: list[Any], problems: Problems
    ) -> None:
        try:
            results = self._run(inputs)
        except EncoderUnavailable:
            raise
        except Exception as error:  # each architecture has its own ways to fail
            if len(inputs) == 1:
                self.probe()  # If this fails too, the fault is the machine's and not the row's.
                problems |= dict.fromkeys(rows[0], f"the model fails on it ({cause_of(error)})")
                return
        else:
            for output, values in zip(outputs, results, strict=True):
                output[np.concatenate(rows)] = np.repeat(values, list(map(len, rows)), 0)
            return
        # BART, for one, takes a text with "</s>" in it alone, but not beside a text without.
        for its_rows, one in zip(rows, inputs, strict=True):
            self._fill(outputs, [its_rows], [one], problems)

    def _run(self, inputs: list[Any]) -> Sequence[Matrix]:
        if len(inputs) > 1 and not self._takes_batches:
            singly = [self._run([one]) for one in inputs]
            return [np.concatenate(parts) for parts in zip(*singly, strict=True)]
        with self.turn:
            return self.forward(inputs)


def distance(found: Matrix, expected: Matrix) -> float:
    """How far two outputs are apart, as a share of the expected one's length."""
    gap, length = float(np.linalg.norm(found - expected)), float(np.linalg.norm(expected))
    return gap / length if length else math.inf if gap else 0.0


def cause_of(error: Exception) -> str:
    """Another library's message, shortened to fit into a sentence."""
    return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
