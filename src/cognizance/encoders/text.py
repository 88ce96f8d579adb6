"""Texts into batches of like length, with a note of those that are cut or unreadable."""

from collections.abc import Iterator, Sequence
from typing import Any

from cognizance.encoders.network import Batches, Network, RowFlags
from cognizance.encoders.turns import TURN
from cognizance.encoders.vocabulary import Tokenizer, Tokens, Vocabulary

PROBES = (
    "Could you move $1,250 to my savings account by Friday?",
    "the quick brown fox jumps",
    "Où est la gare, s'il vous plaît? 東京 Straße",
)
USUAL_TOKENS = 512
"""For a model that states no limit, such as XLNet. Its memory grows with the length squared."""
MOST_TOKENS = 1 << 15
STATIC_TOKENS = 4096

_TEXTS_AT_ONCE = 8192
_CHARACTERS_IN_TURN = 32768
_CHARACTERS_PER_TOKEN = 64
"""A text is cut to this many before the tokenizer, which would read all of it to keep the start."""


class TextNetwork(Network):
    """A network that reads up to `most_tokens` tokens of a text. A subclass supplies `forward`."""

    probes: Sequence[Any] = PROBES
    truncates = True

    def __init__(self, tokenizer: Tokenizer, most_tokens: int, tokens_in_batch: int) -> None:
        self.tokenizer, self.most_tokens = tokenizer, most_tokens
        self.preprocessing = {"most_tokens": most_tokens}
        self._vocabulary = Vocabulary(tokenizer)
        self._tokens_in_batch = tokens_in_batch

    def tokens(self, texts: list[str]) -> list[Tokens]:
        """The texts as the model gets them. The caller holds the turn."""
        return self.tokenizer.split(texts)

    def input_of(self, text: str, tokens: Tokens) -> Any:
        """What `forward` takes for one text."""
        return text

    def batches(self, items: Sequence[Any], flags: RowFlags) -> Batches:
        rows = self._rows_by_text(items, flags)
        texts = list(rows)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part, lengths, inputs = texts[start : start + _TEXTS_AT_ONCE], {}, {}
            for text, tokens in zip(part, self._tokens_in_turns(part), strict=True):
                lengths[text], inputs[text] = max(tokens.length, 1), self.input_of(text, tokens)
                if tokens.truncated:
                    flags.truncated[rows[text]] = True
                if not self._vocabulary.reads(tokens):
                    flags.unreadable[rows[text]] = True
            # In order of tokens, hardly any work goes into padding.
            part.sort(key=lengths.__getitem__)
            while part:
                batch = part[-max(self._tokens_in_batch // lengths[part[-1]], 1) :]
                del part[-len(batch) :]
                yield [rows[text] for text in batch], [inputs[text] for text in batch]

    def _rows_by_text(self, items: Sequence[Any], flags: RowFlags) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        most = self.most_tokens * _CHARACTERS_PER_TOKEN
        for row, text in enumerate(items):
            if text is None:
                flags.problems[row] = "the text is missing or blank"
                continue
            if len(text) > most:
                at_end = self.tokenizer.keeps_end
                text, lost = (text[-most:], text[:-most]) if at_end else (text[:most], text[most:])
                flags.truncated[row] = not lost.isspace()
            rows.setdefault(text, []).append(row)
        return rows

    def _tokens_in_turns(self, texts: list[str]) -> Iterator[Tokens]:
        start = characters = 0
        for stop, text in enumerate(texts, 1):
            characters += len(text)
            if characters >= _CHARACTERS_IN_TURN or stop == len(texts):
                with TURN:
                    found = self.tokens(texts[start:stop])
                yield from found
                start, characters = stop, 0
