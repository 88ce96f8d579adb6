"""Labels and class names: which mean unknown, how they sort, and which column each one has."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from cognizance.arrays import Array, Index
from cognizance.data.numbers import is_missing
from cognizance.errors import CognizanceError

Label: TypeAlias = str | int | float | bool
UNKNOWN = -1
"""The class position of a row that is marked unknown."""

_INTEGER = re.compile(r"\s*[+-]?\d{1,100}\s*")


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


def classes_of(labels: Sequence[Any] | None, n_columns: int | None) -> tuple[Label, ...]:
    """The class of each logit column: the k-th sorted label, or k itself."""
    found = [label for label in dict.fromkeys(labels or ()) if not is_missing(label)]
    if all(_integer(label) is not None for label in found):
        found.sort(key=lambda label: (_integer(label), str(label)))
        if [_integer(label) for label in found] != [-1, 1]:
            found = [label for label in found if _integer(label) != -1]
    else:
        found.sort(key=lambda label: (isinstance(label, str), label))
    if n_columns is None or len(found) == n_columns:
        return tuple(found)
    kind = type(found[0]) if found else int
    positions = [kind(position) for position in range(n_columns)]
    if set(found) <= set(positions):
        return tuple(positions)
    raise CognizanceError(
        f"The classifier has {n_columns} classes, but the labels name {len(found)} "
        f"({listing(found)}). Name the logit columns with classes, and leave unknown labels empty."
    )


def positions_of(labels: Sequence[Any], classes: Sequence[Label], *, strict: bool = True) -> Index:
    """Each label's position in `classes`, or `UNKNOWN`.

    A label that is no class is refused or, without `strict`, taken to be unknown. Where the
    classes are names and the labels are all integers, the labels are positions.
    """
    # Files turn 7 into "7", and pandas turns it into 7.0.
    lookup: dict[Any, int] = {text_of(name): at for at, name in enumerate(classes)}
    lookup |= {name: at for at, name in enumerate(classes)}
    distinct = [label for label in dict.fromkeys(labels) if not is_missing(label)]
    numbered = any(_integer(name) is not None for name in classes)
    if not numbered and all(_integer(label) is not None for label in distinct):
        lookup |= {str(at): at for at in range(len(classes))}
    found = {label: lookup.get(label, lookup.get(text_of(label), UNKNOWN)) for label in distinct}
    strangers = [label for label, at in found.items() if at == UNKNOWN and _integer(label) != -1]
    if strict and strangers:
        raise CognizanceError(
            f"The label {strangers[0]!r} (row {labels.index(strangers[0])}) is not one of the "
            f"classes ({listing(classes)}). Correct it, or leave it empty to mark the row unknown."
            + (" Beside numbered classes, a label is a name, not a position." * numbered)
        )
    return np.array([found.get(label, UNKNOWN) for label in labels], np.intp)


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


def _integer(label: Any) -> int | None:
    return int(text_of(label)) if _INTEGER.fullmatch(text_of(label)) else None


def turns_in_class(y: Index) -> Index:
    """For each row, how many earlier rows have its class."""
    order = np.argsort(y, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(order)) - np.searchsorted(y[order], y[order])
    return turns
