"""The tokenizers of Transformers and of the Tokenizers library, behind one interface."""

from collections.abc import Sequence
from typing import Any

from cognizance.encoders.vocabulary import Tokens


class TransformersTokenizer:
    """A Transformers tokenizer, for a model that reads up to `most_tokens` tokens."""

    def __init__(self, tokenizer: Any, most_tokens: int) -> None:
        self._tokenizer, self._most = tokenizer, most_tokens
        self.size, self.special = len(tokenizer), set(tokenizer.all_special_ids)
        self.unknown: int | None = tokenizer.unk_token_id
        self.keeps_end: bool = tokenizer.truncation_side == "left"

    def split(self, texts: list[str]) -> list[Tokens]:
        # One token more than the model reads shows whether there was more.
        found = self._tokenizer(texts, truncation=True, max_length=self._most + 1)
        result = []
        for at, (text, ids) in enumerate(zip(texts, found.input_ids, strict=True)):
            cut = len(ids) > self._most
            covered = _covered(text, found.encodings[at]) if cut and found.is_fast else text
            result.append(Tokens(ids, covered, min(len(ids), self._most), cut))
        return result

    def spellings(self, ids: Sequence[int]) -> list[str]:
        return list(self._tokenizer.batch_decode([[token] for token in ids]))


class BareTokenizer:
    """A `tokenizers.Tokenizer`, which cuts texts as it is set up to."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.size: int = tokenizer.get_vocab_size()
        unknown = getattr(tokenizer.model, "unk_token", None) or "[UNK]"
        self.unknown: int | None = tokenizer.token_to_id(unknown)
        self.special = set() if self.unknown is None else {self.unknown}
        self.keeps_end: bool = (tokenizer.truncation or {}).get("direction") == "left"

    def split(self, texts: list[str]) -> list[Tokens]:
        found = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return [
            Tokens(each.ids, _covered(text, each), len(each), True)
            if each.overflowing
            else Tokens(each.ids, text, len(each), False)
            for text, each in zip(texts, found, strict=True)
        ]

    def spellings(self, ids: Sequence[int]) -> list[str]:
        return list(self._tokenizer.decode_batch([[token] for token in ids]))


def _covered(text: str, encoding: Any) -> str:
    spans = [(start, stop) for start, stop in encoding.offsets if stop > start]
    return text[spans[0][0] : spans[-1][1]] if spans else ""
