"""Labels and class names: which mean unknown, how they sort, and which column each one has."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from cognizance.arrays import Array, Index
from cognizance.data.numbers import is_missing
from cognizance.errors import CognizanceError, OptionError

Label: TypeAlias = str | int | float | bool
UNKNOWN = -1
"""The class position of a row that is marked unknown."""

MISSING_MARKS = frozenset(
    r"""-1 NA N/A n/a #N/A #NA <NA> \N NULL Null null (null) NaN nan NAN NaT None nil undefined
    (blank) ? #VALUE! #REF!""".split()  # noqa: SIM905
)
"""What R, SQL, pandas and spreadsheets write for a missing label. Each may also name a class."""

TOTALS = re.compile(r"(grand |sub-?)?totals?:?|sum|average|mean|summe|gesamt|totale|合計|合计")
_INTEGER = re.compile(r"[+-]?\d{1,100}")
# Joiners change how emoji and some scripts look, so they only count between such characters.
_INVISIBLE = re.compile(
    r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    r"|(?<![^\0-\x7f])[\u200c\u200d]|[\u200c\u200d](?![^\0-\x7f])"
)
_PLAIN_PUNCTUATION = str.maketrans("\u2010\u2011\u2212\u2019", "---'")
_MOST_SUGGESTED = 20


def cells(values: Any, argument: str, n_rows: int | None = None) -> list[Any]:
    """One Python value per row, from a list, an array, a series or a tensor."""
    if hasattr(values, "columns"):
        values = np.asarray(values, dtype=object)
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            values = getattr(values, method)()
            break
    if isinstance(values, str | bytes | set | dict) or not isinstance(values, Iterable):
        raise CognizanceError(f"{argument} must be a sequence; got {type(values).__name__}.")
    result = list(values)
    if not set(map(type, result)) <= {str, int, float, bool, type(None)}:
        result = [_scalar(value, argument) for value in result]
    if n_rows is not None and len(result) != n_rows:
        raise CognizanceError(f"There are {n_rows} rows but {len(result)} {argument}.")
    return result


def _scalar(value: Any, argument: str) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, UUID | date | PurePath):
        return str(value)
    if not isinstance(value, str | int | float):
        raise CognizanceError(
            f"{argument} must hold one text or number per row; got {type(value).__name__}."
        )
    return value


def class_names(values: Any) -> tuple[Label, ...]:
    classes = cells(values, "classes")
    if not classes or any(map(is_missing, classes)):
        raise CognizanceError("classes must name every logit column; a name is missing.")
    if len(set(classes)) < len(classes):
        twice = next(name for at, name in enumerate(classes) if name in classes[:at])
        raise CognizanceError(f"classes names {twice!r} twice.")
    return tuple(classes)


def appearance(label: Any) -> str:
    """A label as it looks. Labels that look the same are one label.

    Files turn 7 into "7", pandas turns it into 7.0, and macOS takes accents off their letters.
    """
    text = text_of(label)
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).translate(_PLAIN_PUNCTUATION)
    return " ".join(text.split())


def marks_unknown(label: Any, unknown_label: Label | None = None) -> bool:
    """Whether a label is empty, or is the one that the user chose for unknown rows."""
    chosen = "" if unknown_label is None else appearance(unknown_label)
    return is_missing(label) or appearance(label) in ("", chosen)


def distinct_labels(labels: Iterable[Any], unknown_label: Label | None = None) -> list[Label]:
    """The labels that may be classes, sorted, each in the plainest spelling that was given."""
    found = [label for label in dict.fromkeys(labels) if not marks_unknown(label, unknown_label)]
    found.sort(key=lambda label: (text_of(label) == appearance(label), text_of(label)))
    return _sorted({appearance(label): label for label in found}.values())


def classes_of(
    labels: Sequence[Any] | None, n_columns: int | None, unknown_label: Label | None = None
) -> tuple[Label, ...]:
    """The class of each logit column: the k-th sorted label, or k itself.

    The number of columns settles whether a label such as -1 or NA is a class. Without a
    classifier nothing does, and such a label is refused.
    """
    found = distinct_labels(labels or (), unknown_label)
    if n_columns is None:
        _refuse_ambiguous(found, labels or ())
        return tuple(found)
    plain = _sorted(label for label in found if appearance(label) not in MISSING_MARKS)
    for reading in (found, plain):
        if len(reading) == n_columns:
            return tuple(reading)
    kind = type(plain[0]) if plain else int
    positions = [kind(position) for position in range(n_columns)]
    if set(map(appearance, plain)) <= set(map(appearance, positions)):
        return tuple(positions)
    raise OptionError(
        f"The classifier has {n_columns} classes, but the labels name {len(found)} "
        f"({listing(found)}).",
        "Give it one column of scores for each class, and name them with {classes}. Leave the "
        "labels of unknown rows empty, or pass {unknown_label}.",
        classes=None,
        unknown_label=None,
    )


def _refuse_ambiguous(found: list[Label], labels: Sequence[Any]) -> None:
    """Refuse labels that may not be the classes that they seem to be, naming all at once."""
    looks = {label: appearance(label) for label in found}
    doubts: list[str] = []
    marks = [label for label in found if looks[label] in MISSING_MARKS]
    if marks and list(looks.values()) != ["-1", "1"]:  # the usual names of two classes
        doubts.append(f"{_joined(marks, 'or')} may be a class, or mark unknown rows")
    if totals := [label for label in found if TOTALS.fullmatch(looks[label].casefold())]:
        counts = Counter(labels)
        totals = [label for label in totals if counts[label] == 1 and len(counts) < len(labels)]
        doubts += [f"{label!r} is on one row, which may sum up the others" for label in totals]
    by_case: dict[str, list[Label]] = {}
    for label in found:
        by_case.setdefault(looks[label].casefold(), []).append(label)
    twins = [spellings for spellings in by_case.values() if len(spellings) > 1]
    doubts += [f"{_joined(spellings)} differ only in case" for spellings in twins[:3]]
    if doubts:
        others = [*marks, *totals]
        raise OptionError(
            f"The labels {_joined(found)} are ambiguous: {'; '.join(doubts)}.",
            "Pass {classes}"
            + " or {unknown_label}" * bool(others)
            + ("; if they are one class, spell it one way." if twins else "."),
            classes=suggested(found),
            unknown_label=next(iter(others), None),
        )


def positions_of(
    labels: Sequence[Any],
    classes: Sequence[Label],
    unknown_label: Label | None = None,
    *,
    strict: bool = True,
    edited: bool = False,
) -> Index:
    """Each label's position in `classes`, or `UNKNOWN`.

    One of `MISSING_MARKS` that is no class marks an unknown row. Any other label that is no class
    is refused or, without `strict`, taken to be unknown. Where the classes are names and the
    labels are all integers, the labels are positions. That is refused if the classes have been
    `edited`, since the labels may have been written for the earlier ones.
    """
    # The exact spelling goes first, as a classifier may have two classes that look the same.
    lookup: dict[Any, int] = dict.fromkeys(MISSING_MARKS, UNKNOWN)
    for spell in (appearance, text_of, lambda name: name):
        lookup |= {spell(name): at for at, name in enumerate(classes)}
    looks = {
        label: appearance(label)
        for label in dict.fromkeys(labels)
        if not marks_unknown(label, unknown_label)
    }
    numbered = any(_integer(name) is not None for name in classes)
    if not numbered and all(
        _INTEGER.fullmatch(look) or lookup.get(look) == UNKNOWN for look in looks.values()
    ):
        if edited and any(map(str.isdecimal, looks.values())):
            raise CognizanceError(
                "Classes have been renamed or removed, so a number may mean an earlier class or a "
                f"present one. Label the rows with their names ({listing(classes)})."
            )
        lookup |= {str(at): at for at in range(len(classes))}
    found = {label: lookup.get(label, lookup.get(look)) for label, look in looks.items()}
    if strict and (strangers := [label for label, at in found.items() if at is None]):
        raise OptionError(
            f"The label {strangers[0]!r} (row {labels.index(strangers[0])}) is not one of the "
            f"classes ({listing(classes)})."
            + (" Beside numbered classes, a label is a name, not a position." * numbered),
            "Correct it. If the row is unknown, leave it empty or pass {unknown_label}.",
            unknown_label=strangers[0],
        )
    known = {label: at for label, at in found.items() if at is not None}
    return np.array([known.get(label, UNKNOWN) for label in labels], np.intp)


def suggested(classes: Sequence[Label]) -> list[Label] | None:
    """The classes as a value for a message to suggest, unless they are too many to read."""
    return list(classes) if len(classes) <= _MOST_SUGGESTED else None


def as_array(values: Sequence[Any]) -> Array:
    """Numbers of one type as a numeric array; anything else as objects, so no text is cut."""
    kinds = set(map(type, values))
    if len(kinds) == 1 and kinds <= {int, float, bool}:
        numeric = np.array(values)
        if kinds != {int} or numeric.dtype.kind != "f":
            return numeric
    return np.array(values, dtype=object)


def text_of(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def listing(values: Sequence[Any], most: int = 5) -> str:
    return ", ".join(map(repr, values[:most])) + (", ..." if len(values) > most else "")


def _joined(values: Sequence[Any], word: str = "and", most: int = 5) -> str:
    if not 1 < len(values) <= most:
        return listing(values, most)
    return f"{listing(values[:-1], most)} {word} {values[-1]!r}"


def _sorted(labels: Iterable[Label]) -> list[Label]:
    labels = list(labels)
    if all(_integer(label) is not None for label in labels):
        return sorted(labels, key=lambda label: (_integer(label), str(label)))
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _integer(label: Any) -> int | None:
    return int(look) if _INTEGER.fullmatch(look := appearance(label)) else None


def turns_in_class(y: Index) -> Index:
    """For each row, how many earlier rows have its class."""
    order = np.argsort(y, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(order)) - np.searchsorted(y[order], y[order])
    return turns


def by_class(y: Index) -> dict[int, Index]:
    """The positions of each class's rows, in order."""
    order = np.argsort(y, kind="stable")
    labels, starts = np.unique(y[order], return_index=True)
    return dict(zip(labels.tolist(), np.split(order, starts[1:]), strict=True))
