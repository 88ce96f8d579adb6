"""Which of a table's columns have which role: ids, labels, raw input or matrices."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cognizance.data.labels import Label, listing
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.columns import (
    SINGULAR,
    MatrixColumns,
    embedding_columns,
    find,
    key,
    lacking,
    logit_columns,
)
from cognizance.tables.options import ColumnOptions, Wanted
from cognizance.tabular.schema import NUMBER

ROLES = "id", "label", "group", "text", *SINGULAR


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
            matrices += logit_columns(free, options, wanted, classes)
        if wanted.embeddings or not wanted.fitted:
            taken = {name for matrix in matrices for name in matrix.names}
            matrices += embedding_columns(
                [name for name in free if name not in taken], options, wanted
            )
        if not matrices:
            raise lacking("embeddings", names, or_text=True)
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
        return any(find(names, argument, getattr(options, argument)) for argument in SINGULAR)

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
