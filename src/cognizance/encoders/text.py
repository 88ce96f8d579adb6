"""Texts through a Sentence Transformers encoder or a Transformers classifier."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from cognizance.arrays import Mask, Matrix
from cognizance.data.dataset import Problems
from cognizance.encoders.network import SAFELY, WEIGHTS, Network

_TOKENS_IN_BATCH = 1024
_TOKENS_ON_ACCELERATOR = 16384
_TEXTS_AT_ONCE = 8192
_CHARACTERS_PER_TOKEN = 64
"""A text is cut to this many before the tokenizer, which would read all of it to keep the start."""


class _TextNetwork(Network):
    probes = (
        "Could you move $1,250 to my savings account by Friday?",
        "the quick brown fox jumps",
        "Où est la gare, s'il vous plaît? 東京 Straße",
    )
    model: Any
    tokenizer: Any

    def __init__(self, most_tokens: int, special: set[int]) -> None:
        super().__init__()
        self.most_tokens = most_tokens
        self.preprocessing = {"most_tokens": most_tokens}
        self._special = special
        self._is_word = cache(self._spells_a_word)

    @abstractmethod
    def tokens(self, texts: list[str]) -> list[list[int]]: ...

    def batches(
        self, items: Sequence[Any], problems: Problems, wordless: Mask
    ) -> Iterator[tuple[list[list[int]], list[Any]]]:
        rows: dict[str, list[int]] = {}
        for row, text in enumerate(items):
            if text is None:
                problems[row] = "the text is missing or blank"
            else:
                rows.setdefault(text[: self.most_tokens * _CHARACTERS_PER_TOKEN], []).append(row)
        texts = list(rows)
        on_cpu = self.model.device.type == "cpu"
        budget = _TOKENS_IN_BATCH if on_cpu else _TOKENS_ON_ACCELERATOR
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part, lengths = texts[start : start + _TEXTS_AT_ONCE], {}
            for text, tokens in zip(part, self.tokens(part), strict=True):
                lengths[text] = max(len(tokens), 1)
                if not any(map(self._is_word, tokens)):
                    wordless[rows[text]] = True
            # In order of tokens, hardly any work goes into padding.
            part.sort(key=lengths.__getitem__)
            while part:
                batch = part[-max(budget // lengths[part[-1]], 1) :]
                del part[-len(batch) :]
                yield [rows[text] for text in batch], batch

    def _spells_a_word(self, token: int) -> bool:
        spelling = "" if token in self._special else self.tokenizer.decode([token])
        return any(unicodedata.category(character)[0] not in "PZC" for character in spelling)


class TextEncoder(_TextNetwork):
    def __init__(self, folder: str) -> None:
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(folder, model_kwargs=dict(WEIGHTS), **SAFELY)
        self.tokenizer = self.model.tokenizer
        self._is_static = not callable(self.tokenizer)
        if self._is_static:  # Model2Vec and its like hold a bare `tokenizers.Tokenizer`
            unknown = getattr(self.tokenizer.model, "unk_token", None)
            super().__init__(4096, {self.tokenizer.token_to_id(unknown or "[UNK]")})
        else:
            most = min(self.model.max_seq_length or 512, 1 << 15)
            super().__init__(int(most), set(self.tokenizer.all_special_ids))

    def tokens(self, texts: list[str]) -> list[list[int]]:
        if self._is_static:
            return [each.ids for each in self.tokenizer.encode_batch(texts)]
        return list(self.tokenizer(texts, truncation=True, max_length=self.most_tokens).input_ids)

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        return [self.model.encode(inputs, batch_size=len(inputs), show_progress_bar=False)]


class TextClassifier(_TextNetwork):
    def __init__(self, folder: str) -> None:
        self.model = self.load_classifier(AutoModelForSequenceClassification, folder)
        self.tokenizer = AutoTokenizer.from_pretrained(folder, **SAFELY)
        most = self.tokenizer.model_max_length
        if most > (positions := getattr(self.model.config, "max_position_embeddings", 512)):
            most = positions - 2  # RoBERTa's kind counts from 2
        super().__init__(int(most), set(self.tokenizer.all_special_ids))
        self._pads = None not in (self.tokenizer.pad_token_id, self.model.config.pad_token_id)

    def tokens(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(texts, truncation=True, max_length=self.most_tokens).input_ids)

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        assert self.last_layer is not None
        if not self._pads and len(inputs) > 1:
            singly = [self.forward([text]) for text in inputs]
            return [np.concatenate(parts) for parts in zip(*singly, strict=True)]
        tokens = self.tokenizer(
            inputs,
            padding=self._pads,
            truncation=True,
            max_length=self.most_tokens,
            return_tensors="pt",
        )
        return self.last_layer.run(**tokens.to(self.model.device))
