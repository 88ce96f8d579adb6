"""Which columns of a training table to use, and as what."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cognizance.arrays import Index, Vector
from cognizance.data.labels import UNKNOWN, cells, listing
from cognizance.errors import CognizanceError, CognizanceWarning, OptionError
from cognizance.modelfile import stored
from cognizance.tabular.cells import (
    GAP_MARKS,
    as_arrow,
    columns_of,
    distinct,
    is_number,
    level_of,
    number_of,
    numbers_in,
)
from cognizance.tabular.schema import CATEGORY, NUMBER, Schema

MOST_COLUMNS = 1000
_FEWEST_ROWS = 20
"""With fewer rows, an id or a copy of the label cannot be told from chance."""
_UNIQUE = 0.95
"""Text in which this share of the cells differ is an id, or prose."""
_STRAY = 0.05
"""Where at most this share of the different values are not numbers, those are mistakes."""
_GIVEN_AWAY = 0.995
_ROWS_PER_LEVEL = 5
_DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ]\d.*)?")
_FORMATTED = re.compile(r"[(+-]?[$€£¥]?\s?(\d{1,3}([\s,']\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥)-]?")
"""An amount as a report prints it, which would pass for a category."""
_PADDED = re.compile(r"0\d+")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]")


@stored("column_choice")
@dataclass(frozen=True)
class ColumnChoice:
    """What the user says about the columns. Each entry is a name, or a pattern such as `x*`."""

    table_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    category_columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, *given: Any) -> Self | None:
        """From a list, a text with commas or `None` for each field; `None` if nothing is said."""
        lists = [v.split(",") if isinstance(v, str) else () if v is None else v for v in given]
        names = [tuple(str(name).strip() for name in cells(each, "columns")) for each in lists]
        return cls(*names) if any(names) else None


def settle(table: Any, y: Index, choice: ColumnChoice) -> Schema:
    """The schema for a table whose rows have the classes `y`. It warns of what it leaves out."""
    given = columns_of(table)
    named, ignored, categories = (_matching(entries, given) for entries in vars(choice).values())
    insisted = {entry.casefold() for entry in choice.table_columns + choice.category_columns}
    chosen = [name for name in given if name in (named or given) and name not in ignored]
    if len(chosen) > MOST_COLUMNS:
        raise CognizanceError(
            f"The table has {len(chosen):,} columns, and at most {MOST_COLUMNS:,} are taken. "
            "Choose some or, if all are numbers, pass them as embeddings."
        )
    types, left_out = {}, {}
    for name in chosen:
        column = as_arrow(given[name])
        if pa.types.is_nested(column.type):
            raise OptionError(
                f"The column {name!r} must hold one value a row.",
                "Split it up, or leave it out with {ignore_columns}.",
                ignore_columns=[name],
            )
        kind = CATEGORY if name in categories else _type_of(name, column)
        why = unsuitable(name, column, kind) or _gives_away(column, kind, y)
        if why and name.casefold() not in insisted:
            left_out[name] = why
        else:
            types[name] = kind
    causes = "; ".join(f"{name!r} {why}" for name, why in left_out.items())
    if not types:
        raise OptionError(
            f"No column is left to learn from{': ' * bool(causes)}{causes}.",
            "Name the columns to use with {table_columns}.",
            table_columns=None,
        )
    if left_out:
        warnings.warn(
            f"Left out of the table: {causes}. To use such a column anyway, name it among the "
            "table columns; to leave it out quietly, among those to ignore.",
            CognizanceWarning,
            stacklevel=2,
        )
    return Schema(types)


def _matching(entries: Sequence[str], names: Any) -> set[str]:
    found: set[str] = set()
    for entry in entries:
        own = [name for name in names if name.casefold() == entry.casefold()]
        own = own or [name for name in names if fnmatchcase(name.casefold(), entry.casefold())]
        if not own:
            raise CognizanceError(f"No column matches {entry!r} among {listing(list(names), 8)}.")
        found.update(own)
    return found


def _type_of(name: str, column: Any) -> str:
    """Text counts as numbers if it all reads so, since a CSV file cannot say which it means."""
    if is_number(column.type):
        return NUMBER
    if pa.types.is_dictionary(column.type):
        return CATEGORY
    values, places = distinct(column)
    if any(isinstance(value, str) and _PADDED.fullmatch(value.strip()) for value in values):
        return CATEGORY
    words = [at for at, value in enumerate(values) if number_of(value) is None]
    formatted = [at for at in words if _FORMATTED.fullmatch(str(values[at]).strip())]
    mistaken = len(words) - len(formatted) * (len(values) > _FEWEST_ROWS)
    if words and mistaken <= _STRAY * len(values):
        raise OptionError(
            f"The column {name!r} holds numbers, but also {listing([values[at] for at in words])} "
            f"(in {np.isin(places, words).sum():,} of {len(places):,} rows).",
            "Write those as plain numbers or leave them empty, or pass {category_columns}.",
            category_columns=[name],
        )
    return CATEGORY if words else NUMBER


def unsuitable(name: str, column: Any, kind: str) -> str | None:
    """Why every later row would look new in this column, or why it says nothing."""
    if kind == NUMBER:
        numbers = numbers_in(column)[0]
        numbers = numbers[~np.isnan(numbers)]
        if not len(numbers):
            return "is empty"
        return "looks like an id" if _is_id(name, numbers) else None
    levels, codes = _coded(column)
    if not levels:
        return "is empty"
    if pa.types.is_temporal(column.type) or all(map(_DATE.fullmatch, levels)):
        return "holds dates or times, of which later rows will have new ones"
    filled = np.count_nonzero(codes >= 0)
    is_id = filled >= _FEWEST_ROWS and len(levels) >= _UNIQUE * filled
    return "looks like an id or free text" if is_id else None


def _is_id(name: str, numbers: Vector) -> bool:
    """Whole numbers that all differ, and that count the rows or are called an id."""
    if len(numbers) < _FEWEST_ROWS or not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    counts = np.ptp(numbers) < 2 * len(numbers) or (np.diff(numbers) > 0).all()
    return len(np.unique(numbers)) == len(numbers) and bool(counts or _ID_NAME.fullmatch(name))


def _coded(column: Any) -> tuple[list[str], Index]:
    """The levels that occur, and each row's place among them, or -1 for a gap."""
    values, places = distinct(column)
    levels: dict[str, int] = {}
    codes = np.full(len(values), -1)
    for at in np.unique(places):
        if (level := level_of(values[at])) is not None and level not in GAP_MARKS:
            codes[at] = levels.setdefault(level, len(levels))
    return list(levels), codes[places]


def _gives_away(column: Any, kind: str, y: Index) -> str | None:
    """Whether the column is the label under other names, or a finer division of it."""
    known = y != UNKNOWN
    n_classes = len(np.unique(y[known]))
    if known.sum() < _FEWEST_ROWS or n_classes < 2:
        return None
    values = numbers_in(column)[0] if kind == NUMBER else _coded(column)[1]
    levels, codes = np.unique(values[known], return_inverse=True)
    # A measurement may rightly tell the classes apart, so numbers count only as codes for them.
    most = n_classes if kind == NUMBER else max(known.sum() // _ROWS_PER_LEVEL, n_classes)
    if not n_classes <= len(levels) <= most:
        return None
    counts = np.zeros((len(levels), y.max() + 1))
    np.add.at(counts, (codes, y[known]), 1)
    # Each class must be given away, or any column would pass where one class is nearly all rows.
    right = counts.argmax(1)[codes] == y[known]
    every_class = len(np.unique(y[known][right])) == n_classes
    return "gives the label away" if every_class and right.mean() >= _GIVEN_AWAY else None
