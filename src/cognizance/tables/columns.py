"""Which of a table's columns hold what. Names match whatever their case and padding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeVar

from cognizance.data.columns import CLASS_PREFIX
from cognizance.data.labels import Label, listing, text_of
from cognizance.data.layout import Layout
from cognizance.data.numbers import column_numbers, natural_order
from cognizance.errors import CognizanceError

T = TypeVar("T")

_SINGULAR = {"embeddings": "embedding", "logits": "logit", "probabilities": "probability"}
_USUAL = re.compile(r"ids?|labels?|texts?|embedding(s|[_ ]?\d+)?|(logits?|probabilit(y|ies))(_.+)?")
_ROW_INDEX = re.compile(r"|index|unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class ColumnOptions:
    """How a table departs from the usual names and spelling.

    `embeddings`, `logits` and `probabilities` each take a list column's name, the prefix of several
    columns, a pattern such as `x*`, or names separated by commas.
    """

    id: str | None = None
    label: str | None = None
    embeddings: str | None = None
    logits: str | None = None
    probabilities: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    text: str | None = None

    def count_expected(self, names: Sequence[str]) -> int:
        """How many of these are names that a header would hold."""
        given = [self.id, self.label, self.text, self.embeddings, self.logits, self.probabilities]
        own = {key(name) for option in given if option for name in option.split(",")}
        return sum(name in own or bool(_USUAL.fullmatch(name)) for name in map(key, names))


@dataclass(frozen=True)
class Group:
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
class Plan:
    """The columns to read, spelled as in the table."""

    groups: tuple[Group, ...]
    id: str | None
    label: str | None
    raw: tuple[str, str] | None = None
    """In place of `groups`: "texts" or "images", and the column that holds them."""

    @property
    def number_columns(self) -> list[str]:
        return [name for group in self.groups for name in group.names]

    @property
    def text_columns(self) -> list[str]:
        names = self.id, self.label, self.raw[1] if self.raw else None
        return list(dict.fromkeys(name for name in names if name is not None))


def key(name: str) -> str:
    return name.strip().casefold()


def plan_of(
    names: Sequence[str],
    options: ColumnOptions,
    layout: Layout | None,
    *,
    labels: bool,
    classes: Sequence[Label] | None = None,
) -> Plan:
    """Find the columns that `layout` takes, or all there are. `classes` is the file's own list."""
    id_, label = one_column(names, options.id, "id"), one_column(names, options.label, "label")
    free = [name for name in names if name not in (id_, label)]
    groups = []
    if layout is None or layout.logits:
        groups += _logits(free, options, layout, classes)
    if layout is None or layout.embeddings:
        taken = {name for group in groups for name in group.names}
        groups += _embeddings([name for name in free if name not in taken], options, layout)
    plan = Plan(tuple(groups), id_, label if labels else None)
    if not groups:
        raise _lacking("embeddings", names, or_text=True)
    seen = [name.strip() for name in names]
    if len(set(seen)) < len(seen):
        for name in plan.number_columns + plan.text_columns:
            if seen.count(name.strip()) > 1:
                raise CognizanceError(f"Two columns are named {name.strip()!r}. Rename one.")
    return plan


def has_numbers(names: Sequence[str], options: ColumnOptions) -> bool:
    return any(_find(names, argument, getattr(options, argument)) for argument in _SINGULAR)


def one_column(names: Sequence[str], option: str | None, usual: str) -> str | None:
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
    ending = r"[_ ]?(\d+)" if argument == "embeddings" else r"(?:_|(?<=_)|(?=\d+$))(.+)"
    pattern = re.compile(re.escape(stem) + ending, re.IGNORECASE)
    whole = {name: "" for name in names if key(name) in ([stem] if option else [stem, argument])}
    several = {name: found[1] for name in names if (found := pattern.fullmatch(name.strip()))}
    if not option and (len(whole) > 1 or (whole and several)):
        raise CognizanceError(
            f"The {argument} could be in {listing([*whole, *several], 2)} Choose with "
            f"--{_SINGULAR[argument]}-columns."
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


def _embeddings(names: Sequence[str], options: ColumnOptions, layout: Layout | None) -> list[Group]:
    found = _numerical(list(_find(names, "embeddings", options.embeddings)))
    if layout is None or layout.embeddings is None:
        return [Group("embeddings", found)] if found else []
    wanted = layout.embeddings
    remembered = matching(wanted.names or (), names, names)
    if remembered and (not found or not (options.embeddings or set(remembered) <= set(found))):
        found = remembered
    if not found and wanted.names and set(map(key, wanted.names)) & set(map(key, names)):
        raise _missing(wanted.names, names)
    if not found:
        raise _lacking("embeddings", names)
    if len(found) > 1:
        _check_width("embeddings", found, wanted.width)
        found = _ordered(found, wanted.names)
    return [Group("embeddings", found, None, wanted.width, wanted.single)]


def _ordered(found: tuple[str, ...], wanted: tuple[str, ...] | None) -> tuple[str, ...]:
    numbers = _numbers(found)
    if wanted is not None:
        if same := matching(wanted, found, found):
            return same
        if numbers is None or numbers != _numbers(wanted):
            raise _missing(wanted, found)
    elif numbers and numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise CognizanceError(
            f"The numbers of the columns {found[0]!r} to {found[-1]!r} skip or repeat one."
        )
    return found


def _logits(
    names: Sequence[str],
    options: ColumnOptions,
    layout: Layout | None,
    classes: Sequence[Label] | None,
) -> list[Group]:
    if options.logits and options.probabilities:
        raise CognizanceError("Give --logit-columns or --probability-columns, not both.")
    arguments = ["logits", "probabilities"]
    if options.probabilities or (layout and layout.kind == "probabilities" and not options.logits):
        arguments.reverse()
    wanted = layout and layout.logits
    for argument in arguments:
        if found := _find(names, argument, getattr(options, argument)):
            break
    else:
        if not wanted:
            return []
        argument = arguments[0]
        found = {n: _class_of(n) for n in matching(wanted.names or (), names, names) or ()}
        if not found:
            raise _lacking(argument, names)
    columns = _numerical(list(found))
    named = tuple(map(text_of, classes)) if classes and len(columns) == 1 else None
    group = Group(
        argument, columns, tuple(map(found.__getitem__, columns)) if columns[1:] else named
    )
    if layout is None or not wanted:
        return [group]
    group = replace(group, width=wanted.width, single=wanted.single and argument == "logits")
    if group.classes is None or (wanted.width == 1 and named):
        return [group]
    _check_width(argument, group.classes, wanted.width)
    order = _class_order(group, layout)
    if named:
        return [replace(group, order=order)]
    return [replace(group, names=tuple(columns[at] for at in order))]


def _class_order(group: Group, layout: Layout) -> tuple[int, ...]:
    assert group.classes is not None
    assert layout.logits is not None
    positions = range(len(group.classes))
    classes = [text_of(name) for name in layout.classes]
    remembered = [_class_of(name) for name in layout.logits.names or ()]
    for wanted, given in ((remembered, group.names), (remembered, group.classes)):
        if len(given) == len(positions) and (order := matching(wanted, given, positions)):
            return order
    for wanted in (classes, list(map(str, positions))):
        if order := matching(wanted, group.classes, positions):
            return order
    raise _missing([f"{_SINGULAR[group.argument]}_{name}" for name in classes], group.names)


def _class_of(column: str) -> str:
    return CLASS_PREFIX.sub("", column.strip())


def matching(
    wanted: Sequence[str], names: Sequence[str], values: Sequence[T]
) -> tuple[T, ...] | None:
    """The value of each wanted name, ignoring case only where that leaves no doubt."""
    for spell in (str.strip, key):
        known = dict(zip(map(spell, names), values, strict=True))
        spelled = list(map(spell, wanted))
        if wanted and len(set(spelled)) == len(spelled) and known.keys() >= set(spelled):
            return tuple(known[name] for name in spelled)
    return None


def _numerical(names: Sequence[str]) -> tuple[str, ...]:
    keys = {key(name): name for name in names}
    return tuple(
        map(keys.__getitem__, natural_order(list(keys))) if len(keys) == len(names) else names
    )


def _numbers(names: Sequence[str]) -> list[int] | None:
    return column_numbers(list(map(key, names)))


def _check_width(argument: str, names: Sequence[str], width: int) -> None:
    if len(names) != width:
        raise wrong_width(argument, len(names), width)


def wrong_width(argument: str, found: int, width: int) -> CognizanceError:
    return CognizanceError(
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
    return CognizanceError(
        f"There are no {argument} among the columns {listing(names, 8) or '(none)'}. Call them "
        f"{several} or {argument} (one list a row), or name yours with --{stem}-columns."
        + (" For raw text, give --text-column." if or_text else "")
    )
