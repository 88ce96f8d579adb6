"""What a model's folder says about it: its network, its pooling, its tokenizer and its limits."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from safetensors.numpy import load_file
from tokenizers import Tokenizer, normalizers

from cognizance.encoders.network import Unsupported
from cognizance.encoders.onnx.bert import bert, is_bert
from cognizance.encoders.onnx.files import matrices_of, read_graph
from cognizance.encoders.onnx.graph import EMBEDDINGS, IDS, MASK, Graph
from cognizance.encoders.onnx.pooling import dense, pooled, unit_length
from cognizance.encoders.text import MOST_TOKENS, STATIC_TOKENS, USUAL_TOKENS
from cognizance.encoders.tokenizers import unknown_token
from cognizance.encoders.tuning import Tuning

SETTINGS_FILES = ["*.json"]
"""What a `Layout` needs at first. It then says which weights to fetch."""

_WEIGHTS = "model.safetensors"
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_MODULES = ("Transformer", "StaticEmbedding", "Pooling", "Dense", "Normalize")
_MODEL2VEC_TOKENS = 512
_COUNTING_FROM_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet")
"""These architectures keep their first two positions for padding."""


class Layout:
    """A folder as Sentence Transformers, Transformers, Optimum or Model2Vec writes it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules = [
            (each["type"].rpartition(".")[2], folder / each["path"])
            for each in _settings(folder / "modules.json")
        ]
        if others := [kind for kind, _ in self._modules if kind not in _MODULES]:
            raise Unsupported(f"it has a module of the type {others[0]}")
        first, place = self._modules[0] if self._modules else ("", folder)
        self._place: Path = place
        self._config = _settings(self._place / "config.json")
        self._sentence_config = _settings(self._place / "sentence_bert_config.json")
        if "message" in self._sentence_config.get("modality_config", ()):
            raise Unsupported("it wraps texts in a chat template")
        if not (self._place / "tokenizer.json").is_file():
            raise Unsupported("it has no tokenizer.json")
        architecture = self._config.get("model_type")
        self._is_model2vec = architecture == "model2vec" or (
            architecture is None and "normalize" in self._config
        )
        self.is_static = self._is_model2vec or first == "StaticEmbedding"
        self.is_bert = is_bert(self._config)

    def wanted_files(self) -> list[list[str]]:
        """Patterns for the weights, best first. Any one list of them is enough."""
        layers = [f"{place.name}/{_WEIGHTS}" for kind, place in self._modules if kind == "Dense"]
        own = [(self._place / _WEIGHTS).relative_to(self._folder).as_posix(), *layers]
        exported = [[f"{name}*", *layers] for name in _ONNX_FILES]
        return [own] if self.is_static else [own, *exported] if self.is_bert else exported

    def network_file(self) -> Path | None:
        """The file that the network is read from, if one is here."""
        own = [self._place / _WEIGHTS] if self.is_static or self.is_bert else []
        usual = [*own, *(self._folder / name for name in _ONNX_FILES)]
        others = [*self._folder.glob("*.onnx"), *self._folder.glob("onnx/*.onnx")]
        sole = others if len(others) == 1 else []
        return next((file for file in [*usual, *sole] if file.is_file()), None)

    @property
    def prompt(self) -> str | None:
        settings = _settings(self._folder / "config_sentence_transformers.json")
        return settings.get("prompts", {}).get(settings.get("default_prompt_name")) or None

    def tokenizer(self) -> Any:
        """The model's tokenizer, set to cut a text where the model stops reading."""
        tokenizer = Tokenizer.from_file(str(self._place / "tokenizer.json"))
        settings = _settings(self._place / "tokenizer_config.json")
        if self._is_model2vec:
            most = self._config.get("max_length") or _MODEL2VEC_TOKENS
        elif self.is_static:
            most = (tokenizer.truncation or {}).get("max_length", STATIC_TOKENS)
        else:
            stated = self._sentence_config.get("max_seq_length") or settings.get("model_max_length")
            positions = self._config.get("max_position_embeddings", USUAL_TOKENS)
            positions -= 2 * (self._config.get("model_type") in _COUNTING_FROM_TWO)
            most = min(stated or positions, positions if positions > 0 else USUAL_TOKENS)
        if self._sentence_config.get("do_lower_case"):
            steps = filter(None, [normalizers.Lowercase(), tokenizer.normalizer])
            tokenizer.normalizer = normalizers.Sequence(list(steps))
        tokenizer.no_padding()
        side = settings.get("truncation_side", "right")
        tokenizer.enable_truncation(int(min(most, MOST_TOKENS)), direction=side)
        return tokenizer

    def graph(self, tokenizer: Tokenizer, tuning: Tuning | None = None) -> tuple[Graph, list[Path]]:
        """The whole way from token ids to embeddings, and the files that its weights are from."""
        file = self.network_file()
        if file is None:
            raise Unsupported(
                f"it has no {' or '.join(_ONNX_FILES)}, and is neither BERT nor static "
                f"embeddings in a {_WEIGHTS}"
            )
        files, modules = [file], self._modules[1:] or [("Pooling", self._folder / "1_Pooling")]
        if file.suffix == ".onnx":
            graph, values, is_pooled, files = read_graph(file, wants_states=bool(self._modules))
            modules = [] if is_pooled else modules
            if tuning:
                tuning.add_to(matrices_of(graph))
        elif self.is_static:
            graph, values = self._static(file, unknown_token(tokenizer))
            modules = self._modules[1:]
        else:
            graph, values = bert(self._config, file, tuning)
        for kind, place in modules:
            settings = _settings(place / "config.json")
            if kind == "Pooling":
                values = pooled(graph, values, settings)
            elif kind == "Dense":
                values = dense(graph, values, settings, place / _WEIGHTS)
                files.append(place / _WEIGHTS)
            elif kind == "Normalize":
                values = unit_length(graph, values)
            else:
                raise Unsupported(f"it has a {kind} module after its first")
        graph.add("Identity", values, output=EMBEDDINGS)
        return graph, files

    def _static(self, file: Path, unknown: int | None) -> tuple[Graph, str]:
        """The mean of the tokens' vectors. Model2Vec may share and weigh those."""
        graph, stored, mask = Graph(), load_file(file), MASK
        table = stored.get("embeddings", stored.get("embedding.weight"))
        if table is None:
            raise ValueError(f"its {file.name} holds no table of embeddings")
        rows = IDS
        if "mapping" in stored:
            rows = graph.add("Gather", stored["mapping"].astype(np.int64), IDS)
        vectors = graph.add("Cast", graph.add("Gather", table, rows), to=TensorProto.FLOAT)
        if "weights" in stored:
            weights = graph.add("Gather", stored["weights"].astype(np.float32)[:, None], IDS)
            vectors = graph.add("Mul", vectors, weights)
        if self._is_model2vec and unknown is not None:
            mask = graph.add("Where", graph.add("Equal", IDS, np.int64(unknown)), np.int64(0), MASK)
        mean = pooled(graph, vectors, {}, mask)
        return graph, unit_length(graph, mean) if self._config.get("normalize") else mean


def _settings(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}
