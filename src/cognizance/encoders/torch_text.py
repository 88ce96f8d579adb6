"""Texts through a Sentence Transformers encoder or a Transformers classifier."""

import copy
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.tokenization_utils_base import LARGE_INTEGER

from cognizance.arrays import Matrix
from cognizance.encoders.text import MOST_TOKENS, STATIC_TOKENS, USUAL_TOKENS, TextNetwork
from cognizance.encoders.tokenizers import BareTokenizer, TransformersTokenizer
from cognizance.encoders.torch_models import (
    SAFELY,
    WEIGHTS,
    Classifier,
    full_precision,
    loaded,
    require_trained,
)
from cognizance.encoders.tuning import Tuning
from cognizance.encoders.vocabulary import Tokenizer, Tokens

_TOKENS_IN_BATCH = 1024
_TOKENS_ON_ACCELERATOR = 16384


def sentence_model(folder: str, **settings: Any) -> Any:
    """The folder as Sentence Transformers opens it, ready to take batches."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(folder, model_kwargs=WEIGHTS | settings, **SAFELY)
    if callable(own := model.tokenizer):
        own.pad_token = own.pad_token or own.eos_token  # GPT-2 has none; padding is masked
    return model


class TextEncoder(TextNetwork):
    """A Sentence Transformers model, or a Transformers model as that library pools it."""

    def __init__(self, folder: str, tuning: Tuning | None = None) -> None:
        self.model = sentence_model(folder)
        if tuning:
            device = self.model.device
            tuning.add_to(weight.numpy(force=True) for weight in self.model.cpu().parameters())
            self.model.to(device)
        self.prompt = self.model.prompts.get(self.model.default_prompt_name or "") or None
        parts = list(_transformers_in(self.model, Path(folder)))
        own = self.model.tokenizer
        tokenizer: Tokenizer
        self._is_static = not callable(own)
        if self._is_static:  # Model2Vec and its like
            most, tokenizer = STATIC_TOKENS, BareTokenizer(own)
        else:
            stated = self.model.max_seq_length or LARGE_INTEGER
            limits = [stated, *(_positions(model) for model, _ in parts)]
            most = min(*limits, MOST_TOKENS) if min(limits) < LARGE_INTEGER else USUAL_TOKENS
            self.model.max_seq_length, tokenizer = most, TransformersTokenizer(own, most)
        super().__init__(tokenizer, most, _tokens_in_batch(self.model))
        for model, place in parts:
            # Sentence Transformers does not pass on which weights were missing. In the file's own
            # number type, a second load only maps them.
            settings = {"config": copy.deepcopy(model.config), "use_safetensors": True}
            missing = loaded(type(model), str(place), dtype="auto", **settings)[1]
            require_trained(self, model, missing)

    def tokens(self, texts: list[str]) -> list[Tokens]:
        found = super().tokens(texts)
        if not self.prompt and "message" not in self.model.modalities:
            return found
        # A prompt or a chat template takes up room, but its words make no text readable.
        if self._is_static:
            whole = super().tokens([f"{self.prompt}{text}" for text in texts])
            return [
                own._replace(truncated=w.truncated) for own, w in zip(found, whole, strict=True)
            ]
        longer = {"text": {"max_length": self.most_tokens + 1}}
        inputs = self.model.preprocess(texts, prompt=self.prompt, processing_kwargs=longer)
        return [
            own._replace(length=length, truncated=length > self.most_tokens)
            for own, length in zip(found, inputs["attention_mask"].sum(1).tolist(), strict=True)
        ]

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        settings = {"prompt": self.prompt, "batch_size": len(inputs), "show_progress_bar": False}
        with full_precision(self.model.device):
            return [self.model.encode(inputs, **settings)]


class TextClassifier(TextNetwork, Classifier):
    """A Transformers model for sequence classification."""

    def __init__(self, folder: str) -> None:
        self.load(AutoModelForSequenceClassification, folder)
        self._own = AutoTokenizer.from_pretrained(folder, **SAFELY)
        most = int(self._own.model_max_length)
        positions = getattr(self.model.config, "max_position_embeddings", USUAL_TOKENS)
        if positions < 0:  # XLNet's way to say that it has no limit
            most = most if most < LARGE_INTEGER else USUAL_TOKENS
        elif most > min(positions, _positions(self.model.base_model)):
            most = positions - 2  # RoBERTa's kind counts from 2
        tokenizer = TransformersTokenizer(self._own, most)
        super().__init__(tokenizer, most, _tokens_in_batch(self.model))

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        settings = {"truncation": True, "max_length": self.most_tokens, "return_tensors": "pt"}
        return self.classify(self._own(inputs, padding=len(inputs) > 1, **settings))


def _tokens_in_batch(model: Any) -> int:
    return _TOKENS_IN_BATCH if model.device.type == "cpu" else _TOKENS_ON_ACCELERATOR


def _positions(model: Any) -> int:
    """The most tokens for RoBERTa's kind, which keeps its first positions for padding."""
    table: Any = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return LARGE_INTEGER if padding is None else int(len(table.weight) - padding - 1)


def _transformers_in(encoder: Any, folder: Path) -> Iterator[tuple[Any, Path]]:
    """Each Transformers model in a Sentence Transformers one, with the folder of its weights."""
    listing = folder / "modules.json"
    entries = json.loads(listing.read_bytes()) if listing.is_file() else [{"path": ""}]
    pending = [
        (module, folder / each["path"]) for module, each in zip(encoder, entries, strict=False)
    ]
    for module, place in pending:
        if hasattr(module, "auto_model"):
            yield module.auto_model, place
        elif hasattr(module, "sub_modules"):  # a router, with modules for queries and documents
            for route, names in module.load_config(str(place))["structure"].items():
                pending += zip(module.sub_modules[route], map(place.joinpath, names), strict=True)
