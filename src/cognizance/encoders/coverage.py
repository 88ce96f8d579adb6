"""Telling users how much of the texts that they learn from was read."""

import warnings

from cognizance.data import Dataset
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceWarning, OptionError

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MOST_UNREADABLE = 0.2
"""Real messages include a few that are only emoji or foreign; this many mean the wrong encoder."""


def check_training_texts(rows: Dataset) -> None:
    """Refuse texts of which many are unreadable, and warn of any that are left out or cut."""
    if rows.raw is None or rows.problems:
        return
    warn_if_truncated(rows, "training")
    unreadable = ~rows.scored if rows.y is None else ~rows.scored & (rows.y != UNKNOWN)
    if not unreadable.any():
        return
    total = len(rows) if rows.y is None else (rows.y != UNKNOWN).sum()
    sources = rows.raw.encoder.sources
    cause = (
        f"{' or '.join(repr(each.name) for each in sources.values())} cannot read "
        f"{unreadable.sum():,} of the {total:,} training texts, such as "
        f"{rows.raw.items[int(unreadable.argmax())][:40]!r}: they have no known word, or are "
        "mostly in a script that it lacks."
    )
    if unreadable.sum() <= _MOST_UNREADABLE * total:
        left_out = "They are left out, and such texts are always unknown."
        warnings.warn(f"{cause} {left_out}", CognizanceWarning, stacklevel=4)
        return
    advice = "Use a multilingual encoder, such as {encoder}"
    advice += ", in place of the classifier." if "classifier" in sources else "."
    raise OptionError(cause, advice, encoder=MULTILINGUAL_ENCODER)


def warn_if_truncated(rows: Dataset, purpose: str) -> None:
    """Warn with the number of texts that were cut. `purpose` says what the rows are for."""
    if rows.raw is not None and rows.truncated is not None and rows.truncated.any():
        stated = (each.preprocessing for each in rows.raw.encoder.sources.values())
        most = min(each["most_tokens"] for each in stated if "most_tokens" in each)
        warnings.warn(
            f"{rows.truncated.sum():,} of the {len(rows):,} {purpose} texts were cut, since the "
            f"model reads only {most:,} tokens. Shorten them, or use a model that reads more.",
            CognizanceWarning,
            stacklevel=3,
        )
