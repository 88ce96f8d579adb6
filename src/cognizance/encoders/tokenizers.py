"""The tokenizers of Transformers and of the Tokenizers library, behind one interface."""

import json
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

    def __init__(self, tokenizer: Any, *, add_special_tokens: bool = False) -> None:
        self._tokenizer, self.marks = tokenizer, add_special_tokens
        self.size: int = tokenizer.get_vocab_size()
        self.unknown = unknown_token(tokenizer)
        added = tokenizer.get_added_tokens_decoder()
        self.special = {token for token, each in added.items() if each.special}
        self.special |= set() if self.unknown is None else {self.unknown}
        self.keeps_end: bool = (tokenizer.truncation or {}).get("direction") == "left"

    def split(self, texts: list[str]) -> list[Tokens]:
        if len(texts) == 1:  # waking the library's threads takes longer than one text
            found = [self._tokenizer.encode(texts[0], add_special_tokens=self.marks)]
        else:
            found = self._tokenizer.encode_batch(texts, add_special_tokens=self.marks)
        result = []
        for text, each in zip(texts, found, strict=True):
            ids, cut = each.ids, bool(each.overflowing)
            result.append(Tokens(ids, _covered(text, each) if cut else text, len(ids), cut, ids))
        return result

    def spellings(self, ids: Sequence[int]) -> list[str]:
        return list(self._tokenizer.decode_batch([[token] for token in ids]))

    def continuations(self) -> list[str]:
        """Each token as it carries a text on: with a space in front, unless it joins a word."""
        ids = range(self.size)
        twice = self._tokenizer.decode_batch([[token, token] for token in ids])
        return [both[len(one) :] for one, both in zip(self.spellings(ids), twice, strict=True)]

    def settings(self) -> Any:
        """What its `tokenizer.json` would hold."""
        return json.loads(self._tokenizer.to_str())


def unknown_token(tokenizer: Any) -> int | None:
    """The id that a `tokenizers.Tokenizer` gives to what its vocabulary lacks."""
    names = filter(None, [getattr(tokenizer.model, "unk_token", None), "[UNK]", "<unk>"])
    return next((id_ for id_ in map(tokenizer.token_to_id, names) if id_ is not None), None)


def _covered(text: str, encoding: Any) -> str:
    spans = [(start, stop) for start, stop in encoding.offsets if stop > start]
    return text[spans[0][0] : spans[-1][1]] if spans else ""
