"""Which texts a model can read, judged by its tokenizer's vocabulary."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import filterfalse, groupby
from typing import NamedTuple, Protocol

from fontTools.unicodedata import script

from cognizance.encoders.turns import TURN
from cognizance.lazy import lazy

_LATIN = "Latn"
_SHARED = ("Zyyy", "Zinh", "Zzzz")
"""The ISO 15924 codes of characters that belong to no one script."""
_WRITTEN_WITH_HAN = ("Hira", "Kana", "Bopo")
_LETTERS_PER_WORD = {"Hani": 1.5} | dict.fromkeys(["Thai", "Laoo", "Khmr", "Mymr", "Tibt"], 4.0)
"""Roughly, for scripts that put no spaces between words."""

_LEAST_PIECES = 100
"""A vocabulary that was built from text in a script has hundreds of its words and word pieces."""
_LEAST_CHARACTERS = 1000
"""Or, where one character is a word or a syllable, thousands of characters."""
_MULTILINGUAL = 3
"""A model with words in this many scripts may well have learnt further ones letter by letter."""
_TOKENS_AT_ONCE = 4096
_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
"""What a token decodes to that holds only some of a character's bytes."""


class Tokens(NamedTuple):
    """One text, as a model gets it."""

    ids: Sequence[int]
    """The tokens of the text itself, without any prompt."""
    text: str
    """The part of the text that they cover."""
    length: int
    """The number of tokens that the model runs on."""
    truncated: bool
    fed: Sequence[int] = ()
    """All the tokens that the model runs on, for a network that takes them in place of the text."""


class Tokenizer(Protocol):
    """What batching and the vocabulary need of a tokenizer."""

    size: int
    special: set[int]
    unknown: int | None
    keeps_end: bool
    """Whether a long text loses its start, rather than its end."""

    def split(self, texts: list[str]) -> list[Tokens]: ...

    def spellings(self, ids: Sequence[int]) -> list[str]:
        """Each token as text."""


class Vocabulary:
    """Tells a text that a model reads from one of which it sees only scraps."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._spelling = cache(self._spelling_of)
        self._reads_letter = cache(self._reads_letter_anew)

    def reads(self, tokens: Tokens) -> bool:
        """Whether the model knows a word of the text, and the script of most of its words.

        Digits and symbols count as words only in a text that has no letters.
        """
        is_word = _is_letter if any(map(str.isalpha, tokens.text)) else is_visible
        if not any(any(map(is_word, self._spelling(token))) for token in tokens.ids):
            return False
        if tokens.text.isascii():
            return True
        foreign, native = self.count_words(tokens.text)
        return not foreign or native > foreign

    def count_words(self, text: str) -> tuple[float, float]:
        """About how many words are in scripts that the model lacks, and how many in others."""
        words = [0.0, 0.0]
        for name, letters in _runs(text):
            count = len(letters) / _LETTERS_PER_WORD.get(name, len(letters))
            words[name == _LATIN or all(map(self._reads_letter, letters))] += count
        return words[False], words[True]

    def _spelling_of(self, token: int) -> str:
        if token in self._tokenizer.special:
            return ""
        with TURN:
            return self._tokenizer.spellings([token])[0]

    def _reads_letter_anew(self, letter: str) -> bool:
        if _script_of(letter) in self._scripts:
            return True
        if len(self._scripts) < _MULTILINGUAL:
            return False
        with TURN:
            return self._tokenizer.unknown not in self._tokenizer.split([letter])[0].ids

    @lazy
    def _scripts(self) -> set[str]:
        """The scripts in which the vocabulary has words, rather than just the alphabet."""
        spellings, ids = set(), range(self._tokenizer.size)
        for start in ids[::_TOKENS_AT_ONCE]:
            with TURN:
                spellings.update(self._tokenizer.spellings(ids[start : start + _TOKENS_AT_ONCE]))
        runs = {run for spelling in spellings for run in _runs(spelling)}
        pieces = Counter(name for name, letters in runs if len(letters) > 1)
        characters = Counter(name for name, letters in runs if len(letters) == 1)
        enough = min(_LEAST_PIECES, max(pieces.values(), default=0) / 2)
        return {
            name
            for name, _ in runs
            if pieces[name] >= enough or characters[name] >= _LEAST_CHARACTERS
        }


def _runs(text: str) -> Iterable[tuple[str, str]]:
    """Each unbroken run of one script's letters, with that script's code."""
    # Accents and joiners belong to no script, and must not split the word that they are in.
    for name, letters in groupby(filterfalse(_is_inherited, text), _script_of):
        if name is not None:
            yield name, "".join(letters)


@cache
def _is_inherited(character: str) -> bool:
    return bool(script(character) == "Zinh")


@cache
def _script_of(character: str) -> str | None:
    name: str = script(character)
    if name in _SHARED or unicodedata.category(character)[0] not in "LM":
        return None
    return "Hani" if name in _WRITTEN_WITH_HAN else name


def _is_letter(character: str) -> bool:
    return character.isalpha() or character == _PART_OF_A_CHARACTER


def is_visible(character: str) -> bool:
    """Anything but punctuation, spaces and control characters."""
    return unicodedata.category(character)[0] not in "PZC"
