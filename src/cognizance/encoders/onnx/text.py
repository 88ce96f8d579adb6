"""Texts through a graph in ONNX Runtime."""

import hashlib
from collections.abc import Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from cognizance.arrays import Matrix
from cognizance.encoders.network import LEAST_ROUNDING, distance
from cognizance.encoders.onnx.graph import Graph, Session
from cognizance.encoders.onnx.int8 import is_quantised, quantise
from cognizance.encoders.onnx.layout import Layout
from cognizance.encoders.text import PROBES, TextNetwork
from cognizance.encoders.tokenizers import BareTokenizer
from cognizance.encoders.tuning import Tuning
from cognizance.encoders.vocabulary import Tokens
from cognizance.kernels.pool import map_blocks, threads

_TOKENS_IN_RUN = 256
"""Few enough for a run's values to stay in one core's cache."""
_RUNS_IN_TURN = 16
"""For each thread. More keep the cores busier; fewer let another caller in sooner."""
_SAME_WHEN_QUANTISED = 0.25
"""A last bit that differs between processors can tip a rounding, and that one tips others."""
_TRIAL_SHAPE = (7, 13)


class OnnxEncoder(TextNetwork):
    """A text encoder whose inputs are lists of token ids. Nothing is ever padded."""

    def __init__(self, folder: str, backend: str, tuning: Tuning | None = None) -> None:
        self._layout = layout = Layout(Path(folder))
        self.backend, self._tuning = backend, tuning
        self.prompt = layout.prompt
        self._own = layout.tokenizer()
        tokenizer = BareTokenizer(self._own, add_special_tokens=not layout.is_static)
        batch = _TOKENS_IN_RUN * _RUNS_IN_TURN * threads()
        super().__init__(tokenizer, self._own.truncation["max_length"], batch)
        graph, files = self._graph()
        self._session = Session(graph)
        if rounds := is_quantised(graph):
            self.tolerance = _SAME_WHEN_QUANTISED
        # Probes cannot tell a little training from that tolerance, and see few rows of a table.
        if rounds or layout.is_static:
            self.preprocessing["sha256"] = _digest(files, self.probes)
        self._tokens_in_run = _TOKENS_IN_RUN if self._ignores_companions() else 1

    @property
    def probes(self) -> Sequence[Any]:  # type: ignore[override]
        return [each.fed for each in self.tokens(list(PROBES))]

    def graph(self) -> onnx.ModelProto:
        return self._graph()[0].to_model()

    def tokens(self, texts: list[str]) -> list[Tokens]:
        found = super().tokens(texts)
        if not self.prompt:
            return found
        # A prompt takes up room, but its words make no text readable.
        whole = super().tokens([f"{self.prompt}{text}" for text in texts])
        return [w._replace(ids=own.ids, text=own.text) for own, w in zip(found, whole, strict=True)]

    def input_of(self, text: str, tokens: Tokens) -> Any:
        return tokens.fed

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        runs = []
        for length, group in groupby(inputs, len):
            texts, size = list(group), max(self._tokens_in_run // max(length, 1), 1)
            runs += [texts[start : start + size] for start in range(0, len(texts), size)]
        parts = map_blocks(lambda at: self._embed(runs[at.start]), len(runs), most=1)
        return [np.concatenate(parts)]

    def _embed(self, texts: Any) -> Matrix:
        ids = np.array(texts, np.int64)
        if ids.size:
            return self._session.run(ids, np.ones_like(ids))
        nothing = np.zeros((len(ids), 1), np.int64)
        return self._session.run(nothing, nothing)

    def _graph(self) -> tuple[Graph, list[Path]]:
        graph, files = self._layout.graph(self._own, self._tuning)
        if self.backend == "onnx-int8":
            quantise(graph)
        return graph, files

    def _ignores_companions(self) -> bool:
        """Most files that come quantised do not: they take one scale for a whole batch."""
        tokens = [0, *chain(*self.probes)]
        ids = np.random.default_rng(0).choice(tokens, _TRIAL_SHAPE)[:, : self.most_tokens]
        singly = np.concatenate([self._embed([row]) for row in ids])
        try:
            return distance(self._embed(ids), singly) <= LEAST_ROUNDING
        except Exception:  # it was exported for one text at a time
            return False


def _digest(files: list[Path], token_ids: Sequence[Any]) -> str:
    digest = hashlib.sha256(repr(token_ids).encode())
    for file in files:
        with file.open("rb") as contents:
            hashlib.file_digest(contents, lambda: digest)
    return digest.hexdigest()
