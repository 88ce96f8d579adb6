"""Which of a table's columns hold what. Names match whatever their case and padding."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from cognizance.data.columns import CLASS_PREFIX, positions_by_name
from cognizance.data.labels import Label, listing, text_of
from cognizance.data.numbers import column_numbers, natural_order
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.options import OPTION_NAMES, ColumnOptions, Wanted
from cognizance.tabular.schema import NUMBER

_SINGULAR = {"embeddings": "embedding", "logits": "logit", "probabilities": "probability"}
ROLES = "id", "label", "group", "text", *_SINGULAR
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


@dataclass(frozen=True)
class Binding:
    """The columns to read, spelled as in the table."""

    roles: dict[str, str]
    """The column of each of "id", "label", "group" and "text" or "image" that is read."""
    matrices: tuple[MatrixColumns, ...] = ()
    classes: Sequence[Label] | None = None
    """The file's own list of class names."""
    unused: tuple[str, ...] = ()
    table: dict[str, bool] = field(default_factory=dict)
    """The raw columns of a table, and whether each is known to hold numbers."""

    @property
    def raw(self) -> str | None:
        """In place of `matrices`: the recognizer's argument, "texts", "images" or "table"."""
        if self.table:
            return "table"
        return next((f"{role}s" for role in ("text", "image") if role in self.roles), None)

    @property
    def to_remember(self) -> dict[str, str]:
        """The column of each role. A recognizer keeps the names of a matrix's several columns."""
        lone = {each.argument: each.names[0] for each in self.matrices if len(each.names) == 1}
        return {role: name.strip() for role, name in (self.roles | lone).items() if role != "image"}

    @property
    def number_columns(self) -> list[str]:
        raw = [name for name in self.table if name not in self.text_columns]
        return [name for matrix in self.matrices for name in matrix.names] + raw

    @property
    def text_columns(self) -> list[str]:
        categories = [name for name, numbers in self.table.items() if not numbers]
        return list(dict.fromkeys([*self.roles.values(), *categories]))

    @property
    def columns(self) -> list[str]:
        return self.text_columns + self.number_columns


def key(name: str) -> str:
    return name.strip().casefold()


def bind(
    names: Sequence[str],
    options: ColumnOptions,
    wanted: Wanted,
    classes: Sequence[Label] | None = None,
) -> Binding:
    """Find the wanted columns among `names`. `classes` is the file's own list."""
    options = _with_remembered(options, wanted, names)
    found = {
        "id": _one_column(names, options.id, "id"),
        "label": _one_column(names, options.label, "label"),
        "group": options.group and _one_column(names, options.group, "group"),
        "text": _text_column(names, options, wanted),
    }
    roles = {role: name for role, name in found.items() if name is not None}
    spare = {*map(key, roles.values()), key(wanted.remembered.get("maximum", ""))} - {""}
    free = [name for name in names if key(name) not in spare]
    matrices = []
    table = _raw_columns(names, free, roles, wanted) if wanted.raw == "table" else {}
    if "text" not in roles and not table:
        if wanted.logits or not wanted.fitted:
            matrices += _logits(free, options, wanted, classes)
        if wanted.embeddings or not wanted.fitted:
            taken = {name for matrix in matrices for name in matrix.names}
            matrices += _embeddings([name for name in free if name not in taken], options, wanted)
        if not matrices:
            raise _lacking("embeddings", names, or_text=True)
    binding = Binding(roles, tuple(matrices), classes, table=table)
    used = set(binding.columns)
    binding = replace(binding, unused=tuple(n for n in free if n.strip() and n not in used))
    uses = Counter(map(str.strip, names))
    if twice := [name for name in map(str.strip, binding.columns) if uses[name] > 1]:
        raise CognizanceError(f"Two columns are named {twice[0]!r}. Rename one.")
    return binding


def _raw_columns(
    names: Sequence[str], free: Sequence[str], roles: dict[str, str], wanted: Wanted
) -> dict[str, bool]:
    """The columns of the model's schema or, before it has one, all that have no other role."""
    if schema := wanted.schema:
        kinds = zip(schema.spelled_in(names), schema.types.values(), strict=True)
        return {name: kind == NUMBER for name, kind in kinds}
    if "label" not in roles and len(wanted.classes) != 1:
        raise OptionError(
            f"There is no label among the columns {listing(names, 8)}.",
            "Name it with {label_column}. If all rows are of one class, name it: {classes}.",
            label_column=None,
            classes=["known"],
        )
    if not (found := [name for name in free if name.strip()]):
        raise CognizanceError(f"There is no column to learn from beside {listing(names, 8)}.")
    return dict.fromkeys(found, False)


def _with_remembered(options: ColumnOptions, wanted: Wanted, names: Sequence[str]) -> ColumnOptions:
    """The options, with each remembered column that the table has, unless they name another."""
    keys, settled = set(map(key, names)), {role for role, name in vars(options).items() if name}
    if settled & {"logits", "probabilities"}:
        settled |= {"logits", "probabilities"}
    found: dict[str, Any] = {
        role: name
        for role, name in wanted.remembered.items()
        if role in ROLES and role not in settled and key(name) in keys
    }
    return replace(options, **found)


def require_raw(kind: str, wanted: Wanted) -> None:
    """Refuse texts or images for a recognizer that takes something else."""
    if wanted.raw == "table":
        raise CognizanceError(f"This model takes the columns of a table, not {kind}.")
    if wanted.fitted and wanted.raw != kind:
        raise CognizanceError(f"This model takes {wanted.raw or 'a table of numbers'}, not {kind}.")


def _text_column(names: Sequence[str], options: ColumnOptions, wanted: Wanted) -> str | None:
    """The column of raw texts, or `None` where numbers are to be read."""

    def has_numbers() -> bool:
        return any(_find(names, argument, getattr(options, argument)) for argument in _SINGULAR)

    if options.text:
        require_raw("texts", wanted)
        return _one_column(names, options.text, "text")
    if wanted.raw == "table":
        return None
    if wanted.raw != "texts":
        return None if wanted.fitted or has_numbers() else _one_column(names, None, "text")
    usual, column = wanted.remembered.get("text", "text"), _one_column(names, None, "text")
    if column is None and not (wanted.fitted and has_numbers()):
        raise OptionError(
            f"There is no column {usual!r} among {listing(names, 8)}.",
            "Name the one that holds the texts with {text_column}.",
            text_column=None,
        )
    return column


def _one_column(names: Sequence[str], option: str | None, usual: str) -> str | None:
    for wanted in [option] if option else [usual, f"{usual}s"]:
        found = [name for name in names if name == wanted]
        found = found or [name for name in names if key(name) == key(wanted)]
        if len(found) > 1:
            raise CognizanceError(
                f"Two columns could be the {usual}: {listing(found)}. Rename one."
            )
        if found:
            return found[0]
    if option:
        raise CognizanceError(f"There is no column {option!r} among {listing(names, 8)}.")
    return None


def _find(names: Sequence[str], argument: str, option: str | None) -> dict[str, str]:
    """The columns of one argument, each with what follows their common prefix."""
    stem = key(option or _SINGULAR[argument])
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


def _embeddings(
    names: Sequence[str], options: ColumnOptions, wanted: Wanted
) -> list[MatrixColumns]:
    found = _numerical(list(_find(names, "embeddings", options.embeddings)))
    if (shape := wanted.embeddings) is None:
        return [MatrixColumns("embeddings", found)] if found else []
    remembered = _as_spelled(shape.names, names)
    if _prefers(remembered, found, options.embeddings):
        found = remembered
    if not found and shape.names and set(map(key, shape.names)) & set(map(key, names)):
        raise _missing(shape.names, names)
    if not found:
        raise _lacking("embeddings", names)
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


def _logits(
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
    argument = next((a for a in arguments if _find(names, a, getattr(options, a))), arguments[0])
    found = _find(names, argument, getattr(options, argument))
    own = _as_spelled(shape.names if shape else None, names)
    if _prefers(own, list(found), options.logits or options.probabilities):
        argument, found = arguments[0], {name: _class_of(name) for name in own}
    if not found and shape:
        raise _lacking(argument, names)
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
        raise _missing([f"{_SINGULAR[argument]}_{name}" for name in spelled], columns)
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


def _lacking(argument: str, names: Sequence[str], *, or_text: bool = False) -> CognizanceError:
    stem = _SINGULAR[argument]
    several = "embedding_0, embedding_1, ..." if stem == "embedding" else f"{stem}_<class>"
    return OptionError(
        f"There are no {argument} among the columns {listing(names, 8) or '(none)'}. Call them "
        f"{several} or {argument} (one list a row).",
        f"Or name yours with {{{stem}_columns}}."
        + " For raw text, give {text_column}; for raw columns, {table}." * or_text,
        **{f"{stem}_columns": None, "text_column": None, "table": True},
    )
