"""The columns of each matrix, in the recognizer's order. Names match whatever their case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from cognizance.data.columns import CLASS_PREFIX, positions_by_name
from cognizance.data.labels import Label, listing, text_of
from cognizance.data.numbers import column_numbers, natural_order
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.options import OPTION_NAMES, ColumnOptions, Wanted

SINGULAR = {"embeddings": "embedding", "logits": "logit", "probabilities": "probability"}
_ROW_INDEX = re.compile(r"|index|unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class MatrixColumns:
    """The columns behind one argument of the recognizer, in the order that it takes them."""

    argument: str
    names: tuple[str, ...]
    classes: tuple[str, ...] | None = None
    """What logit columns are named after."""
    width: int | None = None
    single: bool | None = None
    """Whether the recognizer reads them in float32; `None` before there is a recognizer."""
    order: tuple[int, ...] | None = None
    """For a list column whose classes the file names: the recognizer's order of them."""


def key(name: str) -> str:
    return name.strip().casefold()


def find(names: Sequence[str], argument: str, option: str | None) -> dict[str, str]:
    """The columns of one argument, each with what follows their common prefix."""
    stem = key(option or SINGULAR[argument])
    ending = r"[_. ]?(\d+)" if argument == "embeddings" else r"(?:_|(?<=[\W_])|(?=\d+$))(.+)"
    pattern = re.compile(re.escape(stem) + ending, re.IGNORECASE)
    whole = {name: "" for name in names if key(name) in ([stem] if option else [stem, argument])}
    several = {name: found[1] for name in names if (found := pattern.fullmatch(name.strip()))}
    if not option and (len(whole) > 1 or (whole and several)):
        raise OptionError(
            f"The {argument} could be in {listing([*whole, *several], 2)}",
            f"Choose with {{{OPTION_NAMES[argument]}}}.",
            **{OPTION_NAMES[argument]: None},
        )
    if whole or several or not option:
        return whole or several
    chosen: list[str] = []
    for part in option.split(","):
        found_names = [name for name in names if key(name) == key(part)] or [
            name
            for name in names
            if fnmatchcase(key(name), key(part)) and not _ROW_INDEX.fullmatch(key(name))
        ]
        if not found_names:
            raise CognizanceError(f"No column matches {part!r} among {listing(names, 8)}.")
        chosen += found_names
    prefix = re.escape(option.partition("*")[0]) if "*" in option else "(logit|probability)_"
    return {name: re.sub(f"(?i)^{prefix}", "", name.strip()) for name in chosen}


def embedding_columns(
    names: Sequence[str], options: ColumnOptions, wanted: Wanted
) -> list[MatrixColumns]:
    found = _numerical(list(find(names, "embeddings", options.embeddings)))
    if (shape := wanted.embeddings) is None:
        return [MatrixColumns("embeddings", found)] if found else []
    remembered = _as_spelled(shape.names, names)
    if _prefers(remembered, found, options.embeddings):
        found = remembered
    if not found and shape.names and set(map(key, shape.names)) & set(map(key, names)):
        raise _missing(shape.names, names)
    if not found:
        raise lacking("embeddings", names)
    if len(found) > 1:
        check_width("embeddings", len(found), shape.width)
        found = _ordered(found, shape.names)
    return [MatrixColumns("embeddings", found, None, shape.width, shape.single)]


def _prefers(remembered: Sequence[str], found: Sequence[str], option: str | None) -> bool:
    """Whether the recognizer's own columns go before those found by their usual names.

    Where the usual ones include them, they stand, so that a wider matrix is refused.
    """
    return bool(remembered) and not option and not set(remembered) <= set(found)


def _ordered(found: tuple[str, ...], wanted: tuple[str, ...] | None) -> tuple[str, ...]:
    numbers = _numbers(found)
    if wanted is not None:
        if same := _as_spelled(wanted, found):
            return same
        if numbers is None or numbers != _numbers(wanted):
            raise _missing(wanted, found)
    elif numbers and numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise CognizanceError(
            f"The numbers of the columns {found[0]!r} to {found[-1]!r} skip or repeat one."
        )
    return found


def logit_columns(
    names: Sequence[str], options: ColumnOptions, wanted: Wanted, classes: Sequence[Label] | None
) -> list[MatrixColumns]:
    if options.logits and options.probabilities:
        raise OptionError(
            "The scores are named twice.",
            "Give {logit_columns} or {probability_columns}, not both.",
            logit_columns=None,
            probability_columns=None,
        )
    arguments, shape = ["logits", "probabilities"], wanted.logits
    if options.probabilities or (wanted.probabilities and not options.logits):
        arguments.reverse()
    argument = next((a for a in arguments if find(names, a, getattr(options, a))), arguments[0])
    found = find(names, argument, getattr(options, argument))
    own = _as_spelled(shape.names if shape else None, names)
    if _prefers(own, list(found), options.logits or options.probabilities):
        argument, found = arguments[0], {name: _class_of(name) for name in own}
    if not found and shape:
        raise lacking(argument, names)
    if not found:
        return []
    columns = _numerical(list(found))
    listed = tuple(map(text_of, classes)) if classes and len(columns) == 1 else None
    named = tuple(found[name] for name in columns) if columns[1:] else listed
    if not shape:
        return [MatrixColumns(argument, columns, named)]
    matrix = MatrixColumns(
        argument, columns, named, shape.width, shape.single and argument == "logits"
    )
    if named is None or (shape.width == 1 and listed):
        return [matrix]
    check_width(argument, len(named), shape.width)
    remembered = [_class_of(name) for name in shape.names or ()]
    spelled = [text_of(name) for name in wanted.classes]
    order = (
        positions_by_name(remembered, columns)
        or positions_by_name(remembered, named)
        or positions_by_name(spelled, named)
        or positions_by_name([str(at) for at in range(len(named))], named)
    )
    if order is None:
        raise _missing([f"{SINGULAR[argument]}_{name}" for name in spelled], columns)
    if listed:
        return [replace(matrix, order=order)]
    return [replace(matrix, names=tuple(columns[at] for at in order))]


def _class_of(column: str) -> str:
    return CLASS_PREFIX.sub("", column.strip())


def _as_spelled(wanted: Sequence[str] | None, names: Sequence[str]) -> tuple[str, ...]:
    """The wanted names as the table spells them; none unless it has them all."""
    return tuple(names[at] for at in positions_by_name(wanted or (), names) or ())


def _numerical(names: Sequence[str]) -> tuple[str, ...]:
    keys = {key(name): name for name in names}
    return tuple(
        map(keys.__getitem__, natural_order(list(keys))) if len(keys) == len(names) else names
    )


def _numbers(names: Sequence[str]) -> list[int] | None:
    return column_numbers(list(map(key, names)))


def check_width(argument: str, found: int, width: int) -> None:
    if found != width:
        raise CognizanceError(
            f"The {argument} have {found} columns, but the recognizer was made with {width}."
        )


def _missing(wanted: Sequence[str], names: Sequence[str]) -> CognizanceError:
    present = set(map(key, names))
    absent = [name for name in wanted if key(name) not in present] or list(wanted)
    return CognizanceError(
        f"The recognizer needs the columns {listing(absent)}; the table has {listing(names)}. "
        "Columns are matched by name."
    )


def lacking(argument: str, names: Sequence[str], *, or_text: bool = False) -> CognizanceError:
    stem = SINGULAR[argument]
    several = "embedding_0, embedding_1, ..." if stem == "embedding" else f"{stem}_<class>"
    return OptionError(
        f"There are no {argument} among the columns {listing(names, 8) or '(none)'}. Call them "
        f"{several} or {argument} (one list a row).",
        f"Or name yours with {{{stem}_columns}}."
        + " For raw text, give {text_column}; for raw columns, {table}." * or_text,
        **{f"{stem}_columns": None, "text_column": None, "table": True},
    )
